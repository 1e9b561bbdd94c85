"""Pair each reference file with the delivered file of the same tile."""

import logging
from collections.abc import Sequence
from pathlib import Path

from randla_ssl.errors import InputError
from randla_ssl.formats import CloudSource

logger = logging.getLogger(__name__)

MAX_LISTED_NAMES = 10


def match_files(
    predicted_sources: Sequence[CloudSource], reference_sources: Sequence[CloudSource], *, is_single_file: bool
) -> list[tuple[CloudSource, CloudSource]]:
    """Pair files by name, ignoring letter case, the suffix and `.copc`. Clouds in memory are paired by index.

    A delivered file without a reference is skipped with a warning, since references often cover a sample of the tiles.

    Args:
        predicted_sources: The delivered clouds.
        reference_sources: The reference clouds.
        is_single_file: Whether the user named one delivered file. Then a single reference may have any name, and
            the references of other tiles are ignored.

    Returns:
        `(predicted, reference)` pairs.

    Raises:
        InputError: A reference has no delivered file, or two files on one side have the same tile name.
    """
    if is_single_file and len(reference_sources) == 1:
        return [(predicted_sources[0], reference_sources[0])]
    has_names = all(source.path for source in [*predicted_sources, *reference_sources])
    if not has_names:
        if len(predicted_sources) != len(reference_sources):
            raise InputError(
                f"clouds in memory are paired by index, but `predicted` has {len(predicted_sources)} and `reference` "
                f"has {len(reference_sources)}"
            )
        return list(zip(predicted_sources, reference_sources, strict=True))

    predicted_tiles = _index_by_tile_name(predicted_sources)
    reference_tiles = _index_by_tile_name(reference_sources)
    missing_sources = [source for name, source in reference_tiles.items() if name not in predicted_tiles]
    unscored_sources = [source for name, source in predicted_tiles.items() if name not in reference_tiles]
    if is_single_file and unscored_sources:
        raise InputError(f"{predicted_sources[0].name}: none of the {len(reference_sources)} references has this name")
    if missing_sources and not is_single_file:
        raise InputError(
            f"{_format_names(missing_sources)}: missing from the delivery, which has no file of the same name "
            f"({len(missing_sources)} of {len(reference_sources)} reference files)"
        )
    if unscored_sources:
        logger.warning("Not scored, because no reference has the same name: %s.", _format_names(unscored_sources))
    return [(source, reference_tiles[name]) for name, source in predicted_tiles.items() if name in reference_tiles]


def _index_by_tile_name(sources: Sequence[CloudSource]) -> dict[str, CloudSource]:
    sources_by_name: dict[str, CloudSource] = {}
    for source in sources:
        tile_name = Path(source.name).stem.casefold().removesuffix(".copc")
        if tile_name in sources_by_name:
            raise InputError(
                f"{sources_by_name[tile_name].name} and {source.name}: both are the tile '{tile_name}'; keep one"
            )
        sources_by_name[tile_name] = source
    return sources_by_name


def _format_names(sources: Sequence[CloudSource]) -> str:
    names = ", ".join(source.name for source in sources[:MAX_LISTED_NAMES])
    omitted_count = len(sources) - MAX_LISTED_NAMES
    return f"{names} and {omitted_count} more" if omitted_count > 0 else names
