"""The OpenAPI document: FastAPI's, with the forms that each request and answer may take."""

from collections.abc import Iterable
from typing import Any

import orjson
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from ..settings import settings
from . import examples
from .endpoint import Endpoint
from .fields.rows import FileRequest
from .http import media
from .http.forms import option_shapes
from .http.replies import ProblemDocument

Schema = dict[str, Any]

_REFERENCE = "#/components/schemas/{model}"
_BINARY = {"type": "string", "format": "binary"}
_LEADING_FIELDS = ("formula", "data", "X", "y", "names", "intercept", "coefficients", "sigma")
_RARE_FIELDS = ("For a file", "For a workbook", "For a picture", "For the `fit` picture")
_REFUSALS = {
    "400": "The body cannot be read.",
    "401": "The API key is missing or wrong.",
    "406": "`Accept` names no type that the endpoint gives.",
    "408": "The body stopped arriving.",
    "413": "The body is too large.",
    "415": "The body's type is not one that the endpoint takes.",
    "422": "The request is readable, but wrong or over a limit.",
    "503": "The service is at capacity. Try again after `Retry-After` seconds.",
}


def build_openapi(app: FastAPI, endpoints: Iterable[Endpoint[Any, Any]]) -> Schema:
    endpoints = list(endpoints)
    document = get_openapi(
        title=app.title,
        version=app.version,
        description=app.description,
        routes=app.routes,
        tags=app.openapi_tags,
    )
    models: list[type[BaseModel]] = [ProblemDocument, *(endpoint.request for endpoint in endpoints)]
    _, definitions = models_json_schema(
        [(model, "validation") for model in models], ref_template=_REFERENCE
    )
    schemas = document["components"]["schemas"]
    schemas |= definitions["$defs"]
    for endpoint in endpoints:
        _reorder(schemas[endpoint.request.__name__])
    for schema in schemas.values():
        for field in schema["properties"].values():
            field.pop("title", None)  # generated clients would name a class after each
    for endpoint in endpoints:
        _describe(
            document["paths"][endpoint.path]["post"], endpoint, schemas[endpoint.request.__name__]
        )
    if settings().api_key is not None:
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for path, operations in document["paths"].items():
            for operation in operations.values():
                operation["security"] = [] if path == "/health" else [{"key": []}]
    return document


def problem_responses(*statuses: str) -> Schema:
    content = {media.PROBLEM: {"schema": _reference(ProblemDocument)}}
    return {status: {"description": _REFUSALS[status], "content": content} for status in statuses}


def _reorder(request: Schema) -> None:
    """What a newcomer needs comes first. Inheritance alone would lead with the rarest options."""
    fields = request["properties"]
    first = [name for name in (*request.get("required", ()), *_LEADING_FIELDS) if name in fields]
    last = [name for name, field in fields.items() if field["description"].startswith(_RARE_FIELDS)]
    middle = [name for name in fields if name not in last]
    request["properties"] = {name: fields[name] for name in first + middle + last}


def _describe(operation: Schema, endpoint: Endpoint[Any, Any], request: Schema) -> None:
    content: Schema = {}
    if endpoint.takes_json:
        shown = {
            title: {"value": value} for title, value in examples.examples()[endpoint.path].items()
        }
        content[media.JSON] = {"schema": _reference(endpoint.request), "examples": shown}
    if endpoint.takes_files:
        options = _text_options(endpoint, request)
        content[media.FORM] = _form(endpoint, options)
        content |= {media_type: {"schema": _BINARY} for media_type in media.FILE_TYPES}
        content[media.CSV] = {"schema": {"type": "string"}, "example": examples.CSV}
        operation["parameters"] = [_parameter(name, schema) for name, schema in options.items()]
    operation["requestBody"] = {"required": True, "content": content}
    for view in endpoint.views:
        schema = {"type": "string"} if view.startswith("text/") else _BINARY
        operation["responses"]["200"]["content"][view] = {"schema": schema}
    operation["responses"] |= problem_responses(*_REFUSALS)


def _text_options(endpoint: Endpoint[Any, Any], request: Schema) -> Schema:
    """The options as written beside a file: with no defaults, which a form would send."""
    options = {}
    model: type[FileRequest] = endpoint.request
    shapes = option_shapes(model)
    for name, field in request["properties"].items():
        if name not in model.json_only:
            choices = [
                choice for choice in field.get("anyOf", [field]) if choice.get("type") != "null"
            ]
            schema = next(
                (choice for choice in choices if choice.get("type") == "string"), choices[0]
            )
            description = field["description"]
            if shapes[name] in ("json", "vectors") and schema["type"] in ("array", "object"):
                schema, description = {"type": "string"}, f"{description} As JSON text."
            options[name] = {key: value for key, value in schema.items() if key != "default"} | {
                "description": description
            }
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


def _reference(model: type) -> Schema:
    return {"$ref": _REFERENCE.format(model=model.__name__)}
