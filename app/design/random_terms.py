"""A design's random terms: their columns, the covariances that they allow, and draws of them.

A random term has k columns Z. Each level of its grouping has its own k effects on those columns,
which are drawn from a normal distribution with mean 0 and a k by k covariance matrix.
"""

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

_CORRELATION_ROUNDING = 1e-9  # by how much a stated correlation matrix may miss being one

# Of unit vectors, a combination that is shorter than the first of these is rounding, and a vector
# that is further than the second from their span lies outside it.
_RANK_TOLERANCE = 1e-12
_SPAN_TOLERANCE = 1e-7
_LEAST_NORM = 1e-300  # keeps a vector of zeros from being divided by 0


class RandomDesign(NamedTuple):
    """One random term, with the design of the columns whose effects vary between its groups."""

    design: Design
    group: Combination
    is_correlated: bool

    @property
    def names(self) -> tuple[str, ...]:
        return self.design.names

    @property
    def n_variances(self) -> int:
        """The number of variances and covariances that the term estimates."""
        k = len(self.names)
        return k * (k + 1) // 2 if self.is_correlated else k

    @property
    def text(self) -> str:
        terms = self.design.terms
        varying = " + ".join(terms.labels if terms.intercept else ("0", *terms.labels)) or "1"
        return f"({varying} {'|' if self.is_correlated else '||'} {':'.join(self.group)})"

    def columns(self, frame: ModelFrame) -> Floats:
        """Z, of shape `(n, k)`."""
        block = design_block(self.design, frame, with_response=False)
        return block[:, self.design.coefficient_columns]


class StatedVariance(NamedTuple):
    """The covariance of one random term's effects, as a request gives it."""

    sd: Sequence[float]
    correlation: Sequence[Sequence[float | None]] | None


def random_designs(design: Design) -> list[RandomDesign]:
    """The random terms in the formula's order. They use the levels and transforms of `design`."""
    levels, learned = tuple(design.levels.items()), tuple(design.learned.items())
    designs = []
    for term in design.terms.random:
        terms = expand(term.formula, ())
        if terms.response.text != design.terms.response.text:  # the formula has a cbind()
            terms = replace(terms, response=design.terms.response)
        used = set(terms.column_names)
        kinds = tuple((name, kind) for name, kind in design.kinds.items() if name in used)
        term_design = assemble(terms, kinds, levels, learned, None)
        designs.append(RandomDesign(term_design, term.group, term.is_correlated))
    return designs


def stated_roots(terms: Sequence[RandomDesign], stated: Sequence[StatedVariance]) -> list[Floats]:
    """For each term, the `(k, k)` matrix that takes standard normal draws to its effects."""
    if len(stated) != len(terms):
        detail = "`random` needs one entry, with its `sd`, for each random term of the formula:"
        raise Problem("bad_option", f"{detail} {listing([term.text for term in terms])}.")
    return [_stated_root(term, variance) for term, variance in zip(terms, stated, strict=True)]


def _stated_root(term: RandomDesign, stated: StatedVariance) -> Floats:
    k, name = len(term.names), quoted(term.text)
    if len(stated.sd) != k:
        detail = f"`sd` has {counted(len(stated.sd), 'number')}, but {name} has the effects"
        raise Problem("lengths_differ", f"{detail} {listing(term.names)}.")
    if stated.correlation is None:
        correlation = np.eye(k)
    elif [len(row) for row in stated.correlation] == [k] * k:
        # A fit gives null for a correlation with an effect that does not vary.
        correlation = np.nan_to_num(np.array(stated.correlation, float))
    else:
        raise Problem("lengths_differ", f"The `correlation` of {name} must be {k} by {k}.")
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    asymmetry = np.abs(correlation - correlation.T).max()
    diagonal_error = np.abs(correlation.diagonal() - 1).max()
    if max(asymmetry, diagonal_error, -eigenvalues[0]) > _CORRELATION_ROUNDING:
        detail = f"The `correlation` of {name} must be symmetric, with 1 on its diagonal and no"
        raise Problem("bad_option", f"{detail} negative eigenvalue.")
    if not term.is_correlated and np.abs(correlation - np.eye(k)).max() > _CORRELATION_ROUNDING:
        raise Problem("bad_option", f"The effects of {name} are uncorrelated. Write | for ||.")
    # The symmetric root is unique, so a seed draws the same effects on every machine.
    scaled_vectors = np.array(stated.sd)[:, None] * (eigenvectors * np.sqrt(eigenvalues.clip(0)))
    return np.asarray(scaled_vectors @ eigenvectors.T)


def draw_effects(
    terms: Sequence[RandomDesign],
    roots: Sequence[Floats],
    rows: HeldRows,
    count: int,
    random: np.random.Generator,
) -> Floats | float:
    """What newly drawn effects add to `count` responses: `(count, n)`, or 0 without any term.

    Each root is `(k, k)`, or `(count, k, k)` if every response has its own.
    """
    total: Floats | float = 0.0
    for term, root in zip(terms, roots, strict=True):
        grouping = learn_grouping(term.group, rows)
        codes = grouping.codes(rows.frame)
        columns = term.columns(rows.frame).T
        for loadings in np.moveaxis(root, -1, 0):
            total += random.standard_normal((count, grouping.size))[:, codes] * (loadings @ columns)
    return total


def contains_variances(large: Design, small: Design, rows: HeldRows) -> bool:
    """Whether the random terms of `large` allow every covariance of the rows that `small` does.

    The rows' covariance is a linear combination of n by n matrices, one for each variance and
    covariance of the effects. So those of `small` must lie in the span of those of `large`. The
    matrices are too big to form, but their products with one random vector tell the same.
    """
    if not small.terms.random:
        return True
    if not large.terms.random:
        return False
    probe = np.random.default_rng(0).standard_normal(rows.frame.n)
    allowed, needed = _probed_matrices(large, rows, probe), _probed_matrices(small, rows, probe)
    residuals = needed - allowed @ np.linalg.lstsq(allowed, needed, rcond=_RANK_TOLERANCE)[0]
    return bool(np.linalg.norm(residuals, axis=0).max() < _SPAN_TOLERANCE)


def _probed_matrices(design: Design, rows: HeldRows, probe: Floats) -> Floats:
    """Each variance's matrix times the probe, scaled to a norm of 1: `(n, n_variances)`.

    For the columns i and j of Z, the matrix is z_i z_j' + z_j z_i' within each group.
    """
    products = []
    for term in random_designs(design):
        codes = learn_grouping(term.group, rows).codes(rows.frame)
        columns = term.columns(rows.frame)
        if term.is_correlated:  # any basis then allows the same, and this one keeps most digits
            columns = np.linalg.qr(columns)[0]
        z = columns.T
        group_sums = [np.bincount(codes, column * probe)[codes] for column in z]
        for i in range(len(z)):
            for j in range(i + 1) if term.is_correlated else [i]:
                products.append(z[i] * group_sums[j] + z[j] * group_sums[i])
    probed = np.array(products).T
    return np.asarray(probed / np.linalg.norm(probed, axis=0).clip(_LEAST_NORM))
