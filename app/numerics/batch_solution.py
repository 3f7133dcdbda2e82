"""Least squares for a batch of many fits at once, from the stack of their triangles.

The algebra is that of `solution.py`, with the fits along the last axis of every array. In
`einsum`, g counts them. Rows are laid out by column, `(n_columns, n_rows)`, and `fit_of_row`,
`(n_rows,)`, holds the index in the batch of each row's fit. `p` counts the intercept, if any.

Only clear cases are solved here: each column is plainly independent or plainly aliased, and the
residuals are well above rounding or are sure to be zero. `is_clear` leaves a wide margin, and any
other fit goes through the code for one fit.

So that all the fits have the same shapes, an aliased column is not dropped, but gets a pivot of 1.
Its whitened coordinate is then how far a row lies from what the kept columns imply.
"""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, Integers, Mask
from .floating import EPSILON, split_in_halves, two_sum
from .rank import INPUT_ROUNDING, relative_rounding
from .refinement import intercept_cancels, is_growth_modest
from .solution import ESTIMABLE_MARGIN

SAFE_SIZES = (1e-60, 1e60)
"""Between these, no product of values and weights can overflow or underflow."""

_CLEAR_MARGIN = 1e3
"""A clear fit would have the same rank, and would still have residuals, at this much rounding."""
_SPANNED, _NOT_SPANNED = 2e-15, 1e-6
"""Columns plainly span the constant, or plainly do not, if they leave so little or much of it."""
_TWELVE_DIGITS = 1e-12


class FitBatch(NamedTuple):
    """All that is stored of the fits that are solved together."""

    fit_numbers: Integers
    """`(n_fits,)`: each fit's number among all of the request's fits, in the batch or not."""
    r: Floats
    """`(width, width, n_fits)`: each fit's R."""
    centres: Floats
    """`(width, n_fits)`."""
    bases: Floats | None = None
    """`(p + 1, p + 1, n_fits)`: for refined fits, the first loadings. See `refinement.py`."""
    refined_r: Floats | None = None
    """`(p + 1, p + 1, n_fits)`: for refined fits, the R of the rows in that basis."""
    covariance_roots: Floats | None = None
    """`(p, p, n_fits)`: a root of the covariance in whitened coordinates, unless classical."""
    n_clusters: Floats | None = None
    """`(n_fits,)`: the number of clusters, if the covariance is clustered."""
    quartics: Floats | None = None
    """`(n_terms, n_fits)`: under CR2, the coefficients of the polynomial that gives the df."""

    def where(self, is_chosen: Mask) -> "FitBatch":
        """The batch of the chosen fits."""
        if is_chosen.all():
            return self
        fields: list[Any] = [
            None if field is None else field.compress(is_chosen, axis=-1) for field in self
        ]
        return FitBatch(*fields)

    def indices(self, n_all_fits: int) -> Integers:
        """For each fit's number, its index in the batch, or -1 if it is not there.

        One more entry at the end lets the number -1, which stands for no fit, be looked up too.
        """
        indices = np.full(n_all_fits + 1, -1)
        indices[self.fit_numbers] = np.arange(len(self.fit_numbers))
        return indices


