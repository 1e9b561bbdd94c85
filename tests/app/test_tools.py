"""The view and each tool, in a browser."""

import numpy as np
import pytest

from tests.app.scenes import (
    BUILDING,
    GROUND,
    HOUSE_TOP,
    MISSED_ROOF_TOP,
    OPEN_GROUND,
    TREE,
    TREE_TOPS,
    VILLAGE,
    WATER,
    read_las_codes,
    read_session_codes,
)

pytestmark = pytest.mark.slow

BRIDGE = 17


def compute_rectangle_mask(low, high):
    return ((VILLAGE.xyz[:, :2] > low) & (VILLAGE.xyz[:, :2] < high)).all(axis=1)


def test_airborne_scan_opens_classified_and_each_coloring_differs(driver, page):
    codes = read_session_codes(page)
    predicted_mask = VILLAGE.file_codes == 1
    assert np.mean((codes == VILLAGE.true_codes)[predicted_mask]) > 0.9
    red, green, blue = driver.read_color(HOUSE_TOP)
    assert red > 1.5 * max(green, blue)
    assert driver.tab.get_by_role("button", name="unclassified", exact=True).count() == 1
    assert f"code 6 · {np.count_nonzero(codes == BUILDING):,}" in driver.get_button("building").inner_text()

    colors = [(red, green, blue)]
    for name in ("Height", "Intensity", "File's classes", "Confidence", "Last change"):
        driver.select_coloring(name)
        colors.append(tuple(driver.read_color(HOUSE_TOP)))
    assert len(set(colors)) == len(colors)

    driver.tab.mouse.move(*driver.project_points([HOUSE_TOP])[0])
    x, y, z = map(float, driver.tab.locator(".coordinates").inner_text().split()[1::2])
    np.testing.assert_allclose((x, y, z) - driver.origin, HOUSE_TOP, atol=0.7)
    scale_bar = driver.tab.locator(".scale-bar")
    length = float(scale_bar.inner_text().removesuffix(" m"))
    start, end = driver.project_points([(0, 0, 0), (length, 0, 0)])
    assert scale_bar.bounding_box()["width"] == pytest.approx(end[0] - start[0], abs=1)


def test_camera_keeps_the_point_under_the_pointer(driver):
    driver.press_button("3D")
    (start_pixel,) = driver.project_points([HOUSE_TOP])
    pixel = np.add(start_pixel, (40, -30))
    driver.drag_through_pixels([start_pixel, pixel], button="right")
    np.testing.assert_allclose(driver.project_points([HOUSE_TOP])[0], pixel, atol=3)
    other_pixels = [driver.project_points([OPEN_GROUND])[0]]
    driver.tab.mouse.move(*pixel)
    driver.tab.mouse.wheel(0, -200)
    driver.tab.wait_for_function("() => !labelingPage.isIdle()", polling="raf")
    driver.wait_until_idle()
    other_pixels.append(driver.project_points([OPEN_GROUND])[0])
    driver.drag_through_pixels([pixel, np.add(pixel, (60, 10))])
    other_pixels.append(driver.project_points([OPEN_GROUND])[0])
    np.testing.assert_allclose(driver.project_points([HOUSE_TOP])[0], pixel, atol=8)
    assert np.linalg.norm(np.diff(other_pixels, axis=0), axis=1).min() > 15
    assert driver.client.wait_for_status()["undo"] is None


def test_lasso_fixes_exactly_its_points_in_the_export_including_undrawn_ones(driver, page):
    expected_codes = read_session_codes(page)
    driver.open_panel("Display")
    driver.tab.get_by_label("Point budget").fill("0")
    driver.press_keys("l", "f", "0")
    assert driver.tab.evaluate("labelingPage.getDrawnPointCount()") < len(expected_codes) / 4
    # The corners lie on whole pixels, so that the browser's rounding does not move them.
    corners = driver.project_points([(24, 5, 0), (36, 5, 0), (36, 15, 0), (24, 15, 0)]).round()
    pixels = driver.project_points(VILLAGE.xyz)
    inside_mask = ((pixels > corners.min(axis=0)) & (pixels < corners.max(axis=0))).all(axis=1)
    driver.drag_through_pixels(corners)
    driver.press_button("Export" if driver.get_button("Export").count() else "Export changes")

    assert inside_mask[VILLAGE.missed_roof].all()
    expected_codes[inside_mask] = BRIDGE
    np.testing.assert_array_equal(read_las_codes(page.session.exporter.destination), expected_codes)


def test_brush_paints_the_surface_under_it_and_erase_reverts(driver, page):
    original_codes = read_session_codes(page)
    driver.press_keys("b", "f", "0", "[", "[")
    stroke = [(7, 10, 8), (10, 10, 8), (13, 10, 8)]
    driver.drag_through(stroke)
    painted_mask = read_session_codes(page) != original_codes
    assert painted_mask[compute_rectangle_mask((7.5, 9.7), (12.5, 10.3))].all()
    assert not painted_mask[~compute_rectangle_mask((5, 8), (15, 12))].any()

    driver.press_keys("e")
    driver.drag_through(stroke)
    np.testing.assert_array_equal(read_session_codes(page), original_codes)


