"""A mixed model's posterior by its definition, which shares no algebra with the service.

Given the variances and sigma, all the effects and coefficients are one dense normal. The rest is
importance sampling on the logs of the sds and on the correlations themselves.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, stats
from scipy.special import ndtr, softmax

# The volume of the correlation matrices of each size, on which their prior is uniform.
VOLUMES = {1: 1, 2: 2, 3: np.pi**2 / 2, 4: 32 * np.pi**2 / 27}
TAIL_DF = 4


class Term(NamedTuple):
    """Correlated effects: each row's level, from 0, and their columns, `(n, k)`."""

    codes: np.ndarray
    columns: np.ndarray

    def to_standard(self):
        """The matrix that takes the columns to those on which the prior is stated."""
        transform = np.eye(self.columns.shape[1])
        if (self.columns[:, 0] == 1).all():
            transform[0, 1:] = -self.columns[:, 1:].mean(axis=0)
        return transform / np.sqrt(np.square(self.columns @ transform).mean(axis=0))


def quantiles(values, weights, probabilities=(0.025, 0.5, 0.975)):
    return np.quantile(values, probabilities, weights=weights, method="inverted_cdf")


class Mixture(NamedTuple):
    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    def cdf(self, value):
        return self.weights @ ndtr((value - self.means) / np.sqrt(self.variances))

    @property
    def mean(self):
        return self.weights @ self.means

    @property
    def sd(self):
        return np.sqrt(self.weights @ (self.variances + (self.means - self.mean) ** 2))

    def interval(self):
        low, high = self.mean - 7 * self.sd, self.mean + 7 * self.sd
        return [optimize.brentq(lambda x, p=p: self.cdf(x) - p, low, high) for p in (0.025, 0.975)]


