"""The Python client: a method for each endpoint, which returns the service's own answer."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import Parameter, cleandoc, signature
from os import PathLike
from textwrap import fill
from types import MethodType
from typing import IO, Any, Concatenate, Generic, ParamSpec, Protocol, Self, TypeVar, overload

import orjson

from ..api import media
from ..api.catalog import ENDPOINTS
from ..api.endpoints.fits import (
    CompareAnswer,
    CompareRequest,
    FitAnswer,
    FitManyAnswer,
    FitManyRequest,
    FitRequest,
    MergeRequest,
)
from ..api.endpoints.inference import (
    HypothesesAnswer,
    HypothesesRequest,
    MeansAnswer,
    MeansRequest,
    PosteriorAnswer,
    PosteriorRequest,
    TTestAnswer,
    TTestRequest,
)
from ..api.endpoints.inspection import (
    ColumnsAnswer,
    ColumnsRequest,
    DescribeAnswer,
    DescribeRequest,
    FormulaAnswer,
    FormulaRequest,
)
from ..api.endpoints.papers import TabulateAnswer, TabulateRequest
from ..api.endpoints.predictions import InvertAnswer, InvertRequest, PredictAnswer, PredictRequest
from ..api.endpoints.studies import PowerAnswer, PowerRequest, SimulateAnswer, SimulateRequest
from ..api.fields.base import Answer
from ..api.replies import MESSAGES_HEADER, Health
from .answers import CallerRows, read_answer, read_table
from .calls import prepare
from .services import InProcess, Server, Service

__all__ = ["Client", "ServiceWarning"]

A = TypeVar("A", bound=Answer)
A_co = TypeVar("A_co", covariant=True)
T = TypeVar("T")
MethodParameters = ParamSpec("MethodParameters")
RequestFields = ParamSpec("RequestFields")

_HELP_WIDTH = 96
_PNG_WIDTH_BYTES = slice(16, 20)  # where a PNG's header holds its width in pixels
_PIXELS_PER_POINT = 2


class DataFrame(Protocol):
    """A data frame of pandas, polars or pyarrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class LazyFrame(Protocol):
    """A query of polars that gives a data frame."""

    def collect(self) -> DataFrame: ...


class HasModel(Protocol):
    """An answer that holds a model string, such as a fit."""

    model: str


File = str | PathLike[str] | bytes | IO[Any]
Data = DataFrame | LazyFrame | Mapping[Any, Any] | Sequence[Mapping[Any, Any]] | File
ModelOrFit = HasModel | str


class TypedMethod(Protocol[MethodParameters, RequestFields, A_co]):
    """A method of the client, as a type checker sees it.

    A call is checked against the method's own parameters, which are the first overload. The second
    lets an editor complete the names of the request's fields.
    """

    @overload
    def __call__(
        self, *values: MethodParameters.args, **options: MethodParameters.kwargs
    ) -> A_co: ...
    @overload
    def __call__(self, *values: RequestFields.args, **options: RequestFields.kwargs) -> A_co: ...


def documented_by(
    request: Callable[RequestFields, object],
) -> Callable[
    [Callable[Concatenate[Any, MethodParameters], A_co]],
    TypedMethod[MethodParameters, RequestFields, A_co],
]:
    """A decorator that shows the request's fields as a method's options, in `help` and editors."""
    (endpoint,) = (endpoint for endpoint in ENDPOINTS.values() if endpoint.request is request)
    fields = endpoint.request.model_fields

    def document(method: Any) -> Any:
        declared = signature(method)
        *parameters, any_keywords = declared.parameters.values()
        help_lines = [cleandoc(endpoint.compute.__doc__ or ""), ""]
        for name, field in fields.items():
            meaning = f"{name}: {field.description}"
            help_lines.append(fill(meaning, _HELP_WIDTH, subsequent_indent="    "))
            if name not in declared.parameters:
                default = Parameter.empty if field.is_required() else field.get_default()
                parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default))
        method.__signature__ = declared.replace(parameters=[*parameters, any_keywords])
        method.__doc__ = "\n".join(help_lines)
        return method

    return document


