"""Judges the candidate on test users, whom no version of this model has trained on."""

from ...core.errors import InputError
from ...core.evaluation.results import Evaluation, TargetEvaluation
from ...core.features.splits import FUTURE, Splits
from ...core.models.predictor import Predictor
from ...core.registry.versions import Registry
from ...core.runs.outputs import Draft, Output
from ...core.runs.step import Step
from ...core.serving.bundle import Bundle
from ...core.spec import Spec
from .gate import FEW_USERS, decide
from .measuring import measure
from .predictions import score_split
from .rival import Incomparable, check_comparable


def judge(step: Step, splits: Splits, model: Output, draft: Draft) -> Evaluation:
    spec, rival = step.spec, step.snapshot.rival
    live = Registry(step.store, spec.name).bundle(rival) if rival else None
    if (
        spec.split.holdout
        and live
        and model.summary["warm_started"]
        and not live.spec().split.holdout
    ):
        draft.warnings.append(
            "The model was warm-started from one without split.holdout, which may have seen the "
            "known users' later rows. Their scores may flatter."
        )
    targets, incomparable = score_targets(
        splits, spec, Predictor.load(step.store, model.folder), live
    )
    return conclude(step, targets, incomparable, draft)


def score_targets(
    splits: Splits, spec: Spec, predictor: Predictor, live: Bundle | None
) -> tuple[dict[str, TargetEvaluation], str]:
    """With the reason, if the live model cannot be scored."""
    try:
        if live and (user := live.spec().data.user) != spec.data.user:
            raise Incomparable(f"it was split by {user!r}, so it may have seen these test users")
        if live:
            check_comparable(live.layout, predictor.layout, splits.columns())
        incomparable, scored = "", score_split(splits, "test", spec, predictor, live)
    except Incomparable as cause:
        incomparable, scored = str(cause), score_split(splits, "test", spec, predictor, None)
    # Without the live model, which may have trained on these very rows.
    future = score_split(splits, FUTURE, spec, predictor, None) if splits.files(FUTURE) else {}
    targets = {}
    for target in predictor.layout.targets:
        column = target.column
        if not len(scored[column].truth):
            raise InputError(f"No test user has a value for {column!r}. Add labelled users.")
        targets[column] = measure(target, scored.pop(column), future.get(column))
    return targets, incomparable


def conclude(
    step: Step, targets: dict[str, TargetEvaluation], incomparable: str, draft: Draft
) -> Evaluation:
    for column, found in targets.items():
        warnings = [f"{name} is left out: {why}." for name, why in found.undefined.items()]
        if found.unlabelled_rows:
            warnings.append(f"{found.unlabelled_rows:,} test rows have no label and are left out.")
        if found.users < FEW_USERS:
            warnings.append(f"with only {found.users} test user(s), the intervals are too narrow.")
        draft.warnings += [f"{column}: {warning}" for warning in warnings]
    verdict = decide(targets, step.spec.gate, incomparable)
    return Evaluation(targets=targets, verdict=verdict, rival=step.snapshot.rival)
