"""Options that come as text, in a query string or a form, as the values that JSON would give."""

import math
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any, Literal
from urllib.parse import parse_qsl

import orjson
from python_multipart.multipart import Field, FormParser, parse_options_header

from ..errors import Problem, quoted
from .fields.base import Request
from .media import FORM

Pairs = list[tuple[str, str]]
Syntax = Literal["text", "words", "texts", "json", "vectors"]
"""How an option is written as text.

`text` is taken as it stands, and `json` is parsed. The other three are lists, which are written by
repeating the option or as JSON. The items of `texts` are any strings, those of `words` come from a
fixed set and may stand between commas, and those of `vectors` are themselves lists or objects.
"""

_MOST_FIELDS = 500
_PIECE_BYTES = 2**20


def query_pairs(query: str) -> Pairs:
    try:
        return parse_qsl(
            query, keep_blank_values=True, errors="strict", max_num_fields=_MOST_FIELDS
        )
    except ValueError:
        raise Problem(
            "bad_query", "The query string is not UTF-8, or has too many options.", 400
        ) from None


def charset_of(content_type: str | None) -> str | None:
    _, parameters = parse_options_header(content_type)
    return parameters.get(b"charset", b"").decode("latin-1") or None


def read_form(body: bytes, content_type: str) -> tuple[Pairs, bytes, str | None]:
    """A form's options, its file, and the content type that the form gives for the file."""
    _, parameters = parse_options_header(content_type)
    try:
        parts = _parts(body, parameters.get(b"boundary"))
        pairs = [(name, content.decode()) for name, content, _ in parts if name != "file"]
    except ValueError:
        detail = "The form is malformed or cut short, or a part other than `file` is not UTF-8."
        raise Problem("bad_form", detail, 400) from None
    files = [(content, file_type) for name, content, file_type in parts if name == "file"]
    if len(files) != 1:
        raise Problem("bad_form", f"Send one part named `file`. This form has {len(files)}.")
    return pairs, *files[0]


def _parts(body: bytes, boundary: bytes | None) -> list[tuple[str, bytes, str | None]]:
    """The name, content and content type of each part. Raises `ValueError` for a bad form."""
    parts: list[tuple[str, bytes, str | None]] = []
    has_ended = False

    def note_end() -> None:
        nonlocal has_ended
        has_ended = True

    def keep(part: Any) -> None:
        if len(parts) == _MOST_FIELDS:
            raise ValueError("too many parts")
        content = (part.value or b"") if isinstance(part, Field) else part.file_object.getvalue()
        parts.append((part.field_name.decode(), content, part.content_type))

    in_memory = {"MAX_MEMORY_FILE_SIZE": math.inf}  # Nothing from a request may reach the disk.
    parser = FormParser(
        FORM, on_field=keep, on_file=keep, on_end=note_end, boundary=boundary, config=in_memory
    )
    for start in range(0, len(body), _PIECE_BYTES):
        parser.write(body[start : start + _PIECE_BYTES])
    if not has_ended:
        raise ValueError("cut short")
    return parts


def typed_options(pairs: Iterable[tuple[str, str]], request: type[Request]) -> dict[str, Any]:
    syntaxes = option_syntaxes(request)
    options: dict[str, Any] = {}
    for name, text in pairs:
        syntax = syntaxes.get(name, "text")
        if not text and name in syntaxes:
            continue  # A form sends its unfilled fields too.
        if syntax not in ("text", "json"):
            options.setdefault(name, []).extend(_items(text, syntax))
        elif name in options:
            raise given_twice(name)
        else:
            options[name] = text if syntax == "text" else _value(text)
    return options


def given_twice(name: str) -> Problem:
    return Problem("bad_option", f"The option {quoted(name)} is given twice.")


@cache
def field_schemas(request: type[Request]) -> dict[str, Any]:
    return dict(request.model_json_schema()["properties"])


@cache
def option_syntaxes(request: type[Request]) -> dict[str, Syntax]:
    properties = field_schemas(request)
    return {name: _syntax(schema.get("anyOf", [schema])) for name, schema in properties.items()}


def _syntax(choices: list[dict[str, Any]]) -> Syntax:
    """The syntax of an option whose value may follow any of these JSON schemas."""
    if any(choice.get("type") == "string" for choice in choices):
        return "text"
    items = choices[0].get("items", {})
    if any(choice.get("type") == "array" for choice in items.get("anyOf", ())):
        return "vectors"
    if all(choice.get("type") != "string" for choice in items.get("anyOf", [items])):
        return "json"
    return "words" if "enum" in items else "texts"


def _items(text: str, syntax: Syntax) -> list[Any]:
    """The items that one occurrence of a list option adds to the list."""
    value = _value(text)
    if syntax == "vectors":
        is_several = isinstance(value, list) and all(
            isinstance(item, list | dict) for item in value
        )
        return value if is_several else [value]
    if isinstance(value, list):
        return value
    return text.split(",") if syntax == "words" else [text]


def _value(text: str) -> Any:
    """The text as JSON or a number, or else as it stands, for validation to refuse."""
    with suppress(ValueError):
        return orjson.loads({"True": "true", "False": "false"}.get(text, text))
    with suppress(ValueError):
        return float(text)  # A number such as .9 is not JSON.
    return text