class BatchSolution(NamedTuple):
    """The solutions of a batch. An array whose shape is not given is `(n_fits,)`."""

    batch: FitBatch
    intercept: bool
    n: Floats
    centre: Floats
    """`(width, n_fits)`: the shift of each column. Without an intercept it is zero."""
    transform: Floats
    """`(width, p + 1, n_fits)`: takes a shifted row to whitened coordinates and its residual."""
    residual_norm: Floats
    explained_norm: Floats
    """The norm of the fitted values about the baseline of R²."""
    constant_residual: Floats
    """The share of the constant's norm that the design columns leave unexplained."""
    aliased: Mask
    """`(p, n_fits)`."""
    rounding: Floats
    """`(width, n_fits)`: the norm of a change that rounding alone could have made to a column."""
    refined_transform: Floats | None = None
    """`(p + 1, p + 1, n_fits)`: for refined fits, the transform of a row in the batch's basis."""

    @property
    def n_columns(self) -> int:
        """p."""
        return len(self.aliased)

    @property
    def df(self) -> Floats:
        return np.asarray(self.n - self.n_columns + self.aliased.sum(axis=0))

    @property
    def sigma(self) -> Floats:
        return np.asarray(self.residual_norm / np.sqrt(self.df))

    @property
    def r_squared(self) -> Floats:
        return np.square(self.explained_norm / np.hypot(self.explained_norm, self.residual_norm))

    @property
    def loadings(self) -> Floats:
        """`(p + 1, p + 1, n_fits)`: the transform of a raw row, with -coefficients at its right."""
        if self.batch.bases is not None and self.refined_transform is not None:
            return np.asarray(np.einsum("jkg,klg->jlg", self.batch.bases, self.refined_transform))
        if not self.intercept:
            return self.transform[1:]
        loadings = self.transform.copy()
        loadings[0] -= np.einsum("jg,jkg->kg", self.centre, self.transform)
        return loadings

    def whiten(self, block: Floats, fit_of_row: Integers) -> Floats:
        """Each row's whitened coordinates and residual in its own fit, `(p + 1, n_rows)`."""
        first = 0 if self.intercept else 1
        if self.batch.bases is not None and self.refined_transform is not None:
            rebased = precise_products(block.T[first:], self.batch.bases, fit_of_row)
            return _row_products(rebased, self.refined_transform, fit_of_row)
        shifts = self.centre[first:].take(fit_of_row, axis=1)
        shifts *= block[:, 0]  # in a contrast, the constant need not be 1
        return _row_products(block.T[first:] - shifts, self.transform[first:], fit_of_row)

    def standard_errors(
        self, whitened: Floats, fit_of_row: Integers | slice
    ) -> tuple[Floats, Mask]:
        """The standard errors of whitened contrasts, `(p, k)`, and whether each is estimable."""
        is_estimable: Mask = np.ones(whitened.shape[1], bool)
        if self.aliased.any():
            aliased = self.aliased[:, fit_of_row]
            departures = np.where(aliased, np.abs(whitened), 0)
            whitened = np.where(aliased, 0, whitened)
            rounding = self.whitened_rounding(self.rounding)[:-1, fit_of_row]
            allowed = ESTIMABLE_MARGIN * _norms(whitened) * rounding
            is_estimable = np.asarray((departures <= allowed).all(axis=0))
        roots = self.batch.covariance_roots
        if roots is None:
            errors = _norms(whitened) * self.sigma[fit_of_row]
        else:
            errors = _norms(np.einsum("ikg,kg->ig", roots[..., fit_of_row], whitened))
        return np.where(is_estimable, errors, np.nan), is_estimable

    def whitened_rounding(self, rounding: Floats) -> Floats:
        """The most that each whitened column, and last the residuals, could change in norm.

        That is if the columns of the data changed by `rounding`, `(width, n_fits)`.
        """
        return np.asarray(np.einsum("jg,jkg->kg", rounding, np.abs(self.transform)))


def with_aliased_cleared(r: Floats, n: Floats) -> Floats:
    """A copy of the triangles, with a row of zeros for each column that is plainly aliased.

    Such a column lies within half of a single fit's tolerance of the columns before it.
    """
    r = r.copy()
    tolerances = _norms(r[1:, 1:]) * relative_rounding(n) / 2
    tolerances[-1] = 0  # the response is never aliased
    is_deficient = (r.diagonal().T[1:-1] <= tolerances[:-1]).any(axis=0)
    # Those fits are reduced again by modified Gram-Schmidt, which skips the aliased columns.
    columns = r[1:, 1:].compress(is_deficient, axis=-1)
    cleared = np.zeros_like(columns)
    for pivot, tolerance in enumerate(tolerances[:, is_deficient]):
        norm, later = _norms(columns[:, pivot]), slice(pivot + 1, None)
        is_aliased = norm <= tolerance
        unit = columns[:, pivot] / np.where(is_aliased, np.inf, norm)
        cleared[pivot, pivot] = np.where(is_aliased, 0, norm)
        cleared[pivot, later] = np.einsum("ig,ijg->jg", unit, columns[:, later])
        columns[:, later] -= unit[:, None] * cleared[pivot, later]
    r[1:, 1:, is_deficient] = cleared
    return r


