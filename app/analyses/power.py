"""How likely a study is to find each effect, and how many rows or groups it needs.

For given rows the power comes from the noncentral t. For other numbers of rows it comes from the
information in one row, and with random terms from that in groups like those in hand.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from ..arrays import Floats
from ..design.blocks import over_blocks
from ..design.design import INTERCEPT
from ..design.frame import ModelFrame
from ..design.generators import (
    check_generated,
    chosen_seed,
    implied_rows,
)
from ..design.random_terms import StatedVariance
from ..errors import Notice, OutOfRange, Problem, counted, listing, quoted
from ..formula.terms import Formula
from ..limits import enforce_limit, require_worker
from ..models.estimators import refuse_absorbed_effects
from ..models.inference import aliasing_warnings
from ..models.least_squares import reduce, too_few_rows
from ..models.mixed_study import MixedStudy
from ..models.model import Model
from ..numerics.distributions import Alternative
from ..numerics.mixed.planning import GroupCurves
from ..numerics.sample_size import (
    PlannedTest,
    PowerCurves,
    Refits,
    RowCurves,
    information_moments,
    linear_refits,
    tally,
)
from ..numerics.solution import Solution, solve, whiten
from ..numerics.triangle import norms
from ..settings import settings
from .estimates import Column, records
from .options import Level, PositiveCount
from .population import fixed_strata, population_of
from .scenario import Scenario, Study, StudyOptions, set_up

_USUAL_REPLICATES = 2_000
_USUAL_MIXED_WORK = 2e10
"""Unless told how many, a mixed model's refits stop at this work, which takes some seconds."""
_FEWEST_REPLICATES = 50
"""Rows whose number was not given are drawn only if the limits leave room for this many refits."""
_PASSES = 4
"""At most how many passes are made over a study's rows."""
_MOST_CEILINGS = 8
"""A warning gives the power of no more terms than this."""
_TRIAL_ROWS = 1_000
"""The size of the first study, from which the size that is needed is worked out."""


class PowerOptions(StudyOptions):
    replicates: PositiveCount | None = None
    """How many responses to draw and refit: 2,000, or fewer for many rows or random terms."""
    level: Level = 0.95
    alternative: Alternative = "two-sided"
    """For each t-test: whether the coefficient differs from zero, is less, or is greater."""
    target_power: float = Field(0.8, gt=0, lt=1)
    """The power for which `n_for_power` and `detectable_effect` are found."""

    @property
    def test(self) -> PlannedTest:
        return PlannedTest(self.level, self.alternative)


@dataclass
class TermPower:
    """The power of one coefficient's t-test, and how its estimate varies."""

    term: str
    """The design column's name."""
    std_error: float | None
    """The true standard error of its estimate."""
    df: float | None
    """Those of its test. With random terms, Satterthwaite's at the true variances."""
    power: float | None
    """The probability that the test rejects zero, from the noncentral t."""
    detectable_effect: float | None
    """The size of coefficient that these rows find with `target_power`."""
    rejection_rate: float | None
    """Share of the replicates in which it did."""
    coverage: float | None
    """Share of the replicates whose confidence interval held the true coefficient."""
    mean_estimate: float | None
    """Mean of the estimate over the replicates."""
    sd_estimate: float | None
    """Standard deviation of the estimate over the replicates."""
    n_for_power: int | None
    """The fewest rows that reach `target_power`, drawn afresh or spread as these are."""
    groups_for_power: int | None
    """With random terms: how many levels of the first one's grouping those rows make up."""


class Power(NamedTuple):
    terms: list[TermPower]
    curves: PowerCurves
    grouping: str | None
    """The grouping whose levels the curves count, or None if they count rows."""
    size: int
    """How many of those levels or rows the study has."""
    n: int
    replicates: int
    seed: int
    notices: list[Notice]


class _SamplingDistribution(NamedTuple):
    """How noise alone makes the kept coefficients' estimates vary, for the same rows."""

    solution: Solution
    whitened: Floats
    """`(n, rank)`: the weighted design, in whitened coordinates."""
    root: Floats
    """`(rank, rank)`: a root of the estimates' covariance."""
    truth: Floats
    expected: Floats
    """The estimates' means. Aliased columns and the errors' mean move these from `truth`."""
    notices: list[Notice]

    @property
    def std_errors(self) -> Floats:
        return norms(self.root, 1)

    def for_every_column(self, values: Floats, fill: float = math.nan) -> Floats:
        """From a value for each kept column, one for each design column: `fill` if aliased."""
        columns = self.solution.coefficient_columns
        filled = np.full(columns.stop, fill, float)
        filled[list(self.solution.kept)] = values
        return filled[columns]


class _Truth(NamedTuple):
    coefficients: Floats
    sigma: float
    variances: list[StatedVariance]
    """One for each random term."""


