"""From the splits to stored weights."""

import hashlib

import torch

from ...core.errors import InputError
from ...core.examples import Examples
from ...core.features import Layout
from ...core.outputs import Draft, Output
from ...core.parallel import cores
from ...core.predictor import WEIGHTS, Predictor
from ...core.runs import Step
from ...core.splits import Splits
from .device import choose_device
from .loop import fit


def train_model(step: Step, splits: Output, stats: Output, gpus: int, draft: Draft) -> None:
    settings = step.spec.train
    device = choose_device(settings.device, gpus)
    torch.set_num_threads(min(torch.get_num_threads(), cores()))
    torch.manual_seed(settings.seed)
    predictor = Predictor(step.spec, step.store.load(stats.path("features.json"), Layout))
    stride = step.spec.window.stride if step.spec.window else 1
    train, val = (
        _load(Splits(step.store, splits), split, predictor, stride, draft).to(device)
        for split in ("train", "val")
    )
    history = fit(predictor.to(device), train, val, settings)

    weights = predictor.to_bytes()
    draft.write(WEIGHTS, weights)
    draft.content = hashlib.sha256(weights).hexdigest()
    best = min(history, key=lambda epoch: epoch["val_loss"])
    draft.summary = {
        "device": device.type,
        "epochs": len(history),
        "best_epoch": best["epoch"],
        "history": history,
    }


def _load(splits: Splits, split: str, predictor: Predictor, stride: int, draft: Draft) -> Examples:
    tables = splits.tables(split, predictor.layout.columns)
    examples = Examples.join(Examples.encode(table, predictor, stride) for table in tables)
    if not len(examples):
        raise InputError(
            f"No {split} user has a label to learn from or stop on. Add labelled users."
        )
    if unlabelled := int(examples.labels.isnan().all(1).sum()):
        draft.warnings.append(f"{unlabelled:,} {split} rows have no usable label and are left out.")
    return examples
