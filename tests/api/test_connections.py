"""Other people's HTTP clients, with the habits that they have by default."""

import http.client
import json
import shutil
import subprocess
import sys
import time
from urllib.parse import urlsplit

import numpy as np
import pytest

from tests.service import connect, running_server

OFFER = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": ""}

JAVA = """
import java.net.URI;
import java.net.http.*;
import java.net.http.HttpRequest.BodyPublishers;

class Post {
    public static void main(String[] words) throws Exception {
        var client = HttpClient.newHttpClient();
        var lines = new java.util.Scanner(System.in);
        while (lines.hasNextLine()) {
            var address = URI.create(lines.nextLine());
            var body = BodyPublishers.ofString(lines.nextLine());
            var request = HttpRequest.newBuilder(address)
                .header("Content-Type", "application/json")
                .POST(words[0].equals("chunked") ? BodyPublishers.fromPublisher(body) : body);
            var response = client.send(request.build(), HttpResponse.BodyHandlers.ofString());
            System.out.println(response.body());
        }
    }
}
"""


def simulate_fit_and_predict(post):
    for n in (5, 100_000):
        x = np.linspace(0, 1, n)[:, None].tolist()
        dataset = post("/simulate", {"X": x, "coefficients": [1, 2], "sigma": 0})["dataset"]
        model = post("/fit", dataset)["model"]
        predictions = post("/predict", {"model": model, "X": [[3]]})["predictions"]
        assert predictions["fit"] == pytest.approx([7])


@pytest.mark.skipif(not shutil.which("javac"), reason="Java is not installed")
@pytest.mark.parametrize("framing", ["sized", "chunked"])
def test_javas_default_client_is_answered(server, tmp_path, framing):
    (tmp_path / "Post.java").write_text(JAVA)
    command = ["java", tmp_path / "Post.java", framing]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as java:

        def post(path, fields):
            print(server + path, json.dumps(fields), sep="\n", file=java.stdin, flush=True)
            return json.loads(java.stdout.readline())

        simulate_fit_and_predict(post)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
@pytest.mark.parametrize("framing", [[], ["-H", "Transfer-Encoding: chunked"]])
def test_curl_is_answered_when_it_asks_for_http2(server, framing):
    def post(path, fields):
        command = ["curl", "-s", "--noproxy", "*", "--http2", *framing, "--data-binary", "@-"]
        command += ["-H", "Content-Type: application/json", server + path]
        return json.loads(subprocess.check_output(command, input=json.dumps(fields), text=True))

    simulate_fit_and_predict(post)


def test_offers_to_upgrade_are_passed_over_in_requests_that_come_together(server):
    offer = "".join(f"{name}: {value}\r\n" for name, value in OFFER.items())
    body = '{"X": [1, 2, 3], "y": [1, 2, 4]}'
    fit = f"POST /fit HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n"
    last = "GET /health HTTP/1.1\r\nConnection: close\r\n\r\n"
    with connect(server) as connection, connection.makefile("rb") as stream:
        requests = f"{fit}{offer}\r\n{body}GET /health HTTP/1.1\r\n{offer}\r\n" * 2 + last
        connection.sendall(requests.encode())
        answers = stream.read()
    assert (answers.count(b"HTTP/1.1 200"), answers.count(b'"n":3')) == (5, 2)


def test_a_request_for_a_tunnel_is_refused(server):
    with connect(server) as connection:
        connection.sendall(f"CONNECT {urlsplit(server).netloc} HTTP/1.1\r\n\r\n".encode())
        assert connection.recv(12) == b"HTTP/1.1 400"


def test_plain_uvicorn_answers_an_offer_to_upgrade_or_names_it_as_the_cause():
    with running_server(command=(sys.executable, "-m", "uvicorn", "app.main:app")) as server:
        connection = http.client.HTTPConnection(urlsplit(server.url).netloc)
        body = '{"X": [1, 2, 3], "y": [1, 2, 4]}'
        connection.request("POST", "/fit", body, OFFER | {"content-type": "application/json"})
        document = json.load(connection.getresponse())
        connection.close()
    assert "summary" in document or "upgrade" in document["detail"]


def test_an_idle_connection_outlasts_the_five_seconds_that_clients_keep_it(server):
    connection = http.client.HTTPConnection(urlsplit(server).netloc)
    for pause in (0, 5.5):
        time.sleep(pause)
        connection.request("GET", "/health")
        assert json.load(connection.getresponse())["status"] == "ok"
    connection.close()
