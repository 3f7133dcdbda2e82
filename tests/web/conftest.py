import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 60_000

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="package")
def window():
    """One for all the tests, since a new window costs more than most of them do."""
    with sync_playwright() as playwright:
        installed = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
        path = next(filter(None, installed), playwright.chromium.executable_path)
        if not Path(path).exists():
            pytest.skip("There is no Chromium. Install it, or run `playwright install chromium`.")
        no_gpu = ["--disable-gpu", "--disable-software-rasterizer"]  # to emulate one is slow
        browser = playwright.chromium.launch(executable_path=path, args=no_gpu)
        context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
        context.set_default_timeout(PATIENCE_MS)
        context.new_page()  # the window would close with its last tab
        yield context


@pytest.fixture
def visit(window):
    """Opens a tab that must ask nothing of another origin, and log no error."""

    @contextmanager
    def opened(origin, path="/", refusals=(), size=(1280, 720)):
        """Chromium logs each refusal as an error, so a test lists the statuses that it expects."""
        with window.new_page() as page:
            addresses, errors = [], []
            page.set_viewport_size({"width": size[0], "height": size[1]})
            page.on("request", lambda request: addresses.append(request.url))
            page.on("pageerror", lambda error: errors.append(str(error)))
            page.on("console", lambda entry: entry.type == "error" and errors.append(entry.text))
            page.goto(origin + path)
            yield page
        own = (f"{origin}/", f"blob:{origin}/", "data:")
        assert [address for address in addresses if not address.startswith(own)] == []
        assert [
            error
            for error in errors
            if not any(f"responded with a status of {status}" in error for status in refusals)
        ] == []

    return opened
