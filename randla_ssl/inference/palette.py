"""The colors that the viewer, the report and the labeling page share.

matplotlib is imported on first use, so that commands that draw nothing do not load it.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from randla_ssl.formats import CloudSource
from randla_ssl.formats.class_names import STANDARD_CLASS_NAMES, normalize_class_name
from randla_ssl.formats.cloud import COLORS
from randla_ssl.formats.registry import LAS_SUFFIXES

# The colors that lidar software uses by convention, by normalized class name.
CONVENTIONAL_CLASS_COLORS = {
    "ground": "#c9a56b",
    "lowvegetation": "#cfe85c",
    "mediumvegetation": "#5cc46a",
    "highvegetation": "#1e7d46",
    "building": "#e0524a",
    "water": "#3fa7f0",
}
PERCENTILE_SAMPLE_SIZE = 100_000


def get_class_name(code: int, source: CloudSource) -> str:
    """Look up the name that a file's format defines for a class code.

    Args:
        code: The class code.
        source: The file.

    Returns:
        The ASPRS name if `source` is a LAS file and the code has one. Otherwise the string is empty.
    """
    is_las = source.path is not None and source.path.suffix.lower() in LAS_SUFFIXES
    return STANDARD_CLASS_NAMES[code][0] if is_las and code in STANDARD_CLASS_NAMES else ""


def choose_class_palette(names: Sequence[str]) -> np.ndarray:
    """Choose a color for each class.

    Args:
        names: (C,) the class names. Standard lidar classes get their conventional colors.

    Returns:
        (C, 3) RGB in 0..1.
    """
    from matplotlib import color_sequences
    from matplotlib.colors import to_rgb

    # tab20 alternates between the saturated and the pale variant of each hue. The saturated ones are used first.
    paired_colors = list(color_sequences["tab20"])
    default_colors = paired_colors[0::2] + paired_colors[1::2]
    palette = np.empty((len(names), 3))
    for index, name in enumerate(names):
        default_color = default_colors[index % len(default_colors)]
        palette[index] = to_rgb(CONVENTIONAL_CLASS_COLORS.get(normalize_class_name(name), default_color))
    return palette


def format_swatch(color: np.ndarray) -> str:
    """Format a small colored square.

    Args:
        color: (3,) RGB in 0..1.

    Returns:
        An inline HTML element.
    """
    rgb = " ".join(f"{255 * component:.0f}" for component in color)
    return f'<span style="display:inline-block;width:.8em;height:.8em;border-radius:2px;background:rgb({rgb})"></span>'


def compute_confidence_colors(confidence: np.ndarray) -> np.ndarray:
    """Color points by confidence: red at 0.5 and below, through yellow, to pale blue at 1.

    Args:
        confidence: (N,) the probability of each point's class.

    Returns:
        (N, 3) float32 RGB in 0..1.
    """
    return _apply_colormap(2 * confidence - 1, "RdYlBu", start=0.1, stop=0.7)


def compute_input_colorings(z: np.ndarray, channels: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Color points by each of their attributes that needs no model and is not constant.

    Args:
        z: (N,) heights.
        channels: (N,) values of each sensor channel, as in `Cloud.channels`.

    Returns:
        (N, 3) RGB in 0..1 under the names `RGB`, `Height` and `Intensity`, in this order. `Height` is always present.
    """
    colorings = {}
    has_color = all(name in channels for name in COLORS)
    if has_color and any(np.ptp(channels[name]) for name in COLORS):
        colorings["RGB"] = np.column_stack([channels[name] for name in COLORS]).clip(0, 1)
    colorings["Height"] = _apply_colormap(_normalize_by_percentiles(z), "viridis")
    if "intensity" in channels and np.ptp(channels["intensity"]):
        colorings["Intensity"] = _apply_colormap(_normalize_by_percentiles(channels["intensity"]), "gray", start=0.13)
    return colorings


def _apply_colormap(values: np.ndarray, name: str, *, start: float = 0.0, stop: float = 1.0) -> np.ndarray:
    """Map `values` (N,), clipped to 0..1, to float32 RGB (N, 3) from the range `start`..`stop` of a color map."""
    from matplotlib import colormaps

    lookup_table = colormaps[name](np.linspace(start, stop, 256))[:, :3].astype(np.float32)
    return lookup_table[(255 * values.clip(0, 1)).astype(np.uint8)]


def _normalize_by_percentiles(values: np.ndarray) -> np.ndarray:
    """Scale `values` (N,) linearly, so that the 1st percentile is 0 and the 99th is 1."""
    stride = 1 + len(values) // PERCENTILE_SAMPLE_SIZE
    low, high = np.percentile(values[::stride], [1, 99])
    return (values - low) / ((high - low) or 1)
