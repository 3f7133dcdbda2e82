"""Small tables, and answers worked out without the product."""

from fractions import Fraction

import numpy as np

SIX = {
    "x": [1.0, 2.0, 3.0, 4.0, 5.0, 6.0],
    "y": [2.3, 3.8, 6.4, 7.7, 10.2, 11.9],
    "z": [2.0, 1.0, 5.0, 3.0, 7.0, 4.0],
    "g": ["a", "b", "a", "b", "c", "c"],
}


def study(n=60, seed=0):
    """Two numbers, two factors, weights, counts and clusters, with uneven noise."""
    random = np.random.default_rng(seed)
    x, z = random.normal(size=n), random.uniform(1, 5, n)
    g, h = random.permutation(n) % 3, random.permutation(n) % 2
    return {
        "y": (1 + 2 * x - z + g + h * x + random.normal(size=n) * z / 2).tolist(),
        "x": x.tolist(),
        "z": z.tolist(),
        "g": ["abc"[code] for code in g],
        "h": ["uv"[code] for code in h],
        "w": random.uniform(0.5, 3, n).tolist(),
        "count": random.integers(1, 4, n).tolist(),
        "site": (random.permutation(n) % 21).tolist(),
    }


def rows_of(data, rows):
    return {name: np.array(values, object)[rows].tolist() for name, values in data.items()}


def rational(values):
    return np.vectorize(Fraction, [object])(values)


def exact_inverse(matrix):
    """Gauss-Jordan elimination of a positive definite matrix of fractions."""
    size = len(matrix)
    rows = np.hstack([matrix, rational(np.eye(size))])
    for pivot in range(size):
        rows[pivot] /= rows[pivot, pivot]
        for row in set(range(size)) - {pivot}:
            rows[row] -= rows[row, pivot] * rows[pivot]
    return rows[:, size:]


def exact_fit(design, response):
    """The coefficients, the RSS and the inverse of X'X, in rational arithmetic."""
    design, response = rational(design), rational(response)
    inverse = exact_inverse(design.T @ design)
    coefficients = inverse @ (design.T @ response)
    residuals = response - design @ coefficients
    return coefficients, residuals @ residuals, inverse
