"""Fills the pages that explain a scoring run, or a run that failed."""

from ..formatting import METRIC_TITLES
from ..runs.result import ScoringResult
from .page import load_template
from .performance_chart import performance_chart


def render_scoring_report(name: str, result: ScoringResult) -> str:
    return load_template("scoring.html").render(
        name=name,
        result=result,
        performance=result.performance,
        performance_chart=performance_chart,
        titles=METRIC_TITLES,
    )


def render_notice(title: str, text: str) -> str:
    return load_template("notice.html").render(title=title, text=text)
