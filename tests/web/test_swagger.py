"""Swagger UI's "Try it out", in Chromium."""

import json

import pytest
from playwright.sync_api import expect

from tests.service import ROOT


def try_out(page, name):
    operation = page.locator(f"#operations-models-{name}")
    operation.locator(".opblock-summary-control").click()
    operation.get_by_role("button", name="Try it out").click()
    return operation


def execute(operation):
    with operation.page.expect_response(lambda response: response.request.method == "POST"):
        operation.get_by_role("button", name="Execute").click()
    response = operation.locator(".live-responses-table tbody")
    expect(response.locator(".response-col_status")).to_have_text("200")
    return response


def shown_answer(operation):
    return json.loads(execute(operation).locator(".highlight-code pre").inner_text())


@pytest.mark.parametrize(
    ("name", "field"),
    [("simulate", "dataset"), ("fit", "coefficients"), ("predict", "predictions")],
)
def test_the_example_runs_as_it_stands(visit, server, name, field):
    with visit(server, "/docs") as page:
        assert shown_answer(try_out(page, name))[field]


def test_an_upload_needs_only_a_file_and_a_formula(visit, server):
    with visit(server, "/docs") as page:
        operation = try_out(page, "fit")
        operation.get_by_label("Request content type").select_option("multipart/form-data")
        operation.locator("[type=file]").set_input_files(ROOT / "tests/data/lecture.csv")
        operation.locator("[data-property-name=formula] input[type=text]").fill("y ~ x")
        slope = shown_answer(operation)["coefficients"][1]
        assert slope["estimate"] == pytest.approx(0.550235)


def test_a_picture_is_shown(visit, server):
    with visit(server, "/docs") as page:
        operation = try_out(page, "fit")
        operation.locator(".response-control-media-type select").first.select_option("image/png")
        expect(execute(operation).locator("img")).to_have_js_property("naturalWidth", 1280)
