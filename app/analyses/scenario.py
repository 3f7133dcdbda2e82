"""A stated truth and the rows that it applies to, which /simulate and /power share."""

from collections.abc import Collection, Mapping
from typing import Annotated, NamedTuple

from pydantic import Field

from ..arrays import Floats
from ..design.design import Design, ReferenceOnly, reference_first
from ..design.frame import HeldRows
from ..design.generators import Balanced, Generator, check_generated, chosen_seed, generate
from ..design.instruments import refuse_instruments
from ..design.reading import Specification, kinds_of, model_data, plan_reading
from ..design.roles import complete_rows
from ..design.transforms import learners
from ..design.variables import source_column
from ..errors import Notice, Problem, counted, listing, quoted
from ..formula.syntax import names_in
from ..formula.terms import Formula, Terms
from ..models.estimators import refuse_absorbed_effects
from ..models.model import Model
from ..tables.json_table import JsonTable, Values
from ..tables.labels import spell
from ..tables.table import Kind, Sheet, Source, Table
from .options import NumberPerTerm, Options, PositiveCount, Seed

Columns = Mapping[str, Values | Generator]


class RandomVariance(Options):
    """How the effects of one random term vary."""

    sd: list[Annotated[float, Field(ge=0)]] = Field(fail_fast=True)
    """The standard deviation of each effect, the intercept's first."""
    correlation: list[list[float | None]] | None = Field(None, fail_fast=True)
    """Their correlation matrix. They are uncorrelated unless it is given."""


class StudyOptions(Options):
    n: PositiveCount | None = None
    """The number of rows for generators to draw. /power finds it, unless given."""
    coefficients: NumberPerTerm | None = None
    """The true coefficients: a list in design order, intercept first, or an object by term name."""
    sigma: Annotated[float, Field(ge=0)] | None = None
    """The standard deviation of the errors. With a fitted `model`, it replaces the model's."""
    random: list[RandomVariance] | None = Field(None, fail_fast=True)
    """With `coefficients`: one entry for each random term of the formula, in order."""
    error_mean: float = 0
    """The mean of the errors."""
    seed: Seed = None


class Study(NamedTuple):
    """The rows and the design of a study that is yet to be run."""

    rows: Source | Columns
    """A table, or else columns of which some may have to be drawn."""
    specification: Specification
    model: Model | None
    """The truth. Without a model, the options state the coefficients and sigma."""


class Scenario(NamedTuple):
    """A study with its predictors drawn, and its design learned."""

    options: StudyOptions
    design: Design
    sheet: Sheet
    table: Table
    rows: HeldRows
    truth: Model | Floats
    """A model, or the stated coefficients in design order."""
    weights: str | None
    """The column or expression of the precision weights."""
    seed: int
    n_generated: int
    """How many values were drawn for the predictors."""
    notices: list[Notice]


def set_up(study: Study, options: StudyOptions) -> Scenario:
    seed = chosen_seed(options.seed)
    _require_weights(study)
    specification = _with_generated_levels(study)
    source, n_generated = _draw_predictors(study, options.n, seed)
    plan = plan_reading(source, specification, with_response=False)
    terms = plan.terms[0]
    _check_formula(study, terms, plan.specs)
    table = plan.sheet.read(plan.specs)
    if options.n not in (None, table.n):
        raise Problem("lengths_differ", f"`n` is {options.n}, but there are {table.n} rows.")
    rows = complete_rows(table, plan.roles)
    if not rows.frame.n:
        raise rows.omissions.no_rows()
    kinds: dict[str, Kind] = {terms.response_column: "numeric", **kinds_of(table)}
    data = model_data(specification, plan, kinds, rows)
    truth: Model | Floats | None = study.model
    if truth is None:
        assert options.coefficients is not None  # A study without a model must state them.
        truth = data.design.in_order(options.coefficients, "coefficients")
    return Scenario(
        options=options,
        design=data.design,
        sheet=plan.sheet,
        table=table,
        rows=rows,
        truth=truth,
        weights=specification.roles.weights,
        seed=seed,
        n_generated=n_generated,
        notices=[*data.notices, *rows.omissions.notices, *_skipped_rows(rows)],
    )


def _require_weights(study: Study) -> None:
    if study.model and study.model.data.weighted and study.specification.roles.weights is None:
        detail = "The model has precision weights, so its sigma is that of a row of weight 1."
        raise Problem("weights_needed", f"{detail} Send the new rows' `weights`.")


def _check_formula(study: Study, terms: Terms, inputs: Collection[str]) -> None:
    """Refuses a formula whose response cannot be drawn, or whose inputs were not given."""
    if study.model is None:
        refuse_absorbed_effects(terms, "A study from stated coefficients")
    advice = "Its noise is drawn apart from the predictors, so nothing would need an instrument."
    refuse_instruments(terms, "A simulated study", advice)
    response = terms.response_column
    if response in inputs:
        raise Problem("bad_formula", f"{quoted(response)} is drawn, so it cannot be an input too.")
    if study.model is None:
        for call in learners(terms.response):  # such as scale(y), which learns from the rows
            if response in names_in(call):
                detail = f"{quoted(call.text)} has no inverse until it is fitted."
                raise Problem("no_inverse", f"{detail} Simulate a plain column.")
    if inputs and isinstance(study.rows, Mapping) and not study.rows:
        raise Problem("no_rows", f"`data` must give values or a generator for {listing(inputs)}.")


def _with_generated_levels(study: Study) -> Specification:
    """The specification, with the levels that generators list, in the order that they list them.

    A column that the formula computes with, as in `log(dose)`, stays a column of numbers.
    """
    specification, formula = study.specification, study.specification.formula
    if not isinstance(study.rows, Mapping) or not isinstance(formula, Formula):
        return specification
    computed_with: set[str] = set()
    for variable in formula.variables:
        if not source_column(variable):
            computed_with.update(names_in(variable))
    levels = {
        name: tuple(map(spell, column.levels))
        for name, column in study.rows.items()
        if isinstance(column, Balanced) and name not in computed_with
    }
    for name, stated in specification.levels.items():
        if name in levels and isinstance(stated, ReferenceOnly):
            (reference,) = stated
            levels[name] = reference_first(levels[name], reference, name)
        else:
            levels[name] = stated
    return specification._replace(levels=levels)


def _draw_predictors(study: Study, n: int | None, seed: int) -> tuple[Source, int]:
    """The study's rows with every generator drawn, and how many values that took."""
    if not isinstance(study.rows, Mapping):
        return study.rows, 0
    if not study.rows:  # A model of the mean alone has rows, but no columns.
        if n is None:
            raise Problem("bad_form", "There are no rows. Send `data`, `X`, a file or `n`.")
        check_generated(n)
        return JsonTable({}, [{}] * n), 0
    columns, n_generated = generate(study.rows, n, seed)
    return JsonTable(columns), n_generated


def _skipped_rows(rows: HeldRows) -> list[Notice]:
    n_skipped = rows.n_input - rows.frame.n
    if not n_skipped:
        return []
    message = f"Nothing was drawn for {counted(n_skipped, 'row')}, incomplete or of weight 0"
    if rows.omissions.columns:
        message += f" (no value in {listing(rows.omissions.columns)})"
    return [Notice("missing_input", f"{message}.")]
