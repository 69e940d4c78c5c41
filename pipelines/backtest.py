"""Trains as of each of several past cut-offs, and scores each model on what happened next.

Each training is a run of the retraining pipeline in a temporary store, so nothing is promoted and
no model starts from another's weights.
"""

from itertools import compress
from typing import NamedTuple

import numpy as np

from ..core.checks.findings import explain_stop
from ..core.checks.logs import scan_for_gaps
from ..core.errors import InputError
from ..core.evaluation.results import BacktestDate, BacktestResult
from ..core.examples.coverage import Coverage
from ..core.examples.kinds import example_kind
from ..core.examples.tables import open_main_table
from ..core.formatting import format_time
from ..core.gate.backtest import score_at_cutoff
from ..core.io.databases.fetching import fetch_for_training, without_sources
from ..core.io.scratch import scratch_folder
from ..core.io.users.forgotten_users import ForgottenUsers
from ..core.progress import Listener
from ..core.registry.versions import find_bundle
from ..core.report.page import render_backtest
from ..core.runs.outputs.split_reader import Splits
from ..core.runs.run import Run
from ..core.spec import Spec
from ..core.spec.durations import parse_duration
from ..core.spec.operations import Scoring, Serving
from ..core.splitting.history_plan import check_main_table
from ..core.store import open_store
from .local_run.pipelines import run_with_listener
from .local_run.runner import new_run_id


class _Plan(NamedTuple):
    cutoffs: list[float]  # at which there are labels both to train on and to score
    coverage: Coverage


def run_backtest(spec: Spec, store: str, count: int, listener: Listener) -> BacktestResult:
    """Tries the newest `count` cut-offs that have finished labels, and stores only the report."""
    report_store = open_store(store)
    report_store.prepare()
    spec = without_sources(fetch_for_training(spec, report_store))
    forgotten = ForgottenUsers.load(report_store, spec.name).model_copy(update={"erasures": []})
    plan = _plan(spec)
    result = BacktestResult(name=spec.name)
    for cutoff in plan.cutoffs[-count:]:
        as_of = format_time(cutoff, plan.coverage.has_dates)
        listener({"kind": "heading", "text": f"As of {as_of}"})
        try:
            result.dates.append(_train_and_score(spec, plan, cutoff, forgotten, listener))
        except InputError as error:  # early in a log, there may be too few users or labels
            result.skipped[as_of] = str(error)
    if not result.dates:
        as_of, reason = result.skipped.popitem()
        raise InputError(f"No model could be tested at any date. As of {as_of}: {reason}")

    path = f"{spec.name}/backtests/{new_run_id()}.html"
    report_store.write(path, render_backtest(result, spec.tasks).encode())
    result.artifacts["report"] = report_store.uri(path)
    return result


def _plan(spec: Spec) -> _Plan:
    if not spec.cutoffs:
        raise InputError(
            "backtest needs a spec with `cutoffs`, which give it dates to train and score at. To "
            "test other models on a later period, set split.holdout and use `userfold run`."
        )
    table = open_main_table(spec, spec.label_inputs())
    check_main_table(spec, table.source)
    log = scan_for_gaps(table, spec)
    # Each training checks the log only up to its own date, and not the span that it is scored on.
    if reason := explain_stop(log.describe_gaps(log.gaps()), spec, "Nothing was tested."):
        raise InputError(reason)

    # `lookback` limits what each model trains on, and not how far back the backtest goes.
    unlimited = spec.model_copy(update={"data": spec.data.model_copy(update={"lookback": None})})
    times = example_kind(unlimited).place(log.coverage)
    longest = max(times.label_spans)
    earliest = times.cutoffs[0] + longest + parse_duration(spec.data.label_delay or 0)
    is_complete = [np.isfinite(ends).all() for ends in times.label_ends()]
    cutoffs = [time for time in compress(times.cutoffs, is_complete) if time >= earliest]
    if not cutoffs:
        raise InputError(
            "The log is too short to backtest: it must cover one label to train on, and then "
            "another to score. Shorten the label's `within`, or add more of the log."
        )
    return _Plan(cutoffs, times.coverage)


def _train_and_score(
    spec: Spec, plan: _Plan, cutoff: float, forgotten: ForgottenUsers, listener: Listener
) -> BacktestDate:
    assert spec.cutoffs
    as_of = format_time(cutoff, plan.coverage.has_dates)
    changes = {
        "cutoffs": spec.cutoffs.model_copy(update={"until": as_of}),
        "scoring": Scoring.model_validate({}),
        "serving": Serving.model_validate({}),
        "train": spec.train.model_copy(update={"resume": None}),  # it may know later labels
    }
    with scratch_folder() as scratch:
        store = open_store(scratch)
        store.write(forgotten.path(spec.name), forgotten.to_bytes())
        run = run_with_listener(
            spec.model_copy(update=changes), scratch, None, False, listener, announces=False
        )
        if "bundle" not in run.artifacts:
            raise InputError(run.reason)
        splits_output = Run(store, spec.name, run.run).last_outputs().splits
        assert splits_output
        splits = Splits(store, splits_output)
        bundle = find_bundle(run.artifacts["bundle"], scratch)
        scores = score_at_cutoff(spec, bundle, splits, cutoff, plan.coverage)
    if not scores:
        raise InputError("No user has a label at that cut-off.")
    return BacktestDate(
        as_of=as_of,
        training_rows=splits.rows("train"),
        users=max(target.users for target in scores.values()),
        metrics={column: target.metrics for column, target in scores.items()},
        baselines={column: target.baselines for column, target in scores.items()},
    )
