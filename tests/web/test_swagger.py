"""Swagger UI's "Try it out", in Chromium."""

import json
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from leastwise.api.catalog import ENDPOINTS
from tests.service import ROOT

JSON, FORM = "application/json", "multipart/form-data"


def try_out(page, name):
    operation = page.locator(f"#operations-models-{name}")
    operation.locator(".opblock-summary-control").click()
    operation.get_by_role("button", name="Try it out").click()
    return operation


def choose(operation, body_type):
    operation.get_by_label("Request content type").select_option(body_type)


def execute(operation):
    with operation.page.expect_response(lambda one: one.request.method == "POST") as sent:
        operation.locator(".execute").dispatch_event("click")
    assert sent.value.status == 200, (sent.value.url, sent.value.text())
    return sent.value


def field(operation, name):
    return operation.locator(f"[data-property-name={name}], [data-param-name={name}]")


def test_every_example_succeeds_in_every_body_type(visit, server, api):
    paths = api.get("/openapi.json").json()["paths"]
    with visit(server, "/docs", viewport={"width": 600, "height": 400}) as page:  # less to draw
        for path, endpoint in ENDPOINTS.items():
            operation = try_out(page, path[1:])
            choices = operation.get_by_label("Request content type").locator("option")
            body_types = choices.all_inner_texts()
            assert ({"text/csv", FORM} < {*body_types}) == endpoint.takes_files
            for body_type in reversed(body_types):  # so that JSON follows all the others
                choose(operation, body_type)
                if body_type != JSON:
                    assert execute(operation).request.headers["content-type"].startswith(body_type)
            content = paths[path]["post"]["requestBody"]["content"]
            for title, example in content.get(JSON, {}).get("examples", {}).items():
                operation.locator(".examples-select select").first.select_option(title)
                assert execute(operation).request.post_data_json == example["value"]
            operation.locator(".opblock-summary-control").click()


def test_each_option_shows_once_and_the_json_example_comes_first(visit, server):
    with visit(server, "/docs") as page:
        operation = try_out(page, "fit")
        editor = operation.locator("textarea")
        example = editor.input_value()
        assert editor.bounding_box()["y"] - operation.bounding_box()["y"] < 500
        for body_type in ("text/csv", FORM):
            choose(operation, body_type)
            expect(field(operation, "formula")).to_have_count(1)
            field(operation, "formula").locator("[type=text]").fill("mass ~ sex")
            page.wait_for_timeout(400)  # Swagger UI takes what was typed after 350 ms
            assert len(execute(operation).json()["coefficients"]) == 2
            expect(operation.locator(".live-responses-table")).to_be_in_viewport()
        operation.get_by_role("button", name="Reset").click()
        assert len(execute(operation).json()["coefficients"]) == 3
        choose(operation, JSON)
        expect(editor).to_have_value(example)
        expect(field(operation, "formula")).to_have_count(0)
        assert not urlsplit(execute(operation).url).query
        editor.fill("{}")
        operation.get_by_role("button", name="Reset").click()
        expect(editor).to_have_value(example)


def test_an_upload_of_ones_own_gives_its_answer_and_its_picture(visit, server):
    with visit(server, "/docs") as page:
        operation = try_out(page, "fit")
        choose(operation, FORM)
        operation.locator("[type=file]").set_input_files(ROOT / "tests/data/lecture.csv")
        for name, text in {"formula": "y ~ x", "lines": "[[2, 0.5]]"}.items():
            field(operation, name).locator("[type=text]").fill(text)
        page.wait_for_timeout(400)
        execute(operation)
        shown = operation.locator(".live-responses-table")
        slope = json.loads(shown.locator(".highlight-code pre").inner_text())["coefficients"][1]
        assert slope["estimate"] == pytest.approx(0.550235)
        operation.locator(".response-control-media-type select").first.select_option("image/png")
        execute(operation)
        expect(shown.locator("img")).to_have_js_property("naturalWidth", 1280)
