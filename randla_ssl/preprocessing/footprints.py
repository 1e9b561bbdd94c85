"""Decide which files are tiles of one survey, from the areas that their points cover."""

import functools
import logging
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import shapely
from scipy import sparse
from scipy.spatial import KDTree

from randla_ssl.formats import CloudSource

logger = logging.getLogger(__name__)

# Approximate number of points that define a footprint.
SAMPLE_SIZE = 2000
# A sampled point is stray if its neighbor of this rank is this many times further away than the 90th percentile.
STRAY_NEIGHBOR_RANK = 4
STRAY_DISTANCE_RATIO = 10
# A file is no tile if another one covers more than this fraction of it.
MAX_OVERLAP_FRACTION = 0.1
# Two files touch if their distance is at most this fraction of the width of either.
MAX_TOUCH_DISTANCE = 0.05
# A gap between tiles is reported if it holds a disc whose radius is this fraction of the median tile's width.
MIN_GAP_RADIUS = 0.2


class Footprint(NamedTuple):
    """The area that one file covers.

    Attributes:
        name: The file's name in messages.
        hull: The convex hull of its points in the horizontal plane, in meters.
        crs: An identifier of its coordinate reference system, or None if it declares none.
        meters_per_unit: As in `CloudSource`.
    """

    name: str
    hull: shapely.Geometry
    crs: Hashable
    meters_per_unit: tuple[float, float, float]


def create_footprint(source: CloudSource, sample_xy: np.ndarray) -> Footprint:
    """Create the footprint of `source` from a random sample (n, 2) of its points in meters, less stray ones."""
    if len(sample_xy) > STRAY_NEIGHBOR_RANK:
        distances = KDTree(sample_xy).query(sample_xy, STRAY_NEIGHBOR_RANK + 1)[0][:, -1]
        sample_xy = sample_xy[distances <= STRAY_DISTANCE_RATIO * np.percentile(distances, 90)]
    hull = shapely.convex_hull(shapely.multipoints(sample_xy))
    return Footprint(source.name, hull, identify_crs(source), source.meters_per_unit)


def identify_crs(source: CloudSource) -> Hashable:
    """Return a value that is equal for files in the same coordinate reference system, or None if there is none."""
    wkt = source.georeference.wkt
    return _identify_wkt(wkt) if wkt else source.crs


def group_footprints(footprints: Sequence[Footprint]) -> list[list[int]]:
    """Find the surveys, and log the files that are left out and the gaps that may be missing tiles.

    The tiles of a survey have the same coordinate reference system and units, and no other such file covers them.
    If they declare no system, they must also touch.

    Args:
        footprints: One for each file.

    Returns:
        The ascending indices of each survey that has at least two tiles.
    """
    indices_by_frame = defaultdict(list)
    for index, footprint in enumerate(footprints):
        indices_by_frame[footprint.crs, footprint.meters_per_unit].append(index)
    if len(indices_by_frame) > 1:
        first_names = [footprints[indices[0]].name for indices in indices_by_frame.values()]
        logger.warning("%s and %s differ in their CRS or units. Such files are not neighbors.", *first_names[:2])

    hulls = np.array([footprint.hull for footprint in footprints], object)
    groups = []
    covered_indices = []
    for (crs, _), index_list in indices_by_frame.items():
        indices = np.array(index_list)
        covered_mask = _find_covered_hulls(hulls[indices])
        covered_indices += indices[covered_mask].tolist()
        indices = indices[~covered_mask]
        if len(indices) > 1:
            labels = _label_touching_hulls(hulls[indices]) if crs is None else np.zeros(len(indices), int)
            order = np.argsort(labels, kind="stable")
            components = np.split(indices[order], np.flatnonzero(np.diff(labels[order])) + 1)
            groups += [component.tolist() for component in components if len(component) > 1]
    if covered_indices:
        logger.warning(
            "Files that overlap another one are classified without neighbors: %s%s.",
            footprints[covered_indices[0]].name,
            f" and {len(covered_indices) - 1} more" if len(covered_indices) > 1 else "",
        )
    for group in groups:
        _report_gaps([footprints[index] for index in group])
    return groups


@functools.cache
def _identify_wkt(wkt: str) -> Hashable:
    """Return the authority's code for `wkt`, which programs spell in different ways, or else `wkt` itself."""
    import pyproj

    return pyproj.CRS(wkt).to_authority() or wkt


def _find_covered_hulls(hulls: np.ndarray) -> np.ndarray:
    """Return the mask (n,) of the `hulls` (n,) of which another covers more than `MAX_OVERLAP_FRACTION`."""
    tree = shapely.STRtree(hulls)
    covered_mask = np.zeros(len(hulls), bool)
    for index, hull in enumerate(hulls):
        # The search stops at the first match, because a data set may have thousands of rooms at the origin.
        overlaps = (
            hull.intersection(hulls[other_index]).area for other_index in tree.query(hull) if other_index != index
        )
        covered_mask[index] = any(area > MAX_OVERLAP_FRACTION * hull.area for area in overlaps)
    return covered_mask


def _label_touching_hulls(hulls: np.ndarray) -> np.ndarray:
    """Return the connected component (n,) of each of `hulls` (n,)."""
    pairs = shapely.STRtree(hulls).query(hulls, "dwithin", MAX_TOUCH_DISTANCE * np.sqrt(shapely.area(hulls)))
    graph = sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(len(hulls), len(hulls)))
    return sparse.csgraph.connected_components(graph, directed=False)[1]


def _report_gaps(footprints: Sequence[Footprint]) -> None:
    """Warn once if the convex hull of a survey has an area without points that is about as large as a tile."""
    hulls = [footprint.hull for footprint in footprints]
    union = shapely.union_all(hulls)
    radius = MIN_GAP_RADIUS * np.sqrt(np.median(shapely.area(hulls)))
    gaps = union.convex_hull.difference(union).buffer(-radius)
    if not gaps.is_empty:
        point = gaps.representative_point()
        nearest_footprint = footprints[shapely.distance(hulls, point).argmin()]
        x, y = np.divide(point.coords[0], nearest_footprint.meters_per_unit[:2])
        logger.warning(
            "No tile covers x=%.0f, y=%.0f, next to %s. If a file is missing, its neighbors get no buffer from it.",
            x,
            y,
            nearest_footprint.name,
        )
