"""The joint density of a mixed model's data, variances and sigma, with β integrated out.

A point holds the parameters of `variances.py`, and last log sigma. Given a point, the model is a
linear one with known noise, so β is normal. Along the axes z of `posterior.py`, a proper prior is
one more row for each axis on top of the triangle of [X y]. With T the triangle of all those rows,
in units of sigma, and s the prior's sds,

    log p(y | point) = -½ log|V| - n log sigma - Σ log s - log|T_zz| - ½ T_yy² + constant

Under the reference prior there are no such rows and no s, which leaves the likelihood of REML.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from ...arrays import Floats
from ...parallel import spans
from ..mixed.batch import BatchCriterion
from .cubature import Gaussian
from .posterior import Axes, Prior
from .variances import VariancePrior

_CHUNK_NUMBERS = 2**20
"""The triangles that are held at once have about this many numbers."""
_CONFLICT = 3
"""A prior is at odds with the data if its mean is this many standard errors from their estimate."""
_POINT_WORK = 1e5
"""The time that a point takes outside the criterion, in the operations of `BatchCriterion.work`."""


class Conditionals(NamedTuple):
    """What is known at `k` points."""

    log_densities: Floats
    """Without the constant that every prior's evidence shares: `(k,)`."""
    means: Floats
    """The mean along each axis: `(k, rank)`."""
    roots: Floats
    """The root of their covariance: `(k, rank, rank)`."""


