"""Operate the labeling page in headless Chromium, through mouse and keyboard events."""

import importlib.util
import io
import os
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.app.client import ApiClient
from tests.app.scenes import ORIGIN

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
IS_IDLE_SCRIPT = """revision => window.labelingPage?.isIdle() && labelingPage.getRevision() >= revision
    && labelingPage.getDrawnPointCount() > 0 && !document.querySelector("progress, .counting")"""
POLL_INTERVAL_MS = 50


def require_browser():
    """Skip the test without Chromium or Playwright; fail instead if RANDLA_SSL_REQUIRE_BROWSER is set."""
    if CHROMIUM_PATH and importlib.util.find_spec("playwright"):
        return
    if os.environ.get("RANDLA_SSL_REQUIRE_BROWSER"):
        pytest.fail("RANDLA_SSL_REQUIRE_BROWSER is set, but Chromium or Playwright is not installed")
    pytest.skip("needs Chromium and Playwright")


class PageDriver:
    """Operates a Playwright `tab` at `url`. Positions are relative to `origin`. Each action waits for its result."""

    def __init__(self, tab, url, origin=ORIGIN):
        self.tab = tab
        self.client = ApiClient(url)
        self.origin = origin
        self.errors = []
        tab.on("pageerror", lambda error: self.errors.append(str(error)))
        tab.on("console", lambda message: "THREE." in message.text and self.errors.append(message.text))
        self.client.wait_for_status()
        tab.goto(url)
        self.wait_until_idle()

    def wait_until_idle(self):
        self.tab.wait_for_function("() => window.labelingPage?.isIdle()", polling=POLL_INTERVAL_MS)
        revision = self.client.wait_for_status()["revision"]
        self.tab.wait_for_function(IS_IDLE_SCRIPT, arg=revision, polling=POLL_INTERVAL_MS)

    def get_button(self, name):
        return self.tab.get_by_role("button", name=name, exact=True)

    def press_button(self, *names):
        for name in names:
            self.get_button(name).click()
        self.wait_until_idle()

    def press_keys(self, *keys):
        for key in keys:
            self.tab.keyboard.press(key)
        self.wait_until_idle()

    def open_panel(self, name):
        self.tab.get_by_role("tab", name=name).click()

    def select_coloring(self, name):
        self.tab.get_by_label("Color by").select_option(label=name)
        self.wait_until_idle()

    def submit_class(self, name, code=""):
        if not self.tab.get_by_role("dialog").count():
            self.get_button("Add a class").click()
        self.tab.get_by_label("Name", exact=True).fill(name)
        self.tab.get_by_label("Code", exact=True).fill(code)
        self.press_button("Add")

    def remove_class(self, name):
        self.press_button(f"Edit {name}", "Remove…", "Remove the class")

    def read_alert(self):
        return self.tab.get_by_role("alert").inner_text()

    def project_points(self, positions):
        """Return the pixels (n, 2) in the tab of `positions` (n, 3)."""
        script = """points => {
            const { x, y } = document.querySelector("canvas").getBoundingClientRect();
            return points.map(labelingPage.projectPoint).map(pixel => [x + pixel[0], y + pixel[1]]);
        }"""
        return np.array(self.tab.evaluate(script, np.add(self.origin, positions).tolist()), float)

    def click_position(self, position, pixel_offset=(0, 0)):
        self.tab.mouse.click(*self.project_points([position])[0] + pixel_offset)
        self.wait_until_idle()

    def drag_through_pixels(self, pixels, **options):
        self.tab.mouse.move(*pixels[0])
        self.tab.mouse.down(**options)
        for pixel in pixels[1:]:
            self.tab.mouse.move(*pixel)
        self.tab.mouse.up(**options)
        self.wait_until_idle()

    def drag_through(self, positions):
        self.drag_through_pixels(self.project_points(positions))

    def draw_rectangle(self, low, high):
        """Drag around the rectangle between two corners (2,), in a view from above."""
        self.drag_through([(*low, 0), (high[0], low[1], 0), (*high, 0), (low[0], high[1], 0)])

    def read_color(self, position, radius=4):
        """Return the median RGB (3,) of the pixels around a position."""
        x, y = self.project_points([position])[0] - radius
        image = self.tab.screenshot(clip={"x": x, "y": y, "width": 2 * radius, "height": 2 * radius})
        return np.median(np.array(Image.open(io.BytesIO(image)).convert("RGB")).reshape(-1, 3), axis=0)
