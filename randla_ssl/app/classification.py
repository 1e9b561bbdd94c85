"""The class of every point, as a function of the state.

It is computed one node at a time, and only on request, so that the points in view come first. The page and the export
both call `classify_node`, and so cannot disagree.
"""

import enum
import threading
from collections.abc import Hashable
from typing import TYPE_CHECKING

import cachetools
import numpy as np

from randla_ssl.app.editing.edits import Layer
from randla_ssl.app.editing.state import State
from randla_ssl.app.index.blocks import NO_CLASS, Block, IndexedFile, Node
from randla_ssl.formats.class_names import GROUND_CODE

if TYPE_CHECKING:
    from randla_ssl.app.learning.learner import Learner

# The result for one point. The confidence is from 0 to 255.
RESULT_DTYPE = np.dtype([("code", "<u2"), ("confidence", "u1"), ("flags", "u1")])
MAX_CACHED_BYTES = 250 * 10**6


class Flag(enum.IntEnum):
    """The bits of a result's `flags`. The client's `pointMaterial.ts` has the same values."""

    PREDICTED = 1
    """The class is the model's."""
    ASSIGNED = 2
    """The user selected the point, and gave it the class."""
    SPREAD = 4
    """A correction nearby was extended to the point."""
    LOCKED = 8
    """The point or its class is locked."""
    CHANGED = 16
    """The last edit changed the class. Only `compare_node` sets it."""


