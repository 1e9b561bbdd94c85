"""The prediction for a state: the base model's, fused with what the labels teach."""

import ctypes
import functools
import platform
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator

import cachetools
import numpy as np

from randla_ssl.app.editing.state import State
from randla_ssl.app.index.blocks import NO_CLASS, Block, IndexedFile, Node
from randla_ssl.app.index.point_index import PointIndex
from randla_ssl.app.learning.classifier import Examples, FusedClassifier, read_probabilities
from randla_ssl.app.learning.model_outputs import NO_REGION, BaseModel, BlockOutputs, Regions
from randla_ssl.config.schema import Config
from randla_ssl.formats.class_names import GROUND_CODE
from randla_ssl.inference.constraints import MIN_FILTERED_GROUND_FRACTION
from randla_ssl.methods.teacher.class_affinity import compute_class_affinity

# The user labels only what the model gets wrong. To remind the forests of the rest, each of the model's classes also
# gets up to this many pseudo-labels, at points where the model is at least this confident.
PSEUDO_LABEL_COUNT = 20
MIN_PSEUDO_LABEL_CONFIDENCE = 0.7
# Pseudo-labels and class frequencies come from this many points, of at most this many blocks with labels.
SCAN_SAMPLE_SIZE = 6000
MAX_SAMPLED_BLOCKS = 6
# The limits on the labels of one class: from the files, and from strokes.
MAX_FILE_LABELS = 240
MAX_STROKE_LABELS = 400
MAX_CACHED_CLASSIFIERS = 16
MAX_CACHED_REGION_BYTES = 100 * 10**6


