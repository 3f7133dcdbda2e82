import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 60_000
# To draw a plot of every fit would take most of the time, so none is until a test looks.
HOLD_PLOTS = """() => {
    const {setRequestHeader, send} = XMLHttpRequest.prototype;
    window.plots = {areHeld: true};
    XMLHttpRequest.prototype.setRequestHeader = function (name, value) {
        if (plots.areHeld && value === "image/svg+xml") {
            this.send = body => plots.sendLast = () => send.call(this, body);
        }
        setRequestHeader.call(this, name, value);
    };
}"""
# The screen follows from the state, so to restore that is a cheap reload.
OFFER_RESTART = """async () => {
    const {state, update} = await import("./static/state.js");
    const first = structuredClone(state);
    window.restart = () => {
        window.plots = {areHeld: true};
        update({...structuredClone(first), plotWidth: state.plotWidth});
        for (const details of document.querySelectorAll("details")) details.open = false;
        return true;
    };
}"""

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="package")
def shared_tab():
    """One for all the tests, since a new tab costs more than most of them do."""
    with sync_playwright() as playwright:
        installed = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
        path = next(filter(None, installed), playwright.chromium.executable_path)
        if not Path(path).exists():
            pytest.skip("There is no Chromium. Install it, or run `playwright install chromium`.")
        no_gpu = ["--disable-gpu", "--disable-software-rasterizer"]  # to emulate one is slow
        browser = playwright.chromium.launch(executable_path=path, args=no_gpu)
        context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
        context.set_default_timeout(PATIENCE_MS)
        yield context.new_page()


@pytest.fixture
def visit(shared_tab):
    """Opens a page that must ask nothing of another origin, and log no error."""
    page, addresses, errors = shared_tab, [], []
    listeners = {
        "request": lambda request: addresses.append(request.url),
        "pageerror": lambda error: errors.append(str(error)),
        "console": lambda entry: entry.type == "error" and errors.append(entry.text),
    }

    @contextmanager
    def opened(origin, path="/", refusals=(), size=(1280, 720), *, may_restart=False):
        """Chromium logs each refusal as an error, so a test lists the statuses that it expects."""
        page.set_viewport_size({"width": size[0], "height": size[1]})
        for event, listener in listeners.items():
            page.on(event, listener)
        try:
            if not (may_restart and page.evaluate("window.restart?.()")):
                page.goto(origin + path)
                page.evaluate(HOLD_PLOTS)
                if may_restart:
                    page.evaluate(OFFER_RESTART)
            yield page
        finally:
            page.unroute_all()
            for event, listener in listeners.items():
                page.remove_listener(event, listener)
        own = (f"{origin}/", f"blob:{origin}/", "data:")
        assert [address for address in addresses if not address.startswith(own)] == []
        assert [
            error
            for error in errors
            if not any(f"responded with a status of {status}" in error for status in refusals)
        ] == []

    return opened
