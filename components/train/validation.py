"""How the model does on validation users."""

import math

import numpy as np
import torch

from ...core.errors import InputError, did_you_mean
from ...core.evaluation.metrics import metric_function, point_estimates
from ...core.evaluation.weighting import RowWeights
from ...core.models.examples import Examples
from ...core.models.predictor import Predictor
from ...core.spec import Spec
from ...core.spec.evaluation import LOWER_IS_BETTER, METRICS, metric_names
from .loss import Loss
from .precision import allow_tf32


class Monitor:
    """The one number that decides the best epoch."""

    def __init__(self, spec: Spec) -> None:
        names = metric_names(spec.tasks).items()
        known = {name: "/".join(of) for name, of in names if of[1] != "user_auc"} | {"loss": "loss"}
        wanted = spec.train.monitor
        if wanted not in known:
            raise InputError(
                f"train.monitor: there is no {wanted!r}. {did_you_mean(wanted, known)}"
            )
        self.name = known[wanted]
        self._sign = 1 if self.name.rpartition("/")[2] in LOWER_IS_BETTER else -1

    def monitor_value(self, measured: dict[str, float]) -> float:
        if self.name not in measured:
            raise InputError(
                f"{self.name} is undefined on the validation users, who may have only one class. "
                "Set train.monitor: loss."
            )
        return self._sign * measured[self.name]


@torch.no_grad()
def validate(predictor: Predictor, loss: Loss, examples: Examples, seed: int) -> dict[str, float]:
    """The loss, and each metric that is defined as `target/metric`."""
    allow_tf32(False)  # as the exported model computes
    schema, device = predictor.schema, examples.labels.device
    total, labels, outputs = torch.zeros((), device=device), [], []
    last = (slice(None), -1) if predictor.shape.every_step else ...
    # Forked, so that a model that draws random numbers here leaves training's own alone.
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        for batch in examples.batches(schema.scoring_batch_size, examples.indices):
            scores = predictor.scores(batch.inputs)
            total += loss([predictor.average_members(score) for score in scores], batch) * len(
                batch.labels
            )
            labels.append(batch.labels[last].clone())
            outputs.append([output[last].clone() for output in predictor.to_predictions(scores)])
    measured = {"loss": total.item() / examples.count}
    truths = torch.cat(labels).cpu().double().numpy()
    for index, target in enumerate(schema.targets):
        known = ~np.isnan(truths[:, index])
        y_true = truths[known, index]
        if target.task == "regression":
            y_true = y_true * target.std + target.constant[0]
        predicted = torch.cat([output[index] for output in outputs]).cpu().numpy()[known]
        if len(y_true) and math.isfinite(measured["loss"]):
            rows = RowWeights.plain(len(y_true))
            for name, value in point_estimates(
                metric_function(target.task, y_true, predicted, rows), rows
            ).items():
                if name in METRICS[target.task] and name != "user_auc":  # users are not kept here
                    measured[f"{target.column}/{name}"] = value
    return measured
