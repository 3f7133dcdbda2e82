"""A mixed model by its definition: one dense covariance matrix, and numerical derivatives."""

import numpy as np
from scipy.linalg import block_diag

ONE = "(Intercept)"


def study(seed, levels=9, n=70, sd=(1, 0.6, 0.8)):
    """Unequal groups `g` inside `top`, crossed with `item`."""
    random = np.random.default_rng(seed)
    g = np.r_[
        np.arange(levels), random.choice(levels, n - levels, p=random.dirichlet([2] * levels))
    ]
    top, item = g // 3, random.permutation(n) % 5
    x, z, w = *random.normal(size=(2, n)), random.uniform(0.4, 3, n)
    by_g, slope, by_top, by_item = random.normal(size=(4, max(levels, 5)))
    effects = sd[0] * by_g[g] + sd[1] * slope[g] * x + sd[2] * (by_top[top] + by_item[item])
    y = 1 + x + effects + random.normal(size=n)
    arm = np.array(["a", "b", "c"])[random.permutation(n) % 3]
    return {"y": y, "x": x, "z": z, "w": w, "g": g, "top": top, "item": item, "arm": arm}


def column(data, name):
    """The design column of a name such as `x`, `arm[b]` or `x:arm[b]`."""
    if name == ONE:
        return np.ones(len(data["x"]))
    if ":" in name:
        return np.prod([column(data, variable) for variable in name.split(":")], axis=0)
    variable, _, level = name.rstrip("]").partition("[")
    return data[variable] == level if level else data[name]


def columns(data, names):
    return np.array([column(data, name) for name in names], float).T


def relative_root(term, sigma):
    """A lower triangular root of a reported term's covariance, over sigma. It may be singular."""
    correlation = np.nan_to_num(np.array(term["correlation"], float))
    values, vectors = np.linalg.eigh(correlation * np.outer(term["sd"], term["sd"]) / sigma**2)
    return np.linalg.qr((vectors * np.sqrt(values.clip(0))).T[::-1]).R.T


class Dense:
    """The model at the variances that `fit` reports. `theta` holds the free entries of Λ."""

    def __init__(self, fit, data, weights=None, is_diagonal=False):
        self.fit, self.data, self.y = fit, data, data["y"]
        self.reml, self.sigma = fit["summary"]["method"] == "reml", fit["summary"]["sigma"]
        self.names = [row["term"] for row in fit["coefficients"]]
        self.X, self.Z = columns(data, self.names), self.random_columns(data)
        self.noise = np.diag(1 / data[weights]) if weights else np.eye(len(self.y))
        if is_diagonal:
            roots = [np.diag(term["sd"]) / self.sigma for term in fit["random"]]
            masks = [np.eye(len(root)) for root in roots]
        else:
            roots = [relative_root(term, self.sigma) for term in fit["random"]]
            masks = [np.tri(len(root)) for root in roots]
        self.free = block_diag(*masks) > 0
        self.theta = block_diag(*roots)[self.free]

    def random_columns(self, rows):
        """Z for these rows, level by level. A row of a level that was not fitted has zeros."""
        by_level = []
        for term in self.fit["random"]:
            names, values = term["group"].split(":"), columns(rows, term["terms"])
            keys = np.column_stack([rows[name] for name in names])
            levels = np.unique(np.column_stack([self.data[name] for name in names]), axis=0)
            by_level += [values * (keys == level).all(axis=1)[:, None] for level in levels]
        return np.hstack(by_level)

    def effects_covariance(self, theta):
        root, blocks, start = np.zeros(self.free.shape), [], 0
        root[self.free] = theta
        for term in self.fit["random"]:
            term_root = root[start : start + len(term["sd"])]
            blocks.append(np.kron(np.eye(term["n_levels"]), term_root @ term_root.T))
            start += len(term_root)
        return block_diag(*blocks)

    def solved(self, theta):
        """V⁻¹, the coefficients' covariance over sigma², the coefficients, and the RSS."""
        inverse = np.linalg.inv(self.noise + self.Z @ self.effects_covariance(theta) @ self.Z.T)
        covariance = np.linalg.inv(self.X.T @ inverse @ self.X)
        coefficients = covariance @ self.X.T @ inverse @ self.y
        residuals = self.y - self.X @ coefficients
        return inverse, covariance, coefficients, residuals @ inverse @ residuals

    def deviance(self, theta, sigma=None):
        inverse, covariance, _, rss = self.solved(theta)
        df = len(self.y) - self.reml * len(covariance)
        variance = rss / df if sigma is None else sigma**2
        logs = np.linalg.slogdet(inverse)[1] + self.reml * np.linalg.slogdet(covariance)[1]
        return df * np.log(2 * np.pi * variance) + rss / variance - logs

    def satterthwaite(self, contrasts):
        return self._df(lambda theta: np.diag(contrasts @ self.solved(theta)[1] @ contrasts.T))

    def new_observation_df(self, row):
        """For a new level of one term, whose random columns are the fixed ones."""

        def variance(theta):
            effects = self.effects_covariance(theta)[: len(row), : len(row)]
            return np.array([1 + row @ (effects + self.solved(theta)[1]) @ row])

        return self._df(variance).item()

    def _df(self, relative_variances):
        at = np.append(self.theta, self.sigma)
        steps = 1e-3 * np.eye(len(at))

        def slopes(function, point):
            return (
                np.array([function(point + step) - function(point - step) for step in steps]) / 2e-3
            )

        def variances(point):
            return point[-1] ** 2 * relative_variances(point[:-1])

        hessian = slopes(lambda p: slopes(lambda q: self.deviance(q[:-1], q[-1]), p), at)
        gradients = slopes(variances, at)
        spread = np.diag(gradients.T @ np.linalg.pinv(hessian, rcond=1e-7) @ gradients)
        return variances(at) ** 2 / spread

    def modes(self):
        """The conditional modes, and their covariance given the coefficients."""
        inverse, _, coefficients, _ = self.solved(self.theta)
        prior = self.effects_covariance(self.theta)
        gain = prior @ self.Z.T @ inverse
        modes = gain @ (self.y - self.X @ coefficients)
        return modes, self.sigma**2 * (prior - gain @ self.Z @ prior)

    def predicted(self, rows):
        """The best linear unbiased prediction of each row's mean, and its error."""
        inverse, covariance, coefficients, _ = self.solved(self.theta)
        X, Z = columns(rows, self.names), self.random_columns(rows)
        modes, modes_covariance = self.modes()
        net_X = X - Z @ self.effects_covariance(self.theta) @ self.Z.T @ inverse @ self.X
        variance = Z @ modes_covariance @ Z.T + self.sigma**2 * net_X @ covariance @ net_X.T
        return X @ coefficients + Z @ modes, np.sqrt(np.diag(variance))
