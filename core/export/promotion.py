"""Makes a bundle the live version, or records why it was rejected."""

import numpy as np

from ..evaluation.results import Evaluation
from ..io.files import SourceFile
from ..io.ids_in_paths import without_names
from ..registry.records import Version, load_training_users, write_training_users
from ..registry.versions import Registry
from ..runs.outputs.model import BundleOutput, TrainingSummary
from ..runs.outputs.splits import SplitsOutput
from ..runs.records import Rejection, RunOutcome, now, rejection_path
from ..runs.step_context import StepContext


def promote_or_reject(
    step: StepContext,
    registry: Registry,
    bundle: BundleOutput,
    evaluation: Evaluation,
    training: TrainingSummary,
) -> RunOutcome:
    spec, snapshot = step.spec, step.snapshot
    reason = evaluation.verdict.reason
    if not spec.gate.promote and not spec.data.limit:
        if evaluation.verdict.passed:
            reason = f"It passed the gate, but was not to be promoted. {reason}"
        kind = "stopped" if evaluation.verdict.passed else "rejected"
        return RunOutcome(kind=kind, reason=reason, bundle=bundle.folder)
    if spec.data.limit:
        reason = f"A trial with data.limit is never promoted. {reason}"
    if spec.data.limit or not evaluation.verdict.passed:
        rejection = Rejection(run=snapshot.run, live_version=snapshot.live_version)
        step.store.write(rejection_path(spec.name, snapshot.fingerprint), rejection.to_bytes())
        return RunOutcome(kind="rejected", reason=reason, bundle=bundle.folder)
    unnumbered = Version(
        number=0,
        created=now(),
        bundle=f"{spec.name}/bundles/{snapshot.run}-{bundle.digest[:6]}",
        checksums=bundle.checksums,
        run=snapshot.run,
        fingerprint=snapshot.fingerprint,
        job=snapshot.job_key,
        code=snapshot.code,
        spec=spec.without_ids().model_dump(mode="json"),
        files=[*_input_files(step), *snapshot.all_files[len(snapshot.files) :]],
        parent=snapshot.live_version,
        warm_started=training.warm_started,
        metrics={column: target.metrics for column, target in evaluation.targets.items()},
    )
    _record_training_users(step, registry, unnumbered)
    step.forgotten_users()  # fails if one was forgotten during the run
    version = registry.add(bundle, unnumbered)
    if version is None:
        reason = "Another version went live during this run. Run again to compare with that one."
        return RunOutcome(kind="rejected", reason=reason, bundle=bundle.folder)
    return RunOutcome(kind="promoted", reason=reason, version=version.number, bundle=version.bundle)


def _record_training_users(step: StepContext, registry: Registry, version: Version) -> None:
    """Records nothing if some of the users are not known. `forget` then assumes the worst."""
    splits = step.run.last_output(SplitsOutput)
    groups = [splits.load_training_users(step.store) if splits else None]
    if version.warm_started and version.parent:
        groups.append(load_training_users(step.store, registry.version(version.parent)))
    known_groups = [group for group in groups if group is not None]
    if len(known_groups) == len(groups) and not step.snapshot.resume:
        write_training_users(step.store, version, np.concatenate(known_groups))


def _input_files(step: StepContext) -> list[SourceFile]:
    splits = step.run.last_output(SplitsOutput)
    if splits and splits.summary.paths_hold_ids:
        return without_names(step.snapshot.files)
    return step.snapshot.files
