"""One server for the village and one browser, which the tests of a module share."""

import importlib

import pytest

from randla_ssl.app.opening import open_page
from randla_ssl.app.web.routes import STATIC_DIRECTORY
from tests.app.browser import CHROMIUM_FLAGS, CHROMIUM_PATH, PageDriver, require_browser
from tests.app.client import ApiClient
from tests.app.scenes import write_village


@pytest.fixture(scope="session", autouse=True)
def built_client():
    if not (STATIC_DIRECTORY / "index.html").exists():
        pytest.fail("the client is not built; run `pip install -e .`, or `npm run build` in randla_ssl/app/client")


@pytest.fixture(scope="module")
def shared_page(tmp_path_factory):
    with open_page(write_village(tmp_path_factory.mktemp("village") / "village.las"), port=0) as page:
        yield page


@pytest.fixture
def page(shared_page):
    """The server for the village, without any edit."""
    ApiClient(shared_page.url).undo_all_edits()
    return shared_page


@pytest.fixture
def client(page):
    return ApiClient(page.url)


@pytest.fixture(scope="module")
def browser_context():
    require_browser()
    with importlib.import_module("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=CHROMIUM_FLAGS)
        context = browser.new_context(viewport={"width": 800, "height": 600}, reduced_motion="reduce")
        context.set_default_timeout(60_000)
        yield context
        browser.close()


@pytest.fixture
def open_tab(browser_context):
    """A function that opens a URL in a new tab. The test fails if a script in the tab raises an error."""
    drivers = []

    def create_driver(url, **options):
        drivers.append(PageDriver(browser_context.new_page(), url, **options))
        return drivers[-1]

    yield create_driver
    for driver in drivers:
        driver.tab.close()
    assert [error for driver in drivers for error in driver.errors] == []


@pytest.fixture
def driver(page, open_tab):
    """A tab that shows the village from above."""
    driver = open_tab(page.url)
    driver.press_button("Top")
    return driver