def test_superpoint_tool_selects_one_surface(driver, page):
    driver.press_keys("s", "f", "0")
    driver.click_position((10, 8, 7))
    selected_mask = read_session_codes(page) == BRIDGE
    assert selected_mask[compute_rectangle_mask((5.5, 6.5), (14.5, 9.5))].sum() > 30
    assert not selected_mask[~VILLAGE.house].any()


def test_tools_reach_only_the_slab_and_the_visible_classes(driver, page):
    original_codes = read_session_codes(page)
    driver.press_keys("x")
    driver.drag_through([(1, 29, 0), (39, 29, 0)])
    driver.press_keys("ArrowUp", "f", "0")
    driver.press_button("Hide ground")
    driver.drag_through([(2, 31, -3), (20, 31, -3), (20, 31, 14), (2, 31, 14)])

    # The slab is 2 m thick, and has stepped once. Its ends snap to points, which moves it a little.
    changed_mask = read_session_codes(page) != original_codes
    assert changed_mask[VILLAGE.trees & compute_rectangle_mask((3, 30.6), (19, 31.4)) & (original_codes == TREE)].all()
    assert not changed_mask[~compute_rectangle_mask((1, 29.4), (21, 32.6)) | (original_codes == GROUND)].any()
    assert changed_mask.sum() > 30


def test_locked_region_and_class_do_not_change(driver, page):
    original_codes = read_session_codes(page)
    driver.press_button("Lasso", "Lock")
    driver.draw_rectangle((3, 24), (17, 36))
    driver.press_button("Lock building", "Fix", "water")
    driver.draw_rectangle((2, 3), (18, 37))
    codes = read_session_codes(page)
    protected_mask = compute_rectangle_mask((3.3, 24.3), (16.7, 35.7)) | (original_codes == BUILDING)
    np.testing.assert_array_equal(codes[protected_mask], original_codes[protected_mask])
    assert (codes[compute_rectangle_mask((3, 16), (17, 23))] == WATER).all()

    driver.press_button("building")
    driver.draw_rectangle((20, 3), (24, 8))
    assert "'building' is locked" in driver.read_alert()

    driver.press_button("Unlock")
    driver.draw_rectangle((2, 23), (18, 37))
    driver.press_button("Fix", "water")
    driver.draw_rectangle((2, 23), (18, 37))
    assert (read_session_codes(page)[compute_rectangle_mask((3, 24), (17, 36))] == WATER).all()


def test_click_on_a_marker_changes_its_class(driver, page):
    driver.press_button("3D", "building")
    driver.click_position(TREE_TOPS[1])
    (marker,) = driver.client.wait_for_status()["markers"]
    pixel_offsets = [(0, 0), (4, 0), (-4, 3), (0, -5), (3, 3), (-5, 0)]
    for pixel_offset, code in zip(pixel_offsets, [2, 3, 4, 9, 2, 6], strict=True):
        driver.tab.keyboard.press(str(code))
        driver.click_position(marker["xyz"] - driver.origin, pixel_offset)
        (new_marker,) = driver.client.wait_for_status()["markers"]
        assert (new_marker["xyz"], new_marker["code"]) == (marker["xyz"], code)

    driver.press_keys("e")
    driver.click_position(marker["xyz"] - driver.origin)
    assert driver.client.wait_for_status()["markers"] == []
    assert not page.session.directory.clicks_path.exists()

    # Seen from the front, the nearer ground hides this marker, so a click there is a new one.
    driver.client.draw_sphere("teach_nearby", WATER, OPEN_GROUND, 0.5)
    driver.press_button("Front", "Teach nearby")
    driver.click_position(OPEN_GROUND)
    assert [marker["code"] for marker in driver.client.wait_for_status()["markers"]] == [WATER, BUILDING]


def test_click_on_a_missed_roof_is_a_local_fix_that_can_be_seen(driver, page):
    original_codes = read_session_codes(page)
    driver.press_keys("6")
    driver.click_position((30, 8, 6))
    codes = read_session_codes(page)
    changed_mask = codes != original_codes
    assert np.mean(codes[VILLAGE.missed_roof] == BUILDING) > 0.9
    # One of the trees is within the radius of the correction.
    assert not changed_mask[~VILLAGE.missed_roof].any()

    driver.press_button(f"{changed_mask.sum():,} points changed")
    red, _, blue = driver.read_color(np.add(MISSED_ROOF_TOP, (2, 2, -1)))
    assert red > 2 * blue
    red, _, blue = driver.read_color(HOUSE_TOP)
    assert red <= blue

    driver.press_keys("Control+z")
    np.testing.assert_array_equal(read_session_codes(page), original_codes)


def test_two_tabs_stay_in_step(driver, page, open_tab):
    other_driver = open_tab(page.url)
    original_color = other_driver.read_color(HOUSE_TOP)
    driver.press_keys("l", "f", "9")
    driver.draw_rectangle((4, 5), (16, 15))
    other_driver.wait_until_idle()
    red, _, blue = other_driver.read_color(HOUSE_TOP)
    assert blue > 2 * red

    other_driver.press_button("Undo")
    driver.wait_until_idle()
    assert driver.get_button("Redo").is_enabled()
    np.testing.assert_array_equal(other_driver.read_color(HOUSE_TOP), original_color)
