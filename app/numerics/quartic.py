"""CR2's degrees of freedom as sums over all the clusters, which hold nothing for any one of them.

In the notation of `cr2.py`, give each pair of clusters g and h a matrix N, `(p, p)`. It is Q'Q
where g is h, and otherwise g's Q'A times h's A'Q. The *moments* are the sums of N[i, j] N[k, l]
over all the pairs, and the variance in the formula for any test's eta follows from them.

For a t-test along the unit direction l, 1 / eta is the sum of (l'N l)^2. That is a polynomial of
the fourth degree in l, whose coefficients are called the *quartic*. They are in the lexical order
of their terms. The quartic is far smaller than the moments, but only bounds a joint test's eta.

Leading axes, written `...`, count the fits of a batch.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from ..arrays import Floats, Integers
from .stack import present_levels, summing_matrix

WIDEST_QUARTIC = 20
"""The most coordinates for which a quartic is kept, since it grows as their fourth power."""


class _Terms(NamedTuple):
    """The terms of a quartic in p coordinates."""

    coordinates: Integers
    """`(4, n_terms)`: the coordinates that each term multiplies, in rising order."""
    collector: csc_array
    """`(n_terms, p**4)`: adds up the moments of the same four coordinates."""


def quartic_size(p: int) -> int:
    """The number of terms in a homogeneous polynomial of the fourth degree in p variables."""
    return math.comb(p + 3, 4)


def summed_outer_products(matrices: Floats) -> Floats:
    """The sum of M[i, j] M[k, l], `(..., a, b, a, b)`, over matrices `(..., n_clusters, a, b)`."""
    *leading, n_clusters, n_rows, n_columns = matrices.shape
    flat = matrices.reshape(*leading, n_clusters, n_rows * n_columns)
    return np.asarray(flat.mT @ flat).reshape(*leading, n_rows, n_columns, n_rows, n_columns)


def moments_of_pairs(first: Floats, second: Floats) -> Floats:
    """The moments of U_g U_h', over every g in one set of clusters and every h in another.

    That double sum separates. Each argument is one set's `summed_outer_products` of its spills.
    """
    *leading, p, n_coordinates = first.shape[:-2]
    shape = (*leading, p**2, n_coordinates**2)
    products = first.swapaxes(-3, -2).reshape(shape) @ second.swapaxes(-3, -2).reshape(shape).mT
    return np.asarray(products).reshape(*leading, p, p, p, p).swapaxes(-3, -2)


def joint_variance(moments: Floats, projector: Floats) -> Floats:
    """The variance in the formula for eta, `(...)`. `projector` is L'L, `(p, p)`."""
    weights = np.multiply.outer(projector, projector)
    return np.tensordot(moments, weights + weights.transpose(0, 2, 3, 1), axes=4)


def quartic_of(moments: Floats) -> Floats:
    """The quartic, `(n_terms, ...)`, of some moments, `(..., p, p, p, p)`."""
    p = moments.shape[-1]
    return np.asarray(_terms(p).collector @ moments.reshape(*moments.shape[:-4], p**4).T)


def inverse_df(quartic: Floats, directions: Floats) -> Floats:
    """The value of one fit's quartic at each of some unit directions, `(n_tests, p)`."""
    p = directions.shape[1]
    # A quartic is a quadratic form in the products of two coordinates, so BLAS can do the work.
    left, right = np.triu_indices(p)
    pair_index = np.zeros((p, p), np.intp)
    pair_index[left, right] = np.arange(len(left))
    first, second, third, fourth = _terms(p).coordinates
    form = np.zeros((len(left), len(left)))
    form[pair_index[first, second], pair_index[third, fourth]] = quartic
    products = directions[:, left] * directions[:, right]
    return np.asarray(np.einsum("ij,ij->i", products @ form, products))


def joint_variance_bound(quartic: Floats, directions: Floats) -> float:
    """An upper bound on `joint_variance`, for the test of orthonormal directions, `(q, p)`.

    Let S be the symmetric part of L N L'. Summed over the pairs of clusters, let a be tr(S)^2 and
    b be tr(SS). The variance is at most a + b. The quartic's mean over a standard normal vector in
    the test's subspace is a + 2b, which Isserlis's theorem gives. What remains is to bound a: by
    qb, and by Minkowski's inequality from the t-tests of the q directions.
    """
    q, p = directions.shape
    projector = directions.T @ directions
    first, second, third, fourth = _terms(p).coordinates
    normal_mean = quartic @ (
        projector[first, second] * projector[third, fourth]
        + projector[first, third] * projector[second, fourth]
        + projector[first, fourth] * projector[second, third]
    )
    from_t_tests = np.sqrt(inverse_df(quartic, directions)).sum() ** 2
    return float(normal_mean + min(normal_mean * q / (q + 2), from_t_tests)) / 2


@cache
def _terms(p: int) -> _Terms:
    shape = (p, p, p, p)
    sorted_indices = np.sort(np.indices(shape).reshape(4, -1), axis=0)
    terms, term_of_moment = present_levels(np.ravel_multi_index(tuple(sorted_indices), shape))
    return _Terms(
        coordinates=np.array(np.unravel_index(terms, shape)),
        collector=summing_matrix(term_of_moment, np.ones(len(term_of_moment)), len(terms)),
    )
