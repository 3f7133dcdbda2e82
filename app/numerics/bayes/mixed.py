"""The posterior of a mixed model, as a mixture of normals over its variances and sigma.

Both methods first climb to the best Gaussian for the points of `joint.py`. Variational Laplace
stops there. The exact method samples about it, with more points each time, until its replicates
agree on every interval. With many levels the Gaussian is already that close, and needs no sample.

Thousands of points would make a model too large to pass on. So it keeps the quantiles of sigma, of
each sd and of each correlation, and a few dozen points that stand for the rest. Those are chosen to
keep the distributions of some *probes*, which are quantities like those that users ask about: some
coefficients, arbitrary blends of them, and the noise of new observations.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ...arrays import Floats
from ..solution import Solution
from ..triangle import norms
from . import cubature
from .cubature import N_REPLICATES, Gaussian, GaussianAscent, weighted_quantiles
from .joint import JointDensity
from .mixtures import Marginals
from .posterior import Axes, AxisDraws, Prior, along_axes

SCORES = np.linspace(-4, 4, 33)
"""The normal scores at which quantiles are kept."""

# The errors that are allowed. Those of an interval's ends are shares of its width.
_SIGMA_ERROR, _VARIANCE_ERROR, _EVIDENCE_ERROR = 0.02, 0.04, 0.02
_CDF_ERROR = 0.01
"""The error allowed in `_Sample.cdfs`: 0.005 at a median, or 0.7% of a normal's 95% interval."""
_WANTED_MARGIN, _LEAST_MARGIN = 3, 2
"""A sample grows until each allowed error is 3 of its standard errors. At 2 it has settled."""
_LOWEST_LEVEL, HIGHEST_LEVEL = 0.95, 0.999
"""The levels whose intervals are settled. Few points lie beyond the second."""

_ROUGH_ASCENT, _CLOSE_ASCENT = 0.05, 1e-5
"""The free energy that may be left unclimbed, for a proposal and for an answer."""
_TYPICAL_ASCENT_STEPS = 6
_NEGLIGIBLE_MODE = 12
"""A mode whose free energy is this far below the best has no mass to speak of."""
_GAUSSIAN_MISFIT = 0.04
"""A skew that leaves this misfit moves the ends of a 95% interval by 1.2% of its width."""
_MANY_LEVELS = 400
"""With this many levels in each grouping, the posterior should be that close to Gaussian."""
_GAUSSIAN_POINTS = 4_096
"""A Gaussian's quantiles are read from this many points."""

_PILOT_POINTS, _FIRST_POINTS, _MOST_POINTS = 512, 2_048, 2**17
"""The sizes of the sample that only fits the proposal, of the next, and of the largest."""
_GROWTH = 4
"""A sample that is far from settled is followed by one this many times as large."""
_CHEAP_WORK = 2e9
"""Up to this much work, more points are taken than the fewest that might do."""
_COSTLY_WORK = 4e10
"""A sample that has settled is not followed by one of this much work, which takes seconds."""

_MOST_COEFFICIENT_PROBES, _MOST_BLENDS = 12, 4
_PROBE_GRID = np.array([-1.6, -1, -0.3, 0.3, 1, 1.6])
"""Where a probe's distribution is matched, in half-widths of its interval."""
_GRID_DRAWS = 1_024
"""So many draws of a probe give its interval roughly, which is all that its grid needs."""
_LEAST_TAIL = 1e-4
"""A tail that is smaller than this is matched no more closely than one of this size."""
_NEGLIGIBLE_MASS = 1e-4
"""The lightest points, which have at most this probability together, are never components."""
_RIDGE = 1e-9
"""This share is added to variances, so that a huge covariance of low rank can be inverted."""
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
"""Its multiples have fractions that are evenly spread, and unrelated to the lattice."""


class Components(NamedTuple):
    """The `k` points of a mixture, given each of which the axes are jointly normal."""

    weights: Floats
    sigmas: Floats
    means: Floats
    """The mean along each axis: `(k, p)`."""
    roots: Floats
    """The root of the axes' covariance: `(k, p, p)`."""


