"""A training crop, and the arrays that segmentation training reads from it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from randla_ssl.config.schema import Config
from randla_ssl.labels.targets import Targets
from randla_ssl.pipeline.augmentation import sample_color_dropout, sample_sensor_offset
from randla_ssl.pipeline.transforms import Arrays, assemble_backbone_features
from randla_ssl.preprocessing.features.standardization import FeatureStatistics
from randla_ssl.preprocessing.scene import Scene


@dataclass(frozen=True)
class Crop:
    """The N voxels of a scene that are nearest to a center.

    Attributes:
        scene_index: The scene's position among the training scenes.
        scene: The scene.
        voxel_indices: (N,) ascending. A scene with fewer than N voxels repeats them.
        xyz: (N, 3) augmented coordinates relative to the center.
        rng: The source of randomness for this crop's batch.
    """

    scene_index: int
    scene: Scene
    voxel_indices: np.ndarray
    xyz: np.ndarray
    rng: np.random.Generator

    @property
    def valid_mask(self) -> np.ndarray:
        """(N,) bool, False for the repetitions that pad a small scene."""
        return np.diff(self.voxel_indices, prepend=-1) != 0


def build_segmentation_arrays(crop: Crop, statistics: FeatureStatistics, targets: Targets, config: Config) -> Arrays:
    """Read a crop's features, and the target of one fine voxel in each voxel: a labeled one if there is any.

    Args:
        crop: The crop.
        statistics: The run's features.
        targets: The targets of the training scenes.
        config: The run's settings.

    Returns:
        `features` (N, F) for the backbone; and for the chosen fine voxels `fine_indices` (N,), `weighted_targets`
        (N, classes), `labeled_mask` (N,) and, if `data.detail` exceeds 1, their own features `detail` (N, C).
    """
    read_features = create_feature_reader(crop.xyz, statistics, config, crop.rng)
    labeled_mask = targets.labeled_masks[crop.scene_index]
    standardized = read_features(crop.scene.features, crop.voxel_indices)
    arrays = {"features": assemble_backbone_features(crop.xyz, standardized, statistics, config.network)}
    fine_indices = crop.voxel_indices
    if config.data.detail > 1:
        fine_indices = _sample_fine_voxels(crop, labeled_mask)
        arrays["detail"] = read_features(crop.scene.fine_features, fine_indices)
    valid_mask = crop.valid_mask
    weighted_targets = targets.weighted_targets[crop.scene_index].take(fine_indices, axis=0).astype(np.float32)
    return arrays | {
        "fine_indices": fine_indices,
        "weighted_targets": weighted_targets * valid_mask[:, None],
        "labeled_mask": labeled_mask[fine_indices] & valid_mask,
    }


def create_feature_reader(
    xyz: np.ndarray, statistics: FeatureStatistics, config: Config, rng: np.random.Generator
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Draw one augmentation of the sensor channels for N points.

    Args:
        xyz: (N, 3) their coordinates relative to their center.
        statistics: The run's features.
        config: The run's settings.
        rng: The source of randomness.

    Returns:
        A function from a table of raw features and N row indices to those rows, augmented and standardized.
    """
    offset = sample_sensor_offset(statistics, config.augment.sensor, rng)
    dropout = sample_color_dropout(xyz, statistics, config.data.color_dropout, rng)

    def read_features(table: np.ndarray, indices: np.ndarray) -> np.ndarray:
        values = table.take(indices, axis=0)
        if dropout:
            values[np.ix_(dropout.point_mask, dropout.column_indices)] = 0
        return statistics.standardize(values, offset)

    return read_features


def _sample_fine_voxels(crop: Crop, labeled_mask: np.ndarray) -> np.ndarray:
    """Return a random fine voxel (N,) of each voxel, preferring labeled ones."""
    fine_indices, counts = crop.scene.find_fine_voxels(crop.voxel_indices)
    # A key holds, from its highest bits to its lowest: whether it is labeled, a random number, and the index.
    priorities = crop.rng.integers(0, 2**20, len(fine_indices)) + 2**20 * labeled_mask[fine_indices]
    keys = (priorities << 32) + fine_indices
    return np.maximum.reduceat(keys, np.cumsum(counts) - counts) & (2**32 - 1)
