"""Least squares for every level of a stack at once, with the levels along the last axis.

Only clear cases are solved here: each column is plainly independent or plainly aliased, and the
residuals are well above rounding or are sure to be zero. `is_clear` leaves a wide margin, and any
other level goes through the code for one fit.
"""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, Integers, Mask
from .precise import two_sum
from .rank import EPSILON, INPUT_ROUNDING, spread_rounding
from .refinement import COLUMN_GROWTH, RESPONSE_GROWTH

SAFE_SIZES = (1e-60, 1e60)
"""Between these, no product of values and weights can overflow or underflow."""

_MARGIN = 1e3
_SPANNED, _NOT_SPANNED = 2e-15, 1e-6
"""How little, or how much, the columns leave of the constant when there is no intercept."""


class Batch(NamedTuple):
    """What is kept of the fits that are solved together."""

    numbers: Integers
    """Each one's place among all the fits."""
    factors: Floats
    centres: Floats
    bases: Floats | None = None
    """If the fits were refined: the loadings of their first solution. See `refinement`."""
    refined: Floats | None = None
    """The triangle of the rows in that basis."""
    robust: Floats | None = None
    """A factor of the covariance, unless that is classical."""
    clusters: Floats | None = None
    """How many there are, if the covariance is clustered."""
    quartics: Floats | None = None
    """What CR2's df need. See `sandwiches`."""

    def where(self, is_chosen: Mask) -> "Batch":
        if is_chosen.all():
            return self
        parts: list[Any] = [None if part is None else part.compress(is_chosen, -1) for part in self]
        return Batch(*parts)

    def places(self, count: int) -> Integers:
        """Of each of so many fits, or -1. One more at the end stands for a fit numbered -1."""
        places = np.full(count + 1, -1)
        places[self.numbers] = np.arange(len(self.numbers))
        return places


class Fits(NamedTuple):
    """As for one `Solution`, a row is the constant, the design columns and the response."""

    batch: Batch
    intercept: bool
    n: Floats
    centre: Floats
    """What is taken from a row before the transform. Without an intercept it is zero."""
    transform: Floats
    """Takes a shifted row to its whitened coordinates, followed by its residual."""
    residual_norm: Floats
    explained_norm: Floats
    beside_constant: Floats
    """The share of the constant that the design columns leave."""
    aliased: Mask
    """By design column. Such a column's coordinate is how far it lies from what the rest imply."""
    noise: Floats
    """By column of a row: the length of a change that rounding alone could have made to it."""
    correction: Floats | None = None
    """If the fits were refined, it takes a row in the batch's basis to its whitened coordinates."""

    @property
    def n_columns(self) -> int:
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
        """For each design column and the response: its whitened coordinates, and its residual.

        A design column's residual is minus its coefficient.
        """
        if self.batch.bases is not None and self.correction is not None:
            return np.asarray(np.einsum("jkg,klg->jlg", self.batch.bases, self.correction))
        if not self.intercept:
            return self.transform[1:]
        loadings = self.transform.copy()
        loadings[0] -= np.einsum("jg,jkg->kg", self.centre, self.transform)
        return loadings

    def whiten(self, block: Floats, places: Integers) -> Floats:
        """Each row by the fit at its place. The result has a row for each coordinate."""
        first = 0 if self.intercept else 1
        if self.batch.bases is not None and self.correction is not None:
            rebased = precise_products(block.T[first:], self.batch.bases, places)
            return _products(rebased, self.correction, places)
        shifted = block.T[first:] - self.centre[first:].take(places, axis=1)
        return _products(shifted, self.transform[first:], places)

    def errors(self, whitened: Floats, places: Integers | slice) -> tuple[Floats, Mask]:
        """The standard error of each combination, and whether its fit determines it."""
        is_estimable: Mask = np.ones(whitened.shape[1], bool)
        if self.aliased.any():
            aliased = self.aliased[:, places]
            gaps, whitened = np.abs(whitened) * aliased, whitened * ~aliased
            allowed = 4 * _lengths(whitened) * self.reach(self.noise)[:-1, places]
            is_estimable = np.asarray((gaps <= allowed).all(axis=0))
        if (robust := self.batch.robust) is None:
            errors = _lengths(whitened) * self.sigma[places]
        else:
            errors = _lengths(np.einsum("ikg,kg->ig", robust[..., places], whitened))
        return np.where(is_estimable, errors, np.nan), is_estimable

    def reach(self, noise: Floats) -> Floats:
        """How far changes of these lengths to the columns could move each coordinate."""
        return np.asarray(np.einsum("jg,jkg->kg", noise, np.abs(self.transform)))


