import errno

import laspy
import numpy as np
import pytest

from randla_ssl.formats import open_cloud, write_cloud
from randla_ssl.formats.las import laz, record_cache

POINT_COUNT = 2500


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(laz, "PARALLEL_BATCH_SIZE", 1000)
    las = laspy.create(point_format=6)
    las.X, las.Y, las.Z = np.random.default_rng(0).integers(1, 10_000, (3, POINT_COUNT))
    las.classification = np.full(POINT_COUNT, 2)
    las.write(tmp_path / "scan.laz")
    return open_cloud(tmp_path / "scan.laz")


@pytest.fixture
def decoders(monkeypatch):
    created_decoders = []
    create_decompressor = laz.create_decompressor

    def record_decoder(*arguments):
        created_decoders.append(create_decompressor(*arguments))
        return created_decoders[-1]

    monkeypatch.setattr(laz, "create_decompressor", record_decoder)
    return created_decoders


def read_records(source):
    return np.concatenate([points.records for points in source.iterate_records(300)])


def test_file_is_decoded_once_inside_the_block(source, decoders):
    with source.cache_records():
        first_records = read_records(source)
        np.testing.assert_array_equal(read_records(source), first_records)
        assert len(decoders) == 1
    np.testing.assert_array_equal(read_records(source), first_records)
    assert len(decoders) == 2


def test_unfinished_pass_is_not_reused(source):
    with source.cache_records():
        next(source.iterate_records(300))
        assert len(read_records(source)) == POINT_COUNT


def test_writing_a_copy_does_not_change_the_cached_records(source, tmp_path):
    with source.cache_records():
        write_cloud(source, tmp_path / "copy.laz", np.full(POINT_COUNT, 5))
        assert set(source.read().labels) == {2}
    assert set(open_cloud(tmp_path / "copy.laz").read().labels) == {5}


def test_full_disk_leaves_the_records_complete(source, monkeypatch, decoders):
    create_file = record_cache.tempfile.NamedTemporaryFile

    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def create_full_file(**options):
        file = create_file(**options)
        file.write = raise_disk_full
        return file

    expected = read_records(source)
    monkeypatch.setattr(record_cache.tempfile, "NamedTemporaryFile", create_full_file)
    with source.cache_records():
        for _ in range(2):
            np.testing.assert_array_equal(read_records(source), expected)
    assert len(decoders) == 3
