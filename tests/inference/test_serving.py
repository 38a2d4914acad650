import concurrent.futures
import json
import random
import re
import shutil
import socket
import subprocess
import sys
import threading
import time

import httpx
import pytest
import uvicorn
from fastapi.exceptions import RequestValidationError
from playwright.sync_api import expect, sync_playwright
from shipping import served
from starlette.testclient import TestClient
from untrained_runs import write_run

import t2t_lite
from t2t_lite.inference import engine
from t2t_lite.inference.loading import open_run
from t2t_lite.inference.predictor import Predictor
from t2t_lite.serving.batcher import Batcher
from t2t_lite.serving.limits import Limits
from t2t_lite.serving.routes import create_app
from t2t_lite.vocab.text_encoder import SubwordTextEncoder, TokenTextEncoder

MARKUP = "<img/src=x/onerror=document.title='run'>"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    encoder = TokenTextEncoder(None, vocab_list=[*"abcdefgh", MARKUP], replace_oov="h")
    return write_run(tmp_path_factory.mktemp("run"), encoder)


@pytest.fixture(scope="module")
def client(run):
    """Of a real server, in a thread of this process."""
    app = create_app(open_run(run), {"extra_length": 3}, Limits(input_ids=20), ["127.0.0.1"])
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    with socket.create_server(("127.0.0.1", 0), backlog=128) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
            yield client
        server.should_exit = True
        thread.join()


def request_by_hand(port, body, stated=None):
    connection = socket.create_connection(("127.0.0.1", port))
    head = "POST /score HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    connection.sendall(f"{head}Content-Length: {stated or len(body)}\r\n\r\n{body}".encode())
    return connection