def with_aliased_cleared(factor: Floats, n: Floats) -> Floats:
    """The triangles, with a row of zeros for each column that is plainly aliased.

    That is to within half the tolerance of a single fit.
    """
    factor = factor.copy()
    limits = _lengths(factor[1:, 1:]) * spread_rounding(n) / 2
    limits[-1] = 0  # the response is never aliased
    is_deficient = (factor.diagonal().T[1:-1] <= limits[:-1]).any(axis=0)
    columns, limits = factor[1:, 1:].compress(is_deficient, -1), limits[:, is_deficient]
    cleared = np.zeros_like(columns)
    for place, limit in enumerate(limits):  # modified Gram-Schmidt, which skips those columns
        length, later = _lengths(columns[:, place]), slice(place + 1, None)
        unit = columns[:, place] / np.where(length <= limit, np.inf, length)
        cleared[place, place] = np.where(length <= limit, 0, length)
        cleared[place, later] = np.einsum("ig,ijg->jg", unit, columns[:, later])
        columns[:, later] -= unit[:, None] * cleared[place, later]
    factor[1:, 1:, is_deficient] = cleared
    return factor


def solve_each(batch: Batch, counts: Floats, intercept: bool) -> Fits:
    """`counts` has the rows of every fit. With an intercept, a zero pivot marks an aliased column.

    Any other singular triangle gives NaN, and spoils no other.
    """
    factor, centre, n = batch.factors, batch.centres, counts[batch.numbers]
    noise = spread_rounding(n) * _lengths(factor[1:]) + INPUT_ROUNDING * np.abs(
        factor[0, 0] * centre
    )
    if intercept:
        aliased = factor.diagonal().T[:-1] == 0
        transform = _inverses(factor, aliased)
        residual = np.where(n > (~aliased).sum(axis=0), np.abs(factor[-1, -1]), 0)
        explained, beside = _lengths(factor[1:-1, -1]), np.zeros_like(n)
    else:
        unshifted = factor.copy()
        unshifted[0] += factor[0, 0] * centre
        reduced = triangles(np.roll(unshifted, -1, axis=1))  # the constant comes last
        centre, aliased = np.zeros_like(centre), np.zeros((len(factor) - 2, len(n)), bool)
        transform = np.pad(_inverses(reduced[:-1, :-1], aliased), ((1, 0), (0, 0), (0, 0)))
        residual, beside = np.abs(reduced[-2, -2]), _lengths(reduced[-2:, -1]) / factor[0, 0]
        # R squared is about the mean if the columns span the constant, and otherwise about zero.
        about_mean = _other_side(_lengths(factor[1:, -1]), residual)
        explained = np.where(beside < _NOT_SPANNED, about_mean, _lengths(reduced[:-2, -2]))
    fits = Fits(batch, intercept, n, centre, transform, residual, explained, beside, aliased, noise)
    if batch.refined is None:
        return fits
    refined = np.where(residual > 0, np.abs(batch.refined[-1, -1]), 0)
    return fits._replace(
        residual_norm=refined,
        explained_norm=_other_side(np.hypot(explained, residual), refined) * (explained > 0),
        correction=_inverses(batch.refined, aliased),
    )


def is_clear(fits: Fits, rounding: Floats) -> Mask:
    """`rounding` is what a value of each column typically inherits from its inputs."""
    spread, raw = _sizes(fits.batch)
    inherited = fits.batch.factors[0, 0] * rounding[:, None]
    reach = fits.reach(np.maximum(INPUT_ROUNDING * raw, inherited)) * _MARGIN
    # Tiny values also seem constant, because their squares underflow.
    is_constant = fits.intercept & (spread == 0) & ((raw == 0) | (raw > SAFE_SIZES[0]))
    is_sizeable = ((spread if fits.intercept else raw) > SAFE_SIZES[0]) | is_constant
    clear: Mask = (fits.n >= fits.n_columns) & is_sizeable[1:].all(axis=0)
    clear &= reach[:-1].sum(axis=0, where=~fits.aliased) < 1
    if fits.aliased.any():
        # `Fits.errors` judges what is estimable by the columns' own rounding alone.
        is_rough = fits.reach(inherited) > 4 * fits.reach(fits.noise)
        clear &= ~(is_rough[:-1] & fits.aliased).any(axis=0)
    has_residuals = reach[-1] < fits.residual_norm
    if fits.intercept:
        clear &= has_residuals | is_constant[-1] | ((fits.df == 0) & (reach[-1] < spread[-1]))
    else:
        beside = fits.beside_constant
        clear &= has_residuals & (fits.df > 0) & ((beside < _SPANNED) | (beside > _NOT_SPANNED))
    return clear


