"""Prediction of many files into a directory."""

import logging

import numpy as np
import pytest

import randla_ssl
from tests.inference.samples import (
    EXISTING_GROUND_CODES,
    EXISTING_GROUND_MASK,
    UNCLASSIFIED,
    read_codes,
    run_command,
    write_scan,
)
from tests.samples import BUILDING, GROUND, TREE

pytestmark = pytest.mark.slow


def test_keep_classes_applies_to_each_tile_that_holds_the_class(accurate_run, unconstrained_codes, tmp_path, capsys):
    input_directory = tmp_path / "in"
    output_directory = tmp_path / "out"
    input_directory.mkdir()
    write_scan(input_directory / "a.las", EXISTING_GROUND_CODES)
    write_scan(input_directory / "b.las", UNCLASSIFIED)
    run_command("predict", accurate_run, input_directory, "--out", output_directory, "--keep-classes", GROUND)

    output_paths = [output_directory / "a.las", output_directory / "b.las"]
    codes_with_ground, codes_without_ground = map(read_codes, output_paths)
    np.testing.assert_array_equal(codes_with_ground == GROUND, EXISTING_GROUND_MASK)
    assert set(codes_with_ground) == {GROUND, TREE, BUILDING}
    np.testing.assert_array_equal(codes_without_ground, unconstrained_codes)
    captured = capsys.readouterr()
    assert captured.out.splitlines() == list(map(str, output_paths))
    assert "b.las: 4,000 of 4,000 points changed class: class 1 -4,000; class 2 +" in captured.err


def test_dask_workers_return_their_changes_to_the_client(accurate_run, tmp_path, caplog):
    distributed = pytest.importorskip("distributed")
    scan_path = write_scan(tmp_path / "scan.las", EXISTING_GROUND_CODES)
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with (
        distributed.LocalCluster(n_workers=1, processes=False, **addresses) as cluster,
        caplog.at_level(logging.INFO, "randla_ssl"),
    ):
        (output_path,) = randla_ssl.predict(
            accurate_run, scan_path, tmp_path / "out", keep_classes=[GROUND], scheduler=cluster.scheduler_address
        )
    np.testing.assert_array_equal(read_codes(output_path) == GROUND, EXISTING_GROUND_MASK)
    summary = f"{(~EXISTING_GROUND_MASK).sum():,} of 4,000 points changed class"
    assert [record.threadName for record in caplog.records if summary in record.getMessage()] == ["MainThread"]
