"""Rescale the intensity of files from other sensors or bit depths to the scale that a run was trained on.

A file whose scale is close to the run's is left unchanged, so that the tiles of one survey stay consistent.
"""

import numpy as np

type IntensityRange = tuple[float, float]

# Tiles of one survey differ by less than this factor in the width of their ranges.
MAX_WIDTH_RATIO = 1.8
# They also differ by less than this fraction of the width in their lower bounds.
MAX_OFFSET_FRACTION = 0.4
# The range of a smaller sample depends more on the scanned objects than on the sensor.
MIN_VALUE_COUNT = 100


def measure_intensity_range(values: np.ndarray) -> IntensityRange | None:
    """Measure the scale of a sample of intensities.

    Args:
        values: (N,) raw intensities. Zeros count as missing.

    Returns:
        The lower bound, which is 0 unless the scale is signed, and the 95th percentile. None if there are too few
        values, or they do not vary.
    """
    values = values[values != 0]
    if len(values) < MIN_VALUE_COUNT:
        return None
    low, high = np.percentile(values, [1, 95]).tolist()
    return (min(low, 0.0), high) if high > low else None


def rescale_intensity(values: np.ndarray, file_range: IntensityRange | None, run_range: IntensityRange) -> None:
    """Map intensities linearly from a file's range to a run's, unless the two ranges are similar.

    Args:
        values: (N,) raw intensities, which are modified in place.
        file_range: The result of `measure_intensity_range` for the file. If it is None, nothing changes.
        run_range: The range of the run's training data.
    """
    if file_range is not None and not is_same_scale(file_range, run_range):
        factor = (run_range[1] - run_range[0]) / (file_range[1] - file_range[0])
        values[:] = run_range[0] + (values.astype(np.float64) - file_range[0]) * factor


def is_same_scale(file_range: IntensityRange, reference_range: IntensityRange) -> bool:
    """Return whether two results of `measure_intensity_range` are as similar as those of one survey's tiles."""
    reference_width = reference_range[1] - reference_range[0]
    has_same_offset = abs(file_range[0] - reference_range[0]) <= MAX_OFFSET_FRACTION * reference_width
    return has_same_offset and 1 / MAX_WIDTH_RATIO < reference_width / (file_range[1] - file_range[0]) < MAX_WIDTH_RATIO
