"""How close Variational Laplace comes to the exact posterior: python -m benchmarks.variational"""

import numpy as np

from benchmarks.data import matrix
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


def main():
    print_heading(
        "one predictor", "log evidence less free energy", "interval width, as a share of the exact"
    )
    with leastwise() as service, Client(service.url) as client:
        for title, rows, prior in cases():
            request = {"model": client.fit(**rows)["model"], "prior": prior}
            answers = [
                client.call("/posterior", method=method, **request)
                for method in ("exact", "variational_laplace")
            ]
            exact, approximate = (
                column(one["coefficients"], "cred_high") - column(one["coefficients"], "cred_low")
                for one in answers
            )
            gap = answers[0]["log_evidence"] - answers[1]["log_evidence"]
            print_row(title, f"{gap:.3f}", f"{(approximate / exact).min():.1%}")


if __name__ == "__main__":
    main()
