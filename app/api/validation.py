"""A request's fields as its pydantic model, or a problem that points at each fault."""

from difflib import get_close_matches
from itertools import islice
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ..errors import Problem, printable
from .fields.base import Request

R = TypeVar("R", bound=Request)

_MOST_FIELDS = 100
_MOST_FAULTS = 5


def validate(request: type[R], fields: dict[str, Any]) -> R:
    if len(fields) > _MOST_FIELDS:  # no request has as many, and each unknown one costs an error
        fields = dict(islice(fields.items(), _MOST_FIELDS))
    try:
        return request.model_validate(fields)
    except ValidationError as error:
        details = error.errors(include_url=False, include_input=False)
    # Of the faults that a union's members find, the deepest is the one that the caller meant.
    places = [(_place(detail, fields), _reason(detail, request)) for detail in details[:200]]
    faults: dict[tuple[str, ...], str] = {}
    for place, reason in places:
        if not any(other[: len(place)] == place and other != place for other, _ in places):
            faults.setdefault(place, reason)
    shown = list(faults.items())[:_MOST_FAULTS]
    detail = " ".join(f"`{'.'.join(place)}`: {reason}" for place, reason in shown)
    pointers = [("".join("/" + _escaped(key) for key in place), reason) for place, reason in shown]
    raise Problem("invalid_request", detail, fields=pointers)


def _place(detail: ErrorDetails, fields: Any) -> tuple[str, ...]:
    """The keys that lead to the fault, without the names that pydantic gives a union's members."""
    place = []
    for depth, key in enumerate(detail["loc"], 1):
        is_absent = detail["type"] == "missing" and depth == len(detail["loc"])
        if (
            is_absent
            or (isinstance(fields, dict) and key in fields)
            or (isinstance(fields, list) and isinstance(key, int))
        ):
            place.append(printable(str(key)[:60]))
            fields = None if is_absent else fields[key]
    return tuple(place)


def _reason(detail: ErrorDetails, request: type[Request]) -> str:
    if detail["type"] == "extra_forbidden":
        nearest = get_close_matches(str(detail["loc"][0])[:60], request.model_fields, 1, 0.7)
        hint = f" Did you mean `{nearest[0]}`?" if nearest and len(detail["loc"]) == 1 else ""
        return f"there is no such field.{hint}"
    if detail["type"] == "missing":
        return "this field is required."
    if detail["type"] == "union_tag_invalid":
        return f"its kind must be one of {detail['ctx']['expected_tags']}."
    message = detail["msg"].removeprefix("Value error, ")[:200]
    return f"{message[0].lower()}{message[1:]}."


def _escaped(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")
