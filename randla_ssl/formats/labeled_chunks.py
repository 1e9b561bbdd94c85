"""Read the coordinates and classes of classified clouds, without the cost of their sensor channels."""

import copy
import os
from collections.abc import Iterator, Sequence
from typing import Any

from randla_ssl.errors import InputError
from randla_ssl.formats.arrays.memory import list_cloud_items
from randla_ssl.formats.cloud import CHANNELS, Cloud
from randla_ssl.formats.fields import Fields
from randla_ssl.formats.options import ReadOptions
from randla_ssl.formats.reading import find_clouds
from randla_ssl.formats.source import CloudSource

CHUNK_SIZE = 400_000


def open_labeled_clouds(clouds: object, read_options: ReadOptions) -> list[CloudSource]:
    """Open clouds that must have a label field. Only their headers are read.

    Args:
        clouds: A file, a directory or a cloud in memory, or a list of them.
        read_options: How to interpret the files.

    Returns:
        One source for each file or cloud in memory.

    Raises:
        InputError: There is no cloud, or one has no label field.
    """
    items: Sequence[Any] = list_cloud_items(clouds)
    if all(isinstance(item, str | os.PathLike) for item in items):
        items = find_clouds(items)
    sources = [read_options.open(item) for item in items]
    for source in sources:
        if "label" not in source.roles:
            raise InputError(
                f"{source.name}: has no classes. Run `randla-ssl classify` first, or name their field with "
                "--label-field"
            )
    return sources


def iterate_labeled_chunks(source: CloudSource) -> Iterator[tuple[Cloud, Fields]]:
    """Read a cloud in one pass. `CloudSource.iterate_chunks` may need a second one, to detect the color scale.

    Args:
        source: The cloud.

    Yields:
        Consecutive chunks without channels, each with its raw fields.
    """
    decoder = copy.copy(source)
    decoder.roles = {role: name for role, name in source.roles.items() if role not in CHANNELS}
    for fields in source.iterate_records(CHUNK_SIZE):
        yield decoder._decode_chunks([fields]), fields
