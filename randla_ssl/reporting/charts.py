"""Line charts of a run's training history."""

import io
from collections.abc import Mapping

import numpy as np

from randla_ssl.runs.directory import History

type Curve = list[tuple[int, float]]

UNPLOTTED_KEYS = ("steps", "seconds", "learning_rate")
MAX_MARKER_COUNT = 100
CHART_STYLE = {
    "figure.figsize": (3.75, 2.2),
    "figure.subplot.left": 0.14,
    "figure.subplot.right": 0.94,
    "figure.subplot.bottom": 0.2,
    "figure.subplot.top": 0.95,
    "font.size": 9,
    "axes.edgecolor": "#d8dde2",
    "axes.labelcolor": "#5b6670",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#e3e7eb",
    "xtick.color": "#5b6670",
    "ytick.color": "#5b6670",
    # Text stays text, which renders faster than glyph outlines.
    "svg.fonttype": "none",
    # Element ids are random unless a salt is set.
    "svg.hashsalt": "randla-ssl",
}


def extract_curves(history: History, loss_title: str) -> dict[str, Curve]:
    """Extract one curve for each loss term and metric.

    Args:
        history: The result of `RunDirectory.read_history`.
        loss_title: The start of each loss term's title.

    Returns:
        The (step, value) pairs of each curve, by title.
    """
    curves: dict[str, Curve] = {}
    step = 0
    for epoch in history:
        step += int(epoch["steps"])
        for key, value in epoch.items():
            if key not in UNPLOTTED_KEYS:
                title = "Validation mIoU" if key == "val_miou" else f"{loss_title}: {key.replace('_', ' ')}"
                curves.setdefault(title, []).append((step, value))
    return curves


def render_charts(curves: Mapping[str, Curve]) -> dict[str, bytes]:
    """Plot each curve in its own chart, with axes that start at zero.

    Args:
        curves: The (step, value) pairs of each curve, by title.

    Returns:
        An SVG document for each curve, by title.
    """
    charts = {}
    # Imported here, so that training does not wait for it before its first step.
    import matplotlib.style
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    with matplotlib.style.context(["default", CHART_STYLE]):
        # Creating the axes takes longer than drawing them, so all curves reuse one figure.
        figure = Figure()
        axes = figure.add_subplot(xlabel="steps")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter("{x:.3g}")
        (line,) = axes.plot([], [], color="#2f6fc4", marker="o", markersize=3.5, clip_on=False)
        for title, curve in curves.items():
            steps, values = np.transpose(curve)
            line.set(data=(steps, values), markevery=1 + len(curve) // MAX_MARKER_COUNT)
            axes.set(xlim=(0, _compute_axis_limit(steps)), ylim=(0, _compute_axis_limit(values)))
            stream = io.BytesIO()
            figure.savefig(stream, format="svg", metadata={"Date": None})
            charts[title] = stream.getvalue()
    return charts


def _compute_axis_limit(values: np.ndarray) -> float:
    return 1.05 * values.max(where=np.isfinite(values), initial=0) or 1
