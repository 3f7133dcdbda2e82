"""The page at /, in Chromium: the main path, and what holds for the whole page."""

from functools import partial

import pytest
from playwright.sync_api import expect
from pydantic import SecretStr

from leastwise.main import create_app
from tests.service import Client, in_process
from tests.web.user import (
    LECTURE,
    csv,
    expect_estimate,
    expect_plot,
    load,
    needs_curl,
    pick,
    predict,
    press,
    row_of,
    run_curl,
)

KEEP_PICTURE = """() => {
    const addressOf = URL.createObjectURL;
    URL.createObjectURL = blob => addressOf(window.picture = blob);
}"""


def test_from_a_file_to_a_prediction(visit, server):
    with visit(server) as page, Client(server) as api:
        with page.expect_file_chooser() as chooser:
            press(page, "Choose a file")
        chooser.value.set_files(LECTURE)
        expect(page.get_by_text("lecture.csv has 100 rows and 2 columns.")).to_be_visible()
        press(page, "Fit")
        expect(page.locator("#summary")).to_be_in_viewport(ratio=1)
        cells = ["0.5502", "0.05103", "0.4490 to 0.6515", "10.8", "< 0.0001", "> 99.9%"]
        expect(row_of(page, "x")).to_have_text(cells)
        expect(page.locator("#summary")).to_contain_text("R²0.543")
        for title in ("Fit", "Residuals", "Histogram", "Q-Q", "Leverage", "Coefficients"):
            page.get_by_role("radio", name=title).check()
            expect_plot(page, title)
        with page.expect_download() as download:
            press(page, "Download the model")
        found = api.call("/predict", model=download.value.path().read_text(), X=[9])["predictions"]
        predict(page, x="9")
        mean, new = (
            f"{found[f'{kind}_low'][0]:.3f} to {found[f'{kind}_high'][0]:.3f}"
            for kind in ("conf", "pred")
        )
        expect(page.locator("#prediction dd")).to_have_text([f"{found['fit'][0]:.3f}", mean, new])
        expect(page.locator("#predict-warnings")).to_contain_text("outside its fitted range")


def test_by_keyboard_on_a_phone(visit, server):
    def tab_to(selector):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"Tab never reaches {selector}")

    with visit(server, size=(340, 700)) as page:
        tab_to("#simulate")
        page.keyboard.press("Enter")
        expect(page.locator("#model-title")).to_be_focused()
        expect(page.get_by_label("soil as predictor")).to_be_checked()
        tab_to("[name=predictor][value=soil]")
        page.keyboard.press("Space")
        expect(page.locator("#formula")).to_have_value("growth ~ sunlight")
        tab_to("#formula")
        page.keyboard.press("Enter")
        expect(page.locator("#result-title")).to_be_focused()
        tab_to("[name=plot]")
        page.keyboard.press("ArrowRight")
        expect_plot(page, "Residuals")
        tab_to("[name=sunlight]")
        page.keyboard.type("5\n")
        expect(page.locator("#prediction")).to_contain_text("Predicted growth")
        assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_long_names_wrap_and_the_theme_is_the_system_s(visit, server):
    name = "a_very_long_name_" * 5
    with visit(server, size=(380, 700)) as page:
        page.emulate_media(color_scheme="dark")
        load(page, csv(**{name: [1, 2, 3, 4], "y": [2, 5, 5, 9]}))
        press(page, "Fit")
        expect_plot(page, "Fit")
        expect(row_of(page, name).first).to_be_in_viewport(ratio=1)
        heading = page.locator("#coefficients").get_by_role("rowheader", name=name)
        assert heading.evaluate("cell => cell.scrollWidth <= cell.clientWidth")
        assert page.evaluate("document.documentElement.scrollWidth") == 380
        paper = "getComputedStyle(document.querySelector('section')).backgroundColor"
        assert max(map(int, page.evaluate(paper)[4:-1].split(","))) < 60
        page.emulate_media(color_scheme="light")
        assert page.evaluate(paper) == "rgb(255, 255, 255)"


