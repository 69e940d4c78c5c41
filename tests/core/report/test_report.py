"""Tests the report in a real browser."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from support.data import TARGETS, for_task, visits
from support.job import cli
from support.logs import CHURN, day, orders, write_log
from support.messages import assert_names
from support.servers import program

from userfold.core.report import render_loss_curves
from userfold.core.runs.run import ScoringRun
from userfold.core.store import open_store

MARKUP = "<img src=x onerror=alert(1)>{{7*7}}"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
# The Kubeflow UI's frame less a scroll bar, the narrowest page with every column, and a window.
WIDTHS = (465, 860, 1200)
LONG = "average_basket_value_over_the_last_ninety_days_in_local_currency"
LAYOUT_PROBLEMS = """() => {
  const all = (selector, root = document) => [...root.querySelectorAll(selector)];
  const box = element => element.getBoundingClientRect();
  const problems = [];
  all("details").forEach(details => details.open = true);
  for (const frame of all(".scroll, html")) {
    const manyClasses = frame.matches(".scroll") && all(".confusion tbody tr", frame).length > 5;
    if (frame.scrollWidth > frame.clientWidth && !manyClasses)
      problems.push(`scrolls sideways: ${frame.innerText.slice(0, 40)}`);
  }
  for (const cell of all("td")) {
    const texts = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
      for (const word of texts.currentNode.data.matchAll(/\\S+/g)) {
        const range = new Range();
        range.setStart(texts.currentNode, word.index);
        range.setEnd(texts.currentNode, word.index + word[0].length);
        if (range.getClientRects().length > 1 || box(range).right > box(cell).right + 1)
          problems.push(`does not fit its cell: ${word[0]}`);
      }
    }
  }
  const text = document.body.innerText;
  for (const slip of text.matchAll(/`|[a-z)][.,][A-Z][a-z]+ /g))
    problems.push(`has a backtick or lacks a space: ${text.substr(slip.index, 30)}`);
  // A word may wrap only where the page has a <wbr>, which ends a text node.
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const node = texts.currentNode;
    if (node.nextSibling?.nodeName == "WBR" && /[a-z]$/.test(node.data)
        && /^[a-z]/.test(node.nextSibling.nextSibling.textContent) && !/[0-9]/.test(node.data))
      problems.push(`may break in mid-word: ${node.data}`);
    for (const word of node.data.matchAll(/\\d{4}-\\d\\d-\\d\\d|\\w+/g)) {
      const range = new Range();
      range.setStart(node, word.index);
      range.setEnd(node, word.index + word[0].length);
      if (range.getClientRects().length > 1) problems.push(`is broken in two: ${word[0]}`);
    }
  }
  for (const chart of all("figure svg")) {
    const labels = all("text", chart);
    labels.forEach((label, index) => {
      const a = box(label);
      if (a.left < box(chart).left - 2 || a.right > box(chart).right + 2)
        problems.push(`label is cut off: ${label.textContent}`);
      for (const b of labels.slice(index + 1).map(box))
        if (a.left < b.right && b.left < a.right && a.top + 2 < b.bottom && b.top + 2 < a.bottom)
          problems.push(`label overlaps another: ${label.textContent}`);
    });
  }
  return problems;
}"""


@pytest.fixture(scope="module")
def show():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)

        def open_report(file, width=1000):
            """Checks the layout at each width, and leaves the page at the given one."""
            page = browser.new_page(viewport={"width": width, "height": 800})
            trouble = []
            page.on("console", lambda message: trouble.append(message.text))
            page.on("request", lambda r: r.is_navigation_request() or trouble.append(r.url))
            page.goto(Path(file).as_uri())
            assert not trouble
            page.first_sight = page.inner_text("body")  # before all that is folded is opened
            for tried in (*WIDTHS, width):
                page.set_viewport_size({"width": tried, "height": 800})
                assert page.evaluate(LAYOUT_PROBLEMS) == [], f"at {tried} px"
            return page

        yield open_report


def test_the_story_of_four_weeks_explains_itself(tmp_path, show, command):
    weeks = json.loads(cli("demo", "--story", "--json", cwd=tmp_path).stdout)
    assert [week["outcome"] for week in weeks] == ["promoted", "promoted", "stopped", "unchanged"]
    assert "train" not in weeks[2]["steps"] and weeks[3]["steps"]["train"]["seconds"] == 0
    scorings = [week["scoring"] for week in weeks]
    assert [scoring["outcome"] for scoring in scorings] == ["scored", "scored", "stopped", "scored"]
    assert [record["version"] for record in scorings[-1]["performance"]] == [1, 2]
    scoring_page = show(scorings[-1]["artifacts"]["report"])
    assert_names(
        scoring_page.first_sight,
        "How the scores are spread",
        "The average score",
        "How the live model really did on “purchased”",
    )
    # Both sets of scores are of today, so they need their time of day, but no seconds.
    assert re.search(r"The scores of [\d-]{10} \d\d:\d\d turned out", scoring_page.first_sight)
    show(scorings[2]["artifacts"]["report"])
    pages = [show(week["artifacts"]["report"]) for week in weeks]
    for week, page in zip(weeks, pages, strict=True):
        assert page.inner_text("h1").startswith(week["outcome"].capitalize())
        assert page.inner_text(".lead").count(".") == 1
        assert page.inner_text(".reason") == week["reason"].replace("`", "")
    bars = pages[1].locator(".bars .track div").all()
    losses = [weeks[1]["metrics"]["purchased"]["log_loss"]["value"]]
    losses += [
        weeks[1]["baselines"]["purchased"][name]["log_loss"] for name in ("live", "constant")
    ]
    widths = np.array([bar.bounding_box()["width"] for bar in bars])
    assert widths / widths.max() == pytest.approx(np.array(losses) / max(losses), abs=0.01)
    assert pages[1].locator(".card").count() == 3 and "Accuracy" not in pages[1].first_sight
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
    store = Path(weeks[1]["artifacts"]["report"]).parents[3]
    command("status", "--store", store, "--html", tmp_path / "status.html")
    line = show(tmp_path / "status.html").locator("polyline.candidate")
    assert len(line.get_attribute("points").split()) == 2


def test_the_pages_of_a_log_with_every_kind_of_target(job, show, command):
    log = orders().assign(product=lambda log: "p" + (log.index % 7).astype(str))
    label = {"within": "30d"}
    targets = [
        CHURN,
        {
            "column": "spend",
            "task": "regression",
            "label": label | {"aggregate": "sum", "of": "amount"},
        },
        {"column": "comeback", "task": "time_to_event", "label": label | {"aggregate": "first"}},
        {
            "column": "next",
            "task": "items",
            "k": 3,
            "label": label | {"aggregate": "items", "of": "product"},
        },
    ]
    past = log[log["at"] < day(260)]
    result = write_log(job, past, targets=targets, cutoffs={"every": "30d"}).run()
    page = show(result.artifacts["report"])
    assert "user_auc" in result.metrics[CHURN["column"]]
    assert not re.search("within users|Inverse NDCG", page.inner_text("body"))
    assert "user_auc" not in command("runs", "show", result.run, "--store", job.store)
    assert page.locator(".bars").count() == 4
    assert_names(page.inner_text("body"), "Days since the last row", "Higher values")

    command("models", "promote", f"job@{result.run}", "--store", job.store)
    job.score()
    log.to_csv(job.folder / "data.csv", index=False)
    scoring = job.score()
    text = show(scoring.artifacts["report"]).first_sight
    assert_names(text, "Rows per day", "most frequent predictions", "really did on “comeback”")
    assert scoring.performance[0].targets["comeback"].main_metric == "event_brier"
    summary = ScoringRun(open_store(job.store), "job", scoring.run).summary()
    scores = pd.read_parquet(scoring.artifacts["scores"]).spend_pred
    assert summary.scores.distributions["spend_pred"].quantile(0.5) == pytest.approx(
        scores.median()
    )
    by_day = log.groupby(log["at"].dt.floor("D")).size().asfreq("D", fill_value=0)
    assert summary.row_counts[0].rows == by_day[-91:].tolist()


def test_a_failed_run_leaves_a_page_with_its_cause(job, show, command):
    job.write(for_task("binary"), "binary")
    store, saved = f"--store={job.store}", job.folder / "saved.html"
    for arguments, cause in (
        (["run", "--set=data.user=usr"], "'usr'"),
        (["run", "--set=train.learning_rate=1e30"], "diverged"),
        (["score"], "is live"),
    ):
        run_id = command.json(*arguments, job.spec_file, store, status=2)["run"]
        [stored] = Path(job.store).glob(f"job/*/{run_id}/report.html")
        command("runs", "show", run_id, store, "--report", saved)
        for file in (stored, saved):
            text = show(file).first_sight
            assert text.startswith("Failed: ") and cause in text
    command("status", store, "--html", saved, status=3)
    assert "diverged" in show(saved).first_sight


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
        f"{start}{MARKUP}" in text for start in ("Predicting “amount", "By colour", "</style>")
    )
    assert "Residuals" in text and "secret-" not in Path(report).read_text()
    assert Path(job.artifacts["report"].path).read_text() == Path(report).read_text()


@pytest.mark.parametrize("task", TARGETS)
def test_slices_drift_and_long_names_fit_the_kubeflow_frame(job, show, task):
    table = for_task(task).replace({"red": f"red_{LONG}", "small": f"small_{LONG}"})
    table = table.rename(columns={name: f"{name}_{LONG}" for name in ("x", "colour", "y")})
    if task == "regression":
        table[f"y_{LONG}"] *= 1_234_567
    targets = [{"column": f"y_{LONG}", "task": task}]
    sections = {"targets": targets, "evaluate": {"slices": f"colour_{LONG}"}}
    job.write(table, **sections).run()
    table[f"x_{LONG}"] += 0.2
    page = show(job.write(table, **sections).run().artifacts["report"], width=480)
    text = page.inner_text("body")
    for words in ("Live, version 1", "95% interval", f"By colour_{LONG}", f"x_{LONG}", "Drift"):
        assert words in text
    assert ("Actual (rows) by predicted (columns)" in text) == (task != "regression")
    test = job.split("test")
    assert f"{test.user.nunique()} users, {len(test)} rows" in text


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1, 1_234_567), (3e6, 0), (1e12, 0)])
def test_a_forecast_with_six_baselines_fits_the_kubeflow_frame(job, show, scale, offset):
    table = for_task("regression")
    users = table.groupby("user")
    table = table.assign(t=users.cumcount(), y=users.y.shift(1) * scale + offset)
    job.write(table, data={"time": "t"}, window={"length": 3, "horizon": 1}).run()
    page = show(job.run("train.seed=1").artifacts["report"], width=480)
    headings = page.locator(".metrics thead th:visible")
    assert headings.all_inner_texts()[1:] == [
        "Live, version 1",
        "Constant",
        "Last value",
        "User mean",
        "Seasonal",
        "Moving average",
    ]
    cells = page.locator(".metrics tr", has_text="RMSE").locator("td:visible")
    for heading, cell in zip(headings.all(), cells.all(), strict=True):
        assert cell.bounding_box()["x"] == pytest.approx(heading.bounding_box()["x"], abs=1)
    shown = float(cells.last.inner_text().replace(",", ""))
    assert shown == pytest.approx(job.result.baselines["y"]["moving_average"]["rmse"], rel=1e-3)


def test_only_a_confusion_matrix_of_many_classes_scrolls(job, show):
    table = for_task("regression")
    table["y"] = [f"class {n}" for n in np.digitize(table.y, np.linspace(85, 115, 19))]
    page = show(job.write(table, "multiclass").run().artifacts["report"], width=480)
    assert page.locator(".scroll:has(.confusion)").evaluate("e => e.scrollWidth > e.clientWidth")


@pytest.mark.parametrize(
    ("train", "charts"),
    [
        ({}, ["Learning curves"]),
        (
            {"epochs": None, "federated": {"rounds": 3}},
            ["Learning curves", "Clients", "Time", "Weights sent"],
        ),
    ],
)
def test_loss_curves_are_a_page_of_their_own(job, show, train, charts):
    job.write(for_task("binary"), "binary", train=train).run(until="train")
    summary = job.output("train").summary
    file = job.folder / "loss_curves.html"
    file.write_text(render_loss_curves(MARKUP, summary))
    page = show(file, width=480)
    assert page.inner_text("h1") == f"Training {MARKUP}"
    assert page.locator("img, script, table").count() == 0
    assert page.locator("figcaption").all_inner_texts() == charts
    assert f"{summary.best_epoch} of {summary.epochs}, were kept" in page.inner_text("body")
    for style in ("live", "candidate"):
        line = page.locator(f"polyline.{style}").first
        assert len(line.get_attribute("points").split()) == len(summary.history)
        assert line.bounding_box()["width"] > 150
    # Clients and bytes are the same in every round, and still get round numbers on their axes.
    for chart in page.locator("figure", has_text=re.compile("Clients|Weights sent")).all():
        assert chart.locator("text").first.text_content() == "0"
