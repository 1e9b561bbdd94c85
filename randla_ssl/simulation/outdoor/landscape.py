"""Generate one labeled airborne point cloud from a seed."""

from typing import Literal, get_args

import numpy as np

from randla_ssl.simulation.outdoor.layout import THEME_WEIGHTS, Theme, build_site
from randla_ssl.simulation.outdoor.materials import OTHER
from randla_ssl.simulation.outdoor.scanners import Returns, scan_airborne, scan_photogrammetric
from randla_ssl.simulation.outdoor.site import Site, draw_key, draw_log_uniform
from randla_ssl.simulation.outdoor.terrain import RELIEF_WEIGHTS, Relief

Sensor = Literal["lidar", "photogrammetry"]
ReturnMode = Literal["all", "last", "unnumbered", "absent"]
POINT_DTYPE = np.dtype(
    [("x", "f8"), ("y", "f8"), ("z", "f8"), ("return_number", "u1"), ("number_of_returns", "u1"), ("label", "u1")]
)
# Ranges of pulses per square meter, and their relative probabilities.
_DENSITY_WEIGHTS = {(0.17, 0.5): 1.3, (0.5, 1.6): 2.2, (1.6, 6.0): 1.0, (6.0, 28.0): 5.0, (28.0, 120.0): 0.4}
# The probability that a theme is on flat land, whatever relief was drawn.
_FLAT_PROBABILITIES: dict[Theme, float] = {
    "waterfront": 0.8,
    "power_line": 0.5,
    "industry": 0.4,
    "town": 0.2,
    "sports": 0.6,
}
# Sparse scans are mostly old ones, which often lack return numbers.
_SPARSE_RETURN_WEIGHTS: dict[ReturnMode, float] = {"all": 3, "last": 3.5, "unnumbered": 1.5, "absent": 2}
_DENSE_RETURN_WEIGHTS: dict[ReturnMode, float] = {"all": 7, "last": 0.3, "unnumbered": 0.5, "absent": 2.2}


def generate_landscape(
    seed: int,
    *,
    theme: Theme | None = None,
    relief: Relief | None = None,
    density: float | None = None,
    extent: float | None = None,
    sensor: Sensor | None = None,
    returns: ReturnMode | None = None,
) -> np.ndarray:
    """Generate a landscape and scan it from the air. Each option left at None is drawn from `seed`.

    Args:
        seed: Non-negative. Equal arguments give equal points.
        theme: "town", "village", "industry", "countryside", "forest", "power_line", "waterfront" or "sports".
        relief: "flat", "rolling", "steep", "cliffs" or "terraces".
        density: Pulses per square meter where all strips overlap. The default is between 0.17 and 120.
        extent: Side of the scanned square in meters, at least 20. The default shrinks as `density` grows.
        sensor: "lidar" or "photogrammetry". Photogrammetry has one return for each pulse.
        returns: "all" keeps and numbers every return. "last" keeps only last returns and "unnumbered" keeps all;
            both number each as 1 of 1. "absent" keeps all, with 0 in both return fields.

    Returns:
        A structured array (N,) with `x`, `y`, `z` in meters, `return_number`, `number_of_returns` and `label`.
        The square is centered on the origin and randomly rotated. Labels are ASPRS codes: 1 other, 2 ground,
        3, 4 and 5 vegetation (split at 0.5 m and 1.5 m), 6 building, 9 water, 14 wire, 15 tower and 17 bridge.

    Raises:
        ValueError: If an option is out of range.
    """
    _validate_choice("theme", theme, get_args(Theme))
    _validate_choice("relief", relief, get_args(Relief))
    _validate_choice("sensor", sensor, get_args(Sensor))
    _validate_choice("returns", returns, get_args(ReturnMode))
    if density is not None and not 0 < density < np.inf:
        raise ValueError(f"density must be positive and finite. Received: density={density}")
    if extent is not None and not 20 <= extent < np.inf:
        raise ValueError(f"extent must be finite and at least 20 meters. Received: extent={extent}")

    # The site has its own generator, so the sensor's options do not change the landscape.
    rng, site_rng = np.random.default_rng(seed).spawn(2)
    theme = _override(draw_key(rng, THEME_WEIGHTS), theme)
    drawn_relief = draw_key(rng, RELIEF_WEIGHTS)
    if rng.random() < _FLAT_PROBABILITIES.get(theme, 0):
        drawn_relief = "flat"
    density = _override(draw_log_uniform(rng, *draw_key(rng, _DENSITY_WEIGHTS)), density)
    extent = _override(min(165 * density**-0.25, 450 * density**-0.45), extent)
    sensor = _override("photogrammetry" if rng.random() < 0.1 * (density > 6) else "lidar", sensor)
    returns = _override(draw_key(rng, _SPARSE_RETURN_WEIGHTS if density < 2 else _DENSE_RETURN_WEIGHTS), returns)

    site = build_site(extent, theme, _override(drawn_relief, relief), site_rng)
    # The sparser a scan, the taller the grass that its producer cannot tell from the ground.
    site.ground_tolerance = float(np.clip(0.42 * density**-0.52, 0.07, 0.5))
    points = scan_airborne(site, density) if sensor == "lidar" else scan_photogrammetric(site, density)
    if returns == "last":
        points = points.select(points.return_numbers == points.return_counts)
    _add_outliers(site, points)

    angle = rng.uniform(0, 2 * np.pi)
    x, y = (points.xyz[:, :2] - extent / 2).T
    cloud = np.zeros(len(x), POINT_DTYPE)
    cloud["x"] = x * np.cos(angle) - y * np.sin(angle)
    cloud["y"] = x * np.sin(angle) + y * np.cos(angle)
    if density < 2 and rng.random() < 0.25:
        # Northings that were once stored as float32 keep a resolution of 0.5 m.
        cloud["y"] = np.round(2 * cloud["y"]) / 2
    cloud["z"] = points.xyz[:, 2]
    cloud["label"] = points.class_codes
    if returns != "absent":
        cloud["return_number"] = points.return_numbers if returns == "all" else 1
        cloud["number_of_returns"] = points.return_counts if returns == "all" else 1
    return cloud


def _validate_choice(name: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}. Received: {name}={value!r}")


def _override[T](drawn: T, requested: T | None) -> T:
    return drawn if requested is None else requested


def _add_outliers(site: Site, points: Returns) -> None:
    """In some scans, move a few points, alone or in short runs, under the terrain as multipath errors do."""
    rng = site.rng
    if rng.random() > 0.25 or len(points.xyz) < 1000:
        return
    for start in rng.integers(0, len(points.xyz), rng.integers(1, 10)):
        run = slice(start, start + rng.geometric(0.4))
        points.xyz[run, 2] = site.interpolate(site.elevation, points.xyz[run, :2]) - draw_log_uniform(rng, 1, 25)
        points.class_codes[run] = OTHER
