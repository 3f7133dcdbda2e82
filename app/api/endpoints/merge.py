"""POST /merge"""

from pydantic import Field

from ...analyses.fit import Fit, ReportOptions
from ...analyses.merge import merge_models
from ..endpoint import Endpoint
from ..examples import SHARDS
from ..fields.base import Level, Request
from ..media import TEXT
from .fit import AnovaType, Include, answer, as_text


class MergeRequest(Request):
    """Models of one design, each fitted to different rows."""

    models: list[str] = Field(min_length=1, fail_fast=True)
    """Their `model` strings. Fit the first with `formula`, and the rest with `like`."""
    level: Level = 0.95
    include: Include = None
    anova_type: AnovaType = 2


def compute(request: MergeRequest, _: bytes | None) -> Fit:
    """Combines fits of separate rows into the fit of them all, without seeing the rows again.

    Use it to fit more rows than one request holds, or to update a model as rows arrive.
    """
    options = ReportOptions(request.level, request.include or (), request.anova_type)
    return merge_models(request.models, options)


ENDPOINT = Endpoint(
    "/merge",
    "Merge fits of separate rows",
    MergeRequest,
    compute,
    answer,
    {TEXT: as_text},
    examples={"Two shards": {"models": SHARDS}},
)
