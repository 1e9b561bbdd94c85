"""Run PDAL, an independent implementation of LAS and COPC."""

import os
import shutil
import subprocess

import pytest


def require_pdal():
    """Skip the test without PDAL; fail instead if RANDLA_SSL_REQUIRE_PDAL is set."""
    if shutil.which("pdal"):
        return
    if os.environ.get("RANDLA_SSL_REQUIRE_PDAL"):
        pytest.fail("RANDLA_SSL_REQUIRE_PDAL is set, but pdal is not on the PATH")
    pytest.skip("needs pdal on the PATH")


def run_pdal(*arguments):
    """Return the standard output of a PDAL command, which must succeed without a warning."""
    result = subprocess.run(["pdal", *map(str, arguments)], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout
