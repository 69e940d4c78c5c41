"""The report, in a real browser."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from support.data import TARGETS, visits
from support.job import cli
from support.servers import program

MARKUP = "<img src=x onerror=alert(1)>{{7*7}}"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def show():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)

        def open_report(file, width=1000):
            page, trouble = browser.new_page(viewport={"width": width, "height": 800}), []
            page.on("console", lambda message: trouble.append(message.text))
            page.on("request", lambda r: r.is_navigation_request() or trouble.append(r.url))
            page.goto(Path(file).as_uri())
            assert not trouble
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            return page

        yield open_report


@pytest.mark.slow
def test_the_story_of_four_weeks_explains_itself(tmp_path, show):
    weeks = json.loads(cli("demo", "--story", "--json", cwd=tmp_path).stdout)
    assert [week["outcome"] for week in weeks] == ["promoted", "promoted", "stopped", "unchanged"]
    assert "train" not in weeks[2]["steps"] and weeks[3]["steps"]["train"]["seconds"] == 0
    pages = [show(week["artifacts"]["report"]) for week in weeks]
    for week, page in zip(weeks, pages, strict=True):
        top = page.inner_text("body").splitlines()
        assert top[0].startswith(week["outcome"].capitalize()) and top[2] == week["reason"]
    second, text = pages[1], pages[1].inner_text("body")
    row = second.locator(".metrics tr", has_text="PR AUC").locator("td").all_inner_texts()
    assert float(row[0]) == pytest.approx(
        weeks[1]["metrics"]["purchased"]["pr_auc"]["value"], abs=1e-4
    )
    assert float(row[2]) == pytest.approx(
        weeks[1]["baselines"]["purchased"]["live"]["pr_auc"], abs=1e-4
    )
    for words in (
        "ROC",
        "Precision",
        "Calibration",
        "Learning",
        "By device",
        "Drift",
        "live model's weights",
    ):
        assert words in text
    boxes = [line.bounding_box() for line in second.locator("figure polyline.candidate").all()]
    assert len(boxes) == 4 and all(box["width"] > 50 for box in boxes)
    assert "Stops the run. 'price' is missing" in pages[2].inner_text("body")
    show(weeks[1]["artifacts"]["report"], width=380)


def test_users_text_stays_text_and_their_ids_stay_out(job, show):
    table = visits().replace({"red": MARKUP, "small": "</style>" + MARKUP})
    table["user"] = "secret-" + table.user.astype(str)
    names = {name: f"{name}{MARKUP}" for name in ("colour", "amount")}
    targets = [{"column": names.get(name, name), "task": task} for task, name in TARGETS.items()]
    job.write(table.rename(columns=names), targets=targets, evaluate={"slices": names["colour"]})
    job.run()
    report = job.run("train.seed=1").artifacts["report"]
    page = show(report)
    assert page.locator("img, script").count() == 0
    text = page.text_content("body")
    assert all(
        f"{start}{MARKUP}" in text for start in ("Predicting amount", "By colour", "</style>")
    )
    assert "Residuals" in text and "secret-" not in Path(report).read_text()
    assert Path(job.artifacts["report"].path).read_text() == Path(report).read_text()
