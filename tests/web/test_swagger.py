"""Swagger UI's "Try it out", in Chromium."""

import json
import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from leastwise.api.catalog import ENDPOINTS
from tests.service import ROOT, Client

JSON, FORM = "application/json", "multipart/form-data"
BODY_TYPES = "[aria-label='Request content type']"


def try_out(page, name):
    operation = page.locator(f"#operations-models-{name}")
    operation.locator(".opblock-summary-control").dispatch_event("click")
    operation.locator(".try-out__btn", has_text="Try it out").dispatch_event("click")
    return operation


def choose(operation, body_type):
    operation.locator(BODY_TYPES).select_option(body_type)


def execute(operation):
    with operation.page.expect_response(lambda one: one.request.method == "POST") as sent:
        operation.locator(".execute").dispatch_event("click")
    assert sent.value.status == 200, (sent.value.url, sent.value.text())
    return sent.value


def field(operation, name):
    return operation.locator(f"[data-property-name={name}], [data-param-name={name}]")


def enter(operation, **texts):
    for name, text in texts.items():
        box = field(operation, name).locator("[type=text]")
        box.fill(text)
        box.blur()  # until then, Swagger UI waits for a pause in the typing


@pytest.fixture
def http(server):
    with Client(server) as client:
        yield client


def without_description(part):
    return {name: value for name, value in part.items() if name != "description"}


def test_every_example_succeeds_in_every_body_type(visit, server, http):
    # To draw the descriptions and the answers' schemas would take most of the time.
    document = http.get("/openapi.json").json(object_hook=without_description)
    paths = document["paths"]
    for path in ENDPOINTS:
        paths[path]["post"]["responses"] = {"200": {"content": {JSON: {}}}}
    schemas = document["components"]["schemas"]
    for name in [name for name in schemas if name.endswith("Answer")]:
        del schemas[name]
    with visit(server, size=(600, 400)) as page:
        page.route("**/openapi.json", lambda route: route.fulfill(json=document), times=1)
        page.goto(f"{server}/docs")
        page.add_style_tag(content=".responses-wrapper { display: none; }")
        for path, endpoint in ENDPOINTS.items():
            operation = try_out(page, path[1:])
            choices = operation.locator(f"{BODY_TYPES} option")
            body_types = choices.all_inner_texts()
            assert ({"text/csv", FORM} < {*body_types}) == endpoint.takes_files
            for body_type in reversed(body_types):  # so that JSON follows all the others
                choose(operation, body_type)
                if body_type != JSON:
                    assert execute(operation).request.headers["content-type"].startswith(body_type)
            content = paths[path]["post"]["requestBody"]["content"]
            examples = content.get(JSON, {}).get("examples", {})
            for title, example in examples.items():
                if title == next(iter(examples)) or path == "/fit":
                    operation.locator(".examples-select select").first.select_option(title)
                    assert execute(operation).request.post_data_json == example["value"]
                else:  # Swagger UI sends JSON as it stands, and is slow to draw.
                    http.call(path, **example["value"])
            operation.locator(".opblock-summary-control").dispatch_event("click")


def test_the_body_types_stay_apart_and_a_chosen_file_stays_chosen(visit, server):
    with visit(server, "/docs") as page:
        operation = try_out(page, "fit")
        check_each_option_shows_once_and_json_comes_first(operation)
        check_an_upload_gives_its_answer_and_its_picture(operation)


def check_each_option_shows_once_and_json_comes_first(operation):
    editor = operation.locator("textarea")
    example = editor.input_value()
    assert editor.bounding_box()["y"] - operation.bounding_box()["y"] < 500
    for body_type in ("text/csv", FORM):
        choose(operation, body_type)
        expect(field(operation, "formula")).to_have_count(1)
        enter(operation, formula="mass ~ sex")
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


def check_an_upload_gives_its_answer_and_its_picture(operation):
    choose(operation, FORM)
    operation.locator("[type=file]").set_input_files(ROOT / "tests/data/lecture.csv")
    enter(operation, formula="y ~ x", lines="[[2, 0.5]]")
    for _ in ("collapse", "reopen"):
        operation.locator(".opblock-summary-control").click()
    expect(operation.locator("[type=file]")).to_have_value(re.compile(r"lecture\.csv$"))
    execute(operation)
    shown = operation.locator(".live-responses-table")
    slope = json.loads(shown.locator(".highlight-code pre").inner_text())["coefficients"][1]
    assert slope["estimate"] == pytest.approx(0.550235)
    operation.locator(".response-control-media-type select").first.select_option("image/png")
    execute(operation)
    expect(shown.locator("img")).to_have_js_property("naturalWidth", 1280)
    operation.get_by_role("button", name="Reset").click()
    expect(operation.locator("[type=file]")).to_have_value(re.compile(r"penguins\.csv$"))
