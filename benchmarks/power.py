"""Power by refitting over HTTP, against a loop over lmerTest: python -m benchmarks.power [WORD ...]

Both refit the same responses. Ours is a whole request, and R's loop has its rows in memory.
"""

import statistics
import subprocess
import tempfile
import time

import polars as pl

from benchmarks import harness
from benchmarks.harness import duration, is_chosen, print_heading, print_row
from tests.mixed.test_power import SCHOOLS, SUBJECTS
from tests.service import Client

REPLICATES = 200
ROUNDS = 5
STUDIES = {
    "A treatment given to 12 schools": SCHOOLS,
    "Random slopes, 18 subjects on 10 days": SUBJECTS,
    "30 subjects crossed with 20 items": {
        "formula": "y ~ arm + (1 | subject) + (1 | item)",
        "data": {
            "subject": {"groups": 30},
            "item": {"groups": 20, "crossed": True},
            "arm": {"levels": ["a", "b"], "per": "item"},
        },
        "n": 600,
        "coefficients": [800, 80],
        "random": [{"sd": [100]}, {"sd": [80]}],
        "sigma": 200,
        "seed": 1,
    },
}


def our_refits(api, study):
    """The seconds of one refit, and the last coefficient's rejection rate."""
    seconds = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        term = api.call("/power", **study, replicates=REPLICATES)["terms"][-1]
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds) / REPLICATES, term["rejection_rate"]


def lmertest_refits(api, study):
    drawn = api.call("/simulate", **study, replicates=REPLICATES - 1)
    columns = drawn["dataset"]["data"]
    responses = [columns["y"], *drawn["replicates"]]
    table = pl.DataFrame(columns | {f"draw{index}": y for index, y in enumerate(responses)})
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        table.write_csv(file.name)
        command = ["Rscript", harness.PEERS / "peer_power.R", file.name, study["formula"]]
        return map(float, subprocess.check_output(command, env=harness.peer_environment()).split())


def main():
    print_heading("each refit of", "Leastwise", "lmerTest", "ratio", "rejection rates")
    with harness.leastwise() as service, Client(service.url) as api:
        for title, study in STUDIES.items():
            if not is_chosen(title):
                continue
            ours, our_rate = our_refits(api, study)
            theirs, their_rate = lmertest_refits(api, study)
            rates = f"{our_rate:.3f} and {their_rate:.3f}"
            print_row(title, duration(ours), duration(theirs), f"{theirs / ours:.0f}x", rates)


if __name__ == "__main__":
    main()
