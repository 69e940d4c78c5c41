"""Judges the candidate on test users, whom no version of this model has trained on."""

from ...core.bundles.bundle import Bundle
from ...core.errors import InputError
from ...core.evaluation.results import Evaluation, TargetEvaluation
from ...core.models.predictor import Predictor
from ...core.outputs.splits import FUTURE, Splits
from ...core.outputs.step_output import PendingOutput, StepOutput
from ...core.registry.versions import Registry
from ...core.runs.step_context import StepContext
from ...core.spec import Spec
from .gate import FEW_USERS, apply_gate
from .live_model import Incomparable, check_comparable
from .predictions import predict_split
from .target_metrics import evaluate_target


def judge(
    step: StepContext, splits: Splits, model: StepOutput, pending: PendingOutput
) -> Evaluation:
    spec, live_version = step.spec, step.snapshot.live_version
    live = Registry(step.store, spec.name).bundle(live_version) if live_version else None
    if (
        spec.split.holdout
        and live
        and model.summary["warm_started"]
        and not live.spec().split.holdout
    ):
        pending.warnings.append(
            "The model was warm-started from one without split.holdout, which may have seen the "
            "known users' later rows. Their scores may flatter."
        )
    targets, incomparable = score_targets(
        splits, spec, Predictor.load(step.store, model.folder), live
    )
    return conclude(step, targets, incomparable, pending)


def score_targets(
    splits: Splits, spec: Spec, predictor: Predictor, live: Bundle | None
) -> tuple[dict[str, TargetEvaluation], str]:
    """With the reason, if the live model cannot be scored."""
    try:
        if live and (user := live.spec().data.user) != spec.data.user:
            raise Incomparable(f"it was split by {user!r}, so it may have seen these test users")
        if live:
            check_comparable(live.schema, predictor.schema, splits.columns())
        incomparable, scored = "", predict_split(splits, "test", spec, predictor, live)
    except Incomparable as cause:
        incomparable, scored = str(cause), predict_split(splits, "test", spec, predictor, None)
    # Without the live model, which may have trained on these very rows.
    future = predict_split(splits, FUTURE, spec, predictor, None) if splits.files(FUTURE) else {}
    targets = {}
    for target in predictor.schema.targets:
        column = target.column
        if not len(scored[column].y_true):
            raise InputError(f"No test user has a value for {column!r}. Add labelled users.")
        targets[column] = evaluate_target(target, scored.pop(column), future.get(column))
    return targets, incomparable


def conclude(
    step: StepContext,
    targets: dict[str, TargetEvaluation],
    incomparable: str,
    pending: PendingOutput,
) -> Evaluation:
    for column, found in targets.items():
        warnings = [f"{name} is left out: {why}." for name, why in found.undefined.items()]
        if found.unlabelled_rows:
            warnings.append(f"{found.unlabelled_rows:,} test rows have no label and are left out.")
        if found.users < FEW_USERS:
            warnings.append(f"with only {found.users} test user(s), the intervals are too narrow.")
        pending.warnings += [f"{column}: {warning}" for warning in warnings]
    verdict = apply_gate(targets, step.spec.gate, incomparable)
    return Evaluation(targets=targets, verdict=verdict, live_version=step.snapshot.live_version)
