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


class Outcome(Protocol):
    """What an endpoint computes, before it is written in any form."""

    @property
    def notices(self) -> list[Notice]: ...


R = TypeVar("R", bound=Request)
O = TypeVar("O", bound=Outcome)  # noqa: E741

View = Callable[[R, O], bytes]


@dataclass(frozen=True)
class Endpoint(Generic[R, O]):
    path: str
    summary: str
    request: type[R]
    compute: Callable[[R, bytes | None], O]
    """A function of the request and any file. Its docstring is the endpoint's description."""
    answer: Callable[[R, O], Answer]
    views: Mapping[str, View[R, O]] = field(default_factory=dict)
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


def table_views(columns: Callable[[R, O], Mapping[str, Any]]) -> dict[str, View[R, O]]:
    """The CSV and Arrow views of a result. Their libraries load at first use."""

    def as_csv(request: R, outcome: O) -> bytes:
        from ..reports import tabular

        return tabular.as_csv(columns(request, outcome))

    def as_arrow(request: R, outcome: O) -> bytes:
        from ..reports import tabular

        return tabular.as_arrow(columns(request, outcome))

    return {CSV: as_csv, ARROW_STREAM: as_arrow}


def picture_views(chart: Callable[[R, O], Chart]) -> dict[str, View[R, O]]:
    """The SVG and PNG views, for a request that has a `width`. Matplotlib loads at first use."""

    def draw(form: Literal["svg", "png"], request: Any, outcome: O) -> bytes:
        try:
            from ..reports.plots.render import render
        except OSError:
            detail = "Pictures need a writable folder on the server. Name one in MPLCONFIGDIR."
            raise Problem("no_pictures", detail, 503) from None

        return render(partial(chart, request, outcome), request.width, form)

    return {SVG: partial(draw, "svg"), PNG: partial(draw, "png")}
