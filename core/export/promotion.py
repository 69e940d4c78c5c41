"""Makes a bundle the live version, or records why it was rejected."""

import numpy as np

from ..errors import InputError
from ..evaluation.results import Evaluation
from ..io.files import SourceFile
from ..io.ids_in_paths import without_names
from ..io.users.forgotten_users import ForgottenUsers
from ..registry.records import Version, load_training_users, write_training_users
from ..registry.versions import Registry
from ..runs.outputs.model import BundleOutput, ModelOutput, TrainingSummary
from ..runs.outputs.splits import SplitsOutput
from ..runs.records import Rejection, RunOutcome, Snapshot, now, rejection_path
from ..runs.run import Run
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
    unnumbered = _unnumbered_version(step.run, snapshot, bundle, evaluation, training)
    _record_training_users(step.run, snapshot, registry, unnumbered)
    step.forgotten_users()  # fails if one was forgotten during the run
    version = registry.add(bundle, unnumbered)
    if version is None:
        reason = "Another version went live during this run. Run again to compare with that one."
        return RunOutcome(kind="rejected", reason=reason, bundle=bundle.folder)
    return RunOutcome(kind="promoted", reason=reason, version=version.number, bundle=version.bundle)


def register_run(registry: Registry, run: Run) -> Version:
    """Makes a version of a run's model, whatever the gate said. The version is not live yet."""
    outcome, snapshot = run.outcome(), run.snapshot
    if outcome and outcome.version:
        return registry.find(str(outcome.version))
    previous = snapshot.previous_result
    if previous and previous.run:  # nothing was trained, because that run had the same input
        return register_run(registry, Run(run.store, run.name, previous.run))
    bundle, model = run.last_output(BundleOutput), run.last_output(ModelOutput)
    evaluation = run.evaluation()
    if not (outcome and bundle and model and evaluation):
        raise InputError(
            f"The run {run.id} has exported no model. `userfold runs show {run.id}` says why."
        )
    if snapshot.spec.data.limit:
        raise InputError(
            f"The run {run.id} had data.limit, and such a trial is never promoted. Run without it."
        )
    if ForgottenUsers.load(run.store, run.name).digest != snapshot.forgotten:
        raise InputError(
            f"Users have been forgotten since the run {run.id}, and its model may have learned "
            "from them. Run again, and promote that run."
        )
    unnumbered = _unnumbered_version(run, snapshot, bundle, evaluation, model.summary)
    if registered := registry.find_by_bundle(unnumbered.bundle):
        return registered
    if not run.store.list(bundle.folder):
        raise InputError(f"`userfold gc` has removed the model of the run {run.id}. Run again.")
    bundle.verify(run.store)
    _record_training_users(run, snapshot, registry, unnumbered)
    return registry.register(bundle, unnumbered)


def _unnumbered_version(
    run: Run,
    snapshot: Snapshot,
    bundle: BundleOutput,
    evaluation: Evaluation,
    training: TrainingSummary,
) -> Version:
    return Version(
        number=0,
        created=now(),
        bundle=f"{run.name}/bundles/{snapshot.run}-{bundle.digest[:6]}",
        checksums=bundle.checksums,
        run=snapshot.run,
        fingerprint=snapshot.fingerprint,
        job=snapshot.job_key,
        code=snapshot.code,
        spec=snapshot.spec.without_ids().model_dump(mode="json"),
        files=[*_input_files(run, snapshot), *snapshot.all_files[len(snapshot.files) :]],
        parent=snapshot.live_version,
        warm_started=training.warm_started,
        metrics={column: target.metrics for column, target in evaluation.targets.items()},
    )


def _record_training_users(
    run: Run, snapshot: Snapshot, registry: Registry, version: Version
) -> None:
    """Records nothing if some of the users are not known. `forget` then assumes the worst."""
    splits = run.last_output(SplitsOutput)
    groups = [splits.load_training_users(run.store) if splits else None]
    if version.warm_started and version.parent:
        parent = registry.readable_version(version.parent)
        groups.append(load_training_users(run.store, parent) if parent else None)
    known_groups = [group for group in groups if group is not None]
    if len(known_groups) == len(groups) and not snapshot.resume:
        write_training_users(run.store, version, np.concatenate(known_groups))


def _input_files(run: Run, snapshot: Snapshot) -> list[SourceFile]:
    splits = run.last_output(SplitsOutput)
    if splits and splits.summary.paths_hold_ids:
        return without_names(snapshot.files)
    return snapshot.files