def test_fit_may_be_pressed_before_the_formula_has_come(visit, server):
    with visit(server) as page:
        page.route("**/formula", lambda _: None)
        with page.expect_request("**/formula"):
            load(page, LECTURE.read_bytes())
        press(page, "Fit")
        expect(page.locator("#formula")).to_be_empty()
        page.unroute("**/formula")  # which lets the held request go
        expect_estimate(page, "x", "0.5502")


def test_a_plot_that_failed_can_be_tried_again(visit, server):
    with visit(server, refusals=[502]) as page:
        load(page, LECTURE.read_bytes())
        press(page, "Fit")
        expect_plot(page, "Fit")
        page.route("**/fit", lambda route: route.fulfill(status=502), times=1)
        page.get_by_role("radio", name="Q-Q").check()
        expect(page.locator("#plot-status")).to_contain_text("status 502")
        expect(page.locator("#plot")).to_be_hidden()
        press(page, "Try again")
        expect_plot(page, "Q-Q")
        expect(page.locator("#plot-status")).to_be_empty()


@needs_curl
def test_the_command_for_a_simulated_table_reads_that_table(visit, server, tmp_path):
    with visit(server) as page:
        press(page, "Simulate a table")
        press(page, "Fit")
        with page.expect_download() as download:
            press(page, "Download the table")
        name = download.value.suggested_filename
        download.value.save_as(tmp_path / name)
        expect(page.locator("#takeaway-hint")).to_contain_text(f"Download the table as {name}")
        slope = run_curl(page.locator("#takeaway").inner_text(), tmp_path)["coefficients"][1]
        expect_estimate(page, "sunlight", f"{slope['estimate']:.3f}")
        press(page, "Simulate a table")
        expect(page.locator("#table-size")).not_to_contain_text(name)


@needs_curl
def test_odd_names_stay_text_and_the_copied_command_runs(visit, server, tmp_path):
    name = "<img src=x> it's `$(touch made)`"
    file = tmp_path / "-a \"b\";c,'$(touch made)'.csv"
    file.write_text(f"{name},y\n1,2\n2,5\n3,5\n4,9\n")
    with visit(server) as page:
        page.locator("#file").set_input_files(file)
        press(page, "Fit")
        expect_estimate(page, name, "2.100")
        expect(page.locator("#new-values label span")).to_have_text(name)
        press(page, "Copy as curl")
        expect(page.locator("#copied")).to_have_text("Copied.")
        command = page.evaluate("navigator.clipboard.readText()")
    slope = run_curl(command, tmp_path)["coefficients"][1]
    assert (slope["term"], slope["estimate"]) == (name, pytest.approx(2.1))
    assert list(tmp_path.iterdir()) == [file]


def test_a_slow_upload_shows_its_progress(visit, server):
    with visit(server) as page:
        link = {"offline": False, "latency": 0, "downloadThroughput": -1}
        session = page.context.new_cdp_session(page)
        throttle = partial(session.send, "Network.emulateNetworkConditions")
        throttle(link | {"uploadThroughput": 3e4})
        file = {"name": "big.csv", "mimeType": "text/csv", "buffer": b"x,y\n" + b"1,2\n" * 300_000}
        page.locator("#file").set_input_files(file)
        expect(page.locator("#source-status")).to_contain_text("Uploading")
        throttle(link | {"uploadThroughput": -1})
        session.detach()
        expect(page.locator("#table-size")).to_contain_text("300,000 rows")
        expect(page.locator("#source-status")).to_be_empty()


