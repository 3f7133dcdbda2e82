"""Random grouped tables, and a comparison of two answers."""

import numpy as np
import pytest


def panel(seed, n=90, firms=14, years=5):
    """Unbalanced, in two unconnected sets, with singletons, zero weights and missing values."""
    random = np.random.default_rng(seed)
    firm = np.r_[random.integers(0, firms, n - 2), firms, firms + 1]
    year = random.integers(0, years, n) + years * (firm % 2)
    x, z = random.normal(size=n) + firm / 5, random.uniform(1, 5, n)
    y = x - z + np.sin(firm) + np.cos(year) + random.normal(size=n) * z / 3
    data = {
        "y": y,
        "v": np.exp(x / 3 + random.normal(size=n)),
        "x": x,
        "z": z,
        "arm": random.choice(["a", "b", "c"], n),
        "firm": np.char.add("f", firm.astype(str)),
        "year": 2000 + year,
        "region": firm // 4,
        "cohort": year - firm % 3,
        "age": firm % 3,
        "shift": random.choice(["day", "night"], n),
        "site": random.integers(0, 12, n),
        "w": random.uniform(0.2, 4, n) * (random.random(n) > 0.03),
        "count": random.integers(1, 4, n),
    }
    data = {name: values.tolist() for name, values in data.items()}
    for name in ("y", "v", "x", "firm"):
        for row in random.integers(0, n, 2):
            data[name][row] = None
    return data


def assert_close(found, expected, rel=1e-8):
    found, expected = np.array(found, float), np.array(expected, float)
    assert found == pytest.approx(expected, rel=rel, abs=rel / 100, nan_ok=True)
