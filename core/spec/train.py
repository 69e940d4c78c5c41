"""The `train` section."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from .federated import Federated
from .section import Bytes, Section


class Train(Section):
    epochs: NonNegativeInt | None = Field(
        None,
        description="The most epochs. By default 100; on a CPU as few as 20, to see about "
        "6 million examples. 0 exports `resume` as it is.",
    )
    steps_per_epoch: PositiveInt | None = Field(
        None, description="By default a pass over the data, or 2,000 steps if that is shorter."
    )
    batch_size: PositiveInt | None = Field(
        None,
        description="Over all processes. By default 64 to 1024, growing with the data.",
    )
    optimizer: Literal["adamw", "adam", "sgd"] = Field("adamw", description="SGD has momentum 0.9.")
    learning_rate: PositiveFloat = Field(0.004, description="The rate after warm-up.")
    weight_decay: float | None = Field(
        None,
        ge=0,
        description="By default up to 0.1 in AdamW, less on large data. L2 in the others.",
    )
    warmup_steps: NonNegativeInt = Field(20, description="The rate rises evenly over these.")
    schedule: Literal["constant", "cosine", "exponential"] = Field(
        "constant", description="The rate after warm-up. Cosine reaches zero at `epochs`."
    )
    decay: float = Field(0.9, gt=0, le=1, description="The exponential schedule's factor an epoch.")
    clip_norm: PositiveFloat | None = Field(None, description="The largest norm of a gradient.")
    average: bool = Field(True, description="Validate and export a running average of the weights.")

    monitor: str = Field(
        "loss",
        description="What decides the best epoch: `loss`, a metric such as `roc_auc`, or "
        "`TARGET/METRIC`.",
    )
    patience: PositiveInt = Field(5, description="Stop after this many epochs without progress.")
    tolerance: float = Field(0.0, ge=0, description="A smaller improvement is not progress.")
    val_rows: PositiveInt = Field(200_000, description="The most examples used to validate.")
    seed: int = Field(0, ge=0, lt=2**63, description="Seeds the weights, the order and dropout.")
    val_seed: int = Field(0, ge=0, lt=2**63, description="Seeds validation and its sample.")

    keep_best: PositiveInt = Field(1, description="How many of the best epochs keep a checkpoint.")
    checkpoint_seconds: float = Field(60, ge=0, description="The time between checkpoints.")
    resume: str | None = Field(
        None, description="A checkpoint's path, or a run's id for its latest. Retries need none."
    )

    warm_start: Literal["auto"] | bool = Field(
        "auto",
        description="Start from the live model's weights: `true`, `false`, or when the training "
        "rows are not the ones that it had.",
    )

    device: Literal["auto", "cpu", "cuda"] = Field(
        "auto",
        description="`auto` takes a GPU if one is visible, and insists if one was requested.",
    )
    precision: Literal["auto", "fp32", "bf16", "fp16"] = Field(
        "auto",
        description="The precision of training steps. On a GPU, `auto` is fp32 with TF32 for "
        "built-in models, and bf16 or fp16 for your own. Validation and export are always fp32, "
        "without TF32.",
    )
    processes: PositiveInt | None = Field(
        None,
        description="Data-parallel processes on a node, each with a GPU if there are GPUs. By "
        "default one, or one for each GPU that `cluster.gpus` requests.",
    )
    compile: bool = Field(
        False,
        description="Use `torch.compile`, which needs a C++ compiler, and on a GPU a C one too.",
    )
    memory: Bytes = Field("1.5Gi", description="For training data. Larger data is streamed.")
    federated: Federated | None = Field(None, description="Train in rounds, on clients' own rows.")

    @model_validator(mode="after")
    def _has_something_to_export(self) -> Self:
        if self.epochs == 0 and not self.resume:
            raise ValueError("epochs should be greater than 0, unless `resume` names a checkpoint.")
        if self.federated and (self.epochs or self.steps_per_epoch or (self.processes or 1) > 1):
            raise ValueError(
                "federated training counts `rounds` and `local_epochs`, in one process. Remove "
                "`epochs`, `steps_per_epoch` and `processes`."
            )
        return self