class Integral:
    """`rows` are fitted rows whose means are wanted, each at its own levels."""

    def __init__(self, X, y, terms, prior=None, weights=None, rows=(), n_points=2**14):
        self.X, self.y, self.terms, self.prior = X, y, terms, prior or {"kind": "reference"}
        self.row_weights = np.ones(len(y)) if weights is None else weights
        self.transforms = [term.to_standard() / np.sqrt(self.row_weights.mean()) for term in terms]
        Z = [np.eye(t.codes.max() + 1)[t.codes, :, None] * t.columns[:, None] for t in terms]
        design = np.column_stack([*(z.reshape(len(y), -1) for z in Z), X])
        self.n_effects = design.shape[1] - X.shape[1]
        self.contrasts = np.vstack([np.eye(design.shape[1])[self.n_effects :], design[list(rows)]])
        wide = np.column_stack([design, y])
        self.products = (wide.T * self.row_weights) @ wide
        self._sample(n_points)

    def _sample(self, n_points):
        sizes = [term.columns.shape[1] for term in self.terms]
        start = np.append(np.zeros(sum(k * (k + 1) // 2 for k in sizes)), np.log(self.y.std()))
        peak = optimize.minimize(
            lambda point: -self._given(point[None])[0].item(),
            start,
            bounds=np.add.outer(start, [-8, 8]),
        )
        centre = peak.x
        shape = np.eye(len(start)) / 10
        for count in [2**10] * 4 + [n_points]:
            uniform = stats.qmc.Sobol(len(start) + 1, rng=count).random(count)
            stretch = np.sqrt(TAIL_DF / stats.chi2.ppf(uniform[:, :1], TAIL_DF))
            points = centre + stretch * stats.norm.ppf(uniform[:, 1:]) @ np.linalg.cholesky(shape).T
            chunks = map(self._given, np.split(points, count // 128))
            logs, self.means, self.variances = map(np.concatenate, zip(*chunks, strict=True))
            logs -= stats.multivariate_t(centre, shape, TAIL_DF).logpdf(points)
            self.weights = softmax(logs)
            centre = self.weights @ points
            shape = 0.1 * shape + np.cov(points.T, aweights=self.weights, ddof=0)
        self.log_evidence = np.logaddexp.reduce(logs) - np.log(n_points)
        self.sigmas = np.exp(points[:, -1])
        self.covariances = [root @ root.mT for root in self._roots(points)[0]]

    def _roots(self, points):
        """The root of each term's covariance on the user's columns, and the prior's log density."""
        parameters, roots, log_prior = iter(points.T.clip(-12, 12)), [], 0
        for transform in self.transforms:
            k = len(transform)
            ratios = np.exp([next(parameters) for _ in range(k)]).T
            log_prior += np.log(2 / np.pi * ratios / (1 + ratios**2)).sum(axis=1)
            correlations = np.tile(np.eye(k), (len(points), 1, 1))
            for i, j in zip(*np.tril_indices(k, -1), strict=True):
                correlations[:, i, j] = correlations[:, j, i] = np.tanh(next(parameters))
                log_prior += np.log1p(-(correlations[:, i, j] ** 2))
            is_impossible = np.linalg.eigvalsh(correlations)[:, 0] < 1e-14
            correlations[is_impossible] = np.eye(k)
            log_prior -= np.log(VOLUMES[k]) + 1e6 * is_impossible
            sds = ratios * np.exp(points[:, -1:])
            roots.append(transform @ (sds[:, :, None] * np.linalg.cholesky(correlations)))
        return roots, log_prior

    def _given(self, points):
        """The log of prior times likelihood, and the mean and variance of each contrast."""
        roots, logs = self._roots(points)
        size, sigmas, prior = len(self.products), np.exp(points[:, -1]), self.prior
        # `scaling` takes standard normals, and 1, to the effects, the coefficients and -1.
        scaling, start = np.tile(np.eye(size), (len(points), 1, 1)), 0
        for term, root in zip(self.terms, roots, strict=True):
            for _ in range(term.codes.max() + 1):
                span = slice(start, start + root.shape[1])
                scaling[:, span, span], start = root, span.stop
        scaling[:, -1, -1], penalised = -1, np.arange(size - 1)
        fixed = penalised[start:]
        if prior["kind"] == "reference":
            penalised = penalised[:start]
        elif prior["kind"] == "conjugate":
            scaling[:, fixed, fixed] = np.outer(sigmas, prior["scale"])
            logs += stats.invgamma.logpdf(sigmas**2, prior["shape"], scale=prior["rate"])
            logs += np.log(2 * sigmas**2)
        else:
            scaling[:, fixed, fixed] = prior["sd"]
            logs += stats.norm.logpdf(points[:, -1], prior["log_sigma_mean"], prior["log_sigma_sd"])
        scaling[:, fixed, -1] = prior.get("mean", 0)
        equations = scaling.mT @ self.products @ scaling / sigmas[:, None, None] ** 2
        equations[:, penalised, penalised] += 1
        precision, slope = equations[:, :-1, :-1], equations[:, :-1, -1:]
        loadings = self.contrasts @ scaling[:, :-1]
        solved = np.linalg.solve(precision, np.concatenate([loadings.mT[:, :-1], slope], axis=2))
        misfit = equations[:, -1, -1] - (slope[:, :, 0] * solved[:, :, -1]).sum(axis=1)
        logs -= (np.linalg.slogdet(precision)[1] + misfit - np.log(self.row_weights).sum()) / 2
        logs -= len(self.y) * np.log(np.sqrt(2 * np.pi) * sigmas)
        projected = loadings[:, :, :-1] @ solved
        variances = np.abs(projected.diagonal(axis1=1, axis2=2))
        return logs, loadings[:, :, -1] - projected[:, :, -1], variances

    def coefficient(self, index):
        return Mixture(self.weights, self.means[:, index], self.variances[:, index])

    def row_mean(self, index):
        return self.coefficient(self.X.shape[1] + index)

    def sigma(self):
        return quantiles(self.sigmas, self.weights)

    def sds(self):
        """The lower end, median and upper end of each sd, in the order of the terms."""
        variances = np.hstack([matrix.diagonal(axis1=1, axis2=2) for matrix in self.covariances])
        return [quantiles(np.sqrt(values), self.weights) for values in variances.T]

    def correlations(self):
        return [
            quantiles(matrix[:, i, j] / np.sqrt(matrix[:, i, i] * matrix[:, j, j]), self.weights)
            for matrix in self.covariances
            for i, j in zip(*np.tril_indices(matrix.shape[1], -1), strict=True)
        ]
