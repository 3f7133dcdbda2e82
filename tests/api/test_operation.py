"""Access, metrics, logs and settings, on servers in their own processes."""

import json
import os
import re
import shutil
import subprocess
import sys

import httpx
import psutil
import pytest

from leastwise.api.catalog import ENDPOINTS
from leastwise.cache import CAPACITY_BYTES, cached
from leastwise.logs import JsonLines
from leastwise.settings import Settings
from tests.samples import SIX
from tests.service import (
    LEASTWISE,
    ROOT,
    Client,
    answer,
    connect,
    free_port,
    held,
    is_up,
    refusal,
    running_server,
    wait_until,
)

ORIGIN = "https://app.example"
PREFLIGHT = {
    "origin": ORIGIN,
    "access-control-request-method": "POST",
    "access-control-request-headers": "authorization",
}


@pytest.fixture(scope="module")
def guarded():
    flags = ("--workers", "2", "--root-path", "/stats")
    link = "tcp://10.0.0.1:80"  # what Kubernetes sets beside a Service of the same name
    with running_server(*flags, api_key="sesame", cors_origins=ORIGIN, port=link) as server:
        yield server


def test_the_key_guards_all_that_computes_and_the_metrics(guarded):
    for token in ("", "Bearer wrong", "sesame"):
        with Client(guarded.url, headers={"authorization": token}) as client:
            for response in (
                client.get("/metrics"),
                *(client.send_json(path) for path in ENDPOINTS),
            ):
                assert "Bearer" in refusal(response, 401)
                assert response.headers["www-authenticate"] == "Bearer"
            assert all(client.get(path).is_success for path in ("/health", "/docs", "/"))
            operation = client.get("/openapi.json").json()["paths"]["/fit"]["post"]
            assert operation["security"] == [{"key": []}]


def test_metrics_add_up_across_workers(guarded):
    key = {"authorization": "Bearer sesame"}
    workers = set()
    count = 0
    while len(workers) < 2:
        with Client(guarded.url, headers=key) as client:
            workers.add(
                client.send_json("/ttest", x=SIX["x"]).headers["x-request-id"].split("-")[0]
            )
        count += 1
        assert count < 2_000
    line = f'leastwise_request_duration_seconds_count{{path="/ttest",status="200"}} {count}.0'
    wait_until(
        lambda: line in httpx.get(f"{guarded.url}/metrics", headers=key, trust_env=False).text, 10
    )


def test_a_dead_process_leaves_no_bytes_in_the_metrics(guarded):
    with Client(guarded.url, headers={"authorization": "Bearer sesame"}) as client:
        head = b"POST /fit HTTP/1.1\r\nAuthorization: Bearer sesame\r\nContent-Type: text/csv\r\n"
        with connect(guarded.url) as sender:
            sender.sendall(head + b"Content-Length: 9000000\r\n\r\n" + bytes(2**20))
            wait_until(lambda: held(client))
            for process in psutil.Process(guarded.process.pid).children():
                if sender.getsockname() in [one.raddr for one in process.net_connections()]:
                    process.kill()
    with Client(guarded.url, headers=client.headers) as client:
        wait_until(lambda: not held(client), 10)


def test_the_schema_names_the_prefix_that_a_proxy_strips(guarded):
    with Client(guarded.url) as client:
        assert client.get("/openapi.json").json()["servers"] == [{"url": "/stats"}]


def test_a_fault_of_ours_is_a_500_whose_log_line_says_where(api, configure, caplog):
    configure(max_formula_length="secret")
    for response in (
        api.send_json("/fit", formula="y ~ inline", data=SIX),
        api.send_file("/fit", b"y,x\n1,2\n", formula="y ~ in_a_worker"),
    ):
        assert "X-Request-ID" in refusal(response, 500)
    wait_until(lambda: sum(record.levelname == "ERROR" for record in caplog.records) == 2, 10)
    lines = [JsonLines().format(record) for record in caplog.records if record.levelname == "ERROR"]
    assert response.headers["x-request-id"] in lines[1]
    for entry in map(json.loads, lines):
        assert (entry["code"], entry["error"]) == ("internal_error", "TypeError")
        assert entry["stack"][-1].endswith("enforce_limit")
    assert "'str'" not in "".join(lines)  # the exception's own message


