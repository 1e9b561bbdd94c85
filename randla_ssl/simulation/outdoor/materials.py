"""ASPRS class codes, and how each kind of surface responds to a laser pulse."""

from typing import NamedTuple

OTHER = 1
GROUND = 2
LOW_VEGETATION = 3
MEDIUM_VEGETATION = 4
HIGH_VEGETATION = 5
BUILDING = 6
WATER = 9
WIRE = 14
TOWER = 15
BRIDGE = 17

# Heights above the terrain, in meters, at which medium and high vegetation begin in IGN's LiDAR HD.
VEGETATION_BAND_EDGES = (0.5, 1.5)


class Material(NamedTuple):
    """A surface's class and its response to a pulse.

    Attributes:
        class_code: ASPRS code. All foliage has `HIGH_VEGETATION` until its returns are split by height.
        transmission: Probability that the pulse continues after a return.
        scatter: Scale of the random displacement of a return, in meters.
        opacity: Probability that the pulse interacts with the surface at all.
    """

    class_code: int
    transmission: float = 0.0
    scatter: float = 0.0
    opacity: float = 1.0


SOIL = Material(GROUND)
MASONRY = Material(BUILDING)
ROOF_FIXTURE = Material(BUILDING, transmission=0.3, scatter=0.05)
RAILING = Material(BUILDING, transmission=0.7, scatter=0.03, opacity=0.5)
GLAZING = Material(BUILDING, transmission=0.7, opacity=0.7)
FURNITURE = Material(OTHER, scatter=0.015)
POLE = Material(OTHER, transmission=0.8, scatter=0.03)
WOOD = Material(HIGH_VEGETATION, transmission=0.4, scatter=0.03)
DECK = Material(BRIDGE)
