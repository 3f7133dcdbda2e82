"""Integrals over a density of several parameters, known only by its log at batches of points.

`ascend` finds the Gaussian that has the most free energy, F = E[log density] + entropy, which is a
lower bound on the log of the integral. At that Gaussian, the least-squares quadratic through the
log density is the Gaussian's own log (Salimans and Knowles, 2013). So each step fits a quadratic at
points that are spread as the Gaussian is, and moves towards the Gaussian that it describes.

`sample` is importance sampling from Student's t, with a t or more for each mode. Its points are
those of a lattice, which cover the space more evenly than random ones and need no seed. `refitted`
fits the t's to an earlier sample, by expectation-maximisation.

`representatives` replaces many weighted points by a few that give some functions the same means.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, gammaln, ndtri

from ...arrays import Floats, Integers

LogDensity = Callable[[Floats], Floats]
"""Takes points, `(k, d)`, to the log density at each, `(k,)`."""

N_REPLICATES = 8
"""A sample is this many shifted lattices, end to end, whose disagreement measures its error."""

_KOROBOV = 17_797
"""Its powers generate good lattices of every size 2^m (Hickernell and others, 2000)."""
_LATTICE_BITS = 20
_TAIL_DF = 3
"""The df of the t. Its tails must be heavier than the exponential ones of a log sd."""
_POINTS_PER_TERM = 4
"""A quadratic is fitted at this many points, at least, for each of its terms."""
_MOST_STEPS = 100
_RECOVERY = 1.25
"""After a step that did not overshoot, the next is this much bolder."""
_LEAST_CURVATURE = 0.25
"""In one step, the Gaussian's width at most doubles."""
_LONGEST_STEP = 1.5
"""The parameters are logs, so over a longer step than this a quadratic is no guide."""
_LOST_POINT_DEPTH = 50
"""A point where the density cannot be computed counts as this far below the lowest other."""
_LEAST_SHARE = 0.1
"""Each mode's t gets at least about this share of the points, however little mass it has."""
_POOR_EFFICIENCY = 0.7
"""A sample that is worth less than this share of its points shows a shape that needs more t's."""
_MOST_T_DISTRIBUTIONS = 8
_EM_STEPS = 5
_FEATURE_TOLERANCE = 5e-4
"""A combination of features whose sd is below this needs no point of its own to match it."""
_CANDIDATES = 1_024
"""Representatives are first sought among this many points."""
MOST_REPRESENTATIVES = 64
"""Each costs a model string a covariance matrix."""


class Gaussian(NamedTuple):
    mean: Floats
    """`(d,)`."""
    root: Floats
    """The lower triangular root of its covariance: `(d, d)`."""

    def at(self, standard: Floats) -> Floats:
        """The points, `(k, d)`, that standard ones stand for."""
        return self.mean + standard @ self.root.T

    def squared_distances(self, points: Floats) -> Floats:
        standard = (points - self.mean) @ np.linalg.inv(self.root).T
        return np.asarray(np.einsum("kd,kd->k", standard, standard))

    def halves(self) -> list["Gaussian"]:
        """Two like it, one to each side along its longest axis."""
        axes, lengths, _ = np.linalg.svd(self.root)
        return [self._replace(mean=self.mean + side * lengths[0] * axes[:, 0]) for side in (-1, 1)]

    @property
    def log_volume(self) -> float:
        return float(np.log(self.root.diagonal()).sum())


class GaussianAscent(NamedTuple):
    """Where the steps towards the best Gaussian ended."""

    gaussian: Gaussian
    free_energy: float
    misfit: float
    """The sd of the log density about its quadratic. It is 0 if the density is Gaussian."""
    iterations: int
    converged: bool


class Proposal(NamedTuple):
    """A mixture of t distributions, each with the centre and scale of a Gaussian."""

    ts: Sequence[Gaussian]
    shares: Floats

    def log_densities(self, points: Floats) -> Floats:
        """The log of each t's part in the density: `(n_ts, k)`."""
        df, d = _TAIL_DF, points.shape[1]
        constant = gammaln((df + d) / 2) - gammaln(df / 2) - d / 2 * math.log(df * math.pi)
        logs = [
            -(df + d) / 2 * np.log1p(t.squared_distances(points) / df) - t.log_volume
            for t in self.ts
        ]
        return np.asarray(np.array(logs) + constant + np.log(self.shares)[:, None])


