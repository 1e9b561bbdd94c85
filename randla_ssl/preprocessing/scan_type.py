"""Recognize airborne scans from their geometry."""

from randla_ssl.preprocessing.statistics import CloudStatistics

# In meters. A spacing of 0.04 m is about 600 points per square meter.
MIN_FOOTPRINT = 20.0
MIN_SPACING = 0.04
MAX_SPACING = 8.0
# A scanner on the ground samples nearby surfaces far more densely than distant ones.
MAX_SPACING_RATIO = 5.0
# Seen from above, walls get few points.
MAX_WALL_FRACTION = 0.2


def explain_non_airborne(statistics: CloudStatistics) -> str | None:
    """Check a cloud against what an airborne laser scan or drone photogrammetry looks like.

    Args:
        statistics: The cloud's statistics.

    Returns:
        The first difference, as a clause for a message, or None if the cloud looks airborne.
    """
    if statistics.footprint < MIN_FOOTPRINT:
        return f"it is only {statistics.footprint:.3g} m wide"
    if not MIN_SPACING <= statistics.spacing <= MAX_SPACING:
        return f"its points are {statistics.spacing:.2g} m apart"
    if statistics.spacing_ratio > MAX_SPACING_RATIO:
        return f"its point spacing varies by a factor of {statistics.spacing_ratio:.0f}"
    if statistics.wall_fraction > MAX_WALL_FRACTION:
        return f"{statistics.wall_fraction:.0%} of its points lie on vertical surfaces"
    return None
