"""After training, validation users choose how a ranking weighs its learned and counted terms."""

from collections.abc import Callable, Sequence

from torch import Tensor

from ..nn.item_ranker import ItemRanker
from ..nn.loss import Loss
from ..nn.predictor import Predictor
from ..progress import emit
from .batches import BatchStream
from .dataset import Dataset
from .member import Member
from .validation import validate

#: Each starts with the value that training used. A learned weight of 0 leaves the simple rules.
_LEARNED_WEIGHTS = (1.0, 0.5, 0.0)
_ATTENTION_WEIGHTS = (0.5, 0.0, 1.0)
_FOLLOWER_WEIGHTS = (0.0, 0.5, 1.0)
_SHARPNESSES = (1.0, 0.85, 0.7, 0.55)


def weigh_item_terms(predictor: Predictor, dataset: Dataset, member: Member) -> None:
    """Sets each ranker's weights, one after another."""
    spec, device = member.spec, predictor.prior.device
    loader = dataset.loader(member.fold, predictor.schema, spec)
    examples = BatchStream(loader, spec, device).validation_examples()
    loss = Loss(spec, predictor.schema).to(device)

    def measure() -> dict[str, float]:
        return validate(predictor.eval(), loss, examples, spec.train.val_seed)

    metrics = measure()
    for key, ranker in predictor.rankers.items():
        assert isinstance(ranker, ItemRanker)
        ndcg = f"{predictor.schema.targets[int(key)].name}/ndcg"
        if not (rules := ranker.rules) or ndcg not in metrics:
            continue
        if ranker.attention:
            metrics = _choose(ranker.attention.weight, _ATTENTION_WEIGHTS, measure, metrics, ndcg)
        if rules.has_followers:
            metrics = _choose(rules.follower_weight, _FOLLOWER_WEIGHTS, measure, metrics, ndcg)
        metrics = _choose(rules.learned_weight, _LEARNED_WEIGHTS, measure, metrics, ndcg)
        if not rules.learned_weight:
            emit("note", "on the validation users, training did not improve on the simple rules")
        if rules.follower_weight:  # they repeat some of what was learned, which is overconfident
            metrics = _choose(rules.sharpness, _SHARPNESSES, measure, metrics, "loss")


def _choose(
    weight: Tensor,
    values: Sequence[float],
    measure: Callable[[], dict[str, float]],
    metrics: dict[str, float],
    name: str,
) -> dict[str, float]:
    """Sets the weight to its best value, and returns the metrics there. The first is known."""
    by_value = {values[0]: metrics}
    for value in values[1:]:
        weight.fill_(value)
        by_value[value] = measure()
    pick = min if name == "loss" else max
    best = pick(by_value, key=lambda value: by_value[value][name])
    weight.fill_(best)
    return by_value[best]
