"""Runs the examples in the README and docs. An `output` block is what the one above prints."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from leastwise.settings import Settings, variable
from tests.service import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNERS = {
    "sh": (["bash", "-euo", "pipefail", "-c"], "printf '\\f'"),
    "python": ([sys.executable, "-c"], "print(end='\\f')"),
}


def examples(page, language):
    pattern = rf"^```{language}\n(.*?)^```\n(?:\n```output\n(.*?)^```)?"
    return re.findall(pattern, page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    ("page", "language"),
    [
        pytest.param(page, language, id=f"{page.name} {language}")
        for page in PAGES
        for language in RUNNERS
        if examples(page, language)
    ],
)
def test_the_examples_run_and_print_what_the_page_shows(server, tmp_path, page, language):
    command, separator = RUNNERS[language]
    sources, outputs = zip(*examples(page, language), strict=True)
    script = f"{separator}\n".join(sources).replace("http://127.0.0.1:8000", server)
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "no_proxy": "127.0.0.1",
    }
    ended = subprocess.run(
        [*command, script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr
    for printed, shown in zip(ended.stdout.split("\f"), outputs, strict=True):
        assert not shown or printed.strip() == shown.strip()


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    if not anchor or not target.exists():
        return target.exists()
    headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)]+)", page.read_text())
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_every_setting_is_documented():
    page = (ROOT / "docs/running.md").read_text()
    assert [name for name in Settings.model_fields if f"`{variable(name)}`" not in page] == []
