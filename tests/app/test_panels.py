"""The classes, the reviews and the export, in a browser."""

import numpy as np
import pytest

from tests.app.scenes import BUILDING, GROUND, HOUSE_TOP, TREE, VILLAGE, read_session_codes

pytestmark = pytest.mark.slow


def list_answers(driver):
    return [marker["code"] for marker in driver.client.wait_for_status()["markers"]]


def read_review_title(driver):
    return driver.tab.get_by_label("Review").locator("strong").inner_text()


def test_classes_are_picked_renamed_validated_and_shown_as_text(driver):
    driver.press_button("Add a class", "10 rail")
    driver.submit_class("pipe", "256")
    assert "does not fit" in driver.read_alert()
    driver.submit_class("pipe", "6")
    assert "already belongs to the class 'building'" in driver.read_alert()
    name = "<b>oak</b> & <img src=x>"
    driver.submit_class(name)
    assert driver.get_button(name).inner_text().split("\n") == ["W", name, "code 64 · 0"]
    assert driver.tab.locator("b, img").count() == 0

    driver.press_button("Edit building")
    driver.tab.get_by_label("Name", exact=True).fill("roof")
    driver.press_button("Save")
    codes = {info["name"]: info["code"] for info in driver.client.wait_for_status()["classes"]}
    assert (codes["rail"], codes[name], codes["roof"]) == (10, 64, BUILDING)


def test_removing_a_class_asks_first(driver):
    driver.press_keys("9")
    driver.click_position(HOUSE_TOP)
    driver.press_button("Edit water", "Remove…")
    assert "This deletes its 1 stroke" in driver.tab.get_by_role("dialog").inner_text()
    driver.press_button("Cancel")
    assert list_answers(driver) == [9]
    driver.remove_class("water")
    assert list_answers(driver) == []
    driver.press_button("Undo")
    assert list_answers(driver) == [9]


def test_export_button_shows_whether_the_file_is_current(driver):
    driver.press_keys("f", "9")
    driver.click_position(HOUSE_TOP)
    driver.tab.get_by_role("button", name="Export").click()
    driver.get_button("Exported").wait_for()
    driver.click_position(np.add(HOUSE_TOP, (2, 0, 0)))
    assert driver.get_button("Exported").count() == 0
    assert driver.get_button("Export changes").count() == 1
    driver.press_button("Undo")
    assert driver.get_button("Exported").count() == 1


def test_suggestions_go_back_skip_and_undo(driver):
    driver.press_button("water")
    driver.open_panel("Quality")
    driver.press_button("Suggest points")
    review = driver.client.wait_for_status()["review"]
    driver.click_position(review["points"][0] - driver.origin)
    assert (list_answers(driver), read_review_title(driver)) == ([], "Suggestion 1 of 15")

    driver.press_button("ground")
    assert (list_answers(driver), read_review_title(driver)) == ([GROUND], "Suggestion 2 of 15")
    driver.press_button("Back")
    driver.press_button("Skip")
    assert (list_answers(driver), read_review_title(driver)) == ([], "Suggestion 2 of 15")

    driver.press_keys("5")
    (marker,) = driver.client.wait_for_status()["markers"]
    assert (marker["code"], marker["xyz"]) == (TREE, review["points"][1])
    driver.press_button("Undo")
    assert (list_answers(driver), read_review_title(driver)) == ([], "Suggestion 2 of 15")
    canvas = driver.tab.get_by_label("Point cloud").bounding_box()
    center = (canvas["x"] + canvas["width"] / 2, canvas["y"] + canvas["height"] / 2)
    np.testing.assert_allclose(driver.project_points([review["points"][1] - driver.origin])[0], center, atol=1)


def test_check_estimates_each_class_without_teaching(driver, page):
    original_codes = read_session_codes(page)
    driver.open_panel("Quality")
    driver.press_button("Check a sample")
    assert driver.tab.get_by_label("Color by").input_value() == "height"
    points = driver.client.wait_for_status()["review"]["points"]
    indices = [np.linalg.norm(VILLAGE.xyz + driver.origin - point, axis=1).argmin() for point in points]
    driver.press_keys(str(VILLAGE.true_codes[indices[0]]))
    for position, index in enumerate(indices[1:], 1):
        driver.client.run_command("answer", index=position, code=int(VILLAGE.true_codes[index]))
    driver.press_button("Done")
    np.testing.assert_array_equal(read_session_codes(page), original_codes)

    driver.open_panel("Quality")
    for name, code in [("ground", GROUND), ("high vegetation", TREE)]:
        correct_count = sum(original_codes[index] == code == VILLAGE.true_codes[index] for index in indices)
        cell = driver.tab.get_by_role("row").filter(has_text=name).get_by_role("cell").nth(1)
        assert cell.get_attribute("title") == f"{correct_count} of 5 checked points"
    with driver.tab.context.expect_page() as new_tab:
        driver.tab.get_by_role("link", name="Open the report").click()
    assert "57 to 100% (5 of 5)" in new_tab.value.get_by_role("row").filter(has_text="2 ground").inner_text()
    new_tab.value.close()
