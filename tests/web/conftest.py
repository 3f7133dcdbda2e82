import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        installed = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
        path = next(filter(None, installed), playwright.chromium.executable_path)
        if not Path(path).exists():
            pytest.skip("There is no Chromium. Install it, or run `playwright install chromium`.")
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Opens a page that must ask nothing of another origin, and log no error."""

    @contextmanager
    def opened(origin, path="/", refusals=(), **options):
        """Chromium logs each refusal as an error, so a test lists the statuses that it expects."""
        with browser.new_context(**options) as context:
            page, addresses, errors = context.new_page(), [], []
            page.set_default_timeout(20_000)
            context.on("request", lambda request: addresses.append(request.url))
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
