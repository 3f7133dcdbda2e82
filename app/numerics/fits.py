"""Least squares for every level of a stack at once, with the levels along the last axis.

Only the plain case is solved here: full rank, residuals well above rounding, and no loss of
digits. `is_plain` leaves a wide margin, and any other level goes through the code for one fit.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Integers, Mask
from .rank import INPUT_ROUNDING
from .refinement import COLUMN_GROWTH, RESPONSE_GROWTH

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

    @property
    def rank(self) -> int:
        return int(self.transform.shape[1]) - 1

    @property
    def sigma(self) -> Floats:
        return np.asarray(self.residual_length / np.sqrt(self.n - self.rank))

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
        whitened = np.zeros((self.rank + 1, len(block)))
        first = 0 if self.intercept else 1
        for place in range(first, block.shape[1]):
            column = block[:, place] - self.centre[place].take(places)
            for later in range(place - first, self.rank + 1):
                whitened[later] += column * self.transform[place, later].take(places)
        return whitened


def solve_each(factor: Floats, centre: Floats, n: Floats, intercept: bool) -> Fits:
    """From each level's whole triangle. A singular one gives NaN, and spoils no other."""
    if intercept:
        explained, beside = _lengths(factor[1:-1, -1]), np.zeros_like(n)
        return Fits(True, n, centre, _inverses(factor), np.abs(factor[-1, -1]), beside, explained)
    unshifted = factor.copy()
    unshifted[0] += factor[0, 0] * centre
    reduced = triangles(np.roll(unshifted, -1, axis=1))  # the constant comes last
    beside = _lengths(reduced[-2:, -1]) / factor[0, 0]
    explained = np.where(beside < _NOT_SPANNED, _lengths(factor[1:, -1]), 0.0)
    residual_length = np.abs(reduced[-2, -2])
    # R squared is about the mean if the columns span the constant, and otherwise about zero.
    about_mean = np.sqrt(np.maximum(explained**2 - residual_length**2, 0))
    explained = np.where(beside < _NOT_SPANNED, about_mean, _lengths(reduced[:-2, -2]))
    transform = np.pad(_inverses(reduced[:-1, :-1]), ((1, 0), (0, 0), (0, 0)))
    return Fits(False, n, np.zeros_like(centre), transform, residual_length, beside, explained)


def is_plain(fits: Fits, factor: Floats, centre: Floats, rounding: Floats) -> Mask:
    """`rounding` is what a value of each column typically inherits from its inputs."""
    root_mass, spread = factor[0, 0], _lengths(factor[1:])
    raw = np.hypot(spread, root_mass * centre)
    sizes = spread if fits.intercept else raw
    growth = _lengths(fits.transform * sizes[:, None])
    noise = np.maximum(INPUT_ROUNDING * raw, root_mass * rounding[:, None]) * _MARGIN
    reach = np.einsum("jg,jkg->kg", noise, np.abs(fits.transform))
    plain = (fits.n > fits.rank) & (sizes[1:] > SAFE_SIZES[0]).all(axis=0)
    plain &= (growth[:-1] <= COLUMN_GROWTH).all(axis=0) & (reach[:-1].sum(axis=0) < 1)
    plain &= np.maximum(growth[-1] / RESPONSE_GROWTH, reach[-1]) < fits.residual_length
    if not fits.intercept:
        beside = fits.beside_constant
        return np.asarray(plain & ((beside < _SPANNED) | (beside > _NOT_SPANNED)))
    # An intercept near zero is the small difference of two large means.
    scale = np.maximum(np.abs(fits.loadings[0, -1]), fits.residual_length / root_mass)
    return np.asarray(plain & (np.abs(centre[-1]) <= COLUMN_GROWTH * scale))


def errors_of(whitened: Floats, sigma: Floats, robust: Floats | None) -> Floats:
    """The standard error of one combination for each fit. `robust` holds each fit's factor."""
    if robust is None:
        return _lengths(whitened) * sigma
    return _lengths(np.einsum("ikg,kg->ig", robust, whitened))


def triangles(matrices: Floats) -> Floats:
    """The R of each."""
    return np.asarray(np.linalg.qr(matrices.transpose(2, 0, 1), mode="r")).transpose(1, 2, 0)


def _inverses(factor: Floats) -> Floats:
    """With a last pivot of 1, so that the last column is (-coefficients, 1)."""
    inverse = np.zeros(factor.shape)
    inverse[-1, -1] = 1
    for row in reversed(range(len(factor) - 1)):
        later = slice(row + 1, None)
        inverse[row, row] = 1
        inverse[row, later] = -np.einsum("jg,jkg->kg", factor[row, later], inverse[later, later])
        inverse[row, row:] /= factor[row, row]
    return inverse


def _lengths(values: Floats) -> Floats:
    """Along the first axis."""
    return np.asarray(np.sqrt(np.einsum("i...,i...->...", values, values)))
