"""report.html, in headless Chromium."""

import json
import shutil
import time

import pytest
from playwright.sync_api import sync_playwright
from profiles import network, pipeline
from quantisable import perceptron
from support import normal

import headrace as hr

HOSTILE = """</script><img src=x onerror="document.title='owned'"><!--data-->"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    model = network((HOSTILE, "bias", "relu"))
    with hr.profile(tmp_path_factory.mktemp("p")) as done, pipeline(model, 0.002, HOSTILE) as flow:
        list(flow.map([normal(1, 8, 16, 16)] * 8))
    return done.report


@pytest.fixture(params=["light", "dark"])
def visit(browser, request):
    page, problems = browser.new_page(color_scheme=request.param, offline=True), []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on(
        "request", lambda asked: asked.url.endswith("report.html") or problems.append(asked.url)
    )
    yield lambda path: page.goto(path.as_uri()) and page
    page.close()
    assert problems == []


def test_it_opens_with_findings_and_names_stay_text(visit, report):
    page = visit(report)
    assert "onerror" in page.locator("#findings li").first.inner_text()
    assert f"{HOSTILE};bias;relu" in page.locator("#operators td").all_text_contents()
    assert HOSTILE in page.locator("#pipeline .limit title").text_content()
    assert (page.title(), page.locator("img").count()) == ("Headrace profile", 0)
    assert (
        page.locator("#pipeline .box").count() == 5 and page.locator("#roofline .dot").count() == 3
    )
    assert "from feed to fetch" in page.locator("#latencies").inner_text()


def test_only_the_queue_before_the_bottleneck_is_marked(visit, tmp_path):
    def slow(batch):
        time.sleep(0.03)
        return batch

    # Each batch's results fill the queue behind it at once.
    batched = hr.FlowNode(slow, batch=hr.Batch(8), queue_depth=8)(hr.FlowData())
    quick = hr.FlowNode(lambda row: time.sleep(0.0002) or row, name="quick", queue_depth=2)(batched)
    with hr.profile(tmp_path) as done, hr.FlowGraph([quick]) as flow:
        list(flow.map([normal(1, 2)] * 64))
    page = visit(done.report)
    marks = page.locator("#pipeline .edge").evaluate_all("all => all.map(e => e.matches('.full'))")
    queues = json.loads(next(tmp_path.glob("summary_*")).read_text())["flows"][0]["queues"]
    assert {queue["name"]: queue["high_water"] for queue in queues}["quick"] == 2
    assert [queue["name"] for queue, mark in zip(queues, marks, strict=True) if mark] == ["slow"]


def test_sorting(visit, report):
    page = visit(report)

    def click(heading, column):
        page.locator("#operators").get_by_text(heading, exact=True).click()
        return page.locator(f"#operators td:nth-child({column})").all_text_contents()

    kinds = click("Kernel", 4)
    assert kinds == sorted(kinds) != click("Kernel", 4) == kinds[::-1]
    rates = [float(text) for text in click("GFLOP/s", 9)]
    assert rates == sorted(rates, reverse=True) and rates[0] > rates[-1]


def test_zooming_and_following_a_message(visit, report):
    page = visit(report)

    def view():
        return page.evaluate("[from, to - from, canvas.toDataURL()]")

    start, span, picture = view()
    page.click("#zoom-in")
    assert view()[1] == pytest.approx(span / 2) and view()[2] != picture
    page.hover("canvas")
    page.mouse.wheel(0, -100)
    page.wait_for_timeout(200)
    assert view()[1] < span / 2.1
    page.click("#zoom-all")
    assert view()[:2] == pytest.approx([start, span])
    page.fill("#message", "1")
    assert view()[1] < span and view()[2] != picture
    x, y = page.evaluate("(bar => [xOf(bar.start), bar.y])(bars.find(b => b.name == 'compile'))")
    page.hover("canvas", position={"x": x + 1, "y": y + 5})
    assert "shapes:" in page.inner_text("#tip")


def test_an_empty_profile(visit, tmp_path):
    with hr.profile(tmp_path) as done:
        pass
    page = visit(done.report)
    assert "No run" in page.inner_text("#findings") and page.locator("#timeline").is_hidden()


def test_a_quantisation_has_a_bar_and_a_row_for_each_layer(visit, tmp_path):
    source = perceptron()
    source.graph.node[0].name = HOSTILE
    result = hr.quantize(source.SerializeToString(), tmp_path / "out.onnx", normal(100, 128))
    result.save(tmp_path / "report.html")
    page = visit(tmp_path / "report.html")
    assert page.title() == "Quantisation report" and page.locator("img").count() == 0
    assert f"{result.size_ratio:.3f}" in page.locator("dl").inner_text()
    assert HOSTILE in page.locator("td").all_text_contents()
    heights = [bar.bounding_box()["height"] for bar in page.locator("rect").all()]
    errors = [layer.error for layer in result.layers]
    assert [height / max(heights) for height in heights] == pytest.approx(
        [error / max(errors) for error in errors], abs=0.01
    )