class _Findings(NamedTuple):
    """What is known of a study. The arrays have an entry for each design column."""

    n: int
    curves: PowerCurves
    std_errors: Floats
    df: Floats
    power: Floats
    simulated: dict[str, Column]
    """The figures from the refits, by their names in `TermPower`."""
    replicates: int
    notices: list[Notice]
    grouping: str | None = None


def find_power(study: Study, options: PowerOptions) -> Power:
    require_worker()
    formula = study.specification.formula
    terms = formula if isinstance(formula, Formula) else formula.terms
    seed = chosen_seed(options.seed)
    options = options.model_copy(update={"seed": seed})
    if terms.random:
        scenario = set_up(study, options)
        findings = _with_random_terms(scenario, options)
    elif options.n is None and isinstance(study.rows, Mapping) and not implied_rows(study.rows):
        scenario = set_up(study, options.model_copy(update={"n": _TRIAL_ROWS}))
        findings = _with_enough_rows(study, scenario, options)
    else:
        scenario = set_up(study, options)
        sampling = _sampling_distribution(scenario)
        row_curves, curve_notices = _row_curves(study, scenario, sampling, options.test)
        findings = _with_rows_in_hand(scenario, sampling, options, row_curves, curve_notices)

    curves, names = findings.curves, scenario.design.names
    size = curves.copies.n_levels if isinstance(curves, GroupCurves) else findings.n
    needed = curves.sizes_for(options.target_power)
    notices = findings.notices + _out_of_reach(findings, names, needed)
    if study.model is not None:
        notices += study.model.warnings_as_truth()
    if findings.replicates == 1:
        notices.append(Notice("one_replicate", "One replicate gives no `sd_estimate`."))
    return Power(
        terms=_term_powers(names, findings, options, needed, size),
        curves=curves,
        grouping=findings.grouping,
        size=size,
        n=findings.n,
        replicates=findings.replicates,
        seed=seed,
        notices=notices,
    )


def _term_powers(
    names: Sequence[str], findings: _Findings, options: PowerOptions, needed: Floats, size: int
) -> list[TermPower]:
    """`needed` has the size that each term needs, in the units in which the study has `size`."""
    sizes = [None if math.isnan(count) else int(count) for count in needed]
    df = np.where(np.isnan(findings.std_errors), np.nan, findings.df)
    detectable = options.test.detectable_effects(df, options.target_power)
    columns: dict[str, Column] = {
        "term": names,
        "std_error": findings.std_errors,
        "df": df,
        "power": findings.power,
        "detectable_effect": detectable * findings.std_errors,
        "n_for_power": [count and math.ceil(Fraction(count * findings.n, size)) for count in sizes],
        "groups_for_power": sizes if findings.grouping else None,
    }
    return records(TermPower, columns | findings.simulated)


def _out_of_reach(findings: _Findings, names: Sequence[str], needed: Floats) -> list[Notice]:
    """Why no size of study reaches the target for some terms."""
    curves, notices = findings.curves, []
    is_unreached = np.isnan(needed) & ~np.isnan(curves.coefficients)
    if isinstance(curves, GroupCurves) and curves.copies.shared:
        capped = np.flatnonzero(is_unreached & curves.has_effect).tolist()
        if capped:
            ceilings = curves.at(np.array([curves.copies.most_levels], float))
            figures = [f"{quoted(names[index])} nears {ceilings[index]:.3f}" for index in capped]
            message = (
                f"With ever more levels of {quoted(findings.grouping or '')}, the power of"
                f" {', '.join(figures[:_MOST_CEILINGS])}. To reach the target, add levels of"
                f" {listing(curves.copies.shared)}."
            )
            notices.append(Notice("power_ceiling", message))
        is_unreached &= ~curves.has_effect
    if is_unreached.any():
        terms = listing(list(compress(names, is_unreached)))
        direction = "" if curves.test.alternative == "two-sided" else " towards the `alternative`"
        message = f"No number of rows reaches the target without an effect{direction}: {terms}."
        notices.append(Notice("no_effect", message))
    return notices