def solve_each(batch: FitBatch, counts: Floats, intercept: bool) -> BatchSolution:
    """The solutions of a batch. `counts` has the observations of all the fits, by their numbers.

    With an intercept, a pivot of zero marks an aliased column. Any other singular triangle gives
    NaN for its own fit, and spoils no other.
    """
    r, n = batch.r, counts[batch.fit_numbers]
    offset_rounding = INPUT_ROUNDING * np.abs(r[0, 0] * batch.centres)
    rounding = relative_rounding(n) * _norms(r[1:]) + offset_rounding
    solve = _solve_with_intercept if intercept else _solve_without_intercept
    fits = solve(batch, n, rounding)
    if batch.refined_r is None:
        return fits
    total_norm = np.hypot(fits.explained_norm, fits.residual_norm)
    residual_norm = np.where(fits.residual_norm > 0, np.abs(batch.refined_r[-1, -1]), 0)
    return fits._replace(
        residual_norm=residual_norm,
        explained_norm=np.where(fits.explained_norm == 0, 0, _explained(total_norm, residual_norm)),
        refined_transform=_transforms(batch.refined_r, fits.aliased),
    )


def _solve_with_intercept(batch: FitBatch, n: Floats, rounding: Floats) -> BatchSolution:
    r = batch.r
    aliased = r.diagonal().T[:-1] == 0
    rank = (~aliased).sum(axis=0)
    return BatchSolution(
        batch=batch,
        intercept=True,
        n=n,
        centre=batch.centres,
        transform=_transforms(r, aliased),
        residual_norm=np.where(n > rank, np.abs(r[-1, -1]), 0),
        explained_norm=_norms(r[1:-1, -1]),
        constant_residual=np.zeros_like(n),
        aliased=aliased,
        rounding=rounding,
    )


def _solve_without_intercept(batch: FitBatch, n: Floats, rounding: Floats) -> BatchSolution:
    r = batch.r
    unshifted = r.copy()
    unshifted[0] += r[0, 0] * batch.centres
    reduced = qr_triangles(np.roll(unshifted, -1, axis=1))  # the R of [X y 1]
    aliased = np.zeros((len(r) - 2, len(n)), bool)
    transform = _transforms(reduced[:-1, :-1], aliased)
    residual_norm = np.abs(reduced[-2, -2])
    constant_residual = _norms(reduced[-2:, -1]) / r[0, 0]
    # R squared is about the mean if the columns span the constant, and otherwise about zero.
    about_mean = _explained(_norms(r[1:, -1]), residual_norm)
    about_zero = _norms(reduced[:-2, -2])
    return BatchSolution(
        batch=batch,
        intercept=False,
        n=n,
        centre=np.zeros_like(batch.centres),
        transform=np.pad(transform, ((1, 0), (0, 0), (0, 0))),  # zeros for the constant
        residual_norm=residual_norm,
        explained_norm=np.where(constant_residual < _NOT_SPANNED, about_mean, about_zero),
        constant_residual=constant_residual,
        aliased=aliased,
        rounding=rounding,
    )


def is_clear(fits: BatchSolution, value_rounding: Floats) -> Mask:
    """Whether each fit is sure to have the rank and the status that it would have alone.

    `value_rounding`, `(width,)`, is what one value of a column typically inherits from its inputs.
    """
    centred_norms, raw_norms = _column_norms(fits.batch)
    smallest = SAFE_SIZES[0]
    if fits.intercept:
        # Tiny values also seem constant, because their squares underflow.
        is_constant = (centred_norms == 0) & ((raw_norms == 0) | (raw_norms > smallest))
        has_safe_size = (centred_norms > smallest) | is_constant
    else:
        has_safe_size = raw_norms > smallest
    clear: Mask = (fits.n >= fits.n_columns) & has_safe_size[1:].all(axis=0)

    inherited = fits.batch.r[0, 0] * value_rounding[:, None]
    rounding = _CLEAR_MARGIN * fits.whitened_rounding(
        np.maximum(INPUT_ROUNDING * raw_norms, inherited)
    )
    column_rounding, residual_rounding = rounding[:-1], rounding[-1]
    clear &= column_rounding.sum(axis=0, where=~fits.aliased) < 1
    if fits.aliased.any():
        # The batch judges what is estimable by the columns' own rounding alone.
        inherits_more = fits.whitened_rounding(
            inherited
        ) > ESTIMABLE_MARGIN * fits.whitened_rounding(fits.rounding)
        clear &= ~(inherits_more[:-1] & fits.aliased).any(axis=0)

    has_residuals = residual_rounding < fits.residual_norm
    if fits.intercept:
        is_saturated = (fits.df == 0) & (residual_rounding < centred_norms[-1])
        clear &= has_residuals | is_constant[-1] | is_saturated
    else:
        is_plain = (fits.constant_residual < _SPANNED) | (fits.constant_residual > _NOT_SPANNED)
        clear &= has_residuals & (fits.df > 0) & is_plain
    return clear


