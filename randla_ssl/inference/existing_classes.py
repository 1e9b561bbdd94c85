"""Read the classes that a file already has, and count the points that a prediction changes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from randla_ssl.formats import CloudSource
from randla_ssl.preprocessing.cache import create_scratch_array
from randla_ssl.preprocessing.threads import split_range

NO_LABEL = -1
LAS_UNLABELED_CODES = (0, 1)
# Outside LAS, a label field that holds only one of these codes is a placeholder.
PLACEHOLDER_CODES = (1, 255)
CHUNK_SIZE = 1_000_000


def iterate_slices(point_count: int) -> Iterator[slice]:
    """Split the points of a file into chunks.

    Args:
        point_count: Number of points.

    Yields:
        Consecutive slices of at most `CHUNK_SIZE` points.
    """
    yield from split_range(point_count, CHUNK_SIZE)


def count_codes(codes: np.ndarray) -> Counter[int]:
    """Count the points of each class in bounded memory.

    Args:
        codes: (N,) class codes.

    Returns:
        The number of occurrences of each code.
    """
    counts: Counter[int] = Counter()
    for chunk in iterate_slices(len(codes)):
        values, value_counts = np.unique_counts(codes[chunk])
        counts.update(dict(zip(values.tolist(), value_counts.tolist(), strict=True)))
    return counts


def format_codes(codes: Iterable[int]) -> str:
    """Format class codes as the command line takes them.

    Args:
        codes: The class codes.

    Returns:
        The codes, separated by commas.
    """
    return ",".join(map(str, codes))


@dataclass(frozen=True)
class ExistingClasses:
    """The class codes of a file's N points before prediction.

    Attributes:
        codes: (N,) each point's class code, or `NO_LABEL`.
        point_counts: The number of points with each code.
        unlabeled_codes: The codes that mean "no class" in this file, including `NO_LABEL`.
        has_las_codes: Whether the codes have their LAS meanings.
        usable_count: The number of points in `Cloud.usable`, or None if the file did not have to be read.
    """

    codes: np.ndarray
    point_counts: Counter[int]
    unlabeled_codes: frozenset[int]
    has_las_codes: bool
    usable_count: int | None


def read_existing_classes(source: CloudSource, model_codes: list[int]) -> ExistingClasses:
    """Read the class code of every point.

    Args:
        source: The point cloud. If it has no label field, it is not read and every code is `NO_LABEL`. The same holds
            for a label column whose role was guessed from its values, because those may be intensities.
        model_codes: The codes that the model predicts. In a format that defines no unlabeled code, 0 means
            "no class" unless it is one of these.

    Returns:
        The codes, their counts, and which of them mean "no class".
    """
    codes = create_scratch_array((source.count,), np.int32)
    usable_count = None
    if "label" in source.roles and source.guessed_label_column is None:
        usable_count = 0
        for offset, cloud in source.iterate_indexed_chunks():
            codes[offset : offset + len(cloud)] = cloud.labels
            usable_count += int(np.count_nonzero(cloud.usable))
    else:
        codes[:] = NO_LABEL
    point_counts = count_codes(codes)

    # CloudCompare and PDAL keep the LAS field's name when they convert a LAS file.
    has_las_field = "classification" in source.roles.get("label", "").lower()
    has_las_codes = has_las_field or tuple(source.unlabeled_codes) == LAS_UNLABELED_CODES
    unlabeled_codes = set(source.unlabeled_codes)
    if not unlabeled_codes:
        unlabeled_codes.update(LAS_UNLABELED_CODES if has_las_codes else [0])
        if len(point_counts) == 1:
            unlabeled_codes.update(PLACEHOLDER_CODES)
        unlabeled_codes.difference_update(model_codes)
    unlabeled_codes.add(NO_LABEL)
    return ExistingClasses(codes, point_counts, frozenset(unlabeled_codes), has_las_codes, usable_count)


def infer_unlabeled_codes(source: CloudSource, class_codes: list[int]) -> list[int]:
    """Find the nonstandard code, such as 255, that a partly labeled file uses for "no class".

    Args:
        source: The point cloud.
        class_codes: The codes that the user named as classes.

    Returns:
        A list of the most frequent code outside `class_codes`. It is empty if there is no such code, or if the file
        has points with a standard unlabeled code.
    """
    existing = read_existing_classes(source, class_codes)
    if not existing.unlabeled_codes.isdisjoint(existing.point_counts):
        return []
    other_codes = [code for code, _ in existing.point_counts.most_common() if code not in class_codes]
    return other_codes[:1]


@dataclass(frozen=True)
class ClassChanges:
    """How a prediction differs from the classes in its input. `str` gives the summary that commands print.

    Attributes:
        point_count: The number of points in the file.
        lost: By class code, the number of points that left the class. The code -1 stands for no label.
        gained: By class code, the number of points that joined the class.
        preserved_codes: The existing classes that the model was not allowed to change.
    """

    point_count: int
    lost: dict[int, int] = field(default_factory=dict)
    gained: dict[int, int] = field(default_factory=dict)
    preserved_codes: list[int] = field(default_factory=list)

    @property
    def changed_count(self) -> int:
        """The number of points whose class changed."""
        return sum(self.gained.values())

    def __str__(self) -> str:
        descriptions = [self._describe_class(code) for code in sorted(self.lost.keys() | self.gained.keys())]
        summary = f"{self.changed_count:,} of {self.point_count:,} points changed class"
        summary += f": {'; '.join(descriptions)}." if descriptions else "."
        if self.preserved_codes:
            codes = format_codes(self.preserved_codes)
            summary += f" Existing classes kept: {codes} (--reclassify names the classes that may change)."
        return summary

    def _describe_class(self, code: int) -> str:
        words = ["unlabeled" if code == NO_LABEL else f"class {code}"]
        if code in self.gained:
            words.append(f"+{self.gained[code]:,}")
        if code in self.lost:
            words.append(f"-{self.lost[code]:,}")
        return " ".join(words)


def count_changes(existing_codes: np.ndarray, new_codes: np.ndarray, preserved_codes: list[int]) -> ClassChanges:
    """Count the points whose class changes, by class.

    Args:
        existing_codes: (N,) the codes in the input.
        new_codes: (N,) the codes to write. A point with -1 is unchanged.
        preserved_codes: The existing classes that the model was not allowed to change.

    Returns:
        The counts.
    """
    lost: Counter[int] = Counter()
    gained: Counter[int] = Counter()
    for chunk in iterate_slices(len(new_codes)):
        changed_mask = (new_codes[chunk] >= 0) & (new_codes[chunk] != existing_codes[chunk])
        lost += count_codes(existing_codes[chunk][changed_mask])
        gained += count_codes(new_codes[chunk][changed_mask])
    return ClassChanges(len(new_codes), dict(lost), dict(gained), preserved_codes)