class JointDensity:
    def __init__(
        self, criterion: BatchCriterion, variances: VariancePrior, prior: Prior, axes: Axes | None
    ) -> None:
        self.criterion, self.variances, self.prior, self.axes = criterion, variances, prior, axes
        self.products = criterion.products
        self.rank = rank = len(self.products.remainder) - 1
        self.d = len(variances.shapes) + 1
        """The number of parameters in a point."""
        self.to_axes = self.products.to_ordinary.copy()
        """Takes [z 1] from the columns of `Products` to the axes: `(rank + 1, rank + 1)`."""
        if axes is not None:
            self.to_axes[:-1] = axes.rotation.T @ self.to_axes[:-1]
        self.from_axes = np.linalg.inv(self.to_axes)
        self.work: float = criterion.work + _POINT_WORK + 10 * rank**3
        """About how many operations one point takes."""

    def chunks(self, count: int) -> list[slice]:
        return spans(count, max(_CHUNK_NUMBERS // (self.rank + 1) ** 2, 1))

    def log_density(self, points: Floats) -> Floats:
        return np.hstack([self._triangles(points[chunk])[0] for chunk in self.chunks(len(points))])

    def at(self, points: Floats) -> Conditionals:
        """The density at each point, and the posterior of the axes given that point."""
        log_densities, triangles = self._triangles(points)
        triangles[:, -1, -1] = 1
        inverses = np.asarray(np.linalg.inv(triangles))
        if self.axes is None:
            inverses = self.to_axes @ inverses
        means = -inverses[:, :-1, -1] / inverses[:, -1:, -1]
        return Conditionals(log_densities, means, inverses[:, :-1, :-1])

    def _triangles(self, points: Floats) -> tuple[Floats, Floats]:
        """The log densities, and each T. Under the reference prior it is in `Products`' columns."""
        log_sigmas, variances = points[:, -1], self.variances
        given = self.criterion.at(variances.product_roots(points))
        log_densities = variances.log_density(points[:, :-1]) + self._log_sigma_prior(log_sigmas)
        log_densities -= given.log_determinants / 2 + self.products.n * log_sigmas
        sigmas = np.exp(log_sigmas)[:, None, None]
        triangles = given.triangles / sigmas
        if self.axes is None:  # Only the residual needs its units back.
            triangles[:, -1, -1] *= self.from_axes[-1, -1]
        else:
            units = sigmas if self.prior.kind == "conjugate" else np.ones_like(sigmas)
            prior_sds = self.axes.prior_sds[:, None] * units
            prior_rows = np.column_stack([np.eye(self.rank), self.axes.offsets]) / prior_sds
            rows = np.concatenate([prior_rows, triangles @ self.from_axes], axis=1)
            triangles = np.asarray(np.linalg.qr(rows, mode="r"))
            log_densities -= np.log(prior_sds).sum(axis=(1, 2))
        pivots = np.abs(triangles.diagonal(axis1=1, axis2=2))
        log_densities -= np.log(pivots[:, :-1]).sum(axis=1) + pivots[:, -1] ** 2 / 2
        # A point that rounding has overwhelmed gets no weight.
        is_lost = ~np.isfinite(log_densities)
        log_densities[is_lost], triangles[is_lost] = -math.inf, np.eye(self.rank + 1)
        return log_densities, triangles

    def _log_sigma_prior(self, log_sigmas: Floats) -> Floats | float:
        prior = self.prior
        if prior.kind == "reference":
            return 0.0
        if prior.kind == "conjugate":
            log_gammas = math.log(prior.rate) - 2 * log_sigmas
            constant = math.log(2) - gammaln(prior.shape)
            return np.asarray(constant + prior.shape * log_gammas - np.exp(log_gammas))
        z = (log_sigmas - prior.log_sigma_mean) / prior.log_sigma_sd
        return -(z**2 + math.log(2 * math.pi)) / 2 - math.log(prior.log_sigma_sd)

    def starts(self, fitted_roots: list[Floats], fitted_sigma: float) -> list[Gaussian]:
        """Gaussians from which to climb to each mode, given the fit's blocks of Λ and its sigma.

        One is near the fit. A prior that is at odds with the data may make other modes, in which
        the conflict is put down to the noise or to the effects of some grouping.
        """
        parameters, sds = self.variances.near(fitted_roots)
        log_sigma, log_sigma_sd = self._first_log_sigma(fitted_sigma)
        centre, root = np.append(parameters, log_sigma), np.diag(np.append(sds, log_sigma_sd))
        starts = [Gaussian(centre, root)]
        if self.axes is None:
            return starts
        rows_alone = JointDensity(self.criterion, self.variances, Prior("reference", "exact"), None)
        fit, rotation = rows_alone.at(centre[None]), self.axes.rotation
        gaps = self.axes.offsets - fit.means[0] @ rotation
        unit = math.exp(log_sigma) if self.prior.kind == "conjugate" else 1
        errors = np.sqrt(np.square(rotation.T @ fit.roots[0]).sum(axis=1))
        gaps[np.abs(gaps) < _CONFLICT * np.hypot(errors, unit * self.axes.prior_sds)] = 0
        if not gaps.any():
            return starts
        # This is the log of the sd that would explain the gaps.
        log_gap = math.log(math.hypot(*gaps)) - math.log(self.products.n) / 2
        for span in self.variances.spans:
            raised = centre.copy()
            ratios = np.flatnonzero(self.variances.is_ratio[span]) + span.start
            raised[ratios] = np.logaddexp(centre[ratios], log_gap - log_sigma)
            starts.append(Gaussian(raised, root))
        return [*starts, Gaussian(np.append(parameters, np.logaddexp(log_sigma, log_gap)), root)]

    def _first_log_sigma(self, fitted_sigma: float) -> tuple[float, float]:
        """The mean and sd of log sigma, if the fit's estimate and the prior are both Gaussian."""
        prior, precision = self.prior, 2 * (self.products.n - self.rank)
        prior_mean, prior_precision = 0.0, 0.0
        if prior.kind == "conjugate":
            prior_mean, prior_precision = math.log(prior.rate / prior.shape) / 2, 4 * prior.shape
        elif prior.kind == "normal":
            prior_mean, prior_precision = prior.log_sigma_mean, prior.log_sigma_sd**-2
        total = precision + prior_precision
        mean = (precision * math.log(fitted_sigma) + prior_precision * prior_mean) / total
        return mean, total**-0.5