class Classification:
    """Combines the prediction, the classes in the files, the strokes and the locks, in rising order of precedence.

    Args:
        frozen_codes: The classes of `--keep-classes`, which the prediction gives to no point of a file that has them.

    Attributes:
        learner: The model. There is no prediction until it is set.
    """

    def __init__(self, frozen_codes: frozenset[int]):
        self.learner: Learner | None = None
        self._frozen_codes = frozen_codes
        self._cache: cachetools.LRUCache[Hashable, np.ndarray] = cachetools.LRUCache(
            MAX_CACHED_BYTES, lambda results: results.nbytes
        )
        self._cache_lock = threading.Lock()

    def list_missing_blocks(self, state: State, block: Block) -> list[Block]:
        """Return the blocks that the model must process before the classes in `block` are final."""
        if self.learner is None:
            return [block]
        missing_blocks = self.learner.list_missing_blocks(state, block)
        for lock in state.class_locks.values():
            missing_blocks += self.learner.list_missing_blocks(lock.state, block)
        return missing_blocks

    def compute_key(self, state: State, node: Node) -> int:
        """Return a hash that changes whenever the result of `classify_node` may."""
        layer_ids = tuple((edit_id, layer.code) for edit_id, layer in state.find_layers(node))
        lock_ids = tuple(lock.edit_id for lock in state.class_locks.values())
        listed_codes = tuple(state.classes) if lock_ids else ()
        return hash((self._compute_prediction_key(state, node), state.kept_codes, layer_ids, lock_ids, listed_codes))

    def classify_node(self, state: State, node: Node) -> np.ndarray:
        """Return the results (n,) of `RESULT_DTYPE`. Until the model has processed the node, they lack its part."""
        return self._classify_node(state, node, self._compute_prediction_key(state, node) is not None)

    def compare_node(self, state: State, previous_state: State, node: Node) -> np.ndarray:
        """Return the results of `classify_node`, flagged where the class differs from that in `previous_state`."""
        results = self.classify_node(state, node)
        if self.compute_key(previous_state, node) != self.compute_key(state, node) and self._is_ready(state, node):
            changed_mask = results["code"] != self.classify_node(previous_state, node)["code"]
            results["flags"][changed_mask] |= np.uint8(Flag.CHANGED)
        return results

    def _is_ready(self, state: State, node: Node) -> bool:
        return not node.block.is_preview and not self.list_missing_blocks(state, node.block)

    def _compute_prediction_key(self, state: State, node: Node) -> Hashable | None:
        if not self._is_ready(state, node):
            return None
        return node.id, state.learning_key, self._find_frozen_codes(state, node.block.file)

    def _find_frozen_codes(self, state: State, file: IndexedFile) -> frozenset[int]:
        """Return the kept classes that gain no predicted points in `file`."""
        assert self.learner is not None
        ground_codes = {GROUND_CODE} if file in self.learner.filtered_ground_files else set()
        return state.kept_codes & (self._frozen_codes | ground_codes) & frozenset(file.code_counts)

    def _classify_node(self, state: State, node: Node, has_prediction: bool) -> np.ndarray:
        identities = node.read_identities()
        results = np.zeros(len(node), RESULT_DTYPE)
        results["code"] = identities["code"]
        results["confidence"] = 255
        if not len(node):
            return results
        if has_prediction:
            predicted = self._predict_node(state, node)
            predicted_mask = (predicted["code"] != NO_CLASS) & ~np.isin(results["code"], list(state.kept_codes))
            np.copyto(results.view("<u4"), predicted.view("<u4"), where=predicted_mask)

        point_indices = np.ascontiguousarray(identities["point_index"])
        layers = [layer for _, layer in state.find_layers(node)]
        members = [(layer, layer.points.find_members(node.block.file.id, point_indices)) for layer in layers]
        _apply_layers(results, members, {"assign": Flag.ASSIGNED, "spread": Flag.SPREAD}, "erase")
        for code, lock in state.class_locks.items() if has_prediction else ():
            _apply_class_lock(results, self._classify_locked_state(lock.edit_id, lock.state, node), code, state)
        _apply_layers(results, members, {"lock": Flag.LOCKED}, "unlock")
        return results

    def _classify_locked_state(self, edit_id: int, state: State, node: Node) -> np.ndarray:
        key = ("lock", edit_id, node.id)
        with self._cache_lock:
            results = self._cache.get(key)
        return self._store_results(key, self.classify_node(state, node)) if results is None else results

    def _predict_node(self, state: State, node: Node) -> np.ndarray:
        assert self.learner is not None
        key = self._compute_prediction_key(state, node)
        with self._cache_lock:
            results = self._cache.get(key)
        if results is not None:
            return results
        results = np.zeros(len(node), RESULT_DTYPE)
        frozen_codes = self._find_frozen_codes(state, node.block.file)
        results["code"], confidence = self.learner.predict_classes(state, node, frozen_codes)
        results["confidence"] = np.rint(255 * confidence)
        results["flags"] = Flag.PREDICTED
        return self._store_results(key, results)

    def _store_results(self, key: Hashable, results: np.ndarray) -> np.ndarray:
        with self._cache_lock:
            self._cache[key] = results
        return results


def has_flags(results: np.ndarray, flags: int) -> np.ndarray:
    """Return which (n,) of `results` have any of the bits of `flags`."""
    return results["flags"] & np.uint8(flags) != 0


def _apply_layers(
    results: np.ndarray, members: list[tuple[Layer, np.ndarray]], flags: dict[str, Flag], reverting_effect: str
) -> None:
    """Apply in place the layers whose effect has one of `flags`, and those that revert them."""
    original_results = results.copy() if members else results
    for layer, offsets in members:
        if layer.effect in flags:
            results[offsets] = (layer.code, 255, flags[layer.effect])
        elif layer.effect == reverting_effect:
            results[offsets] = original_results[offsets]


def _apply_class_lock(results: np.ndarray, locked_results: np.ndarray, code: int, state: State) -> None:
    """Revert in place the points that have joined or left the class `code` since `locked_results`."""
    member_mask = locked_results["code"] == code
    joined_mask = (results["code"] == code) & ~member_mask
    np.copyto(results.view("<u4"), locked_results.view("<u4"), where=member_mask | joined_mask)
    results["flags"][member_mask] |= np.uint8(Flag.LOCKED)
    # The earlier class of such a point may have been removed since.
    results[joined_mask & ~np.isin(results["code"], list(state.classes))] = (NO_CLASS, 255, 0)
