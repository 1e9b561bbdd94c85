"""Heuristics that detect geographic and geocentric coordinates in a file that declares no reference system."""

import numpy as np

# The ratio of vertical to horizontal extent above which x and y count as degrees. No scanned object reaches it, and a
# kilometer of terrain in degrees exceeds it tenfold.
MIN_GEOGRAPHIC_ASPECT_RATIO = 300
# The semi-axes of the WGS 84 ellipsoid.
EARTH_RADII_METERS = np.array([6_378_137.0, 6_378_137.0, 6_356_752.3])
MAX_ELEVATION_METERS = 10_000
# A northing can equal the radius of the Earth, so z must also exceed every elevation, even in feet.
MIN_GEOCENTRIC_Z = 30_000


def is_probably_geographic(xyz: np.ndarray, x_field_name: str) -> bool:
    """Estimate whether x and y are longitude and latitude.

    Args:
        xyz: (N, 3) finite coordinates.
        x_field_name: The normalized name of the x field.

    Returns:
        True if x and y are at most 360, and either the name or the aspect ratio indicates degrees.
    """
    if (np.abs(xyz[:, :2]) > 360).any():
        return False
    extent = np.ptp(xyz, axis=0)
    return x_field_name.startswith("lon") or 0 < MIN_GEOGRAPHIC_ASPECT_RATIO * extent[:2].max() < extent[2]


def is_probably_geocentric(xyz: np.ndarray) -> bool:
    """Return whether finite points `xyz` (N, 3), in meters, lie near the ellipsoid when read as geocentric."""
    center = np.median(xyz, axis=0)
    with np.errstate(over="ignore"):
        elevation = (np.linalg.norm(center / EARTH_RADII_METERS) - 1) * EARTH_RADII_METERS[0]
    return bool(abs(elevation) < MAX_ELEVATION_METERS and abs(center[2]) > MIN_GEOCENTRIC_Z)
