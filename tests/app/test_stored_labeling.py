"""Labeling directories from earlier releases must stay usable. Never regenerate the files in `tests/stored`."""

import json
import shutil
from pathlib import Path

import laspy
import numpy as np
import pytest
from scipy.spatial import KDTree

import randla_ssl
from randla_ssl import InputError
from randla_ssl.app.opening import open_page
from randla_ssl.app.options import SessionOptions
from randla_ssl.formats import read_clicks
from tests.app.client import ApiClient
from tests.app.scenes import read_las_codes, read_session_codes
from tests.samples import write_clicks_table

pytestmark = pytest.mark.slow

STORED_DIRECTORY = Path(__file__).parents[1] / "stored" / "format-1"
STORED_CLASSES = [("ground", 2), ("oak", 64), ("building", 6), ("wire", 14), ("pond", 65)]
STORED_CLICK_CODES = np.repeat([2, 64, 6], 5)
RECLASSIFY_ALL = SessionOptions(reclassify="all")


@pytest.fixture
def labeling_directory(tmp_path):
    return shutil.copytree(STORED_DIRECTORY / "scan-labeling", tmp_path / "scan-labeling")


@pytest.fixture
def scan_path(tmp_path):
    return shutil.copy(STORED_DIRECTORY / "scan.laz", tmp_path)


def read_file_contents(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def list_classes(status):
    return [(info["name"], info["code"]) for info in status["classes"]]


def test_directory_of_release_0_1_opens_with_its_classes_clicks_and_model(labeling_directory, scan_path):
    stored_contents = read_file_contents(labeling_directory)
    stored_xyz = read_clicks(labeling_directory / "clicks.csv").xyz
    scan = laspy.read(scan_path)
    ground_truth = np.where(scan.classification == 5, 64, scan.classification)
    _, click_indices = KDTree(scan.xyz).query(stored_xyz)
    (expected_codes,) = randla_ssl.predict(labeling_directory / "run", scan_path, reclassify="all")
    expected_codes = np.array(expected_codes)
    expected_codes[click_indices] = STORED_CLICK_CODES

    with open_page(scan_path, RECLASSIFY_ALL, port=0) as page:
        client = ApiClient(page.url)
        status = client.wait_for_status()
        assert list_classes(status) == [*STORED_CLASSES, ("high vegetation", 5)]
        assert [marker["code"] for marker in status["markers"]] == STORED_CLICK_CODES.tolist()
        np.testing.assert_allclose([marker["xyz"] for marker in status["markers"]], stored_xyz, rtol=0, atol=1e-6)
        client.export_files()
        # The page holds probabilities as bytes, which may decide a near tie differently.
        assert np.mean(read_las_codes(page.session.exporter.destination) == expected_codes) > 0.998
        assert stored_contents.items() <= read_file_contents(labeling_directory).items()

        new_index = np.setdiff1d(np.flatnonzero(ground_truth == 6), click_indices)[0]
        client.draw_sphere("teach_everywhere", 6, scan.xyz[new_index], 1e-6, origin=0)
        codes = read_session_codes(page)
        assert np.mean(codes == ground_truth) > 0.9

    assert (labeling_directory / "imported-clicks.csv").read_bytes() == stored_contents[Path("clicks.csv")]
    assert read_clicks(labeling_directory / "clicks.csv").labels == ["ground"] * 5 + ["oak"] * 5 + ["building"] * 6
    shutil.rmtree(labeling_directory / "run")
    with open_page(scan_path, RECLASSIFY_ALL, port=0) as page:
        np.testing.assert_array_equal(read_session_codes(page), codes)


def test_directory_with_a_format_2_run_learns_its_untrained_clicks(labeling_directory, scan_path):
    shutil.rmtree(labeling_directory / "run")
    shutil.copytree(STORED_DIRECTORY.with_name("format-2") / "clicked", labeling_directory / "run")
    scan = laspy.read(scan_path)
    corner_xyz = scan.xyz[np.argsort(np.array(scan.x) - scan.y)[-8:]]
    with (labeling_directory / "clicks.csv").open("a") as file:
        file.writelines(f"{x},{y},{z},Pond\n" for x, y, z in corner_xyz)
    with open_page(scan_path, RECLASSIFY_ALL, port=0) as page:
        assert list_classes(ApiClient(page.url).wait_for_status())[:5] == STORED_CLASSES
        assert np.count_nonzero(read_session_codes(page) == 65) > len(corner_xyz)


def test_synonyms_in_a_clicks_file_are_one_class(scan_path, tmp_path):
    directory = tmp_path / "scan-labeling"
    directory.mkdir()
    labels = ["ground", "wire", "power line", "oak"]
    (directory / "classes.json").write_text(json.dumps(labels))
    write_clicks_table(directory / "clicks.csv", laspy.read(scan_path).xyz[:4], labels)
    with open_page(scan_path, port=0) as page:
        status = ApiClient(page.url).wait_for_status()
    assert list_classes(status)[:3] == [("ground", 2), ("wire", 14), ("oak", 64)]
    assert [marker["code"] for marker in status["markers"]] == [2, 14, 14, 64]


def test_click_far_from_the_scan_is_reported_and_nothing_is_lost(labeling_directory, scan_path):
    clicks_path = write_clicks_table(labeling_directory / "clicks.csv", np.array([[1.0, 2, 3]]), ["oak"])
    contents = clicks_path.read_bytes()
    with (
        pytest.raises(InputError, match=r"line 2 is .* m from the nearest point"),
        open_page(scan_path, port=0) as page,
    ):
        page.serve_forever()
    assert clicks_path.read_bytes() == contents


def test_edit_log_of_format_1_replays_and_redoes(scan_path, tmp_path):
    """The stored log has every type of edit, and ends with an undone stroke."""
    shutil.copytree(STORED_DIRECTORY.with_name("edit-log-1"), tmp_path / "scan-labeling")
    xyz = laspy.read(scan_path).xyz
    with open_page(scan_path, port=0) as page:
        client = ApiClient(page.url)
        status = client.wait_for_status()
        assert list_classes(status) == [("ground", 2), ("high vegetation", 5), ("building", 6), ("old oak", 64)]
        assert [info["code"] for info in status["classes"] if info["is_locked"]] == [6]
        assert [marker["code"] for marker in status["markers"]] == [64, 2, 5]
        assert (status["review"], status["redo"]) == (None, "fix")
        fixed_mask = np.linalg.norm(xyz - (600_010, 6_400_018, 100.5), axis=1) <= 1.5
        assert fixed_mask.any()
        assert (read_session_codes(page)[fixed_mask] == 64).all()
        client.run_command("redo")
        assert (read_session_codes(page)[fixed_mask] == 5).all()
