"""Choose the points that the page suggests to label, with the selection of `active_learning`."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from randla_ssl.active_learning.candidates import MAX_QUERIED_COUNT, Candidates
from randla_ssl.active_learning.selection import choose_candidates
from randla_ssl.app.classification import Flag, has_flags
from randla_ssl.app.editing.edits import Question
from randla_ssl.app.editing.point_sets import PointReference
from randla_ssl.app.editing.state import State
from randla_ssl.app.index.blocks import Node
from randla_ssl.app.index.point_index import PointIndex
from randla_ssl.app.learning.learner import Learner
from randla_ssl.app.learning.model_outputs import NO_REGION

SAMPLE_SIZE = 30_000
# The sample is drawn from this many nodes, with replacement and in proportion to their sizes.
NODE_DRAW_COUNT = 60
# The user cannot identify a point whose superpoint has fewer fine voxels.
MIN_REGION_SIZE = 12


def suggest_questions(
    learner: Learner,
    index: PointIndex,
    state: State,
    classify_node: Callable[[Node], np.ndarray],
    count: int,
    rng: np.random.Generator,
) -> list[Question]:
    """Select the predicted points that are most informative to label, among the blocks that have been processed.

    Args:
        learner: The learner, which can predict `state`.
        index: The index.
        state: The state.
        classify_node: Returns a node's results in `state`.
        count: The number of points.
        rng: The random generator.

    Returns:
        The points, the most informative first. There are fewer than `count` if no others are left.
    """
    labeled_offsets = defaultdict(list)
    for point, _, _ in list(state.labels.values())[-MAX_QUERIED_COUNT:]:
        location = learner.locate_point(point.file_id, point.point_index, point.xyz)
        if location is not None and location[0].block in learner.outputs:
            labeled_offsets[location[0]].append(location[1])
    parts = [_create_candidates(learner, state, *item, is_queried=True) for item in labeled_offsets.items()]

    nodes = [node for node in index.find_nodes() if node.block in learner.outputs]
    sizes = np.array([len(node) for node in nodes])
    for node_index, draw_count in zip(
        *np.unique_counts(rng.choice(len(nodes), NODE_DRAW_COUNT, p=sizes / sizes.sum())), strict=True
    ):
        results = classify_node(nodes[node_index])
        offsets = rng.permutation(len(results))[: draw_count * SAMPLE_SIZE // NODE_DRAW_COUNT]
        offsets = offsets[has_flags(results[offsets], Flag.PREDICTED) & ~has_flags(results[offsets], Flag.LOCKED)]
        parts.append(_create_candidates(learner, state, nodes[node_index], offsets.tolist(), is_queried=False))
    samples = [part for part in parts if part is not None]
    if not samples:
        return []
    names = [field.name for field in dataclasses.fields(Candidates)]
    candidates = Candidates(**{name: np.concatenate([getattr(part, name) for part in samples]) for name in names})
    selected = choose_candidates(candidates, count, rng)
    return [
        Question(point=PointReference.list_from_node(index.nodes[node_id], np.array([offset]))[0])
        for node_id, offset in zip(selected.source_indices, selected.point_indices, strict=True)
    ]


def _create_candidates(
    learner: Learner, state: State, node: Node, offsets: list[int], *, is_queried: bool
) -> Candidates | None:
    """Describe those of the points at `offsets` in `node` that have a prediction. The node stands for their file."""
    records = learner.outputs[node.block].read_points(node.rows.start + np.array(offsets, int))
    valid_mask = records["region"] != NO_REGION
    records = records[valid_mask]
    if not len(records):
        return None
    regions = learner.read_regions(node.block)
    return Candidates(
        source_indices=np.full(len(records), node.id),
        point_indices=np.array(offsets)[valid_mask],
        probabilities=learner.predict_probabilities(state, node.block, records),
        features=np.hstack([records["features"], regions.features[records["region"]]]),
        region_ids=records["region"].astype(np.int64) + (node.block.nodes[0].id << 32),
        eligible_mask=regions.sizes[records["region"]] >= MIN_REGION_SIZE,
        queried_mask=np.full(len(records), is_queried),
    )
