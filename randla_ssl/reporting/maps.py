"""Plan views of a delivery: its classes, and its wrong or uncertain points."""

import io
from collections.abc import Mapping, Sequence

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from randla_ssl.postprocessing.point_map import PointMap

type Bounds = tuple[float, float, float, float]

# From a cell with no flagged point to a cell with only flagged points.
FLAGGED_COLORS = ((0, "#dfe3e6"), (0.15, "#fdc470"), (0.5, "#e8342a"), (1, "#6b0018"))
UNCHECKED_COLOR = "#9fb4cc"
NO_POINT = -2
MAP_STYLE = {"font.size": 8, "axes.edgecolor": "#d8dde2", "xtick.color": "#5b6670", "ytick.color": "#5b6670"}
MAP_WIDTH_INCHES = 6
MAP_DPI = 160


def render_class_map(point_map: PointMap, colors: Mapping[int, np.ndarray]) -> bytes:
    """Draw the class of the highest point in each cell.

    Args:
        point_map: The points.
        colors: (3,) RGB in 0..1, by class code. Cells of other classes are white.

    Returns:
        A PNG image with the files' coordinates on its axes.
    """
    codes = point_map.rasterize_column("code", NO_POINT)
    pixels = np.ones((*codes.shape, 3))
    for code, color in colors.items():
        pixels[codes == code] = color
    return _render_map(pixels, point_map.bounds, ())


def render_flagged_map(point_map: PointMap, outlines: Sequence[tuple[str, Bounds]] = ()) -> bytes:
    """Draw the fraction of the checked points in each cell that are flagged, in `FLAGGED_COLORS`.

    Args:
        point_map: The points.
        outlines: Rectangles to draw, each with its label.

    Returns:
        A PNG image with the files' coordinates on its axes.
    """
    checked_counts = point_map.rasterize_column("checked_count")
    colormap = LinearSegmentedColormap.from_list("flagged", FLAGGED_COLORS).with_extremes(bad=UNCHECKED_COLOR)
    fractions = point_map.rasterize_column("flagged_count") / np.where(checked_counts, checked_counts, np.nan)
    pixels = colormap(fractions)[..., :3]
    pixels[point_map.rasterize_column("point_count") == 0] = 1
    return _render_map(pixels, point_map.bounds, outlines)


def _render_map(pixels: np.ndarray, bounds: Bounds, outlines: Sequence[tuple[str, Bounds]]) -> bytes:
    aspect_ratio = np.clip(pixels.shape[0] / pixels.shape[1], 0.25, 1.3)
    with matplotlib.style.context(["default", MAP_STYLE]):
        figure = Figure((MAP_WIDTH_INCHES, MAP_WIDTH_INCHES * aspect_ratio + 0.3), MAP_DPI, layout="constrained")
        axes = figure.add_subplot()
        axes.imshow((255 * pixels).astype(np.uint8), origin="lower", extent=bounds, interpolation="nearest")
        axes.ticklabel_format(style="plain", useOffset=False)
        axes.locator_params(nbins="auto", steps=[1, 2, 5, 10])
        axes.tick_params(axis="x", labelrotation=30, labelrotation_mode="xtick")
        for label, outline in outlines:
            _draw_outline(axes, label, outline)
        stream = io.BytesIO()
        figure.savefig(stream, format="tiff")
    # A palette makes the file several times smaller.
    image = Image.open(stream).convert("RGB").quantize(method=Image.Quantize.FASTOCTREE)
    stream = io.BytesIO()
    image.save(stream, "png")
    return stream.getvalue()


def _draw_outline(axes: Axes, label: str, bounds: Bounds) -> None:
    left, right, bottom, top = bounds
    axes.add_artist(Rectangle((left, bottom), right - left, top - bottom, fill=False, linewidth=0.6))
    box = {"facecolor": "white", "linewidth": 0, "pad": 1.5}
    axes.annotate(label, (left, top), (3, -3), textcoords="offset points", va="top", weight="bold", bbox=box)
