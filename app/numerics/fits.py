"""Least squares for every level of a stack at once, with the levels along the last axis.

Only clear cases are solved here: no digits are lost, each column is plainly independent or plainly
aliased, and the residuals are well above rounding or are sure to be zero. `is_clear` leaves a wide
margin, and any other level goes through the code for one fit.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Integers, Mask
from .rank import EPSILON, INPUT_ROUNDING
from .refinement import COLUMN_GROWTH, RESPONSE_GROWTH
from .stack import Stack

SAFE_SIZES = (1e-60, 1e60)
"""Between these, no product of values and weights can overflow or underflow."""

_MARGIN = 1e3
_SPANNED, _NOT_SPANNED = 2e-15, 1e-6
"""How little, or how much, the columns leave of the constant when there is no intercept."""


class Fits(NamedTuple):
    """As for one `Solution`, a row is the constant, the design columns and the response."""

    intercept: bool
    n: Floats
    centre: Floats
    """What is taken from a row before the transform. Without an intercept it is zero."""
    transform: Floats
    """Takes a shifted row to its whitened coordinates, followed by its residual."""
    residual_length: Floats
    beside_constant: Floats
    """The share of the constant that the design columns leave."""
    explained_length: Floats
    aliased: Mask
    """By design column. Such a column's coordinate is how far it lies from what the rest imply."""
    noise: Floats
    """By column of a row: the length of a change that rounding alone could have made to it."""

    @property
    def n_columns(self) -> int:
        return len(self.aliased)

    @property
    def df(self) -> Floats:
        return np.asarray(self.n - self.n_columns + self.aliased.sum(axis=0))

    @property
    def sigma(self) -> Floats:
        return np.asarray(self.residual_length / np.sqrt(self.df))

    @property
    def r_squared(self) -> Floats:
        return np.square(
            self.explained_length / np.hypot(self.explained_length, self.residual_length)
        )

    @property
    def loadings(self) -> Floats:
        """For each coefficient, its whitened coordinates and then minus its estimate."""
        if not self.intercept:
            return self.transform[1:-1]
        loadings = self.transform[:-1].copy()
        loadings[0] -= np.einsum("jg,jkg->kg", self.centre, self.transform)
        return loadings

    def whiten(self, block: Floats, places: Integers) -> Floats:
        """Each row by the fit at its place. The result has a row for each coordinate."""
        whitened = np.zeros((self.n_columns + 1, len(block)))
        first = 0 if self.intercept else 1
        for place in range(first, block.shape[1]):
            column = block[:, place] - self.centre[place].take(places)
            for later in range(place - first, self.n_columns + 1):
                whitened[later] += column * self.transform[place, later].take(places)
        return whitened

    def errors(
        self, whitened: Floats, places: Integers | slice, robust: Floats | None
    ) -> tuple[Floats, Mask]:
        """The standard error of each combination, and whether the fit at its place determines it.

        `robust` holds each fit's factor of its covariance, unless that is classical.
        """
        is_estimable: Mask = np.ones(whitened.shape[1], bool)
        if self.aliased.any():
            aliased = self.aliased[:, places]
            gaps, whitened = np.abs(whitened) * aliased, whitened * ~aliased
            allowed = 4 * _lengths(whitened) * self.reach(self.noise)[:-1, places]
            is_estimable = np.asarray((gaps <= allowed).all(axis=0))
        if robust is None:
            errors = _lengths(whitened) * self.sigma[places]
        else:
            errors = _lengths(np.einsum("ikg,kg->ig", robust[..., places], whitened))
        return np.where(is_estimable, errors, np.nan), is_estimable

    def reach(self, noise: Floats) -> Floats:
        """How far changes of these lengths to the columns could move each coordinate."""
        return np.asarray(np.einsum("jg,jkg->kg", noise, np.abs(self.transform)))


def with_aliased_cleared(stack: Stack, is_weighted: bool) -> Floats:
    """The levels' triangles, with a row of zeros for each column that is plainly aliased.

    That is half the tolerance of a single fit. Uneven weights can make a column only seem aliased,
    so with weights it must be exactly constant.
    """
    factor = stack.factor.copy()
    limits = _lengths(factor[1:, 1:]) * (0 if is_weighted else _rounding(stack.counts) / 2)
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


