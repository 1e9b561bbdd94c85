"""Opening a session, projects of tiles, and the export."""

import sqlite3
import subprocess
import sys

import numpy as np
import pytest

import randla_ssl
from benchmarks.labeling_client import RefusalError
from randla_ssl import InputError
from randla_ssl.app.index import point_index
from randla_ssl.app.opening import open_page
from randla_ssl.app.options import SessionOptions
from randla_ssl.formats import read_clicks
from tests.app.client import ApiClient
from tests.app.scenes import (
    BUILDING,
    HOUSE_TOP,
    ORIGIN,
    TREE,
    VILLAGE,
    WATER,
    read_las_codes,
    read_session_codes,
    write_village,
)
from tests.samples import TINY_SETTINGS

pytestmark = pytest.mark.slow


@pytest.fixture
def scan_path(tmp_path):
    return write_village(tmp_path / "scan.las")


def test_command_starts_without_tensorflow():
    program = "import sys, randla_ssl.commands.label; sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_page_opens_with_the_classes_of_classify(page):
    (expected_codes,) = randla_ssl.predict("airborne", page.session.index.files[0].source.path)
    predicted_mask = VILLAGE.file_codes == 1
    assert np.mean((read_session_codes(page) == expected_codes)[predicted_mask]) > 0.999


def test_second_page_on_the_same_directory_is_rejected(page):
    with pytest.raises(InputError, match="another labeling page"):
        open_page(page.session.index.files[0].source.path, port=0).__enter__()


def test_file_that_the_page_did_not_write_is_not_replaced(scan_path, tmp_path):
    output_path = tmp_path / "out.las"
    with pytest.raises(InputError, match="is the input"):
        open_page(scan_path, port=0, output_path=scan_path).__enter__()
    with open_page(scan_path, port=0, output_path=output_path) as page:
        client = ApiClient(page.url)
        client.export_files()
        output_path.write_text("edited elsewhere")
        with pytest.raises(RefusalError, match="already exists"):
            client.run_command("export")
    with pytest.raises(InputError, match="already exists"):
        open_page(scan_path, port=0, output_path=output_path).__enter__()
    assert output_path.read_text() == "edited elsewhere"


def test_export_is_current_only_at_its_own_path_and_a_changed_default_output_is_kept(scan_path, tmp_path):
    with open_page(scan_path, port=0) as page:
        ApiClient(page.url).export_files()
    default_path = page.session.exporter.destination
    with open_page(scan_path, SessionOptions(reclassify="all"), port=0) as page:
        assert page.session.exporter.exported_edit_id is None
    with open_page(scan_path, port=0, output_path=tmp_path / "out.las") as page:
        client = ApiClient(page.url)
        client.draw_sphere("fix", WATER, HOUSE_TOP, 1)
        client.export_files()
    with open_page(scan_path, port=0, output_path=tmp_path / "out.las") as page:
        assert page.session.exporter.exported_edit_id == page.session.state.last_edit_id
    with open_page(scan_path, port=0) as page:
        assert page.session.exporter.exported_edit_id is None
    default_path.write_text("edited elsewhere")
    with pytest.raises(InputError, match="already exists"):
        open_page(scan_path, port=0).__enter__()


def test_edit_is_accepted_if_only_the_clicks_file_cannot_be_written(scan_path):
    with open_page(scan_path, port=0) as page:
        client = ApiClient(page.url)
        # Startup imports an existing clicks file, so the path is blocked only afterwards.
        client.wait_for_status()
        page.session.directory.clicks_path.mkdir()
        client.draw_sphere("teach_everywhere", WATER, HOUSE_TOP, 1)
        assert page.session.state.labels


def test_default_output_does_not_replace_its_input(tmp_path):
    (tmp_path / "classified").mkdir()
    write_village(tmp_path / "classified" / "tile.las")
    with pytest.raises(InputError, match="is the input"):
        open_page(tmp_path / "classified", port=0, directory_path=tmp_path).__enter__()


