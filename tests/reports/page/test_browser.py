import os
import shutil
import signal
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from jobmeter.schemas.clock import now_at
from jobmeter.schemas.units import MINUTE_MS
from tests.events import gpu_sample, jobs, samples, sighting

pytestmark = pytest.mark.browser


@pytest.fixture
def tab():
    """Fails the test on any console error, or any request that leaves loopback."""
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    faults = []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        tab = browser.new_page()
        tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on(
            "request",
            lambda sent: sent.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(sent.url),
        )
        yield tab
    assert not faults


def test_walk_from_cluster_to_job_and_see_a_sample_arrive(serve, settings, pipeline, tab):
    now, publisher = now_at(), pipeline.kafka.publisher()
    began = now - 10 * MINUTE_MS
    publisher.send(
        [jobs(sighting("train-1", began, now)), samples(gpu_sample("train-1", began, began + MINUTE_MS, 200))]
    )
    pipeline.drain()

    tab.goto(serve(settings, pipeline.store))
    assert "token" not in tab.url
    tab.get_by_role("link", name="Everything").click()
    for name, title in ("vision", "of vision"), ("ada", "of ada in vision"), ("train-1", "Job train-1"):
        tab.set_viewport_size({"width": 360, "height": 700})
        assert tab.evaluate("document.documentElement.scrollWidth") <= 360
        tab.locator("#live").get_by_role("link", name=name, exact=True).first.click()
        expect(tab.locator("h1")).to_contain_text(title)
    expect(tab.locator(".figures")).to_contain_text("20% used")
    drawn = tab.locator("figure svg").inner_html()
    tab.evaluate("window.sameVisit = true")

    publisher.send([samples(gpu_sample("train-1", now - MINUTE_MS, now, 1000))])

    expect(tab.locator(".figures")).to_contain_text("60% used", timeout=60_000)
    expect(tab.locator("#tasks")).to_contain_text("60%", timeout=60_000)
    assert tab.locator("figure svg").inner_html() != drawn
    assert tab.evaluate("window.sameVisit")
    tab.get_by_role("searchbox").fill("train")
    tab.keyboard.press("Enter")
    expect(tab.locator("#latest")).to_contain_text("train-1")


def test_demo_serves_a_simulation_that_goes_on_and_stops_cleanly(tab):
    line = [sys.executable, "-m", "jobmeter", "demo", "--serve"]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as demo:
        try:
            tab.goto(next(text for text in demo.stderr if text.startswith("Page: ")).split()[1])
            expect(tab.locator("header")).to_contain_text("simulated")
            held = tab.locator(".figures .value").first
            expect(held).not_to_have_text(held.inner_text(), timeout=60_000)
            tab.close()
            demo.send_signal(signal.SIGINT)
            assert demo.wait(60) == 0
        finally:
            demo.kill()