class MixedPosterior(NamedTuple):
    prior: Prior
    axes: Axes | None
    components: Components
    quantiles: Floats
    """At each of `SCORES`, as `(1 + n_parameters, n_scores)`. The first row is of log sigma.

    The rest are for the user's columns, and lie as the parameters do: the log of each sd, and the
    inverse tanh of each correlation.
    """
    converged: bool
    log_evidence: float = math.nan
    ascent: GaussianAscent | None = None
    """For Variational Laplace, unless the posterior came from a string."""

    @property
    def df(self) -> float:
        return math.inf

    @property
    def weights(self) -> Floats:
        return self.components.weights

    @property
    def sigmas(self) -> Floats:
        return self.components.sigmas

    @property
    def means(self) -> Floats:
        return self.components.means

    def marginals(self, solution: Solution, contrasts: Floats) -> Marginals:
        values, slopes = along_axes(solution, self.axes, contrasts)
        scales = [np.linalg.norm(slopes @ root, axis=1) for root in self.components.roots]
        locations = values[:, None] + slopes @ self.means.T
        return Marginals(locations, np.column_stack(scales), self.weights, math.inf)

    def interval(self, row: int, level: float) -> Floats:
        """The lower end, the median and the upper end, on the scale of a row of `quantiles`."""
        quantiles, score = self.quantiles[row], -ndtri((1 - level) / 2)
        low, median, high = np.interp([-score, 0, score], SCORES, quantiles)
        # Beyond the last score, each end moves on from the median as a normal's would.
        stretch = max(score / SCORES[-1], 1)
        return np.asarray(median + stretch * (np.array([low, median, high]) - median))

    def density(self, row: int, points: Floats) -> Floats:
        """The density on the same scale. Wide differences smooth over the sample's unevenness."""
        quantiles = self.quantiles[row]
        slopes = (quantiles[4:] - quantiles[:-4]) / (SCORES[4] - SCORES[0])
        scores = np.interp(points, quantiles, SCORES)
        heights = np.exp(-(scores**2) / 2) / math.sqrt(2 * math.pi)
        return np.asarray(heights / np.interp(scores, SCORES[2:-2], slopes))

    def sigma_quantiles(self, level: float) -> Floats:
        return np.exp(self.interval(0, level))

    def sigma_density(self, sigmas: Floats) -> Floats:
        return self.density(0, np.log(sigmas)) / sigmas

    def draw(self, count: int, random: np.random.Generator) -> AxisDraws:
        """One uniform number gives both sigma and the component, since those rise with sigma."""
        uniform = random.random(count)
        chosen = np.cumsum(self.weights)[:-1].searchsorted(uniform)
        positions = random.standard_normal((count, self.means.shape[1]))
        for index, (mean, root) in enumerate(zip(self.means, self.components.roots, strict=True)):
            positions[chosen == index] = mean + positions[chosen == index] @ root.T
        sigmas = np.exp(np.interp(ndtri(uniform), SCORES, self.quantiles[0]))
        return AxisDraws(positions, sigmas, chosen)


class _Probes(NamedTuple):
    slopes: Floats
    """How each probe of the coefficients changes along the axes: `(n, rank)`."""
    level: float
    """The level of the intervals that must be right."""


class _Sample(NamedTuple):
    """Weighted points, `(k, d)`, and what is known of the probes at each."""

    points: Floats
    weights: Floats
    log_integral: float
    locations: Floats
    """The mean of each probe given each point: `(n_probes, k)`."""
    scales: Floats
    """Its sd: `(n_probes, k)`."""
    cdfs: Floats
    """Its CDF on a grid, over √(p(1 - p)) for the mixture's CDF p: `(n_probes * n_grid, k)`."""


def least_work(joint: JointDensity) -> float:
    """About how many operations the prior's method takes, if the posterior gives no trouble."""
    n_points = _TYPICAL_ASCENT_STEPS * cubature.fewest_ascent_points(joint.d)
    if joint.prior.method == "exact" and not _has_many_levels(joint):
        n_points += _PILOT_POINTS + _FIRST_POINTS
    return n_points * joint.work


def _has_many_levels(joint: JointDensity) -> bool:
    return all(grouping.n_levels >= _MANY_LEVELS for grouping in joint.products.groupings)


