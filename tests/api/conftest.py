import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.processes import require_executable

OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
]

expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def browser():
    chromium = require_executable("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS)


@pytest.fixture
def page(browser):
    context, errors = browser.new_context(permissions=["clipboard-read", "clipboard-write"]), []
    context.set_default_timeout(90_000)
    new_page = context.new_page()
    new_page.on("pageerror", lambda error: errors.append(error))
    yield new_page
    context.close()
    assert errors == []
