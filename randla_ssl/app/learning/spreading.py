"""Extend a correction to the rest of the mistake around it, and no further.

A small forest learns to tell the stroke's points, and other points of their new class, from the points that have their
old class further away. If it takes the stroke's surroundings for the new class too, the model has missed a whole
object, and the correction extends over the connected points that the forest accepts. Otherwise the mistake is on a
boundary, where most neighbors are right, and the correction stays within a small part of the stroke's superpoints.
`python -m benchmarks.corrections` measures what that fixes and breaks.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from randla_ssl.app.classification import Flag, has_flags
from randla_ssl.app.index.blocks import Node, compute_bounds
from randla_ssl.app.index.point_index import PointIndex
from randla_ssl.app.learning.classifier import Forest, read_probabilities
from randla_ssl.app.learning.learner import Learner
from randla_ssl.app.learning.model_outputs import NO_REGION
from randla_ssl.app.selection import NodePoints

# The forest must give a corrected point at least this probability of the new class.
MIN_PROBABILITY = 0.55
# The model's log-odds of the new class may be at most this much lower at a corrected point than at the stroke.
MAX_LOG_ODDS_DROP = 1.0
# A whole object was missed if this many of the nearest candidates have at least this mean probability.
OBJECT_NEIGHBOR_COUNT = 30
MIN_OBJECT_PROBABILITY = 0.8
# Any other correction reaches this many of the model's voxels.
BOUNDARY_RADIUS_VOXELS = 2
TREE_COUNT = 24
# Only this many candidates, the nearest to the stroke, are classified.
MAX_CANDIDATE_COUNT = 100_000
# Each coarse node gives up to this many examples of the old class, and of the new one.
OLD_CLASS_SAMPLE_SIZE = 400
NEW_CLASS_SAMPLE_SIZE = 150
# Added to a probability before its logarithm is taken.
PROBABILITY_FLOOR = 0.01
# Two points are connected if one is among this many nearest candidates of the other, and within this many spacings.
LINK_NEIGHBOR_COUNT = 10
MAX_LINK_SPACINGS = 4


class _Points(NamedTuple):
    """Points of several nodes, each with its node, block, offset, coordinates, result and model record."""

    node_ids: np.ndarray
    block_ids: np.ndarray
    offsets: np.ndarray
    xyz: np.ndarray
    results: np.ndarray
    records: np.ndarray

    def select(self, selection: np.ndarray) -> _Points:
        return _Points(*(values[selection] for values in self))


def list_context_nodes(index: PointIndex, seeds: Sequence[NodePoints], radius: float) -> list[Node]:
    """Return the nodes that `Correction` reads. Their coarse levels sample the surroundings too."""
    xyz = np.concatenate([node.read_points()["xyz"][offsets] for node, offsets in seeds])
    nodes = index.find_nodes(compute_bounds(xyz, radius))
    return [node for node in nodes if (np.linalg.norm(xyz - xyz.clip(*node.bounds), axis=1) <= radius).any()]


class Correction:
    """The surroundings of a stroke that gives some points the class `code`.

    Args:
        learner: The learner, which has processed the blocks of `nodes`.
        nodes: The result of `list_context_nodes`.
        seeds: A sample of the stroke's points.
        code: The class that the stroke gives them.
        radius: The greatest distance of a corrected point from the nearest seed, in meters.
        classify_node: Returns a node's results before the stroke.
        compute_editable_mask: Returns which of some points, given as coordinates and results, may change.

    Attributes:
        seeds: The seeds whose class changes.
        candidates: The n points within `radius` that have a seed's old class, and that the user has not assigned.
    """

    def __init__(
        self,
        learner: Learner,
        nodes: Sequence[Node],
        seeds: Sequence[NodePoints],
        code: int,
        radius: float,
        classify_node: Callable[[Node], np.ndarray],
        compute_editable_mask: Callable[[np.ndarray, np.ndarray], np.ndarray],
    ):
        self._learner = learner
        self._nodes = nodes
        self._code = code
        self._max_link = MAX_LINK_SPACINGS * max(node.block.point_spacing for node, _ in seeds)
        stroke = _concatenate([self._read_points(*part, classify_node(part.node)) for part in seeds])
        self.seeds = stroke.select(stroke.results["code"] != code)
        self._old_codes = np.unique(self.seeds.results["code"])
        self.candidates = self.seeds
        if not len(self._old_codes):
            return

        seed_tree = KDTree(self.seeds.xyz)
        low, high = compute_bounds(self.seeds.xyz, radius)
        rng = np.random.default_rng(0)
        candidate_parts = []
        example_parts = []
        for node in nodes:
            xyz = node.read_points()["xyz"]
            results = classify_node(node)
            old_mask = np.isin(results["code"], self._old_codes)
            offsets = np.flatnonzero(old_mask & ((xyz >= low) & (xyz <= high)).all(axis=1))
            offsets = offsets[np.isfinite(seed_tree.query(xyz[offsets], distance_upper_bound=radius)[0])]
            # The two coarsest levels sample a whole block. Within the radius, the old class may be the mistake itself.
            if node.parent is None or node.parent.parent is None:
                old_mask[offsets] = False
                old_offsets = rng.permutation(np.flatnonzero(old_mask))[:OLD_CLASS_SAMPLE_SIZE]
                new_offsets = rng.permutation(np.flatnonzero(results["code"] == code))[:NEW_CLASS_SAMPLE_SIZE]
                example_parts.append(self._read_points(node, np.r_[old_offsets, new_offsets], results))
            editable_mask = compute_editable_mask(xyz[offsets], results[offsets])
            offsets = offsets[editable_mask & ~has_flags(results[offsets], Flag.ASSIGNED)]
            candidate_parts.append(self._read_points(node, offsets, results))
        self._examples = _concatenate(example_parts)
        candidates = _concatenate(candidate_parts)
        distances, _ = seed_tree.query(candidates.xyz)
        self.candidates = candidates.select(np.sort(np.argsort(distances, kind="stable")[:MAX_CANDIDATE_COUNT]))

    def find_corrected_points(self) -> list[NodePoints]:
        """Return the candidates that share the stroke's mistake, by node."""
        if not len(self.candidates.xyz):
            return []
        candidates = self.candidates
        probabilities = self._fit_forest().predict_probabilities(candidates.records["features"])[:, 1]
        min_log_odds = np.median(self._compute_log_odds(self.seeds)) - MAX_LOG_ODDS_DROP
        likely_mask = (probabilities >= MIN_PROBABILITY) & (self._compute_log_odds(candidates) >= min_log_odds)
        distances, _ = KDTree(self.seeds.xyz).query(candidates.xyz)
        if probabilities[np.argsort(distances)[:OBJECT_NEIGHBOR_COUNT]].mean() < MIN_OBJECT_PROBABILITY:
            likely_mask &= distances <= BOUNDARY_RADIUS_VOXELS * self._learner.model.grid
            likely_mask &= np.isin(_get_region_ids(candidates), _get_region_ids(self.seeds))
        likely = candidates.select(likely_mask)
        corrected = likely.select(_find_connected_points(self.seeds.xyz, likely.xyz, self._max_link))
        parts = [NodePoints(node, corrected.offsets[corrected.node_ids == node.id]) for node in self._nodes]
        return [part for part in parts if len(part.offsets)]

    def _fit_forest(self) -> Forest:
        """Return a forest whose class 1 is the new class. The stroke, and the other examples of it, weigh the same."""
        new_mask = self._examples.results["code"] == self._code
        groups = [self.seeds.records, self._examples.records[new_mask], self._examples.records[~new_mask]]
        sizes = [len(group) for group in groups]
        weights = np.repeat([1, 1, 2] / np.maximum(sizes, 1), sizes)
        return Forest(np.concatenate(groups)["features"], np.repeat([1, 1, 0], sizes), 2, TREE_COUNT, 0, weights)

    def _read_points(self, node: Node, offsets: np.ndarray, results: np.ndarray) -> _Points:
        records = self._learner.outputs[node.block].read_points(node.rows.start + offsets)
        node_ids = np.full(len(offsets), node.id)
        block_ids = np.full(len(offsets), node.block.nodes[0].id)
        points = _Points(node_ids, block_ids, offsets, node.read_points()["xyz"][offsets], results[offsets], records)
        return points.select(records["region"] != NO_REGION)

    def _compute_log_odds(self, points: _Points) -> np.ndarray:
        """Return the base model's log-odds (n,) of the new class against the old ones, or 0 if it has other classes."""
        model_codes = self._learner.model.manifest.classes
        masks = np.array([np.isin(model_codes, codes) for codes in (self._code, self._old_codes)])
        new_probabilities, old_probabilities = (masks & self._learner.shows_model_classes) @ read_probabilities(
            points.records
        ).T
        return np.log((new_probabilities + PROBABILITY_FLOOR) / (old_probabilities + PROBABILITY_FLOOR))


def _concatenate(parts: Sequence[_Points]) -> _Points:
    return _Points(*map(np.concatenate, zip(*parts, strict=True)))


def _get_region_ids(points: _Points) -> np.ndarray:
    return (points.block_ids << 32) + points.records["region"]


def _find_connected_points(seed_xyz: np.ndarray, xyz: np.ndarray, max_link: float) -> np.ndarray:
    """Return which (n,) of `xyz` (n, 3) a chain of links no longer than `max_link` connects to one of `seed_xyz`."""
    all_xyz = np.concatenate([seed_xyz, xyz])
    tree = KDTree(all_xyz, balanced_tree=False)
    distances, neighbor_indices = tree.query(all_xyz, LINK_NEIGHBOR_COUNT, distance_upper_bound=max_link)
    origins, ranks = np.nonzero(np.isfinite(distances))
    links = sparse.coo_array(
        (np.ones(len(origins), bool), (origins, neighbor_indices[origins, ranks])), (len(all_xyz),) * 2
    )
    _, components = sparse.csgraph.connected_components(links, directed=False)
    return np.isin(components[len(seed_xyz) :], components[: len(seed_xyz)])
