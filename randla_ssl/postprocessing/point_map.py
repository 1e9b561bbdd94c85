"""A plan view of a stream of points, in bounded memory and without knowing their bounds in advance."""

import numpy as np
import polars as pl

# The largest width or height of a map, in cells.
MAX_MAP_SIZE = 800
# A map with fewer points in each occupied cell has holes.
MIN_POINTS_PER_CELL = 3
# The base-2 logarithm of the smallest cell size, in the files' units, which may be degrees.
MIN_LEVEL = -20


class PointMap:
    """Point counts on a sparse grid, whose cell size doubles whenever the map would exceed `MAX_MAP_SIZE`.

    Attributes:
        level: The base-2 logarithm of the cell size. Cell (0, 0) starts at the origin.
        cells: A row for each occupied cell: its `column` and `row`, the `z` and the class `code` of its highest
            point, its `point_count`, and how many of those are checked (`checked_count`) and flagged
            (`flagged_count`).
    """

    def __init__(self) -> None:
        self.level = MIN_LEVEL
        self.cells = pl.DataFrame()

    @property
    def cell_size(self) -> float:
        """The side of a cell, in the files' units."""
        return 2.0**self.level

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """The left, right, bottom and top edge of the occupied cells."""
        columns = self.cells["column"].to_numpy()
        rows = self.cells["row"].to_numpy()
        size = self.cell_size
        return size * columns.min(), size * (columns.max() + 1), size * rows.min(), size * (rows.max() + 1)

    def add_points(
        self, xyz: np.ndarray, codes: np.ndarray, checked_mask: np.ndarray, flagged_mask: np.ndarray
    ) -> None:
        """Count some points.

        Args:
            xyz: (n, 3) finite coordinates.
            codes: (n,) class codes.
            checked_mask: (n,) True for the points that were scored, or that have a confidence.
            flagged_mask: (n,) True for those that are wrong, or have a low confidence.
        """
        cells = pl.DataFrame(
            {
                "column": np.floor(xyz[:, 0] / self.cell_size).astype(np.int64),
                "row": np.floor(xyz[:, 1] / self.cell_size).astype(np.int64),
                "z": xyz[:, 2],
                "code": codes.astype(np.int32),
                "point_count": np.ones(len(xyz), np.int64),
                "checked_count": checked_mask.astype(np.int64),
                "flagged_count": flagged_mask.astype(np.int64),
            }
        )
        self._add_cells(cells, self.level)

    def add_map(self, other: PointMap) -> None:
        """Count the points of another map."""
        self._add_cells(other.cells, other.level)

    def coarsen_to_density(self) -> None:
        """Enlarge the cells until they hold `MIN_POINTS_PER_CELL` on average, so that the map has few holes."""
        point_count = self.cells["point_count"].to_numpy().sum()
        # The cells around the origin never merge, so up to four remain.
        while len(self.cells) > max(point_count / MIN_POINTS_PER_CELL, 4):
            self.cells = _merge_cells(self.cells, 1)
            self.level += 1

    def rasterize_column(self, name: str, fill_value: int = 0) -> np.ndarray:
        """Return the column `name` of `cells` as an (H, W) array that covers `bounds`, with the bottom row first."""
        columns = self.cells["column"].to_numpy()
        rows = self.cells["row"].to_numpy()
        raster = np.full((np.ptp(rows) + 1, np.ptp(columns) + 1), fill_value)
        raster[rows - rows.min(), columns - columns.min()] = self.cells[name].to_numpy()
        return raster

    def _add_cells(self, cells: pl.DataFrame, level: int) -> None:
        if cells.is_empty():
            return
        if not self.cells.is_empty():
            common_level = max(level, self.level)
            own_cells = _shift_cells(self.cells, common_level - self.level)
            cells = pl.concat([own_cells, _shift_cells(cells, common_level - level)])
            level = common_level
        extent = max(np.ptp(cells[name].to_numpy()) for name in ("column", "row"))
        level_increase = int(extent // MAX_MAP_SIZE).bit_length()
        self.cells = _merge_cells(cells, level_increase)
        self.level = level + level_increase


def _shift_cells(cells: pl.DataFrame, level_increase: int) -> pl.DataFrame:
    return cells.with_columns(pl.col("column", "row") // 2**level_increase)


def _merge_cells(cells: pl.DataFrame, level_increase: int) -> pl.DataFrame:
    """Enlarge the cells by `level_increase` levels, and merge the rows of each cell."""
    groups = _shift_cells(cells, level_increase).group_by("column", "row")
    counts = pl.col("point_count", "checked_count", "flagged_count").sum()
    return groups.agg(pl.col("z").max(), pl.col("code").max_by("z"), counts)