def update(
    joint: JointDensity,
    solution: Solution,
    starts: Sequence[Gaussian],
    level: float,
    most_work: float,
) -> tuple[MixedPosterior, Floats]:
    """The posterior, and the points of its components. The evidence lacks its constant.

    The exact method tries to settle the intervals of this level, within `most_work` operations.
    """
    level = min(max(level, _LOWEST_LEVEL), HIGHEST_LEVEL)
    probes = _Probes(_coefficient_slopes(solution, joint.axes), level)
    modes = _modes(joint, starts)
    ascent, is_exact = modes[0], joint.prior.method == "exact"
    is_gaussian = len(modes) == 1 and ascent.converged and ascent.misfit < _GAUSSIAN_MISFIT
    if is_exact and not (is_gaussian and _has_many_levels(joint)):
        sample, converged = _settled_sample(joint, probes, modes, most_work)
        points, weights, log_evidence = sample.points, sample.weights, sample.log_integral
    else:
        ascent, sample = _gaussian_sample(joint, probes, ascent)
        points = ascent.gaussian.at(cubature.normal_points(_GAUSSIAN_POINTS, joint.d))
        weights = np.ones(len(points))
        converged, log_evidence = ascent.converged, ascent.free_energy
        if is_exact:  # To second order, this is all that the free energy falls short by.
            log_evidence += ascent.misfit**2 / 2
    chosen, chosen_weights = _representatives(joint, sample)
    posterior = MixedPosterior(
        prior=joint.prior,
        axes=joint.axes,
        components=_components(joint, chosen, chosen_weights),
        quantiles=weighted_quantiles(_quantities(joint, points), weights, ndtr(SCORES)),
        converged=converged,
        log_evidence=math.nan if joint.axes is None else log_evidence,
        ascent=None if is_exact else ascent,
    )
    return posterior, chosen


def _modes(joint: JointDensity, starts: Sequence[Gaussian]) -> list[GaussianAscent]:
    """The distinct ends of the ascents that have any mass, with the best first."""
    n_points = cubature.fewest_ascent_points(joint.d)
    ends = [cubature.ascend(joint.log_density, start, n_points, _ROUGH_ASCENT) for start in starts]
    best, *others = sorted(ends, key=lambda end: -end.free_energy)
    modes = [best]
    for end in others:
        distances = [mode.gaussian.squared_distances(end.gaussian.mean[None]) for mode in modes]
        if np.min(distances) > 1 and end.free_energy > best.free_energy - _NEGLIGIBLE_MODE:
            modes.append(end)
    return modes


def _gaussian_sample(
    joint: JointDensity, probes: _Probes, rough: GaussianAscent
) -> tuple[GaussianAscent, _Sample]:
    """The end of a closer ascent, and its points, which have equal weights."""
    count = cubature.fewest_ascent_points(joint.d)
    if joint.prior.method != "exact":  # The density may be far from Gaussian.
        while count < _GAUSSIAN_POINTS and count * joint.work < _CHEAP_WORK:
            count *= 2
    ascent = cubature.ascend(joint.log_density, rough.gaussian, count, _CLOSE_ASCENT)
    sample = _sample_at(joint, probes, ascent.gaussian.at(cubature.normal_points(count, joint.d)))
    return ascent._replace(iterations=rough.iterations + ascent.iterations), sample


def _settled_sample(
    joint: JointDensity, probes: _Probes, modes: Sequence[GaussianAscent], most_work: float
) -> tuple[_Sample, bool]:
    """The last of ever larger samples, each fitted to the one before, and whether it settled."""
    masses = np.exp([mode.free_energy - modes[0].free_energy for mode in modes])
    proposal = cubature.proposal_for([mode.gaussian for mode in modes], masses)
    points, log_proposal = cubature.sample(proposal, _PILOT_POINTS)
    weights, _ = _normalised(joint.log_density(points) - log_proposal)
    count = _FIRST_POINTS
    if joint.d > 2 and _GROWTH * count * joint.work < _CHEAP_WORK:
        count *= _GROWTH  # With several variances, fewer points seldom settle.
    while True:
        proposal = cubature.refitted(proposal, points, weights)
        sample = _sample_at(joint, probes, *cubature.sample(proposal, count))
        margin = 1 / float(np.max(list(_relative_errors(joint, sample, probes.level))))
        is_close = math.sqrt(2) * margin > _WANTED_MARGIN  # Twice the points would be enough.
        growth = 2 if is_close else _GROWTH
        most_work -= count * joint.work
        next_work, is_settled = growth * count * joint.work, margin > _LEAST_MARGIN
        is_enough = margin > _WANTED_MARGIN or (is_settled and next_work > _COSTLY_WORK)
        if is_enough or count == _MOST_POINTS or next_work > most_work:
            return sample, is_settled
        points, weights, count = sample.points, sample.weights, min(growth * count, _MOST_POINTS)


