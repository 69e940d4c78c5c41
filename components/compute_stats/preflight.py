"""Ends the run before a GPU is requested, if the data fails a check."""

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
    if snapshot.live_version:
        outcome = _check_data(step, snapshot.live_version, splits, stats)
    if outcome:
        conclude_run(step, outcome)
    write_report(step, report, RunOutputs(splits, stats), outcome)
    return outcome is None


def _check_data(
    step: StepContext, live_version: int, splits: SplitsOutput, stats: StatsOutput
) -> RunOutcome | None:
    """Returns the run's outcome if a check stops it."""
    registry = Registry(step.store, step.spec.name)
    live_bundle = registry.bundle(live_version)
    checks = check_for_drift(
        step.spec,
        live_version,
        (live_bundle.schema, live_bundle.load_stats()),
        (stats.load_schema(step.store), stats.load_stats(step.store)),
        _share_from_new_files(step, registry.version(live_version), splits),
    )
    step.run.write_data_checks(checks)
    for finding in checks.findings:
        if finding.action == "warn":
            step.warn(finding.text)
    stops = [finding for finding in checks.findings if finding.action == "stop"]
    if not stops:
        return None
    causes = " ".join(finding.text for finding in stops[:_MOST_FINDINGS_QUOTED])
    return RunOutcome(
        kind="stopped",
        reason=f"{causes} Nothing was trained, and version {live_version} stays live. Fix the "
        f"data, or if it is right, set checks.{stops[0].check}: warn.",
    )


def _share_from_new_files(step: StepContext, live: Version, splits: SplitsOutput) -> float:
    """Estimates from file sizes what share of the rows in use the live model has not seen."""
    files = step.snapshot.files
    known_files = {(file.uri, file.version) for file in live.files}
    new_files = [file for file in files if (file.uri, file.version) not in known_files]
    if len(new_files) == len(files):  # sizes then tell nothing
        return 0.0
    new_bytes = sum(file.size for file in new_files)
    all_bytes = max(sum(file.size for file in files), 1)
    return new_bytes / all_bytes / splits.summary.share_of_rows_used
