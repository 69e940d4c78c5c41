"""The training loop."""

import copy
import math

import torch

from ...core.errors import InputError
from ...core.examples import Examples, rows_at_once
from ...core.predictor import Predictor
from ...core.progress import Bar
from ...core.spec.schema import Train
from .loss import loss_sums, mean_loss


def fit(
    predictor: Predictor, train: Examples, val: Examples, settings: Train
) -> list[dict[str, float]]:
    """Leaves the predictor with its best weights, and returns each epoch's losses."""
    targets = predictor.layout.targets
    batch_size = settings.batch_size or min(max(len(train) // 100, 32), 1024)
    optimiser = torch.optim.AdamW(
        predictor.parameters(),
        settings.learning_rate,
        weight_decay=settings.weight_decay,
        fused=True,
    )
    shuffle = torch.Generator().manual_seed(settings.seed)
    bar = Bar(settings.epochs * len(train), "epoch 1")
    history: list[dict[str, float]] = []
    best_loss, best_epoch, best_weights = math.inf, 0, {}

    for epoch in range(1, settings.epochs + 1):
        predictor.train()
        total = train.labels.new_zeros(len(targets), 2)
        for inputs, labels in train.batches(
            batch_size, torch.randperm(len(train), generator=shuffle)
        ):
            sums = loss_sums(targets, predictor.scores(inputs), labels)
            optimiser.zero_grad()
            mean_loss(sums).backward()
            optimiser.step()
            total += sums.detach()
            bar.advance(len(labels))

        train_loss, val_loss = mean_loss(total).item(), _validate(predictor, val)
        if not math.isfinite(train_loss + val_loss):
            raise InputError(
                f"The loss diverged in epoch {epoch}. Lower train.learning_rate, now "
                f"{settings.learning_rate:g}."
            )
        history.append({"epoch": epoch, "train_loss": train_loss, "val_loss": val_loss})
        bar.text = f"epoch {epoch + 1}, validation loss {val_loss:.4f}"
        if val_loss < best_loss:
            best_loss, best_epoch = val_loss, epoch
            best_weights = copy.deepcopy(predictor.state_dict())
        elif epoch - best_epoch >= settings.patience:
            break

    predictor.load_state_dict(best_weights)
    return history


@torch.no_grad()
def _validate(predictor: Predictor, val: Examples) -> float:
    predictor.eval()
    targets = predictor.layout.targets
    sums = [
        loss_sums(targets, predictor.scores(x), labels)
        for x, labels in val.batches(rows_at_once(val.windows))
    ]
    return mean_loss(torch.stack(sums).sum(0)).item()
