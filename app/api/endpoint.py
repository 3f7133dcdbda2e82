"""What an endpoint is: a request, a computation, and the forms in which its result is sent."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Generic, Literal, Protocol, TypeVar

from ..errors import Notice, Problem
from ..reports.plots.chart import Chart
from .examples import Example
from .fields.base import Answer, Request
from .fields.rows import FileRequest
from .media import ARROW_STREAM, CSV, JSON, PNG, SVG


class Result(Protocol):
    """What an endpoint computes, before it is written in any form."""

    @property
    def notices(self) -> list[Notice]: ...


R = TypeVar("R", bound=Request)
T = TypeVar("T", bound=Result)

View = Callable[[R, T], bytes | str]


@dataclass(frozen=True)
class Endpoint(Generic[R, T]):
    path: str
    summary: str
    request: type[R]
    compute: Callable[[R, bytes | None], T]
    """A function of the request and any file. Its docstring is the endpoint's description."""
    answer: type[Answer]
    """Its `warnings` are the result's notices. Any other required field is the result's own."""
    answer_fields: Callable[[R, T], dict[str, Any]] = lambda request, result: {}
    """The fields that are optional, or that the result does not hold under the same name."""
    views: Mapping[str, View[R, T]] = field(default_factory=dict)
    """The other forms of the answer, by media type."""
    examples: Mapping[str, Example] = field(default_factory=dict)
    """JSON requests, by title. The first also gives the options in the example of a file."""
    takes_json: bool = True

    @cached_property
    def takes_files(self) -> bool:
        return issubclass(self.request, FileRequest)

    @cached_property
    def offers(self) -> tuple[str, ...]:
        """The media types in which it can answer."""
        return (JSON, *self.views)

    @cached_property
    def _required_fields(self) -> list[str]:
        return [name for name, field in self.answer.model_fields.items() if field.is_required()]

    def answer_to(self, request: Any, result: T) -> Answer:
        """The command line passes no `request`, for the answers that need nothing of it."""
        fields = {"warnings": result.notices, **self.answer_fields(request, result)}
        for name in self._required_fields:
            if name not in fields:
                fields[name] = getattr(result, name)
        return self.answer(**fields)


def table_views(columns: Callable[[R, T], Mapping[str, Any]]) -> dict[str, View[R, T]]:
    """The CSV and Arrow views of a result. Their libraries load at first use."""

    def as_csv(request: R, result: T) -> bytes:
        from ..reports import tabular

        return tabular.as_csv(columns(request, result))

    def as_arrow(request: R, result: T) -> bytes:
        from ..reports import tabular

        return tabular.as_arrow(columns(request, result))

    return {CSV: as_csv, ARROW_STREAM: as_arrow}


def picture_views(chart: Callable[[R, T], Chart]) -> dict[str, View[R, T]]:
    """The SVG and PNG views, for a request that has a `width`. Matplotlib loads at first use."""

    def draw(form: Literal["svg", "png"], request: Any, result: T) -> bytes:
        try:
            from ..reports.plots.render import render
        except OSError:
            detail = "Pictures need a writable folder on the server. Name one in MPLCONFIGDIR."
            raise Problem("no_pictures", detail, 503) from None

        return render(partial(chart, request, result), request.width, form)

    return {SVG: partial(draw, "svg"), PNG: partial(draw, "png")}
