"""Principal component analysis of the neighborhood of each point."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, NDArray

from randla_ssl.ops import library
from randla_ssl.ops.geometry_checks import validate_coordinates, validate_indices

_POINT_CHUNK_SIZE = 1 << 16


class LocalPca(NamedTuple):
    """The principal components of N neighborhoods of K points each.

    Attributes:
        centroid: The mean position, (N, 3).
        eigenvalues: The eigenvalues of the covariance (normalized by K), ascending and non-negative, (N, 3).
        normal: The unit eigenvector of the smallest eigenvalue, oriented so that z >= 0, (N, 3).
    """

    centroid: NDArray[np.float32]
    eigenvalues: NDArray[np.float32]
    normal: NDArray[np.float32]


def local_shape(xyz: ArrayLike, neighbors: ArrayLike) -> LocalPca:
    """Compute the centroid, the covariance eigenvalues and the normal of each neighborhood.

    The normal of collinear points is an arbitrary unit vector orthogonal to their line. The normal of coincident
    points is (0, 0, 1).

    Args:
        xyz: The point coordinates, (P, 3) float32.
        neighbors: The indices into `xyz` of the points of each neighborhood, (N, K) int32.

    Returns:
        The principal components of each row of `neighbors`.

    Raises:
        ValueError: A shape, an index or a coordinate is invalid. The native op raises
            `tf.errors.InvalidArgumentError` instead.
    """
    native_ops = library.get_kernels("geometry")
    if native_ops:
        outputs = native_ops.randla_local_shape(
            tf.convert_to_tensor(xyz, tf.float32), tf.convert_to_tensor(neighbors, tf.int32)
        )
        return LocalPca(*library.convert_to_arrays(outputs))
    xyz = validate_coordinates(xyz, "xyz", (None, 3))
    neighbors = validate_indices(neighbors, "neighbors", (None, None), len(xyz))
    if not neighbors.shape[1]:
        raise ValueError("neighbors has 0 columns, expected at least 1")
    chunk_count = 1 + len(neighbors) // _POINT_CHUNK_SIZE
    chunk_results = [_compute_pca_reference(xyz[chunk]) for chunk in np.array_split(neighbors, chunk_count)]
    fields = [np.concatenate(chunks, dtype=np.float32) for chunks in zip(*chunk_results, strict=True)]
    return LocalPca(*fields)


def _compute_pca_reference(neighborhoods: NDArray[np.float32]) -> tuple[NDArray[np.float64], ...]:
    """Return the fields of `Shape` in float64 for the coordinates `neighborhoods` (N, K, 3)."""
    centroid = neighborhoods.mean(axis=1, dtype=np.float64)
    offsets = neighborhoods - centroid[:, None]
    covariance = offsets.transpose(0, 2, 1) @ offsets / neighborhoods.shape[1]
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    normal = np.where(eigenvalues[:, 2:] > 0, eigenvectors[:, :, 0], [0, 0, 1])
    oriented_normal = np.where(normal[:, 2:] < 0, -normal, normal)
    return centroid, eigenvalues.clip(min=0), oriented_normal
