"""Several fits side by side: each term's estimates, and what a reader must know of each fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from ..errors import Notice, Problem, counted, unknown_name
from ..limits import require_worker
from ..models.strings import decode_predictor
from .fit import Fit, report_stored
from .options import Options, Whole

_MOST_MODELS = 12  # More columns would not fit on a page.
_MOST_TERMS_ON_EVENT_LOOP = 200
_USUAL_STARS = (0.05, 0.01, 0.001)  # as in the text of a fit

Figure = float | int | str | None
_Heading = Annotated[str, Field(max_length=200)]
_PValues = Annotated[list[Annotated[float, Field(gt=0, lt=1)]], Field(max_length=4)]


class TabulateOptions(Options):
    models: Annotated[list[str], Field(min_length=1, max_length=_MOST_MODELS, fail_fast=True)]
    """The `model` strings of single fits. Each gets a column."""
    names: Annotated[list[_Heading], Field(fail_fast=True)] | None = None
    """The heading of each column. They are numbered unless given."""
    terms: Annotated[list[str], Field(min_length=1, fail_fast=True)] | None = None
    """The coefficients to show, in order. All of them unless given."""
    digits: Annotated[int, Field(ge=0, le=10), Whole] = 3
    """The decimals to show. An estimate whose error would round to zero gets more."""
    stars: bool | _PValues = True
    """Whether to star p-values under 0.05, 0.01 and 0.001. A list gives other thresholds."""

    def model_post_init(self, _: Any) -> None:
        if self.names is not None and len(self.names) != len(self.models):
            detail = f"`names` has {counted(len(self.names), 'name')}"
            raise Problem("lengths_differ", f"{detail} for {counted(len(self.models), 'model')}.")

    @property
    def star_thresholds(self) -> list[float]:
        """The p-value under which an estimate gets one star, two stars and so on."""
        if isinstance(self.stars, bool):
            return list(_USUAL_STARS) if self.stars else []
        return sorted(set(self.stars), reverse=True)


@dataclass
class TermAcrossFits:
    """One coefficient, with an item for each fit. An item is null where the fit lacks the term."""

    term: str
    """The design column's name."""
    estimate: list[float | None]
    """Its estimates."""
    std_error: list[float | None]
    """Their standard errors, each under its own fit's covariance."""
    p_value: list[float | None]
    """Their two-sided p-values."""


@dataclass
class StatisticAcrossFits:
    """One line below the coefficients."""

    label: str
    """What it is, such as `Observations` or `Effects: firm`."""
    values: list[Figure]
    """A number or some words for each fit. Null where it does not apply."""


class Tabulation(NamedTuple):
    names: list[str]
    responses: list[str]
    coefficients: list[TermAcrossFits]
    statistics: list[StatisticAcrossFits]
    notices: list[Notice]


def tabulate(options: TabulateOptions) -> Tabulation:
    fits = [_read_fit(string, number) for number, string in enumerate(options.models, 1)]
    notices = [
        Notice(notice.code, f"Model {number}: {notice.message}")
        for number, fit in enumerate(fits, 1)
        for notice in fit.notices
    ]
    return Tabulation(
        names=options.names or [f"({number})" for number in range(1, len(fits) + 1)],
        responses=[fit.model.responses[0] for fit in fits],
        coefficients=_coefficients(fits, options.terms),
        statistics=_statistics(fits),
        notices=notices,
    )


def _read_fit(string: str, number: int) -> Fit:
    try:
        return report_stored(decode_predictor(string).require_single_fit())
    except Problem as problem:
        raise Problem(problem.code, f"Model {number}: {problem.detail}", problem.status) from None


def _coefficients(fits: Sequence[Fit], chosen: list[str] | None) -> list[TermAcrossFits]:
    tables = [{row.term: row for row in fit.coefficients} for fit in fits]
    known = dict.fromkeys(term for table in tables for term in table)
    if len(known) > _MOST_TERMS_ON_EVENT_LOOP:
        require_worker()
    across = []
    for term in dict.fromkeys(chosen or known):
        if term not in known:
            raise unknown_name("term", term, known)
        rows = [table.get(term) for table in tables]
        across.append(
            TermAcrossFits(
                term=term,
                estimate=[row.estimate if row else None for row in rows],
                std_error=[row.std_error if row else None for row in rows],
                p_value=[row.p_value if row else None for row in rows],
            )
        )
    return across


def _statistics(fits: Sequence[Fit]) -> list[StatisticAcrossFits]:
    """The lines below the coefficients. One that applies to no fit is left out."""
    lines = []
    for figures_of in (_absorbed_effects, _random_effects, _overall, _first_stages):
        each_fit = [figures_of(fit) for fit in fits]
        for label in dict.fromkeys(label for figures in each_fit for label in figures):
            values = [figures.get(label) for figures in each_fit]
            if any(value is not None for value in values):
                lines.append(StatisticAcrossFits(label, values))
    return lines


def _absorbed_effects(fit: Fit) -> dict[str, Figure]:
    factors = fit.model.description().get("absorbed", ())
    return {f"Effects: {factor.group}": "Yes" for factor in factors}


def _random_effects(fit: Fit) -> dict[str, Figure]:
    figures: dict[str, Figure] = {}
    for component in fit.model.description().get("random", ()):
        for term, sd in zip(component.terms, component.sd, strict=True):
            figures[f"SD: {term} by {component.group}"] = sd
    return figures


def _first_stages(fit: Fit) -> dict[str, Figure]:
    """These lines also show which fits are by two stages, and what each instruments."""
    stages = fit.extras["instruments"].first_stage if "instruments" in fit.extras else ()
    # A string reads an undefined F back as None, which would drop its line.
    return {f"First-stage F: {stage.term}": stage.f_statistic or math.nan for stage in stages}


def _overall(fit: Fit) -> dict[str, Figure]:
    summary, data = fit.summary, fit.model.data
    covariance: str = "CR2" if summary.covariance == "cluster" else summary.covariance
    if summary.cluster is not None:
        covariance += f" by {summary.cluster}"
    if summary.rival_cluster is not None:
        covariance += f" or {summary.rival_cluster}"
    # An R² of the fixed part alone, or one about zero, must not pass for the usual one.
    is_mixed = summary.method is not None
    is_usual = summary.baseline == "mean" and not is_mixed
    return {
        "SD: residual": summary.sigma if is_mixed else None,
        "Weights": (data.weights or "Yes") if data.weighted else None,
        "Standard errors": covariance,
        "Observations": summary.n,
        "R²": summary.r_squared if is_usual else None,
        "R² about zero": summary.r_squared if not is_usual and not is_mixed else None,
        "Within R²": summary.within_r_squared,
        "Marginal R²": summary.r_squared if is_mixed else None,
        "Conditional R²": summary.conditional_r_squared,
    }