def loses_digits(fits: BatchSolution) -> Mask:
    """Whether each fit needs the second pass of `refinement.py`."""
    centred_norms, raw_norms = _column_norms(fits.batch)
    column_norms = centred_norms if fits.intercept else raw_norms
    growth = _norms(fits.transform * column_norms[:, None])
    column_growth = growth[:-1].max(axis=0, where=~fits.aliased, initial=0)
    residual_terms = np.where(fits.df > 0, growth[-1], 0)  # or else there are no residuals
    is_modest = is_growth_modest(column_growth, residual_terms, fits.residual_norm)
    residual_rms = fits.residual_norm / fits.batch.r[0, 0]
    cancels = intercept_cancels(fits.centre[-1], fits.loadings[0, -1], residual_rms)
    return np.asarray(np.logical_not(is_modest) | cancels)


def needs_precise_gradient(fits: BatchSolution) -> Mask:
    """Whether the rounding of the gradient could reach a coefficient's twelfth digit.

    That takes an estimate far below its standard error. Only a single fit sums it precisely.
    """
    loadings = fits.loadings[:-1]
    unit_errors = _norms(loadings[:, :-1].swapaxes(0, 1))  # the standard errors if sigma were 1
    rounding = EPSILON * fits.residual_norm * unit_errors
    is_too_rough = rounding > _TWELVE_DIGITS * abs(loadings[:, -1])
    return np.asarray((is_too_rough & ~fits.aliased).any(axis=0))


def precise_products(columns: Floats, matrices: Floats, fit_of_row: Integers) -> Floats:
    """Each row times its fit's upper triangular matrix, with about 8 more digits in the sums."""
    high, low = np.zeros((2, *columns.shape))
    for index, column in enumerate(columns):
        head, tail = split_in_halves(column)
        for later in range(index, len(columns)):
            entry = matrices[index, later].take(fit_of_row)
            entry_head, entry_tail = split_in_halves(entry)
            high[later], rounded_off = two_sum(high[later], head * entry_head)
            low[later] += rounded_off + head * entry_tail + tail * entry
    return np.asarray(high + low)


def qr_triangles(matrices: Floats) -> Floats:
    """The R of each of some matrices, `(n_rows, n_columns, n_fits)`."""
    return np.asarray(np.linalg.qr(matrices.transpose(2, 0, 1), mode="r")).transpose(1, 2, 0)


def _row_products(columns: Floats, matrices: Floats, fit_of_row: Integers) -> Floats:
    """Each row times its fit's upper triangular matrix."""
    products = np.zeros(columns.shape)
    for index, column in enumerate(columns):
        for later in range(index, len(columns)):
            products[later] += column * matrices[index, later].take(fit_of_row)
    return products


def _transforms(r: Floats, aliased: Mask) -> Floats:
    """Each R's inverse by back substitution, with 1 for its last pivot and each aliased one."""
    pivots = np.where(aliased, 1, r.diagonal().T[:-1])
    inverse = np.zeros(r.shape)
    inverse[-1, -1] = 1
    for row in reversed(range(len(r) - 1)):
        later = slice(row + 1, None)
        inverse[row, row] = 1
        inverse[row, later] = -np.einsum("jg,jkg->kg", r[row, later], inverse[later, later])
        inverse[row, row:] /= pivots[row]
    return inverse


def _column_norms(batch: FitBatch) -> tuple[Floats, Floats]:
    """The norm of each column about its mean, and about zero. Both are `(width, n_fits)`."""
    centred_norms = _norms(batch.r[1:])
    return centred_norms, np.hypot(centred_norms, batch.r[0, 0] * batch.centres)


def _explained(total_norm: Floats, residual_norm: Floats) -> Floats:
    """The norm of what a fit explains, by Pythagoras."""
    return np.asarray(np.sqrt(np.maximum(total_norm**2 - residual_norm**2, 0)))


def _norms(values: Floats) -> Floats:
    """The norms along the first axis. Within `SAFE_SIZES` they need no guard against overflow."""
    return np.asarray(np.sqrt(np.einsum("i...,i...->...", values, values)))
