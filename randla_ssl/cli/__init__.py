"""The `randla-ssl` command: parse the arguments, call one function, and print its result."""

import contextlib
import gc
import logging
import os
import sys
import time
from collections.abc import Iterator, Sequence

import randla_ssl
from randla_ssl.cli.parser import TRAINING_COMMANDS, create_parser
from randla_ssl.errors import InputError

EXIT_INVALID_INPUT = 2
EXIT_INTERRUPTED = 130


class _StandardErrorHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, because the progress bar replaces it to keep lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


_HANDLER = _StandardErrorHandler()


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command. Invalid input exits with status 2, and an interruption with 130.

    Args:
        arguments: The command line without the program's name. By default, that of the process.
    """
    start_time = time.monotonic()
    options = vars(create_parser().parse_args(arguments))
    command = options.pop("command")
    as_json = options.pop("json", False)
    if command in TRAINING_COMMANDS:
        options["start_time"] = start_time
    _configure_logging()
    # Imported here, so that `--help` does not wait for rich.
    from randla_ssl.cli.printing import print_result

    # `randla_ssl.models` is the package of the networks.
    function_name = "list_models" if command == "models" else command.replace("-", "_")
    try:
        with _exempt_from_garbage_collection() if arguments is None else contextlib.nullcontext():
            command_function = getattr(randla_ssl, function_name)
        result = command_function(**options)
        print_result(command, result, as_json=as_json, has_clicks="clicks" in options)
    except (InputError, OSError) as error:
        print(f"randla-ssl: {error}", file=sys.stderr)
        sys.exit(EXIT_INVALID_INPUT)
    except KeyboardInterrupt:
        is_resumable = command in TRAINING_COMMANDS and (command != "classify" or "save" in options)
        message = "stopped; repeat the command to resume" if is_resumable else "stopped"
        print(f"randla-ssl: {message}", file=sys.stderr)
        sys.exit(EXIT_INTERRUPTED)


@contextlib.contextmanager
def _exempt_from_garbage_collection() -> Iterator[None]:
    """Never search the objects of the block for cycles. For the imports, that saves a second and shortens the exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _configure_logging() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # The kernels do not use oneDNN, which prints a notice at every log level.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    logger = logging.getLogger("randla_ssl")
    logger.addHandler(_HANDLER)
    logger.setLevel(logging.INFO)
    logger.propagate = False
