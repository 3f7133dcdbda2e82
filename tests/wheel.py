"""Checks an installed wheel: python -m tests.wheel WHEEL PYTHON, where PYTHON has it installed."""

import sys
import tempfile
import zipfile
from pathlib import Path

from tests.service import ROOT, Client, answer, running_server

USERS_OWN = """
from fastapi import FastAPI

app = FastAPI()
app.get("/health")(lambda: "the user's own")
"""


def check_contents(wheel):
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    files = (path for path in (ROOT / "app").rglob("*") if path.is_file() and path.suffix != ".pyc")
    sources = {f"leastwise/{path.relative_to(ROOT / 'app').as_posix()}" for path in files}
    assert packed == sources, packed ^ sources


def check_beside_a_users_own_package(python, folder):
    (folder / "app").mkdir()
    (folder / "app/main.py").write_text(USERS_OWN)
    uvicorn = (python, "-m", "uvicorn")
    with (
        running_server(command=(*uvicorn, "app.main:app"), folder=folder) as theirs,
        running_server(command=(*uvicorn, "leastwise.main:app"), folder=folder) as ours,
    ):
        with Client(theirs.url) as client:
            assert answer(client.get("/health")) == "the user's own"
        with Client(ours.url) as client:
            fit = answer(client.send_file("/fit", b"y,x\n1,1\n2,3\n4,4\n", formula="y ~ x"))
            assert fit["summary"]["n"] == 3
            for path in ("/", "/static/main.js", "/docs", "/swagger/swagger-ui-bundle.js"):
                client.get(path).raise_for_status()


if __name__ == "__main__":
    check_contents(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        check_beside_a_users_own_package(sys.argv[2], Path(scratch))
