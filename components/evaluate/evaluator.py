"""Computes the candidate's metrics on test users, whom no version of the model has trained on."""

from itertools import islice

from ...core.bundles.bundle import Bundle
from ...core.errors import InputError
from ...core.evaluation.results import TargetEvaluation
from ...core.models.predictor import Predictor
from ...core.outputs.split_reader import Splits
from ...core.outputs.splits import FUTURE
from ...core.spec import Spec
from .live_model import Incomparable, blame, check_comparable
from .predictions import TargetPredictions, predict_split
from .target_metrics import evaluate_target

_EARLIER_VERSIONS_PER_TARGET = 2  # each one takes about as long to score as the candidate


def score_targets(
    splits: Splits, spec: Spec, predictor: Predictor, versions: dict[str, Bundle]
) -> tuple[dict[str, TargetEvaluation], str]:
    """Returns each target's metrics, and the reason if the live model cannot be scored.

    `versions` has the live model under `live`, if there is one, and then earlier versions, the best
    first. Only the first few of those that can be scored are used.
    """
    test_predictions, incomparable = _predict_test_split(splits, spec, predictor, versions)
    future_predictions = {}
    if splits.files(FUTURE):  # without the live model, which may have trained on these very rows
        future_predictions = predict_split(splits, FUTURE, spec, predictor, {})
    targets = {}
    for target in predictor.schema.targets:
        predictions = test_predictions.pop(target.column)  # popped, to free its memory
        if not len(predictions.y_true):
            raise InputError(f"No test user has a value for {target.column!r}. Add labelled users.")
        future = future_predictions.get(target.column)
        targets[target.column] = evaluate_target(target, predictions, future)
    return targets, incomparable


def _predict_test_split(
    splits: Splits, spec: Spec, predictor: Predictor, versions: dict[str, Bundle]
) -> tuple[dict[str, TargetPredictions], str]:
    """Predicts with the candidate and the versions, and starts again without one that fails."""
    remaining = dict(versions)
    limit = 1 + _EARLIER_VERSIONS_PER_TARGET * len(spec.targets)
    while remaining:
        chosen = dict(islice(remaining.items(), limit))
        try:
            for model, bundle in chosen.items():
                with blame(model):
                    _require_same_user_column(bundle, spec)
                    check_comparable(bundle.schema, predictor.schema, splits.columns())
            return predict_split(splits, "test", spec, predictor, chosen), ""
        except Incomparable as cause:
            if cause.model == "live":
                return predict_split(splits, "test", spec, predictor, {}), str(cause)
            del remaining[cause.model]
    return predict_split(splits, "test", spec, predictor, {}), ""


def _require_same_user_column(live: Bundle, spec: Spec) -> None:
    live_user_column = live.spec().data.user
    if live_user_column != spec.data.user:
        raise Incomparable(
            f"it was split by {live_user_column!r}, so it may have seen these test users"
        )
