"""The page at /, in Chromium."""

import json
import os
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from tests.service import ROOT, Client, running_server

LECTURE = ROOT / "tests/data/lecture.csv"
needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="There is no curl.")

expect.set_options(timeout=20_000)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def paste(page, text):
    page.get_by_text("Type or paste a table").click()
    page.locator("#pasted").fill(text)
    press(page, "Use this table")


def fit(page, formula):
    page.locator("#formula").fill(formula)
    press(page, "Fit")


def row_of(page, term):
    return page.locator("#coefficients tr").filter(has=page.get_by_title(term, exact=True))


def expect_plot(page, title):
    expect(page.get_by_alt_text(f"{title} plot of")).to_be_visible()
    page.locator("#plot").evaluate("image => image.decode()")


def beside(page, control):
    return page.locator(f"{control}[aria-invalid] + [role=alert]")


def run_curl(command, folder, **variables):
    variables = os.environ | {"no_proxy": "*"} | variables
    done = subprocess.run(["sh", "-c", command], cwd=folder, env=variables, capture_output=True)
    return json.loads(done.stdout)


def test_from_a_file_to_a_prediction(visit, server):
    with visit(server) as page, Client(server) as api:
        with page.expect_file_chooser() as chooser:
            press(page, "Choose a file")
        chooser.value.set_files(LECTURE)
        expect(page.get_by_text("lecture.csv has 100 rows and 2 columns.")).to_be_visible()
        press(page, "Fit")
        cells = ["0.5502", "0.05103", "0.4490 to 0.6515", "10.8", "< 0.0001"]
        expect(row_of(page, "x").locator("td")).to_have_text(cells)
        expect(page.locator("#summary")).to_contain_text("R²0.543")
        for title in ("Fit", "Residuals", "Histogram", "Q-Q", "Leverage", "Coefficients"):
            page.get_by_role("radio", name=title).check()
            expect_plot(page, title)
        with page.expect_download() as download:
            press(page, "Download the model")
        found = api.call("/predict", model=download.value.path().read_text(), X=[9])["predictions"]
        page.locator("#new-values input").fill("9")
        press(page, "Predict")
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

    with visit(server, viewport={"width": 340, "height": 700}) as page:
        tab_to("#simulate")
        page.keyboard.press("Enter")
        expect(page.locator("#model-title")).to_be_focused()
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


@pytest.mark.parametrize(
    "script",
    [
        """data.items.add(new File([text], "table.csv"));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer: data, bubbles: true}));""",
        """data.setData("text", text);
        document.body.dispatchEvent(
            new ClipboardEvent("paste", {clipboardData: data, bubbles: true}));""",
    ],
    ids=["drop", "paste"],
)
def test_a_table_is_taken_anywhere_on_the_page(visit, server, script):
    text = "day\tid\tarm\ty\n" + "".join(
        f"2024-01-0{day}\t{day % 4}\t{'ab'[day % 2]}\t{day**2}\n" for day in range(1, 8)
    )
    with visit(server) as page:
        page.evaluate(f"text => {{ const data = new DataTransfer(); {script} }}", text)
        kinds = page.locator("#columns td:nth-child(4)")
        expect(kinds).to_have_text(["date", "numeric", "category", "numeric"])
        fit(page, "y ~ . - id")
        expect(page.locator("#new-values input")).to_have_count(2)
        page.locator("[name=day]").fill("2024-01-04")
        page.locator("[name=arm]").fill("a")
        press(page, "Predict")
        expect(page.locator("#prediction dd").first).to_have_text("18.67")


