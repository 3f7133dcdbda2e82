"""The page rewords some of the service's sentences, so the two must change together."""

import ast
import re

from tests.service import ROOT


def texts_in(source):
    """Each string in a module but its docstrings, with 1 for whatever an f-string fills in."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in set(nodes) - docstrings:
        if isinstance(node, ast.JoinedStr):
            yield "".join(p.value if isinstance(p, ast.Constant) else "1" for p in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def test_the_service_still_says_what_the_page_rewords():
    script = (ROOT / "app/web/static/messages.js").read_text()
    lines = re.search(r"const REWORDINGS = \[\n(.*?)\n\];", script, re.DOTALL)[1].splitlines()
    patterns = [re.fullmatch(r' +\[/(.*)/, ".*"\],', line)[1] for line in lines]
    sources = [path.read_text() for path in (ROOT / "app").rglob("*.py")]
    with_messages = [source for source in sources if "errors import" in source]
    texts = "\n".join(text for source in with_messages for text in texts_in(source))
    assert [pattern for pattern in patterns if not re.search(pattern, texts)] == []
