"""The same passes on a real cluster of processes."""

import json
import os
import random
import subprocess

import pytest
from distributed import Client, LocalCluster, WorkerPlugin

from leastwise.batch import executors
from tests.batch.local_files import assert_agree, assert_same, awkward_case, fitted, refused
from tests.service import LEASTWISE, free_port

FORMULA = "y ~ poly(x, 2) + arm"


class DieMidway(WorkerPlugin):
    """Ends a worker's process with no farewell, in the middle of its third task."""

    def __init__(self, address):
        self.address, self.started = address, 0

    def setup(self, worker):
        self.is_doomed = worker.address == self.address

    def transition(self, key, start, finish, **_):
        self.started += finish == "executing"
        if self.is_doomed and self.started == 3:
            os._exit(1)


@pytest.fixture(scope="module")
def scheduler():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as running:
        yield running.scheduler_address


@pytest.mark.parametrize(
    "flags",
    [
        ["--cluster", "site", "--weights", "w"],
        ["--covariance", "HAC", "--lags", "5", "--include", "diagnostics"],
    ],
)
def test_a_cluster_gives_the_answer_of_one_process(scheduler, files, flags):
    expected = fitted(FORMULA, *files, *flags)
    assert fitted(FORMULA, *files, *flags, "--scheduler", scheduler) == expected


@pytest.mark.parametrize(
    "arguments",
    [
        ["y ~ x | site + day", "--cluster", "site"],
        ["cbind(y, log(w)) ~ x", "--by", "flag", "--covariance", "HC3"],
    ],
)
def test_a_cluster_absorbs_effects_and_makes_many_fits(scheduler, files, arguments):
    expected = fitted(*arguments, *files[:2])
    assert fitted(*arguments, *files[:2], "--scheduler", scheduler) == expected


def test_a_cluster_fits_a_mixed_model(scheduler, files):
    arguments = "y ~ x + (x | site) + (1 | day)", *files, "--weights", "w"
    assert fitted(*arguments, "--scheduler", scheduler) == fitted(*arguments)


def test_a_refusal_on_a_worker_names_the_file_and_line(scheduler, tmp_path):
    path = tmp_path / "late.csv"
    path.write_text("x,y\n" + "1,2\n" * 2000 + "oops,3\n")
    assert f"{path}: Column 'x', line 2002" in refused("y ~ x", path, "--scheduler", scheduler)


def test_a_lost_worker_changes_nothing(scheduler, files):
    with Client(scheduler, set_as_default=False) as client:
        doomed = min(client.nthreads())
        client.register_plugin(DieMidway(doomed))
        assert fitted(FORMULA, *files, "--scheduler", scheduler) == fitted(FORMULA, *files)
        assert doomed not in client.nthreads()


def test_local_starts_its_own_cluster(files):
    command = [LEASTWISE, "fit", FORMULA, *files, "--json", "--scheduler", "local"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
    assert_same(json.loads(result.stdout), fitted(FORMULA, *files))


def test_an_absent_scheduler_is_named(files, monkeypatch):
    monkeypatch.setattr(executors, "_CONNECT_SECONDS", 0.2)
    address = f"tcp://127.0.0.1:{free_port()}"
    assert address in refused(FORMULA, *files, "--scheduler", address)


@pytest.mark.parametrize("seed", range(100, 108))
def test_fit_and_dask_agree_or_all_refuse(api, scheduler, tmp_path, seed):
    assert_agree(api, tmp_path, awkward_case(random.Random(seed)), "--scheduler", scheduler)
