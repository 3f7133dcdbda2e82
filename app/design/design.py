"""The frozen design: everything needed to turn any rows into the same design columns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, identity
from ..cache import cached
from ..errors import Problem, counted, listing, quoted, unknown_name
from ..formula.syntax import Name, Node, label
from ..formula.terms import Terms
from ..limits import enforce_limit
from ..tables.table import ColumnSpec, Kind
from .functions import transform_of
from .transforms import Learned, Learner
from .variables import check_dates, is_categorical, source_column

INTERCEPT = "(Intercept)"
LONGEST_NAME = 500
MANY_LEVELS = (
    "A factor of many levels needs no columns: absorb it, as in y ~ x | firm, make it a random"
    " effect, as in y ~ x + (1 | firm), or fit each level with /fit-many and `by`."
)
_MANY = 20

Levels = tuple[str, ...]
ByTerm = float | Sequence[float] | Mapping[str, float]


class Part(NamedTuple):
    """One variable's share in a term."""

    variable: Node
    levels: Levels | None
    first_level: int
    """1 for contrasts with the reference level, 0 for a column per level."""


class TermColumns(NamedTuple):
    label: str
    parts: tuple[Part, ...]
    columns: range
    """In a row of a block, where the constant is 0 and the response is last."""


@dataclass(frozen=True, eq=False)
class Design:
    terms: Terms
    kinds: Mapping[str, Kind]
    levels: Mapping[str, Levels]
    """By the text of each categorical variable."""
    learned: Learned
    intercept_column: str | None
    """The name of the column of ones that a textbook design matrix starts with."""
    layout: tuple[TermColumns, ...]
    names: tuple[str, ...]
    width: int
    """Of a block: the constant, the other design columns, and the response."""

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The columns that the predictors are made from."""
        return tuple(name for name in self.terms.predictor_names if name in self.kinds)

    @cached_property
    def response_inputs(self) -> tuple[str, ...]:
        return tuple(name for name in self.terms.response_names if name in self.kinds)

    @cached_property
    def ranged_inputs(self) -> tuple[str, ...]:
        return tuple(name for name in self.inputs if self.kinds[name] != "category")

    @cached_property
    def plain_columns(self) -> dict[str, int]:
        """The inputs that are design columns as they stand, and where."""
        return {name: term.columns[0] for term in self.layout if (name := self._plain(term))}

    @cached_property
    def derived_terms(self) -> tuple[TermColumns, ...]:
        return tuple(term for term in self.layout if not self._plain(term))

    @cached_property
    def computed(self) -> tuple[Node, ...]:
        """The numeric variables, and the response, that are computed from columns."""
        calls = (node for node in self.terms.variables if not isinstance(node, Name))
        found = tuple(node for node in calls if node.text not in self.levels)
        is_plain = isinstance(self.terms.response, Name) and not self.terms.offsets
        return found if is_plain else (*found, self.terms.response)

    @cached_property
    def column_levels(self) -> dict[str, Levels]:
        """The levels of the columns that are categorical variables as they stand."""
        sources = ((source_column(node), self.levels[node.text]) for node in self.factors)
        return {name: levels for name, levels in sources if name and name in self.kinds}

    @cached_property
    def stated_levels(self) -> dict[str, Levels]:
        """The `levels` option that gives every factor the levels that it has here."""
        return {source_column(node) or node.text: self.levels[node.text] for node in self.factors}

    @cached_property
    def matrix_names(self) -> tuple[str, ...]:
        """What the columns of a matrix of new rows stand for."""
        return (
            self.inputs if self.intercept_column is None else (self.intercept_column, *self.inputs)
        )

    @cached_property
    def specs(self) -> dict[str, ColumnSpec]:
        """How to read new rows: each column as the kind that it was."""
        levels = self.column_levels
        return {name: ColumnSpec(kind, levels.get(name, ())) for name, kind in self.kinds.items()}

    @cached_property
    def input_specs(self) -> dict[str, ColumnSpec]:
        return {name: self.specs[name] for name in self.inputs}

    @cached_property
    def factors(self) -> tuple[Node, ...]:
        return tuple(node for node in self.terms.variables if node.text in self.levels)

    @cached_property
    def coefficient_columns(self) -> slice:
        """The places in a row of a block that have a coefficient."""
        return slice(0 if self.terms.intercept else 1, self.width - 1)

    def contrasts(self, weights: Floats | None = None) -> Floats:
        """Rows of weights on the coefficients, laid out as a block. By default, one for each."""
        if weights is None:
            return identity(self.width)[self.coefficient_columns]
        rows = np.zeros((len(weights), self.width))
        rows[:, self.coefficient_columns] = weights
        return rows

    def has_response(self, text: str) -> bool:
        """Whether this is the response, as a column's name or as a formula would write it."""
        response = self.terms.response
        return "".join(text.split()) in {
            "".join(one.split()) for one in (response.text, label(response))
        }

    def is_reference(self, pieces: Sequence[str]) -> bool:
        """Whether these parts of a name, as `arm[a]`, would be a column but for a reference."""
        return any(
            len(term.parts) == len(pieces)
            and all(
                piece.removeprefix(label(part.variable)) in _suffixes(part._replace(first_level=0))
                and piece.startswith(label(part.variable))
                for piece, part in zip(pieces, term.parts, strict=True)
            )
            for term in self.layout
        )

    def in_order(self, given: ByTerm, field: str) -> Floats:
        """A request's numbers for the coefficients, in design order however they were written."""
        names = self.names
        if isinstance(given, float | int):
            return np.full(len(names), float(given))
        if isinstance(given, Mapping):
            spellings = {"".join(name.split()): name for name in names}
            known = set(names)
            values = {
                key if key in known else spellings.get("".join(key.split()), key): value
                for key, value in given.items()
            }
            for key in values:
                if key not in known:
                    raise unknown_name("term", key, names)
            if absent := [name for name in names if name not in values]:
                raise Problem("missing_term", f"`{field}` gives no number for {listing(absent)}.")
            given = [values[name] for name in names]
        if len(given) != len(names):
            detail = (
                f"`{field}` has {counted(len(given), 'number')}, for {len(names)} design columns:"
            )
            raise Problem("lengths_differ", f"{detail} {listing(names)}.")
        return np.array(given, float)

    @cached_property
    def size(self) -> int:
        """A bound on the bytes that this holds."""
        names = (*self.names, *(level for levels in self.levels.values() for level in levels))
        return self.terms.size + sum(300 + 12 * len(name) for name in names)

    def _plain(self, term: TermColumns) -> str | None:
        variable, levels, _ = term.parts[0]
        is_plain = len(term.parts) == 1 and levels is None and isinstance(variable, Name)
        return label(variable) if is_plain and label(variable) in self.kinds else None


