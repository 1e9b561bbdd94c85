"""Test the commands that need no run: `superpoints` and `info`."""

import json
import subprocess
import sys

import laspy
import numpy as np
import pytest

from tests.cli.helpers import run_command


def test_superpoints_writes_id_and_edge_fields_that_match_its_summary(scan_path, tmp_path, capsys):
    run_command("superpoints", scan_path, "--out", tmp_path / "out.laz", "--json")
    summary = json.loads(capsys.readouterr().out)
    output_las = laspy.read(tmp_path / "out.laz")
    superpoint_ids = np.array(output_las.superpoint)
    assert superpoint_ids.dtype.kind == "i"
    assert summary["count"] == superpoint_ids.max() + 1
    assert summary["purity"] > 95
    assert summary["coverage"] == pytest.approx(100 * (superpoint_ids >= 0).mean(), abs=0.1)
    unclustered_mask = (np.array(output_las.edge) & 1) == 1
    np.testing.assert_array_equal(unclustered_mask, superpoint_ids < 0)


@pytest.mark.slow
def test_info_does_not_import_tensorflow(scan_path):
    program = "import sys, randla_ssl.cli; randla_ssl.cli.main(sys.argv[1:]); sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program, "info", scan_path], check=False).returncode == 0