def test_each_error_stands_beside_its_cause(visit, server):
    with visit(server, refusals=[422]) as page:
        paste(page, "x\tarm\ty\n1,200\ta\t2\n2,400\tb\t4\n3,600\ta\t6\n4,800\tb\t8\n")
        expect(page.locator("#columns")).to_contain_text("unreadable")
        fit(page, "y ~ x")
        expect(beside(page, "[name=decimal]")).to_be_visible()
        page.locator("[name=decimal]").select_option(",")
        expect(page.locator("#columns")).to_contain_text("1.2, 2.4")
        fit(page, "y ~ xx")
        expect(beside(page, "#formula")).to_contain_text("Did you mean 'x'?")
        fit(page, "y ~ x + arm")
        expect(page.locator("#fit-warnings li")).to_have_count(1)
        expect(page.locator("[aria-invalid]")).to_have_count(0)
        expect_plot(page, "Fit")
        page.get_by_role("radio", name="Q-Q").check()
        expect(page.locator("#plot-status")).to_contain_text("The fit is perfect")
        expect(page.locator("#plot")).to_be_hidden()
        page.locator("[name=x]").fill("2")
        page.locator("[name=arm]").fill("c")
        press(page, "Predict")
        expect(beside(page, "[name=arm]")).to_contain_text("not one of the levels")


@needs_curl
def test_odd_names_stay_text_and_the_copied_command_runs(visit, server, tmp_path):
    name = "<img src=x> it's `$(touch made)`"
    file = tmp_path / "-a \"b\";c,'$(touch made)'.csv"
    file.write_text(f"{name},y\n1,2\n2,5\n3,5\n4,9\n")
    with visit(server, permissions=["clipboard-read", "clipboard-write"]) as page:
        page.locator("#file").set_input_files(file)
        press(page, "Fit")
        expect(row_of(page, name)).to_contain_text("2.100")
        expect(page.locator("#new-values label")).to_have_text(name)
        press(page, "Copy as curl")
        expect(page.locator("#copied")).to_have_text("Copied.")
        command = page.evaluate("navigator.clipboard.readText()")
    slope = run_curl(command, tmp_path)["coefficients"][1]
    assert (slope["term"], slope["estimate"]) == (name, pytest.approx(2.1))
    assert list(tmp_path.iterdir()) == [file]


def test_a_slow_upload_shows_its_progress(visit, server):
    with visit(server) as page:
        link = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 5e5}
        page.context.new_cdp_session(page).send("Network.emulateNetworkConditions", link)
        file = {"name": "big.csv", "mimeType": "text/csv", "buffer": b"x,y\n" + b"1,2\n" * 300_000}
        page.locator("#file").set_input_files(file)
        expect(page.locator("#source-status")).to_contain_text("Uploading")
        expect(page.locator("#table-size")).to_contain_text("300,000 rows")
        expect(page.locator("#source-status")).to_be_empty()


@needs_curl
def test_the_key_is_asked_for_and_kept_only_in_memory(visit):
    with running_server(api_key="sésame") as (url, _, _), visit(url, refusals=[401]) as page:
        page.locator("#file").set_input_files(LECTURE)
        press(page, "Cancel")
        expect(page.locator("#source-status")).to_contain_text("needs an API key")
        page.locator("#file").set_input_files(LECTURE)
        page.locator("#key").fill("wrong")
        press(page, "Continue")
        expect(page.get_by_text("refused that key")).to_be_visible()
        page.locator("#key").fill("sésame")
        press(page, "Continue")
        press(page, "Fit")
        expect_plot(page, "Fit")
        assert "sésame" not in page.content()
        assert page.url == f"{url}/"
        assert page.context.storage_state(indexed_db=True) == {"cookies": [], "origins": []}
        assert page.evaluate("sessionStorage.length") == 0
        command = page.locator("#curl").inner_text()
        assert run_curl(command, LECTURE.parent, LEASTWISE_API_KEY="sésame")["summary"]["n"] == 100


def test_the_policy_allows_nothing_inline_or_foreign(api):
    policy = api.get("/").headers["content-security-policy"]
    assert policy.startswith("default-src 'none'")
    sources = {source for rule in policy.split(";") for source in rule.split()[1:]}
    assert sources == {"'none'", "'self'", "'script'", "blob:"}
