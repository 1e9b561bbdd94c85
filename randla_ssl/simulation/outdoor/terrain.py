"""Natural relief, and the terrain's triangles."""

from typing import Literal

import numpy as np

from randla_ssl.simulation.outdoor.materials import SOIL
from randla_ssl.simulation.outdoor.site import Site, draw_log_uniform

Relief = Literal["flat", "rolling", "steep", "cliffs", "terraces"]
RELIEF_WEIGHTS: dict[Relief, float] = {"flat": 3, "rolling": 3, "steep": 1.5, "cliffs": 1.4, "terraces": 2}
_SLOPE_RANGES = {
    "flat": (0.002, 0.02),
    "rolling": (0.03, 0.15),
    "steep": (0.2, 0.7),
    "cliffs": (0.04, 0.5),
    "terraces": (0.08, 0.7),
}


def shape_terrain(site: Site, relief: Relief) -> None:
    """Set `site.elevation` to a random surface of the kind `relief`."""
    rng = site.rng
    slope = draw_log_uniform(rng, *_SLOPE_RANGES[relief])
    heading = rng.uniform(0, 2 * np.pi)
    elevation = slope * rng.uniform(0.3, 1) * (site.x * np.cos(heading) + site.y * np.sin(heading))
    elevation += slope * rng.uniform(5, 22) * site.draw_noise(rng.uniform(45, 100))
    elevation += slope * rng.uniform(0.3, 3) * site.draw_noise(rng.uniform(12, 25))
    if relief == "terraces":
        step_height = np.clip(slope * draw_log_uniform(rng, 4, 30), 0.8, 7)
        steps, fraction = np.divmod(elevation / step_height, 1)
        terraced = step_height * (steps + np.clip(fraction / draw_log_uniform(rng, 0.03, 0.4), 0, 1))
        elevation += np.clip(site.draw_noise(50) + 1.2, 0, 0.92) * (terraced - elevation)
    if relief == "cliffs":
        for _ in range(rng.integers(1, 4)):
            distance = 45 * site.draw_noise(70) + rng.uniform(0.5, 4) * site.draw_noise(10)
            height = draw_log_uniform(rng, 2, 18) * np.clip(1 + 0.5 * site.draw_noise(40), 0, None)
            elevation += height * np.clip(distance / draw_log_uniform(rng, 1, 12), 0, 1)
    if rng.random() < 0.3:
        mounds = np.maximum(site.draw_noise(rng.uniform(4, 14)) - 1.3, 0)
        elevation += rng.choice([-1, 1, 1]) * rng.uniform(0.5, 2.5) * mounds
    bumpiness = (draw_log_uniform(rng, 0.01, 0.08) + 0.25 * slope * rng.random()) * np.clip(
        site.draw_noise(30) + 0.6, 0, 2
    )
    site.elevation = elevation + bumpiness * (site.draw_noise(4) + 0.4 * site.draw_noise(1.2))


def add_terrain_mesh(site: Site) -> None:
    """Add two triangles for each cell of `site.elevation` to the mesh."""
    nodes = np.stack([site.x, site.y, site.elevation], axis=-1).astype(np.float32)
    for corner in (nodes[1:, :-1], nodes[:-1, 1:]):
        triangles = np.stack([nodes[:-1, :-1], corner, nodes[1:, 1:]], axis=2)
        site.mesh.add_triangles(triangles.reshape(-1, 3, 3), SOIL)
