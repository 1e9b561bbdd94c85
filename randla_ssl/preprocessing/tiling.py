"""Split a cloud of any size and point order into tiles that fit in memory.

Blocks are squares that are anchored in world coordinates and predicted independently. A tile is a square of whole
blocks, with a margin as wide as the radius of the features and crops. So tile boundaries do not change a prediction.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from randla_ssl.config.schema import DataConfig
from randla_ssl.errors import InputError
from randla_ssl.filesystem import create_temporary_directory
from randla_ssl.formats import CloudSource
from randla_ssl.formats.class_names import GROUND_CODE
from randla_ssl.formats.cloud import CHANNELS, COLORS, get_channel_key
from randla_ssl.preprocessing.intensity import IntensityRange, measure_intensity_range, rescale_intensity
from randla_ssl.preprocessing.outliers import find_outliers
from randla_ssl.preprocessing.statistics import MIN_POINT_COUNT, convert_to_meters, validate_spacing
from randla_ssl.preprocessing.thinning import downsample_chunks, find_nearest_centroids
from randla_ssl.preprocessing.tile_files import (
    TileGrid,
    TileKey,
    TileWriter,
    get_tile_directory,
    read_ground,
)
from randla_ssl.preprocessing.tile_parts import TilePart

# Side of a block in voxels, and of a tile in blocks.
BLOCK_SIZE_VOXELS = 256
TILE_SIZE_BLOCKS = 2
MARGIN_VOXELS = 96
# The part of the margin that crops and shape features need. Only the height features read the rest.
INNER_MARGIN_VOXELS = 40
# A cloud of one chunk that is at most this many tiles wide is not split.
MAX_SINGLE_TILE_WIDTH = 1.25
# A tile that has more points than this, including its margin, is split into quarters, down to this many parts along
# a side. A part that still has more is downsampled. Feature version 1 does not split.
MAX_TILE_POINT_COUNT = 3_000_000
MAX_TILE_DIVISION = 4
# Without `data.tile`, all coordinates within 100,000 km of zero lie in one tile, and in one of its parts.
SINGLE_TILE_GRID = TileGrid(size=8e8, margin=0.0, origin=(-1e8, -1e8))
# Number of intensities that are sampled from each chunk to measure a file's scale.
INTENSITY_SAMPLE_SIZE = 5000


@dataclass
class Tile:
    """The usable points of a tile: first those of its interior, and then those of its margin.

    Attributes:
        xyz: (N, 3) float64 world coordinates in meters.
        channel_values: (N, C) float32 sensor values.
        point_indices: (n,) the indices in the file of the interior's points, ascending.
        tile_indices: (n,) the index in `xyz` of each of those points, or of its centroid if the tile is downsampled.
        buffer_xyz: (B, 3) the outer part of the margin, of which only the coordinates are kept.
        ground_xyz: (G, 3) the points of the file's class 2, if heights are to be measured from them.
    """

    xyz: np.ndarray
    channel_values: np.ndarray
    point_indices: np.ndarray
    tile_indices: np.ndarray
    buffer_xyz: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))
    ground_xyz: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))


def iterate_tiles(
    source: CloudSource, settings: DataConfig, margin_voxels: int = MARGIN_VOXELS, *, use_ground: bool = False
) -> Iterator[Tile]:
    """Split a cloud into tiles. A small cloud is one tile. A larger one is sorted into temporary files in the cache.

    From feature version 2, outliers belong to no tile, and intensity is on the scale of `settings.intensity_range`.

    Args:
        source: The cloud.
        settings: The data settings, with `grid` and `channels` chosen.
        margin_voxels: Points that are further than this outside a tile go to its `buffer_xyz`.
        use_ground: Whether to fill `ground_xyz`. Otherwise the file's classes have no effect.

    Yields:
        Each tile that has a point in its interior.

    Raises:
        InputError: The cloud lacks a required channel, or is too sparse for `settings.grid`.
    """
    grid = create_tile_grid(settings) if settings.tile else SINGLE_TILE_GRID
    intensity_samples = [np.empty(0, np.float32)]
    chunks = iterate_usable_chunks(source, settings, intensity_samples, use_ground=use_ground)
    first_chunks = list(itertools.islice(chunks, 2))
    if not first_chunks:
        return
    if len(first_chunks) == 1 and _measure_width(first_chunks[0].xyz) <= MAX_SINGLE_TILE_WIDTH * grid.size:
        intensity_range = measure_intensity_range(np.concatenate(intensity_samples))
        yield _clean_tile(first_chunks.pop(), settings, intensity_range, is_whole_cloud=True)
        return

    # A point is stored in its own tile, and in the margin of each tile that it is near.
    expected_bytes = int(source.count * _get_record_dtype(settings).itemsize * (1 + 2 * grid.margin / grid.size) ** 2)
    with create_temporary_directory("tiles-", expected_bytes) as directory:
        writer = TileWriter(grid, directory)
        for chunk in itertools.chain(first_chunks, chunks):
            write_chunk(chunk, writer, settings)
        del first_chunks, chunk
        intensity_range = measure_intensity_range(np.concatenate(intensity_samples))
        # A resumed run depends on the order of its scenes, which is that of these names.
        for key in sorted(writer.interior_keys, key=lambda key: get_tile_directory(directory, key)):
            yield from iterate_stored_tile(directory, grid, key, settings, margin_voxels, intensity_range)


def create_tile_grid(settings: DataConfig) -> TileGrid:
    """Return the tiles for the voxel size `settings.grid`."""
    assert settings.grid
    return TileGrid(settings.grid * BLOCK_SIZE_VOXELS * TILE_SIZE_BLOCKS, settings.grid * MARGIN_VOXELS)


def write_chunk(chunk: Tile, writer: TileWriter, settings: DataConfig) -> None:
    """Append a chunk from `iterate_usable_chunks` to the files that `iterate_stored_tile` reads."""
    records = np.empty(len(chunk.point_indices), _get_record_dtype(settings))
    records["xyz"] = chunk.xyz
    records["values"] = chunk.channel_values
    records["point_index"] = chunk.point_indices
    writer.append_records(records)
    writer.append_ground(chunk.ground_xyz)


def iterate_stored_tile(
    directory: Path,
    grid: TileGrid,
    key: TileKey,
    settings: DataConfig,
    margin_voxels: int,
    intensity_range: IntensityRange | None = None,
) -> Iterator[Tile]:
    """Read and clean a tile that `write_chunk` has stored.

    Args:
        directory: The directory of the `TileWriter`.
        grid: Its tiles.
        key: A tile that has a record in its interior.
        settings: The data settings, with `grid` and `channels` chosen.
        margin_voxels: Points that are further than this outside the tile go to its `buffer_xyz`.
        intensity_range: The scale of the stored intensities. With None, they are not rescaled.

    Yields:
        The tile or, if it has too many points, its parts. One whose interior holds only outliers is omitted.
    """
    assert settings.grid
    inner_margin = settings.grid * margin_voxels
    whole_tile = TilePart(
        directory=get_tile_directory(directory, key),
        record_dtype=_get_record_dtype(settings),
        tile_center=grid.get_center(key),
        tile_size=grid.size,
        margin=grid.margin,
        inner_margin=inner_margin,
        voxel_size=settings.grid,
    )
    ground_xyz = read_ground(whole_tile.directory, settings.grid)
    for part, tile in _iterate_parts(whole_tile, settings):
        tile = _clean_tile(tile, settings, intensity_range, is_whole_cloud=False)
        tile = _split_off_buffer(tile, part.measure_distances(tile.xyz) <= inner_margin)
        tile.ground_xyz = ground_xyz[part.measure_distances(ground_xyz) <= grid.margin]
        if len(tile.point_indices):
            yield tile
        # Release this part before the next one is read.
        del tile


def validate_channels(source: CloudSource, channels: Sequence[str]) -> None:
    """Check that a cloud has a field for each of some sensor channels.

    Args:
        source: The cloud.
        channels: The names of the channels.

    Raises:
        InputError: A channel is missing.
    """
    roles = source.select_channels(channels).roles
    missing_channels = [name for name in channels if get_channel_key(name) not in roles]
    if missing_channels:
        raise InputError(
            f"{source.name}: lacks {', '.join(missing_channels)}, which the run uses as input; "
            f"its fields are {', '.join(source.dtypes)}"
        )


def iterate_usable_chunks(
    source: CloudSource, settings: DataConfig, intensity_samples: list[np.ndarray], *, use_ground: bool = False
) -> Iterator[Tile]:
    """Read a cloud's usable points.

    Args:
        source: The cloud.
        settings: The data settings, with `grid` and `channels` chosen.
        intensity_samples: A list that receives a sample of each chunk's intensities, if they are a channel.
        use_ground: Whether to fill `ground_xyz`.

    Yields:
        Each chunk that has a usable point, as a tile without a margin.

    Raises:
        InputError: The cloud lacks a required channel, or is too sparse for `settings.grid`.
    """
    assert settings.grid
    channels = settings.channels or []
    validate_channels(source, settings.required_channels)
    usable_count = 0
    zero_channels = set(settings.required_channels).intersection(CHANNELS)
    for offset, cloud in source.select_channels(channels).iterate_indexed_chunks():
        point_indices = offset + np.flatnonzero(cloud.usable)
        if not len(point_indices):
            continue
        if len(point_indices) < len(cloud):
            cloud = cloud[cloud.usable]
        channel_values = np.empty((len(cloud), len(channels)), np.float32)
        for column_index, name in enumerate(channels):
            channel_values[:, column_index] = cloud.channels.get(get_channel_key(name), 0)
        if "intensity" in channels:
            stride = 1 + len(cloud) // INTENSITY_SAMPLE_SIZE
            intensity_samples.append(cloud.channels["intensity"][::stride].copy())
        xyz = convert_to_meters(source, cloud)
        if not usable_count:
            validate_spacing(source, xyz, settings.grid)
        usable_count += len(cloud)
        zero_channels = {name for name in zero_channels if not cloud.channels[name].any()}
        tile_indices = np.arange(len(cloud), dtype=np.int32)
        ground_xyz = xyz[cloud.labels == GROUND_CODE] if use_ground else np.empty((0, 3))
        yield Tile(xyz, channel_values, point_indices, tile_indices, ground_xyz=ground_xyz)

    # LAS has these fields even if no sensor filled them. Color is missing only if all three of its channels are zero.
    if (set(channels) - zero_channels) & set(COLORS):
        zero_channels -= set(COLORS)
    if zero_channels and usable_count >= MIN_POINT_COUNT:
        names = ", ".join(name for name in channels if name in zero_channels)
        raise InputError(f"{source.name}: lacks {names}, which the run uses as input (the values are all zero)")


def rescale_channels(tile: Tile, settings: DataConfig, intensity_range: IntensityRange | None) -> None:
    """Map a tile's intensities in place from `intensity_range` to the run's. Feature version 1 does not."""
    assert settings.channels is not None
    if settings.feature_version > 1 and settings.intensity_range and intensity_range:
        intensity = tile.channel_values[:, settings.channels.index("intensity")]
        rescale_intensity(intensity, intensity_range, settings.intensity_range)


def _measure_width(xyz: np.ndarray) -> float:
    return max(np.ptp(xyz[:, 0]), np.ptp(xyz[:, 1]))


def _get_record_dtype(settings: DataConfig) -> np.dtype:
    return np.dtype([("xyz", "f8", 3), ("values", "f4", (len(settings.channels or ()),)), ("point_index", "i8")])


def _iterate_parts(part: TilePart, settings: DataConfig) -> Iterator[tuple[TilePart, Tile]]:
    """Read a part. One with too many points is split and, if it is too small for that, downsampled."""
    chunks = part.read_records(MAX_TILE_POINT_COUNT)
    if chunks is not None:
        if chunks[0]:
            # The list lets the consumer hold the only reference to the tile.
            tiles = [_join_records(*chunks)]
            del chunks
            yield part, tiles.pop()
    elif settings.feature_version > 1 and part.division < MAX_TILE_DIVISION:
        for quarter in part.split():
            yield from _iterate_parts(quarter, settings)
    elif any(is_interior for _, is_interior in part.iterate_records()):
        yield part, _read_downsampled_tile(part, settings)


def _join_records(interior_chunks: list[np.ndarray], margin_chunks: list[np.ndarray]) -> Tile:
    chunks = [*interior_chunks, *margin_chunks]
    point_indices = np.concatenate([records["point_index"] for records in interior_chunks])
    return Tile(
        xyz=np.concatenate([records["xyz"] for records in chunks]),
        channel_values=np.concatenate([records["values"] for records in chunks]),
        point_indices=point_indices,
        tile_indices=np.arange(len(point_indices), dtype=np.int32),
    )


def _read_downsampled_tile(part: TilePart, settings: DataConfig) -> Tile:
    """Read a part in chunks, and average its points on a voxel grid."""
    assert settings.grid
    # The last column is 1 in the interior and 0 in the margin.
    tables = (
        np.column_stack([records["xyz"], records["values"], np.full(len(records), float(is_interior))])
        for records, is_interior in part.iterate_records()
    )
    means = downsample_chunks(tables, settings.grid / settings.detail, settings.grid, MAX_TILE_POINT_COUNT)
    interior_mask = means[:, -1] > 0
    order = np.argsort(~interior_mask, kind="stable")
    xyz = means[order, :3]
    interior_xyz = xyz[: interior_mask.sum()]
    point_indices = []
    tile_indices = []
    for records, is_interior in part.iterate_records():
        if is_interior:
            point_indices.append(records["point_index"].copy())
            tile_indices.append(find_nearest_centroids(interior_xyz, records["xyz"]))
    channel_values = means[:, 3:-1].astype(np.float32)[order]
    return Tile(xyz, channel_values, np.concatenate(point_indices), np.concatenate(tile_indices))


def _clean_tile(
    tile: Tile, settings: DataConfig, intensity_range: IntensityRange | None, *, is_whole_cloud: bool
) -> Tile:
    """Rescale the intensity in place, and return the tile without its outliers. Feature version 1 does neither."""
    assert settings.grid and settings.channels is not None
    if settings.feature_version == 1:
        return tile
    rescale_channels(tile, settings, intensity_range)
    outlier_mask = find_outliers(tile.xyz, settings.grid)
    # In a cloud of only a few points, every point is isolated. They are all kept.
    if is_whole_cloud and outlier_mask.all():
        return tile
    return _remove_points(tile, outlier_mask)


def _remove_points(tile: Tile, removed_mask: np.ndarray) -> Tile:
    """Return `tile` without the points of `removed_mask` (N,), and without the file's points that map to them."""
    if not removed_mask.any():
        return tile
    retained_mask = ~removed_mask
    new_indices = np.cumsum(retained_mask, dtype=np.int32) - 1
    retained_point_mask = retained_mask[tile.tile_indices]
    return Tile(
        xyz=tile.xyz.compress(retained_mask, axis=0),
        channel_values=tile.channel_values.compress(retained_mask, axis=0),
        point_indices=tile.point_indices[retained_point_mask],
        tile_indices=new_indices[tile.tile_indices[retained_point_mask]],
        ground_xyz=tile.ground_xyz,
    )


def _split_off_buffer(tile: Tile, inner_mask: np.ndarray) -> Tile:
    """Move the points outside `inner_mask` (N,) to `buffer_xyz`."""
    return Tile(
        xyz=tile.xyz.compress(inner_mask, axis=0),
        channel_values=tile.channel_values.compress(inner_mask, axis=0),
        point_indices=tile.point_indices,
        tile_indices=tile.tile_indices,
        buffer_xyz=tile.xyz.compress(~inner_mask, axis=0),
    )
