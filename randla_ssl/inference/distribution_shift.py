"""Warn when a file differs from a run's training data in a way that degrades predictions."""

import logging

import numpy as np

from randla_ssl.formats import CloudSource
from randla_ssl.formats.cloud import COLORS
from randla_ssl.preprocessing.scene import Scene
from randla_ssl.preprocessing.statistics import measure_scene_spacing
from randla_ssl.runs.manifest import Manifest

logger = logging.getLogger(__name__)

# A file may be this many times denser or sparser than the training data without a warning.
MAX_DENSITY_RATIO = 3
# The density is measured on the first scene with more voxels than this.
MIN_DENSITY_VOXEL_COUNT = 1000
# A network that was trained without `data.color_dropout` may see this fraction of black points without a warning.
MAX_BLACK_FRACTION = 0.05


class ShiftMonitor:
    """Compares the density and color of one file's scenes with the training data. It does not read the file.

    Args:
        source: The file.
        manifest: The run's manifest.
    """

    def __init__(self, source: CloudSource, manifest: Manifest):
        self._source = source
        self._manifest = manifest
        self._color_columns = [index for index, name in enumerate(manifest.features.names) if name in COLORS]
        self._has_measured_density = False
        self._point_count = 0
        self._black_count = 0

    def add_scene(self, scene: Scene) -> None:
        """Count a scene's black points. The first scene that is large enough also has its density checked.

        Args:
            scene: One of the file's scenes.
        """
        if not self._has_measured_density and len(scene.xyz) > MIN_DENSITY_VOXEL_COUNT:
            self._has_measured_density = True
            self._check_density(scene)
        if self._color_columns:
            black_mask = ~scene.fine_features[:, self._color_columns].any(axis=1)
            self._black_count += int(np.count_nonzero(black_mask[scene.point_to_fine_voxel]))
            self._point_count += len(scene.point_indices)

    def report_missing_color(self) -> None:
        """Log at most one line about the color that the file lacks. Call it after the file's last scene."""
        name = self._source.name
        settings = self._manifest.config.data
        black_fraction = self._black_count / max(self._point_count, 1)
        if settings.color_dropout:
            # A LAS file can have color fields that hold only zeros.
            blank_channels = COLORS if black_fraction == 1 else ()
            missing_channels = [
                channel
                for channel in settings.channels
                if channel in (*COLORS, "nir") and (channel not in self._source.roles or channel in blank_channels)
            ]
            if missing_channels:
                logger.info("%s: color is missing (%s); predicting without it.", name, ", ".join(missing_channels))
        elif black_fraction > MAX_BLACK_FRACTION:
            logger.warning(
                "%s: %.0f%% of its points are black, and the run was trained without data.color_dropout; "
                "expect worse labels where color is missing.",
                name,
                100 * black_fraction,
            )

    def _check_density(self, scene: Scene) -> None:
        if self._manifest.spacing is None:
            return
        density_ratio = (self._manifest.spacing / measure_scene_spacing(scene)) ** 2
        if 1 / MAX_DENSITY_RATIO < density_ratio < MAX_DENSITY_RATIO:
            return
        message = "%s: its density is %.2g times the training data's; expect worse labels."
        if not self._source.has_units:
            message += " It declares no length unit; if its coordinates are not in meters, pass --units."
        logger.warning(message, self._source.name, density_ratio)