def _normalised(log_ratios: Floats) -> tuple[Floats, float]:
    """Importance weights that add up to 1, and the log of the integral that they estimate."""
    peak = log_ratios.max()
    ratios = np.exp(log_ratios - peak) + np.finfo(float).tiny
    return ratios / ratios.sum(), float(peak + np.log(ratios.mean()))


def _coefficient_slopes(solution: Solution, axes: Axes | None) -> Floats:
    """Some coefficients' slopes along the axes that the data see, each of norm 1: `(n, rank)`.

    The intercept is that of the average row, so that the predictors' origins do not matter.
    """
    contrasts = np.eye(len(solution.centre))
    contrasts[0, 1:-1] = solution.centre[1:-1]
    count = min(solution.rank, _MOST_COEFFICIENT_PROBES)
    chosen = np.array(solution.kept, int)[np.linspace(0, solution.rank - 1, count).astype(int)]
    slopes = along_axes(solution, axes, contrasts[chosen])[1][:, : solution.rank]
    return np.asarray(_with_blends(count) @ (slopes / norms(slopes, 1)[:, None]))


def _with_blends(count: int) -> Floats:
    """Rows that take each of `count` things alone, and then some arbitrary combinations of them."""
    n_blends = min(2 * (count - 1), _MOST_BLENDS) if count else 0
    return np.vstack([np.eye(count), ndtri(cubature.lattice(n_blends, count))])


def _sample_at(
    joint: JointDensity, probes: _Probes, points: Floats, log_proposal: Floats | None = None
) -> _Sample:
    """The points and their probes. Without a proposal's log density, the weights are equal."""
    log_densities = np.empty(len(points))
    locations, scales = np.empty((2, len(probes.slopes), len(points)))
    for chunk in joint.chunks(len(points)):
        given = joint.at(points[chunk])
        log_densities[chunk] = given.log_densities
        locations[:, chunk] = probes.slopes @ given.means.T
        scales[:, chunk] = _combination_sds(probes.slopes, given.roots)
    # The other probes are the noise, alone and with the effects of a new level of each grouping.
    relative_sds = [np.ones((1, len(points)))]
    for roots in joint.variances.product_roots(points):
        relative_sds.append(np.hypot(1, _combination_sds(_with_blends(roots.shape[1]), roots)))
    noise_scales = np.vstack(relative_sds) * np.exp(points[:, -1])
    log_ratios = np.zeros(len(points)) if log_proposal is None else log_densities - log_proposal
    weights, log_integral = _normalised(log_ratios)
    locations = np.vstack([locations, np.zeros_like(noise_scales)])
    scales = np.vstack([scales, noise_scales])
    return _Sample(
        points=points,
        weights=weights,
        log_integral=log_integral,
        locations=locations,
        scales=scales,
        cdfs=_standard_cdfs(locations, scales, weights, probes.level),
    )


def _combination_sds(combinations: Floats, roots: Floats) -> Floats:
    """The sd, `(n, k)`, of each of n combinations under each of k roots of a covariance."""
    loadings = np.tensordot(combinations, roots, (1, 1))
    return np.asarray(np.sqrt(np.einsum("nka,nka->nk", loadings, loadings)))


def _quantities(joint: JointDensity, points: Floats) -> Floats:
    """The quantities of `MixedPosterior.quantiles` at each point: `(1 + n_parameters, k)`."""
    variances, log_sigmas = joint.variances, points[:, -1]
    rows, all_roots = [log_sigmas], variances.user_roots(points)
    for roots, positions in zip(all_roots, variances.positions, strict=True):
        sds = np.sqrt(np.einsum("kab,kab->ka", roots, roots))
        units = roots / sds[:, :, None]
        for row, column in positions:
            if row == column:
                rows.append(np.log(sds[:, row]) + log_sigmas)
            else:
                # This form of the inverse tanh keeps its digits when the correlation is near 1.
                sums, gaps = units[:, row] + units[:, column], units[:, row] - units[:, column]
                squares = [np.einsum("ka,ka->k", vector, vector) for vector in (sums, gaps)]
                logs = np.log(np.maximum(squares, np.finfo(float).tiny))
                rows.append((logs[0] - logs[1]) / 2)
    return np.array(rows)