def test_column_of_names_gets_the_name_that_a_class_has_at_each_export(tmp_path):
    path = tmp_path / "scan.csv"
    names = np.where(VILLAGE.pond, "water", "ground")
    rows = [f"{x},{y},{z},{name}\n" for (x, y, z), name in zip(VILLAGE.xyz, names, strict=True)]
    path.write_text("".join(["x,y,z,label\n", *rows]))
    with open_page(path, port=0) as page:
        client = ApiClient(page.url)
        client.run_command("add_class", name="shed", code="70")
        client.draw_sphere("fix", 70, HOUSE_TOP, 1, origin=0)
        client.export_files()
        client.run_command("update_class", code=70, name="barn", color="#112233", key="")
        client.export_files()
    _, *lines = page.session.exporter.destination.read_text().splitlines()
    assert {line.split(",")[3] for line in lines} == {"ground", "water", "barn"}


def test_edits_are_not_applied_to_a_changed_scan(scan_path, tmp_path):
    with open_page(scan_path, port=0) as page:
        ApiClient(page.url).draw_sphere("fix", WATER, HOUSE_TOP, 1)
    write_village(scan_path, mask=np.arange(len(VILLAGE.xyz))[::-1])
    with pytest.raises(InputError, match="another point order"), open_page(scan_path, port=0) as page:
        page.serve_forever()
    write_village(scan_path, mask=slice(100))
    with pytest.raises(InputError, match="has 100 points, and had 12,000"):
        open_page(scan_path, port=0).__enter__()


def test_log_of_a_later_release_or_a_damaged_one_is_rejected(scan_path, tmp_path):
    log_path = tmp_path / "scan-labeling" / "edits.sqlite"
    log_path.parent.mkdir()
    connection = sqlite3.connect(log_path)
    connection.execute("PRAGMA user_version = 2")
    connection.close()
    with pytest.raises(InputError, match="format 2 needs a newer randla-ssl"):
        open_page(scan_path, port=0).__enter__()
    log_path.write_text("not a database" * 20)
    with pytest.raises(InputError, match=r"edits\.sqlite: cannot be read"):
        open_page(scan_path, port=0).__enter__()


def test_changed_class_flags_apply_to_an_existing_directory(scan_path):
    with open_page(scan_path, port=0) as page:
        ApiClient(page.url).draw_sphere("fix", WATER, HOUSE_TOP, 1)
        assert (read_session_codes(page)[VILLAGE.missed_roof] == TREE).all()
    options = SessionOptions(keep_classes=frozenset([WATER]), reclassify=frozenset([TREE]))
    with open_page(scan_path, options, port=0) as page:
        codes = read_session_codes(page)
    assert np.mean(codes[VILLAGE.missed_roof] == BUILDING) > 0.8
    np.testing.assert_array_equal(codes == WATER, VILLAGE.pond | (np.linalg.norm(VILLAGE.xyz - HOUSE_TOP, axis=1) <= 1))


def test_tiles_are_edited_across_their_borders_and_exported(page, tmp_path, monkeypatch):
    # The larger tile is split into two blocks.
    monkeypatch.setattr(point_index, "MAX_BLOCK_POINTS", 5000)
    west_mask = VILLAGE.xyz[:, 0] < 10
    (tmp_path / "tiles").mkdir()
    write_village(tmp_path / "tiles" / "east.laz", mask=~west_mask)
    write_village(tmp_path / "tiles" / "west.LAS", mask=west_mask)
    with open_page(tmp_path / "tiles", port=0, output_path=tmp_path / "out") as tiled_page:
        client = ApiClient(tiled_page.url)
        client.draw_sphere("fix", 17, HOUSE_TOP, 3)
        client.export_files()
        assert len(tiled_page.session.index.blocks) == 3
    codes = np.empty(len(west_mask), int)
    codes[~west_mask] = read_las_codes(tmp_path / "out" / "east.laz")
    codes[west_mask] = read_las_codes(tmp_path / "out" / "west.LAS")
    fixed_mask = np.linalg.norm(VILLAGE.xyz - HOUSE_TOP, axis=1) <= 3
    np.testing.assert_array_equal(codes == 17, fixed_mask)
    # Each block sees its neighbors, so the tiling hardly changes the prediction.
    assert np.mean((codes == read_session_codes(page))[~fixed_mask]) > 0.995
    assert (tmp_path / "tiles-labeling" / "edits.sqlite").exists()


