"""Designs on which the usual intervals are too narrow, and how ours fare on them.

`test_coverage.py` draws each a few times, and `benchmarks/coverage.py` many times for the docs.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.special import ndtr

from tests.service import codes


class Design(NamedTuple):
    title: str
    draw: Callable[[np.random.Generator], dict]
    """Gives a request to /fit, whose last coefficient is truly zero."""
    usual: dict | None = None
    """The options that give what is usual elsewhere."""
    least: float = 0.92
    """The least share of the draws in which the interval may cover, be null or carry `warning`."""
    warning: str | None = None
    quick_draws: int = 200


def outcomes(api, design, draws, **options):
    """The share of the draws whose 95% interval `covers`, `misses`, is `null` or else `warns`."""
    random, counts = np.random.default_rng(1), Counter()
    for _ in range(draws):
        fit = api.call("/fit", **design.draw(random) | options)
        coefficient = fit["coefficients"][-1]
        if coefficient["conf_low"] is None:
            counts["null"] += 1
        elif coefficient["conf_low"] <= 0 <= coefficient["conf_high"]:
            counts["covers"] += 1
        else:
            counts["warns" if design.warning in codes(fit) else "misses"] += 1
    return Counter({outcome: count / draws for outcome, count in counts.items()})


def clustered(random, cluster, x):
    y = random.normal(size=cluster.max() + 1)[cluster] + random.normal(size=len(cluster))
    return {"formula": "y ~ x", "data": {"y": y, "x": x * 1.0, "g": cluster}, "cluster": "g"}


def uneven_clusters(random):
    cluster = np.arange(10).repeat([3, 4, 5, 6, 8, 10, 15, 25, 50, 120])
    return clustered(random, cluster, random.normal(size=10)[cluster])


def few_treated(random):
    cluster = np.arange(20).repeat(10)
    return clustered(random, cluster, cluster < 3)


def drifting_panel(random, effects):
    """Half of 30 units are treated from some one of 12 years on. The errors are random walks."""
    unit, year = np.divmod(np.arange(30 * 12), 12)
    is_treated = (unit < 15) & (year >= random.integers(3, 10, 30)[unit])
    y = random.normal(size=(30, 12)).cumsum(axis=1).ravel()
    data = {"y": y, "x": is_treated * 1.0, "unit": unit, "year": year}
    return {"formula": f"y ~ x | {effects}", "data": data}


def many_crossed_levels(random):
    """Two of 24 states are treated in the second of two periods, and 520 products are absorbed."""
    state, period = np.divmod(np.arange(24 * 2).repeat(50), 2)
    y = random.normal(size=(24, 2))[state, period] + random.normal(size=len(state))
    data = {"y": y, "x": (state < 2) * period, "state": state, "period": period}
    data["product"] = random.permutation(len(state)) % 520
    return {"formula": "y ~ x | state + period + product", "data": data, "cluster": "state"}


def two_ways(random):
    a, b = np.divmod(np.arange(5 * 5).repeat(2), 5)
    x, y = (
        random.normal(size=5)[a] + random.normal(size=5)[b] + random.normal(size=len(a))
        for _ in range(2)
    )
    return {"formula": "y ~ x", "data": {"y": y, "x": x, "a": a, "b": b}, "cluster": "a + b"}


def singletons(random):
    cluster = np.r_[np.arange(6).repeat(20), np.arange(6, 306)]
    x, y = random.normal(size=(2, len(cluster)))
    data = {"y": y, "x": x, "g": cluster}
    return {"formula": "y ~ x | g", "data": data, "cluster": "g", "covariance": "CR1"}


def one_treated(random):
    cluster = np.arange(20).repeat(10)
    return clustered(random, cluster, cluster == 0) | {"covariance": "CR1"}


def mixed(data, y, random_terms="(1 | g)"):
    return {"formula": f"y ~ x + {random_terms}", "data": data | {"y": y}}


def six_uneven_groups(random):
    g = np.arange(6).repeat([5, 10, 15, 30, 60, 100])
    y = 0.3 * random.normal(size=6)[g] + random.normal(size=len(g))
    return mixed({"x": g % 2, "g": g}, y)


def varying_slopes(random):
    g, x = np.divmod(np.arange(20 * 10), 10)
    intercepts, slopes = random.normal(size=(2, 20))
    return mixed({"x": x, "g": g}, intercepts[g] + 0.2 * slopes[g] * x + random.normal(size=len(g)))


def confounded_groups(random):
    g = np.arange(50).repeat(5)
    effects = random.normal(size=50)[g]
    x, noise = random.normal(size=(2, len(g)))
    return mixed({"x": effects + x, "g": g}, effects + noise)


def growing_noise(random):
    x = random.lognormal(sigma=0.7, size=200)
    return {"X": x, "y": x * random.normal(size=len(x))}


def drifting_series(random):
    y = lfilter([1], [1, -0.8], random.normal(size=100))
    return {"X": np.arange(len(y)), "y": y}


def sound(random, noise, is_mixed):
    """Rows of which the model is true, but for the shape of their noise."""
    g = np.arange(20).repeat(6)
    x = random.lognormal(sigma=0.5, size=len(g))
    y = x + noise(random, len(g))
    if is_mixed:
        return mixed({"x": x, "g": g}, y + noise(random, 20)[g])
    return {"X": x, "y": y}


def false_alarms(api, draws, noise, is_mixed):
    """The share of sound models that draw a warning from one of the checks."""
    random, checks = np.random.default_rng(1), {design.warning for design in DESIGNS}
    fits = (api.call("/fit", **sound(random, noise, is_mixed)) for _ in range(draws))
    return np.mean([not checks.isdisjoint(codes(fit)) for fit in fits])


def compare_covers(api, draws, sizes):
    """The share of the draws in which /compare keeps the smaller mixed model, which is true."""
    random, g, n_kept = np.random.default_rng(1), np.arange(len(sizes)).repeat(sizes), 0
    formulas = ["y ~ (1 | g)", "y ~ x + (1 | g)"]
    for _ in range(draws):
        y = 0.5 * random.normal(size=len(sizes))[g] + random.normal(size=len(g))
        compared = api.call("/compare", formulas=formulas, data={"y": y, "x": g % 2, "g": g})
        n_kept += compared["models"][1]["p_value"] > 0.05
    return n_kept / draws


def new_level_covers(api, draws):
    """The mean chance that a prediction interval from five levels holds a new level's row."""
    random, g, chances = np.random.default_rng(1), np.arange(5).repeat(20), []
    for _ in range(draws):
        x, noise = random.normal(size=(2, len(g)))
        fit = api.call("/fit", **mixed({"x": x, "g": g}, 2 * random.normal(size=5)[g] + noise))
        predicted = api.call("/predict", model=fit["model"], data={"x": [0]})["predictions"]
        ends = np.ravel([predicted["pred_low"], predicted["pred_high"]])
        chances.append(np.ptp(ndtr(ends / np.hypot(2, 1))))
    return np.mean(chances)


