"""The sample scan of the command-line tests, and functions that run a command in this process."""

import pytest

from randla_ssl.cli import main
from tests.samples import make_outdoor_scene

ORIGIN = (770_000.0, 6_277_000.0, 100.0)
CLOUD = make_outdoor_scene(1, origin=ORIGIN)


def run_command(*arguments):
    main([str(argument) for argument in arguments])


def run_failing_command(capsys, *arguments):
    """Assert that the command exits with status 2, and return its standard error."""
    with pytest.raises(SystemExit) as exit_info:
        run_command(*arguments)
    assert exit_info.value.code == 2
    return capsys.readouterr().err
