"""Defines the `backtest` command."""

import json
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..core.formatting import format_number
from ..core.locations import DEFAULT_STORE
from ..core.spec import Spec, load_spec
from ..core.spec.evaluation import HEADLINE_METRICS
from .listing import print_rows
from .options import AsJson, Overrides, SpecFile, StoreUri

if TYPE_CHECKING:
    from ..core.evaluation.backtest import BacktestResult


def backtest(
    spec: SpecFile,
    store: StoreUri = DEFAULT_STORE,
    overrides: Overrides = None,
    dates: Annotated[int, Option(min=1, help="The number of newest cut-offs to try.")] = 4,
    as_json: AsJson = False,
) -> None:
    """Train as of past cut-offs, and score each model on what came next. Nothing is promoted."""
    job = load_spec(spec, overrides or [])
    from ..pipelines.backtest import run_backtest
    from ..pipelines.local_run.progress_display import command_progress

    with command_progress(notes=False) as listen:
        result = run_backtest(job, store, dates, listen)
    if as_json:
        print(json.dumps(result.model_dump(), indent=2))
    else:
        _print_backtest(job, result)


def _print_backtest(spec: Spec, result: "BacktestResult") -> None:
    for column, task in spec.tasks.items():
        metric = HEADLINE_METRICS[task][0]
        rows = []
        for date in result.dates:
            estimate = date.metrics.get(column, {}).get(metric)
            if estimate:
                low, high = format_number(estimate.low), format_number(estimate.high)
                row = {
                    "as of": date.as_of,
                    "users": f"{date.users:,}",
                    "model": format_number(estimate.value),
                    "95% interval": f"{low} to {high}",
                }
                for name, metrics in date.baselines[column].items():
                    row[name] = format_number(metrics.get(metric))
                rows.append(row)
        print(f"\n{column}: {metric}")
        print_rows(rows, as_json=False, empty_message="It is undefined at every date.")
    for as_of, reason in result.skipped.items():
        print(f"\nSkipped {as_of}: {reason}")
    print(f"\nNothing was promoted. Report: {result.artifacts['report']}")
