"""Features of each point's neighborhood. Every length is a multiple of the grid, so they suit any scale and unit."""

from collections.abc import Iterator, Sequence

import numpy as np

from randla_ssl.ops.neighbors import knn
from randla_ssl.ops.shape import local_shape
from randla_ssl.ops.subsample import grid_subsample
from randla_ssl.preprocessing.features.schema import CHANNEL_MEAN_SCALES

type NamedColumn = tuple[str, np.ndarray]

NEIGHBOR_COUNT = 16
# Lower bound of a neighborhood's standard deviation along a principal axis, in voxels of its scale.
MIN_DEVIATION = 1e-3
# Offsets from a neighborhood are linear up to about this many voxels of its scale.
OFFSET_LINEAR_RANGE = 1 / 8


class ShapeFeatures:
    """The shape features and the channel means of N points at one scale. They are invariant to rotation about z.

    A point's neighborhood is the `NEIGHBOR_COUNT` voxels nearest to its voxel. Construction analyzes the voxels.

    Args:
        xyz: (N, 3) world coordinates in meters.
        channel_values: (N, C) sensor values.
        channels: The C names of the sensor channels.
        grid: Side of a voxel of the scene in meters.
        scale: Side of this scale's voxels, as a multiple of `grid`.
    """

    def __init__(self, xyz: np.ndarray, channel_values: np.ndarray, channels: Sequence[str], grid: float, scale: float):
        channel_count = len(channels) if scale in CHANNEL_MEAN_SCALES else 0
        self._xyz = xyz
        self._scale = scale
        self._voxel_size = grid * scale
        voxels = grid_subsample(xyz, channel_values[:, :channel_count], self._voxel_size)
        self._origin = voxels.origin
        self._point_to_voxel = voxels.point_to_voxel
        self._pca = local_shape(voxels.xyz, knn(voxels.xyz, None, NEIGHBOR_COUNT))
        self._channel_means = dict(zip(channels[:channel_count], voxels.values.T, strict=True))

    def iterate_columns(self, rows: slice) -> Iterator[NamedColumn]:
        """Yield the name and the values (n,) of each feature, for the points `rows`."""
        for measure, column in self._iterate_measures(rows):
            yield f"{measure}_{self._scale}", column

    def _iterate_measures(self, rows: slice) -> Iterator[NamedColumn]:
        voxel_size = self._voxel_size
        voxel_indices = self._point_to_voxel[rows].astype(np.intp)
        centroids, eigenvalues, normals = (table.take(voxel_indices, axis=0).T.copy() for table in self._pca)  # (3, n)
        # The standard deviations along the three principal axes.
        smallest, middle, largest = np.sqrt(np.maximum(eigenvalues, (MIN_DEVIATION * voxel_size) ** 2))
        yield "linearity", (largest - middle) / largest
        yield "planarity", (middle - smallest) / largest
        yield "roughness", np.log(smallest / largest)
        yield "flatness", np.abs(normals[2])
        yield "extent", np.log(largest / voxel_size)

        linear_range = voxel_size * OFFSET_LINEAR_RANGE
        offsets = np.subtract(self._xyz[rows].T, self._origin[:, None], order="C").astype(np.float32) - centroids
        plane_distances = (offsets * normals).sum(axis=0)
        yield "off_plane", compress_lengths(np.abs(plane_distances), linear_range)
        # The sign of a vertical plane's normal is arbitrary, so the signed distance is weighted by the normal's z.
        yield "over_plane", compress_lengths(plane_distances * normals[2], linear_range)
        yield "over_center", compress_lengths(offsets[2], linear_range)

        for channel, voxel_means in self._channel_means.items():
            yield channel, voxel_means[voxel_indices]


def compress_lengths(lengths: np.ndarray, linear_range: float) -> np.ndarray:
    """Apply the inverse hyperbolic sine, so that small and large lengths are both resolved.

    Args:
        lengths: (N,) float32 signed lengths.
        linear_range: The result is linear up to about this length, and logarithmic beyond it.

    Returns:
        (N,) float32 values.
    """
    # `np.arcsinh` is vectorized only with AVX-512, and is otherwise several times slower than this identity.
    magnitudes = np.abs(lengths) / np.float32(linear_range)
    return np.copysign(np.log(magnitudes + np.sqrt(magnitudes * magnitudes + 1)), lengths)