class Client:
    """Leastwise in this process or, given a `url`, on a server. The answers are the same.

    A busy server is asked again when it says to, for up to `max_wait` seconds of waiting.
    Other keywords, such as `timeout` and `verify`, go to `httpx.Client`.

    `text`, `csv`, `table`, `svg` and `png` have the same methods, and answer in those forms:
    `client.png.fit("y ~ x", frame, plot="qq")`. So do `markdown`, `html` and `latex`, for
    `tabulate`. A refusal raises `leastwise.Problem`.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        max_wait: float = 60,
        **http_options: Any,
    ) -> None:
        if url is None and http_options:
            raise TypeError(f"`{next(iter(http_options))}` needs a server's `url`.")
        service = InProcess() if url is None else Server(url, api_key, max_wait, **http_options)
        self._service = service
        self.text = ViewClient(service, media.TEXT, _read_text)
        self.csv = ViewClient(service, media.CSV, _read_text)
        self.markdown = ViewClient(service, media.MARKDOWN, _read_text)
        self.html = ViewClient(service, media.HTML, _read_text)
        self.latex = ViewClient(service, media.LATEX, _read_text)
        self.table = ViewClient(service, media.ARROW_STREAM, read_table)
        self.svg = ViewClient(service, media.SVG, lambda body, _: Svg(body))
        self.png = ViewClient(service, media.PNG, lambda body, _: Png(body))

    @documented_by(FitRequest)
    def fit(
        self, /, formula: str | None = None, data: Data | None = None, **options: Any
    ) -> FitAnswer:
        return self._post("/fit", FitAnswer, options, formula=formula, data=data)

    @documented_by(FitManyRequest)
    def fit_many(self, /, formula: str, data: Data, **options: Any) -> FitManyAnswer:
        return self._post("/fit-many", FitManyAnswer, options, formula=formula, data=data)

    @documented_by(PredictRequest)
    def predict(
        self, /, model: ModelOrFit, data: Data | None = None, **options: Any
    ) -> PredictAnswer:
        return self._post("/predict", PredictAnswer, options, model=model, data=data)

    @documented_by(MeansRequest)
    def means(
        self,
        /,
        model: ModelOrFit | None = None,
        of: Sequence[str] | str | None = None,
        **options: Any,
    ) -> MeansAnswer:
        return self._post("/means", MeansAnswer, options, model=model, of=of)

    @documented_by(InvertRequest)
    def invert(self, /, model: ModelOrFit, y: Iterable[Any], **options: Any) -> InvertAnswer:
        return self._post("/invert", InvertAnswer, options, model=model, y=y)

    @documented_by(SimulateRequest)
    def simulate(
        self, /, formula: str | None = None, data: Data | None = None, **options: Any
    ) -> SimulateAnswer:
        return self._post("/simulate", SimulateAnswer, options, formula=formula, data=data)

    @documented_by(PowerRequest)
    def power(
        self, /, formula: str | None = None, data: Data | None = None, **options: Any
    ) -> PowerAnswer:
        return self._post("/power", PowerAnswer, options, formula=formula, data=data)

    @documented_by(HypothesesRequest)
    def test(
        self,
        /,
        model: ModelOrFit | None = None,
        hypotheses: Sequence[str] | str | None = None,
        **options: Any,
    ) -> HypothesesAnswer:
        return self._post("/test", HypothesesAnswer, options, model=model, hypotheses=hypotheses)

    @documented_by(TTestRequest)
    def ttest(
        self, /, x: Iterable[Any], y: Iterable[Any] | None = None, **options: Any
    ) -> TTestAnswer:
        return self._post("/ttest", TTestAnswer, options, x=x, y=y)

    @documented_by(CompareRequest)
    def compare(self, /, formulas: Sequence[str], data: Data, **options: Any) -> CompareAnswer:
        return self._post("/compare", CompareAnswer, options, formulas=formulas, data=data)

    @documented_by(PosteriorRequest)
    def posterior(self, /, model: ModelOrFit | None = None, **options: Any) -> PosteriorAnswer:
        return self._post("/posterior", PosteriorAnswer, options, model=model)

    @documented_by(TabulateRequest)
    def tabulate(self, /, models: Iterable[ModelOrFit], **options: Any) -> TabulateAnswer:
        return self._post("/tabulate", TabulateAnswer, options, models=models)

    @documented_by(MergeRequest)
    def merge(self, /, models: Iterable[ModelOrFit], **options: Any) -> FitAnswer:
        return self._post("/merge", FitAnswer, options, models=models)

    @documented_by(DescribeRequest)
    def describe(self, /, model: ModelOrFit, **options: Any) -> DescribeAnswer:
        return self._post("/describe", DescribeAnswer, options, model=model)

    @documented_by(ColumnsRequest)
    def columns(self, /, data: Data, **options: Any) -> ColumnsAnswer:
        return self._post("/columns", ColumnsAnswer, options, data=data)

    @documented_by(FormulaRequest)
    def formula(self, /, formula: str | None = None, **options: Any) -> FormulaAnswer:
        return self._post("/formula", FormulaAnswer, options, formula=formula)

    def health(self) -> Health:
        """The service's status and version."""
        return Health.model_validate_json(self._service.get("/health", media.JSON).body)

    def metrics(self) -> str:
        """A server's metrics, as Prometheus reads them."""
        return self._service.get("/metrics", media.TEXT).body.decode()

    def close(self) -> None:
        """Closes the connections to a server."""
        self._service.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _post(self, path: str, answer: type[A], options: dict[str, Any], /, **named: Any) -> A:
        call, rows = prepare(self._service, path, named | options)
        return read_answer(answer, self._service.post(call, media.JSON).body, rows)


