"""The posterior of the coefficients β and of sigma under each prior, and the Bayes factor.

The work is done along axes where both the likelihood and a normal prior are independent.
Let the prior be β ~ N(m, W²), with W diagonal, and let R be the design in whitened coordinates, so
that the data say Rβ ~ N(Rb, sigma² I) about the least-squares estimate b. With the singular value
decomposition RW = USV', the axes are the entries of z = U'R(β - b). Along each, the likelihood is
N(0, sigma²) and the prior is N(offset, s²), so inference given sigma is one line of algebra.

An aliased design has p - rank further axes that the data do not see. Those come last, and the prior
along each is N(0, 1).

The priors differ in how sigma is dealt with:

    reference   p(β, sigma) ∝ 1 / sigma. The posterior is the t of least squares.
    conjugate   β ~ N(m, sigma² W²), and sigma² is an inverse gamma. The posterior is again a t.
    normal      β ~ N(m, W²), and log sigma is normal. β integrates out, which leaves one dimension
                for quadrature. Variational Laplace instead takes β and log sigma as independent
                normals, and maximises the free energy, a lower bound on the log evidence.
"""

import math
from typing import Literal, NamedTuple

import numpy as np
from scipy.linalg import qr, svd
from scipy.special import gammainccinv, gammaincinv, gammaln, ndtri

from ...arrays import Floats, Integers
from ..distributions import find_quantile
from ..solution import Solution, coordinates, departures
from ..triangle import Triangle, norms
from .mixtures import Marginals, Quadrature, integrate

PriorKind = Literal["reference", "conjugate", "normal"]
PosteriorMethod = Literal["exact", "variational_laplace"]

_ONE = np.ones(1)
_TIGHT_PRIOR = 1e-4
"""A contrast's prior is tight if its standard deviation is below this share of the data's."""
_ZELLNER_SIOW_SCALE = math.sqrt(2) / 4
_MOST_ITERATIONS = 500
_SETTLED_LOG_SIGMA = 1e-10
_MOST_NEWTON_STEPS = 200
_SHORTEST_NEWTON_STEP = 1e-13
_LARGEST_LOG = 600.0
"""The exponential of this, or of its negative, is well within the range of float64."""
_STIRLING_SHAPE = 1e6
"""Above this, a gamma's constant cancels, and Stirling's formula is as good."""
_WELL_CONDITIONED = 1e-5
"""A plain SVD keeps enough digits if its least singular value is this share of its greatest."""
_TINY_SIGMA = 1e-9
"""Stands for a perfect fit's sigma, as a share of the prior's least standard deviation."""


class Axes(NamedTuple):
    """The axes z for one fit and one prior, from RW = USV'."""

    rotation: Floats
    """U, which takes whitened coordinates to the axes: `(rank, rank)`."""
    prior_sds: Floats
    """S, the prior's standard deviation along each axis: `(rank,)`."""
    offsets: Floats
    """The prior's mean along each axis, measured from the least-squares estimate: `(rank,)`."""
    prior_mean: Floats
    """m, the prior's mean of the coefficients: `(p,)`."""
    loadings: Floats
    """The change in each coefficient for a unit step along each axis: `(p, p)`."""
    basis: Floats
    """V, the axes as orthonormal columns, in units of the prior's widths: `(p, p)`."""


class Prior(NamedTuple):
    kind: PriorKind
    method: PosteriorMethod
    mean: Floats = np.empty(0)
    """The coefficients' means, m: `(p,)`."""
    width: Floats = np.empty(0)
    """The coefficients' standard deviations, W: `(p,)`. If conjugate, in units of sigma."""
    shape: float = 1.0
    rate: float = 1.0
    """Under the conjugate prior, sigma² is an inverse gamma of this shape and rate."""
    log_sigma_mean: float = 0.0
    log_sigma_sd: float = 1.0
    """Under the normal prior, these describe log sigma. A mean of NaN is for the data to set."""

    def sigma_density(self, sigma: Floats) -> Floats:
        """The density of a proper prior."""
        if self.kind == "conjugate":
            return _root_inverse_gamma(sigma, self.shape, math.sqrt(self.rate / self.shape))
        return _log_normal(sigma, self.log_sigma_mean, self.log_sigma_sd)