class Learner:
    """Predicts the user's classes in the blocks that the base model has processed. Threads may share it.

    Args:
        model: The base model.
        index: The complete index.
        config: The settings, of which it uses the seed and the teacher's class-prior correction.
        is_airborne: Whether the scan is airborne.
        shows_model_classes: Whether the model's class codes are the user's, so that it predicts without any label.

    Attributes:
        model: The base model.
        outputs: The outputs of each block that has been processed.
        is_airborne: Whether the scan is airborne.
        shows_model_classes: Whether the model predicts without any label.
        filtered_ground_files: The files whose class 2 is the result of a ground filter.
        locate_point: `PointIndex.locate_point`, with a cache.
        read_regions: Returns the superpoints of a processed block, with a cache.
    """

    def __init__(
        self, model: BaseModel, index: PointIndex, config: Config, *, is_airborne: bool, shows_model_classes: bool
    ):
        self.model = model
        self.outputs: dict[Block, BlockOutputs] = {}
        self.is_airborne = is_airborne
        self.shows_model_classes = shows_model_classes
        self.filtered_ground_files = set(filter(has_filtered_ground, index.files))
        self._index = index
        self._config = config
        self.locate_point = functools.cache(index.locate_point)
        self._get_label_rows = _cache_by_learning_key(self._collect_label_rows)
        self._get_classifier = _cache_by_learning_key(self._fit_classifier)
        region_cache: cachetools.LRUCache = cachetools.LRUCache(MAX_CACHED_REGION_BYTES, _count_region_bytes)
        self.read_regions = cachetools.cached(region_cache, lock=threading.Lock())(self._read_regions)

    def process_block(self, block: Block) -> None:
        """Run the base model on a block, or load its outputs from the cache."""
        self.outputs[block] = self.model.prepare_outputs(block)
        if platform.libc_ver()[0] == "glibc":
            # Each thread's heap would otherwise keep its freed memory, which adds up to over half a gigabyte.
            ctypes.CDLL(None).malloc_trim(0)

    def list_missing_blocks(self, state: State, block: Block) -> list[Block]:
        """Return the blocks that must be processed before `block` can be predicted."""
        return [other for other in (*self._get_label_rows(state), block) if other not in self.outputs]

    def can_predict(self, state: State) -> bool:
        """Return whether there are at least two classes to choose between."""
        codes = {code for labels in self._get_label_rows(state).values() for code in labels.values()}
        if self.shows_model_classes:
            codes.update(state.classes.keys() & self.model.manifest.classes)
        return len(codes) > 1

    def predict_probabilities(self, state: State, block: Block, records: np.ndarray) -> np.ndarray:
        """Return the probabilities (n, C) of the classes for `records` (n,) that have a region, if `can_predict`."""
        classifier = self._get_classifier(state)
        if classifier is None:
            scores = read_probabilities(records) @ self._match_class_codes(state).astype(np.float32)
        else:
            scores = classifier.compute_scores(block, records)
        return scores / np.maximum(scores @ np.ones((scores.shape[1], 1), np.float32), np.float32(1e-12))

    def predict_classes(self, state: State, node: Node, frozen_codes: Collection[int]) -> tuple[np.ndarray, np.ndarray]:
        """Predict the points of a node.

        Args:
            state: The state, for which `list_missing_blocks` is empty.
            node: The node.
            frozen_codes: Classes that no point may get.

        Returns:
            The class codes (n,), which are `NO_CLASS` where there is no prediction, and their probabilities (n,).
        """
        codes = np.full(len(node), NO_CLASS)
        confidence = np.zeros(len(node), np.float32)
        records = self.outputs[node.block].read_points(node.rows)
        valid_mask = records["region"] != NO_REGION
        if valid_mask.any() and self.can_predict(state):
            valid_records = records if valid_mask.all() else records[valid_mask]
            scores = np.ascontiguousarray(self.predict_probabilities(state, node.block, valid_records).T)
            scores[[code in frozen_codes for code in state.classes]] = 0
            best_scores = scores.max(axis=0)
            best_codes = np.take(list(state.classes), scores.argmax(axis=0))
            codes[valid_mask] = np.where(best_scores > 0, best_codes, NO_CLASS)
            confidence[valid_mask] = best_scores / np.maximum(scores.sum(axis=0), 1e-12)
        return codes, confidence

    def _read_regions(self, block: Block) -> Regions:
        return self.outputs[block].read_regions()

    def _match_class_codes(self, state: State) -> np.ndarray:
        """Return (K, C) True where one of the model's classes is one of the user's by its code."""
        return np.equal.outer(self.model.manifest.classes, list(state.classes)) & self.shows_model_classes

    def _collect_label_rows(self, state: State) -> dict[Block, dict[int, int]]:
        """Return the class code of each labeled row, by block."""
        rng = np.random.default_rng(self._config.seed)
        label_rows: dict[Block, dict[int, int]] = defaultdict(dict)
        for code in sorted(state.kept_codes) if state.is_learning_from_files else ():
            blocks = sorted(self._index.blocks, key=lambda block: -block.code_counts[code])[:MAX_SAMPLED_BLOCKS]
            blocks = [block for block in blocks if block.code_counts[code]]
            for block in blocks:
                identities = block.read_identities()
                rows = np.flatnonzero((identities["code"] == code) & identities["is_usable"])
                sampled_rows = rng.choice(rows, min(len(rows), MAX_FILE_LABELS // len(blocks)), replace=False)
                label_rows[block] |= dict.fromkeys(sampled_rows.tolist(), code)
        for code in state.classes:
            points = [label.point for label in state.global_labels if label.code == code]
            for index in np.sort(rng.permutation(len(points))[:MAX_STROKE_LABELS]):
                location = self.locate_point(points[index].file_id, points[index].point_index, points[index].xyz)
                if location is not None:
                    node, offset = location
                    label_rows[node.block][node.rows[offset]] = code
        return {block: labels for block, labels in label_rows.items() if labels}

    def _fit_classifier(self, state: State) -> FusedClassifier | None:
        class_indices = {code: index for index, code in enumerate(state.classes)}
        examples = [
            self._read_examples(
                block, np.array(list(labels)), np.array([class_indices[code] for code in labels.values()])
            )
            for block, labels in self._get_label_rows(state).items()
        ]
        examples = [part for part in examples if len(part.records)]
        if not examples:
            return None
        rng = np.random.default_rng(self._config.seed)
        scan_sample = []
        blocks = [part.block for part in examples[:MAX_SAMPLED_BLOCKS]]
        for block in blocks:
            rows = rng.choice(len(block), min(len(block), SCAN_SAMPLE_SIZE // len(blocks)), replace=False)
            scan_sample.append(self._read_examples(block, rows, np.zeros(len(rows), int)))

        manifest = self.model.manifest
        code_matches = self._match_class_codes(state)
        model_names = {code: manifest.class_names.get(code, "") for code in manifest.classes}
        class_names = {code: definition.name for code, definition in state.classes.items()}
        affinity = compute_class_affinity(model_names, list(state.classes), class_names)
        affinity = np.where(code_matches.any(axis=1, keepdims=True), code_matches, affinity)
        return FusedClassifier(
            [*examples, *_draw_pseudo_labels(scan_sample, code_matches)],
            scan_sample,
            affinity,
            self.read_regions,
            self._config.teacher,
            self._config.seed,
            is_airborne=self.is_airborne,
        )

    def _read_examples(self, block: Block, rows: np.ndarray, class_indices: np.ndarray) -> Examples:
        records = self.outputs[block].read_points(rows)
        valid_mask = records["region"] != NO_REGION
        return Examples(block, records[valid_mask], class_indices[valid_mask])


def has_filtered_ground(file: IndexedFile) -> bool:
    """Return whether a file's class 2 means ground, and has too many points to be a set of sparse labels."""
    return file.has_las_codes and file.code_counts[GROUND_CODE] >= MIN_FILTERED_GROUND_FRACTION * file.source.count


def _draw_pseudo_labels(scan_sample: list[Examples], code_matches: np.ndarray) -> Iterator[Examples]:
    """Yield confident points of each model class that `code_matches` (K, C) maps to one of the user's."""
    for block, records, _ in scan_sample:
        probabilities = read_probabilities(records)
        for model_index, class_index in np.argwhere(code_matches):
            confident_records = records[probabilities[:, model_index] >= MIN_PSEUDO_LABEL_CONFIDENCE]
            confident_records = confident_records[: -(-PSEUDO_LABEL_COUNT // len(scan_sample))]
            yield Examples(block, confident_records, np.full(len(confident_records), class_index))


def _cache_by_learning_key[T](function: Callable[[State], T]) -> Callable[[State], T]:
    """Memoize `function`. A thread that asks for a result which another is computing waits for it."""
    cache: cachetools.LRUCache[int, T] = cachetools.LRUCache(MAX_CACHED_CLASSIFIERS)
    return cachetools.cached(cache, lambda state: state.learning_key, condition=threading.Condition())(function)


def _count_region_bytes(regions: Regions) -> int:
    return regions.features.nbytes + 3 * regions.adjacency.data.nbytes
