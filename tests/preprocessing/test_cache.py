"""The cache's size limit, its leases, stale files, permissions, damaged entries and full disks."""

import contextlib
import errno
import json
import os
import resource
import shutil
import stat
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from randla_ssl import InputError, cli
from randla_ssl.filesystem import create_temporary_directory, write_to_cache
from randla_ssl.filesystem.cache_directory import MIN_FREE_BYTES
from randla_ssl.filesystem.cache_eviction import clean_cache, get_size_limit
from randla_ssl.preprocessing.cache import create_scratch_array, use_cache
from randla_ssl.preprocessing.cache import scenes as scene_cache
from randla_ssl.preprocessing.cache.entries import prepare_entry
from tests.samples import make_outdoor_scene, prepare_test_scenes

ENTRY_BYTES = 10_000
LEGACY_RUN_NAMES = (".lock", "run.json", "config.yaml", "labels.npz", ".checkpoint.0123abcd.part.npz")
# A command that has one complete entry, one that it is still writing, and a temporary directory.
RUNNING_COMMAND = """
import sys
from randla_ssl.filesystem import create_temporary_directory, write_atomically
from randla_ssl.preprocessing.cache.entries import prepare_entry

def build_file(directory):
    (directory / "0.h5").write_bytes(bytes(10_000))
    return [directory / "0.h5"]

def wait_for_input(directory):
    with create_temporary_directory("tiles-") as tile_directory, write_atomically(directory / "0.h5") as path:
        (tile_directory / "0_0.core").write_bytes(b"points")
        path.write_bytes(b"scene")
        print("ready", flush=True)
        sys.stdin.read()
    return [directory / "0.h5"]

prepare_entry("scenes/" + "a" * 24, build_file)
prepare_entry("scenes/" + "b" * 24, wait_for_input)
"""


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("RANDLA_SSL_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("RANDLA_SSL_CACHE_SIZE", raising=False)
    return tmp_path / "cache"


def build_file(directory):
    (directory / "0.h5").write_bytes(bytes(ENTRY_BYTES))
    return [directory / "0.h5"]


def use_entries(*numbers):
    """Run a command that uses these entries."""
    with use_cache():
        return [prepare_entry(f"scenes/{number:024}", build_file)[0] for number in numbers]


def list_entry_numbers(cache_directory):
    return sorted(int(path.name) for path in (cache_directory / "scenes").iterdir())


def list_files(directory):
    return {path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()}


def list_scene_paths(cache_directory):
    return list(cache_directory.glob("scenes/*/*.h5"))


def read_scene_arrays():
    (scene,) = prepare_test_scenes(make_outdoor_scene())
    return {name: array.copy() for name, array in vars(scene).items()}


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def create_directory(directory, names, *, mode=0o755, age_days=2):
    directory.mkdir(parents=True, exist_ok=True)
    timestamp = time.time() - age_days * 24 * 3600
    for name in names:
        (directory / name).write_bytes(bytes(ENTRY_BYTES // len(names)))
        (directory / name).chmod(0o644)
        os.utime(directory / name, (timestamp, timestamp))
    directory.chmod(mode)
    os.utime(directory, (timestamp, timestamp))
    return directory


def raise_disk_full(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@contextlib.contextmanager
def set_resource_limit(kind, value):
    limits = resource.getrlimit(kind)
    resource.setrlimit(kind, (value, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, limits)


@contextlib.contextmanager
def start_command():
    command = [sys.executable, "-c", RUNNING_COMMAND]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        yield process


def test_least_recently_used_entry_is_evicted(cache_directory, monkeypatch):
    monkeypatch.setenv("RANDLA_SSL_CACHE_SIZE", "35kB")
    for number in (1, 2, 3, 1, 4):
        use_entries(number)
    assert list_entry_numbers(cache_directory) == [1, 3, 4]


@pytest.mark.parametrize(
    ("value", "disk_bytes", "expected"),
    [("", 10**12, 4 * 10**9), ("", 10**10, 10**9), ("1.5 GB", 10**9, 15 * 10**8), ("2GiB", 0, 2**31), ("0", 10**9, 0)],
)
def test_size_limit_depends_on_environment_variable_and_disk_size(tmp_path, monkeypatch, value, disk_bytes, expected):
    usage = shutil.disk_usage(tmp_path)._replace(total=disk_bytes)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    monkeypatch.setenv("RANDLA_SSL_CACHE_SIZE", value)
    assert get_size_limit(tmp_path) == expected


@pytest.mark.parametrize("value", ["large", "-1", "1,5GB", "4 gigs", "1e9"])
def test_invalid_size_limit_raises_input_error(monkeypatch, value):
    monkeypatch.setenv("RANDLA_SSL_CACHE_SIZE", value)
    with pytest.raises(InputError, match=f"RANDLA_SSL_CACHE_SIZE={value}"):
        use_entries(1)


def test_leased_entries_exceed_limit_until_outermost_command_ends(cache_directory, monkeypatch):
    monkeypatch.setenv("RANDLA_SSL_CACHE_SIZE", "15kB")
    use_entries(9)
    with use_cache():
        use_entries(1, 2, 3)
        assert list_entry_numbers(cache_directory) == [1, 2, 3]
        clean_cache(cache_directory, max_bytes=0)
        assert list_entry_numbers(cache_directory) == [1, 2, 3]
    assert len(list_entry_numbers(cache_directory)) == 1


@pytest.mark.slow
def test_leasing_many_entries_uses_few_file_descriptors():
    with Path(os.devnull).open() as file:
        first_free_descriptor = file.fileno()
    with set_resource_limit(resource.RLIMIT_NOFILE, first_free_descriptor + 50):
        assert all(path.exists() for path in use_entries(*range(200)))


@pytest.mark.slow
def test_files_of_another_process_are_kept_until_it_exits(cache_directory, monkeypatch):
    monkeypatch.setenv("RANDLA_SSL_CACHE_SIZE", "0")
    with start_command() as process:
        expected = list_files(cache_directory)
        assert {".core", ".h5", ".json"} <= {Path(name).suffix for name in expected}
        use_entries(1)
        assert list_files(cache_directory) == expected
    assert process.returncode == 0
    assert list_files(cache_directory) == {".randla-ssl.lock"}


@pytest.mark.slow
def test_stale_files_of_killed_command_are_deleted(cache_directory):
    with start_command() as process:
        process.kill()
    entry_name = f"scenes/{'a' * 24}"
    (cache_directory / entry_name / ".0.0123abcd.part.h5").touch()
    with use_cache():
        create_scratch_array((1,), np.uint8)
        assert list_files(cache_directory) == {".randla-ssl.lock", f"{entry_name}/0.h5", f"{entry_name}/index.json"}
    assert not list(cache_directory.glob("tiles-*"))


def test_temporary_directory_is_private_and_deleted_on_exit(cache_directory):
    with create_temporary_directory("run-") as directory:
        clean_cache(cache_directory, max_bytes=0)
        assert directory.parent == cache_directory
        assert get_mode(directory) == 0o700
        (directory / "run.json").touch()
    assert [path.name for path in cache_directory.iterdir()] == [".randla-ssl.lock"]


def test_files_of_release_0_1_0_are_counted_and_evicted(cache_directory, monkeypatch):
    deleted_paths = [
        create_directory(cache_directory / "scenes" / ("a" * 24), ["0.h5", "index.json"], age_days=4),
        create_directory(cache_directory / "rooms" / "v1", ["room-00.ply"], age_days=3),
        create_directory(cache_directory / "scenes" / ("b" * 24), ["0.h5", ".1.0123abcd.part.h5"], age_days=0),
        create_directory(cache_directory / "tiles-k3_x9abc", ["-1_20.core", "0_20.margin"], mode=0o700),
        create_directory(cache_directory / "run-k3_x9abc", LEGACY_RUN_NAMES, mode=0o700),
    ]
    retained_paths = [
        create_directory(cache_directory / "scenes" / ("c" * 24), ["0.h5", "index.json"]),
        create_directory(cache_directory / "tiles-still_on", ["0_0.core"], mode=0o700, age_days=0),
    ]
    monkeypatch.setenv("RANDLA_SSL_CACHE_SIZE", "25kB")
    retained_paths += use_entries(1)
    assert [path for path in deleted_paths + retained_paths if path.exists()] == retained_paths


def test_user_files_keep_their_contents_and_modes(cache_directory, tmp_path, monkeypatch):
    external_directory = create_directory(tmp_path / "outside", ["0.h5", "index.json"])
    directories = [
        create_directory(cache_directory, ["scan.laz", ".scan.0123abcd.part.laz", "cuda-notes"]),
        create_directory(cache_directory / "scenes", ["street.ply"]),
        create_directory(cache_directory / "scenes" / "kitchen", ["0.h5", "index.json"]),
        create_directory(cache_directory / "scenes" / ("a" * 24), ["index.json", "scan.laz"]),
        create_directory(cache_directory / "rooms" / "v1", ["office.ply"]),
        create_directory(cache_directory / "tiles-original", ["0_0.laz"], mode=0o700),
        create_directory(cache_directory / "run-baseline", LEGACY_RUN_NAMES),
        create_directory(cache_directory / "run-finished", [*LEGACY_RUN_NAMES, "report.html"], mode=0o700),
        external_directory,
    ]
    (cache_directory / "scenes" / ("b" * 24)).symlink_to(external_directory)
    expected = {path: get_mode(path) for directory in directories for path in (directory, *directory.iterdir())}
    monkeypatch.setenv("RANDLA_SSL_CACHE_SIZE", "0")
    (entry_path,) = use_entries(1)
    assert not entry_path.exists()
    assert {path: get_mode(path) for path in expected} == expected


def test_all_cache_paths_are_private(cache_directory):
    create_directory(
        cache_directory,
        [f"cuda-{'0' * 32}", f"cuda-self-test-{'0' * 32}.json", f"cuda-kernels-{'0' * 32}.so"],
        mode=0o777,
    )
    create_directory(cache_directory / "scenes" / ("a" * 24), ["0.h5", "index.json"])
    create_directory(cache_directory / "rooms" / "v1", ["room-00.ply"])
    with use_cache():
        prepare_test_scenes(make_outdoor_scene())
        paths = [cache_directory, *cache_directory.rglob("*")]
        assert {path: get_mode(path) for path in paths} == {path: 0o700 if path.is_dir() else 0o600 for path in paths}


def truncate_scene(path):
    os.truncate(path, path.stat().st_size // 2)


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def truncate_index(path):
    os.truncate(path.with_name("index.json"), 5)


def replace_index_with_list(path):
    path.with_name("index.json").write_text("[]")


def drop_scene_from_index(path):
    index_path = path.with_name("index.json")
    index_path.write_text(json.dumps(json.loads(index_path.read_text()) | {"files": []}))


@pytest.mark.parametrize(
    "corrupt_entry",
    [truncate_scene, flip_bit, Path.unlink, truncate_index, replace_index_with_list, drop_scene_from_index],
)
def test_corrupt_entry_is_rebuilt_once(cache_directory, monkeypatch, corrupt_entry):
    with use_cache():
        expected = read_scene_arrays()
        (path,) = list_scene_paths(cache_directory)
        corrupt_entry(path)
        np.testing.assert_equal(read_scene_arrays(), expected)
        assert list_scene_paths(cache_directory) == [path]
        monkeypatch.setattr(scene_cache, "build_scenes", None)
        np.testing.assert_equal(read_scene_arrays(), expected)


def test_cache_key_depends_on_content_and_settings(cache_directory):
    cloud = make_outdoor_scene()
    modified_cloud = cloud.copy()
    modified_cloud["x"][0] += 0.001
    with use_cache():
        prepare_test_scenes(cloud)
        prepare_test_scenes(cloud.copy())
        assert len(list_scene_paths(cache_directory)) == 1
        prepare_test_scenes(modified_cloud)
        prepare_test_scenes(cloud, grid=0.6)
        assert len(list_scene_paths(cache_directory)) == 3


def test_file_without_scenes_is_cached(monkeypatch):
    monkeypatch.setattr(scene_cache, "build_scenes", lambda *_, **__: iter(()))
    with use_cache():
        assert prepare_test_scenes(make_outdoor_scene()) == []
    monkeypatch.setattr(scene_cache, "build_scenes", None)
    with use_cache():
        assert prepare_test_scenes(make_outdoor_scene()) == []
        assert create_scratch_array((0, 3), np.float16).shape == (0, 3)


@pytest.mark.parametrize("max_file_bytes", [1000, 5000, 100_000])
def test_failed_scene_write_exits_with_status_2(cache_directory, tmp_path, capsys, max_file_bytes):
    np.save(tmp_path / "scan.npy", make_outdoor_scene())
    arguments = ["train-weak", "--data", str(tmp_path / "scan.npy"), "--setting", "1%", "--out", str(tmp_path / "run")]
    # The kernel fails these writes partway, as it does on a full disk.
    with (
        pytest.raises(SystemExit, match=r"^2$"),
        use_cache(),
        set_resource_limit(resource.RLIMIT_FSIZE, max_file_bytes),
    ):
        cli.main(arguments)
    assert f"randla-ssl: {cache_directory}: cannot write to the cache directory" in capsys.readouterr().err
    assert list_files(cache_directory) == {".randla-ssl.lock"}


def test_failed_scratch_allocation_names_cache_directory(cache_directory):
    with (
        pytest.raises(InputError, match=f"{cache_directory}: .*free some disk space"),
        set_resource_limit(resource.RLIMIT_FSIZE, 1000),
    ):
        create_scratch_array((1000,), np.int32)


def test_failed_temporary_file_write_names_cache_directory(cache_directory):
    with pytest.raises(InputError, match=f"{cache_directory}: .*No space left"), create_temporary_directory("tiles-"):
        raise_disk_full()


def test_failed_write_outside_cache_raises_original_error(tmp_path):
    with pytest.raises(OSError, match=r"out\.laz"), create_temporary_directory("run-"):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(tmp_path / "out.laz"))


def test_cache_path_that_is_a_file_raises_input_error(cache_directory):
    cache_directory.touch()
    with pytest.raises(InputError, match=f"{cache_directory}: .*RANDLA_SSL_CACHE"):
        use_entries(1)


def test_full_disk_evicts_only_until_write_succeeds(cache_directory):
    for number in range(4):
        use_entries(number)

    def write_file():
        if len(list_entry_numbers(cache_directory)) > 2:
            raise_disk_full()
        return "written"

    with use_cache():
        use_entries(0)
        assert write_to_cache(write_file) == "written"
        assert list_entry_numbers(cache_directory) == [0, 3]
        with pytest.raises(InputError, match="No space left"):
            write_to_cache(raise_disk_full)
        assert list_entry_numbers(cache_directory) == [0]


def test_temporary_directory_evicts_for_its_expected_size(cache_directory, monkeypatch):
    for number in range(3):
        use_entries(number)
    usage = shutil.disk_usage(cache_directory)._replace(free=10**9)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with create_temporary_directory("tiles-", usage.free - MIN_FREE_BYTES + ENTRY_BYTES):
        assert list_entry_numbers(cache_directory) == [1, 2]
