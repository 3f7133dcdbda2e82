"""The published schema is complete, true, and enough to generate a client from."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest

from leastwise.api.catalog import ENDPOINTS
from tests.reference import reference
from tests.service import ROOT, answer

TOOLS = Path(sys.executable).parent
MODULES = ROOT / "tests/api/typescript/node_modules"
EXAMPLES = [(path, title) for path, endpoint in ENDPOINTS.items() for title in endpoint.examples]

GENERATED_CLIENT = """
import sys
from io import BytesIO
from client import Client
from client.api.models import fit, predict, simulate
from client.models import FitFilesBody, FitRequest, PredictRequest, SimulateRequest
from client.types import File

client = Client(sys.argv[1], httpx_args={"trust_env": False})
table = {"formula": "y ~ x", "data": {"x": {"start": 0, "stop": 9}}}
for rows, new in (({"X": [1, 2, 4]}, {"X": [[10]]}), (table, {"data": [{"x": 10}]})):
    request = SimulateRequest.from_dict(rows)
    request.coefficients, request.sigma, request.intercept = [1, 2], 1e-6, True
    dataset = simulate.sync(client=client, body=request).dataset
    model = fit.sync(client=client, body=FitRequest.from_dict(dataset.to_dict())).model
    request = PredictRequest.from_dict(new | {"model": model})
    print(predict.sync(client=client, body=request).predictions.fit[0])

table = b"x,y\\n1,3\\n2,5\\n4,9\\n"
upload = FitFilesBody(file=File(BytesIO(table), "table.csv"), formula="y ~ x")
model = fit.sync(client=client, body=upload).model
print(predict.sync(client=client, body=File(b"x\\n10\\n"), model=model).predictions.fit[0])
"""


@pytest.fixture(scope="module")
def document(api):
    return answer(api.get("/openapi.json"))


@pytest.mark.parametrize(("path", "title"), EXAMPLES)
def test_each_example_succeeds_and_keeps_to_the_schema(api, document, path, title):
    operation = document["paths"][path]["post"]
    asked = operation["requestBody"]["content"]["application/json"]
    given = operation["responses"]["200"]["content"]["application/json"]
    request = asked["examples"][title]["value"]
    for form, value in ((asked, request), (given, api.call(path, **request))):
        jsonschema_rs.validate(form["schema"] | {"components": document["components"]}, value)


def test_every_field_has_a_description(document):
    schemas = document["components"]["schemas"]
    fields = {
        f"{owner}.{name}": field
        for owner, schema in schemas.items()
        for name, field in schema["properties"].items()
    }
    assert len(fields) > 200
    assert [name for name, field in fields.items() if "description" not in field] == []


def test_the_reference_is_current(api):
    assert (ROOT / "openapi.md").read_text() == reference(api), "run `make docs`"


def test_a_generated_client_can_simulate_fit_and_predict(server, api, tmp_path):
    (tmp_path / "openapi.json").write_bytes(api.get("/openapi.json").content)
    (tmp_path / "config.yaml").write_text("post_hooks: []")
    options = "--path openapi.json --config config.yaml --meta none --output-path client"
    generate = [TOOLS / "openapi-python-client", "generate", "--fail-on-warning", *options.split()]
    subprocess.run(generate, cwd=tmp_path, check=True)
    printed = subprocess.check_output(
        [sys.executable, "-c", GENERATED_CLIENT, server], cwd=tmp_path
    )
    assert list(map(float, printed.split())) == pytest.approx([21, 21, 21], abs=1e-3)


@pytest.mark.skipif(
    not (shutil.which("node") and MODULES.exists()),
    reason="It needs Node.js, and `npm ci` in tests/api/typescript.",
)
def test_a_typescript_client_compiles_fits_and_predicts(server, tmp_path, document):
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    (tmp_path / "node_modules").symlink_to(MODULES)
    for name in ("package.json", "client.ts"):
        shutil.copy(MODULES.parent / name, tmp_path)
    for tool, options in {
        "openapi-typescript": "openapi.json -o schema.d.ts",
        "tsc": "--strict --skipLibCheck --module nodenext --target es2022 client.ts",
    }.items():
        subprocess.run([MODULES / ".bin" / tool, *options.split()], cwd=tmp_path, check=True)
    printed = subprocess.check_output(["node", "client.js", server], cwd=tmp_path)
    assert json.loads(printed) == pytest.approx([2.15, 22.25, "Formula: y ~ x", "invalid_request"])


def test_schemathesis_finds_no_crash_and_no_answer_outside_the_schema(server, tmp_path):
    conformance = (
        f"{part}_conformance" for part in ("status_code", "content_type", "response_schema")
    )
    checks = ",".join(["not_a_server_error", *conformance])
    options = [
        "--checks",
        checks,
        "--seed",
        "1",
        "--max-examples",
        "25",
        "--phases",
        "examples,fuzzing",
    ]
    command = [
        TOOLS / "schemathesis",
        "run",
        f"{server}/openapi.json",
        *options,
        "--suppress-health-check",
        "all",
    ]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout[-5000:]
