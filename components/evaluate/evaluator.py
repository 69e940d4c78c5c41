"""Computes the candidate's metrics on test users, whom no version of the model has trained on."""

import math

import numpy as np

from ...core.bundles.bundle import Bundle
from ...core.errors import InputError
from ...core.evaluation.results import TargetEvaluation
from ...core.features.schema import FittedTarget
from ...core.models.predictor import Predictor
from ...core.outputs.split_reader import Splits
from ...core.outputs.splits import FUTURE
from ...core.spec import Spec
from .evidence import gather_evidence
from .live_model import Incomparable
from .predictions import SplitPredictions, TargetPredictions
from .spool import Spool
from .target_metrics import compute_scores, evaluate_target
from .versions import VersionScorer

_EARLIER_VERSIONS_PER_TARGET = 2  # each one takes about as long to score as the candidate
_SHARE_OF_CUTOFFS_JUDGED = 0.25


def score_targets(
    splits: Splits, spec: Spec, predictor: Predictor, versions: dict[str, Bundle]
) -> tuple[dict[str, TargetEvaluation], str, tuple[str, ...]]:
    """Returns each target's metrics, the reason if the live model cannot be scored, and warnings.

    `versions` has the live model under `live`, if there is one, and then earlier versions, the best
    first. Only the first few of those that can be scored are used.
    """
    with Spool() as test_spool, Spool() as future_spool:
        test = SplitPredictions(splits, "test", spec, predictor, test_spool)
        scorer = VersionScorer(splits, spec, test)
        incomparable = _add_versions(scorer, spec, versions)
        future = None
        if splits.files(FUTURE):  # without the versions, which may have trained on these very rows
            future = SplitPredictions(splits, FUTURE, spec, predictor, future_spool)
        targets = {
            target.column: _evaluate_target(spec, target, test, future)
            for target in predictor.schema.targets
        }
    return targets, incomparable, tuple(scorer.warnings)


def _add_versions(scorer: VersionScorer, spec: Spec, versions: dict[str, Bundle]) -> str:
    """Scores the first few versions that can be scored. Returns why not, if the live one cannot."""
    remaining = 1 + _EARLIER_VERSIONS_PER_TARGET * len(spec.targets)
    for model, bundle in versions.items():
        try:
            _require_same_user_column(bundle, spec)
            scorer.score(model, bundle)
        except Incomparable as cause:
            if model == "live":
                return str(cause)
            continue
        remaining -= 1
        if not remaining:
            break
    return ""


def _evaluate_target(
    spec: Spec, target: FittedTarget, test: SplitPredictions, future: SplitPredictions | None
) -> TargetEvaluation:
    predictions = test.for_target(target.column)
    if not len(predictions.y_true):
        raise InputError(f"No test user has a value for {target.column!r}. Add labelled users.")
    all_cutoffs = predictions
    if spec.cutoffs:
        predictions = _at_newest_cutoffs(predictions, spec.cutoffs.newest)
    evaluation = evaluate_target(
        target, predictions, future.for_target(target.column) if future else None
    )
    if predictions.cutoffs is not None:
        evaluation.cutoffs = np.unique(predictions.cutoffs).tolist()
        if predictions is not all_cutoffs:
            scores = compute_scores(target.task, all_cutoffs, all_cutoffs.row_weights())
            evaluation.views["all_cutoffs"] = scores
    baselines = list(evaluation.gate_scores.relative_loss)
    evaluation.evidence = gather_evidence(target, predictions, baselines)
    return evaluation


def _at_newest_cutoffs(predictions: TargetPredictions, count: int | None) -> TargetPredictions:
    """A model is used after the newest cut-off, so how it did long ago says little."""
    assert predictions.cutoffs is not None
    if count is None and predictions.in_holdout.any():
        return predictions.filter(predictions.in_holdout)
    cutoffs = np.unique(predictions.cutoffs)
    newest = cutoffs[-(count or math.ceil(len(cutoffs) * _SHARE_OF_CUTOFFS_JUDGED)) :]
    return predictions.filter(predictions.cutoffs >= newest[0])


def _require_same_user_column(live: Bundle, spec: Spec) -> None:
    live_user_column = live.spec().data.user
    if live_user_column != spec.data.user:
        raise Incomparable(
            f"it was split by {live_user_column!r}, so it may have seen these test users"
        )
