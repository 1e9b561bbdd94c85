"""Choose the tiles of a project to train on: those that hold labels, and a bounded number of others."""

import itertools
import logging
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from randla_ssl.errors import InputError
from randla_ssl.formats import CloudSource, ReadOptions, read_clicks
from randla_ssl.formats.class_names import FIRST_UNDEFINED_CODE, GROUND_CODE
from randla_ssl.formats.polygons import Polygons
from randla_ssl.labels.clicks import ClickTable
from randla_ssl.labels.nearest_points import find_nearest_points
from randla_ssl.labels.polygons import overlaps_source
from randla_ssl.labels.reading import list_class_codes, read_annotations
from randla_ssl.preprocessing.footprints import identify_crs

logger = logging.getLogger(__name__)

# Polygons may cover a whole project, so only this many of their tiles are used, with this many points in all.
MAX_POLYGON_TILE_COUNT = 8
MAX_POLYGON_POINT_COUNT = 10_000_000
# At most this many tiles without labels are added, while all the tiles have at most this many points.
MAX_UNLABELED_TILE_COUNT = 3
MAX_TOTAL_POINT_COUNT = 2_000_000


class TrainingTiles(NamedTuple):
    """The clouds that `classify` trains on.

    Attributes:
        sources: At least one cloud, by its index among the inputs.
        label_codes: The classes of all inputs' own labels, or None if they have not been read.
        reserved_codes: The custom class codes that only the other inputs use.
    """

    sources: dict[int, CloudSource]
    label_codes: set[int] | None
    reserved_codes: list[int]


def select_training_tiles(
    clouds: Sequence[object],
    read_options: ReadOptions,
    class_filter: Sequence[int] | None,
    clicks: ClickTable | None = None,
    polygons: Polygons | None = None,
) -> TrainingTiles:
    """Read each cloud once, and choose among those that can be read.

    Args:
        clouds: Paths, clouds in memory, or open sources.
        read_options: How to read them.
        class_filter: The class codes to learn, or None for all.
        clicks: The user's clicks, if any.
        polygons: The user's polygons, if any. Without clicks and polygons, the clouds' own labels count.

    Returns:
        The choice. If no cloud has a label, it starts with the largest one.

    Raises:
        InputError: No cloud can be read.
    """
    click_xyz = np.empty((0, 3)) if clicks is None else _read_click_positions(clicks)
    min_distances = np.full(len(click_xyz), np.inf)
    click_to_index = np.full(len(click_xyz), -1)
    sources = {}
    codes_by_index = {}
    errors = []
    for index, cloud in enumerate(clouds):
        try:
            source = read_options.open(cloud)
            source.validate_projected()
            if clicks is None:
                codes_by_index[index] = set(list_class_codes([read_annotations(source, class_filter)], [source]))
            else:
                nearest = find_nearest_points(click_xyz, [source])
                codes_by_index[index] = nearest.used_codes
                click_to_index[nearest.distances < min_distances] = index
                min_distances = np.minimum(min_distances, nearest.distances)
        except InputError as error:
            errors.append(str(error))
            continue
        sources[index] = source
    if not sources:
        raise InputError("\n".join(errors))
    for error_message in errors:
        logger.warning("%s. Training goes on without it.", error_message.rstrip("."))

    selected_indices = set(click_to_index.tolist()) - {-1}
    if polygons is not None:
        covered_sources = {index: source for index, source in sources.items() if overlaps_source(polygons, source)}
        selected_indices.update(_sample_tiles(covered_sources, MAX_POLYGON_TILE_COUNT, MAX_POLYGON_POINT_COUNT, 1))
        _add_tiles_for_missing_classes(selected_indices, covered_sources, polygons)
    elif clicks is None:
        selected_indices = _find_labeled_tiles(codes_by_index)
    selected_indices = selected_indices or {max(sources, key=lambda index: sources[index].count)}
    ordered_indices = [*sorted(selected_indices), *_sample_unlabeled_tiles(sources, selected_indices)]

    all_codes = set().union(*codes_by_index.values())
    other_codes = all_codes.difference(*(codes_by_index[index] for index in ordered_indices))
    return TrainingTiles(
        sources={index: sources[index] for index in ordered_indices},
        label_codes=all_codes if clicks is None else None,
        reserved_codes=sorted(code for code in other_codes if code >= FIRST_UNDEFINED_CODE),
    )


def _add_tiles_for_missing_classes(
    selected_indices: set[int], covered_sources: Mapping[int, CloudSource], polygons: Polygons
) -> None:
    """Add to `selected_indices` one tile for each class whose polygons overlap none of the selected tiles."""
    for label in dict.fromkeys(polygons.labels):
        class_polygons = polygons.select_label(label)
        indices = sorted(covered_sources, key=lambda index: index not in selected_indices)
        overlapping_indices = (index for index in indices if overlaps_source(class_polygons, covered_sources[index]))
        selected_indices.update(itertools.islice(overlapping_indices, 1))


def _read_click_positions(clicks: ClickTable) -> np.ndarray:
    """Return the positions (n, 3). An invalid array has none here, and `snap_clicks` reports the error later."""
    if isinstance(clicks, str | os.PathLike):
        return read_clicks(clicks).xyz
    rows = np.asarray(clicks, np.float64)
    return rows[:, :3] if rows.shape[1:] == (4,) and np.isfinite(rows).all() else np.empty((0, 3))


def _find_labeled_tiles(codes_by_index: dict[int, set[int]]) -> set[int]:
    """Return the tiles with a class other than ground, and one more if those lack the ground that others have."""
    indices = {index for index, codes in codes_by_index.items() if codes - {GROUND_CODE}}
    ground_indices = [index for index, codes in codes_by_index.items() if GROUND_CODE in codes]
    return indices.union(ground_indices[:1]) if indices and indices.isdisjoint(ground_indices) else indices


def _sample_unlabeled_tiles(sources: dict[int, CloudSource], labeled_indices: set[int]) -> list[int]:
    """Choose other tiles that have the coordinate system and the fields of the first labeled one."""
    reference = sources[min(labeled_indices)]
    candidates = {
        index: source
        for index, source in sources.items()
        if index not in labeled_indices
        and identify_crs(source) == identify_crs(reference)
        and source.roles.keys() >= reference.roles.keys()
    }
    remaining_count = MAX_TOTAL_POINT_COUNT - sum(sources[index].count for index in labeled_indices)
    return _sample_tiles(candidates, MAX_UNLABELED_TILE_COUNT, remaining_count, 0)


def _sample_tiles(sources: dict[int, CloudSource], max_count: int, max_point_count: int, min_count: int) -> list[int]:
    """Return the indices of evenly spaced `sources`: as many as both limits allow, but at least `min_count`."""
    indices = list(sources)
    for count in range(min(max_count, len(indices)), 0, -1):
        sample = [indices[(2 * position + 1) * len(indices) // (2 * count)] for position in range(count)]
        if count <= min_count or sum(sources[index].count for index in sample) <= max_point_count:
            return sample
    return []
