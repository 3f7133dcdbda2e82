"""How close Variational Laplace comes to the exact posterior: python -m benchmarks.variational"""

import numpy as np

from benchmarks.data import REPEATED_FORMULA, matrix, repeated_measures
from benchmarks.harness import leastwise, print_heading, print_row
from tests.service import Client, column

WIDE = {"kind": "normal", "mean": 0, "sd": 10, "log_sigma_mean": 0, "log_sigma_sd": 1}


def cases():
    for rows in (5, 10, 30, 1_000):
        yield f"{rows:,} rows, a wide prior", matrix(rows, 1), WIDE
    noise = np.random.default_rng(1).normal(0, 0.03, 12)
    yield (
        "12 rows, a prior at odds with them (two modes)",
        matrix(12, 1) | {"y": 11.8 + noise},
        WIDE | {"sd": 1, "log_sigma_sd": 3},
    )


def widths(entries):
    return column(entries, "cred_high") - column(entries, "cred_low")


def compared(client, **request):
    """The gap in the evidence, and the least ratio of widths for the coefficients and any sds."""
    exact, approximate = (
        client.call("/posterior", method=method, **request)
        for method in ("exact", "variational_laplace")
    )
    yield f"{exact['log_evidence'] - approximate['log_evidence']:.3f}"
    yield f"{(widths(approximate['coefficients']) / widths(exact['coefficients'])).min():.1%}"
    for exact_term, term in zip(
        exact.get("random", ()), approximate.get("random", ()), strict=True
    ):
        yield f"{(widths(term['sd']) / widths(exact_term['sd'])).min():.1%}"


def main():
    gap = "log evidence less free energy"
    with leastwise() as service, Client(service.url) as client:
        print_heading("one predictor", gap, "interval width, as a share of the exact")
        for title, rows, prior in cases():
            print_row(title, *compared(client, model=client.fit(**rows)["model"], prior=prior))
        print()
        print_heading("random slopes", gap, "width for a coefficient", "width for an sd")
        prior = WIDE | {"sd": 1_000, "log_sigma_sd": 5}
        for count in (4, 8, 18, 100):
            request = {"formula": REPEATED_FORMULA, "data": repeated_measures(count, 10)}
            print_row(f"{count} subjects", *compared(client, prior=prior, **request))


if __name__ == "__main__":
    main()
