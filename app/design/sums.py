"""Averages over the fitted rows, read from the sums that a model keeps.

A triangle holds the weighted average of the product of any two design columns. So it holds the
average of a product of variables whenever two terms have those variables between them. With
`y ~ arm * x + segment`, the average of x times a segment's indicator comes from the terms `x` and
`segment`. A factor with a column for each level can be summed out of a term, and the reference
level, which has no column, is what the other levels leave of the total.

Every array here has a first axis for the fits, whose length is 1 unless the model holds many.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from string import ascii_letters

import numpy as np

from ..arrays import Floats
from ..formula.syntax import Node, column, label
from ..limits import count_formula_work
from .design import Coding, Design, TermColumns
from .inputs import InputSummary

LEAST_SHARE = 1e-11
"""A share of the rows' weight below this is what rounding leaves of a share of zero."""

_CANCELLATION = 1e-13
"""A sum below this share of the size of its terms is what rounding leaves of zero."""

_CONSTANT = TermColumns("1", (), range(1))
_WORK_PER_TERM_COMPARED = 500


class NotInSums(Exception):
    """The sums do not determine the average of the product of these variables."""

    def __init__(self, variables: Sequence[Node]) -> None:
        self.variables = variables


def moment_roots(r: Floats, centres: Floats) -> Floats:
    """The `roots` of `RowSums`, from triangles `(n_fits, width, width)` and their centres."""
    roots = r[:, :-1, :-1] / r[:, :1, :1]
    roots[:, 0] += centres[:, :-1]
    return roots


def inputs_without_columns(design: Design) -> list[Node]:
    """The numeric inputs and the offsets whose means a triangle does not hold."""
    names = [name for name in design.ranged_inputs if name not in design.plain_columns]
    return [*map(column, names), *design.terms.offsets]


@dataclass
class RowSums:
    """All that a model knows of its fitted rows. Every average counts weights and frequencies."""

    design: Design
    """Where the fits have centres of their own, it takes a row's position for its fit's number."""
    roots: Floats
    """`(n_fits, width - 1, width - 1)`: each fit's S, where S'S has the average products of the
    constant and the design columns. So its first row has their means.

    A refused fit's is NaN. So are the later rows for absorbed effects in a string of format 2.
    """
    input_means: Mapping[str, Floats]
    """`(n_fits,)` for some ranged inputs and offsets, by label. They need not be design columns."""
    inputs: InputSummary
    is_weighted: bool
    """Whether the rows have precisions, which the means and counts in `inputs` ignore."""

    @property
    def n_fits(self) -> int:
        return len(self.roots)

    def average(self, codings: Sequence[Coding]) -> Floats:
        """The average of each product of one column from each coding, or else `NotInSums`.

        Its shape is `(n_fits, n_columns of the first coding, n_columns of the second, ...)`.
        """
        if not codings:
            return self.roots[:, 0, 0]
        averages = self._from_inputs(codings[0]) if len(codings) == 1 else None
        if averages is None:
            averages = self._from_two_terms(codings)
        if averages is not None:
            return averages
        for index, coding in enumerate(codings):
            if _has_every_level(coding):
                before, after, axis = codings[:index], codings[index + 1 :], index + 1
                others = self.average([*before, coding._replace(first_level=1), *after])
                reference = self.average([*before, *after]) - others.sum(axis)
                reference = _without_rounding(reference, np.abs(others).sum(axis))
                return np.concatenate([np.expand_dims(reference, axis), others], axis)
        raise NotInSums([coding.variable for coding in codings])

    def shares(self, factor: Node) -> Floats:
        """`(n_fits, n_levels)`: each level's share of the rows, or NaN if that is not known."""
        levels = self.design.levels[factor.text]
        try:
            shares = self.average([Coding(factor, levels)])
        except NotInSums:
            return np.full((self.n_fits, len(levels)), np.nan)
        return np.where(shares < LEAST_SHARE, 0, shares)

    def _from_inputs(self, coding: Coding) -> Floats | None:
        """The average of one factor, bare input or offset, which need not be a term."""
        if coding.levels is None:
            means = self.input_means.get(label(coding.variable))
            return None if means is None else means[:, None]
        counts = self.inputs.level_counts(self.design).get(coding.variable.text)
        if counts is None or self.is_weighted:
            return None
        return np.asarray(counts[None, coding.first_level :] / counts.sum())

    def _from_two_terms(self, codings: Sequence[Coding]) -> Floats | None:
        wanted = {coding.variable.text: coding for coding in codings}
        n_numeric = _count_numeric(codings)
        count_formula_work(_WORK_PER_TERM_COMPARED * len(self.design.layout))
        # The constant comes first, because a column's own mean is more exact than a product's.
        terms = [term for term in (_CONSTANT, *self.design.layout) if _is_usable(term, wanted)]
        for first, second in combinations_with_replacement(terms, 2):
            count_formula_work(_WORK_PER_TERM_COMPARED)
            both = first.codings + second.codings
            # An indicator may come in both terms, since it is its own square. A number may not.
            has_all = wanted.keys() <= {coding.variable.text for coding in both}
            if has_all and _count_numeric(both) == n_numeric:
                products = self._products(first, second)
                return (
                    None if np.isnan(products).all() else _summed_to_wanted(products, both, wanted)
                )
        return None

    def _products(self, first: TermColumns, second: TermColumns) -> Floats:
        """The average products of two terms' columns, with an axis for each of their codings."""
        roots = self.roots[:, :1] if first is _CONSTANT else self.roots
        left, right = roots[:, :, first.columns].swapaxes(1, 2), roots[:, :, second.columns]
        products = _without_rounding(left @ right, np.abs(left) @ np.abs(right))
        # Within a term, the first variable's columns vary fastest, which is Fortran's order.
        shape = [coding.n_columns for coding in first.codings + second.codings]
        return products.reshape((self.n_fits, *shape), order="F")


def _without_rounding(sums: Floats, sizes: Floats) -> Floats:
    """A combination of levels with no rows must get exactly 0, or its column is not estimable."""
    return np.where(np.abs(sums) < _CANCELLATION * sizes, 0, sums)


def _summed_to_wanted(
    products: Floats, codings: Sequence[Coding], wanted: Mapping[str, Coding]
) -> Floats:
    """The products with an axis for each `wanted` variable. The other factors are summed out."""
    selection = [slice(None)]
    for coding in codings:
        first_wanted = wanted.get(coding.variable.text, coding).first_level
        selection.append(slice(first_wanted - coding.first_level, None))
    # `einsum` takes the diagonal of two axes with one label, and sums over a label left out.
    texts = [coding.variable.text for coding in codings]
    labels = "".join(ascii_letters[texts.index(text)] for text in texts)
    wanted_labels = "".join(ascii_letters[texts.index(text)] for text in wanted)
    return np.asarray(np.einsum(f"Z{labels}->Z{wanted_labels}", products[tuple(selection)]))


def _is_usable(term: TermColumns, wanted: Mapping[str, Coding]) -> bool:
    """Whether each of the term's variables has the columns wanted of it, or can be summed out."""
    for coding in term.codings:
        if coding.variable.text in wanted:
            if coding.first_level > wanted[coding.variable.text].first_level:
                return False
        elif not _has_every_level(coding):
            return False
    return True


def _has_every_level(coding: Coding) -> bool:
    return coding.levels is not None and coding.first_level == 0


def _count_numeric(codings: Sequence[Coding]) -> int:
    return sum(coding.levels is None for coding in codings)
