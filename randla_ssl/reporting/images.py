"""Render a point cloud to images."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from randla_ssl.filesystem import write_atomically
from randla_ssl.preprocessing.scene import Scene
from randla_ssl.preprocessing.statistics import measure_point_spacing

# An oblique view from above. Its rows are the camera's axes: right, up, and toward the viewer.
VIEW_ROTATION = np.array([[0.87, 0.5, 0], [-0.43, 0.75, 0.5], [0.25, -0.43, 0.87]])
# Predicting this many voxels takes a fraction of a second.
MAX_RENDERED_VOXELS = 40_000
BORDER_PIXELS = 10
TITLE_HEIGHT_PIXELS = 36
TITLE_FONT_SIZE = 22


def create_crop_mask(scene: Scene, center: np.ndarray) -> np.ndarray:
    """Select the part of a scene to render.

    Args:
        scene: The scene, with M voxels.
        center: (3,) position relative to the scene's origin.

    Returns:
        (M,) bool, True for the `MAX_RENDERED_VOXELS` voxels nearest to `center`.
    """
    crop_mask = np.zeros(len(scene.xyz), bool)
    crop_mask[scene.find_crop(center, MAX_RENDERED_VOXELS)] = True
    return crop_mask


def estimate_clipping_height(z: np.ndarray) -> float:
    """Estimate the height above which to hide points, so that the ceiling of a room does not occlude its interior.

    Args:
        z: (N,) heights in meters.

    Returns:
        The height, or infinity if the cloud does not look like a room.
    """
    low, high = np.percentile(z[:: 1 + len(z) // 100_000], [1, 99])
    is_room = 1.8 < high - low < 6 and np.mean(z > (low + high) / 2) > 0.2
    return float(low + 0.8 * (high - low) if is_room else np.inf)


def render_views(xyz: np.ndarray, colorings: Mapping[str, np.ndarray], size: int = 640) -> dict[str, Image.Image]:
    """Render an oblique orthographic view of a cloud, with shading at depth discontinuities.

    Args:
        xyz: (N, 3) coordinates in meters.
        colorings: (N, 3) colors in 0..1, by title.
        size: The longer side of each image in pixels.

    Returns:
        One image for each coloring, by title.
    """
    visible_indices = np.flatnonzero(xyz[:, 2] <= estimate_clipping_height(xyz[:, 2]))
    visible_xyz = xyz[visible_indices]
    view_xyz = (VIEW_ROTATION @ (visible_xyz - visible_xyz.mean(axis=0)).T).T
    pixels_per_meter = (size - 2 * BORDER_PIXELS) / (np.ptp(view_xyz[:, :2], axis=0).max() or 1)
    pixel_to_point = _rasterize_points(view_xyz, pixels_per_meter)
    background_mask = pixel_to_point < 0

    view_z = view_xyz[:, 2]
    shading = _compute_shading(np.where(background_mask, view_z.min(), view_z[pixel_to_point]) * pixels_per_meter)
    images = {}
    for title, colors in colorings.items():
        pixels = colors[visible_indices[pixel_to_point]] * shading[..., None]
        pixels[background_mask] = 1
        images[title] = Image.fromarray((255 * pixels.clip(0, 1)).astype(np.uint8))
    return images


def write_views(path: Path, xyz: np.ndarray, colorings: Mapping[str, np.ndarray]) -> None:
    """Write the images of `render_views` to one file, side by side under their titles.

    Args:
        path: The image file.
        xyz: (N, 3) coordinates in meters.
        colorings: (N, 3) colors in 0..1, by title.
    """
    images = render_views(xyz, colorings)
    width, height = next(iter(images.values())).size
    canvas = Image.new("RGB", (width * len(images), height + TITLE_HEIGHT_PIXELS), "white")
    font = ImageFont.load_default(TITLE_FONT_SIZE)
    for index, (title, image) in enumerate(images.items()):
        canvas.paste(image, (index * width, TITLE_HEIGHT_PIXELS))
        ImageDraw.Draw(canvas).text(((index + 0.5) * width, 20), title, fill="black", font=font, anchor="mm")
    with write_atomically(path) as temporary_path:
        canvas.save(temporary_path)


def _rasterize_points(view_xyz: np.ndarray, pixels_per_meter: float) -> np.ndarray:
    """Return the index (H, W) of the frontmost of `view_xyz` (N, 3) at each pixel, or -1 for the background."""
    x, y, z = view_xyz.T
    rows = ((y.max() - y) * pixels_per_meter + BORDER_PIXELS).astype(int)
    columns = ((x - x.min()) * pixels_per_meter + BORDER_PIXELS).astype(int)
    back_to_front = np.argsort(z)
    # Each pixel holds the depth rank of its frontmost point, so a maximum filter draws the points as squares.
    ranks = np.full((rows.max() + BORDER_PIXELS + 1, columns.max() + BORDER_PIXELS + 1), -1)
    np.maximum.at(ranks, (rows[back_to_front], columns[back_to_front]), np.arange(len(z)))
    point_size = int(np.clip(1.6 * pixels_per_meter * measure_point_spacing(view_xyz) + 1, 2, 15))
    ranks = ndimage.maximum_filter(ranks, point_size)
    return np.where(ranks < 0, -1, back_to_front[ranks])


def _compute_shading(view_z: np.ndarray) -> np.ndarray:
    """Return a brightness factor (H, W) that darkens the pixels behind their neighbors. `view_z` is in pixels."""
    occlusion = (ndimage.uniform_filter(view_z, 5) - view_z).clip(0)
    return np.exp(-np.minimum(occlusion / 20, 0.5))
