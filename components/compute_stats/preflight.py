"""The last stop before a GPU is asked for: ends the run if training would be wasted."""

from ...core.errors import InputError
from ...core.evaluation.results import CHECKS, EVALUATION
from ...core.features.schema import SCHEMA_FILE, FeatureSchema
from ...core.features.stats import STATS_FILE, Stats
from ...core.outputs.step_output import StepOutput
from ...core.progress import emit
from ...core.registry.versions import Registry, Version
from ...core.report.writing import close_run, write_report
from ...core.runs.records import PreviousResult, RunOutcome
from ...core.runs.step_context import Artifact, StepContext, running
from ...core.serving.deployment import deploy
from .drift_checks import check_for_drift
from .executor import compute_stats


def compute_and_check(
    inputs: Artifact, splits: Artifact, stats: Artifact, report: Artifact
) -> bool:
    """Runs the whole step, and returns whether to train."""
    with running("compute-stats", inputs, stats) as step:
        proceed = clear_for_training(step, compute_stats(step, step.receive(splits)))
        write_report(step, report)
    return proceed


def clear_for_training(step: StepContext, stats: StepOutput) -> bool:
    registry, snapshot = Registry(step.store, step.spec.name), step.snapshot
    step.result["warnings"] = []
    try:
        deploy(registry, step.spec.serving)  # whoever last moved the pointer may have failed to
    except InputError as error:
        step.result["warnings"].append(str(error))
    if snapshot.previous_result:
        ending = _unchanged(step, snapshot.previous_result)
    else:
        ending = (
            _checked(step, registry, snapshot.live_version, stats)
            if snapshot.live_version
            else None
        )
    for text in step.result["warnings"]:
        emit("warning", text)
    if ending:
        close_run(step.run, ending)
    return ending is None


def _unchanged(step: StepContext, previous_result: PreviousResult) -> RunOutcome:
    if previous_result.bundle:
        evaluation = step.store.require(f"{previous_result.bundle}/{EVALUATION}")
        step.store.write(step.run.path(EVALUATION), evaluation)
    return RunOutcome(outcome="unchanged", **previous_result.model_dump(exclude={"run"}))


def _checked(
    step: StepContext, registry: Registry, live_version: int, stats: StepOutput
) -> RunOutcome | None:
    store, version = step.store, registry.version(live_version)
    old, new = (
        (
            store.load(f"{folder}/{SCHEMA_FILE}", FeatureSchema),
            store.load(f"{folder}/{STATS_FILE}", Stats),
        )
        for folder in (version.bundle, stats.folder)
    )
    checked = check_for_drift(
        step.spec, live_version, old, new, _share_from_new_files(step, version)
    )
    store.write(step.run.path(CHECKS), checked.to_bytes())
    step.result["warnings"] += [f.text for f in checked.findings if f.action == "warn"]
    if not (stops := [finding for finding in checked.findings if finding.action == "stop"]):
        return None
    return RunOutcome(
        outcome="stopped",
        reason=f"{' '.join(finding.text for finding in stops[:3])} Nothing was trained, and "
        f"version {live_version} stays live. Mend the data, or if it is right, set "
        f"checks.{stops[0].check}: warn.",
    )


def _share_from_new_files(step: StepContext, live: Version) -> float:
    """Of the rows in use, judged by bytes. Nothing can be told if all files are new."""
    files, known = step.snapshot.files, {(file.uri, file.version) for file in live.files}
    new = [file for file in files if (file.uri, file.version) not in known]
    if len(new) == len(files) or not (splits := step.run.output("split-by-user")):
        return 0.0
    used = sum(size["rows"] for size in splits.summary["splits"].values())
    rows = used + sum(splits.summary["dropped"].values())
    return sum(file.size for file in new) / max(sum(file.size for file in files), 1) * rows / used