def _standard_cdfs(locations: Floats, scales: Floats, weights: Floats, level: float) -> Floats:
    """`_Sample.cdfs`, from the probes' means and sds at each point."""
    normal = ndtri((np.arange(_GRID_DRAWS) * _GOLDEN_RATIO + 0.5) % 1)
    chosen = np.cumsum(weights).searchsorted((np.arange(_GRID_DRAWS) + 0.5) / _GRID_DRAWS)
    draws = locations[:, chosen] + scales[:, chosen] * normal
    low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=1)[:, :, None]
    grid = (low + high + (high - low) * _PROBE_GRID) / 2
    cdfs = ndtr((grid[:, :, None] - locations[:, None]) / scales[:, None]).reshape(grid.size, -1)
    means = (cdfs @ weights)[:, None]
    return np.asarray(cdfs / np.sqrt(means * (1 - means) + _LEAST_TAIL))


def _relative_errors(joint: JointDensity, sample: _Sample, level: float) -> Iterator[float]:
    """Standard errors from the replicates, each as a share of the error that is allowed."""
    by_replicate = sample.weights.reshape(N_REPLICATES, -1)
    totals = by_replicate.sum(axis=1)

    def std_error(estimates: Floats) -> Floats:
        return np.asarray(estimates.std(axis=0, ddof=1) / math.sqrt(N_REPLICATES))

    yield float(std_error(totals * N_REPLICATES)) / _EVIDENCE_ERROR
    cdfs = np.einsum("grk,rk->rg", sample.cdfs.reshape(-1, *by_replicate.shape), by_replicate)
    yield std_error(cdfs / totals[:, None]).max() / _CDF_ERROR

    quantities = np.split(_quantities(joint, sample.points), N_REPLICATES, axis=1)
    probabilities = np.array([1 - level, 1, 1 + level]) / 2
    pairs = zip(quantities, by_replicate, strict=True)
    ends = np.array([weighted_quantiles(*pair, probabilities) for pair in pairs])
    # The errors are judged as users see them. An sd's units cancel, so the largest is taken as 1.
    is_sd = np.append(True, joint.variances.is_ratio)[:, None]
    ends = np.where(is_sd, np.exp(ends - ends.max(axis=(0, 2), keepdims=True)), np.tanh(ends))
    widths = np.maximum(np.ptp(ends.mean(axis=0), axis=1), np.finfo(float).eps ** 0.5)
    errors = std_error(ends).max(axis=1) / widths
    yield errors[0] / _SIGMA_ERROR
    yield errors[1:].max() / _VARIANCE_ERROR


def _representatives(joint: JointDensity, sample: _Sample) -> tuple[Floats, Floats]:
    """The points that stand for the sample, in order of sigma, and their weights."""
    # Far points of no weight would rule any moment that is infinite, as with two levels.
    is_kept = sample.weights > _NEGLIGIBLE_MASS / len(sample.weights)
    points, weights = sample.points[is_kept], sample.weights[is_kept]
    weights = weights / weights.sum()
    locations, scales = sample.locations[:, is_kept], sample.scales[:, is_kept]
    # The probes' first two moments are kept, as well as their CDFs.
    centred = locations - (locations @ weights)[:, None]
    squares = centred**2 + scales**2
    variances = (squares @ weights)[:, None]
    features = [sample.cdfs[:, is_kept], centred / np.sqrt(variances), squares / variances]
    # So is the shrinkage of an average level, on which the predictions for fitted levels rest.
    for roots in joint.variances.product_roots(points):
        q, covariances = roots.shape[1], roots @ roots.mT
        shrinkage = np.linalg.inv(covariances + np.eye(q) * (1 + _RIDGE * covariances))
        entries = shrinkage.T[np.tril_indices(q)]
        features += [entries, np.square(_with_blends(len(entries)) @ entries)]
    chosen, chosen_weights = cubature.representatives(np.vstack(features), weights)
    order = np.argsort(points[chosen, -1])
    return points[chosen[order]], chosen_weights[order]


def _components(joint: JointDensity, points: Floats, weights: Floats) -> Components:
    given, sigmas, rank = joint.at(points), np.exp(points[:, -1]), joint.rank
    p = rank if joint.axes is None else len(joint.prior.mean)
    means, roots = np.zeros((len(points), p)), np.tile(np.eye(p), (len(points), 1, 1))
    # Along the axes that the data do not see, the prior stands.
    if joint.prior.kind == "conjugate":
        roots *= sigmas[:, None, None]
    means[:, :rank], roots[:, :rank, :rank] = given.means, given.roots
    return Components(weights=weights, sigmas=sigmas, means=means, roots=roots)
