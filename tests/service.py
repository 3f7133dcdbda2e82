"""Starts the service, and talks to it as a client would."""

import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import httpx
import numpy as np
import orjson
import uvicorn

ROOT = Path(__file__).parent.parent
LEASTWISE = str(Path(sys.executable).parent / "leastwise")


class Client(httpx.Client):
    def __init__(self, url, **options):
        super().__init__(base_url=url, timeout=60, trust_env=False, **options)

    def send_json(self, path, accept="application/json", **fields):
        headers = {"content-type": "application/json", "accept": accept}
        return self.post(path, content=orjson.dumps(fields, np.ndarray.tolist), headers=headers)

    def send_file(self, path, content, accept="application/json", **options):
        headers = {"content-type": "text/csv", "accept": accept}
        return self.post(path, content=content, params=options, headers=headers)

    def call(self, path, **fields):
        return answer(self.send_json(path, **fields))

    def fit(self, formula=None, data=None, **fields):
        return self.call("/fit", formula=formula, data=data, **fields)

    def refused(self, path, **fields):
        """The detail of the 422 that the request must get."""
        return refusal(self.send_json(path, **fields))


def answer(response):
    assert response.status_code == 200, response.text
    return orjson.loads(response.content)


def refusal(response, status=422):
    assert response.status_code == status, response.text[:500]
    assert response.headers["content-type"] == "application/problem+json"
    assert len(response.content) < 4096
    problem = response.json()
    assert problem["status"] == status
    assert problem["code"]
    return problem["detail"]


def column(entries, name):
    """One field of every entry, with NaN for null."""
    return np.array([entry[name] for entry in entries], float)


def codes(result):
    return [warning["code"] for warning in result["warnings"]]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def held(api):
    return float(re.search(r"^leastwise_reserved_bytes (\S+)", api.get("/metrics").text, re.M)[1])


def connect(url):
    return socket.create_connection(("127.0.0.1", urlsplit(str(url)).port), timeout=30)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def is_up(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False).status_code in (200, 503)
    except httpx.TransportError:
        return False


@contextmanager
def in_process(app="leastwise.main:app", **options):
    port = free_port()
    config = uvicorn.Config(
        app,
        port=port,
        http="leastwise.api.connection:Connection",
        log_config=None,
        ws="none",
        timeout_keep_alive=600,
        **options,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    wait_until(lambda: server.started or not thread.is_alive())
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        server.should_exit = True
        thread.join()


class Running(NamedTuple):
    url: str
    process: subprocess.Popen
    log: Path


@contextmanager
def running_server(*flags, command=(LEASTWISE, "serve"), folder=ROOT, **settings):
    """A server in its own process. Settings are given by name, as api_key="secret"."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    variables = {f"LEASTWISE_{name.upper()}": str(value) for name, value in settings.items()}
    with tempfile.NamedTemporaryFile() as log:
        arguments = [*command, "--port", str(port), *flags]
        process = subprocess.Popen(
            arguments, env=os.environ | variables, stdout=log, stderr=log, cwd=folder
        )
        try:
            wait_until(lambda: is_up(url) or process.poll() is not None)
            assert process.poll() is None, Path(log.name).read_text()
            yield Running(url, process, Path(log.name))
        finally:
            process.terminate()
            process.wait()