def test_teaching_everywhere_reaches_distant_points_until_they_are_locked(page, client):
    original_codes = read_session_codes(page)
    client.run_command("add_class", name="oak")
    client.draw_sphere("lock", None, (30, 21, 9), 2.5)
    for center in VILLAGE.xyz[VILLAGE.trees & (VILLAGE.xyz[:, 0] < 20)][:3]:
        client.draw_sphere("teach_everywhere", 64, center, 2.5)
    client.run_command("remove_class", code=TREE)
    codes = read_session_codes(page)
    assert np.mean(codes[VILLAGE.trees] == 64) > 0.9
    assert np.mean((codes == original_codes)[~VILLAGE.trees & ~VILLAGE.missed_roof]) > 0.98
    assert TREE not in codes

    clicks = read_clicks(page.session.directory.clicks_path)
    assert set(clicks.labels) == {"oak"}
    assert all((np.abs(VILLAGE.xyz[VILLAGE.trees] + ORIGIN - xyz).max(axis=1) < 1e-6).any() for xyz in clicks.xyz)


def test_locked_class_is_unchanged_by_later_learning(page, client):
    original_codes = read_session_codes(page)
    client.run_command("lock_class", code=BUILDING, is_locked=True)
    client.run_command("use_file_classes", kept_codes=[], is_learning=False)
    client.draw_sphere("teach_everywhere", TREE, (10, 30, 9), 3)
    np.testing.assert_array_equal(read_session_codes(page) == BUILDING, original_codes == BUILDING)
    client.run_command("lock_class", code=BUILDING, is_locked=False)
    assert np.mean(read_session_codes(page)[VILLAGE.missed_roof] == BUILDING) > 0.8


def test_invalid_requests_are_refused_and_change_nothing(client):
    requests = [
        ("stroke", {"action": "fix", "code": 99, "shape": {"type": "point", "node_id": 0, "offset": 0}}),
        ("stroke", {"action": "fix", "code": 2, "shape": {"type": "point", "node_id": 99, "offset": 0}}),
        ("stroke", {"action": "fix", "code": 2, "shape": {"type": "marker", "edit_id": 0}}),
        ("stroke", {"action": "fix", "code": 2, "shape": {"type": "brush", "spheres": [[0, 0, 0, 1]]}}),
        ("stroke", {"action": "fix", "code": 2, "shape": {"type": "brush", "spheres": [[0, 0, 0, float("nan")]]}}),
        ("update_class", {"code": 2, "name": "soil", "color": "red", "key": ""}),
        ("lock_class", {"code": 2, "is_locked": False}),
        ("answer", {"index": 0, "code": 2}),
        ("withdraw_answer", {}),
        ("save_model", {}),
        ("set_class", {}),
    ]
    for command_type, arguments in requests:
        with pytest.raises(RefusalError):
            client.run_command(command_type, **arguments)
    assert client.wait_for_status()["undo"] is None


def test_saved_model_is_a_run_that_predicts(scan_path):
    with open_page(scan_path, SessionOptions(training_options={"set": TINY_SETTINGS}), port=0) as page:
        client = ApiClient(page.url)
        client.draw_sphere("teach_nearby", BUILDING, HOUSE_TOP, 2)
        client.draw_sphere("teach_nearby", 2, (20, 18, 0), 2)
        shown_codes = read_session_codes(page)
        client.run_command("save_model")
        status = client.wait_for_status()
        assert (status["error"], status["has_saved_model"]) == ("", True)
        assert b"<html" in client.send_request("model-report")
    assert page.session.directory.run.read_classifier_manifest().class_names == {2: "ground", BUILDING: "building"}
    with open_page(scan_path, port=0) as page:
        np.testing.assert_array_equal(read_session_codes(page), shown_codes)