NOISES = {
    "normal": lambda random, n: random.normal(size=n),
    "heavy-tailed": lambda random, n: random.standard_t(3, n),
    "skewed": lambda random, n: random.lognormal(size=n),
}
COMPARED = {"4 even groups": [20] * 4, "6 uneven groups": [5, 10, 15, 30, 60, 100]}
CR1, CLASSICAL = {"covariance": "CR1"}, {"covariance": "classical"}
DESIGNS = [
    Design("10 clusters of 3 to 120 rows", uneven_clusters, usual=CR1),
    Design("3 of 20 clusters treated", few_treated, usual=CR1),
    Design(
        "A panel with drifting errors, absorbing `unit + year`",
        partial(drifting_panel, effects="unit + year"),
        usual=CLASSICAL,
    ),
    Design(
        "The same, absorbing `year + unit`",
        partial(drifting_panel, effects="year + unit"),
        usual=CLASSICAL,
    ),
    Design(
        "2 of 24 clusters treated, with 520 levels absorbed across them",
        many_crossed_levels,
        usual=CR1,
        least=0.89,
        quick_draws=100,
    ),
    Design("Two-way clusters, 5 by 5", two_ways, usual=CR1),
    Design("`CR1` with 6 absorbed clusters and 300 singletons", singletons),
    Design("`CR1` with one treated cluster", one_treated, quick_draws=10),
    Design("A mixed model of 6 uneven groups, 3 of them treated", six_uneven_groups, least=0.93),
    *[
        Design(title, draw, least=0.88, warning=warning, quick_draws=100)
        for title, draw, warning in [
            ("Random intercepts where slopes vary", varying_slopes, "slopes_vary"),
            (
                "Random intercepts where groups go with the predictor",
                confounded_groups,
                "group_confounding",
            ),
            ("Classical errors where noise grows", growing_noise, "uneven_noise"),
            ("Classical errors on a drifting series", drifting_series, "serial_correlation"),
        ]
    ],
]
