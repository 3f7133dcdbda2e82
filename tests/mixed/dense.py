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


def columns(data, names):
    def one(name):
        if ":" in name:
            return np.prod([one(part) for part in name.split(":")], axis=0)
        column, _, level = name.rstrip("]").partition("[")
        return 1 + 0 * data["x"] if name == ONE else data[column] == level if level else data[name]

    return np.array([one(name) for name in names], float).T


class Dense:
    """At the variances that `fit` reports. `theta` holds the entries of their roots."""

    def __init__(self, fit, data, weights=None, is_diagonal=False):
        self.fit, self.data, self.y = fit, data, data["y"]
        self.reml, self.sigma = fit["summary"]["method"] == "reml", fit["summary"]["sigma"]
        self.X = columns(data, [row["term"] for row in fit["coefficients"]])
        self.Z, self.noise = (
            self.random_columns(data),
            np.diag(1 / (data[weights] if weights else np.ones(len(self.y)))),
        )
        roots, masks = [], []
        for term in fit["random"]:
            correlation, sd = (
                np.nan_to_num(np.array(term["correlation"], float)),
                np.array(term["sd"]),
            )
            values, vectors = np.linalg.eigh(correlation * np.outer(sd, sd) / self.sigma**2)
            roots.append(np.linalg.qr((vectors * np.sqrt(values.clip(0))).T[::-1])[1].T)
            masks.append(np.eye(len(sd)) if is_diagonal else np.tri(len(sd)))
            roots[-1] = np.diag(sd / self.sigma) if is_diagonal else roots[-1]
        self.free = block_diag(*masks) > 0
        self.theta = block_diag(*roots)[self.free]

    def random_columns(self, rows):
        """Level by level. A row of a level that was not fitted has zeros."""
        found = []
        for term in self.fit["random"]:
            keys = np.array([rows[name] for name in term["group"].split(":")]).T
            fitted = np.unique(
                np.array([self.data[name] for name in term["group"].split(":")]).T, axis=0
            )
            found += [
                columns(rows, term["terms"]) * (keys == key).all(1)[:, None] for key in fitted
            ]
        return np.hstack(found)

    def effects_covariance(self, theta):
        root, blocks, start = np.zeros(self.free.shape), [], 0
        root[self.free] = theta
        for term in self.fit["random"]:
            own = root[start : start + len(term["sd"])]
            blocks.append(np.kron(np.eye(term["n_levels"]), own @ own.T))
            start += len(own)
        return block_diag(*blocks)

    def solved(self, theta):
        """The inverse covariance of the rows, the coefficients' covariance, them, and the RSS."""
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
        at = np.append(self.theta, self.sigma)
        steps = 1e-3 * np.eye(len(at))

        def slopes(function, point):
            return (
                np.array([function(point + step) - function(point - step) for step in steps]) / 2e-3
            )

        def variances(point):
            return point[-1] ** 2 * np.diag(contrasts @ self.solved(point[:-1])[1] @ contrasts.T)

        hessian = slopes(lambda p: slopes(lambda q: self.deviance(q[:-1], q[-1]), p), at)
        gradients = slopes(variances, at)
        spread = np.diag(gradients.T @ np.linalg.pinv(hessian, rcond=1e-7) @ gradients)
        return variances(at) ** 2 / spread

    def modes(self):
        """The conditional modes, and their covariance given the coefficients."""
        inverse, _, coefficients, _ = self.solved(self.theta)
        prior = self.effects_covariance(self.theta)
        gain = prior @ self.Z.T @ inverse
        return gain @ (self.y - self.X @ coefficients), self.sigma**2 * (
            prior - gain @ self.Z @ prior
        )

    def predicted(self, rows):
        """The best linear unbiased prediction of each row's mean, and its error."""
        inverse, covariance, coefficients, _ = self.solved(self.theta)
        X, Z = (
            columns(rows, [row["term"] for row in self.fit["coefficients"]]),
            self.random_columns(rows),
        )
        modes, doubt = self.modes()
        left = X - Z @ self.effects_covariance(self.theta) @ self.Z.T @ inverse @ self.X
        variance = Z @ doubt @ Z.T + self.sigma**2 * left @ covariance @ left.T
        return X @ coefficients + Z @ modes, np.sqrt(np.diag(variance))
