"""Open a labeling session: check the inputs, lock the directory, and start the server and the background work."""

import contextlib
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from randla_ssl.app.editing.edit_log import EditLog
from randla_ssl.app.exporting import Exporter
from randla_ssl.app.index.blocks import IndexedFile
from randla_ssl.app.labeling_directory import LabelingDirectory
from randla_ssl.app.options import SessionOptions
from randla_ssl.app.session import Session, SessionClosedError
from randla_ssl.app.statistics import StatisticsUpdater
from randla_ssl.app.web.routes import create_application
from randla_ssl.app.web.server import bind_socket, run_server
from randla_ssl.errors import InputError
from randla_ssl.filesystem import create_temporary_directory, lock_directory
from randla_ssl.formats import CloudSource, find_clouds, get_output_name
from randla_ssl.formats.registry import COPC_SUFFIX, is_copc_path
from randla_ssl.formats.text.reader import merge_class_names

logger = logging.getLogger(__name__)

# The index takes about this much disk space for each point.
INDEX_BYTES_PER_POINT = 60


class Page(NamedTuple):
    """A running labeling page, with its `url` including the access token."""

    url: str
    session: Session
    statistics: StatisticsUpdater

    def serve_forever(self) -> None:
        """Block until Ctrl-C, or raise the error that ends the background work."""
        with contextlib.suppress(SessionClosedError):
            self.session.wait_until(lambda: False)
        if self.session.failure is not None:
            raise self.session.failure


@contextlib.contextmanager
def open_page(
    file: object,
    options: SessionOptions | None = None,
    port: int | None = None,
    *,
    directory_path: str | os.PathLike | None = None,
    output_path: str | os.PathLike | None = None,
    overwrite: bool = False,
) -> Iterator[Page]:
    """Serve the labeling page for the duration of a `with` block.

    Args:
        file: The cloud, or a directory of tiles.
        options: The session's options.
        port: The port. By default, the first free one from 8080. With 0, the operating system chooses it.
        directory_path: The labeling directory. By default, `NAME-labeling` beside `file`.
        output_path: The file to export, or for tiles the directory. By default, it is in the labeling directory.
        overwrite: Whether the export may replace files that the page did not write.

    Yields:
        The page. The files are indexed in the background.
    """
    options = options or SessionOptions()
    tile_directory = Path(file) if isinstance(file, str | os.PathLike) and Path(file).is_dir() else None
    sources = [
        options.read_options.open(cloud) for cloud in (find_clouds(tile_directory) if tile_directory else [file])
    ]
    merge_class_names(sources)
    if tile_directory is not None:
        # The resolved path has a name even if the user wrote `.`.
        default_path = Path(f"{tile_directory.resolve()}-labeling")
    else:
        input_path = sources[0].path or Path(get_output_name(sources[0]))
        default_path = input_path.with_name(f"{input_path.stem}-labeling")
    directory = LabelingDirectory(Path(default_path if directory_path is None else directory_path))
    output_paths = _name_outputs(sources, directory, output_path, is_tiled=tile_directory is not None)

    with contextlib.ExitStack() as stack:
        # Two servers would overwrite each other's edits.
        stack.enter_context(lock_directory(directory.path, "is open in another labeling page", "--folder"))
        server_socket = stack.enter_context(bind_socket(port))
        log = stack.enter_context(contextlib.closing(EditLog(directory.log_path)))
        files = _register_files(sources, log)
        outputs = dict(zip(files, output_paths, strict=True))
        exporter = Exporter(
            outputs, log, options.read_options, overwrite=overwrite, has_default_paths=output_path is None
        )
        if options.run is not None and (log.setup is not None or directory.recover_run() is not None):
            logger.warning("%s has its own model; name another --folder to start from --run.", directory.path)
        point_count = sum(source.count for source in sources)
        logger.info("Reading %s points.", f"{point_count:,}")
        index_directory = stack.enter_context(create_temporary_directory("index-", INDEX_BYTES_PER_POINT * point_count))
        session = Session(files, directory, log, exporter, options, index_directory)
        statistics = StatisticsUpdater(session)
        title = files[0].name if tile_directory is None else tile_directory.resolve().name
        url = stack.enter_context(run_server(create_application(session, statistics, title), server_socket))
        # The session closes first, which ends the requests that the server would otherwise wait for.
        stack.callback(session.close)
        session.start()
        session.start_thread(statistics.run)
        yield Page(url, session, statistics)


def _name_outputs(
    sources: Sequence[CloudSource],
    directory: LabelingDirectory,
    output_path: str | os.PathLike | None,
    *,
    is_tiled: bool,
) -> list[Path]:
    names = [Path(get_output_name(source)) for source in sources]
    if is_tiled:
        output_directory = directory.path / "classified" if output_path is None else Path(output_path)
        if output_directory.is_file():
            raise InputError(f"{output_directory}: is a file, but a directory of tiles needs a directory as --out")
        # The keys are lowercase, because the file system may be case-insensitive.
        sources_by_name: dict[str, CloudSource] = {}
        for source, name in zip(sources, names, strict=True):
            first_source = sources_by_name.setdefault(name.name.lower(), source)
            if first_source is not source:
                raise InputError(f"{first_source.name} and {source.name} would be written to the same {name}")
        return [output_directory / name for name in names]
    if output_path is not None:
        return [Path(output_path)]
    suffix = COPC_SUFFIX if is_copc_path(names[0]) else names[0].suffix
    return [directory.path / f"{names[0].name[: -len(suffix)]}-classified{suffix}"]


def _register_files(sources: Sequence[CloudSource], log: EditLog) -> list[IndexedFile]:
    """Give each source its id in the log, and warn of files that cannot share a view or that the log misses."""
    files = []
    for source in sources:
        name = Path(source.name).name.encode(errors="backslashreplace").decode()
        files.append(IndexedFile(log.register_file(name, source.count), name, source))
    missing_names = sorted(set(log.list_file_names()) - {file.name for file in files})
    if missing_names:
        logger.warning("%s: its edits of %s are kept, but that file is not open.", log.path, ", ".join(missing_names))
    first_source = sources[0]
    for source in sources:
        if (source.crs, source.meters_per_unit) != (first_source.crs, first_source.meters_per_unit):
            logger.warning("%s and %s differ in their CRS or units.", first_source.name, source.name)
            break
    return files
