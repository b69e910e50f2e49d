"""The server's metrics, its profile, and its page in headless Chromium."""

import json
import shutil
import subprocess
import time

import numpy as np
import pytest
from language_models import write_talking_model
from playwright.sync_api import expect, sync_playwright
from servers import Triton, call, dense, infer, metric, pipeline, serve, tensor
from support import normal

import headrace as hr

HOSTILE = """</script><img src=x onerror="document.title='owned'">'$(touch owned)\\"""
X = normal(1, 4)


def image_model():
    graph = hr.Graph()
    graph.output(graph.op("GlobalMaxPool", graph.input(HOSTILE, np.float32, ["n", 3, 224, 224])))
    return hr.Model(graph)


@pytest.fixture(scope="module")
def language_model(tmp_path_factory):
    return hr.LanguageModel(write_talking_model(tmp_path_factory.mktemp("model")), context=96)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    page, problems = browser.new_page(), []
    page.on("pageerror", problems.append)

    def open_page(server):
        page.on("request", lambda asked: asked.url.startswith(server.url) or problems.append(asked))
        page.goto(server.url)
        return page

    yield open_page
    page.close()
    assert problems == []


def test_metrics_count_what_happened(tmp_path):
    language_model = hr.LanguageModel(write_talking_model(tmp_path))
    with serve({HOSTILE: dense(), "flow": pipeline(len), "chat": language_model}) as server:
        triton = Triton(server, "grpc")
        for _ in range(3):
            triton.infer(HOSTILE, X)
        infer(server, "flow", tensor(["a", "b"]))
        infer(server, "flow")
        infer(server, "absent")
        call(server, "/v1/completions", {"prompt": [5, 6, 7], "max_tokens": 4, "ignore_eos": True})

        assert metric(server, "requests_total", model=HOSTILE, code="200") == 3
        assert metric(server, "requests_total", model="flow", code="400") == 1
        assert metric(server, "requests_total", model="", code="404") == 1
        assert metric(server, "request_duration_seconds_bucket", model=HOSTILE, le="+Inf") == 3
        assert metric(server, "request_duration_seconds_sum", model=HOSTILE) > 0
        assert metric(server, "model_runs_total", model=HOSTILE) == 3
        assert metric(server, "node_messages_total", model="flow", node="y") == 2
        assert metric(server, "prompt_tokens_total") == 3
        assert metric(server, "generated_tokens_total") == 4
        assert metric(server, "open_requests") == 0


def test_a_profile_follows_a_request_from_its_socket_to_its_kernels(tmp_path):
    with hr.profile(tmp_path) as profile, serve({"dense": dense()}) as server:
        infer(server, "dense", tensor(X))
        time.sleep(0.1)
        infer(server, "dense", tensor(X))
    (trace,) = tmp_path.rglob("msprof_*.json")
    events = json.loads(trace.read_text())["traceEvents"]
    begin, end, *_ = (event for event in events if event["name"] == "request")
    assert begin["args"] == {"message": 1, "status": 200}
    bars = [x for x in events if x["ph"] == "X" and begin["ts"] <= x["ts"] <= end["ts"]]
    bars.sort(key=lambda bar: bar["ts"])
    names = [bar["name"] for bar in bars if bar["args"].get("message") == 1]
    assert names == [
        "decode request",
        "FlowGraph.submit",
        "dense",
        "request answered",
        "encode answer",
    ]
    assert any("Task Type" in bar["args"] for bar in bars)
    assert sum(event["name"] == "message 1" for event in events) == len(names)
    assert "decode request" in profile.report.read_text()
    assert not any("your code" in finding for finding in profile.findings)


def test_the_page_lists_models_and_its_lines_run(visit, language_model, tmp_path):
    models = {"dense": dense(), HOSTILE: image_model(), "flow": pipeline(len)}
    with serve(models | {"chat": language_model}) as server:
        page = visit(server)
        assert page.locator("h2").all_text_contents() == [*models, "chat"]
        cells = page.locator(".model").first.locator("tbody tr").first.locator("td")
        assert cells.all_text_contents() == ["Input", "x", "FP32", "[any, 4]"]
        assert (page.title(), page.locator("img").count()) == ("Headrace", 0)
        for line in page.locator(".curl").all_text_contents():
            answer = subprocess.check_output(["sh", "-c", line], cwd=tmp_path)
            assert {"outputs", "choices"} & json.loads(answer).keys(), answer
        assert not (tmp_path / "owned").exists()
        expect(page.locator(".answered")).to_have_text(["1"] * 4)
    expect(page.locator("#state")).to_have_text("The server does not answer.")


def test_the_chat_box_behind_a_key(visit, language_model):
    with serve({"chat": language_model}, api_key="sesame") as server:
        page = visit(server)
        for key in ["wrong", "sesame"]:
            page.get_by_label("API key").fill(key)
            page.get_by_role("button", name="Open").click()
            expect(page.locator("#login-error")).to_have_text("That is not the key.")
        field = page.get_by_label("Message")
        field.fill("<img src=x>")
        field.press("Enter")
        expected = language_model.generate([{"role": "user", "content": "<img src=x>"}]).text
        expect(page.locator(".turns li")).to_have_text(["<img src=x>", expected])
        assert "$HEADRACE_API_KEY" in page.locator(".curl").text_content()

        # The first answer has filled the context.
        field.fill("More")
        page.get_by_role("button", name="Send").click()
        expect(page.locator(".turns .error")).to_contain_text("a context of 96")
        page.get_by_role("button", name="New chat").click()
        expect(page.locator(".turns li")).to_have_count(0)