@needs_curl
def test_the_key_is_asked_for_and_kept_only_in_memory(visit, configure):
    configure(api_key=SecretStr("sésame"))
    with in_process(create_app(), lifespan="off") as url, visit(url, refusals=[401]) as page:
        page.locator("#file").set_input_files(LECTURE)
        press(page, "Cancel")
        expect(page.locator("#source-status")).to_contain_text("needs an API key")
        page.locator("#file").set_input_files(LECTURE)
        page.locator("#key").fill("wrong")
        press(page, "Continue")
        expect(page.get_by_text("refused that key")).to_be_visible()
        page.locator("#key").fill("sésame")
        press(page, "Continue")
        expect_estimate(page, "x", "0.5502")
        assert "sésame" not in page.content()
        assert page.url == f"{url}/"
        assert page.context.storage_state(indexed_db=True) == {"cookies": [], "origins": []}
        assert page.evaluate("sessionStorage.length") == 0
        command = page.locator("#takeaway").inner_text()
        assert run_curl(command, LECTURE.parent, LEASTWISE_API_KEY="sésame")["summary"]["n"] == 100


def test_a_key_that_is_entered_later_is_in_the_command(visit, server):
    with visit(server, refusals=[401]) as page:
        load(page, LECTURE.read_bytes())
        expect_estimate(page, "x", "0.5502")
        expect(page.locator("#takeaway")).not_to_contain_text("Authorization")
        page.route("**/predict", lambda route: route.fulfill(status=401), times=1)
        predict(page, x="1")
        page.locator("#key").fill("sesame")
        press(page, "Continue")
        expect(page.locator("#takeaway")).to_contain_text("Bearer $LEASTWISE_API_KEY")


def test_the_formula_stays_while_the_service_is_down(visit, server):
    with visit(server, refusals=[502]) as page:
        load(page, csv(x=[1, 2, 3, 4], z=[1, 0, 0, 2], y=[2, 5, 5, 9]))
        pick(page, "y", "x")
        expect_estimate(page, "x", "2.100")
        page.route("**/formula", lambda route: route.fulfill(status=502), times=1)
        page.get_by_label("z as predictor").check()
        expect(page.locator("#fit-status")).to_contain_text("status 502")
        expect(page.locator("#formula")).to_have_value("y ~ x")
        expect(page.locator("#stale")).to_contain_text("Out of date")
        press(page, "Try again")
        expect(page.locator("#fitted-formula")).to_have_text("y ~ x + z")


def test_a_wide_screen_has_the_result_beside_the_model(visit, server):
    with visit(server, size=(1400, 900)) as page:
        press(page, "Simulate a table")
        expect(page.locator("#coefficients")).to_be_in_viewport(ratio=1)
        page.get_by_label("soil as predictor").uncheck()
        expect(page.locator("#coefficients tbody th")).to_have_text(["(Intercept)", "sunlight"])
        expect(page.locator("#coefficients")).to_be_in_viewport(ratio=1)
        page.locator("#copy").scroll_into_view_if_needed()
        expect(page.locator("#formula")).to_be_in_viewport(ratio=1)


def test_a_phone_names_every_category_and_redraws_when_it_is_turned(visit, server):
    def width():
        return page.locator("#plot").evaluate("image => image.naturalWidth")

    names = ["Control (no dose)", "Low dose (5 mg)", "Mid dose (10 mg)", "High (20 mg)", "Placebo"]
    with visit(server, size=(360, 740)) as page:
        page.evaluate(KEEP_PICTURE)
        load(page, csv(arm=names * 2, y=[1, 2, 3, 4, 5, 2, 4, 3, 6, 5]))
        expect_plot(page, "Fit")
        picture, upright = page.evaluate("window.picture.text()"), width()
        assert [name for name in names if f">{name}<" not in picture] == []
        page.set_viewport_size({"width": 740, "height": 360})
        expect(page.locator("#plot")).not_to_have_js_property("naturalWidth", upright)
        expect_plot(page, "Fit")
        assert width() > 1.8 * upright


def test_the_policy_allows_nothing_inline_or_foreign(api):
    policy = api.get("/").headers["content-security-policy"]
    assert policy.startswith("default-src 'none'")
    sources = {source for rule in policy.split(";") for source in rule.split()[1:]}
    assert sources == {"'none'", "'self'", "'script'", "blob:"}


def test_a_browser_asks_whether_a_script_has_changed(api):
    assert api.get("/static/main.js").headers["cache-control"] == "no-cache"