def loses_digits(fits: Fits) -> Mask:
    """Which fits need a second pass, by the rules of `refinement`."""
    spread, raw = _sizes(fits.batch)
    growth = _lengths(fits.transform * (spread if fits.intercept else raw)[:, None])
    loses = ((growth[:-1] > COLUMN_GROWTH) & ~fits.aliased).any(axis=0)
    loses |= (growth[-1] > RESPONSE_GROWTH * fits.residual_norm) & (fits.df > 0)
    # An intercept near zero is the small difference of two large means.
    least = fits.residual_norm / fits.batch.factors[0, 0]
    loses |= abs(fits.centre[-1]) > COLUMN_GROWTH * np.maximum(abs(fits.loadings[0, -1]), least)
    return np.asarray(loses)


def is_lost_in_noise(fits: Fits) -> Mask:
    """Whether the rounding of the residuals' sums could reach a coefficient's twelfth digit.

    That takes an estimate far below its standard error. Only a single fit sums them precisely.
    """
    loadings = fits.loadings[:-1]
    rounding = EPSILON * fits.residual_norm * _lengths(loadings[:, :-1].swapaxes(0, 1))
    return np.asarray(((rounding > 1e-12 * abs(loadings[:, -1])) & ~fits.aliased).any(axis=0))


def precise_products(columns: Floats, matrices: Floats, places: Integers) -> Floats:
    """As `_products`, with about 8 more digits in the sums, which may then cancel."""
    high, low = np.zeros((2, *columns.shape))
    for place, column in enumerate(columns):
        head, tail = _halves(column)
        for later in range(place, len(columns)):
            factor_head, factor_tail = _halves(factor := matrices[place, later].take(places))
            high[later], error = two_sum(high[later], head * factor_head)
            low[later] += error + head * factor_tail + tail * factor
    return np.asarray(high + low)


def triangles(matrices: Floats) -> Floats:
    """The R of each."""
    return np.asarray(np.linalg.qr(matrices.transpose(2, 0, 1), mode="r")).transpose(1, 2, 0)


def _products(columns: Floats, matrices: Floats, places: Integers) -> Floats:
    """Each row of the data times the upper triangular matrix at its place."""
    products = np.zeros(columns.shape)
    for place, column in enumerate(columns):
        for later in range(place, len(columns)):
            products[later] += column * matrices[place, later].take(places)
    return products


def _halves(values: Floats) -> tuple[Floats, Floats]:
    """Veltkamp's split into two numbers of 26 bits, whose products are exact."""
    scaled = values * (2**27 + 1)
    head = scaled - (scaled - values)
    return head, values - head


def _sizes(batch: Batch) -> tuple[Floats, Floats]:
    """The length of each column about its mean, and about zero."""
    spread = _lengths(batch.factors[1:])
    return spread, np.hypot(spread, batch.factors[0, 0] * batch.centres)


def _other_side(hypotenuse: Floats, side: Floats) -> Floats:
    return np.asarray(np.sqrt(np.maximum(hypotenuse**2 - side**2, 0)))


def _inverses(factor: Floats, aliased: Mask) -> Floats:
    """With a pivot of 1 for an aliased column, and for the last, which gives (-coefficients, 1)."""
    pivots = np.where(aliased, 1, factor.diagonal().T[:-1])
    inverse = np.zeros(factor.shape)
    inverse[-1, -1] = 1
    for row in reversed(range(len(factor) - 1)):
        later = slice(row + 1, None)
        inverse[row, row] = 1
        inverse[row, later] = -np.einsum("jg,jkg->kg", factor[row, later], inverse[later, later])
        inverse[row, row:] /= pivots[row]
    return inverse


def _lengths(values: Floats) -> Floats:
    """Along the first axis."""
    return np.asarray(np.sqrt(np.einsum("i...,i...->...", values, values)))
