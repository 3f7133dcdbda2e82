"""The client's way to a server: proxies, and connections that are dropped."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from leastwise import Client, Problem

SAMPLE = [1, 2, 6]


@contextmanager
def mock_server(answer):
    """Yields a server's address and the paths that it was sent.

    `answer` takes the number of a request on its connection. It gives the media type and body of
    a success, or None to hang up.
    """
    paths = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        n_requests = 0

        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            paths.append(self.path)
            self.n_requests += 1
            reply = answer(self.n_requests)
            if reply is None:
                self.close_connection = True
                return
            media_type, body = reply
            self.send_response(200)
            self.send_header("content-type", media_type)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", paths
        server.shutdown()


def login_page(_):
    return "text/html; charset=utf-8", b"<html>Please log in</html>"


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_loopback_is_direct_unless_the_caller_names_a_proxy(api, monkeypatch, variable, host):
    url = str(api.base_url.copy_with(host=host))
    for name in ("no_proxy", "NO_PROXY", "http_proxy"):
        monkeypatch.delenv(name, raising=False)
    with mock_server(login_page) as (proxy, paths):
        monkeypatch.setenv(variable, proxy)
        with Client(url) as client:
            assert client.ttest(SAMPLE).estimate == 3
        assert paths == []
        with Client(url, proxy=proxy) as client, pytest.raises(Problem, match="from a proxy"):
            client.ttest(SAMPLE)
        assert len(paths) == 1


def test_a_proxys_page_is_not_taken_for_an_answer():
    with mock_server(login_page) as (url, _), Client(url) as client:
        for form in (client, client.text, client.table, client.png):
            with pytest.raises(Problem, match=r"200 OK \(text/html\), from a proxy") as caught:
                form.fit("y ~ 1", {"y": SAMPLE})
            assert caught.value.code == "http_error"


def test_a_request_on_a_connection_that_the_server_drops_is_sent_again(api):
    body = api.send_json("/fit", formula="y ~ 1", data={"y": SAMPLE}).content

    def first_request_only(number):
        return ("application/json", body) if number == 1 else None

    with mock_server(first_request_only) as (url, paths), Client(url) as client:
        for _ in range(3):
            assert client.fit("y ~ 1", {"y": SAMPLE}).summary.n == 3
    assert len(paths) == 5


def test_a_server_that_always_hangs_up_is_tried_only_twice():
    with (
        mock_server(lambda _: None) as (url, paths),
        Client(url) as client,
        pytest.raises(httpx.RemoteProtocolError),
    ):
        client.ttest(SAMPLE)
    assert len(paths) == 2
