"""The `label` command: view, correct and export a classification in the browser."""

import contextlib
import logging
import os
import sys
import webbrowser
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from randla_ssl.app.opening import open_page
from randla_ssl.app.options import SessionOptions
from randla_ssl.app.web.server import create_redirect_file
from randla_ssl.config.loading import merge_sources, read_sources
from randla_ssl.formats import ReadOptions
from randla_ssl.inference.class_flags import Reclassify, normalize_class_flags
from randla_ssl.runs.registry import find_run

if TYPE_CHECKING:
    from randla_ssl.training.request import TrainingOptions

logger = logging.getLogger(__name__)


def label(
    file: object,
    run: str | os.PathLike | None = None,
    port: int | None = None,
    *,
    folder: str | os.PathLike | None = None,
    out: str | os.PathLike | None = None,
    overwrite: bool = False,
    keep_classes: Sequence[int] = (),
    reclassify: Reclassify = None,
    browser: bool = True,
    **options: Unpack[TrainingOptions],
) -> Path:
    """Serve the labeling page for one cloud, or for a directory of tiles, until Ctrl-C.

    Args:
        file: The cloud, or the directory.
        run: A run to start from, unless `folder` has its own. By default, the built-in model for the scan.
        port: The port. By default, the first free one from 8080.
        folder: The directory that stores the edits. Opening it again restores them. By default, `NAME-labeling`
            beside `file`.
        out: Where the page exports to, which for tiles is a directory. By default, it is in `folder`.
        overwrite: Whether `out` may replace a file that the page did not write.
        keep_classes: Existing classes that neither lose nor gain predicted points.
        reclassify: The existing classes that the prediction may replace, or "all". By default, it replaces none.
        browser: Whether to open the page in the default browser, if standard output is a terminal.
        **options: The keywords of `TrainingOptions`.

    Returns:
        The labeling directory.
    """
    session_options = _create_session_options(run, keep_classes, reclassify, options)
    page_context = open_page(file, session_options, port, directory_path=folder, output_path=out, overwrite=overwrite)
    with page_context as page, contextlib.ExitStack() as stack, contextlib.suppress(KeyboardInterrupt):
        directory = page.session.directory
        print(page.url, flush=True)
        logger.info("Open that URL in a browser. Edits are saved in %s. Press Ctrl-C to exit.", directory.path)
        if browser and sys.stdout.isatty():
            redirect_path = stack.enter_context(create_redirect_file(page.url, directory.path))
            webbrowser.open(redirect_path.as_uri())
        page.serve_forever()
    return directory.path


def _create_session_options(
    run: str | os.PathLike | None, keep_classes: Sequence[int], reclassify: Reclassify, options: TrainingOptions
) -> SessionOptions:
    """Validate the arguments without loading TensorFlow. The rest of `options` is validated in the background."""
    run_directory = None if run is None else find_run(run)
    if run_directory is not None:
        run_directory.read_classifier_manifest()
    config_name = options.get("config")
    merge_sources(read_sources([os.fspath(config_name)] if config_name else [], options.get("set", ())))
    keep_classes, reclassify = normalize_class_flags(keep_classes, reclassify)
    return SessionOptions(
        run=run_directory,
        keep_classes=frozenset(keep_classes),
        reclassify=reclassify if reclassify is None or reclassify == "all" else frozenset(reclassify),
        read_options=ReadOptions(options.get("label_field"), options.get("units"), options.get("columns")),
        training_options=options,
    )
