"""The transforms from a crop of a scene to the network's input. Training, prediction and export all use them."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from randla_ssl.config.schema import DataConfig, NetworkConfig, ResolvedNetworkConfig
from randla_ssl.ops.pyramid import build_pyramid
from randla_ssl.preprocessing.features.standardization import FeatureStatistics
from randla_ssl.preprocessing.scene import Scene

type Arrays = dict[str, np.ndarray]
type Batch = dict[str, tf.Tensor]


def compute_crop_coordinates(
    scene: Scene, voxel_indices: np.ndarray, center: np.ndarray, settings: DataConfig
) -> np.ndarray:
    """Express a crop's voxels in the network's frame.

    Args:
        scene: The scene.
        voxel_indices: (N,) the crop's voxels.
        center: (3,) the crop's center, relative to the scene's origin.
        settings: The run's data settings.

    Returns:
        (N, 3) float32 coordinates relative to the center. Without `data.center_z`, z is the file's own.
    """
    frame_origin = center if settings.center_z else np.append(center[:2], -scene.origin[2])
    return scene.xyz.take(voxel_indices, axis=0) - frame_origin.astype(np.float32)


def has_coordinate_features(statistics: FeatureStatistics, settings: NetworkConfig) -> bool:
    """Decide whether the backbone's features start with the crop's coordinates.

    Args:
        statistics: The run's features.
        settings: The run's network settings.

    Returns:
        True if the settings ask for them, or if there is no other feature.
    """
    return settings.use_crop_coordinates or not statistics.names


def count_backbone_features(statistics: FeatureStatistics, settings: NetworkConfig) -> int:
    """Count the columns that `assemble_backbone_features` returns.

    Args:
        statistics: The run's features.
        settings: The run's network settings.

    Returns:
        The width of the backbone's input.
    """
    return len(statistics.names) + (3 if has_coordinate_features(statistics, settings) else 0)


def assemble_backbone_features[T](
    xyz: T,
    standardized: T,
    statistics: FeatureStatistics,
    settings: NetworkConfig,
    concatenate: Callable[..., T] = np.concatenate,  # type: ignore[assignment]
) -> T:
    """Assemble what the backbone's input layer reads.

    Args:
        xyz: (..., 3) coordinates relative to the crop's center.
        standardized: (..., C) standardized features.
        statistics: The run's features.
        settings: The run's network settings.
        concatenate: `np.concatenate` for arrays, or `tf.concat` for tensors.

    Returns:
        (..., C) or (..., 3 + C) features.
    """
    return concatenate([xyz, standardized], axis=-1) if has_coordinate_features(statistics, settings) else standardized


def add_pyramid(batch: Batch, settings: ResolvedNetworkConfig) -> Batch:
    """Build a batch's neighbor pyramid.

    Args:
        batch: Tensors that include `xyz` (B, N, 3) and `priority` (B, N).
        settings: The run's network settings.

    Returns:
        The batch with the tensors of `build_pyramid` in place of those two.
    """
    other_tensors = {name: tensor for name, tensor in batch.items() if name not in ("xyz", "priority")}
    return other_tensors | build_pyramid(batch["xyz"], batch["priority"], settings.ratios, settings.neighbors)
