"""What each route adds to its OpenAPI operation: the forms of its body, answer and refusals."""

from typing import Any

import orjson

from . import examples, media
from .endpoint import Endpoint
from .fields.rows import FileRequest
from .forms import field_schemas, option_shapes
from .replies import ProblemDocument

Schema = dict[str, Any]

_BINARY = {"type": "string", "format": "binary"}
_SCALARS = ("string", "number", "integer", "boolean")
_REFUSALS = {
    400: "The body cannot be read.",
    401: "The API key is missing or wrong.",
    406: "`Accept` names no type that the endpoint gives.",
    408: "The body stopped arriving.",
    413: "The body is too large.",
    415: "The body's type is not one that the endpoint takes.",
    422: "The request is readable, but wrong or over a limit.",
    500: "A fault of ours, or the process that did the work was killed.",
    503: "The service is at capacity. Try again after `Retry-After` seconds.",
}


def refusals(*statuses: int) -> dict[int | str, Schema]:
    content = {media.PROBLEM: {"schema": {"$ref": "#/components/schemas/ProblemDocument"}}}
    return {status: {"description": _REFUSALS[status], "content": content} for status in statuses}


def responses(endpoint: Endpoint[Any, Any]) -> dict[int | str, Schema]:
    views = {
        view: {"schema": {"type": "string"} if view.startswith("text/") else _BINARY}
        for view in endpoint.views
    }
    other = {"description": "Any other refusal.", "model": ProblemDocument}
    return {200: {"content": views}, **refusals(*_REFUSALS), "default": other}


def request_forms(endpoint: Endpoint[Any, Any]) -> Schema:
    content: Schema = {}
    operation: Schema = {"requestBody": {"required": True, "content": content}}
    if endpoint.takes_json:
        shown = examples.examples()[endpoint.path]
        content[media.JSON] = {"examples": {title: {"value": shown[title]} for title in shown}}
    if endpoint.takes_files:
        options = _text_options(endpoint.request)
        content[media.FORM] = _form(endpoint, options)
        content |= {media_type: {"schema": _BINARY} for media_type in media.FILE_TYPES}
        content[media.CSV] = {"schema": {"type": "string"}, "example": examples.CSV}
        operation["parameters"] = [_parameter(name, schema) for name, schema in options.items()]
    return operation


def _text_options(model: type[FileRequest]) -> Schema:
    """The options as written beside a file: with no defaults, which a form would send."""
    options = {}
    shapes = option_shapes(model)
    for name, field in field_schemas(model).items():
        if name not in model.json_only:
            choices = [
                choice for choice in field.get("anyOf", [field]) if choice.get("type") != "null"
            ]
            schema = next(
                (choice for choice in choices if choice.get("type") == "string"), choices[0]
            )
            description = field["description"]
            if shapes[name] in ("json", "vectors") and schema.get("type") not in _SCALARS:
                schema, description = {"type": "string"}, f"{description} As JSON text."
            options[name] = {
                key: value for key, value in schema.items() if key not in ("default", "title")
            } | {"description": description}
    return options


def _form(endpoint: Endpoint[Any, Any], options: Schema) -> Schema:
    given = examples.file_options(endpoint.path)
    properties: Schema = {
        "file": _BINARY | {"description": "The table: CSV, TSV, xlsx, Parquet or Arrow."}
    }
    for name, schema in options.items():
        # Without an example, Swagger UI fills a field with a placeholder and sends it.
        example = given.get(name, [] if schema["type"] == "array" else "")
        is_json = schema["type"] == "string" and not isinstance(example, str)
        properties[name] = schema | {
            "example": orjson.dumps(example).decode() if is_json else example
        }
    lists = {
        name: {"explode": True} for name, schema in options.items() if schema["type"] == "array"
    }
    schema = {
        "type": "object",
        "properties": properties,
        "required": ["file"],
        "additionalProperties": False,
    }
    return {"schema": schema, "encoding": lists}


def _parameter(name: str, schema: Schema) -> Schema:
    plain = {key: value for key, value in schema.items() if key != "description"}
    return {
        "name": name,
        "in": "query",
        "description": f"When the body is a file. {schema['description']}",
        "schema": plain,
    }