class AxisDraws(NamedTuple):
    """Independent draws from a posterior."""

    positions: Floats
    """Where β lies along the axes: `(count, p)`."""
    sigmas: Floats
    components: Integers | None = None
    """In a mixed model, the component of the mixture that each came from."""


class Ascent(NamedTuple):
    """Where the iterations of Variational Laplace ended."""

    free_energy: float
    """The bound on the log evidence, without the constant that every prior's evidence shares."""
    mean: float
    """The posterior mean of log sigma."""
    variance: float
    """The posterior variance of log sigma."""
    iterations: int
    converged: bool

    @property
    def effective_sigma(self) -> float:
        """The sigma whose precision, 1 / sigma², is the expected precision."""
        return math.exp(self.mean - self.variance)


class Posterior(NamedTuple):
    """A mixture over `k` values of sigma, given each of which the axes are independent normals.

    With finite `df` there is one component, a t. Then sigma² is `sigmas²` times df over a
    chi-squared, and `variances` are the squares of the t's scales.
    """

    prior: Prior
    axes: Axes | None
    """None under the reference prior, where the whitened coordinates serve as axes."""
    sigmas: Floats
    """The sigma of each component: `(k,)`."""
    means: Floats
    """The mean of each component along each axis: `(k, p)`."""
    variances: Floats
    """The variance of each component along each axis: `(k, p)`."""
    df: float
    quadrature: Quadrature | None = None
    """The posterior of log sigma, under the normal prior."""
    log_evidence: float = math.nan
    ascent: Ascent | None = None

    @property
    def weights(self) -> Floats:
        """The probability of each component: `(k,)`."""
        return _ONE if self.quadrature is None else self.quadrature.weights

    @property
    def converged(self) -> bool:
        return self.ascent is None or self.ascent.converged

    def marginals(self, solution: Solution, contrasts: Floats) -> Marginals:
        """The posterior of each contrast."""
        values, slopes = along_axes(solution, self.axes, contrasts)
        locations = values[:, None] + slopes @ self.means.T
        axes = self.axes
        if axes is not None:
            # A tight prior leaves a spread that the rounding of the least-squares estimate would
            # swamp. Such a contrast is measured from the prior's mean instead.
            multipliers = contrasts[:, solution.coefficient_columns]
            prior_sds = norms(multipliers * self.prior.width, 1)
            sigma = 1 if self.prior.kind == "conjugate" else float(self.sigmas.min())
            is_tight = prior_sds < _TIGHT_PRIOR * norms(slopes, 1) * sigma
            if is_tight.any():
                slopes[is_tight] = multipliers[is_tight] @ axes.loadings
                prior_values = multipliers[is_tight] @ axes.prior_mean - contrasts[is_tight, -1]
                moves = slopes[is_tight, : solution.rank] @ self._moves_from_prior(axes).T
                locations[is_tight] = prior_values[:, None] + moves
        variances = slopes**2 @ self.variances.T
        return Marginals(
            locations=locations, scales=np.sqrt(variances), weights=self.weights, df=self.df
        )

    def _moves_from_prior(self, axes: Axes) -> Floats:
        """How far the data move each component's mean from the prior's, by axis: `(k, rank)`."""
        ascent = self.ascent
        sigmas = self.sigmas if ascent is None else np.array([ascent.effective_sigma])
        return -axes.offsets * self.variances[:, : len(axes.offsets)] / sigmas[:, None] ** 2

    def sigma_quantiles(self, level: float) -> Floats:
        """The lower end of sigma's credible interval, its median, and the upper end."""
        tail, ascent, quadrature = (1 - level) / 2, self.ascent, self.quadrature
        if ascent is not None:
            margin = -math.sqrt(ascent.variance) * float(ndtri(tail))
            return np.array([math.exp(ascent.mean + side * margin) for side in (-1, 0, 1)])
        if quadrature is None:
            shape = self.df / 2
            gammas = np.array([*gammainccinv(shape, [tail, 0.5]), gammaincinv(shape, tail)])
            return np.asarray(self.sigmas * np.sqrt(shape / gammas))
        targets, nodes, weights = (
            np.array([tail, 0.5, 1 - tail]),
            quadrature.nodes,
            quadrature.weights,
        )
        start = np.interp(targets, np.cumsum(weights) - weights / 2, nodes)
        low, high = nodes[:1], nodes[-1:]
        return np.exp(find_quantile(quadrature.cdf, quadrature.pdf, targets, low, high, start))

    def draw(self, count: int, random: np.random.Generator) -> AxisDraws:
        axes, ascent, quadrature = self.axes, self.ascent, self.quadrature
        normal = random.standard_normal((count, self.means.shape[1]))
        if axes is not None:
            # Axes of equal width may point anywhere in their plane. This makes the square root of
            # the covariance the symmetric one, which is the same however they point.
            normal = normal @ axes.basis
        if axes is None or quadrature is None:
            stretch = np.sqrt(self.df / random.chisquare(self.df, count))
            normal *= np.sqrt(self.variances) * stretch[:, None]
            return AxisDraws(self.means + normal, self.sigmas * stretch)
        if ascent is not None:
            sigmas = np.exp(random.normal(ascent.mean, math.sqrt(ascent.variance), count))
            return AxisDraws(self.means[0] + normal * np.sqrt(self.variances[0]), sigmas)
        sigmas = np.exp(quadrature.draw(count, random))
        means, variances = given_sigma(axes, sigmas)
        rank = means.shape[1]
        normal[:, :rank] *= np.sqrt(variances)
        normal[:, :rank] += means
        return AxisDraws(normal, sigmas)

    def sigma_density(self, sigma: Floats) -> Floats:
        ascent, quadrature = self.ascent, self.quadrature
        if ascent is not None:
            return _log_normal(sigma, ascent.mean, math.sqrt(ascent.variance))
        if quadrature is None:
            return _root_inverse_gamma(sigma, self.df / 2, self.sigmas.item())
        log_sigma = np.log(sigma)
        is_inside = (quadrature.nodes[0] < log_sigma) & (log_sigma < quadrature.nodes[-1])
        return np.asarray(np.where(is_inside, quadrature.pdf(log_sigma), 0).clip(0) / sigma)


