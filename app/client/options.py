"""Shows a method's options to an editor and to `help`, from the request's own schema."""

from collections.abc import Callable
from functools import partial
from inspect import Parameter, cleandoc, signature
from textwrap import fill
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, overload

from ..api.catalog import ENDPOINTS

Own = ParamSpec("Own")
Fields = ParamSpec("Fields")
A_co = TypeVar("A_co", covariant=True)


class Method(Protocol[Own, Fields, A_co]):
    """A call is checked against the first form. An editor completes the names of the second."""

    @overload
    def __call__(self, *values: Own.args, **options: Own.kwargs) -> A_co: ...
    @overload
    def __call__(self, *values: Fields.args, **options: Fields.kwargs) -> A_co: ...


def takes(
    request: Callable[Fields, object],
) -> Callable[[Callable[Concatenate[Any, Own], A_co]], Method[Own, Fields, A_co]]:
    endpoint = next(one for one in ENDPOINTS.values() if one.request is request)
    fields = endpoint.request.model_fields

    def document(method: Any) -> Any:
        own = signature(method)
        *named, rest = own.parameters.values()
        keyword = partial(Parameter, kind=Parameter.KEYWORD_ONLY)
        options = [
            keyword(name) if field.is_required() else keyword(name, default=field.get_default())
            for name, field in fields.items()
            if name not in own.parameters
        ]
        method.__signature__ = own.replace(parameters=[*named, *options, rest])
        meanings = (
            fill(f"{name}: {field.description}", 96, subsequent_indent="    ")
            for name, field in fields.items()
        )
        method.__doc__ = "\n".join([cleandoc(endpoint.compute.__doc__ or ""), "", *meanings])
        return method

    return document
