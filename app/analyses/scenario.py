"""A stated truth and the rows that it applies to, which /simulate and /power share."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..arrays import Floats
from ..design.design import ByTerm, Design
from ..design.frame import HeldRows
from ..design.functions import learners
from ..design.generators import Balanced, Generator, check_generated, chosen_seed, generate
from ..design.random_terms import StatedVariance
from ..design.reading import Specification, kinds_of, model_data, plan_reading
from ..design.roles import complete_rows
from ..design.variables import source_column
from ..errors import Notice, Problem, counted, listing, quoted
from ..formula.syntax import names_in
from ..formula.terms import Formula
from ..models.estimators import refuse_absorbed_effects
from ..models.model import Model
from ..tables.json_table import JsonTable, Values
from ..tables.labels import spell
from ..tables.table import Kind, Sheet, Source, Table

Columns = Mapping[str, Values | Generator]


class Study(NamedTuple):
    """A study that is yet to be run, as the caller describes it."""

    rows: Source | Columns
    """A table, or else columns of which some may have to be drawn."""
    n: int | None
    specification: Specification
    truth: Model | ByTerm
    """A model, or the coefficients."""
    sigma: float | None
    """Needed with coefficients. With a model, it replaces the model's."""
    error_mean: float
    seed: int | None
    random: Sequence[StatedVariance] = ()
    """With coefficients: how the effects of each random term vary."""


class Scenario(NamedTuple):
    """The study with its rows drawn, and its design learned."""

    design: Design
    sheet: Sheet
    table: Table
    rows: HeldRows
    truth: Model | Floats
    sigma: float | None
    error_mean: float
    weights: str | None
    seed: int
    generated: int
    """How many values were drawn for the predictors."""
    notices: list[Notice]


def set_up(study: Study) -> Scenario:
    seed, truth = chosen_seed(study.seed), study.truth
    specification = _specification(study)
    source, generated = _drawn(study, seed)
    sheet, (terms,), roles, specs = plan = plan_reading(source, specification, with_response=False)
    refuse_absorbed_effects(terms, "A simulated study", "as random terms such as (1 | firm)")
    drawn = terms.drawn_name
    if drawn in specs:
        raise Problem("bad_formula", f"{quoted(drawn)} is drawn, so it cannot be an input too.")
    for call in () if isinstance(truth, Model) else learners(terms.response):
        if drawn in names_in(call):
            detail = f"{quoted(call.text)} has no inverse until it is fitted."
            raise Problem("no_inverse", f"{detail} Simulate a plain column.")
    if specs and isinstance(study.rows, Mapping) and not study.rows:
        raise Problem("no_rows", f"`data` must give values or a generator for {listing(specs)}.")
    table = sheet.read(specs)
    if study.n not in (None, table.n):
        raise Problem("lengths_differ", f"`n` is {study.n}, but there are {table.n} rows.")
    rows = complete_rows(table, roles)
    if not rows.frame.n:
        raise rows.omissions.no_rows()
    kinds: dict[str, Kind] = {drawn: "numeric", **kinds_of(table)}
    data = model_data(specification, plan, kinds, rows)
    notices = [*data.notices, *rows.omissions.notices, *_skipped(rows)]
    return Scenario(
        data.design,
        sheet,
        table,
        rows,
        truth if isinstance(truth, Model) else data.design.in_order(truth, "coefficients"),
        study.sigma,
        study.error_mean,
        specification.roles.weights,
        seed,
        generated,
        notices,
    )


def _specification(study: Study) -> Specification:
    """With the levels that the generators list. A weighted model needs weights."""
    specification, truth = study.specification, study.truth
    if isinstance(truth, Model):
        if truth.data.weighted and specification.roles.weights is None:
            detail = "The model has precision weights, so its sigma is that of a row of weight 1."
            raise Problem("weights_needed", f"{detail} Send the new rows' `weights`.")
        return specification
    formula = specification.formula
    if not isinstance(study.rows, Mapping) or not isinstance(formula, Formula):
        return specification
    numbers = {
        name for node in formula.variables if not source_column(node) for name in names_in(node)
    }
    listed = {
        name: tuple(map(spell, column.levels))
        for name, column in study.rows.items()
        if isinstance(column, Balanced) and name not in numbers
    }
    return specification._replace(levels={**listed, **specification.levels})


def _drawn(study: Study, seed: int) -> tuple[Source, int]:
    if not isinstance(study.rows, Mapping):
        return study.rows, 0
    if not study.rows:  # a model of the mean alone
        if study.n is None:
            raise Problem("bad_form", "There are no rows. Send `data`, `X`, a file or `n`.")
        check_generated(study.n)
        return JsonTable({}, [{}] * study.n), 0
    columns, generated = generate(study.rows, study.n, seed)
    return JsonTable(columns), generated


def _skipped(rows: HeldRows) -> list[Notice]:
    if not (skipped := rows.n_input - rows.frame.n):
        return []
    lacking = f" (no value in {listing(rows.omissions.columns)})" if rows.omissions.columns else ""
    message = f"Nothing was drawn for {counted(skipped, 'row')}, incomplete or of weight 0"
    return [Notice("missing_input", f"{message}{lacking}.")]