def find_axes(solution: Solution, response_centre: float, mean: Floats, width: Floats) -> Axes:
    """The axes for a prior with this mean and standard deviation of each coefficient."""
    shifted = solution.projections[:, solution.coefficient_columns]
    constant = solution.projections[:, 0]
    centre = solution.centre[solution.coefficient_columns]
    scaled_design = (shifted + np.outer(constant, centre)) * width
    if not np.isfinite(scaled_design).all():
        raise OverflowError
    rotation, prior_sds, basis = _graded_svd(scaled_design)
    prior_fit = shifted @ mean + constant * (centre @ mean - response_centre)
    loadings = width[:, None] * basis
    loadings[:, : len(prior_sds)] /= prior_sds
    return Axes(
        rotation=rotation,
        prior_sds=prior_sds,
        offsets=(prior_fit - solution.projections[:, -1]) @ rotation,
        prior_mean=mean,
        loadings=loadings,
        basis=basis,
    )


def along_axes(solution: Solution, axes: Axes | None, contrasts: Floats) -> tuple[Floats, Floats]:
    """Each contrast's value at the axes' origin, `(n,)`, and its slope along each axis, `(n, p)`.

    The reference prior has no `axes`, and the whitened coordinates serve in their place.
    """
    transformed = coordinates(solution, contrasts) @ solution.transform
    values, whitened = -transformed[:, -1], transformed[:, :-1]
    if axes is None:
        return values, whitened
    aliased = solution.aliased_coefficients
    if not aliased:
        return values, whitened @ axes.rotation
    # What the data cannot estimate of a contrast is a combination of the aliased coefficients.
    gaps = departures(solution, contrasts, whitened)
    slopes = gaps @ axes.loadings[aliased]
    values += gaps @ axes.prior_mean[aliased] - slopes[:, : solution.rank] @ axes.offsets
    slopes[:, : solution.rank] += whitened @ axes.rotation
    return values, slopes


