import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from randla_ssl.ops.shape import local_shape
from tests.ops.geometry_cases import (
    DISTRIBUTIONS,
    INVALID_INPUT_ERRORS,
    find_neighbors_brute_force,
    generate_points,
    parametrize_implementations,
)


@parametrize_implementations
def test_pca_of_box_corners_and_coincident_points(use_implementation):
    corners = np.mgrid[-3:4:6, -1:2:2, -2:3:4].reshape(3, -1).T + np.array([10, 20, 30])
    with use_implementation():
        centroid, eigenvalues, normal = local_shape(corners, [range(8), [0] * 8])
    np.testing.assert_allclose(centroid, [[10, 20, 30], [7, 19, 28]])
    np.testing.assert_allclose(eigenvalues, [[1, 4, 9], [0, 0, 0]])
    np.testing.assert_allclose(np.abs(normal), [[0, 1, 0], [0, 0, 1]], atol=1e-7)


@parametrize_implementations
@given(
    distribution=st.sampled_from(DISTRIBUTIONS), point_count=st.integers(1, 200), k=st.sampled_from([1, 2, 3, 10, 16])
)
def test_pca_matches_numpy_eigendecomposition(use_implementation, distribution, point_count, k):
    xyz = generate_points(distribution, point_count)
    neighbors = find_neighbors_brute_force(xyz, xyz, k)
    with use_implementation():
        centroid, eigenvalues, normal = local_shape(xyz, neighbors)
    neighborhoods = xyz[neighbors].astype(np.float64)
    covariance = np.array([np.cov(neighborhood.T, bias=True) for neighborhood in neighborhoods])
    expected = np.linalg.eigvalsh(covariance)
    scale = expected[:, 2:] + 1e-30
    np.testing.assert_allclose(centroid, neighborhoods.mean(1), rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(eigenvalues / scale, expected / scale, rtol=1e-6, atol=1e-12)
    np.testing.assert_allclose(np.matvec(covariance, normal) / scale, normal * expected[:, :1] / scale, atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(normal, axis=1), 1, rtol=1e-6)
    assert (normal[:, 2] >= 0).all()
    assert (eigenvalues >= 0).all()
    assert (np.diff(eigenvalues) >= 0).all()


@parametrize_implementations
@pytest.mark.parametrize("width", [1, 0.01])
def test_pca_resolves_smallest_eigenvalue_of_thin_rotated_boxes(use_implementation, width):
    rotations = Rotation.random(5000, rng=0).as_matrix()
    box = np.mgrid[-1:2:2, -1:2:2, -1:2:2].reshape(3, -1).T * [1, width, 1e-4]
    with use_implementation():
        shape = local_shape((box @ rotations).reshape(-1, 3), np.arange(40_000).reshape(-1, 8))
    np.testing.assert_allclose(np.sqrt(shape.eigenvalues[:, 0]), 1e-4, rtol=1e-3)
    np.testing.assert_allclose(np.cross(shape.normal, rotations[:, 2]), 0, atol=1e-5)


@parametrize_implementations
@pytest.mark.parametrize(
    ("xyz", "neighbors"),
    [([[0, 0, 0]], [[1]]), ([[0, 0, 0]], [[-1]]), ([[0, 0, np.nan]], [[0]]), ([[0, 0]], [[0]]), ([[0, 0, 0]], [[]])],
)
def test_invalid_input_raises_error(use_implementation, xyz, neighbors):
    with use_implementation(), pytest.raises(INVALID_INPUT_ERRORS):
        local_shape(xyz, neighbors)