def test_the_cache_evicts_its_oldest_entry_when_it_is_full():
    computed = []
    remember = cached(lambda _: CAPACITY_BYTES // 2)(computed.append)
    for key in "abab" + "cbca":
        remember(key)
    assert computed == list("abca")


@pytest.mark.parametrize(
    ("groups", "files", "cores", "memory"),
    [
        ("0::/", {"cpu.max": "50000 100000", "memory.max": 2**30}, 1, 2**30),
        (
            "0::/a/b/c",
            {"a/memory.max": 2**32, "a/b/memory.max": 2**31, "a/b/c/memory.max": "max"}
            | {"a/cpu.max": "150000 100000", "a/b/c/cpu.max": "max 100000"},
            2,
            2**31,
        ),
        (
            "5:memory:/slurm/job\n3:cpu,cpuacct:/job\n1:pids:/elsewhere\n0::/",
            {"memory/memory.limit_in_bytes": 2**63, "memory/slurm/memory.limit_in_bytes": 2**30}
            | {"memory/elsewhere/memory.limit_in_bytes": 1}
            | {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100_000}
            | {"cpu/job/cpu.cfs_quota_us": 100_000, "cpu/job/cpu.cfs_period_us": 100_000},
            1,
            2**30,
        ),
        ("5:memory:/docker/1f", {"memory/memory.limit_in_bytes": 2**31}, 3, 2**31),
    ],
    ids=["version 2", "version 2, nested", "version 1, nested", "version 1, mounted as the root"],
)
def test_the_defaults_keep_within_every_control_group(
    monkeypatch, tmp_path, groups, files, cores, memory
):
    for name, value in (files | {"groups": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    monkeypatch.setattr("leastwise.settings._CGROUP", tmp_path)
    monkeypatch.setattr("leastwise.settings._CGROUP_MEMBERSHIPS", tmp_path / "groups")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2}, raising=False)
    assert Settings().threads == cores
    assert 0.25 * memory < Settings().memory_budget_bytes < 0.75 * memory


def test_without_a_writable_folder_only_pictures_are_refused(monkeypatch, tmp_path):
    nowhere = os.path.join(os.devnull, "folder")
    (tmp_path / "sitecustomize.py").write_text(f"import tempfile; tempfile.tempdir = {nowhere!r}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("MPLCONFIGDIR", nowhere)
    file = b"y,x\n1,1\n2,3\n4,4\n"
    with running_server() as server, Client(server.url) as client:
        assert answer(client.send_file("/fit", file, formula="y ~ x"))["summary"]["n"] == 3
        picture = client.send_file("/fit", file, "image/png", formula="y ~ x")
        assert "MPLCONFIGDIR" in refusal(picture, 503)


def test_cors_is_off_unless_origins_are_listed(api, guarded):
    assert "access-control-allow-origin" not in api.options("/fit", headers=PREFLIGHT).headers
    with Client(guarded.url) as client:
        assert (
            client.options("/fit", headers=PREFLIGHT).headers["access-control-allow-origin"]
            == ORIGIN
        )


def test_it_listens_on_loopback(guarded):
    sockets = psutil.Process(guarded.process.pid).net_connections()
    assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("command", "access_log", "statuses"),
    [
        ((LEASTWISE, "serve"), False, [422, 404]),
        ((sys.executable, "-m", "uvicorn", "app.main:app"), True, [200, 422, 404]),
    ],
    ids=["leastwise serve", "uvicorn"],
)
def test_logs_are_structured_and_hold_nothing_of_the_request(command, access_log, statuses):
    with (
        running_server(command=command, access_log=access_log, slow_seconds=60) as server,
        Client(server.url) as client,
    ):
        client.send_file("/fit", b"secret,x\n1,1\n2,3\n4,4\n", formula="secret ~ x")
        failed = client.send_file("/fit", b"y,x\n1,1\n2,3\nsecret,4\n", formula="y ~ x")
        client.get("/secret?secret", headers={"x-request-id": "trace-7"})
        wait_until(lambda: "trace-7" in server.log.read_text())
        log = server.log.read_text()
    entries = [
        entry
        for entry in map(json.loads, log.splitlines())
        if entry.get("path", "/health") != "/health"
    ]
    assert [entry["status"] for entry in entries] == statuses
    assert (entries[-2]["request_id"], entries[-2]["code"]) == (
        failed.headers["x-request-id"],
        "bad_cell",
    )
    assert "secret" not in log


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        (
            "LEASTWISE_MAX_BODY_BYTES",
            "lots",
            "LEASTWISE_MAX_BODY_BYTES: Input should be a valid integer",
        ),
        ("LEASTWISE_API_KEY", "", "LEASTWISE_API_KEY"),
        ("LEASTWISE_APIKEY", "sesame", "Did you mean LEASTWISE_API_KEY?"),
    ],
)
def test_a_wrong_setting_stops_the_start(name, value, words):
    ended = subprocess.run(
        [LEASTWISE, "serve", "--port", "0"],
        env=os.environ | {name: value},
        capture_output=True,
        text=True,
        timeout=30,
    )
    assert (ended.returncode, ended.stderr.count("\n")) == (1, 1)
    assert words in ended.stderr


@pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not installed")
def test_behind_the_shipped_proxy_a_model_from_one_replica_predicts_on_another(server, tmp_path):
    port = free_port()
    with running_server() as other:
        replicas = "".join(f"server {url.removeprefix('http://')};" for url in (server, other.url))
        site = (ROOT / "deploy/nginx.conf").read_text().replace("server leastwise:8000;", replicas)
        folders = "".join(
            f"{kind}_temp_path {kind};"
            for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        site = re.sub(r"listen \d+", f"listen 127.0.0.1:{port}", site)
        (tmp_path / "nginx.conf").write_text(
            f"daemon off; pid pid; events {{}} http {{ {folders} {site} }}"
        )
        proxy = subprocess.Popen(["nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "errors"])
        try:
            wait_until(lambda: is_up(f"http://127.0.0.1:{port}"))
            with Client(f"http://127.0.0.1:{port}") as client:
                fitted = client.send_json("/fit", formula="y ~ x", data=SIX)
                predicted = client.send_json("/predict", model=fitted.json()["model"], data=SIX)
                long = client.send_file(
                    "/fit", b"y,x\n1,1\n2,3\n4,4\n", formula="y ~ x" + "\t" * 19_000
                )
        finally:
            proxy.terminate()
            proxy.wait()
    assert (
        len({response.headers["x-request-id"].split("-")[0] for response in (fitted, predicted)})
        == 2
    )
    assert answer(long)["summary"]["n"] == 3
    assert predicted.json()["score"]["rss"] == pytest.approx(fitted.json()["summary"]["rss"])
