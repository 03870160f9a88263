"""The report and MLflow's pages, in a real browser that can reach nothing but them."""

import re
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.processes import BIN, free_port, program, running
from tests.study.test_tracking import runs_of

pytestmark = pytest.mark.slow

expect.set_options(timeout=60_000)


@contextmanager
def browser_page(allowed):
    """A page, with the errors of its console and the addresses that it was refused."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium")).new_page(
            viewport={"width": 1700, "height": 1000}
        )
        errors, refused = [], []
        page.set_default_timeout(60_000)
        page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.route(
            lambda url: not url.startswith(allowed), lambda route: (refused.append(route.request.url), route.abort())
        )
        yield page, errors, refused


def test_the_report_renders_by_itself(smoke, tmp_path):
    address = smoke.report(tmp_path / "report").rename(tmp_path / "alone.html").as_uri()
    with browser_page(address) as (page, errors, refused):
        page.goto(address)
        assert page.locator(".answer").inner_text() == smoke.best().verdict()
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) >= 7 and min(widths) > 100
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert (errors, refused) == ([], [])


def compare_in_mlflow(page, address, result, look=lambda name: None):
    """Sorts the configurations, compares the best three, and opens the best one's picture."""
    runs = [
        run for run in runs_of(result)["configuration"] if run.data.tags["study.role"] == "search" and run.data.metrics
    ]
    best = sorted(runs, key=lambda run: -run.data.metrics["qwk"])[:3]
    page.goto(
        address
        + re.search(
            r"\[Compare the configurations\]\((.*?)\)", runs_of(result)["study"][0].data.tags["mlflow.note.content"]
        )[1]
    )
    names = page.get_by_role("link", name=re.compile(r"^#\d+ search"))
    expect(names.first).to_have_text(best[0].info.run_name)
    look("sorted")
    assert names.all_inner_texts()[:3] == [run.info.run_name for run in best]
    for run in best:
        page.get_by_role("row").filter(has=page.get_by_role("link", name=run.info.run_name)).get_by_role(
            "checkbox"
        ).first.check()
    page.get_by_role("button", name="Compare").click()
    for setting in result.best().params:
        expect(page.get_by_text(setting, exact=True).first).to_be_visible()
    expect(page.locator(".parcoords .y-axis").first).to_be_attached()
    look("compared")
    page.get_by_role("link", name=best[0].info.run_id).first.click()
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("sequences.png").first.click()
    expect(page.locator("img[src^='blob:'], img[src*='get-artifact']").first).to_be_visible()
    look("picture")


def test_a_user_sorts_compares_and_opens_a_picture_in_mlflow(smoke, tmp_path):
    program("chromium")
    port = free_port()
    words, address = (
        [BIN / "study", "ui", "--workspace", smoke.workspace.root, "--port", port],
        f"http://127.0.0.1:{port}/",
    )
    with running(words, tmp_path / "log", port), browser_page((address, "blob:")) as (page, _, _):
        compare_in_mlflow(page, address, smoke)
