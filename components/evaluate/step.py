"""Judges the candidate on test users, whom no version of this model has trained on."""

from ...core.evaluation import EVALUATION, Evaluation
from ...core.features import Layout
from ...core.outputs import Draft, Output
from ...core.registry import Registry
from ...core.runs import Step
from ...core.splits import Splits

_FEW_USERS = 10


def evaluate(step: Step, splits: Output, stats: Output, model: Output) -> Evaluation:
    output = step.produce(
        [model.digest, step.snapshot.rival, step.spec.gate],
        lambda draft: _evaluate(step, Splits(step.store, splits), stats, model, draft),
    )
    return step.store.load(output.path(EVALUATION), Evaluation)


def _evaluate(step: Step, splits: Splits, stats: Output, model: Output, draft: Draft) -> None:
    # These import torch, which a reused evaluation does not need.
    from ...core.predictor import WEIGHTS, Predictor
    from .gate import decide
    from .measuring import measure
    from .predictions import score_test_users, why_incomparable

    spec, rival = step.spec, step.snapshot.rival
    layout = step.store.load(stats.path("features.json"), Layout)
    predictor = Predictor.from_bytes(step.store.require(model.path(WEIGHTS)), layout)
    live = Registry(step.store, spec.name).bundle(rival) if rival else None
    incomparable = why_incomparable(live, layout, splits.columns()) if live else ""
    scored = score_test_users(splits, spec.data.user, predictor, None if incomparable else live)

    targets, comparisons = {}, []
    for target in layout.targets:
        found, compared = measure(target, scored[target.column])
        targets[target.column] = found
        comparisons += compared
        warnings = [f"{name} is left out: {why}." for name, why in found.undefined.items()]
        if found.unlabelled_rows:
            warnings.append(f"{found.unlabelled_rows:,} test rows have no label and are left out.")
        if found.users < _FEW_USERS:
            warnings.append(f"with only {found.users} test user(s), the intervals are too narrow.")
        draft.warnings += [f"{target.column}: {warning}" for warning in warnings]
    verdict = decide(comparisons, spec.gate, incomparable)
    draft.write(EVALUATION, Evaluation(targets=targets, verdict=verdict).to_bytes())
