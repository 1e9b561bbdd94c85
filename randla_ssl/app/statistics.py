"""Keep the point counts and the estimates of a session up to date, in the background."""

import dataclasses
import time
from collections import Counter
from typing import NamedTuple

import numpy as np

from randla_ssl.app.editing.point_sets import PointReference
from randla_ssl.app.editing.state import State
from randla_ssl.app.estimates import ClassEstimate, Totals, estimate_classes
from randla_ssl.app.index.blocks import Node
from randla_ssl.app.session import Session, States

# After an edit, the pages get this long to ask for the points in view, which are then classified first.
HEAD_START_SECONDS = 0.15


class Summary(NamedTuple):
    """The statistics of one state.

    Attributes:
        revision: The `Session.revision` that they were computed for.
        totals: The sums over all points.
        node_totals: The sums over each node.
        estimates: The estimate of each class, by code.
    """

    revision: int
    totals: Totals
    node_totals: dict[Node, Totals]
    estimates: dict[int, ClassEstimate]


class StatisticsUpdater:
    """Recounts the nodes whose classes may have changed.

    Attributes:
        summary: The last complete statistics.
    """

    def __init__(self, session: Session):
        self.summary = Summary(-1, Totals(), {}, {})
        self._session = session
        self._counted_nodes: dict[Node, tuple[tuple[int, int], Totals]] = {}

    def run(self) -> None:
        """Update `summary` after each change, until the session closes."""
        session = self._session
        session.wait_for_learner()
        while True:
            session.wait_until(lambda: session.revision != self.summary.revision)
            time.sleep(HEAD_START_SECONDS)
            revision = session.revision
            states = session.states
            node_totals = self._count_nodes(states)
            if node_totals is None:
                continue
            totals = Totals()
            for part in node_totals.values():
                totals.add_totals(part)
            estimates = estimate_classes(states.current, lambda point: self._read_result(states.current, point))  # noqa: B023
            self.summary = Summary(revision, totals, node_totals, estimates)
            session.publish_change()

    def wait_for_summary(self) -> Summary:
        """Block until the statistics are at least as recent as this call, and return them."""
        revision = self._session.revision
        self._session.wait_until(lambda: self.summary.revision >= revision)
        return self.summary

    def _count_nodes(self, states: States) -> dict[Node, Totals] | None:
        """Return the totals of every node, or None if another edit arrives meanwhile."""
        classification = self._session.classification
        for node in self._session.index.find_nodes():
            self._session.yield_to_user()
            if self._session.states is not states:
                return None
            key = (classification.compute_key(states.current, node), classification.compute_key(states.previous, node))
            counted_key, totals = self._counted_nodes.get(node, ((0, 0), Totals()))
            if key[0] == key[1] == counted_key[0]:
                totals = dataclasses.replace(totals, changed_counts=Counter())
            elif key != counted_key:
                totals = Totals.from_results(classification.compare_node(*states, node))
            self._counted_nodes[node] = (key, totals)
        return {node: totals for node, (_, totals) in self._counted_nodes.items()}

    def _read_result(self, state: State, point: PointReference) -> np.ndarray | None:
        classification = self._session.classification
        location = self._session.wait_for_learner().locate_point(point.file_id, point.point_index, point.xyz)
        if location is None or classification.list_missing_blocks(state, location[0].block):
            return None
        node, offset = location
        return classification.classify_node(state, node)[[offset]]