@pytest.mark.slow
def test_the_command_serves_and_sigterm_ends_it_despite_half_a_body(run):
    code = "from t2t_lite.bin.t2t_serve import main; main()"
    command = [sys.executable, "-c", code, f"--output_dir={run}", "--port=0", "--max_input_ids=3"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url, port = re.search(
                r"(http://127\.0\.0\.1:(\d+))/", server.stderr.readline()
            ).groups()
            with request_by_hand(int(port), '{"inputs"', stated=99):
                body = {"inputs": ["a b c"]}
                assert httpx.post(f"{url}/predict", json=body, trust_env=False).status_code == 413
                server.terminate()
                assert "Traceback" not in server.communicate(timeout=30)[1]
        finally:
            server.kill()


def test_the_request_of_a_client_that_hung_up_is_dropped(client, monkeypatch):
    busy, release, scored = threading.Event(), threading.Event(), []

    def held(self, inputs, targets):
        scored.extend(inputs)
        busy.set()
        release.wait()
        return [0.0] * len(inputs)

    def wait_for_queue(length):
        while client.get("/health").json()["queued_texts"] != length:
            time.sleep(0.01)

    monkeypatch.setattr(Predictor, "score", held)
    bodies = {text: {"inputs": [text], "targets": ["a"]} for text in "abc"}
    with request_by_hand(client.base_url.port, json.dumps(bodies["a"])):
        busy.wait()
        with request_by_hand(client.base_url.port, json.dumps(bodies["b"])):
            wait_for_queue(1)
        wait_for_queue(0)
        release.set()
        assert client.post("/score", json=bodies["c"]).status_code == 200
    assert scored == ["a", "c"]


def test_a_body_of_numbers_is_refused_at_its_first_fault(client, monkeypatch):
    counts, errors = [], RequestValidationError.errors
    monkeypatch.setattr(
        RequestValidationError,
        "errors",
        lambda self: counts.append(len(errors(self))) or errors(self),
    )
    assert client.post("/predict", json={"inputs": [1] * 490_000}).status_code == 422
    assert counts and max(counts) < 5


@pytest.mark.slow
def test_new_values_of_the_options_need_no_new_trace(client, monkeypatch):
    def ask(value):
        kinds = {"alpha": value}, {"temperature": value}, {"top_p": value, "top_k": int(9 * value)}
        return [client.post("/predict", json={"inputs": ["a b"], **kind}).json() for kind in kinds]

    first = ask(0.2)
    monkeypatch.setattr(engine, "generate", None)
    assert ask(0.9)[0]["candidates"] != first[0]["candidates"]


@pytest.mark.slow
def test_no_request_that_passes_validation_gives_a_500(tmp_path):
    """Its subwords can spell half of a surrogate pair."""
    (tmp_path / "vocab").write_text(
        "'<pad>_'\n'<EOS>_'\n'\\55296;_'\n'a'\n'_'\n'\\'\n';'\n'u'\n"
        + "".join(f"'{n}'\n" for n in range(10))
    )
    run, rng = (
        write_run(tmp_path / "run", SubwordTextEncoder(str(tmp_path / "vocab"))),
        random.Random(0),
    )
    texts = ["", " ", "a", "\0", "\t\n", "\\55296;", "\U0010ffff", "a " * 200]
    choices = {
        "alpha": [0.0, 100.0, 1e-300, -1.0],
        "temperature": [0.0, 1e-300, 1e-40, 1e6, 1e300],
        "top_k": [0, 1, 2**31 - 1, 2**70],
        "top_p": [1e-9, 1.0, 0.0],
        "seed": [0, 2**63 - 1],
    }
    statuses = set()
    with served(run, extra_length=4) as post:
        for _ in range(60):
            options = {
                name: rng.choice(values) for name, values in choices.items() if rng.random() < 0.4
            }
            statuses.add(post("/predict", inputs=rng.sample(texts, 2), **options).status_code)
        for text in texts:
            statuses.add(post("/score", inputs=[text], targets=[rng.choice(texts)]).status_code)
            statuses.add(post("/attention", input=text).status_code)
    assert statuses == {200, 413, 422}


@pytest.mark.slow
def test_32_clients_at_once_get_what_one_gets(client, run):
    texts = [" ".join("abcdefgh"[(n * k) % 8] for k in range(1 + n % 5)) for n in range(32)]

    def ask(text):
        scored = client.post("/score", json={"inputs": [text], "targets": ["a b"]}).json()
        return client.post("/predict", json={"inputs": [text]}).json()["outputs"][0], *scored[
            "scores"
        ]

    with concurrent.futures.ThreadPoolExecutor(32) as pool:
        outputs, scores = zip(*pool.map(ask, texts), strict=True)
    predictor = t2t_lite.load(run)
    assert (
        list(outputs)
        == [ask(text)[0] for text in texts]
        == predictor.predict(texts, extra_length=3)
    )
    assert scores == pytest.approx(predictor.score(texts, ["a b"] * 32), abs=1e-4)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{", 422),
        (b"\xff\xfe\xfd", 400),
        (b"[" * 100_000, 400),
        (b'{"inputs": "a"}', 422),
        (b'{"inputs": []}', 422),
        (b'{"inputs": [1]}', 422),
        (b'{"inputs": ["\\ud800"]}', 422),
        (b'{"inputs": ["a"], "beam": 2}', 422),
        (b'{"inputs": ["a"], "beam_size": 999}', 422),
        (b'{"inputs": ["a"], "alpha": NaN}', 422),
        (b'{"inputs": ["a"], "top_p": 7.0}', 422),
        (b'{"inputs": ["' + b"a " * 30 + b'"]}', 413),
        (b'{"inputs": [' + b'"a",' * 99 + b'"a"]}', 413),
        (b" " * 1_000_001, 413),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_request_gets_a_4xx_and_the_server_stays_up(client, body, status):
    answer = client.post("/predict", content=body, headers={"Content-Type": "application/json"})
    assert answer.status_code == status and answer.json()["error"]
    assert client.get("/health").json()["status"] == "ok"


def test_it_describes_itself_and_answers_only_to_its_own_names(client):
    assert {"/predict", "/score", "/health"} <= set(client.get("/openapi.json").json()["paths"])
    assert client.get("/health", headers={"Host": "other.example"}).status_code == 400


def test_overload_gets_a_503(run, monkeypatch):
    app = create_app(
        open_run(run), {"extra_length": 0, "beam_size": 1}, Limits(queued_texts=2), None
    )
    busy, release = threading.Event(), threading.Event()

    def held(self, inputs, targets):
        busy.set()
        release.wait()
        return [0.0] * len(inputs)

    monkeypatch.setattr(Predictor, "score", held)
    body = {"inputs": ["a", "b"], "targets": ["a", "b"]}
    with TestClient(app) as client, concurrent.futures.ThreadPoolExecutor() as pool:
        waiting = [pool.submit(client.post, "/score", json=body)]
        busy.wait()
        waiting.append(pool.submit(client.post, "/score", json=body))
        while not client.get("/health").json()["queued_texts"]:
            time.sleep(0.01)
        refused = client.post("/score", json=body)
        release.set()
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert [each.result().status_code for each in waiting] == [200, 200]


def test_waiting_requests_share_a_batch_and_one_fault_spoils_only_its_own():
    batcher, release, batches = Batcher(10), threading.Event(), []

    def invert(numbers):
        batches.append(numbers)
        return [1 / number for number in numbers]

    batcher.submit("hold", lambda items: [release.wait()], [0])
    first, faulty, last = (batcher.submit("invert", invert, items) for items in ([1, 2], [0], [4]))
    release.set()
    batcher.close()
    assert batches[0] == [1, 2, 0, 4] and (first.result(), last.result()) == ([1, 0.5], [0.25])
    assert isinstance(faulty.exception(), ZeroDivisionError)


@pytest.mark.slow
def test_the_page_shows_output_and_attention_and_keeps_text_as_text(client):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    text, requested = f"a {MARKUP}", []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.on("request", lambda request: requested.append(request.url))
        page.goto(str(client.base_url))
        page.fill("#input", text)
        page.click("#run")
        expect(page.locator("#map")).to_contain_text(MARKUP, timeout=60_000)
        expected = client.post("/predict", json={"inputs": [text]}).json()["outputs"][0]
        assert page.text_content("#output") == expected
        assert (page.title(), page.locator("img").count()) == ("t2t-serve", 0)
        page.fill("#input", "a " * 50)
        page.click("#run")
        expect(page.locator("#error")).to_contain_text("limit of 20", timeout=60_000)
    assert all(url.startswith(str(client.base_url)) for url in requested)
