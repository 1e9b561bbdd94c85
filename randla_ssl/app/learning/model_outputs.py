"""Run the base model once on each block, and cache what the classifiers need on disk."""

import dataclasses
import hashlib
import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from randla_ssl.app.index.blocks import Block, compute_bounds
from randla_ssl.app.index.point_index import PointIndex
from randla_ssl.filesystem import compute_fingerprint, write_atomically, write_to_cache
from randla_ssl.formats.class_names import GROUND_CODE
from randla_ssl.formats.cloud import COLORS
from randla_ssl.inference.job import PredictionJob
from randla_ssl.preprocessing.cache.entries import prepare_entry
from randla_ssl.preprocessing.intensity import measure_intensity_range
from randla_ssl.preprocessing.outliers import find_outliers
from randla_ssl.preprocessing.region_graph import RegionGraph
from randla_ssl.preprocessing.scene_building import build_scene
from randla_ssl.preprocessing.superpoints import compute_superpoints
from randla_ssl.preprocessing.tiling import MARGIN_VOXELS, Tile, rescale_channels

# Increment it when the contents of a cache entry change.
OUTPUT_FORMAT_VERSION = 1
# The classifiers read these channels even if the model does not.
SENSOR_CHANNELS = (*COLORS, "nir", "intensity")
# A standardized feature is stored as a byte, with this many steps in a standard deviation.
STEPS_PER_DEVIATION = 32
# Neighbors within this many voxels of a block are part of its scene, up to this many of them.
INNER_MARGIN_VOXELS = 20
MAX_MARGIN_POINTS = 300_000
# The terrain rasters grow with the area, so a sparser block is processed in squares of this side.
MAX_TILE_VOXELS = 1024
NO_REGION = -1


class Regions(NamedTuple):
    """The R superpoints of a block.

    Attributes:
        features: (R, F) float32 features.
        sizes: (R,) number of fine voxels in each.
        adjacency: (R, R) as in `RegionGraph`.
    """

    features: np.ndarray
    sizes: np.ndarray
    adjacency: sparse.coo_array


class BlockOutputs:
    """The cached outputs for one block, whose files are `paths`."""

    def __init__(self, paths: list[Path]):
        self._points_path, self._regions_path = paths

    def read_points(self, rows: range | np.ndarray) -> np.ndarray:
        """Read the records (n,) of some of the block's rows.

        Args:
            rows: The rows.

        Returns:
            Records with the model's `probabilities` (K,) in 255ths, the `features` (F,) as bytes, and the `region`.
            That is `NO_REGION` for a point without a prediction: noise, a withheld point or an outlier.
        """
        # The file is unmapped on return, so its pages do not stay resident.
        records = np.load(self._points_path, mmap_mode="r")
        return np.array(records[rows.start : rows.stop] if isinstance(rows, range) else records[rows])

    def read_regions(self) -> Regions:
        """Read the block's superpoints."""
        with np.load(self._regions_path) as arrays:
            sizes = arrays["sizes"]
            adjacency = sparse.coo_array((arrays["counts"], tuple(arrays["edges"])), (len(sizes), len(sizes)))
            return Regions(arrays["features"], sizes, adjacency)


