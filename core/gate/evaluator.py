"""Computes the candidate's metrics on test users. No model is judged on a user that it has seen."""

from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from ..errors import InputError
from ..evaluation.newest import first_judged_cutoff
from ..evaluation.results import TargetEvaluation
from ..examples.kinds import example_kind
from ..inference.bundle import Bundle
from ..nn.fold_ensemble import FoldEnsemble
from ..nn.predictor import Predictor
from ..runs.outputs.model import TrainingSummary
from ..runs.outputs.split_reader import Splits
from ..runs.outputs.splits import FUTURE
from ..spec import Spec
from ..tasks import Task
from ..training.devices import allow_tf32
from .live_model import Incomparable, judged_periods
from .predictions import (
    SplitPredictions,
    TargetPredictions,
    add_version_comparisons,
    pool_folds,
    without_models,
)
from .spool import Spool
from .target_metrics import compute_scores, evaluate_target, gather_evidence
from .versions import VersionScorer

_EARLIER_VERSIONS_PER_TARGET = 2  # each one takes about as long to score as the candidate


class TrainedModel(NamedTuple):
    """The candidate, or one of its folds' models, with the splits that are its own."""

    splits: Splits
    predictor: Predictor


def trained_models(splits: Splits, candidate: Predictor | FoldEnsemble) -> list[TrainedModel]:
    if isinstance(candidate, Predictor):
        return [TrainedModel(splits, candidate)]
    pairs = zip(splits.output.summary.folds, candidate.members, strict=True)
    return [TrainedModel(splits.for_fold(fold), member) for fold, member in pairs]


def use_gpu_if_trained_on_one(models: list[TrainedModel], training: TrainingSummary) -> None:
    """Moves the models to the step's GPU. On a cluster, only the train step has one."""
    if training.device != "cuda" or not torch.cuda.is_available():
        return
    allow_tf32(False)  # the exported model computes without it
    for model in models:
        model.predictor.to("cuda")


def score_models(
    splits: Splits, spec: Spec, models: list[TrainedModel], versions: dict[str, Bundle]
) -> tuple[dict[str, TargetEvaluation], str, tuple[str, ...]]:
    """Returns each target's metrics, the reason if the live model cannot be scored, and warnings.

    `versions` has the live model under `live`, if there is one, and then earlier versions, the best
    first. Only the first few of those that can be scored are used.
    """
    live_had_one_split = "live" in versions and versions["live"].fold_rule is None
    if spec.split.folds and not live_had_one_split:
        # An earlier version with one split has too few unseen users to be told apart.
        versions = {name: bundle for name, bundle in versions.items() if bundle.fold_rule}
    with ExitStack() as spools:
        tests, incomparable, warnings = [], "", []
        for own_splits, predictor in models:
            if not own_splits.rows("test"):  # with very few users, a fold may get none
                continue
            spool = spools.enter_context(Spool())
            tests.append(SplitPredictions(own_splits, "test", spec, predictor, spool))
            scorer = VersionScorer(own_splits, spec, tests[-1])
            incomparable = incomparable or _add_versions(scorer, spec, versions)
            warnings = max(warnings, scorer.warnings, key=len)  # the folds' say much the same
        future = None
        if splits.files(FUTURE):  # without the versions, which may have trained on these very rows
            spool = spools.enter_context(Spool())
            future = SplitPredictions(splits, FUTURE, spec, models[0].predictor, spool)
        is_unseen = None
        if spec.split.folds and live_had_one_split and not incomparable:
            is_unseen = _is_in_test_split(splits, spec, tests)

        targets = {}
        live_periods = judged_periods(versions.get("live"), spec)
        user_counts = [len(test.user_ids) for test in tests]
        for target in models[0].predictor.schema.targets:
            pooled = pool_folds([test.for_target(target.name) for test in tests], user_counts)
            period = live_periods.get(target.name)
            live_start = period.start if period else None
            if is_unseen is None:
                targets[target.name] = _evaluate_target(spec, target, pooled, future, live_start)
                continue
            evaluation = _evaluate_target(
                spec, target, without_models(pooled, versions), None, live_start
            )
            unseen = pooled.filter(is_unseen[pooled.users])
            add_version_comparisons(
                evaluation, _evaluate_target(spec, target, unseen, None, live_start)
            )
            targets[target.name] = evaluation
    if is_unseen is not None:
        warnings.append(
            f"The live model was trained without folds, so it is compared only on its "
            f"{is_unseen.sum():,} test users. Once a model with folds is live, every user counts."
        )
    return targets, incomparable, tuple(warnings)


def _is_in_test_split(splits: Splits, spec: Spec, tests: list[SplitPredictions]) -> np.ndarray:
    """Says for each user of the folds whether a version with one split was kept from seeing it."""
    ids = pa.concat_arrays([test.user_ids for test in tests])
    return pc.is_in(ids, splits.user_ids("test", spec.data.user)).to_numpy(zero_copy_only=False)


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
    spec: Spec,
    target: Task,
    predictions: TargetPredictions,
    future: SplitPredictions | None,
    live_start: float | None,
) -> TargetEvaluation:
    if not len(predictions.y_true):
        raise InputError(f"No test user has a value for {target.name!r}. Add labelled users.")
    all_cutoffs = predictions
    kind = example_kind(spec)
    if not kind.one_per_row:
        predictions = _at_newest_cutoffs(
            predictions, kind.judged_times, kind.unfinished_span(target.column)
        )
    evaluation = evaluate_target(
        target, predictions, future.for_target(target.name) if future else None, live_start
    )
    if not kind.one_per_row and predictions.times is not None:
        evaluation.cutoffs = np.unique(predictions.times).tolist()
        if predictions is not all_cutoffs:
            scores = compute_scores(target, all_cutoffs, all_cutoffs.row_weights())
            evaluation.views["all_cutoffs"] = scores
    evaluation.evidence = gather_evidence(target, predictions)
    return evaluation


def _at_newest_cutoffs(
    predictions: TargetPredictions, count: int | None, unfinished: float
) -> TargetPredictions:
    assert predictions.times is not None
    if predictions.in_holdout.any():
        if count is None:
            return predictions.filter(predictions.in_holdout)
        unfinished = 0  # a held-out period ends with the last whole span
    first_cutoff = first_judged_cutoff(predictions.times, count, unfinished)
    return predictions.filter(predictions.times >= first_cutoff)


def _require_same_user_column(live: Bundle, spec: Spec) -> None:
    live_user_column = live.spec().data.user
    if live_user_column != spec.data.user:
        raise Incomparable(
            f"it was split by {live_user_column!r}, so it may have seen these test users"
        )
