from types import SimpleNamespace

import numpy as np
import pytest

from randla_ssl.labels.annotations import Annotations, PolygonLabels
from randla_ssl.labels.targets import Targets
from randla_ssl.methods.teacher.model_prior import ModelPrediction
from randla_ssl.methods.teacher.polygon_evidence import (
    LABELS_PER_CLASS,
    OUTSIDE,
    Zones,
    apply_polygon_evidence,
    draw_polygon_labels,
    locate_zones,
)

TREE = 0
BUILDING = 1


def make_line_scene(point_count):
    """Return a stand-in for a scene whose points lie 1 m apart on the x axis, each in its own fine voxel."""
    indices = np.arange(point_count)
    return SimpleNamespace(
        fine_xyz=np.column_stack([indices, 0 * indices, indices % 2 * 30]).astype(np.float32),
        point_indices=indices,
        point_to_fine_voxel=indices,
        fine_interior_mask=np.ones(point_count, bool),
    )


def update_groups(groups):
    """Apply the evidence to groups of (count, probability of building, is inside), and return each group's result."""
    counts, probabilities, inside_mask = map(np.array, zip(*groups, strict=True))
    probabilities = np.repeat(probabilities, counts)
    inside_mask = np.repeat(inside_mask, counts)
    zones = Zones(np.where(inside_mask, BUILDING, OUTSIDE), inside_mask)
    updated = apply_polygon_evidence(np.column_stack([1 - probabilities, probabilities]), zones)
    return updated[np.cumsum(counts) - 1, BUILDING]


def test_zones_have_a_neutral_band_on_both_sides_of_a_boundary():
    inside_indices = np.arange(10, 20)
    distances = np.minimum(inside_indices - 9.5, 19.5 - inside_indices)
    labels = PolygonLabels(Annotations.create(inside_indices, np.full(10, 6)), distances)
    zones = locate_zones(make_line_scene(30), labels, [5, 6], voxel_size=1)
    assert np.flatnonzero(zones.class_indices == BUILDING).tolist() == list(range(9, 21))
    assert np.flatnonzero(zones.core_mask).tolist() == list(range(11, 19))


def test_complete_footprints_remove_false_buildings_and_keep_a_tree_over_a_roof():
    groups = [(1000, 0.99, True), (30, 0.3, True), (30, 0.05, True), (100, 0.8, False), (5000, 0.002, False)]
    roof, doubtful_roof, overhanging_tree, dense_crown, _ = update_groups(groups)
    assert min(roof, doubtful_roof) > 0.5 > max(overhanging_tree, dense_crown)


def test_incomplete_footprints_leave_the_other_buildings_alone():
    _, unmapped_roof, _ = update_groups([(300, 0.99, True), (700, 0.9, False), (5000, 0.002, False)])
    assert unmapped_roof > 0.8


@pytest.mark.parametrize("has_model", [True, False])
def test_a_few_labels_are_drawn_where_the_model_agrees(has_model):
    indices = np.arange(2000)
    inside_mask = indices < 1000
    roof_mask = inside_mask & (indices % 4 > 0)
    targets = Targets([make_line_scene(2000)], [5, 6])
    prediction = ModelPrediction([5, 6], [np.eye(2)[roof_mask.astype(int)]], np.eye(2)) if has_model else None
    zones = [Zones(np.where(inside_mask, BUILDING, OUTSIDE), inside_mask)]
    draw_polygon_labels(targets, zones, prediction, np.random.default_rng(0))
    tree_indices, building_indices = map(np.flatnonzero, targets.weighted_targets[0].T)
    assert len(building_indices) == LABELS_PER_CLASS
    assert inside_mask[building_indices].all()
    assert roof_mask[building_indices].all() == has_model
    assert len(tree_indices) == LABELS_PER_CLASS * has_model
    assert not inside_mask[tree_indices].any()
