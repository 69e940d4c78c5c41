"""Fills the pages that explain a scoring run, or a run that failed."""

from ..runs.result import ScoringResult
from ..tasks import metric_titles
from .page import load_template
from .performance_chart import performance_chart


def render_scoring_report(name: str, result: ScoringResult) -> str:
    return load_template("scoring.html").render(
        name=name,
        result=result,
        performance=result.performance,
        performance_chart=performance_chart,
        titles=metric_titles(),
    )


def render_notice(title: str, text: str) -> str:
    return load_template("notice.html").render(title=title, text=text)
