"""The page of `piragua inspect --html`, in a real browser. `CHROMIUM` may name one."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import piragua as paddle
from piragua.static import InputSpec

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if path is None:
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def opened(browser, cli, tmp_path):
    """Open a model's page. It may raise no error, open no dialog and fetch nothing."""
    page, file = browser.new_page(offline=True), tmp_path / "graph.html"
    page.set_default_timeout(120_000)
    faults = []
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda fault: faults.append(fault))
    page.on("request", lambda x: x.url == file.as_uri() or faults.append(x.url))

    def open_page(prefix):
        cli("inspect", prefix, "--html", file)
        page.goto(file.as_uri())
        page.wait_for_selector("svg")
        return page

    yield open_page
    page.close()
    assert not faults


def boxes(page, selector):
    script = "nodes => nodes.map(node => node.getBoundingClientRect().toJSON())"
    return page.eval_on_selector_all(selector, script)


def holds(outer, inner):
    starts = all(outer[side] <= inner[side] for side in ("left", "top"))
    return starts and all(inner[side] <= outer[side] for side in ("right", "bottom"))


def overlap(a, b):
    pairs = [(a, b), (b, a)]
    return all(x["left"] < y["right"] and x["top"] < y["bottom"] for x, y in pairs)


def test_fused_groups_and_details(opened, model):
    page = opened(model)
    card = page.locator(".fused", has_text="conv2d")
    expect(card.locator(".name")).to_have_text(["conv2d", "add", "tanh"])
    expect(page.locator(".row.interpreted", has_text="cast")).to_have_count(2)
    card.locator(".row").first.click()
    panel = page.locator("#panel")
    for text in ("strides", "?×3×?×? f32", "add, tanh"):
        expect(panel).to_contain_text(text)
    panel.get_by_role("button", name="image").click()
    expect(panel.locator("h2")).to_have_text("image")
    card.locator(".row").last.click()
    page.get_by_role("button", name="As loaded").click()
    expect(page.locator(".row", has_text="sqrt")).to_have_count(1)
    expect(page.locator(".row.chosen")).to_have_text("tanh")


def test_a_branch_lies_within_its_loop(opened, looping):
    page = opened(looping)
    loop, branch, then, otherwise = boxes(page, ".region")
    assert holds(loop, branch) and holds(branch, then) and holds(branch, otherwise)
    assert not overlap(then, otherwise)
    assert holds(then, *boxes(page, ".card:has-text('tanh')"))
    assert not any(overlap(loop, end) for end in boxes(page, ".card.end"))


def test_names_stay_text(opened, looping):
    page = opened(looping)
    page.fill("#search", "onerror")
    expect(page.locator("h2")).to_contain_text("</script><!--<img src=x onerror=alert(1)>$data")
    assert page.locator("img").count() == 0


def test_search_among_hundreds_of_ops(opened, tmp_path):
    large = paddle.vision.models.mobilenet_v3_large()
    paddle.jit.save(large.eval(), str(tmp_path / "large"), [InputSpec([1, 3, 224, 224])])
    page = opened(tmp_path / "large")
    cards = boxes(page, ".card")
    assert page.locator(".row").count() > 200
    assert not any(overlap(a, b) for n, a in enumerate(cards) for b in cards[:n])
    page.keyboard.press("/")
    page.keyboard.type("HardSigmoid")
    expect(page.locator("#found")).to_have_text("1 of 8")
    page.keyboard.press("Shift+Enter")
    expect(page.locator("#found")).to_have_text("8 of 8")
    expect(page.locator(".row.chosen")).to_be_in_viewport()
    (before,) = boxes(page, ".row.chosen")
    page.click("#larger")
    assert boxes(page, ".row.chosen")[0]["width"] > 1.2 * before["width"]
    expect(page.locator(".row.chosen")).to_be_in_viewport()
    page.fill("#search", "no such op")
    expect(page.locator("#found")).to_have_text("0")
