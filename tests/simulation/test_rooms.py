"""Test the ray caster against analytic geometry, and generated rooms against the statistics of hand-held scans."""

import numpy as np
import pytest
from numpy.lib.recfunctions import structured_to_unstructured
from scipy.spatial import cKDTree

from randla_ssl.simulation.rooms import CLASS_NAMES, generate_room
from randla_ssl.simulation.rooms.layout import sample_room
from randla_ssl.simulation.rooms.materials import Label, sample_material
from randla_ssl.simulation.rooms.ray_casting import RayCaster
from randla_ssl.simulation.rooms.solids import Shape, make_solid

XYZ_FIELDS = ["x", "y", "z"]
COLOR_FIELDS = ["red", "green", "blue"]


def stack_fields(cloud, field_names):
    return structured_to_unstructured(cloud[field_names], float)


@pytest.fixture(scope="module")
def rooms():
    return [generate_room(seed) for seed in range(10)]


def test_room_has_documented_dtype_and_class_codes(rooms):
    expected_fields = [(name, "f4") for name in XYZ_FIELDS] + [(name, "u1") for name in [*COLOR_FIELDS, "label"]]
    assert rooms[0].dtype == np.dtype(expected_fields)
    expected_names = "ceiling floor wall column window door table chair sofa bookcase board clutter"
    assert dict(enumerate(expected_names.split(), start=1)) == CLASS_NAMES


def test_generate_room_is_deterministic_and_differs_between_seeds(rooms):
    assert generate_room(3).tobytes() == rooms[3].tobytes()
    assert len({room.tobytes() for room in rooms}) == len(rooms)


def test_points_are_shuffled_with_expected_count_and_spacing(rooms):
    for room in rooms:
        xyz = stack_fields(room, XYZ_FIELDS)
        assert 35_000 < len(room) < 62_000
        neighbor_distances, _ = cKDTree(xyz).query(xyz[:500], k=2)
        assert 0.02 < np.median(neighbor_distances[:, 1]) < 0.03
        consecutive_distances = np.linalg.norm(np.diff(xyz, axis=0), axis=1)
        assert np.median(consecutive_distances) > 1


def test_every_class_occurs_but_not_in_every_room(rooms):
    class_counts = np.array([np.bincount(room["label"], minlength=13) for room in rooms])
    assert not class_counts[:, 0].any()
    assert (class_counts[:, 1:].sum(axis=0) > 2000).all()
    assert (class_counts[:, 1:] == 0).any(axis=0).sum() >= 3
    assert class_counts[:, Label.CEILING].sum() < class_counts[:, Label.FLOOR].sum() / 3


def test_noise_adds_independent_and_correlated_error_to_coordinates_only(rooms):
    noiseless_room = generate_room(0, noise=0)
    assert np.array_equal(noiseless_room[[*COLOR_FIELDS, "label"]], rooms[0][[*COLOR_FIELDS, "label"]])
    assert np.ptp(noiseless_room["z"][noiseless_room["label"] == Label.FLOOR]) < 1e-4
    noiseless_xyz = stack_fields(noiseless_room, XYZ_FIELDS)
    errors = stack_fields(rooms[0], XYZ_FIELDS) - noiseless_xyz
    _, neighbor_indices = cKDTree(noiseless_xyz).query(noiseless_xyz[:3000], k=2)
    # The correlated error cancels in the difference between nearest neighbors.
    independent_std = (errors[:3000] - errors[neighbor_indices[:, 1]]).std() / 2**0.5
    assert independent_std == pytest.approx(0.01, rel=0.1)
    assert 1.1 * independent_std < errors.std() < 2 * independent_std


@pytest.mark.parametrize("field_names", [COLOR_FIELDS, ["z"]])
def test_color_or_height_alone_does_not_predict_class(rooms, field_names):
    samples = [room[:3000].copy() for room in rooms]
    for sample in samples:
        sample["z"] -= np.median(sample["z"][sample["label"] == Label.FLOOR])
    train_points = np.concatenate(samples[:6])
    test_points = np.concatenate(samples[6:])
    tree = cKDTree(stack_fields(train_points, field_names))
    _, neighbor_indices = tree.query(stack_fields(test_points, field_names))
    predictions = train_points["label"][neighbor_indices]
    ground_truth = test_points["label"]
    recalls = [(predictions[ground_truth == code] == code).mean() for code in np.unique(ground_truth)]
    assert np.mean(recalls) < 0.35


def test_class_explains_part_of_color_variance_within_room(rooms):
    explained_fractions = []
    for room in rooms:
        rgb = stack_fields(room, COLOR_FIELDS)
        colors_by_class = [rgb[room["label"] == code] for code in np.unique(room["label"])]
        within_class_sum_of_squares = sum(len(colors) * colors.var(axis=0).sum() for colors in colors_by_class)
        total_sum_of_squares = len(rgb) * rgb.var(axis=0).sum()
        explained_fractions.append(1 - within_class_sum_of_squares / total_sum_of_squares)
    assert 0.3 < np.mean(explained_fractions) < 0.9


@pytest.mark.parametrize("seed", range(3))
def test_cast_rays_returns_first_intersection(seed):
    room = sample_room(np.random.default_rng(seed))
    origin = np.append(room.find_camera_positions()[0], 1.5)
    azimuths = np.arange(0.01, 2 * np.pi, 0.15)
    elevations = np.arange(-1.3, 0.7, 0.1)
    points, solid_indices = RayCaster(room.solids).cast_rays(origin, azimuths, elevations)
    assert len(points) == 42 * 20, "some rays intersect no solid, so the room is not watertight"
    ray_fractions = np.array([0.5, 0.7, 0.8, 0.9, 0.97, 1])
    ray_samples = origin + (points - origin) * ray_fractions[:, None, None]
    for solid_index, solid in enumerate(room.solids):
        local_samples = (ray_samples - solid.center) @ np.linalg.inv(solid.axes).T
        # This norm is less than 1 inside the solid and equal to 1 on its surface.
        radial_norms = np.linalg.norm(local_samples[..., : solid.shape], axis=-1)
        norms = np.maximum(radial_norms, np.abs(local_samples).max(axis=-1))
        assert norms.min() > 0.99
        np.testing.assert_allclose(norms[-1, solid_indices == solid_index], 1, atol=0.01)


@pytest.mark.parametrize(("shape", "curved_axis_mask"), [(Shape.CYLINDER, (1, 1, 0)), (Shape.ELLIPSOID, (1, 1, 1))])
def test_normals_of_curved_solids_are_radial(shape, curved_axis_mask):
    material = sample_material(np.random.default_rng(0), Label.CLUTTER, {"gray": 1})
    ray_caster = RayCaster([make_solid(material, (3, 0, -1), (2, 2, 2), shape)])
    angles = np.linspace(-0.2, 0.2, 9)
    points, solid_indices = ray_caster.cast_rays(np.zeros(3), azimuths=angles, elevations=angles)
    assert len(points) == 81
    expected_normals = (points - (3, 0, 0)) * curved_axis_mask
    np.testing.assert_allclose(ray_caster.compute_normals(points, solid_indices), expected_normals, atol=1e-4)
