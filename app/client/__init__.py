"""The Python client: a method for each endpoint, which returns the service's own answer."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from inspect import Parameter, cleandoc, signature
from os import PathLike
from textwrap import fill
from typing import Any, Protocol, Self, TypeVar

from ..api import media
from ..api.catalog import ENDPOINTS
from ..api.endpoint import Endpoint
from ..api.endpoints.columns import ColumnsAnswer
from ..api.endpoints.compare import CompareAnswer
from ..api.endpoints.describe import DescribeAnswer
from ..api.endpoints.fit import FitAnswer
from ..api.endpoints.fit_many import FitManyAnswer
from ..api.endpoints.formula import FormulaAnswer
from ..api.endpoints.hypotheses import HypothesesAnswer
from ..api.endpoints.invert import InvertAnswer
from ..api.endpoints.means import MeansAnswer
from ..api.endpoints.posterior import PosteriorAnswer
from ..api.endpoints.power import PowerAnswer
from ..api.endpoints.predict import PredictAnswer
from ..api.endpoints.simulate import SimulateAnswer
from ..api.endpoints.ttest import TTestAnswer
from ..api.fields.base import Answer
from ..api.replies import Health
from .calls import prepare
from .services import InProcess, Server
from .views import Png, ServiceWarning, Svg, View, method_name, read_table

__all__ = ["Client", "ServiceWarning"]

A = TypeVar("A", bound=Answer)


class Frame(Protocol):
    """A data frame of pandas, polars or pyarrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class HasModel(Protocol):
    model: str


Data = Frame | Mapping[Any, Any] | Sequence[Mapping[Any, Any]] | str | PathLike[str] | bytes
Model = HasModel | str


class Client:
    """Leastwise in this process or, given a `url`, on a server. The answers are the same.

    A busy server is asked again when it says to, for up to `max_wait` seconds of waiting.
    Other keywords, such as `timeout` and `verify`, go to `httpx.Client`.

    `text`, `csv`, `table`, `svg` and `png` have the same methods, and answer in those forms:
    `client.png.fit("y ~ x", frame, plot="qq")`. A refusal raises `leastwise.Problem`.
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
        self.text = View(self, service, media.TEXT, bytes.decode)
        self.csv = View(self, service, media.CSV, bytes.decode)
        self.table = View(self, service, media.ARROW_STREAM, read_table)
        self.svg = View(self, service, media.SVG, Svg)
        self.png = View(self, service, media.PNG, Png)

    def fit(
        self, formula: str | None = None, data: Data | None = None, **options: Any
    ) -> FitAnswer:
        return self._post("/fit", FitAnswer, options, formula=formula, data=data)

    def fit_many(self, formula: str, data: Data, **options: Any) -> FitManyAnswer:
        return self._post("/fit-many", FitManyAnswer, options, formula=formula, data=data)

    def predict(self, model: Model, data: Data | None = None, **options: Any) -> PredictAnswer:
        return self._post("/predict", PredictAnswer, options, model=model, data=data)

    def means(
        self, model: Model, of: Sequence[str] | str | None = None, **options: Any
    ) -> MeansAnswer:
        return self._post("/means", MeansAnswer, options, model=model, of=of)

    def invert(self, model: Model, y: Iterable[Any], **options: Any) -> InvertAnswer:
        return self._post("/invert", InvertAnswer, options, model=model, y=y)

    def simulate(
        self, formula: str | None = None, data: Data | None = None, **options: Any
    ) -> SimulateAnswer:
        return self._post("/simulate", SimulateAnswer, options, formula=formula, data=data)

    def power(
        self, formula: str | None = None, data: Data | None = None, **options: Any
    ) -> PowerAnswer:
        return self._post("/power", PowerAnswer, options, formula=formula, data=data)

    def test(
        self, model: Model, hypotheses: Sequence[str] | str, **options: Any
    ) -> HypothesesAnswer:
        return self._post("/test", HypothesesAnswer, options, model=model, hypotheses=hypotheses)

    def ttest(
        self, x: Iterable[Any], y: Iterable[Any] | None = None, **options: Any
    ) -> TTestAnswer:
        return self._post("/ttest", TTestAnswer, options, x=x, y=y)

    def compare(self, formulas: Sequence[str], data: Data, **options: Any) -> CompareAnswer:
        return self._post("/compare", CompareAnswer, options, formulas=formulas, data=data)

    def posterior(self, model: Model, **options: Any) -> PosteriorAnswer:
        return self._post("/posterior", PosteriorAnswer, options, model=model)

    def merge(self, models: Iterable[Model], **options: Any) -> FitAnswer:
        return self._post("/merge", FitAnswer, options, models=models)

    def describe(self, model: Model, **options: Any) -> DescribeAnswer:
        return self._post("/describe", DescribeAnswer, options, model=model)

    def columns(self, data: Data, **options: Any) -> ColumnsAnswer:
        return self._post("/columns", ColumnsAnswer, options, data=data)

    def formula(self, formula: str | None = None, **options: Any) -> FormulaAnswer:
        return self._post("/formula", FormulaAnswer, options, formula=formula)

    def health(self) -> Health:
        """The service's status and version."""
        return Health.model_validate_json(self._service.get("/health").body)

    def metrics(self) -> str:
        """A server's metrics, as Prometheus reads them."""
        return self._service.get("/metrics").body.decode()

    def close(self) -> None:
        """Closes the connections to a server."""
        self._service.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _post(self, path: str, answer: type[A], options: dict[str, Any], /, **named: Any) -> A:
        reply = self._service.post(prepare(ENDPOINTS[path], named | options), media.JSON)
        return answer.model_validate_json(reply.body)


def _document(method: Any, endpoint: Endpoint[Any, Any]) -> None:
    """Gives `help` and a notebook's completion the options, from the endpoint's own schema."""
    fields = endpoint.request.model_fields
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


for _path, _endpoint in ENDPOINTS.items():
    if _method := getattr(Client, method_name(_path), None):
        _document(_method, _endpoint)