@cached(lambda design: design.size)
def assemble(
    terms: Terms,
    kinds: tuple[tuple[str, Kind], ...],
    levels: tuple[tuple[str, Levels], ...],
    learned: tuple[tuple[str, Learner], ...],
    ones: str | None,
) -> Design:
    """The mappings come as pairs, because the cache needs arguments that it can hash."""
    coded = _coded_terms(terms, dict(kinds), dict(levels))
    sizes = [math.prod(len(_suffixes(part)) for part in parts) for parts in coded]
    advice = MANY_LEVELS if any(len(one) > _MANY for _, one in levels) else ""
    count = min(sum(sizes) + terms.intercept, 1e18)
    enforce_limit("max_columns", count, "Design columns", advice=advice)
    layout, names, start = [], [INTERCEPT] * terms.intercept, 1
    for term_label, parts, size in zip(terms.labels, coded, sizes, strict=True):
        layout.append(TermColumns(term_label, parts, range(start, start + size)))
        start += size
        # The first variable's columns vary fastest, as in R.
        choices = [[label(part.variable) + suffix for suffix in _suffixes(part)] for part in parts]
        names += [":".join(reversed(choice)) for choice in product(*reversed(choices))]
    if len(set(names)) < len(names):
        twice = next(name for index, name in enumerate(names) if name in names[:index])
        detail = f"Two design columns would be named {quoted(twice)}. Rename a column or a level."
        raise Problem("duplicate_name", detail)
    return Design(
        terms,
        dict(kinds),
        dict(levels),
        dict(learned),
        ones,
        tuple(layout),
        tuple(names),
        start + 1,
    )


def _coded_terms(
    terms: Terms, kinds: Mapping[str, Kind], levels: Mapping[str, Levels]
) -> list[tuple[Part, ...]]:
    """R's rule: a factor gets contrasts if the rest of its term is empty or in an earlier term."""
    for name in kinds:
        _check_length(name, "A column's name")
    for variable in (terms.response, *terms.variables):
        check_dates(variable, kinds)
    coded, earlier = [], [0]
    constant_is_spanned = terms.intercept or bool(terms.absorbed)
    for term in terms.terms:
        bits, parts = sum(1 << index for index in term), []
        for index in term:
            variable = terms.variables[index]
            if not is_categorical(variable, kinds):
                parts.append(Part(variable, None, 0))
                continue
            rest = bits ^ 1 << index
            contrasts = constant_is_spanned and any(rest & other == rest for other in earlier)
            constant_is_spanned = True
            parts.append(_factor_part(variable, levels[variable.text], contrasts))
        coded.append(tuple(parts))
        earlier.append(bits)
    return coded


def _factor_part(variable: Node, levels: Levels, contrasts: bool) -> Part:
    _check_length(max(levels, key=len), f"A level of {quoted(label(variable))}")
    if contrasts and len(levels) == 1:
        detail = f"{quoted(label(variable))} has only the level {quoted(levels[0])}."
        raise Problem("single_level", f"{detail} Leave it out, or list every level in `levels`.")
    return Part(variable, levels, int(contrasts))


def _suffixes(part: Part) -> list[str]:
    if part.levels is not None:
        return [f"[{level}]" for level in part.levels[part.first_level :]]
    width = transform_of(part.variable).width
    return [f"[{column}]" for column in range(1, width + 1)] if width > 1 else [""]


def _check_length(text: str, what: str) -> None:
    if len(text) > LONGEST_NAME:
        raise Problem("over_limit", f"{what}, {quoted(text)}, is over {LONGEST_NAME} characters.")
