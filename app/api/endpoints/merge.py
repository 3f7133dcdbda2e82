"""POST /merge"""

from pydantic import Field

from ...model.fitting import Fit, FitOptions
from ...model.merging import merge_models
from ..endpoint import Endpoint
from ..media import TEXT
from .fit import ReportRequest, answer, as_text


class MergeRequest(ReportRequest):
    """Models of one design, each fitted to different rows."""

    models: list[str] = Field(min_length=1, fail_fast=True)
    """Their `model` strings. Fit the first with `formula`, and the rest with `like`."""


def compute(request: MergeRequest, _: bytes | None) -> Fit:
    """Combines fits of separate rows into the fit of them all, without seeing the rows again.

    Use it to fit more rows than one request holds, or to update a model as rows arrive.
    """
    options = FitOptions(
        request.level, include=request.include or (), anova_type=request.anova_type
    )
    return merge_models(request.models, options)


ENDPOINT = Endpoint(
    "/merge", "Merge fits of separate rows", MergeRequest, compute, answer, {TEXT: as_text}
)
