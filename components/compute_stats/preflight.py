"""Ends the run before a GPU is requested, if the data fails a check."""

from ...core.evaluation.findings import apply_actions
from ...core.evaluation.results import DataChecks
from ...core.outputs.split_reader import Splits
from ...core.outputs.splits import SplitsOutput
from ...core.outputs.stats import StatsOutput
from ...core.registry.track_record import conclude_run
from ...core.registry.versions import Registry, Version
from ...core.report.writing import end_unchanged_run, write_report
from ...core.runs.artifacts import Artifact
from ...core.runs.records import RunOutcome
from ...core.runs.run import RunOutputs
from ...core.runs.step_context import StepContext
from .drift_checks import check_for_drift
from .log_checks import NewLogRows
from .new_rows import NewRows

_MOST_FINDINGS_QUOTED = 3


def run_preflight(
    step: StepContext, splits: SplitsOutput, stats: StatsOutput, report: Artifact | None
) -> bool:
    """Runs the data checks, writes the report so far, and returns whether to train."""
    snapshot = step.snapshot
    if snapshot.previous_result:  # snapshot was not asked to end an unchanged run
        end_unchanged_run(step, snapshot.previous_result, report)
        return False
    outcome = None
    if splits.summary.respelling:
        reason = f"{splits.summary.respelling} Nothing was trained."
        outcome = RunOutcome(kind="stopped", reason=reason)
    else:
        outcome = _check_data(step, splits, stats)
    if outcome:
        conclude_run(step, outcome)
    write_report(step, report, RunOutputs(splits, stats), outcome)
    return outcome is None


def _check_data(step: StepContext, splits: SplitsOutput, stats: StatsOutput) -> RunOutcome | None:
    """Returns the run's outcome if a check stops it."""
    new_rows = None
    # A federation's server has no rows, and a trial has only some users.
    if splits.parquet_files("train") and not step.spec.data.limit:
        new_rows = NewRows(step, Splits(step.store, splits), stats.load_stats(step.store))
    derivation = splits.load_derivation(step.store)
    new_log_rows = NewLogRows(step, splits, derivation) if derivation and new_rows else None
    checks = _run_checks(step, splits, stats, new_rows)
    if new_log_rows:
        checks.findings += apply_actions(new_log_rows.check(), step.spec.checks)
    if checks.live_version or checks.findings:
        step.run.write_data_checks(checks)
    for finding in checks.findings:
        if finding.action == "warn":
            step.warn(finding.text)
    stops = [finding for finding in checks.findings if finding.action == "stop"]
    for checked in (new_rows, new_log_rows):
        if checked and not step.spec.is_trial:  # a trial must not change what later runs check
            checked.record(has_passed=not stops)
    if not stops:
        return None
    causes = " ".join(finding.text for finding in stops[:_MOST_FINDINGS_QUOTED])
    still_live = f", and version {checks.live_version} stays live" if checks.live_version else ""
    settings = " and ".join(dict.fromkeys(f"checks.{stop.check}: warn" for stop in stops))
    return RunOutcome(
        kind="stopped",
        reason=f"{causes} Nothing was trained{still_live}. Fix the data, or if it is right, set "
        f"{settings}.",
    )


def _run_checks(
    step: StepContext, splits: SplitsOutput, stats: StatsOutput, new_rows: NewRows | None
) -> DataChecks:
    live_version = step.snapshot.live_version
    if not live_version:
        findings = apply_actions(new_rows.check(None) if new_rows else [], step.spec.checks)
        rows = splits.summary.splits["train"].rows
        return DataChecks(
            live_version=None, rows_before=0, rows_now=rows, changes={}, findings=findings
        )
    registry = Registry(step.store, step.spec.name)
    live_bundle = registry.bundle(live_version)
    live_stats = live_bundle.load_stats()
    return check_for_drift(
        step.spec,
        live_version,
        (live_bundle.schema, live_stats),
        (stats.load_schema(step.store), stats.load_stats(step.store)),
        _share_from_new_files(step, registry.version(live_version), splits),
        new_rows.check(live_stats) if new_rows else [],
        [live_bundle.derivation, splits.load_derivation(step.store)],
    )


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
