"""The Python client: a method for each endpoint, which returns the service's own answer."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import IO, Any, Protocol, Self, TypeVar

import orjson

from ..api import media
from ..api.catalog import ENDPOINTS
from ..api.endpoints.columns import ColumnsAnswer, ColumnsRequest
from ..api.endpoints.compare import CompareAnswer, CompareRequest
from ..api.endpoints.describe import DescribeAnswer, DescribeRequest
from ..api.endpoints.fit import FitAnswer, FitRequest
from ..api.endpoints.fit_many import FitManyAnswer, FitManyRequest
from ..api.endpoints.formula import FormulaAnswer, FormulaRequest
from ..api.endpoints.hypotheses import HypothesesAnswer, HypothesesRequest
from ..api.endpoints.invert import InvertAnswer, InvertRequest
from ..api.endpoints.means import MeansAnswer, MeansRequest
from ..api.endpoints.merge import MergeRequest
from ..api.endpoints.posterior import PosteriorAnswer, PosteriorRequest
from ..api.endpoints.power import PowerAnswer, PowerRequest
from ..api.endpoints.predict import PredictAnswer, PredictRequest
from ..api.endpoints.simulate import SimulateAnswer, SimulateRequest
from ..api.endpoints.ttest import TTestAnswer, TTestRequest
from ..api.fields.base import Answer
from ..api.replies import Health
from .calls import prepare
from .options import takes
from .services import InProcess, Server
from .views import Png, ServiceWarning, Svg, View, read_table

__all__ = ["Client", "ServiceWarning"]

A = TypeVar("A", bound=Answer)


class Frame(Protocol):
    """A data frame of pandas, polars or pyarrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class LazyFrame(Protocol):
    def collect(self) -> Frame: ...


class HasModel(Protocol):
    model: str


File = str | PathLike[str] | bytes | IO[Any]
Data = Frame | LazyFrame | Mapping[Any, Any] | Sequence[Mapping[Any, Any]] | File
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
        self.text = View(Client, service, media.TEXT, bytes.decode)
        self.csv = View(Client, service, media.CSV, bytes.decode)
        self.table = View(Client, service, media.ARROW_STREAM, read_table)
        self.svg = View(Client, service, media.SVG, Svg)
        self.png = View(Client, service, media.PNG, Png)

    @takes(FitRequest)
    def fit(
        self, /, formula: str | None = None, data: Data | None = None, **options: Any
    ) -> FitAnswer:
        return self._post("/fit", FitAnswer, options, formula=formula, data=data)

    @takes(FitManyRequest)
    def fit_many(self, /, formula: str, data: Data, **options: Any) -> FitManyAnswer:
        return self._post("/fit-many", FitManyAnswer, options, formula=formula, data=data)

    @takes(PredictRequest)
    def predict(self, /, model: Model, data: Data | None = None, **options: Any) -> PredictAnswer:
        return self._post("/predict", PredictAnswer, options, model=model, data=data)

    @takes(MeansRequest)
    def means(
        self, /, model: Model, of: Sequence[str] | str | None = None, **options: Any
    ) -> MeansAnswer:
        return self._post("/means", MeansAnswer, options, model=model, of=of)

    @takes(InvertRequest)
    def invert(self, /, model: Model, y: Iterable[Any], **options: Any) -> InvertAnswer:
        return self._post("/invert", InvertAnswer, options, model=model, y=y)

    @takes(SimulateRequest)
    def simulate(
        self, /, formula: str | None = None, data: Data | None = None, **options: Any
    ) -> SimulateAnswer:
        return self._post("/simulate", SimulateAnswer, options, formula=formula, data=data)

    @takes(PowerRequest)
    def power(
        self, /, formula: str | None = None, data: Data | None = None, **options: Any
    ) -> PowerAnswer:
        return self._post("/power", PowerAnswer, options, formula=formula, data=data)

    @takes(HypothesesRequest)
    def test(
        self, /, model: Model, hypotheses: Sequence[str] | str, **options: Any
    ) -> HypothesesAnswer:
        return self._post("/test", HypothesesAnswer, options, model=model, hypotheses=hypotheses)

    @takes(TTestRequest)
    def ttest(
        self, /, x: Iterable[Any], y: Iterable[Any] | None = None, **options: Any
    ) -> TTestAnswer:
        return self._post("/ttest", TTestAnswer, options, x=x, y=y)

    @takes(CompareRequest)
    def compare(self, /, formulas: Sequence[str], data: Data, **options: Any) -> CompareAnswer:
        return self._post("/compare", CompareAnswer, options, formulas=formulas, data=data)

    @takes(PosteriorRequest)
    def posterior(self, /, model: Model, **options: Any) -> PosteriorAnswer:
        return self._post("/posterior", PosteriorAnswer, options, model=model)

    @takes(MergeRequest)
    def merge(self, /, models: Iterable[Model], **options: Any) -> FitAnswer:
        return self._post("/merge", FitAnswer, options, models=models)

    @takes(DescribeRequest)
    def describe(self, /, model: Model, **options: Any) -> DescribeAnswer:
        return self._post("/describe", DescribeAnswer, options, model=model)

    @takes(ColumnsRequest)
    def columns(self, /, data: Data, **options: Any) -> ColumnsAnswer:
        return self._post("/columns", ColumnsAnswer, options, data=data)

    @takes(FormulaRequest)
    def formula(self, /, formula: str | None = None, **options: Any) -> FormulaAnswer:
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
        # Not model_validate_json, which would check every cell of a long list.
        return answer.model_validate(orjson.loads(reply.body))
