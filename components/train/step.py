"""Looks for trained weights before importing torch, which alone takes seconds."""

from ...core.outputs import Draft, Output
from ...core.progress import emit
from ...core.runs import Step


def train(step: Step, splits: Output, stats: Output, gpus: int) -> Output:
    def make(draft: Draft) -> None:
        from .training import train_model

        train_model(step, splits, stats, gpus, draft)

    output = step.produce([stats.digest, step.spec.window, step.spec.model, step.spec.train], make)
    emit("note", "kept epoch {best_epoch} of {epochs}, on {device}".format_map(output.summary))
    return output
