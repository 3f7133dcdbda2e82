"""What a user does on the page, and where they look."""

import json
import os
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from tests.service import ROOT

LECTURE = ROOT / "tests/data/lecture.csv"
needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="There is no curl.")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def offer(page, content, name="table.csv"):
    content = content.encode() if isinstance(content, str) else content
    page.locator("#file").set_input_files({"name": name, "mimeType": "text/csv", "buffer": content})


def load(page, content, name="table.csv"):
    offer(page, content, name)
    expect(page.locator("#table-size")).to_contain_text(name)
    expect(page.locator("#model-title")).to_be_focused()


def csv(**columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def pick(page, response, *predictors):
    page.get_by_label(f"{response} as response").check()
    for name in predictors:
        page.get_by_label(f"{name} as predictor").check()


def fit(page, formula):
    settle(page)  # or a guess may come into the box as it is being filled
    page.locator("#formula").fill(formula)
    page.keyboard.press("Enter")
    settle(page)


def settle(page):
    """Waits for the fit that follows a change."""
    page.locator("#answers[aria-busy=false]").wait_for(state="attached")


def predict(page, **values):
    for name, value in values.items():
        control = page.locator(f"#new-values [name={name}]")
        is_list = control.evaluate("control => control.tagName") == "SELECT"
        (control.select_option if is_list else control.fill)(value)
    press(page, "Predict")


def row_of(page, name, table="#coefficients"):
    heading = page.get_by_role("rowheader", name=name, exact=True)
    return page.locator(f"{table} tr").filter(has=heading).locator("td")


def expect_estimate(page, term, text):
    expect(row_of(page, term).first).to_have_text(text)


def expect_plot(page, title):
    page.evaluate("plots.sendLast?.(); window.plots = {areHeld: false}")
    expect(page.get_by_alt_text(f"{title} plot of")).to_be_visible()
    page.locator("#plot").evaluate("image => image.decode()")


def beside(page, control):
    return page.locator(f":has({control}[aria-invalid]) + [role=alert]")


def run_curl(command, folder, **variables):
    variables = os.environ | {"no_proxy": "*"} | variables
    done = subprocess.run(["sh", "-c", command], cwd=folder, env=variables, capture_output=True)
    return json.loads(done.stdout)
