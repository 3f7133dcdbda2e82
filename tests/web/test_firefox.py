"""The main path in Firefox. Playwright needs a newer or patched one, so this speaks BiDi."""

import itertools
import json
import shutil
import subprocess

import pytest
from websockets.sync.client import connect

from tests.service import wait_until
from tests.web.user import LECTURE

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
ENTER = "\ue007"


class Tab:
    def __init__(self, socket):
        self._socket, self._ids = socket, itertools.count()
        self._send("session.new", capabilities={})
        self._context = self._send("browsingContext.getTree")["contexts"][0]["context"]

    def _send(self, method, **params):
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        reply = json.loads(self._socket.recv(timeout=60))
        assert (reply["id"], reply["type"]) == (number, "success"), reply
        return reply["result"]

    def do(self, method, **params):
        return self._send(method, context=self._context, **params)

    def read(self, selector, then=""):
        expression = f"document.querySelector({json.dumps(selector)}){then}"
        target = {"context": self._context}
        found = self._send(
            "script.evaluate", expression=expression, target=target, awaitPromise=False
        )
        return found["result"] if not then else found["result"].get("value")

    def expect(self, selector, text):
        wait_until(lambda: text in (self.read(selector, "?.textContent") or ""), 30)

    def click(self, selector):
        self.read(selector, ".scrollIntoView({block: 'center'})")
        origin = {"type": "element", "element": {"sharedId": self.read(selector)["sharedId"]}}
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": origin}
        steps = [move, *({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))]
        self.do("input.performActions", actions=[{"type": "pointer", "id": "m", "actions": steps}])

    def type(self, selector, keys):
        wait_until(lambda: self.read(selector, "?.checkVisibility()"), 30)
        self.read(selector, ".focus()")
        actions = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self.do("input.performActions", actions=[{"type": "key", "id": "keys", "actions": actions}])


@pytest.fixture
def tab(tmp_path):
    if not FIREFOX:
        pytest.skip("There is no Firefox.")
    command = [FIREFOX, "--headless", "--profile", tmp_path, "--remote-debugging-port", "0"]
    with (tmp_path / "log").open("w") as log:
        firefox = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        announced = tmp_path / "WebDriverBiDiServer.json"
        wait_until(lambda: announced.exists() and announced.read_text().rstrip().endswith("}"))
        address = "ws://{ws_host}:{ws_port}/session".format(**json.loads(announced.read_text()))
        with connect(address, proxy=None) as socket:
            yield Tab(socket)
    finally:
        firefox.terminate()
        firefox.wait()


def test_from_a_file_to_a_prediction(tab, server):
    tab.do("browsingContext.navigate", url=server, wait="complete")
    box = {"sharedId": tab.read("#file")["sharedId"]}
    tab.do("input.setFiles", element=box, files=[str(LECTURE)])
    tab.expect("#table-size", "lecture.csv has 100 rows")
    wait_until(lambda: tab.read("#formula", ".value") == "y ~ x", 30)
    tab.type("#formula", ENTER)
    tab.expect("#coefficients", "0.4490 to 0.6515")
    wait_until(lambda: tab.read("#plot", ".naturalWidth"), 30)
    tab.type("#new-values input", "9,5" + ENTER)
    tab.expect("#predict-warnings", "x = 9.5 is outside")
    tab.click("[name=predictor][value=x]")
    wait_until(lambda: tab.read("#formula", ".value") == "y ~ 1", 30)
    tab.expect("#fitted-formula", "y ~ 1")
