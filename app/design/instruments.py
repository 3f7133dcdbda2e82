"""The columns of a fit with instruments, and the refusals of formulas that misplace them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..errors import Notice, Problem, counted, quoted
from ..formula.syntax import HOW_TO_INSTRUMENT, Name, names_in
from ..formula.terms import Terms
from ..limits import enforce_limit
from ..tables.labels import is_plain_number
from ..tables.table import Kind
from .design import Design
from .frame import Rows
from .grouping import Grouping, whole_numbers
from .inputs import InputSummary


def n_exogenous_columns(design: Design) -> int:
    """How many columns of a block, counting the constant, come before the instrumented ones."""
    return design.layout[design.terms.n_exogenous].columns.start


def _column_counts(design: Design, first_stage: Design) -> tuple[int, int]:
    """How many columns are instrumented, and how many are instruments."""
    n_shared = n_exogenous_columns(design) + 1  # Both designs have the response too.
    return design.width - n_shared, first_stage.width - n_shared


def wide_design(design: Design, first_stage: Design) -> Design:
    """The wide design, `[1 W X Z y]`: the model's own, with the instruments put in before y."""
    n_instrumented, n_instruments = _column_counts(design, first_stage)
    enforce_limit("max_columns", len(design.names) + n_instruments, "Columns and instruments")
    added = []
    for term in first_stage.layout[design.terms.n_exogenous :]:
        start, stop = term.columns.start + n_instrumented, term.columns.stop + n_instrumented
        added.append(term._replace(columns=range(start, stop)))
    variables = {node.text: node for node in design.terms.variables + first_stage.terms.variables}
    return replace(
        design,
        terms=replace(design.terms, variables=tuple(variables.values())),
        kinds={**first_stage.kinds, **design.kinds},
        levels={**first_stage.levels, **design.levels},
        learned={**first_stage.learned, **design.learned},
        layout=(*design.layout, *added),
        names=design.names + first_stage.names[-n_instruments:],
        width=design.width + n_instruments,
    )


def without_instruments(inputs: InputSummary, design: Design) -> InputSummary:
    """The summary of the model's own inputs, which come before those of the instruments."""
    assert inputs.means is not None
    assert inputs.counts is not None
    added = np.arange(len(design.ranged_inputs), len(inputs.means))
    return inputs._replace(
        ranges=np.delete(inputs.ranges, added, axis=1),
        means=np.delete(inputs.means, added),
        counts=inputs.counts[: sum(map(len, design.levels.values()))],
        weighted=None if inputs.weighted is None else np.delete(inputs.weighted, 1 + added),
    )


def check_instrument_count(design: Design, first_stage: Design) -> None:
    n_instrumented, n_instruments = _column_counts(design, first_stage)
    if n_instruments < n_instrumented:
        raise Problem(
            "too_few_instruments",
            f"The formula has {counted(n_instrumented, 'instrumented column')} but"
            f" {counted(n_instruments, 'instrument')}, and each such column needs one. An exogenous"
            " term does not count. For x + x:g, the instruments may be z + z:g.",
        )


def endogeneity_warnings(terms: Terms) -> list[Notice]:
    """A warning if a term that is taken as exogenous is made from an instrumented one."""
    inputs = [
        {name for index in term for name in names_in(terms.variables[index])}
        for term in terms.terms
    ]
    for label, exogenous in zip(terms.labels, inputs[: terms.n_exogenous], strict=False):
        if any(instrumented <= exogenous for instrumented in inputs[terms.n_exogenous :]):
            message = (
                f"{quoted(label)} is taken as exogenous, though it is made from an instrumented"
                " term. Instrument it too, as in y ~ g | x + x:g ~ z + z:g."
            )
            return [Notice("endogenous_term", message)]
    return []


def refuse_instruments(terms: Terms, purpose: str, advice: str) -> None:
    if terms.n_instrumented:
        detail = f"{purpose} does not apply to a model with instruments."
        raise Problem("instrumented_model", f"{detail} {advice}")


# ivreg writes y ~ x + w | z + w, which here would absorb z and w. These are the two signs of it.


def refuse_repeated_term(terms: Terms, kinds: Mapping[str, Kind]) -> None:
    """Refuses a numeric column that is both absorbed and a bare term, in no interaction."""
    if terms.n_instrumented or not terms.absorbed:
        return
    crossed = {index for term in terms.terms if len(term) > 1 for index in term}
    for index, variable in enumerate(terms.variables):
        is_bare_number = isinstance(variable, Name) and kinds.get(variable.name) == "numeric"
        if is_bare_number and index not in crossed and tuple(names_in(variable)) in terms.absorbed:
            raise _not_a_factor(variable.text, "is a term before the bar too")


def refuse_measurement(terms: Terms, factor: Grouping, rows: Rows) -> None:
    """Refuses to absorb a column of numbers that has fractions, and mostly distinct values."""
    levels = factor.columns[0].levels
    if terms.n_instrumented or len(factor.columns) > 1 or whole_numbers(levels) is not None:
        return
    if not all(map(is_plain_number, levels)) or not (np.array(list(levels), float) % 1).any():
        return
    if 2 * factor.size > sum(rows.map(lambda frame: frame.n, width=1)):
        raise _not_a_factor(factor.name, "has fractions and mostly distinct values")


def _not_a_factor(name: str, sign: str) -> Problem:
    detail = f"After a lone bar come the factors whose effects are absorbed, but {quoted(name)}"
    return Problem("bad_formula", f"{detail} {sign}. {HOW_TO_INSTRUMENT}")