class BaseModel:
    """A trained network, which is applied to blocks with their neighbors as context.

    Args:
        job: The run, with its grid chosen.
        index: The complete index.
        ground_file_ids: The files whose class 2 the heights are measured from.
        has_region_graph: Whether to store the adjacency of the superpoints and their positions.
        index_digest: A hash of the files' contents.

    Attributes:
        manifest: The run's manifest.
        grid: The side of a voxel in meters.
    """

    def __init__(
        self,
        job: PredictionJob,
        index: PointIndex,
        ground_file_ids: set[int],
        index_digest: str,
        *,
        has_region_graph: bool,
    ):
        self._job = job
        self._index = index
        self._ground_file_ids = ground_file_ids
        self._has_region_graph = has_region_graph
        self._settings = job.scene_settings
        assert self._settings.grid
        self.manifest = job.run.read_classifier_manifest()
        self.grid = self._settings.grid
        ground_names = [file.name for file in index.files if file.id in ground_file_ids]
        self._identity = [OUTPUT_FORMAT_VERSION, job.model_digest, self.grid, index_digest, ground_names]
        feature_count = len(self.manifest.features.names) + len(SENSOR_CHANNELS)
        self._dtype = np.dtype(
            [
                ("region", "<i4"),
                ("probabilities", "u1", (len(self.manifest.classes),)),
                ("features", "u1", feature_count),
            ]
        )

    def prepare_outputs(self, block: Block) -> BlockOutputs:
        """Load a block's outputs from the cache, computing them if they are missing or damaged."""
        order_digest = hashlib.sha256(block.read_identities()["point_index"].tobytes()).hexdigest()
        key = compute_fingerprint([*self._identity, block.nodes[0].id, order_digest, self._has_region_graph])
        return BlockOutputs(prepare_entry(f"blocks/{key}", lambda directory: self._write_outputs(block, directory)))

    def _write_outputs(self, block: Block, directory: Path) -> list[Path]:
        records, regions = self._compute_outputs(block)
        points_buffer = io.BytesIO()
        np.save(points_buffer, records)
        regions_buffer = io.BytesIO()
        edges = np.array(regions.adjacency.coords)
        np.savez(
            regions_buffer, features=regions.features, sizes=regions.sizes, edges=edges, counts=regions.adjacency.data
        )
        return [
            _write_buffer(points_buffer, directory / "points.npy"),
            _write_buffer(regions_buffer, directory / "regions.npz"),
        ]

    def _compute_outputs(self, block: Block) -> tuple[np.ndarray, Regions]:
        points = block.read_points()
        usable_rows = np.flatnonzero(block.read_identities()["is_usable"])
        records = np.zeros(len(block), self._dtype)
        records["region"] = NO_REGION
        squares = (points["xyz"][usable_rows, :2] - block.bounds[0, :2]) // (MAX_TILE_VOXELS * self.grid)
        square_ids = squares @ [1, 1 << 24]
        parts: list[Regions] = []
        for square_id in np.unique(square_ids):
            tile, sensor_values = self._create_tile(block, points, usable_rows[square_ids == square_id])
            if len(tile.point_indices):
                first_region = sum(len(part.sizes) for part in parts)
                parts.append(self._process_tile(tile, sensor_values, records, first_region))
        if not parts:
            return records, Regions(np.empty((0, 0), np.float32), np.empty(0, int), sparse.coo_array((0, 0)))
        return records, Regions(
            np.concatenate([part.features for part in parts]),
            np.concatenate([part.sizes for part in parts]),
            sparse.block_diag([part.adjacency for part in parts], "coo"),
        )

    def _create_tile(self, block: Block, points: np.ndarray, rows: np.ndarray) -> tuple[Tile, np.ndarray]:
        """Return the tile whose interior is `rows` less the outliers, and its points' `SENSOR_CHANNELS` (N, 5)."""
        channel_names = [*(self._settings.channels or ()), *SENSOR_CHANNELS]
        interior = _create_table(points[rows], channel_names)
        margin, buffer_xyz, ground_xyz = self._read_surroundings(block, rows, interior[:, :2], channel_names)
        table = np.concatenate([interior, margin])
        if self._settings.feature_version > 1:
            outlier_mask = find_outliers(np.concatenate([table[:, :3], buffer_xyz]), self.grid)
            # In a cloud of only a few points, every point is isolated. They are all kept.
            if not outlier_mask.all():
                rows = rows[~outlier_mask[: len(rows)]]
                buffer_xyz = buffer_xyz[~outlier_mask[len(table) :]]
                table = table[~outlier_mask[: len(table)]]
        values, sensor_values = np.hsplit(table[:, 3:].astype(np.float32), [-len(SENSOR_CHANNELS)])
        tile_indices = np.arange(len(rows), dtype=np.int32)
        tile = Tile(table[:, :3].copy(), values.copy(), rows, tile_indices, buffer_xyz, ground_xyz)
        if "intensity" in (self._settings.channels or ()):
            rescale_channels(tile, self._settings, measure_intensity_range(points["intensity"]))
        low, high = self._index.intensity_range
        sensor_values[:, -1] = (sensor_values[:, -1] - low) / ((high - low) or 1)
        return tile, sensor_values.clip(0, 1)

    def _read_surroundings(
        self, block: Block, rows: np.ndarray, interior_xy: np.ndarray, channel_names: list[str]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the table of the inner margin, the coordinates (B, 3) of the outer one, and the ground (G, 3)."""
        low, high = compute_bounds(interior_xy)
        inner_width = INNER_MARGIN_VOXELS * self.grid
        outer_width = MARGIN_VOXELS * self.grid
        interior_mask = np.zeros(len(block), bool)
        interior_mask[rows] = True
        tables = [np.empty((0, 3 + len(channel_names)))]
        buffers = [np.empty((0, 3))]
        grounds = [np.empty((0, 3))]
        for node in self._index.find_nodes(np.array([[*low - outer_width, -np.inf], [*high + outer_width, np.inf]])):
            # Only the height features read the outer margin, so its finest levels of detail are left out.
            is_coarse = node.parent is None or node.parent.spacing > self.grid
            if not is_coarse and max(*low - node.bounds[1, :2], *node.bounds[0, :2] - high) > inner_width:
                continue
            points = node.read_points()
            identities = node.read_identities()
            x, y, _ = points["xyz"].T
            distances = np.maximum.reduce([low[0] - x, x - high[0], low[1] - y, y - high[1]])
            mask = identities["is_usable"] & (distances <= (outer_width if is_coarse else inner_width))
            if node.block.file.id in self._ground_file_ids:
                grounds.append(points["xyz"][mask & (identities["code"] == GROUND_CODE)])
            if node.block is block:
                mask &= ~interior_mask[node.rows.start : node.rows.stop]
            tables.append(_create_table(points[mask & (distances <= inner_width)], channel_names))
            buffers.append(points["xyz"][mask & (distances > inner_width)])
        margin = np.concatenate(tables)
        if len(margin) > MAX_MARGIN_POINTS:
            # The farthest points move to the outer margin, because thinning them would change the features.
            distances = np.maximum(low - margin[:, :2], margin[:, :2] - high).max(axis=1)
            near_indices, far_indices = np.split(np.argsort(distances, kind="stable"), [MAX_MARGIN_POINTS])
            buffers.append(margin[far_indices[:: 1 + len(far_indices) // MAX_MARGIN_POINTS], :3])
            margin = margin[near_indices]
        return margin, np.concatenate(buffers), np.concatenate(grounds)

    def _process_tile(self, tile: Tile, sensor_values: np.ndarray, records: np.ndarray, first_region: int) -> Regions:
        """Fill the rows of `records` that `tile` predicts, and return its regions, numbered from `first_region`."""
        scene = build_scene(tile, self._settings)
        rows = scene.point_indices
        fine_indices = scene.nearest_fine_voxel
        probabilities = self._job.predictor.predict_probabilities(scene)
        records["probabilities"][rows] = _convert_to_bytes(255 * probabilities)[fine_indices]

        # The margin takes no part in the superpoints, which therefore end at the border of the block.
        interior_indices, first_indices, inverse_indices = np.unique(
            fine_indices, return_index=True, return_inverse=True
        )
        sensor_values = sensor_values[: len(rows)]
        features = np.empty((len(interior_indices), self._dtype["features"].shape[0]), np.uint8)
        features[:, -len(SENSOR_CHANNELS) :] = _convert_to_bytes(255 * sensor_values[first_indices])
        for chunk in np.array_split(np.arange(len(interior_indices)), 1 + len(interior_indices) // 16_384):
            standardized = self.manifest.features.standardize(scene.fine_features.take(interior_indices[chunk], axis=0))
            features[chunk, : -len(SENSOR_CHANNELS)] = _convert_to_bytes(128 + STEPS_PER_DEVIATION * standardized)
        records["features"][rows] = features[inverse_indices]

        xyz = scene.fine_xyz[interior_indices]
        superpoints = compute_superpoints(xyz, dict(zip(SENSOR_CHANNELS, sensor_values[first_indices].T, strict=True)))
        scene = dataclasses.replace(scene, fine_xyz=xyz, fine_features=features, superpoint_ids=superpoints.ids)
        graph = RegionGraph.from_scene(scene)
        records["region"][rows] = first_region + graph.region_indices[inverse_indices]
        if not self._has_region_graph:
            return Regions(graph.compute_features(None), graph.sizes, sparse.coo_array((len(graph.sizes),) * 2))
        return Regions(graph.compute_features(self._index.blocks[0].bounds[0]), graph.sizes, graph.adjacency)


def _create_table(points: np.ndarray, channel_names: list[str]) -> np.ndarray:
    """Return (n, 3 + C) the coordinates and channels of a node's records. A channel that they lack is zero."""
    table = np.zeros((len(points), 3 + len(channel_names)))
    table[:, :3] = points["xyz"]
    for column_index, name in enumerate(channel_names, 3):
        if name in (points.dtype.names or ()):
            table[:, column_index] = points[name]
    return table


def _convert_to_bytes(values: np.ndarray) -> np.ndarray:
    return (values + 0.5).clip(0, 255).astype(np.uint8)


def _write_buffer(buffer: io.BytesIO, path: Path) -> Path:
    def write_file() -> None:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(buffer.getbuffer())

    write_to_cache(write_file, buffer.tell())
    return path
