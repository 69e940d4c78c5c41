"""Computes the candidate's metrics on test users, whom no version of the model has trained on."""

from ...core.bundles.bundle import Bundle
from ...core.errors import InputError
from ...core.evaluation.results import TargetEvaluation
from ...core.models.predictor import Predictor
from ...core.outputs.split_reader import Splits
from ...core.outputs.splits import FUTURE
from ...core.spec import Spec
from .live_model import Incomparable, check_comparable
from .predictions import predict_split
from .target_metrics import evaluate_target


def score_targets(
    splits: Splits, spec: Spec, predictor: Predictor, live: Bundle | None
) -> tuple[dict[str, TargetEvaluation], str]:
    """Returns each target's metrics, and the reason if the live model cannot be scored."""
    incomparable = ""
    try:
        if live:
            _require_same_user_column(live, spec)
            check_comparable(live.schema, predictor.schema, splits.columns())
        test_predictions = predict_split(splits, "test", spec, predictor, live)
    except Incomparable as cause:
        incomparable = str(cause)
        test_predictions = predict_split(splits, "test", spec, predictor, None)
    future_predictions = {}
    if splits.files(FUTURE):  # without the live model, which may have trained on these very rows
        future_predictions = predict_split(splits, FUTURE, spec, predictor, None)
    targets = {}
    for target in predictor.schema.targets:
        predictions = test_predictions.pop(target.column)  # popped, to free its memory
        if not len(predictions.y_true):
            raise InputError(f"No test user has a value for {target.column!r}. Add labelled users.")
        future = future_predictions.get(target.column)
        targets[target.column] = evaluate_target(target, predictions, future)
    return targets, incomparable


def _require_same_user_column(live: Bundle, spec: Spec) -> None:
    live_user_column = live.spec().data.user
    if live_user_column != spec.data.user:
        raise Incomparable(
            f"it was split by {live_user_column!r}, so it may have seen these test users"
        )