def _with_random_terms(scenario: Scenario, options: PowerOptions) -> _Findings:
    sampling, truth, test = _sampling_distribution(scenario), _truth(scenario), options.test
    study = MixedStudy(scenario.design, scenario.rows, truth.variances, truth.sigma)
    affordable = math.ceil(_USUAL_MIXED_WORK / study.work_per_refit)
    replicates = _replicates(scenario, options, usual=min(affordable, _USUAL_REPLICATES))
    work = replicates * study.work_per_refit
    enforce_limit("max_work", work, "Multiply-adds to refit", advice="Send fewer `replicates`.")

    copies = study.copies()
    kept_indices = sampling.for_every_column(np.arange(len(sampling.truth), dtype=float), fill=0)
    curves = GroupCurves(
        test=test,
        coefficients=sampling.for_every_column(sampling.expected),
        untestable_size=1,
        copies=copies,
        indices=kept_indices.astype(np.intp),
    )
    refits = study.refits(test, replicates, scenario.seed)
    std_errors, df = copies.precision(copies.n_levels)
    n_refits, simulated = _simulated_figures(sampling, refits, test, std_errors)
    notices = scenario.notices + sampling.notices
    if n_refits < replicates:
        message = (
            f"The effects left no residual in {counted(replicates - n_refits, 'replicate')}, which"
            " /fit would refuse. The simulated figures are of the others."
        )
        notices.append(Notice("failed_refits", message))
    return _Findings(
        n=scenario.rows.frame.n,
        curves=curves,
        std_errors=sampling.for_every_column(std_errors),
        df=sampling.for_every_column(df),
        power=sampling.for_every_column(test.power(sampling.expected / std_errors, df)),
        simulated=simulated,
        replicates=n_refits,
        notices=notices,
        grouping=study.grouping_name,
    )


def _with_enough_rows(study: Study, trial: Scenario, options: PowerOptions) -> _Findings:
    """The findings with enough rows for every effect but the intercept's, however many that is."""
    for text, transform in trial.design.learned.items():
        if transform.scales_with_count and study.model is None:
            detail = f"The coefficients of {quoted(text)} are on a scale that depends on the rows."
            raise Problem("bad_option", f"{detail} Send `n`, or write `raw = TRUE` in it.")
    sampling = _sampling_distribution(trial)
    curves, notices = _row_curves(study, trial, sampling, options.test)
    needed = curves.sizes_for(options.target_power)
    if len(needed) > 1 and trial.design.names[0] == INTERCEPT:
        needed = needed[1:]
    n = _TRIAL_ROWS if np.isnan(needed).all() else int(np.nanmax(needed))
    if _can_simulate(trial, n, options.replicates or _FEWEST_REPLICATES):
        scenario = set_up(study, options.model_copy(update={"n": n}))
        sampling = _sampling_distribution(scenario)
        return _with_rows_in_hand(scenario, sampling, options, curves, notices)

    sizes = np.array([float(n)])
    std_errors, df = curves.precision_at(sizes)
    message = f"Refits of {counted(n, 'row')} would pass a limit, so no figure is simulated."
    return _Findings(
        n=n,
        curves=curves,
        std_errors=std_errors,
        df=df,
        power=curves.at(sizes),
        simulated=dict.fromkeys(["rejection_rate", "coverage", "mean_estimate", "sd_estimate"]),
        replicates=0,
        notices=[*trial.notices, *sampling.notices, *notices, Notice("not_simulated", message)],
    )


def _can_simulate(trial: Scenario, n: int, replicates: int) -> bool:
    """Whether the limits allow these refits of a study like the trial, but of n rows."""
    limits, design = settings(), trial.design
    return (
        n * (trial.n_generated / _TRIAL_ROWS + replicates) <= limits.max_generated_values
        and n * design.width <= limits.max_cells
        and _PASSES * n * design.width**2 <= limits.max_work
        and _PASSES * n * design.work_per_row <= limits.max_formula_work
    )


def _with_rows_in_hand(
    scenario: Scenario,
    sampling: _SamplingDistribution,
    options: PowerOptions,
    curves: RowCurves,
    curve_notices: list[Notice],
) -> _Findings:
    test, std_errors = options.test, sampling.std_errors
    replicates = _replicates(scenario, options, usual=_USUAL_REPLICATES)
    refits = linear_refits(sampling.whitened, sampling.root, test, replicates, scenario.seed)
    _, simulated = _simulated_figures(sampling, refits, test, std_errors)
    df = np.array([float(sampling.solution.residual_df)])
    return _Findings(
        n=scenario.rows.frame.n,
        curves=curves,
        std_errors=sampling.for_every_column(std_errors),
        df=df,
        power=sampling.for_every_column(test.power(sampling.expected / std_errors, df)),
        simulated=simulated,
        replicates=replicates,
        notices=scenario.notices + sampling.notices + curve_notices,
    )


def _replicates(scenario: Scenario, options: PowerOptions, usual: int) -> int:
    """How many responses to draw. Refuses more than the limit on drawn values allows."""
    n = scenario.rows.frame.n
    affordable = (settings().max_generated_values - scenario.n_generated) // n
    replicates = options.replicates or max(min(usual, affordable), 1)
    check_generated(scenario.n_generated + replicates * n)
    return replicates