def lattice(count: int, d: int) -> Floats:
    """The first points of a lattice sequence in the unit cube: `(count, d)`."""
    size, indices = 2**_LATTICE_BITS, np.arange(count)
    reversed_bits = np.zeros(count, np.int64)
    for bit in range(count.bit_length()):
        reversed_bits |= (indices >> bit & 1) << (_LATTICE_BITS - 1 - bit)
    generator = [pow(_KOROBOV, power, size) for power in range(d)]
    # An irrational shift keeps the points off the cube's faces.
    shift = np.sqrt(2) * np.arange(1, d + 1) ** 2
    return np.asarray((np.outer(reversed_bits, generator) % size / size + shift) % 1)


@lru_cache(maxsize=16)
def normal_points(count: int, d: int) -> Floats:
    """Points in opposite pairs, `(count, d)`, whose covariance is exactly the identity."""
    half = ndtri(lattice(count // 2, d))
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
    return np.vstack([half, -half])


@lru_cache(maxsize=8)
def _t_points(count: int, d: int) -> tuple[Floats, Floats]:
    """Points of the standard t, `(count, d)`, and for each a uniform number to choose its mode."""
    uniform = lattice(count, d + 2)
    precisions = gammaincinv(_TAIL_DF / 2, uniform[:, 0]) * 2 / _TAIL_DF
    return ndtri(uniform[:, 1:-1]) / np.sqrt(precisions)[:, None], uniform[:, -1].copy()


def fewest_ascent_points(d: int) -> int:
    """The fewest points, a power of 2, at which a quadratic in d parameters is well determined."""
    n_terms = (d + 1) * (d + 2) // 2
    return 1 << (_POINTS_PER_TERM * n_terms - 1).bit_length()


def ascend(
    log_density: LogDensity, gaussian: Gaussian, n_points: int, tolerance: float
) -> GaussianAscent:
    """Climbs from a Gaussian until a further step promises less free energy than `tolerance`."""
    d = len(gaussian.mean)
    standard, (rows, columns) = normal_points(n_points, d), np.tril_indices(d)
    # Each term but the constant has a mean of zero, so the constant is the expected log density.
    squares = standard[:, rows] * standard[:, columns] - (rows == columns)
    terms = np.column_stack([np.ones(n_points), standard, squares])
    projection = np.linalg.solve(terms.T @ terms, terms.T)
    rate, last_step = 1.0, np.zeros(d + d * d)
    for iteration in range(1, _MOST_STEPS + 1):
        heights = log_density(gaussian.at(standard))
        is_finite = np.isfinite(heights)
        if not is_finite.any():
            raise OverflowError
        heights[~is_finite] = heights[is_finite].min() - _LOST_POINT_DEPTH
        mean_height = heights.mean()
        fitted = projection @ (heights - mean_height)
        gradient, lower = fitted[1 : d + 1], np.zeros((d, d))
        lower[rows, columns] = fitted[d + 1 :]
        # The Gaussian's own curvature is I. The step's squared norm is twice what it would gain.
        excess_curvature = -(lower + lower.T) - np.eye(d)
        step = np.append(gradient, excess_curvature / math.sqrt(2))
        converged = bool(step @ step / 2 < tolerance)
        if converged or iteration == _MOST_STEPS:
            break
        # A step that turns back on the last one shows that the steps overshoot.
        overshoots = step @ last_step < -(last_step @ last_step) / 3
        rate = rate / 2 if overshoots else min(_RECOVERY * rate, 1)
        last_step = step
        gaussian = _stepped(gaussian, rate * gradient, rate * excess_curvature)
    entropy = gaussian.log_volume + d / 2 * math.log(2 * math.pi * math.e)
    residuals = heights - mean_height - terms @ fitted
    return GaussianAscent(
        gaussian=gaussian,
        free_energy=float(mean_height + entropy),
        misfit=math.sqrt(residuals @ residuals / (n_points - 2 * len(fitted))),
        iterations=iteration,
        converged=converged,
    )


def _stepped(gaussian: Gaussian, gradient: Floats, excess_curvature: Floats) -> Gaussian:
    """Newton's step, from derivatives in the Gaussian's standard coordinates."""
    excesses, axes = np.linalg.eigh(excess_curvature)
    scaled_axes = axes / np.sqrt(np.maximum(1 + excesses, _LEAST_CURVATURE))
    root = gaussian.root @ scaled_axes
    move = root @ (gradient @ scaled_axes)
    move /= max(np.abs(move).max() / _LONGEST_STEP, 1)
    upper = np.asarray(np.linalg.qr(root.T, mode="r"))
    return Gaussian(gaussian.mean + move, upper.T * np.sign(upper.diagonal()))


def proposal_for(gaussians: Sequence[Gaussian], masses: Floats) -> Proposal:
    shares = np.maximum(masses / masses.sum(), _LEAST_SHARE)
    return Proposal(gaussians, shares / shares.sum())


def sample(proposal: Proposal, count: int) -> tuple[Floats, Floats]:
    """Points from the proposal, `(count, d)`, and its log density at each."""
    standard, uniform = _t_points(count, len(proposal.ts[0].mean))
    choices = np.cumsum(proposal.shares)[:-1].searchsorted(uniform)
    points = np.empty_like(standard)
    for index, t in enumerate(proposal.ts):
        points[choices == index] = t.at(standard[choices == index])
    return points, np.logaddexp.reduce(proposal.log_densities(points))


def refitted(proposal: Proposal, points: Floats, weights: Floats) -> Proposal:
    """The proposal fitted to a weighted sample. If it served that one badly, it gets more t's."""
    efficiency = 1 / (weights @ weights) / len(weights)
    if efficiency < _POOR_EFFICIENCY and len(proposal.ts) < _MOST_T_DISTRIBUTIONS:
        halves = [half for t in proposal.ts for half in t.halves()]
        proposal = proposal_for(halves, proposal.shares.repeat(2))
    for _ in range(1 if len(proposal.ts) == 1 else _EM_STEPS):
        proposal = _em_step(proposal, points, weights)
    return proposal


def _em_step(proposal: Proposal, points: Floats, weights: Floats) -> Proposal:
    """Moves each t to the moments of its share of the sample."""
    logs = proposal.log_densities(points)
    shared_weights = np.exp(logs - np.logaddexp.reduce(logs)) * weights + np.finfo(float).tiny
    masses, ts = shared_weights.sum(axis=1), []
    for old, own_weights in zip(proposal.ts, shared_weights / masses[:, None], strict=True):
        # The old t counts as d points, so that a few heavy ones cannot collapse the new one.
        n_effective = 1 / (own_weights @ own_weights)
        trust = n_effective / (n_effective + len(old.mean))
        mean = old.mean + trust * (own_weights @ points - old.mean)
        centred = points - mean
        covariance = trust * (centred.T * own_weights) @ centred
        covariance += (1 - trust) * old.root @ old.root.T
        ts.append(Gaussian(mean, np.linalg.cholesky(covariance)))
    return proposal_for(ts, masses)


def weighted_quantiles(values: Floats, weights: Floats, probabilities: Floats) -> Floats:
    """The quantiles, `(n, n_probabilities)`, of n quantities at k weighted points, `(n, k)`."""
    quantiles = []
    for row, order in zip(values, values.argsort(axis=1), strict=True):
        ordered = weights[order]
        midpoints = (np.cumsum(ordered) - ordered / 2) / ordered.sum()
        quantiles.append(np.interp(probabilities, midpoints, row[order]))
    return np.array(quantiles)


def representatives(features: Floats, weights: Floats) -> tuple[Integers, Floats]:
    """The indices and weights of a few of k points, under which some features keep their means.

    `features` is `(n_features, k)`. By Carathéodory's theorem, m means can be kept with m + 1
    points, which non-negative least squares finds. The features are smooth and so nearly dependent,
    and only their principal components need to be matched.
    """
    from scipy.optimize import nnls  # It is slow to load, and nothing else here needs it.

    # Drawing by the root of the weight keeps points in the tails among the candidates.
    cumulative = np.cumsum(np.sqrt(weights))
    steps = (np.arange(_CANDIDATES) + 0.5) / _CANDIDATES
    some = np.unique(cumulative.searchsorted(steps * cumulative[-1]))
    means = (features @ weights)[:, None]
    # A mean may rest on a few far points. Then all the points must be candidates.
    for candidates, shares in (some, np.sqrt(weights[some])), (np.arange(len(weights)), weights):
        root_shares = np.sqrt(shares / shares.sum())
        scaled = (features[:, candidates] - means) * root_shares
        variances, axes = np.linalg.eigh(scaled @ scaled.T)
        count = min(int((variances > _FEATURE_TOLERANCE**2).sum()), MOST_REPRESENTATIVES - 1)
        leading = slice(len(variances) - count, None)
        components = (axes[:, leading] / np.sqrt(variances[leading])).T @ scaled
        equations, most_steps = np.vstack([root_shares, components]), len(shares) * (count + 1)
        solved, misfit = nnls(equations, np.eye(count + 1)[0], maxiter=most_steps)
        if misfit < _FEATURE_TOLERANCE:
            break
    chosen_weights = (solved * root_shares)[solved > 0]
    return candidates[solved > 0], chosen_weights / chosen_weights.sum()
