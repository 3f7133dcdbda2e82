"""Seeded data for the workloads."""

import numpy as np
import polars as pl

REPEATED_FORMULA = "time ~ day + (day | subject)"


def matrix(rows, columns, seed=0):
    random = np.random.default_rng(seed)
    predictors = random.normal(size=(rows, columns))
    return {
        "X": predictors,
        "y": 1 + predictors @ random.normal(size=columns) + random.normal(size=rows),
    }


def table(rows, columns, seed=0):
    """The columns y, x1, x2 and so on."""
    data = matrix(rows, columns, seed)
    return {"y": data["y"]} | {f"x{k}": values for k, values in enumerate(data["X"].T, 1)}


def formula(columns):
    return "y ~ " + " + ".join(f"x{k + 1}" for k in range(columns))


def labels(rows, levels, seed=1):
    return [f"g{code}" for code in np.random.default_rng(seed).permutation(rows) % levels]


def repeated_measures(subjects, days, seed=0):
    """Reaction times, with a line for each subject."""
    random = np.random.default_rng(seed)
    subject, day = np.divmod(np.arange(subjects * days), days)
    starts, slopes = random.normal([250, 10], [25, 6], (subjects, 2))[subject].T
    return {"time": random.normal(starts + slopes * day, 25), "day": day, "subject": subject}


def csv(columns, **options):
    return pl.DataFrame(columns).write_csv(float_precision=6, **options).encode()
