"""Show a prediction in an Open3D window."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats import CloudSource
from randla_ssl.inference.palette import choose_class_palette, get_class_name

MAX_DISPLAYED_POINTS = 5_000_000
DISPLAYED_POINTS_PER_CHUNK = 100_000


def import_open3d() -> Any:
    """Import the optional dependency that `--view` needs.

    Returns:
        The `open3d` module.

    Raises:
        InputError: Open3D or libGL is not installed.
    """
    try:
        import open3d
    except (ImportError, OSError) as error:
        raise InputError(f'--view needs Open3D (pip install ".[open3d]") and libGL: {error}') from None
    return open3d


def create_colored_cloud(source: CloudSource, codes: np.ndarray, class_codes: Sequence[int]) -> Any:
    """Create an Open3D cloud that is colored by class.

    Args:
        source: The file, with N points.
        codes: (N,) each point's class code. Points with -1 are omitted.
        class_codes: The model's class codes, ascending. Points of any other class are black.

    Returns:
        A cloud of at most `MAX_DISPLAYED_POINTS` points. It is translated to the origin, because the viewer draws in
        float32.
    """
    open3d = import_open3d()
    stride = 1 + source.count // MAX_DISPLAYED_POINTS
    chunks = source.iterate_chunks(stride * DISPLAYED_POINTS_PER_CHUNK)
    sampled_xyz = np.concatenate([chunk.xyz[::stride] for chunk in chunks])
    sampled_codes = codes[::stride]
    predicted_mask = sampled_codes >= 0
    displayed_xyz = sampled_xyz[predicted_mask]
    displayed_codes = sampled_codes[predicted_mask]

    palette = choose_class_palette([get_class_name(code, source) for code in class_codes])
    colors = np.zeros((len(displayed_codes), 3))
    model_class_mask = np.isin(displayed_codes, class_codes)
    colors[model_class_mask] = palette[np.searchsorted(class_codes, displayed_codes[model_class_mask])]
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(displayed_xyz - displayed_xyz[:1]))
    cloud.colors = open3d.utility.Vector3dVector(colors)
    return cloud


def show_prediction(source: CloudSource, codes: np.ndarray, class_codes: Sequence[int]) -> None:
    """Open a window with a cloud that is colored by class, and block until the user closes it.

    Args:
        source: The file, with N points.
        codes: (N,) each point's class code.
        class_codes: The model's class codes, ascending.
    """
    cloud = create_colored_cloud(source, codes, class_codes)
    import_open3d().visualization.draw_geometries([cloud], window_name=source.name)