def _simulated_figures(
    sampling: _SamplingDistribution, refits: Iterable[Refits], test: PlannedTest, std_errors: Floats
) -> tuple[int, dict[str, Column]]:
    """The number of refits, and `_Findings.simulated`."""
    counts = tally(refits, test, sampling.expected, sampling.truth, std_errors)
    return counts.n_refits, {
        "rejection_rate": sampling.for_every_column(counts.rejection_rate),
        "coverage": sampling.for_every_column(counts.coverage),
        "mean_estimate": sampling.for_every_column(counts.mean),
        "sd_estimate": sampling.for_every_column(counts.sd),
    }


def _sampling_distribution(scenario: Scenario) -> _SamplingDistribution:
    design, rows = scenario.design, scenario.rows
    refuse_absorbed_effects(design.terms, "/power")
    parameters = _truth(scenario)
    triangle, inputs = reduce(design, rows, with_response=False)
    if triangle.n < len(design.names):
        raise too_few_rows(design, triangle.n, rows.omissions.n_dropped)
    solution = solve(triangle, design.terms.intercept)
    if not solution.residual_df or not solution.rank:
        detail = f"A test needs more rows than coefficients, and there are {triangle.n}."
        raise Problem("no_residual_df", detail)

    def step(block: Floats, frame: ModelFrame) -> Floats:
        return frame.weighting.equalised(whiten(solution, block))[:, :-1]

    kept = list(solution.kept)
    truth = np.zeros(design.width)
    truth[solution.coefficient_columns] = parameters.coefficients
    sampling = _SamplingDistribution(
        solution=solution,
        whitened=np.vstack(list(over_blocks(design, rows, step, with_response=False))),
        root=solution.loadings[kept, :-1] * parameters.sigma,
        truth=truth[kept],
        expected=truth[kept] + _bias(solution, truth, scenario.options.error_mean),
        notices=aliasing_warnings(design, solution, inputs),
    )
    if not np.isfinite([sampling.std_errors, sampling.expected / sampling.std_errors]).all():
        raise OutOfRange("The coefficients and `sigma`")
    return sampling


def _truth(scenario: Scenario) -> _Truth:
    """The parameters as the request states them, or as its model has them."""
    truth, sigma = scenario.truth, scenario.options.sigma
    stated: Sequence[Any] = scenario.options.random or ()
    if isinstance(truth, Model):
        model = truth.require_truth("/power")
        truth, stated = np.nan_to_num(model.coefficients), model.description().get("random", ())
        if sigma is None and not model.noise.is_perfect:
            sigma = model.noise.sigma
    if not sigma:
        raise Problem("bad_option", "Power needs noise: `sigma` must be above zero.")
    if stated and not scenario.design.terms.random:
        raise Problem("bad_option", "`random` needs a random term in the formula, such as (1 | g).")
    return _Truth(truth, sigma, [StatedVariance(term.sd, term.correlation) for term in stated])


def _bias(solution: Solution, truth: Floats, error_mean: float) -> Floats:
    """What the kept coefficients take up of the aliased columns' effects and the errors' mean.

    `truth` has the true coefficient of each column of a block.
    """
    if error_mean and not solution.spans_constant:
        raise Problem("bad_option", "With `error_mean`, power needs a design with an intercept.")
    aliased, loadings = solution.aliased, solution.loadings[list(solution.kept), :-1]
    # What is left out is a constant, and the centred aliased columns in whitened coordinates.
    constant = error_mean + truth[aliased] @ solution.centre[aliased]
    centred = solution.projections[:, aliased] @ truth[aliased]
    if not solution.has_intercept:
        return np.asarray(loadings @ (centred + constant * solution.projections[:, 0]))
    bias = loadings @ centred
    bias[0] += constant
    return np.asarray(bias)


def _row_curves(
    study: Study, scenario: Scenario, sampling: _SamplingDistribution, test: PlannedTest
) -> tuple[RowCurves, list[Notice]]:
    """How power grows with the rows: of a population if there is one, or else of those in hand."""
    # Rows in hand are fixed, so their information neither varies nor is lost to chance.
    lost = variability = np.zeros(sampling.solution.rank)
    notices = []
    try:
        population = population_of(study, scenario)
        if population is not None:
            sampling = _sampling_distribution(population)
            directions = sampling.root / sampling.std_errors[:, None]
            strata = fixed_strata(study, population, scenario.table.n)
            lost, variability = information_moments(sampling.whitened, directions, strata)
    except Problem:
        cause = "The formula does not suit all that the generators may draw"
        notices.append(Notice("rows_in_hand", f"{cause}, so `n_for_power` rests on these rows."))
    curves = RowCurves(
        test=test,
        coefficients=sampling.for_every_column(sampling.expected),
        untestable_size=sampling.solution.rank,
        unit_errors=sampling.for_every_column(sampling.std_errors * len(sampling.whitened) ** 0.5),
        lost=sampling.for_every_column(lost, fill=0),
        variability=sampling.for_every_column(variability, fill=0),
    )
    return curves, notices
