"""Leastwise within other people's programs: a host application, and a plain import."""

import os
import subprocess
import sys
from collections import defaultdict
from typing import Annotated

import pytest
from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse

from leastwise.api.catalog import ENDPOINTS
from leastwise.api.routes import create_router
from leastwise.errors import Problem
from leastwise.main import app
from tests.samples import SIX
from tests.service import ROOT, Client, answer, in_process, refusal

FILE = b"y,x\n1,1\n2,3\n4,4\n"

IMPORT = """
import logging, os, sys, threading
for name in [name for name in os.environ if name.endswith("_THREADS")]:
    del os.environ[name]
before = dict(os.environ)
import leastwise
assert "numpy" not in sys.modules
from leastwise.api.exchange import Envelope, respond
assert b'"n":3' in respond(Envelope("/fit"), b'{"X": [1, 2, 3], "y": [1, 2, 4]}').body
assert dict(os.environ) == before and not logging.getLogger("leastwise").handlers
assert threading.active_count() == 1 and "fastapi" not in sys.modules
"""


async def members_only(request: Request, member: Annotated[str, Header()] = ""):
    if not member:
        raise HTTPException(403, "Members only")
    request.app.state.body = await request.body() if member == "audited" else None


@pytest.fixture(scope="module")
def host(api):
    host = FastAPI()
    host.include_router(create_router(), prefix="/stats", dependencies=[Depends(members_only)])
    host.include_router(app.router, prefix="/whole", dependencies=[Depends(members_only)])
    # The workers stay with the `api` service, which shares this process.
    with in_process(host, lifespan="off") as url, Client(url) as client:
        yield host, client


@pytest.mark.parametrize("prefix", ["/stats", "/whole"])
def test_a_hosts_dependency_guards_every_route(host, prefix):
    host, client = host
    client.headers["member"] = ""
    for response in (client.get(f"{prefix}/health"), client.send_json(f"{prefix}/fit")):
        assert (response.status_code, response.json()) == (403, {"detail": "Members only"})
    for client.headers["member"] in ("plain", "audited"):
        assert client.call(f"{prefix}/fit", formula="y ~ x", data=SIX)["summary"]["n"] == 6
        assert answer(client.send_file(f"{prefix}/fit", FILE, formula="y ~ x"))["summary"]["n"] == 3
    assert host.state.body == FILE
    assert "`level`" in refusal(client.send_json(f"{prefix}/fit", level=2))


@pytest.mark.parametrize("place", ["application", "router", "inclusion"])
def test_a_dependency_guards_wherever_it_is_declared_and_can_be_overridden(api, place):
    guards = defaultdict(list, {place: [Depends(members_only)]})
    host = FastAPI(dependencies=guards["application"])
    outer = APIRouter(dependencies=guards["router"])
    outer.include_router(create_router())
    host.include_router(outer, dependencies=guards["inclusion"])
    with in_process(host, lifespan="off") as url, Client(url) as client:
        assert {client.send_json(path).status_code for path in ENDPOINTS} == {403}
        host.dependency_overrides[members_only] = lambda: None
        assert client.fit("y ~ x", SIX)["summary"]["n"] == 6


def test_a_hosts_schema_describes_the_requests():
    host = FastAPI()
    host.include_router(create_router(), prefix="/stats")
    document = host.openapi()
    forms = document["paths"]["/stats/fit"]["post"]["requestBody"]["content"]
    name = forms["application/json"]["schema"]["$ref"].rpartition("/")[2]
    assert "formula" in document["components"]["schemas"][name]["properties"]


def test_a_hosts_handler_answers_a_problem(api):
    host = FastAPI()
    host.include_router(create_router())
    host.add_exception_handler(Problem, lambda _, error: JSONResponse([error.code], 418))
    with in_process(host, lifespan="off") as url, Client(url) as client:
        for response in (
            client.send_json("/fit", formula="y ~ absent", data=SIX),
            client.send_file("/fit", FILE, formula="y ~ absent"),
        ):
            assert (response.status_code, response.json()) == (418, ["unknown_column"])


def test_an_answer_in_process_leaves_the_callers_program_as_it_was():
    subprocess.run([sys.executable, "-c", IMPORT], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its processes")
def test_a_forked_child_can_fit_as_many_rows_as_its_parent():
    script = """
import multiprocessing, numpy, leastwise
x = numpy.arange(400_000.0)
def fit():
    return leastwise.Client().fit("y ~ x", {"x": x, "y": 2 * x + x % 2}).summary.n
assert fit() == len(x)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(fit).get(30) == len(x)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_server_takes_nothing_from_its_machines_blas_or_media_types():
    script = """
import mimetypes, threadpoolctl
mimetypes.add_type("text/plain", ".js")
import app.main
assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} == {1}
assert mimetypes.guess_type("main.js")[0] == "text/javascript"
"""
    plain = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")}
    subprocess.run([sys.executable, "-c", script], env=plain, cwd=ROOT, check=True)
