"""The format-independent representation of a point cloud in memory."""

from dataclasses import dataclass

import numpy as np

from randla_ssl.errors import InputError

AXES = ("x", "y", "z")
COLORS = ("red", "green", "blue")
CHANNELS = (*COLORS, "nir", "intensity", "return_number", "number_of_returns")
# Precedes the name of any other field that is read as a channel, so that it equals no role and no derived feature.
FIELD_PREFIX = "field:"

# Scanners and depth cameras write a missed ray as (0, 0, 0). If fewer points are at the origin, they are measurements.
MIN_PLACEHOLDER_COUNT = 10
# The scale and offset of a LAS file decode zero with a rounding error.
ORIGIN_TOLERANCE = 1e-8


def get_channel_key(channel: str) -> str:
    """Return the name of an item of `data.channels` as a role, as a key of `Cloud.channels`, and as a feature."""
    return channel if channel in CHANNELS else FIELD_PREFIX + channel


def compute_finite_mask(xyz: np.ndarray) -> np.ndarray:
    """Return a mask (N,) of the points of `xyz` (N, 3) whose three coordinates are finite."""
    # Combining the columns is several times faster than reducing along the short axis.
    finite_mask = np.isfinite(xyz)
    return finite_mask[:, 0] & finite_mask[:, 1] & finite_mask[:, 2]


def find_origin_indices(xyz: np.ndarray) -> np.ndarray:
    """Return the indices (M,) of the points of `xyz` (N, 3) that are at (0, 0, 0)."""
    candidate_indices = np.flatnonzero(np.abs(xyz[:, 0]) < ORIGIN_TOLERANCE)
    return candidate_indices[(np.abs(xyz[candidate_indices]) < ORIGIN_TOLERANCE).all(axis=1)]


def _compute_usable_mask(xyz: np.ndarray) -> np.ndarray:
    usable_mask = compute_finite_mask(xyz)
    origin_indices = find_origin_indices(xyz)
    usable_mask[origin_indices] = len(origin_indices) < MIN_PLACEHOLDER_COUNT
    return usable_mask


@dataclass(init=False, eq=False)
class Cloud:
    """Points in file order. Indexing with a slice, a mask or an index array returns another `Cloud`.

    Attributes:
        xyz: (N, 3) float64 coordinates, in the units of the file.
        channels: (N,) float32 values for each of `CHANNELS` that is present. Colors are in 0..1, and the other
            channels are not scaled. `CloudSource.select_channels` adds further fields.
        labels: (N,) int32 class codes with -1 for unlabeled points, or None if there is no label field.
        usable: (N,) bool mask that is False for points that are not finite, withheld, noise, or missed rays.
    """

    xyz: np.ndarray
    channels: dict[str, np.ndarray]
    labels: np.ndarray | None
    usable: np.ndarray

    def __init__(
        self,
        xyz: np.ndarray,
        channels: dict[str, np.ndarray] | None = None,
        labels: np.ndarray | None = None,
        usable: np.ndarray | None = None,
    ) -> None:
        self.xyz = np.asarray(xyz, np.float64)
        if self.xyz.shape[1:] != (3,):
            raise InputError(f"xyz must have shape (N, 3), not {self.xyz.shape}")
        self.channels = {name: np.asarray(values, np.float32) for name, values in (channels or {}).items()}
        self.labels = None if labels is None else np.asarray(labels, np.int32)
        self.usable = _compute_usable_mask(self.xyz) if usable is None else np.asarray(usable, bool)
        for name, values in {**self.channels, "labels": self.labels, "usable": self.usable}.items():
            if values is not None and values.shape != (len(self),):
                raise InputError(f"{name} must have one value for each of {len(self)} points, not shape {values.shape}")

    def __len__(self) -> int:
        return len(self.xyz)

    def __getitem__(self, indices: slice | np.ndarray) -> Cloud:
        channels = {name: values[indices] for name, values in self.channels.items()}
        labels = None if self.labels is None else self.labels[indices]
        return Cloud(self.xyz[indices], channels, labels, self.usable[indices])
