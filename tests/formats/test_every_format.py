"""Properties that all formats share."""

import csv
import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from randla_ssl import convert, info
from randla_ssl.cli import main
from randla_ssl.errors import InputError
from randla_ssl.formats import find_clouds, get_output_name, open_cloud, write_cloud
from randla_ssl.formats.fields import normalize_field_name
from tests.formats.cloud_samples import (
    COLORS,
    RGB,
    XYZ,
    format_ptx_scan,
    get_rgb,
    make_sample_points,
)
from tests.formats.fuzz import mutate_bytes, run_file_operations

WRITABLE_SUFFIXES = [".las", ".laz", ".ply", ".pcd", ".csv", ".xyz", ".npy"]


def read_finite_fields(source):
    """Return the fields of the finite points under format-independent names, with colors in 0..1."""
    cloud = source.read()
    chunks = list(source.iterate_records())
    roles = {name: role for role, name in source.roles.items()}
    fields = {
        roles.get(name, normalize_field_name(name)): np.concatenate([chunk[name] for chunk in chunks])
        for name in source.dtypes
    }
    fields |= {color: cloud.channels[color] for color in COLORS if color in cloud.channels}
    return {name: values[np.isfinite(cloud.xyz[:, 0])] for name, values in fields.items()}


@pytest.mark.parametrize("suffix", WRITABLE_SUFFIXES)
def test_every_format_converts_with_new_labels(sample_paths, tmp_path, suffix):
    for path in sample_paths:
        source = open_cloud(path)
        output_path = tmp_path / f"{path.name}{suffix}"
        codes = np.arange(source.count) + 2
        write_cloud(source, output_path, codes, {"score": codes / 4})
        for cloud in (source.read(), open_cloud(output_path).read()):
            np.testing.assert_allclose(cloud.xyz[:3], XYZ, rtol=0, atol=1e-5, err_msg=path.name)
            np.testing.assert_array_equal(get_rgb(cloud)[:3], RGB, err_msg=path.name)
        np.testing.assert_array_equal(cloud.labels, codes)
        np.testing.assert_array_equal(next(open_cloud(output_path).iterate_records())["score"], codes / 4)


def test_truncated_file_is_rejected_and_leaves_no_output(sample_paths, tmp_path):
    for path in sample_paths:
        truncated_path = tmp_path / path.name
        for size in (0, 10, path.stat().st_size - 20):
            truncated_path.write_bytes(path.read_bytes()[:size])
            with pytest.raises(InputError, match=path.name):
                convert(truncated_path, tmp_path / "out.ply")
        truncated_path.unlink()
    assert not list(tmp_path.iterdir())


def test_stale_npy_and_ptx_counts_are_rejected(tmp_path):
    buffer = io.BytesIO()
    np.save(buffer, make_sample_points())
    (tmp_path / "a.npy").write_bytes(buffer.getvalue().replace(b"(3,)", b"(2,)"))
    (tmp_path / "a.ptx").write_text(format_ptx_scan(["1 2 3 0.5"] * 2) + "1 2 3 0.5\n" + format_ptx_scan(["1 2 3 0.5"]))
    for name in ("a.npy", "a.ptx"):
        with pytest.raises(InputError, match=r"states 2 points.*, but it holds 3"):
            info(tmp_path / name)


@pytest.mark.slow
def test_corrupt_files_are_read_or_rejected(sample_paths, tmp_path):
    rng = np.random.default_rng(0)
    is_rejected = []
    for path in sample_paths * 25:
        (tmp_path / path.name).write_bytes(mutate_bytes(path.read_bytes(), rng))
        is_rejected.append(run_file_operations(tmp_path / path.name, rng.choice(WRITABLE_SUFFIXES)) is not None)
    assert any(is_rejected)
    assert not all(is_rejected)


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".e57", ".npy", ".csv", ".ptx", ".pts"])
def test_wrong_suffix_error_names_the_actual_format(sample_paths, tmp_path, suffix):
    path = shutil.copy(sample_paths[0].with_name("new.las"), tmp_path / f"a{suffix}")
    with pytest.raises(InputError, match="it looks like a LAS or LAZ file"):
        info(path)


@pytest.mark.slow
def test_importing_loads_no_format_library():
    code = "import sys, randla_ssl.formats; print({'tensorflow', 'laspy', 'polars', 'pyproj'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.slow
def test_real_files_have_the_expected_summary(real_data, capsys):
    rows = list(csv.DictReader((real_data / "formats/expected.tsv").read_text().splitlines(), delimiter="\t"))
    cloud_names = {path.name for path in find_clouds(real_data / "formats")} - {"expected.tsv"}
    assert {row["file"] for row in rows} == cloud_names
    for row in rows:
        main(["info", "--json", str(real_data / "formats" / row["file"])])
        summary = json.loads(capsys.readouterr().out)
        assert (summary["points"], summary["has_color"]) == (int(row["points"]), row["has_color"] == "yes"), row
        bounds = np.float64(f"{row['min_xyz']} {row['max_xyz']}".split())
        np.testing.assert_allclose(summary["min"] + summary["max"], bounds, rtol=0, atol=1e-6, err_msg=row["file"])


@pytest.mark.parametrize("suffix", WRITABLE_SUFFIXES)
@pytest.mark.slow
def test_real_files_are_unchanged_by_a_round_trip(real_data, tmp_path, suffix):
    for path in set(find_clouds(real_data / "formats")) - {real_data / "formats/expected.tsv"}:
        source = open_cloud(path)
        converted_path = tmp_path / f"converted{suffix}"
        restored_path = tmp_path / f"restored-{get_output_name(source)}"
        convert(path, converted_path, overwrite=True)
        convert(converted_path, restored_path, overwrite=True)
        original = read_finite_fields(source)
        copied = read_finite_fields(open_cloud(restored_path))
        for name, values in original.items():
            # Text stores a float32 as its shortest decimal, and LAS rounds coordinates.
            tolerance = {"rtol": 0, "atol": 1e-6} if name in "xyz" else {"rtol": 1e-7}
            np.testing.assert_allclose(copied[name], values, **tolerance, err_msg=f"{name} of {path.name}")
