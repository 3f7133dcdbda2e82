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
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..formula.syntax import Name, Node, unwrapped
from ..limits import count_formula_work
from ..numerics.triangle import Triangle
from .design import Coding, Design, TermColumns
from .frame import ModelFrame
from .inputs import InputSummary
from .transforms import Center, transform_of

LEAST_SHARE = 1e-11
"""A share of the rows' weight below this is what rounding leaves of a share of zero."""

_CANCELLATION = 1e-13
"""A sum below this share of the size of its terms is what rounding leaves of zero."""

_CONSTANT = TermColumns("1", (), range(1))
_WORK_PER_TERM_COMPARED = 500


class ColumnMoments(NamedTuple):
    """The weighted moments of the constant and the design columns. A refused fit's are NaN."""

    means: Floats
    """`(n_fits, width - 1)`."""
    roots: Floats | None
    """`(n_fits, n_rows, width - 1)`: each fit's S, where S'S is its columns' covariance.

    It is None for absorbed effects in a string of format 2.
    """

    @classmethod
    def of_triangles(cls, r: Floats, centres: Floats) -> "ColumnMoments":
        """From triangles `(n_fits, width, width)` and their centres `(n_fits, width)`."""
        scaled = r[:, :-1, :-1] / r[:, :1, :1]
        return cls(means=centres[:, :-1] + scaled[:, 0], roots=scaled[:, 1:])

    @classmethod
    def of_triangle(cls, triangle: Triangle) -> "ColumnMoments":
        return cls.of_triangles(triangle.r[None], triangle.centre[None])


class NotInSums(Exception):
    """The sums do not determine the average of the product of these variables."""

    def __init__(self, variables: Sequence[Node]) -> None:
        self.variables = variables


@dataclass
class RowSums:
    """All that a model knows of its fitted rows."""

    design: Design
    """A transform that differs between the fits takes a row's `position` for its fit's number."""
    moments: ColumnMoments
    inputs: InputSummary
    is_weighted: bool
    """Whether the rows have precisions. The `moments` count those, and `inputs.means` do not."""

    @property
    def n_fits(self) -> int:
        return len(self.moments.means)

    def average(self, codings: Sequence[Coding]) -> Floats:
        """The average of each product of one column from each coding, or else `NotInSums`.

        Its shape is `(n_fits, n_columns of the first coding, n_columns of the second, ...)`.
        """
        averages = self._from_inputs(codings)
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

    def shares(self, factor: Node) -> Floats | None:
        """`(n_levels,)`: the share of each level in a single fit, if that is known."""
        if self.n_fits > 1:
            return None
        try:
            shares = self.average([Coding(factor, self.design.levels[factor.text])])[0]
        except NotInSums:
            return None
        return np.where(shares > LEAST_SHARE, shares, 0)

    def input_mean(self, name: str, *, by_weight: bool) -> Floats | None:
        """`(n_fits,)`: an input's mean, if that is known. `by_weight` counts the precisions too."""
        means = self._input_means() if by_weight else self.inputs.means
        if means is not None:
            return means[[self.design.ranged_inputs.index(name)]]
        if self.is_weighted and not by_weight:
            return None
        fits = ModelFrame({}, range(self.n_fits), locate=str, from_file=False)
        for variable in self.design.terms.variables:
            transform = transform_of(variable, self.design.learned).for_rows(fits)
            argument = variable.children[0] if isinstance(transform, Center) else variable
            if _name_of(argument) == name:
                averages = self._from_two_terms([Coding(variable)])
                if averages is not None and isinstance(transform, Center):
                    return transform.invert(averages[:, 0])
                if averages is not None:
                    return averages[:, 0]
        return None

    def _input_means(self) -> Floats | None:
        """The weighted means of the ranged inputs, and then of the offsets if those were kept."""
        if self.inputs.weighted is not None:
            return self.inputs.weighted[1:]
        return None if self.is_weighted else self.inputs.means

    def _from_inputs(self, codings: Sequence[Coding]) -> Floats | None:
        """The average of one bare input, offset or factor, which need not be a term."""
        if len(codings) != 1:
            return None
        design, (variable, levels, first_level) = self.design, codings[0]
        if levels is not None:
            counts = self.inputs.level_counts(design).get(variable.text)
            if counts is None or self.is_weighted:
                return None
            return np.asarray(counts[None, first_level:] / counts.sum())
        means = self._input_means()
        if means is None:
            return None
        offsets = design.terms.offsets
        if variable in offsets and self.inputs.weighted is not None:
            return means[None, [len(design.ranged_inputs) + offsets.index(variable)]]
        name = _name_of(variable.children[0] if variable in offsets else variable)
        if name not in design.ranged_inputs:
            return None
        return means[None, [design.ranged_inputs.index(name)]]

    def _from_two_terms(self, codings: Sequence[Coding]) -> Floats | None:
        wanted = {coding.variable.text: coding for coding in codings}
        n_numeric = _count_numeric(codings)
        count_formula_work(_WORK_PER_TERM_COMPARED * len(self.design.layout))
        # The constant comes first, because a column's own mean is more exact than a product's.
        terms = [term for term in (_CONSTANT, *self.design.layout) if _is_usable(term, wanted)]
        for first, second in combinations_with_replacement(terms, 2):
            if first is not _CONSTANT and self.moments.roots is None:
                return None
            count_formula_work(_WORK_PER_TERM_COMPARED)
            both = first.codings + second.codings
            # An indicator may come in both terms, since it is its own square. A number may not.
            has_all = wanted.keys() <= {coding.variable.text for coding in both}
            if has_all and _count_numeric(both) == n_numeric:
                return _reduced(self._products(first, second), both, wanted)
        return None

    def _products(self, first: TermColumns, second: TermColumns) -> Floats:
        """The average products of two terms' columns, with an axis for each of their codings."""
        means, roots = self.moments
        rows, columns = (slice(term.columns.start, term.columns.stop) for term in (first, second))
        products = means[:, rows, None] * means[:, None, columns]
        if first is not _CONSTANT and roots is not None:
            first_roots, second_roots = roots[:, :, rows].swapaxes(1, 2), roots[:, :, columns]
            sizes = np.abs(products) + np.abs(first_roots) @ np.abs(second_roots)
            products = _without_rounding(products + first_roots @ second_roots, sizes)
        # Within a term, the first variable's columns vary fastest, which is Fortran's order.
        shape = [coding.n_columns for coding in first.codings + second.codings]
        return np.asarray(products.reshape((self.n_fits, *shape), order="F"))


def _without_rounding(sums: Floats, sizes: Floats) -> Floats:
    """A combination of levels with no rows must get exactly 0, or its column is not estimable."""
    return np.where(np.abs(sums) < _CANCELLATION * sizes, 0, sums)


def _reduced(products: Floats, codings: Sequence[Coding], wanted: Mapping[str, Coding]) -> Floats:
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


def _name_of(variable: Node) -> str | None:
    node = unwrapped(variable)
    return node.name if isinstance(node, Name) else None
