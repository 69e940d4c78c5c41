"""Looks for trained weights before importing torch, which alone takes seconds."""

from ...core.features import Layout
from ...core.outputs import Draft, Output
from ...core.progress import emit
from ...core.runs import Step
from ...core.splits import Splits
from ...core.stats import Stats


def train(step: Step, splits: Output, stats: Output, gpus: int) -> Output:
    spec = step.spec

    def make(draft: Draft) -> None:
        from .training import train_model

        columns = step.store.load(stats.path("stats.json"), Stats).columns
        for name in (target.column for target in spec.targets):
            if missing := columns[name].missing:
                draft.warnings.append(f"{name}: {missing:,} train rows have no label.")
        layout = step.store.load(stats.path("features.json"), Layout)
        train_model(step, Splits(step.store, splits), layout, gpus, draft)

    settings = spec.train.model_dump(exclude={"checkpoint_seconds"})
    depends_on = [stats.digest, spec.window, spec.model, spec.targets, step.snapshot.plugins]
    output = step.produce([*depends_on, step.snapshot.resume, settings], make)
    summary = output.summary | {"name": output.summary["model"]["name"]}
    emit("note", "{name} on {device}: kept epoch {best_epoch} of {epochs}".format_map(summary))
    return output


def viewer(step: Step, output: Output) -> dict[str, object]:
    """What makes the Kubeflow UI offer TensorBoard."""
    source = step.store.uri(f"{output.summary['checkpoints']}/tensorboard")
    return {"outputs": [{"type": "tensorboard", "source": source}]}
