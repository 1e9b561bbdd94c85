"""Chunks and placeholder points."""

import numpy as np
import pytest

from randla_ssl import convert, info
from randla_ssl.formats import Cloud, open_cloud
from randla_ssl.formats.errors import EmptyCloudError
from tests.formats.cloud_samples import make_ply_bytes, make_sample_points


def test_chunks_are_bounded_and_concatenate_to_the_cloud(sample_paths):
    for source in map(open_cloud, sample_paths):
        chunks = list(source.iterate_chunks(2))
        assert max(map(len, chunks)) == 2
        np.testing.assert_array_equal(np.concatenate([chunk.xyz for chunk in chunks]), source.read().xyz)


@pytest.mark.parametrize("origin_count", [1, 30])
@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".laz", ".csv", ".npy"])
def test_points_at_the_origin_are_placeholders_only_if_numerous(tmp_path, suffix, origin_count):
    xyz = np.random.default_rng(0).uniform(5, 9, (60, 3)).round(2)
    xyz[: 2 * origin_count : 2] = 0
    expected = xyz.any(axis=1) | (origin_count == 1)
    path = tmp_path / f"a{suffix}"
    convert(xyz, path)
    for chunk_size in (4, 1000):
        usable = np.concatenate([chunk.usable for chunk in open_cloud(path).iterate_chunks(chunk_size)])
        np.testing.assert_array_equal(usable, expected)
    np.testing.assert_array_equal(Cloud(xyz).usable, expected)
    np.testing.assert_allclose(info(path)["min"], xyz[expected].min(axis=0), atol=1e-9)
    assert info(path)["points"] == 60


def test_indexed_chunks_have_cumulative_offsets():
    xyz = np.arange(15.0).reshape(5, 3)
    indexed_chunks = list(open_cloud(xyz).iterate_indexed_chunks(size=2))
    assert [offset for offset, _ in indexed_chunks] == [0, 2, 4]
    for offset, chunk in indexed_chunks:
        np.testing.assert_array_equal(chunk.xyz, xyz[offset : offset + 2])


def test_file_without_points_raises_empty_cloud_error(tmp_path):
    (tmp_path / "a.ply").write_bytes(make_ply_bytes(make_sample_points()[:0]))
    with pytest.raises(EmptyCloudError, match=r"a\.ply: holds no points"):
        open_cloud(tmp_path / "a.ply")
