"""Ends the run before a GPU is requested, if the data fails a check or gives nothing new."""

from ...core.checks.findings import Problem, apply_actions, explain_stop
from ...core.checks.join_leakage import check_joined_features
from ...core.checks.live_comparison import compare_with_live, measure_changes
from ...core.checks.log_checks import LogChecks
from ...core.checks.logs import LogSample, checked_tables
from ...core.checks.new_rows import NewRows
from ...core.evaluation.results import DataChecks
from ...core.examples.definitions import MAIN, Derivation
from ...core.examples.kinds import example_kind
from ...core.features.monitoring import moving_features
from ...core.registry.previous_result import find_run_with_same_examples
from ...core.registry.track_record import end_run
from ...core.registry.versions import Registry, Version
from ...core.report.writing import end_unchanged_run, write_report
from ...core.runs.outputs.split_reader import Splits
from ...core.runs.outputs.splits import SplitsOutput
from ...core.runs.outputs.stats import StatsOutput
from ...core.runs.records import RunOutcome
from ...core.runs.run import RunOutputs
from ...core.runs.step_context import StepContext
from ...core.runs.steps import Artifact


def run_preflight(
    step: StepContext, splits: SplitsOutput, stats: StatsOutput, report: Artifact | None
) -> bool:
    """Runs the data checks, writes the report so far, and returns whether to train."""
    previous = step.snapshot.previous_result  # if snapshot was not asked to end an unchanged run
    if previous is None:
        respelling = splits.summary.respelling
        reason = f"{respelling} Nothing was trained." if respelling else _check(step, splits, stats)
        if reason:
            outcome = RunOutcome(kind="stopped", reason=reason)
            end_run(step, outcome)
            write_report(step, report, RunOutputs(splits, stats), outcome)
            return False
        previous = find_run_with_same_examples(step, splits)
    if previous:
        end_unchanged_run(step, previous, report)
        return False
    write_report(step, report, RunOutputs(splits, stats), None)
    return True


def _check(step: StepContext, splits: SplitsOutput, stats: StatsOutput) -> str | None:
    """Returns the reason to stop the run, if there is one."""
    spec, store, live_version = step.spec, step.store, step.snapshot.live_version
    schema, all_rows = stats.load_schema(store), stats.load_stats(store)
    derivation = splits.load_derivation(store)
    moving = moving_features(schema, spec.data.time) | (derivation.ages() if derivation else set())
    # A federation's server has no rows, and a trial has only some users.
    has_all_rows = bool(splits.parquet_files("train")) and not spec.data.limit
    logs = _log_checks(step, splits, derivation) if derivation else None
    new_rows = None
    if has_all_rows and example_kind(spec).one_per_row:
        earlier_kinds = step.snapshot.earlier_kinds
        # New rows have been followed only briefly, so censored times are compared in all rows.
        unlike = {*moving, *spec.censored_columns}
        rows = Splits(store, splits).as_stored()
        new_rows = NewRows(store, spec, rows, all_rows, unlike, earlier_kinds)

    result = DataChecks(
        live_version=live_version, rows_before=0, rows_now=all_rows.rows, changes={}, findings=[]
    )
    in_all_rows: list[Problem] = []
    live_stats = None
    if live_version:
        registry = Registry(store, spec.name)
        live = registry.bundle(live_version)
        live_stats = live.load_stats()
        # Features of history come and go, and move with the seasons. Their logs are checked.
        skipped = {target.column for target in spec.targets if target.label}
        for own_derivation in filter(None, [live.derivation, derivation]):
            skipped |= own_derivation.history_features()
        new_share = _share_from_new_files(step, registry.version(live_version), splits)
        old, new = (live.schema, live_stats), (schema, all_rows)
        in_all_rows = compare_with_live(spec, old, new, new_share, moving, skipped)
        result.rows_before = live_stats.rows
        growing = derivation.growing_features() if derivation else set()
        result.changes = measure_changes(live_stats, all_rows, moving | growing)
    in_new_rows = new_rows.check(live_stats) if new_rows else []
    if new_rows:  # Those are judged by each column's own past, and need no estimate.
        measured = {(problem.check, problem.column) for problem in in_new_rows}
        in_all_rows = [
            problem
            for problem in in_all_rows
            if (
                problem.check not in ("constant", "units")
                or problem.column in spec.censored_columns
            )
            and (problem.check, problem.column) not in measured
        ]
    in_logs = logs.run() if logs else []
    problems = [*splits.summary.problems, *in_logs, *in_all_rows, *in_new_rows]
    if has_all_rows:
        problems += check_joined_features(spec, schema, Splits(store, splits))

    result.findings = apply_actions(problems, spec.checks)
    if live_version or result.findings:
        step.run.write_data_checks(result)
    warnings = [finding.text for finding in result.findings if finding.action == "warn"]
    warnings += (new_rows.warnings if new_rows else []) + (logs.warnings if logs else [])
    for warning in warnings:
        step.warn(warning)
    still_live = f", and version {live_version} stays live" if live_version else ""
    reason = explain_stop(problems, spec, f"Nothing was trained{still_live}.")
    if not spec.is_trial:  # a trial must not change what later runs check
        if new_rows:
            new_rows.record(has_passed=reason is None, run_id=step.run.id)
        if logs:
            logs.record(has_passed=reason is None)
    return reason


def _log_checks(step: StepContext, splits: SplitsOutput, derivation: Derivation) -> LogChecks:
    main = splits.summary.coverages[MAIN]
    declared_end = example_kind(step.spec).declared_end(main)
    end = None if declared_end is None else min(declared_end, main.end)
    logs = {
        name: LogSample(
            name,
            splits.load_log_sample(step.store, derivation, name),
            splits.summary.coverages,
            derivation,
            step.spec,
            end,
        )
        for name in checked_tables(derivation, step.spec)
    }
    return LogChecks(step.store, step.spec.name, logs)


def _share_from_new_files(step: StepContext, live: Version, splits: SplitsOutput) -> float:
    """Estimates from file sizes what share of the rows in use the live model has not seen."""
    files = step.snapshot.files
    # A version's record has no paths if they hold user ids.
    known_files = {(file.size, file.version) for file in live.files}
    new_files = [file for file in files if (file.size, file.version) not in known_files]
    if len(new_files) == len(files):  # sizes then tell nothing
        return 0.0
    new_bytes = sum(file.size for file in new_files)
    all_bytes = max(sum(file.size for file in files), 1)
    return new_bytes / all_bytes / splits.summary.share_of_rows_used
