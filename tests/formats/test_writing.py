"""The name, the permissions and the atomicity of an output file."""

import errno
import os
import stat

import numpy as np
import pytest

from randla_ssl import convert, info
from randla_ssl.errors import InputError
from randla_ssl.filesystem import write_atomically
from randla_ssl.formats import find_clouds, get_output_name, open_cloud, validate_output, write_cloud
from tests.formats.cloud_samples import make_sample_points


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def default_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


@pytest.mark.usefixtures("default_umask")
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444, 0o666])
def test_overwriting_preserves_the_file_mode(tmp_path, mode):
    path = tmp_path / "a.laz"
    convert(make_sample_points(), path)
    assert get_mode(path) == 0o644
    path.chmod(mode)
    convert(make_sample_points(), path, overwrite=True)
    assert get_mode(path) == mode
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("private")
        assert get_mode(temporary_path) == 0o600


def test_copc_name_is_kept_and_selects_copc(tmp_path):
    convert(make_sample_points(), tmp_path / "a.COPC.laz")
    assert get_output_name(open_cloud(tmp_path / "a.COPC.laz")) == "a.COPC.laz"
    assert (tmp_path / "a.COPC.laz").read_bytes()[377:381] == b"copc"


def test_existing_files_are_not_replaced_without_overwrite(tmp_path):
    convert(make_sample_points(), tmp_path / "a.ply")
    source = open_cloud(tmp_path / "a.ply")
    (tmp_path / "b.ply").write_text("original")
    expected_errors = {
        "a.ply": "is the input",
        "b.ply": "already exists",
        "c.e57": "cannot write",
        "b.ply/c.ply": "not a writable directory",
    }
    for name, message in expected_errors.items():
        with pytest.raises(InputError, match=message):
            validate_output(source, tmp_path / name)
    write_cloud(source, tmp_path / "a.ply", np.array([4, 4, -1]), overwrite=True)
    assert info(tmp_path / "a.ply")["classes"] == {4: 2, 6: 1}


def test_full_disk_leaves_the_existing_output_unchanged(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "a.laz").write_text("original")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(InputError, match=r"a\.laz: cannot be written: No space left"):
        convert(make_sample_points(), tmp_path / "a.laz", overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["original"]


def test_clouds_are_found_and_outputs_are_named(sample_paths, tmp_path):
    with pytest.raises(InputError, match="holds no point clouds"):
        find_clouds([tmp_path])
    with pytest.raises(InputError, match="no such file"):
        find_clouds([tmp_path / "missing.las"])
    for name in ("b.LAZ", "a.ply", ".hidden.ply", "README.txt", "photo.jpg"):
        (tmp_path / name).touch()
    assert find_clouds([tmp_path, tmp_path / "a.ply"]) == [tmp_path / "a.ply", tmp_path / "b.LAZ"]
    names = [get_output_name(open_cloud(sample_paths[0].with_name(name))) for name in ("new.laz", "scan.e57")]
    assert names == ["new.laz", "scan.ply"]