def solve_each(factor: Floats, centre: Floats, n: Floats, intercept: bool) -> Fits:
    """From each level's whole triangle. With an intercept, a zero pivot marks an aliased column.

    Any other singular triangle gives NaN, and spoils no other.
    """
    noise = _rounding(n) * _lengths(factor[1:]) + INPUT_ROUNDING * np.abs(factor[0, 0] * centre)
    if intercept:
        pivots = factor.diagonal().T[:-1]
        aliased = pivots == 0
        aliased[0] = False
        transform = _inverses(factor, np.where(aliased, 1, pivots))
        residual_length = np.where(n > (~aliased).sum(axis=0), np.abs(factor[-1, -1]), 0)
        explained, beside = _lengths(factor[1:-1, -1]), np.zeros_like(n)
        return Fits(True, n, centre, transform, residual_length, beside, explained, aliased, noise)
    unshifted = factor.copy()
    unshifted[0] += factor[0, 0] * centre
    reduced = triangles(np.roll(unshifted, -1, axis=1))  # the constant comes last
    beside = _lengths(reduced[-2:, -1]) / factor[0, 0]
    explained = np.where(beside < _NOT_SPANNED, _lengths(factor[1:, -1]), 0.0)
    residual_length = np.abs(reduced[-2, -2])
    # R squared is about the mean if the columns span the constant, and otherwise about zero.
    about_mean = np.sqrt(np.maximum(explained**2 - residual_length**2, 0))
    explained = np.where(beside < _NOT_SPANNED, about_mean, _lengths(reduced[:-2, -2]))
    pivots = reduced.diagonal().T[:-2]
    transform = np.pad(_inverses(reduced[:-1, :-1], pivots), ((1, 0), (0, 0), (0, 0)))
    centre, aliased = np.zeros_like(centre), np.zeros(pivots.shape, bool)
    return Fits(False, n, centre, transform, residual_length, beside, explained, aliased, noise)


def is_clear(fits: Fits, factor: Floats, centre: Floats, rounding: Floats) -> Mask:
    """`rounding` is what a value of each column typically inherits from its inputs."""
    root_mass, spread = factor[0, 0], _lengths(factor[1:])
    raw, inherited = np.hypot(spread, root_mass * centre), root_mass * rounding[:, None]
    sizes = spread if fits.intercept else raw
    growth = _lengths(fits.transform * sizes[:, None])
    reach = fits.reach(np.maximum(INPUT_ROUNDING * raw, inherited)) * _MARGIN
    # Tiny values also seem constant, because their squares underflow.
    is_constant = fits.intercept & (spread == 0) & ((raw == 0) | (raw > SAFE_SIZES[0]))
    clear = (fits.n >= fits.n_columns) & ((sizes > SAFE_SIZES[0]) | is_constant)[1:].all(axis=0)
    clear &= ((growth[:-1] <= COLUMN_GROWTH) | fits.aliased).all(axis=0)
    clear &= reach[:-1].sum(axis=0, where=~fits.aliased) < 1
    if fits.aliased.any():
        # `Fits.errors` judges what is estimable by the columns' own rounding alone.
        is_rough = fits.reach(inherited) > 4 * fits.reach(fits.noise)
        clear &= ~(is_rough[:-1] & fits.aliased).any(axis=0)
    has_residuals = np.maximum(growth[-1] / RESPONSE_GROWTH, reach[-1]) < fits.residual_length
    if not fits.intercept:
        beside = fits.beside_constant
        clear &= has_residuals & (fits.df > 0)
        return np.asarray(clear & ((beside < _SPANNED) | (beside > _NOT_SPANNED)))
    clear &= has_residuals | is_constant[-1] | ((fits.df == 0) & (reach[-1] < spread[-1]))
    # An intercept near zero is the small difference of two large means.
    scale = np.maximum(np.abs(fits.loadings[0, -1]), fits.residual_length / root_mass)
    return np.asarray(clear & (np.abs(centre[-1]) <= COLUMN_GROWTH * scale))


def triangles(matrices: Floats) -> Floats:
    """The R of each."""
    return np.asarray(np.linalg.qr(matrices.transpose(2, 0, 1), mode="r")).transpose(1, 2, 0)


def _rounding(n: Floats) -> Floats:
    """Of a column's spread, as in `rank.column_noise`."""
    return np.asarray(INPUT_ROUNDING + EPSILON * np.sqrt(np.minimum(n, 1e6)))


def _inverses(factor: Floats, pivots: Floats) -> Floats:
    """With these pivots and a last one of 1, so that the last column is (-coefficients, 1)."""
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
