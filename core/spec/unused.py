"""Finds settings that have no effect beside the spec's other settings.

They get a warning rather than an error, because a spec that an earlier release ran must still run.
A setting counts as given if it differs from its default: a compiled spec spells out every key.
"""

from collections.abc import Iterator

from .schema import Spec
from .section import no_effect


def unused_settings(spec: Spec) -> list[str]:
    """Returns a warning for each setting that is given, and is not used."""
    return [*_unused_in_data(spec), *_unused_in_training(spec), *_unused_after_training(spec)]


def _unused_in_data(spec: Spec) -> Iterator[str]:
    if spec.code and not spec.classes():
        yield "code has no effect, because the spec names no class of your own."
    for key, table in spec.tables().items():
        if table.source and key not in spec.sources():
            yield f"{key}.source has no effect, because {key}.path is set."
    if spec.data.sequence and not spec.window:
        yield "data.sequence only keeps its column out of the features, because there is no window."
    if not spec.split.open_shares():
        reason = "split.users lists the users of every split"
        yield from no_effect(spec.split, "split", ["train", "val", "test", "seed"], reason)
    for index, target in enumerate(spec.targets):
        if not target.loss:
            reason = "the target has no `loss`"
            yield from no_effect(target, f"targets.{index}", ["loss_options"], reason)


def _unused_in_training(spec: Spec) -> Iterator[str]:
    train = spec.train
    embedding_keys = ["number_width", "peaks"]
    if spec.window:
        keys = ["bins", *embedding_keys] if spec.model.bins else embedding_keys
        yield from no_effect(spec.model, "model", keys, "the numbers in a window are not binned")
    elif spec.model.bins == 0:
        yield from no_effect(spec.model, "model", embedding_keys, "model.bins is 0")
    if train.schedule != "exponential":
        yield from no_effect(train, "train", ["decay"], "train.schedule is not exponential")
    if train.resume and train.warm_start is True:
        yield "train.warm_start has no effect, because training continues from train.resume."
    if train.federated:
        keys = [
            "average",
            "warmup_steps",
            "compile",
            "cuda_graph",
            "val_rows",
            "checkpoint_seconds",
        ]
        if train.precision != "fp32":  # which turns TF32 off for clients too
            keys.append("precision")
        yield from no_effect(train, "train", keys, "federated training does not use it")
        yield from train.federated.unused_settings()


def _unused_after_training(spec: Spec) -> Iterator[str]:
    for check in ("volume", "missing", "drift"):
        if getattr(spec.checks, check) == "off":
            yield from no_effect(spec.checks, "checks", [f"max_{check}"], f"checks.{check} is off")
    cluster = spec.cluster
    if not cluster.gpus:
        keys = ["gpu_resource", "node_selector", "tolerations"]
        yield from no_effect(cluster, "cluster", keys, "cluster.gpus is 0")
    if not spec.split.folds:
        yield from no_effect(cluster, "cluster", ["parallel_folds"], "split.folds is not set")
    if cluster.nodes == 1:
        yield from no_effect(cluster, "cluster", ["runtime"], "cluster.nodes is 1")
