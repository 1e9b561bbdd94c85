"""Rank the files of a delivery by their percentage of flagged points, and map those points."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from randla_ssl.formats import CloudSource

if TYPE_CHECKING:
    from randla_ssl.postprocessing.point_map import PointMap

# Only this many of the worst files keep a map of their own, which bounds the memory.
MAX_FILE_MAPS = 4


class FileSummary(TypedDict):
    """One file in the ranking.

    Attributes:
        file: The delivered file's path.
        points: Number of points that were scored, or that have a confidence.
        flagged: Number of those that are wrong, or have a low confidence.
        flagged_percent: `flagged` as a percentage of `points`, or 0 if there are none.
    """

    file: str
    points: int
    flagged: int
    flagged_percent: float


@dataclass
class InspectedFile:
    """The counts and the map of one file.

    Attributes:
        summary: Its entry in the ranking.
        point_map: Its map, or None if no map is needed.
        bounds: The `PointMap.bounds` of its map, which outlive the map.
    """

    summary: FileSummary
    point_map: PointMap | None
    bounds: tuple[float, float, float, float] | None = None

    def add_points(
        self, xyz: np.ndarray, codes: np.ndarray, checked_mask: np.ndarray, flagged_mask: np.ndarray
    ) -> None:
        """Count some points. The arguments are those of `PointMap.add_points`."""
        summary = self.summary
        summary["points"] += int(np.count_nonzero(checked_mask))
        summary["flagged"] += int(np.count_nonzero(flagged_mask))
        summary["flagged_percent"] = 100 * summary["flagged"] / max(summary["points"], 1)
        if self.point_map is not None:
            self.point_map.add_points(xyz, codes, checked_mask, flagged_mask)


class Inspection:
    """The flagged points of a delivery.

    Args:
        has_maps: Whether to map the points as well as count them.

    Attributes:
        files: The finished files, in descending order of `flagged_percent`.
        overview: The map of all files, or None without `has_maps`.
    """

    def __init__(self, *, has_maps: bool) -> None:
        self._has_maps = has_maps
        self.files: list[InspectedFile] = []
        self.overview = self._create_map()

    def start_file(self, source: CloudSource) -> InspectedFile:
        """Return an empty record for `source`, to be filled and then passed to `finish_file`."""
        return InspectedFile(FileSummary(file=source.name, points=0, flagged=0, flagged_percent=0), self._create_map())

    def finish_file(self, file: InspectedFile) -> None:
        """Add a file to the ranking and to the overview."""
        if self.overview is not None and file.point_map is not None and not file.point_map.cells.is_empty():
            file.bounds = file.point_map.bounds
            self.overview.add_map(file.point_map)
        self.files.append(file)
        self.files.sort(key=lambda item: -item.summary["flagged_percent"])
        for other_file in self.files[MAX_FILE_MAPS:]:
            other_file.point_map = None

    def _create_map(self) -> PointMap | None:
        if not self._has_maps:
            return None
        # Only a report needs Polars, which is slow to import.
        from randla_ssl.postprocessing.point_map import PointMap

        return PointMap()
