"""Build a scene from a tile: voxelize its points, and compute their features and superpoints."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from randla_ssl.config.schema import DataConfig
from randla_ssl.formats import CloudSource
from randla_ssl.ops.neighbors import knn
from randla_ssl.ops.subsample import Voxels, grid_subsample
from randla_ssl.preprocessing.features.table import compute_feature_table
from randla_ssl.preprocessing.scene import VOXELS_PER_BOX, Scene
from randla_ssl.preprocessing.superpoints import Superpoints, compute_superpoints
from randla_ssl.preprocessing.tiling import INNER_MARGIN_VOXELS, MARGIN_VOXELS, Tile, iterate_tiles


class _FineVoxels(NamedTuple):
    """The P fine voxels of a tile, grouped by the M voxels that contain them."""

    world_xyz: np.ndarray  # (P, 3) float64
    channel_values: np.ndarray  # (P, C)
    offsets: np.ndarray  # (M + 1,) the start of each voxel's group
    point_to_fine_voxel: np.ndarray  # (n,) for each of the tile's `point_indices`


def get_scene_settings(settings: DataConfig) -> dict[str, Any]:
    """Select the settings that determine the contents of a scene.

    Args:
        settings: The data settings.

    Returns:
        The value of each selected setting, by name.
    """
    return settings.model_dump(exclude={"points", "batch", "standardize", "jitter", "majority", "center_z"})


def build_scenes(source: CloudSource, settings: DataConfig, *, use_ground: bool = False) -> Iterator[Scene]:
    """Build the scenes of a cloud, without storing them.

    Args:
        source: The cloud.
        settings: The data settings, with `grid` and `channels` chosen.
        use_ground: Whether the height features are measured from the cloud's class 2.

    Yields:
        The scene of each tile.
    """
    for tile in iterate_tiles(source, settings, get_margin_voxels(settings), use_ground=use_ground):
        yield build_scene(tile, settings)
        del tile


def get_margin_voxels(settings: DataConfig) -> int:
    """Return the width of the part of a tile's margin that belongs to its scene."""
    return INNER_MARGIN_VOXELS if settings.derived else MARGIN_VOXELS


def build_scene(tile: Tile, settings: DataConfig) -> Scene:
    """Build the scene of one tile.

    Args:
        tile: The tile.
        settings: The data settings, with `grid` and `channels` chosen.

    Returns:
        The scene.
    """
    voxels, fine_voxels = _voxelize_tile(tile, settings)
    fine_features = compute_feature_table(
        fine_voxels.world_xyz, fine_voxels.channel_values, tile.buffer_xyz, settings, tile.ground_xyz
    )
    fine_xyz = (fine_voxels.world_xyz - voxels.origin).astype(np.float32)
    fine_interior_mask = np.zeros(len(fine_xyz), bool)
    fine_interior_mask[fine_voxels.point_to_fine_voxel] = True
    if settings.detail == 1:
        features = fine_features
        nearest_fine_voxel = _find_nearest_interior_voxels(tile, voxels.origin, fine_xyz, fine_interior_mask)
    else:
        features = _compute_group_means(fine_features, fine_voxels.offsets)
        nearest_fine_voxel = fine_voxels.point_to_fine_voxel
    superpoints = _compute_scene_superpoints(fine_xyz, fine_voxels.channel_values, settings)
    return Scene(
        origin=voxels.origin,
        xyz=voxels.xyz,
        features=features,
        hashes=voxels.hash,
        bounding_boxes=_compute_bounding_boxes(voxels.xyz),
        interior_mask=np.logical_or.reduceat(fine_interior_mask, fine_voxels.offsets[:-1]),
        fine_voxel_offsets=fine_voxels.offsets,
        fine_xyz=fine_xyz,
        fine_features=fine_features,
        superpoint_ids=superpoints.ids,
        edge_labels=superpoints.edges,
        point_indices=tile.point_indices,
        point_to_fine_voxel=fine_voxels.point_to_fine_voxel,
        nearest_fine_voxel=nearest_fine_voxel,
    )


def _voxelize_tile(tile: Tile, settings: DataConfig) -> tuple[Voxels, _FineVoxels]:
    """Subsample a tile on the fine grid, and the fine voxels on the grid of `settings.grid`."""
    assert settings.grid
    fine_voxels = grid_subsample(tile.xyz, tile.channel_values, settings.grid / settings.detail)
    point_to_fine_voxel = fine_voxels.point_to_voxel[tile.tile_indices]
    world_xyz = fine_voxels.origin + fine_voxels.xyz
    channel_values = fine_voxels.values
    if settings.detail == 1:
        offsets = np.arange(len(world_xyz) + 1, dtype=np.int64)
        return fine_voxels, _FineVoxels(world_xyz, channel_values, offsets, point_to_fine_voxel)

    voxels = grid_subsample(world_xyz, channel_values[:, :0], settings.grid)
    order = np.argsort(voxels.point_to_voxel, kind="stable")
    inverse_order = np.empty(len(order), np.int32)
    inverse_order[order] = np.arange(len(order))
    return voxels, _FineVoxels(
        world_xyz=world_xyz.take(order, axis=0),
        channel_values=channel_values.take(order, axis=0),
        offsets=np.cumulative_sum(np.bincount(voxels.point_to_voxel), include_initial=True),
        point_to_fine_voxel=inverse_order[point_to_fine_voxel],
    )


def _find_nearest_interior_voxels(
    tile: Tile, origin: np.ndarray, voxel_xyz: np.ndarray, interior_mask: np.ndarray
) -> np.ndarray:
    """Return the index (n,) of the nearest voxel of `interior_mask` for each of `tile.point_indices`."""
    interior_indices = np.flatnonzero(interior_mask).astype(np.int32)
    query_xyz = (tile.xyz[: tile.tile_indices.max() + 1] - origin).astype(np.float32)
    neighbor_indices = np.asarray(knn(voxel_xyz[interior_indices], query_xyz, 1))[:, 0]
    return interior_indices[neighbor_indices][tile.tile_indices]


def _compute_group_means(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the mean (M, C) of each group of consecutive rows of `values` (P, C). `offsets` is (M + 1,)."""
    group_sizes = np.diff(offsets)
    weights = np.repeat(1 / group_sizes, group_sizes).astype(np.float32)
    return sparse.csr_array((weights, np.arange(len(values)), offsets)) @ values


def _compute_scene_superpoints(xyz: np.ndarray, channel_values: np.ndarray, settings: DataConfig) -> Superpoints:
    if settings.superpoints == "none":
        return Superpoints.create_empty()
    channels = dict(zip(settings.channels or [], channel_values.T, strict=True))
    return compute_superpoints(xyz, channels, settings.superpoints)


def _compute_bounding_boxes(xyz: np.ndarray) -> np.ndarray:
    box_starts = np.arange(0, len(xyz), VOXELS_PER_BOX)
    return np.stack([np.minimum.reduceat(xyz, box_starts), np.maximum.reduceat(xyz, box_starts)])
