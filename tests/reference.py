"""Writes openapi.md from a running service: its schema, and a real answer from each endpoint."""

import json
import logging
import re

from tests.service import Client, answer, in_process

PREAMBLE = """\
# Leastwise API reference

`make docs` generates this page from `/openapi.json`, which Swagger UI shows at `/docs`. The answers
are real, with numbers cut to 4 digits, long lists shortened and model strings abbreviated.
"""


def all_content(part):
    return part.get("content", {}) | part.get("x-more-content", {})


def reference(api):
    document = answer(api.get("/openapi.json"))
    schemas = document["components"]["schemas"]
    operations = [
        (path, method, operation)
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    ]
    contents = [
        [_link(f"{method.upper()} {path}"), operation["summary"]]
        for path, method, operation in operations
    ]
    sections = [
        PREAMBLE,
        document["info"]["description"],
        _table(["endpoint", "purpose"], contents),
    ]
    shown = set()
    for path, method, operation in operations:
        sections += [f"## {method.upper()} {path}", operation["description"]]
        forms = all_content(operation.get("requestBody", {}))
        answers = all_content(operation["responses"]["200"])
        for heading, content in (("Takes", forms), ("Gives", answers)):
            if content:
                sections.append(f"**{heading}** {', '.join(f'`{media}`' for media in content)}.")
            if name := _name(content.get("application/json", {}).get("schema", {})):
                shown.add(name)
                sections.append(_fields(schemas[name], is_request=heading == "Takes"))
        if forms and "application/json" not in forms:
            options = [
                [f"`{one['name']}`", _type(one["schema"]), one["description"]]
                for one in operation["parameters"]
            ]
            sections.append(_table(["option", "type", "meaning"], options))
        sections += _exchange(api, path, forms)
    refusals = document["paths"]["/fit"]["post"]["responses"]
    sections += [
        "## Errors",
        f"Each is a {_link('ProblemDocument')}, as `application/problem+json`.",
    ]
    sections.append(
        _table(
            ["status", "meaning"],
            [[status, one["description"]] for status, one in refusals.items() if status != "200"],
        )
    )
    sections.append("## Types")
    for name in sorted(schemas.keys() - shown - {"ColumnsRequest"}):
        sections += [
            f"### {name}",
            schemas[name]["description"],
            _fields(schemas[name], is_request=False),
        ]
    return "\n\n".join(section.strip() for section in sections) + "\n"


def _exchange(api, path, forms):
    if "application/json" in forms:
        request = next(iter(forms["application/json"]["examples"].values()))["value"]
        return ["Request:", _json(request), "Answer:", _json(api.call(path, **request))]
    if forms:
        file = forms["text/csv"]["example"]
        return [
            "Request:",
            f"```csv\n{file}```",
            "Answer:",
            _json(answer(api.send_file(path, file))),
        ]
    response = api.get(path)
    if response.headers["content-type"] == "application/json":
        return ["Answer:", _json(answer(response))]
    lines = re.findall(r"^# (?:HELP|TYPE) leastwise_\w+(?<!_created) .*\n", response.text, re.M)
    return ["The answer describes these series:", f"```text\n{''.join(sorted(lines))}```"]


def _fields(schema, is_request):
    required = schema.get("required", [])
    rows = []
    for name, field in schema["properties"].items():
        notes = " Required." if is_request and name in required else ""
        rows.append(
            [f"`{name}`", _type(field, may_be_null=name in required), field["description"] + notes]
        )
    return _table(["field", "type", "meaning"], rows)


def _type(schema, may_be_null=True):
    if name := _name(schema):
        return _link(name)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(
            _type(choice) for choice in choices if may_be_null or choice != {"type": "null"}
        )
    if "enum" in schema or "const" in schema:
        return " or ".join(f"`{value}`" for value in schema.get("enum") or [schema["const"]])
    if schema["type"] == "array":
        return f"[{_type(schema['items'])}]"
    if schema["type"] == "object":
        return f"{{name: {_type(schema['additionalProperties'])}}}"
    return schema["type"]


def _name(schema):
    return schema.get("$ref", "").rpartition("/")[2]


def _link(heading):
    return f"[{heading}](#{heading.lower().replace('/', '').replace(' ', '-')})"


def _table(headings, rows):
    lines = (f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])
    return "\n".join(line.replace("\n", " ") for line in lines)


def _json(value):
    return f"```json\n{_laid_out(_abridged(value))}\n```"


def _abridged(value):
    """Also hides the last digits, which differ between machines."""
    if isinstance(value, dict):
        return {name: _abridged(item) for name, item in value.items()}
    if isinstance(value, list):
        return [*map(_abridged, value[:10]), *["…"] * (len(value) > 10)]
    if isinstance(value, float):
        return float(f"{value:.4g}")
    return f"{value[:16]}…" if isinstance(value, str) and re.match(r"lw\d+\.", value) else value


def _laid_out(value, indent=""):
    flat = json.dumps(value, ensure_ascii=False)
    if len(indent + flat) <= 80 or not isinstance(value, dict | list):
        return flat
    inner = indent + "  "
    if isinstance(value, list):
        if not isinstance(value[0], dict | list):
            return flat
        return "[\n" + ",\n".join(inner + _laid_out(item, inner) for item in value) + f"\n{indent}]"
    members = (f'{inner}"{name}": {_laid_out(item, inner)}' for name, item in value.items())
    return "{\n" + ",\n".join(members) + f"\n{indent}}}"


if __name__ == "__main__":
    logging.disable(logging.INFO)
    with in_process() as url, Client(url) as client:
        print(reference(client), end="")