def given_sigma(axes: Axes, sigmas: Floats) -> tuple[Floats, Floats]:
    """The posterior's means and variances along the axes, each `(n_sigmas, rank)`."""
    noise_variance, prior_variances = sigmas[:, None] ** 2, axes.prior_sds**2
    prior_share = noise_variance / (noise_variance + prior_variances)
    return axes.offsets * prior_share, prior_variances * prior_share


def log_sigma_bounds(solution: Solution, axes: Axes) -> tuple[float, float]:
    """Log sigma if the data decide the coefficients, and the most it can be if the prior does."""
    least = solution.residual_norm / math.sqrt(solution.n) or _TINY_SIGMA * axes.prior_sds.min()
    most = math.hypot(solution.residual_norm, least, *axes.offsets.tolist())
    return float(np.log(least)), float(np.log(most))


def _graded_svd(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """U, S and V, with small singular values kept accurate beside huge ones.

    Offsets and wide priors scale rows and columns very unequally. Then sorting the rows and
    pivoting the columns keeps what a plain SVD would round away (Drmač's dgesvdq does the same).
    """
    u, s, v_transposed = np.linalg.svd(matrix)
    if not s.size or s[-1] > _WELL_CONDITIONED * s[0]:
        return u, s, v_transposed.T
    order = np.argsort(-np.abs(matrix).max(axis=1))
    q, r, pivots = qr(matrix[order], pivoting=True, check_finite=False)
    v, s, u_transposed = svd(r.T, lapack_driver="gesvd", check_finite=False)
    return (q @ u_transposed.T)[np.argsort(order)], s, v[np.argsort(pivots)]


def update(triangle: Triangle, solution: Solution, prior: Prior) -> Posterior:
    """The posterior. It raises OverflowError if the prior is too far from the data's scale."""
    if prior.kind == "reference":
        sigmas, zeros = np.array([solution.sigma]), np.zeros((1, solution.rank))
        variances, df = zeros + sigmas**2, solution.residual_df
        return Posterior(
            prior=prior, axes=None, sigmas=sigmas, means=zeros, variances=variances, df=df
        )
    axes = find_axes(solution, triangle.centre.item(-1), prior.mean, prior.width)
    if prior.kind == "conjugate":
        posterior = _conjugate(solution, prior, axes)
    elif prior.method == "exact":
        posterior = _by_quadrature(solution, prior, axes)
    else:
        posterior = _variational(solution, prior, axes)
    means, variances = posterior.means, posterior.variances
    if not np.isfinite([means, variances]).all() or not np.isfinite(posterior.log_evidence):
        raise OverflowError
    # Along the axes that the data do not see, the prior stands.
    unseen = np.zeros((len(posterior.sigmas), len(prior.mean) - solution.rank))
    prior_variance = posterior.sigmas[:, None] ** 2 if prior.kind == "conjugate" else 1
    return posterior._replace(
        means=np.hstack([means, unseen]),
        variances=np.hstack([variances, unseen + prior_variance]),
        log_evidence=float(posterior.log_evidence + log_constant(triangle)),
    )


def log_constant(triangle: Triangle) -> float:
    """The part of the log evidence that every prior shares."""
    return (triangle.log_precision - triangle.n * math.log(2 * math.pi)) / 2


def _conjugate(solution: Solution, prior: Prior, axes: Axes) -> Posterior:
    prior_shape, prior_rate = prior.shape, prior.rate
    means, unit_variances = given_sigma(axes, _ONE)
    misfit = (solution.rss + float(axes.offsets @ means[0])) / 2
    shape, rate = prior_shape + solution.n / 2, prior_rate + misfit
    log_evidence = gammaln(shape) - gammaln(prior_shape) - np.log1p(axes.prior_sds**2).sum() / 2
    log_evidence -= prior_shape * np.log1p(misfit / prior_rate) + solution.n / 2 * math.log(rate)
    return Posterior(
        prior=prior,
        axes=axes,
        sigmas=np.sqrt([rate / shape]),
        means=means,
        variances=unit_variances * (rate / shape),
        df=2 * shape,
        log_evidence=log_evidence,
    )


def _by_quadrature(solution: Solution, prior: Prior, axes: Axes) -> Posterior:
    prior_mean, prior_sd = prior.log_sigma_mean, prior.log_sigma_sd
    prior_variances, squared_offsets, rss = axes.prior_sds**2, axes.offsets**2, solution.rss
    log_prior_constant = math.log(2 * math.pi * prior_sd**2)

    def log_density(log_sigma: Floats) -> Floats:
        noise_variance = np.exp(2 * log_sigma)
        totals = noise_variance[:, None] + prior_variances
        deviance = (np.log(totals) + squared_offsets / totals).sum(axis=1) + rss / noise_variance
        deviance += ((log_sigma - prior_mean) / prior_sd) ** 2 + log_prior_constant
        return np.asarray(-deviance / 2 - solution.residual_df * log_sigma)

    # Outside these bounds the likelihood and the prior slope the same way, so there is no mode.
    least, most = log_sigma_bounds(solution, axes)
    low, high = min(prior_mean, least) - 1, max(prior_mean, most)
    if rss == 0:  # Only the prior then keeps sigma from zero.
        low -= solution.residual_df * prior_sd**2
    quadrature = integrate(log_density, low, high)
    return _normal_mixture(prior, axes, quadrature, given=np.exp(quadrature.nodes))


def _normal_mixture(prior: Prior, axes: Axes, quadrature: Quadrature, given: Floats) -> Posterior:
    """The mixture over nodes of log sigma, with β's posterior at each `given` some sigma."""
    means, variances = given_sigma(axes, given)
    return Posterior(
        prior=prior,
        axes=axes,
        sigmas=np.exp(quadrature.nodes),
        means=means,
        variances=variances,
        df=math.inf,
        quadrature=quadrature,
        log_evidence=quadrature.log_integral,
    )


def _variational(solution: Solution, prior: Prior, axes: Axes) -> Posterior:
    # One ascent starts from the data's side and one from the prior's, in case there are two modes.
    ascents = [_ascend(solution, prior, axes, start) for start in log_sigma_bounds(solution, axes)]
    best = max(ascents, key=lambda ascent: ascent.free_energy)

    def log_density(log_sigma: Floats) -> Floats:
        return -((log_sigma - best.mean) ** 2) / (2 * best.variance)

    # β is the same at every node, but the noise of a new response is still a mixture.
    quadrature = integrate(log_density, best.mean, best.mean)
    given = np.full(len(quadrature.nodes), best.effective_sigma)
    posterior = _normal_mixture(prior, axes, quadrature, given)
    return posterior._replace(log_evidence=best.free_energy, ascent=best)


def _ascend(solution: Solution, prior: Prior, axes: Axes, log_sigma: float) -> Ascent:
    """Sets the normals for β and for log sigma in turn, each to its best given the other.

    The free energy therefore never falls. The expectations are exact, so it is a true bound.
    """
    n, prior_mean, prior_sd = solution.n, prior.log_sigma_mean, prior.log_sigma_sd
    iterations, converged = 0, False
    while not converged and iterations < _MOST_ITERATIONS:
        (means,), (variances,) = given_sigma(axes, np.exp([log_sigma]))
        expected_rss = solution.rss + float(means @ means + variances.sum())
        mean, variance = _best_log_sigma(n, expected_rss, prior_mean, prior_sd**2)
        converged = abs(mean - variance - log_sigma) < _SETTLED_LOG_SIGMA
        log_sigma = mean - variance
        iterations += 1
    # The free energy is the expected log likelihood, less the divergence from the prior.
    ratios = np.append(variances / axes.prior_sds**2, variance / prior_sd**2)
    shifts = np.append((means - axes.offsets) / axes.prior_sds, (mean - prior_mean) / prior_sd)
    divergence = float((ratios - np.log(ratios) - 1 + shifts**2).sum()) / 2
    log_likelihood = -n * mean - expected_rss * math.exp(-2 * log_sigma) / 2
    return Ascent(
        free_energy=log_likelihood - divergence,
        mean=mean,
        variance=variance,
        iterations=iterations,
        converged=converged,
    )


def _best_log_sigma(
    n: int, expected_rss: float, prior_mean: float, prior_variance: float
) -> tuple[float, float]:
    """The mean and variance of the normal for log sigma that has the most free energy.

    Both of its conditions are in terms of k, the expected RSS times the expected precision:
    mean = prior_mean + prior_variance (k - n), and 1 / variance = 2k + 1 / prior_variance.
    They are solved for log k by Newton's method, with a bisection where a step overshoots.
    """
    if not 0 < expected_rss < math.inf:
        raise OverflowError
    low, high = -_LARGEST_LOG, _LARGEST_LOG
    log_k, log_rss = math.log(n), math.log(expected_rss)
    for _ in range(_MOST_NEWTON_STEPS):
        k = math.exp(log_k)
        variance = 1 / (2 * k + 1 / prior_variance)
        excess = log_k - log_rss + 2 * (prior_mean + prior_variance * (k - n) - variance)
        step = excess / (1 + 2 * k * (prior_variance + 2 * variance * variance))
        if abs(step) < _SHORTEST_NEWTON_STEP:
            break
        low, high = (low, log_k) if excess > 0 else (log_k, high)
        log_k = log_k - step if low < log_k - step < high else (low + high) / 2
    return (log_rss - log_k) / 2 + variance, variance


def _log_normal(sigma: Floats, mean: float, sd: float) -> Floats:
    z = (np.log(sigma) - mean) / sd
    return np.asarray(np.exp(-(z**2) / 2) / (math.sqrt(2 * math.pi) * sd * sigma))


def _root_inverse_gamma(sigma: Floats, shape: float, centre: float) -> Floats:
    """The density of sigma, if sigma² is inverse gamma with a rate of `shape` times `centre`²."""
    log_ratio = 2 * np.log(centre / sigma)
    constant = shape * math.log(shape) - shape - gammaln(shape)
    if shape > _STIRLING_SHAPE:
        constant = math.log(shape / (2 * math.pi)) / 2
    return np.asarray(2 * np.exp(constant + shape * (log_ratio - np.expm1(log_ratio))) / sigma)


def log_bayes_factor(solution: Solution) -> float:
    """The log Bayes factor against the mean alone, under Zellner and Siow's prior.

    That is Zellner's g-prior, averaged over an inverse gamma for g (Liang and others, 2008).
    """
    if solution.is_perfect or not solution.spans_constant:
        return math.nan
    n, n_slopes = solution.n, solution.rank - 1
    if n_slopes == 0:
        return 0.0
    unexplained = min((solution.residual_norm / solution.centred_norms.item(-1)) ** 2, 1)  # 1 - R²
    rate = _ZELLNER_SIOW_SCALE**2 * n / 2

    def log_density(log_g: Floats) -> Floats:
        """The prior density of log g, times the Bayes factor given g."""
        log_prior = (math.log(rate / math.pi) - log_g) / 2 - rate * np.exp(-log_g)
        numerator = (n - 1 - n_slopes) * np.logaddexp(0, log_g)
        denominator = (n - 1) * np.logaddexp(0, log_g + math.log(unexplained))
        return np.asarray(log_prior + (numerator - denominator) / 2)

    low, high = math.log(rate / (n_slopes + 1)), math.log(2 * n / unexplained)
    return integrate(log_density, low - 1, high + 1).log_integral