class ServiceWarning(UserWarning):
    """A warning from the service about a table or a picture, which has no place to hold one."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = code, message

    def __str__(self) -> str:
        return f"{self.message} ({self.code})"


class ViewClient(Generic[T]):
    """The client's methods, answering in one media type, as `client.text` and `client.png` do."""

    def __init__(
        self, service: Service, media_type: str, read: Callable[[bytes, CallerRows], T]
    ) -> None:
        self._service, self._media_type, self._read = service, media_type, read

    def __dir__(self) -> list[str]:
        """The names of the methods whose endpoints offer this media type."""
        paths = [path for path, endpoint in ENDPOINTS.items() if self._media_type in endpoint.views]
        return [path.strip("/").replace("-", "_") for path in paths]

    def __getattr__(self, name: str) -> Callable[..., T]:
        if name.startswith("_"):
            raise AttributeError(name)
        offered = dir(self)
        if name not in offered:
            raise AttributeError(f"Only these answer as {self._media_type}: {', '.join(offered)}.")
        # Bound to this view, the client's method calls the `_post` below in place of its own.
        return MethodType(getattr(Client, name), self)

    def _post(self, path: str, _: type, options: dict[str, Any], /, **named: Any) -> T:
        call, rows = prepare(self._service, path, named | options)
        reply = self._service.post(call, self._media_type)
        if self._media_type != media.TEXT:  # Text prints its warnings.
            messages = orjson.loads(reply.headers.get(MESSAGES_HEADER, "{}"))
            for code in reply.headers.get("leastwise-warnings", "").replace(",", " ").split():
                message = messages.get(code, "The plain method's answer explains this warning.")
                warnings.warn(ServiceWarning(code, message), stacklevel=3)  # at the caller's line
        return self._read(reply.body, rows)


class Picture(bytes):
    """The bytes of a picture's file, which a notebook shows as the picture."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} picture of {len(self):,} bytes>"


class Svg(Picture):
    __str__ = bytes.decode

    def _repr_svg_(self) -> str:
        return self.decode()


class Png(Picture):
    __str__ = Picture.__repr__

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        """The picture for a notebook, with its width in points."""
        pixels = int.from_bytes(self[_PNG_WIDTH_BYTES])
        return bytes(self), {"width": pixels // _PIXELS_PER_POINT}


def _read_text(body: bytes, _: CallerRows) -> str:
    return body.decode()
