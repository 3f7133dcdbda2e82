"""What is added to FastAPI's OpenAPI document: the forms of each body, answer and refusal.

Client generators skip a body type that they do not know, and type an answer as the union of all
its forms. So `content` lists what they can use, and `x-more-content` the rest, for Swagger UI.
"""

from typing import Any

import orjson

from . import examples, media
from .endpoint import Endpoint
from .exchange import Envelope, respond
from .fields.rows import FileRequest
from .forms import field_schemas, option_syntaxes
from .replies import ProblemDocument

Schema = dict[str, Any]

_BINARY = {"type": "string", "format": "binary"}
_MAIN_FIELDS = ("model", "models", "formula", "formulas", "data", "X", "x", "y")
_SCALARS = ("string", "number", "integer", "boolean")
_FILE_BODY = (
    "A file (such as CSV, Excel or Parquet) goes in a form with its options, or as the whole"
    " body with them in the query, as `text/csv` or `application/octet-stream`. Its first bytes"
    " tell its format."
)
_FILE_PART = "The table: CSV, TSV, a workbook, Parquet, Arrow, Stata, SPSS or SAS."
_JSON_TEXT = " As JSON text."
_REFUSALS = {
    400: "The body cannot be read.",
    401: "The API key is missing or wrong.",
    406: "`Accept` names no type that the endpoint gives.",
    408: "The body stopped arriving.",
    413: "The body is too large.",
    415: "The body's type is not one that the endpoint takes.",
    422: "The request is readable, but wrong or over a limit.",
    500: "A fault of ours, or the process that did the work was killed.",
    503: "The service is at capacity, or has no worker. Try again after `Retry-After` seconds.",
}


def tidied(document: Schema) -> Schema:
    """FastAPI's document, changed in place to suit readers and client generators."""
    for schema in document["components"]["schemas"].values():
        if schema["title"].endswith("Request"):
            schema["properties"] = _in_reading_order(schema["properties"])
        for field in schema["properties"].values():
            field.pop("title", None)  # A generator would name a class after each title.
            _move_default(field)
    return document


def _in_reading_order(fields: Schema) -> Schema:
    """The fields, with the main ones first, and last those for reading a file or for a picture."""

    def is_rare(name: str) -> bool:
        return name in FileRequest.model_fields or "picture" in fields[name]["description"]

    main_names = [name for name in _MAIN_FIELDS if name in fields]
    return {name: fields[name] for name in [*main_names, *sorted(fields, key=is_rare)]}


def _move_default(field: Schema) -> None:
    """Moves a default into the description, or TypeScript would demand it and a form send it."""
    default = field.pop("default", None)
    if default is not None:
        field["description"] += f" Default `{orjson.dumps(default).decode()}`."


def refusals(*statuses: int) -> dict[int | str, Schema]:
    content = {media.PROBLEM: {"schema": {"$ref": "#/components/schemas/ProblemDocument"}}}
    return {status: {"description": _REFUSALS[status], "content": content} for status in statuses}


def responses(endpoint: Endpoint[Any, Any]) -> dict[int | str, Schema]:
    """The endpoint's answers and refusals, by status."""
    views = {
        view: {"schema": {"type": "string"} if view.startswith("text/") else _BINARY}
        for view in endpoint.views
    }
    any_refusal = {"description": "Any other refusal.", "model": ProblemDocument}
    result: Schema = {"description": "The result."}
    if views:
        result["description"] += f" `Accept` may ask for it as `{'`, `'.join(views)}`."
        result["x-more-content"] = views
    return {200: result, **refusals(*_REFUSALS), "default": any_refusal}


def request_forms(endpoint: Endpoint[Any, Any]) -> Schema:
    """The endpoint's bodies and query parameters, with examples."""
    shown = orjson.loads(_with_models(endpoint.examples))
    content: Schema = {}
    operation: Schema = {"requestBody": {"required": True, "content": content}}
    if endpoint.takes_json:
        content[media.JSON] = {"examples": {title: {"value": shown[title]} for title in shown}}
    if endpoint.takes_files:
        options = _text_options(endpoint.request)
        content[media.FORM] = _form(options, next(iter(shown.values()), {}))
        content[media.BYTES] = {"schema": _BINARY}
        csv = {"schema": {"type": "string"}, "example": examples.CSV}
        operation["requestBody"] |= {"description": _FILE_BODY, "x-more-content": {media.CSV: csv}}
        operation["parameters"] = [_parameter(name, schema) for name, schema in options.items()]
    return operation


def _with_models(value: Any) -> bytes:
    """A value as JSON, with a model string in place of each `Fitted`."""

    def model(fitted: examples.Fitted) -> Any:
        return orjson.loads(respond(Envelope("/fit"), _with_models(fitted.request)).body)["model"]

    return orjson.dumps(value, model, orjson.OPT_PASSTHROUGH_DATACLASS)


def _text_options(request: type[FileRequest]) -> Schema:
    """The schemas of the options as they are written beside a file, in a query or a form."""
    options, syntaxes = {}, option_syntaxes(request)
    for name, field in _in_reading_order(field_schemas(request)).items():
        if name in request.json_only:
            continue
        choices = field.get("anyOf", [field])
        text_choices = [choice for choice in choices if choice.get("type") == "string"]
        schema, description = (text_choices or choices)[0], field["description"]
        if syntaxes[name] in ("json", "vectors") and schema.get("type") not in _SCALARS:
            schema, description = {"type": "string"}, description + _JSON_TEXT
        options[name] = schema | {"description": description, "default": field.get("default")}
        options[name].pop("title", None)
        _move_default(options[name])
    return options


def _form(options: Schema, example_request: examples.Example) -> Schema:
    """The description of a multipart form that has a file and these options."""
    properties: Schema = {"file": _BINARY | {"description": _FILE_PART}}
    encoding: Schema = {}
    for name, schema in options.items():
        # Without an example, Swagger UI fills a field with a placeholder and sends it.
        example = example_request.get(name, [] if schema["type"] == "array" else "")
        if schema["type"] == "string" and not isinstance(example, str):
            example = orjson.dumps(example).decode()
        properties[name] = schema | {"example": example}
        # Swagger UI would join the items of any list with commas, even of one in JSON text.
        if schema["type"] == "array":
            encoding[name] = {"explode": True}
        elif _JSON_TEXT in schema["description"]:
            encoding[name] = {"contentType": media.JSON}
    schema = {
        "type": "object",
        "properties": properties,
        "required": ["file"],
        "additionalProperties": False,
    }
    return {"schema": schema, "encoding": encoding}


def _parameter(name: str, schema: Schema) -> Schema:
    plain = {key: value for key, value in schema.items() if key != "description"}
    return {"name": name, "in": "query", "description": schema["description"], "schema": plain}
