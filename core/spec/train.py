"""The `train` section configures training."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from .federated import Federated
from .section import Bytes, Section

LEARNING_RATE = 0.004
#: A user's examples at all cut-offs are much alike. At the usual rate a model memorises them, and
#: differs so much from last week's by chance that the gate cannot tell whether it is as good.
LEARNING_RATE_WITH_CUTOFFS = 0.001


class Train(Section):
    """These settings control the optimizer, early stopping, checkpoints and the device."""

    epochs: NonNegativeInt | None = Field(
        None,
        description="The maximum number of epochs. The default is 100, or enough for 500 steps; "
        "on large data it is lowered to as few as 20, so that training sees about 6 million "
        "examples. With 0, the `resume` checkpoint is exported without training.",
    )
    steps_per_epoch: PositiveInt | None = Field(
        None,
        description="The number of optimizer steps in an epoch. By default, an epoch is one pass "
        "over the data, or 2,000 steps if that is shorter. With `cutoffs` and without `epochs`, it "
        "has at most four examples for each user.",
    )
    batch_size: PositiveInt | None = Field(
        None,
        description="The number of examples in a batch, summed over all processes. The default "
        "is about twice the square root of the number of examples, or half of that root for "
        "windows and for short tables with over 128 numeric features, from 64 to 1024.",
    )
    optimizer: Literal["adamw", "adam", "sgd"] = Field(
        "adamw", description="The optimizer to train with. SGD uses a momentum of 0.9."
    )
    learning_rate: PositiveFloat = Field(
        LEARNING_RATE,
        description="The learning rate at the end of the warm-up. With `cutoffs`, the default is "
        f"{LEARNING_RATE_WITH_CUTOFFS}.",
    )
    weight_decay: float | None = Field(
        None,
        ge=0,
        description="The optimizer's weight decay, which is an L2 penalty in Adam and SGD. The "
        "default is 0 for those two. For AdamW it is 0.1, and less on large data.",
    )
    warmup_steps: NonNegativeInt | None = Field(
        None,
        description="The number of steps over which the learning rate rises linearly at the start. "
        "The default is 20, or 5 epochs if that is shorter.",
    )
    schedule: Literal["constant", "cosine", "exponential"] = Field(
        "constant",
        description="How the learning rate changes after the warm-up. The cosine schedule reaches "
        "zero after `epochs` epochs.",
    )
    decay: float = Field(
        0.9,
        gt=0,
        le=1,
        description="The factor by which the exponential schedule multiplies the learning rate in "
        "each epoch.",
    )
    clip_norm: PositiveFloat | None = Field(
        None, description="Clip gradients to this norm. By default they are not clipped."
    )
    average: bool | None = Field(
        None,
        description="Whether to validate and export a running average of the weights, instead of "
        "the latest weights. The default is true. Federated training has no such average.",
    )

    monitor: str | None = Field(
        None,
        description="The validation metric for early stopping and for choosing the best epoch: "
        "`loss`, a metric such as `roc_auc`, or `TARGET/METRIC`. The default is `loss`, or `ndcg` "
        "if the only target is a list of items.",
    )
    patience: PositiveInt | None = Field(
        None,
        description="Stop early after this many epochs, past the warm-up, in which the monitored "
        "metric does not improve. The default is 2, or enough epochs for 100 steps, or 5 in "
        "federated training. If neither this nor `tolerance` is set, the loss must fall by 0.1% "
        "to count as improved.",
    )
    tolerance: float = Field(
        0.0,
        ge=0,
        description="Early stopping counts a change in the monitored metric as an improvement "
        "only if it is larger than this.",
    )
    val_rows: PositiveInt = Field(
        200_000, description="The maximum number of examples to validate on."
    )
    seed: int = Field(
        0,
        ge=0,
        lt=2**63,
        description="The random seed for the initial weights, the order of examples and dropout.",
    )
    val_seed: int = Field(
        0,
        ge=0,
        lt=2**63,
        description="The random seed for validation, and for sampling the validation examples.",
    )

    keep_best: PositiveInt = Field(
        1, description="The number of best epochs whose checkpoints are kept."
    )
    checkpoint_seconds: float = Field(
        60, ge=0, description="The number of seconds between checkpoints."
    )
    resume: str | None = Field(
        None,
        description="The checkpoint to resume from: its path, or a run id for that run's latest "
        "checkpoint. A retried step resumes without this setting.",
    )

    warm_start: Literal["auto"] | bool = Field(
        "auto",
        description="Whether to start from the live model's weights: `true`, `false` or `auto`. "
        "With `auto`, it does when the training rows have changed, unless there are `cutoffs` or "
        "under 1,000 rows. On small or drifted data, and if the warm start gains nothing, a "
        "second model is trained from scratch, and the better is kept.",
    )

    device: Literal["auto", "cpu", "cuda"] = Field(
        "auto",
        description="The device to train on. `auto` uses a GPU if one is visible, and fails if "
        "one was requested but is not visible.",
    )
    precision: Literal["auto", "fp32", "bf16", "fp16"] = Field(
        "auto",
        description="The precision of training steps. On a GPU, `auto` is fp32 with TF32 for "
        "built-in models, and bf16 or fp16 for your own. On a CPU it is fp32, or bf16 where that "
        "is faster. Validation and export are always fp32, without TF32.",
    )
    processes: PositiveInt | None = Field(
        None,
        description="The number of data-parallel processes on each node. If there are GPUs, each "
        "process uses one. The default is one process, or one for each GPU that "
        "`cluster.gpus` requests.",
    )
    compile: bool = Field(
        False,
        description="Whether to use `torch.compile`. It needs a C++ compiler, and on a GPU also a "
        "C compiler.",
    )
    cuda_graph: bool = Field(
        False,
        description="Whether to capture a built-in model's training step as a CUDA graph, and to "
        "train the folds of one pod side by side. It needs a GPU, and has not yet run on one.",
    )
    memory: Bytes = Field(
        "1.5Gi",
        description="The memory budget for training data. Data that does not fit is streamed.",
    )
    federated: Federated | None = Field(
        None, description="Train in federated rounds, in which each client uses only its own rows."
    )

    @property
    def trains_centrally(self) -> bool:
        """Is false for federated training, and when a checkpoint is only exported."""
        return not self.federated and self.epochs != 0

    def with_defaults_for_cutoffs(self) -> Self:
        if "learning_rate" in self.model_fields_set:
            return self
        values = dict(self) | {"learning_rate": LEARNING_RATE_WITH_CUTOFFS}
        return self.model_construct(self.model_fields_set, **values)

    @model_validator(mode="after")
    def _check_length_of_training(self) -> Self:
        if self.epochs == 0 and not self.resume:
            raise ValueError("epochs should be greater than 0, unless `resume` names a checkpoint.")
        is_data_parallel = self.processes is not None and self.processes > 1
        if self.federated and (self.epochs or self.steps_per_epoch or is_data_parallel):
            raise ValueError(
                "federated training runs in one process, and its length is set by `rounds` and "
                "`local_epochs`. Remove `epochs`, `steps_per_epoch` and `processes`."
            )
        return self
