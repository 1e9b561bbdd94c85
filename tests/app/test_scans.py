"""Other scans and restarts, in a browser."""

import http.client
import subprocess
import sys
import threading

import numpy as np
import pytest

from randla_ssl.app.opening import open_page
from randla_ssl.simulation.rooms import CLASS_NAMES, generate_room
from tests.app.client import ApiClient
from tests.app.scenes import (
    BUILDING,
    GROUND,
    HOUSE_TOP,
    TREE,
    VILLAGE,
    WATER,
    read_las_codes,
    read_session_codes,
    write_village,
)
from tests.samples import get_xyz

pytestmark = pytest.mark.slow


def test_partly_classified_scan_is_shown_kept_and_learned_from(open_tab, tmp_path):
    # The ground is complete. Only half of one roof has a class, and it is one that the model does not know.
    roof_code = 64
    labeled_roof_mask = VILLAGE.house & (VILLAGE.xyz[:, 0] < 11)
    file_codes = np.select([VILLAGE.true_codes == GROUND, labeled_roof_mask], [GROUND, roof_code], 1)
    with open_page(write_village(tmp_path / "<b>part.las", file_codes), port=0) as page:
        driver = open_tab(page.url)
        assert driver.tab.get_by_role("heading", level=1).inner_text() == "<b>part.las"
        codes = read_session_codes(page)
        np.testing.assert_array_equal(codes[file_codes != 1], file_codes[file_codes != 1])
        np.testing.assert_array_equal(codes == GROUND, file_codes == GROUND)
        assert np.mean(codes[VILLAGE.missed_roof] == BUILDING) > 0.8
        driver.select_coloring("File's classes")
        red, _, blue = driver.read_color(np.add(HOUSE_TOP, (-2, 0, 0)))
        assert blue > 1.5 * red

        driver.tab.get_by_label("Learn from the kept classes").click()
        driver.remove_class("building")
        driver.press_button("Export")
        codes = read_las_codes(tmp_path / "<b>part-labeling" / "<b>part-classified.las")
        np.testing.assert_array_equal(codes, read_session_codes(page))
        np.testing.assert_array_equal(codes == GROUND, file_codes == GROUND)
        assert np.mean(codes[VILLAGE.house | VILLAGE.missed_roof] == roof_code) > 0.9
        assert np.mean(codes[VILLAGE.trees] == TREE) > 0.9


def test_room_is_learned_from_clicks_and_is_not_exported_with_one_class(open_tab, tmp_path):
    room = generate_room(0)[:15_000]
    xyz = get_xyz(room).astype(float)
    names = np.array([CLASS_NAMES[code] for code in room["label"]])
    room["label"] = 0
    np.save(tmp_path / "room.npy", room)
    with open_page(tmp_path / "room.npy", port=0) as page:
        driver = open_tab(page.url, origin=np.zeros(3))
        driver.press_button("Top")
        rng = np.random.default_rng(0)
        for name in ("floor", "wall", "ceiling"):
            driver.submit_class(name)
        codes = {info["name"]: info["code"] for info in driver.client.wait_for_status()["classes"]}
        # The room opens without its ceiling, so a click from above reaches the floor.
        driver.press_button("floor")
        floor_xyz = xyz[names == "floor"]
        furniture_xy = xyz[~np.isin(names, ["floor", "ceiling"]), :2]
        clearances = [np.linalg.norm(furniture_xy - point[:2], axis=1).min() for point in floor_xyz[:200]]
        driver.click_position(floor_xyz[np.argmax(clearances)])
        (marker,) = driver.client.wait_for_status()["markers"]
        assert marker["is_global"]
        assert marker["xyz"][2] < floor_xyz[:, 2].max() + 0.01
        for name, code in codes.items():
            for point in rng.choice(xyz[names == name], 3):
                driver.client.draw_sphere("teach_everywhere", code, point, 1e-6, origin=0)
        predicted_codes = read_session_codes(page)
        for name, code in codes.items():
            assert np.mean(predicted_codes[names == name] == code) > 0.8, name

        driver.remove_class("wall")
        driver.remove_class("ceiling")
        driver.press_button("Export")
        assert "Nothing was exported" in driver.read_alert()
        assert not page.session.exporter.destination.exists()


def test_killed_server_is_reported_and_loses_no_edit(open_tab, tmp_path):
    scan_path = write_village(tmp_path / "village.las")
    output_path = tmp_path / "out.laz"
    arguments = ["label", scan_path, "--out", output_path, "--port", "0"]
    with subprocess.Popen(
        [sys.executable, "-m", "randla_ssl", *arguments], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            driver = open_tab(process.stdout.readline().strip())
            driver.press_keys("6")
            driver.click_position((30, 8, 6))
            driver.press_button("Export")
            # The process is killed in the middle of a series of edits.
            confirmed_count = 0
            with pytest.raises((OSError, http.client.HTTPException)):
                for center in VILLAGE.xyz:
                    driver.client.draw_sphere("fix", WATER, center, 1e-4)
                    confirmed_count += 1
                    if confirmed_count == 3:
                        threading.Timer(0.05, process.kill).start()
        finally:
            process.kill()
    assert "The server has stopped" in driver.tab.get_by_role("dialog").inner_text()

    # The output exists, but the page wrote it, so the same command starts again.
    with open_page(scan_path, port=0, output_path=output_path) as page:
        driver = open_tab(page.url)
        assert (read_session_codes(page)[:confirmed_count] == WATER).all()
        assert driver.get_button("Export changes").count() == 1
        while driver.client.wait_for_status()["undo"] == "fix":
            driver.client.run_command("undo")
        exported_codes = read_las_codes(output_path)
        np.testing.assert_array_equal(read_session_codes(page), exported_codes)
        driver.press_button("Undo")
        assert (read_session_codes(page)[VILLAGE.missed_roof] == TREE).all()

    with open_page(scan_path, port=0, output_path=output_path) as page:
        client = ApiClient(page.url)
        assert client.run_command("redo")["export"]["state"] == "current"
        np.testing.assert_array_equal(read_session_codes(page), exported_codes)
