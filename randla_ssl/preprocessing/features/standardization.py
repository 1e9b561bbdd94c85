"""The statistics that put a run's features on one scale."""

import functools
from collections.abc import Collection, Sequence
from typing import Self

import numpy as np
import pydantic

from randla_ssl.config.schema import DataConfig
from randla_ssl.formats.cloud import CHANNELS, COLORS, FIELD_PREFIX
from randla_ssl.preprocessing.features.schema import Feature, list_features

# Standardized values are clipped to this many standard deviations.
MAX_DEVIATIONS = 8.0
# The range of a ramped height's feature value: from the surface to about 13 voxels above it.
RAMP_RANGE = (0, 16 / 3)
SAMPLE_SIZE = 100_000
_KNOWN_FEATURES = {feature.name: feature for feature in list_features(CHANNELS, derived=True)}


class FeatureStatistics(pydantic.BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    """The mean and standard deviation of each of C features on the training data.

    Attributes:
        names: (C,) the features' names in column order.
        mean: (C,) means.
        deviation: (C,) standard deviations.
    """

    names: list[str]
    mean: list[float]
    deviation: list[pydantic.PositiveFloat]

    @classmethod
    def measure(cls, tables: Sequence[np.ndarray], settings: DataConfig) -> Self:
        """Measure the statistics on an even sample of the training scenes.

        Args:
            tables: (P, C) features of each scene's fine voxels.
            settings: The settings that the scenes were prepared with. Without `standardize`, color stays in 0..1.

        Returns:
            The statistics.
        """
        names = [feature.name for feature in list_features(settings.channels or (), derived=settings.derived)]
        stride = 1 + sum(map(len, tables)) // SAMPLE_SIZE
        sample = np.concatenate([table[::stride] for table in tables], dtype=np.float64)
        mean = sample.mean(axis=0)
        deviation = sample.std(axis=0)
        deviation[deviation < 1e-6] = 1
        if not settings.standardize:
            color_mask = np.isin(names, COLORS)
            mean[color_mask] = 0
            deviation[color_mask] = 1
        return cls(names=names, mean=mean.tolist(), deviation=deviation.tolist())

    @functools.cached_property
    def schema_entries(self) -> list[Feature]:
        """(C,) the description of each feature."""
        return [_KNOWN_FEATURES.get(name, Feature(name)) for name in self.names]

    def inherit_from(self, other: FeatureStatistics) -> Self:
        """Take the statistics of the features that trained weights already depend on.

        Args:
            other: The statistics of the run that the weights come from.

        Returns:
            A copy with the mean and standard deviation of `other` for each feature that both have.
        """
        means = dict(zip(self.names, self.mean, strict=True)) | dict(zip(other.names, other.mean, strict=True))
        deviations = dict(zip(self.names, self.deviation, strict=True))
        deviations |= zip(other.names, other.deviation, strict=True)
        return type(self)(
            names=self.names,
            mean=[means[name] for name in self.names],
            deviation=[deviations[name] for name in self.names],
        )

    def find_channel_columns(self, channels: Collection[str]) -> list[int]:
        """Find the features that reveal some sensor channels.

        Args:
            channels: Names of sensor channels.

        Returns:
            The column indices of those channels and of their neighborhood means.
        """
        return [index for index, feature in enumerate(self.schema_entries) if feature.channel in channels]

    def compute_ramp_ranges(self) -> list[tuple[float, ...]]:
        """Describe the heights that the head reads in a piecewise linear encoding.

        Returns:
            For each of them, its column index and the standardized ends of `RAMP_RANGE`.
        """
        return [
            (index, *((end - self.mean[index]) / self.deviation[index] for end in RAMP_RANGE))
            for index, feature in enumerate(self.schema_entries)
            if feature.is_ramped
        ]

    def compute_affine_map(self, offset: np.ndarray | float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Express the standardization as clip((values − center) · scale, ±`MAX_DEVIATIONS`).

        Args:
            offset: (C,) an amount to add to the raw features first.

        Returns:
            `center` and `scale`, each (C,) float32.
        """
        return np.subtract(self.mean, offset, dtype=np.float32), 1 / np.array(self.deviation, np.float32)

    def standardize(self, values: np.ndarray, offset: np.ndarray | float = 0.0) -> np.ndarray:
        """Standardize and clip raw features in place.

        Args:
            values: (..., C) float32 raw features.
            offset: (C,) an amount to add to them first.

        Returns:
            `values`.
        """
        center, scale = self.compute_affine_map(offset)
        values -= center
        values *= scale
        return np.clip(values, -MAX_DEVIATIONS, MAX_DEVIATIONS, out=values)

    @pydantic.model_validator(mode="after")
    def _validate_columns(self) -> Self:
        unknown_names = [name for name in self.names if not (name in _KNOWN_FEATURES or name.startswith(FIELD_PREFIX))]
        if unknown_names:
            raise ValueError(f"unknown features: {', '.join(unknown_names)}")
        if not len(self.names) == len(self.mean) == len(self.deviation):
            raise ValueError(f"`mean` and `deviation` need one value for each of {len(self.names)} features")
        return self
