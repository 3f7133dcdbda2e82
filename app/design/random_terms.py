"""A design's random terms: their columns, the covariances that they allow, and draws of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..errors import Problem, counted, listing, quoted
from ..formula.terms import Combination, expand
from .blocks import design_block
from .design import Design, assemble
from .frame import HeldRows, ModelFrame
from .grouping import learn_grouping

_ROUNDING = 1e-9
_NOT_SPANNED = 1e-7


class RandomDesign(NamedTuple):
    """What varies between the levels of one grouping."""

    design: Design
    group: Combination
    is_correlated: bool

    @property
    def names(self) -> tuple[str, ...]:
        return self.design.names

    @property
    def n_variances(self) -> int:
        """With the covariances."""
        size = len(self.names)
        return size * (size + 1) // 2 if self.is_correlated else size

    @property
    def text(self) -> str:
        terms = self.design.terms
        varying = " + ".join(terms.labels if terms.intercept else ("0", *terms.labels)) or "1"
        return f"({varying} {'|' if self.is_correlated else '||'} {':'.join(self.group)})"

    def columns(self, frame: ModelFrame) -> Floats:
        return design_block(self.design, frame, with_response=False)[
            :, self.design.coefficient_columns
        ]


class StatedVariance(NamedTuple):
    sd: Sequence[float]
    correlation: Sequence[Sequence[float | None]] | None


def random_designs(design: Design) -> list[RandomDesign]:
    """In the formula's order. They share the levels and transforms that the design learned."""
    found = []
    for formula, group, is_correlated in design.terms.random:
        terms = expand(formula, ())
        if terms.response.text != design.terms.response.text:  # one of those in cbind()
            terms = replace(terms, response=design.terms.response)
        kinds = tuple(pair for pair in design.kinds.items() if pair[0] in terms.column_names)
        learned = tuple(design.learned.items())
        own = assemble(terms, kinds, tuple(design.levels.items()), learned, None)
        found.append(RandomDesign(own, group, is_correlated))
    return found


def stated_roots(terms: Sequence[RandomDesign], stated: Sequence[StatedVariance]) -> list[Floats]:
    """For each term, a matrix that takes standard normal draws to its effects."""
    if len(stated) != len(terms):
        detail = "`random` needs one entry, with its `sd`, for each random term of the formula:"
        raise Problem("bad_option", f"{detail} {listing([term.text for term in terms])}.")
    return [_root(term, *variance) for term, variance in zip(terms, stated, strict=True)]


def draw_effects(
    terms: Sequence[RandomDesign],
    roots: Sequence[Floats],
    rows: HeldRows,
    count: int,
    random: np.random.Generator,
) -> Floats | float:
    """What the random terms add to each row. Each of `count` responses has new groups."""
    total: Floats | float = 0.0
    for term, root in zip(terms, roots, strict=True):
        grouping = learn_grouping(term.group, rows)
        codes = grouping.codes(rows.frame)
        for column in (term.columns(rows.frame) @ root).T:
            total += random.standard_normal((count, grouping.size))[:, codes] * column
    return total


def contains_variances(large: Design, small: Design, rows: HeldRows) -> bool:
    """It does if each change that `small` allows in the rows' covariance, `large` allows too.

    Those matrices have a row and a column for every row, but one random vector tells them apart.
    """
    if not small.terms.random or not large.terms.random:
        return not small.terms.random
    probe = np.random.default_rng(0).standard_normal(rows.frame.n)
    allowed, needed = _changes(large, rows, probe), _changes(small, rows, probe)
    left = needed - allowed @ np.linalg.lstsq(allowed, needed, rcond=1e-12)[0]
    return bool(np.linalg.norm(left, axis=0).max() < _NOT_SPANNED)


def _changes(design: Design, rows: HeldRows, probe: Floats) -> Floats:
    """A unit column for each variance and covariance: its matrix times the probe."""
    found = []
    for term in random_designs(design):
        codes = learn_grouping(term.group, rows).codes(rows.frame)
        columns = term.columns(rows.frame)
        columns = (np.linalg.qr(columns)[0] if term.is_correlated else columns).T
        sums = [np.bincount(codes, column * probe)[codes] for column in columns]
        for first in range(len(columns)):
            seconds = range(first + 1) if term.is_correlated else [first]
            found += [
                columns[first] * sums[other] + columns[other] * sums[first] for other in seconds
            ]
    changes = np.array(found).T
    return np.asarray(changes / np.linalg.norm(changes, axis=0).clip(1e-300))


def _root(
    term: RandomDesign, sd: Sequence[float], correlation: Sequence[Sequence[float | None]] | None
) -> Floats:
    size, name = len(term.names), quoted(term.text)
    if len(sd) != size:
        detail = f"`sd` has {counted(len(sd), 'number')}, but {name} has the effects"
        raise Problem("lengths_differ", f"{detail} {listing(term.names)}.")
    if correlation is not None and [len(row) for row in correlation] != [size] * size:
        raise Problem("lengths_differ", f"The `correlation` of {name} must be {size} by {size}.")
    # A fit gives null for a correlation with an effect that does not vary.
    matrix = np.eye(size) if correlation is None else np.nan_to_num(np.array(correlation, float))
    values, vectors = np.linalg.eigh(matrix)
    if max(*np.abs(matrix - matrix.T).flat, *np.abs(matrix.diagonal() - 1), -values[0]) > _ROUNDING:
        detail = f"The `correlation` of {name} must be symmetric, with 1 on its diagonal and no"
        raise Problem("bad_option", f"{detail} negative eigenvalue.")
    if not term.is_correlated and np.abs(matrix - np.eye(size)).max() > _ROUNDING:
        raise Problem("bad_option", f"The effects of {name} are uncorrelated. Write | for ||.")
    # The symmetric root is unique, so a seed draws the same effects on every machine.
    return np.asarray(np.array(sd)[:, None] * (vectors * np.sqrt(values.clip(0))) @ vectors.T)
