import laspy
import numpy as np
import pytest

from randla_ssl.formats.cloud import COLORS
from randla_ssl.ops.library import plain_definitions
from randla_ssl.preprocessing.superpoints import Superpoints, compute_superpoints, summarize_superpoints
from randla_ssl.simulation.rooms import generate_room
from tests.samples import get_xyz

FLOOR, WALL, DOOR = range(3)
RECIPES = ["default", "paper"]


def make_room_corner(noise=0.0):
    """Return a floor and a wall with a coplanar door that differs from it only in color. Points are 2.5 cm apart."""
    rng = np.random.default_rng(0)
    u, v = np.mgrid[0:1.5:0.025, -0.75:1:0.025].reshape(2, -1) + rng.uniform(0, 0.01, (2, 4200))
    labels = np.select([v < 0, (u > 0.5) & (u < 1) & (v < 0.75)], [FLOOR, DOOR], WALL)
    xyz = np.column_stack([u, np.maximum(-v, 0), np.maximum(v, 0)]) + rng.normal(0, noise, (len(u), 3))
    colors = np.where(labels[:, None] == DOOR, [0.7, 0.6, 0.5], 0.7) + rng.normal(0, noise, xyz.shape)
    return xyz.astype(np.float32), dict(zip(COLORS, colors.T.astype(np.float32), strict=True)), labels


def assert_minimum_quality(superpoints, labels):
    summary = summarize_superpoints(superpoints, labels)
    assert summary["coverage"] > 0.9
    assert summary["purity"] > 0.96
    assert summary["mean_size"] > 20


def test_paper_recipe_splits_planes_by_color_and_marks_both_edge_types():
    xyz, channels, labels = make_room_corner()
    ids, edges = compute_superpoints(xyz, channels, "paper")
    assert [len(set(ids[labels == label]) - {-1}) for label in (FLOOR, WALL, DOOR)] == [1, 1, 1]
    assert ids.max() == 2

    unclustered_mask, color_edge_mask = edges.T
    np.testing.assert_array_equal(unclustered_mask, ids < 0)
    assert unclustered_mask.sum() > 60
    assert np.linalg.norm(xyz[unclustered_mask, 1:], axis=1).max() < 0.06
    door_distances = np.linalg.norm(np.maximum(np.abs(xyz - [0.75, 0, 0.375]) - [0.25, 0, 0.375], 0), axis=1)
    assert color_edge_mask[(labels == WALL) & (door_distances < 0.01)].all()
    assert not color_edge_mask[door_distances > 0.07].any()


def test_default_recipe_separates_coplanar_door_in_noisy_scan():
    xyz, channels, labels = make_room_corner(noise=0.01)
    superpoints = compute_superpoints(xyz, channels)
    assert_minimum_quality(superpoints, labels)
    assert summarize_superpoints(superpoints, labels == DOOR)["purity"] > 0.999
    assert summarize_superpoints(compute_superpoints(xyz, {}), labels == DOOR)["purity"] < 0.98
    color_edge_mask = superpoints.edges[:, 1]
    assert color_edge_mask.sum() > 150
    assert np.abs(xyz[color_edge_mask, 0] - 0.75).max() < 0.35


def test_default_recipe_is_scale_invariant():
    xyz, channels, _ = make_room_corner(noise=0.01)
    expected = compute_superpoints(xyz, {"intensity": channels["blue"]}).ids
    np.testing.assert_array_equal(compute_superpoints(64 * xyz, {"intensity": 4096 * channels["blue"]}).ids, expected)


@pytest.mark.parametrize("recipe", RECIPES)
def test_intensity_replaces_constant_color(recipe):
    xyz, _, labels = make_room_corner()
    channels = {**dict.fromkeys(COLORS, np.zeros(len(xyz))), "intensity": np.where(labels == DOOR, 300, 900)}
    assert summarize_superpoints(compute_superpoints(xyz, channels, recipe), labels == DOOR)["purity"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES)
def test_reference_implementations_give_same_superpoints(recipe):
    xyz, channels, _ = make_room_corner(noise=0.0005)
    superpoints = compute_superpoints(xyz, channels, recipe)
    np.testing.assert_array_equal(np.unique(superpoints.ids[superpoints.ids >= 0]), range(superpoints.ids.max() + 1))
    with plain_definitions():
        expected = compute_superpoints(xyz, channels, recipe)
    np.testing.assert_equal(tuple(superpoints), tuple(expected))


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize(("point_count", "expected_id"), [(0, -1), (1, -1), (9, -1), (10, 0)])
def test_coincident_points_form_superpoint_at_minimum_size(recipe, point_count, expected_id):
    ids, edges = compute_superpoints(np.ones((point_count, 3), np.float32), {}, recipe)
    assert ids.tolist() == [expected_id] * point_count
    assert edges.tolist() == [[expected_id < 0, False]] * point_count


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("values", [[0, np.nan], [0, 1, 2]], ids=["not finite", "wrong length"])
def test_invalid_channel_raises_value_error(recipe, values):
    with pytest.raises(ValueError, match="channel red"):
        compute_superpoints(np.zeros((2, 3), np.float32), {"red": np.array(values)}, recipe)


def test_purity_counts_only_labeled_and_clustered_points():
    superpoints = Superpoints(np.array([0, 0, 0, 0, 1, 1, -1, -1], np.int32), np.zeros((8, 2), bool))
    expected = {"count": 2, "coverage": 0.75, "mean_size": 3}
    assert summarize_superpoints(superpoints) == expected
    assert summarize_superpoints(superpoints, np.full(8, -1)) == expected
    assert summarize_superpoints(superpoints, np.array([5, 5, 0, -1, 0, 0, 1, 2])) == {**expected, "purity": 0.8}


@pytest.mark.slow
def test_generated_room_reaches_minimum_quality():
    room = generate_room(7)
    superpoints = compute_superpoints(get_xyz(room), {name: room[name] / 255 for name in COLORS})
    assert_minimum_quality(superpoints, room["label"])


@pytest.mark.slow
@pytest.mark.parametrize("scan_name", ["village", "town"])
def test_real_scan_reaches_minimum_quality(real_data, scan_name):
    las = laspy.read(real_data / scan_name / f"{scan_name}.laz")
    channels = {**{name: las[name] / 65535 for name in COLORS}, "intensity": las.intensity}
    class_codes = np.array(las.classification, int)
    superpoints = compute_superpoints((las.xyz - las.header.mins).astype(np.float32), channels)
    assert_minimum_quality(superpoints, np.where(class_codes > 1, class_codes, -1))
