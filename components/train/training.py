"""From the splits to stored weights, by way of any checkpoint that there is."""

import hashlib

import torch

from ...core.documents import fingerprint
from ...core.errors import InputError
from ...core.features import Layout
from ...core.models.defaults import with_defaults
from ...core.outputs import Draft
from ...core.predictor import WEIGHTS, Predictor
from ...core.progress import emit
from ...core.runs import Step
from ...core.splits import Splits
from .boards import EVENTS_FILE, event_file
from .checkpoints import Checkpoint, Checkpoints, Header, read_named
from .device import choose_device, prepare_process
from .feed import Feed, Position
from .learner import Learner, section
from .loop import Trainer
from .loss import Loss
from .progress import Progress
from .validation import Monitor


def train_model(step: Step, splits: Splits, layout: Layout, gpus: int, draft: Draft) -> None:
    spec, settings = step.spec, step.spec.train
    device, monitor = choose_device(settings.device, gpus), Monitor(spec)
    prepare_process()
    torch.manual_seed(settings.seed)
    checkpoints = Checkpoints(step, draft.key)
    header = Header(
        run=step.snapshot.run,
        fits=fingerprint(spec.name, spec.model, layout),
        model=with_defaults(spec.model, layout, on_gpu=device.type == "cuda"),
        optimizer=settings.optimizer,
        monitor=monitor.name,
        key=fingerprint(splits.output.digest, settings.batch_size, settings.memory, device.type),
        progress=Progress(),
    )
    start = checkpoints.interrupted()
    if start is None and step.snapshot.resume:
        start = read_named(step.snapshot.resume)
        # It may have stopped for want of progress, and deserves another try.
        start.header.progress.patient_from = len(start.header.progress.epochs)
    if start:
        _continue_from(start, header)
    predictor = Predictor(header.model, layout)
    best_weights = section(start.tensors, "best") if start else {}
    board = f"{checkpoints.folder}/tensorboard"

    if settings.epochs != 0:
        feed = Feed(splits, layout, spec, device)
        settings = settings.model_copy(update={"epochs": feed.epochs})
        learner = Learner(
            predictor.to(device), Loss(spec.targets).to(device), settings, feed.batch_size
        )
        if start:
            learner.restore(
                start.tensors, same_optimizer=start.header.optimizer == header.optimizer
            )
        trainer = Trainer(
            learner,
            feed,
            monitor,
            checkpoints,
            settings,
            header,
            lambda epochs: step.store.write(f"{board}/{EVENTS_FILE}", event_file(epochs)),
            best_weights,
        )
        steps_before = header.progress.step
        trainer.fit()
        best_weights = trainer.best_weights
        examples = (header.progress.step - steps_before) * feed.batch_size
        draft.summary = {
            "precision": str(learner.precision).removeprefix("torch."),
            "streamed": feed.is_streamed,
            "batch_size": feed.batch_size,
            "examples_per_second": examples and round(examples / trainer.seconds),
        }
    if not best_weights:
        raise InputError("That checkpoint is from before the first validation. Train on from it.")

    predictor.load_state_dict(best_weights)
    weights = predictor.to_bytes()
    draft.write(WEIGHTS, weights)
    draft.content = hashlib.sha256(weights).hexdigest()
    step.store.write(f"{board}/{EVENTS_FILE}", event_file(header.progress.epochs))
    draft.summary |= {
        "device": device.type,
        "model": header.model.model_dump(exclude_defaults=True),
        "epochs": len(header.progress.epochs),
        "best_epoch": header.progress.best()[0].number,
        "history": [epoch.model_dump() for epoch in header.progress.epochs],
        "checkpoints": checkpoints.folder,
    }


def _continue_from(start: Checkpoint, header: Header) -> None:
    if start.header.fits != header.fits:
        raise InputError(
            "train.resume: that checkpoint is of another name, model, data or features. Resume "
            "with the spec and data that made it; only `train` settings may differ."
        )
    if start.header.monitor != header.monitor:
        raise InputError(
            f"train.resume: that checkpoint needs train.monitor: {start.header.monitor}."
        )
    header.model, header.progress = start.header.model, start.header.progress
    if start.header.key != header.key:  # its place in the stream means nothing here
        header.progress.position = Position(sweep=header.progress.position.sweep + 1)
    emit("note", f"resumed at step {header.progress.step:,}")
