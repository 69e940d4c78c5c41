"""Defines the `cluster` section, which configures the steps' pods. A local run ignores it."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ..errors import did_you_mean
from ..images import DEFAULT_IMAGE
from .durations import parse_duration, unit_of
from .pod_metadata import Annotations, Labels, ObjectName
from .section import Bytes, OneOrMore, Section, matching

Cores = Annotated[str, AfterValidator(matching(r"\d+(\.\d+)?|\d+m", "cores, such as 2 or 500m"))]
Name = Annotated[
    str, AfterValidator(matching(r"[a-z0-9]([-.a-z0-9]*[a-z0-9])?", "a Kubernetes name"))
]
Variable = Annotated[str, AfterValidator(matching(r"[A-Za-z_]\w*", "a variable's name"))]

CA_BUNDLE = "AWS_CA_BUNDLE"
# Taking a key only if the secret has it would need Kubeflow Pipelines 2.15.
_DEFAULT_SECRET_KEYS = [
    "AWS_ENDPOINT_URL",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_REGION",
]
_OTHER_STEPS = "default"
_LIMITED_STEPS = (
    "snapshot",
    "split-by-user",
    "compute-stats",
    "train",
    "evaluate",
    "export",
    "score",
)
_LONGEST_TIME_LIMIT = "365d"


def _as_time_limits(value: Any) -> dict[str, str]:
    """Returns the limit of each step that has one. A single limit is the default for all."""
    limits = value if isinstance(value, dict) else {_OTHER_STEPS: value}
    keys = (*_LIMITED_STEPS, _OTHER_STEPS)
    for step, limit in limits.items():
        if step not in keys:
            raise ValueError(f"there is no step {step!r}. {did_you_mean(str(step), keys)}")
        seconds = parse_duration(limit)
        if not unit_of(limit)[0]:
            raise ValueError(f"{limit!r} needs a unit, as in 90min or 2h.")
        if not 1 <= seconds <= parse_duration(_LONGEST_TIME_LIMIT):
            raise ValueError(f"{limit!r} should be between 1s and {_LONGEST_TIME_LIMIT}.")
    return limits


class Toleration(Section):
    key: str | None = Field(
        None, description="The key of the taint to tolerate. Leave it out to match any key."
    )
    operator: Literal["Equal", "Exists"] | None = Field(
        None,
        description="How the taint is matched. The default is `Equal` if `value` is set, and "
        "`Exists` otherwise.",
    )
    value: str | None = Field(None, description="The value that the taint must have.")
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = Field(
        None, description="The effect of the taint to tolerate. Leave it out to match any effect."
    )

    @model_validator(mode="after")
    def _value_can_be_compared(self) -> Self:
        if self.value and (self.operator == "Exists" or not self.key):
            raise ValueError("a toleration with a value needs a key and the operator Equal.")
        return self

    def for_pod(self) -> dict[str, Any]:
        """Returns the toleration as a pod's manifest spells it."""
        default_operator = "Equal" if self.value else "Exists"
        return {"operator": default_operator} | self.model_dump(exclude_none=True)


class Cluster(Section):
    image: str = Field(DEFAULT_IMAGE, description="The container image that the steps run in.")
    cpu_image: str | None = Field(
        None, description="A smaller image to use for every step except train."
    )
    image_pull_secrets: Annotated[list[ObjectName], OneOrMore] = Field(
        [], description="The Kubernetes secrets with which pods pull their images."
    )
    pod_labels: Labels = Field({}, description="Labels for the pods of all steps and their jobs.")
    pod_annotations: Annotations = Field(
        {}, description="Annotations for the pods of all steps and their jobs, up to 16 KiB."
    )
    time_limit: Annotated[dict[str, str], BeforeValidator(_as_time_limits)] = Field(
        {},
        description="How long each step may run before it fails, such as `2h`, or by step: "
        "`{train: 6h, default: 1h}`. By default there is no limit.",
    )
    secret: Name = Field(
        "userfold-store", description="The Kubernetes secret that holds the store's credentials."
    )
    secret_keys: Annotated[list[Variable], OneOrMore] | None = Field(
        None,
        description="The keys of the secret that pods get as environment variables. The default is "
        "`AWS_ENDPOINT_URL`, `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and `AWS_REGION`.",
    )
    service_account: Name | None = Field(
        None,
        description="The service account that runs the pods. The default is Kubeflow's own, or "
        "`userfold` on Argo.",
    )
    gpus: int = Field(
        1, ge=0, description="The number of GPUs that the train step uses on each node."
    )
    nodes: int = Field(
        1,
        ge=1,
        description="The number of nodes to train on. With more than one, Kubeflow Trainer runs "
        "the training.",
    )
    runtime: Name = Field(
        "torch-distributed",
        description="The ClusterTrainingRuntime that Kubeflow Trainer uses for several nodes.",
    )
    data_pods: int = Field(
        1,
        ge=1,
        le=100,
        description="The number of pods that share the work of splitting, statistics and scoring. "
        "With more than one, KubeRay runs them as the workers of a RayJob.",
    )
    parallel_folds: bool = Field(
        True,
        description="Whether each of `split.folds` trains in a pod of its own, with its own GPUs. "
        "Otherwise one pod trains all the folds.",
    )
    gpu_resource: str = Field(
        "nvidia.com/gpu", description="The name of the cluster's GPU resource."
    )
    node_selector: dict[str, str] = Field(
        {}, description="The labels that a GPU node must have to run the train step."
    )
    tolerations: Annotated[list[Toleration], OneOrMore] | None = Field(
        None,
        description="The taints that the train step tolerates on GPU nodes. By default it "
        "tolerates the taint whose key is `gpu_resource`.",
    )
    cpu: Cores | None = Field(
        None,
        description="The CPU cores for the train step. By default it reserves 0.5 and may use 2.",
    )
    memory: Bytes = Field(
        "8Gi", description="The memory for the train step, including shared memory."
    )
    shared_memory: Bytes = Field("1Gi", description="The size of the train step's `/dev/shm`.")
    step_cpu: Cores | None = Field(
        None,
        description="The CPU cores for each step except train. By default a step reserves 0.25 "
        "and may use 2.",
    )
    step_memory: Bytes = Field("4Gi", description="The memory for each step except train.")
    retries: int = Field(
        2,
        ge=0,
        description="How many times a step is retried if its pod is lost. By default Kubeflow "
        "does not retry a step that exits with an error.",
    )
    retry_policy: Literal["Always", "OnFailure", "OnError", "OnTransientError"] | None = Field(
        None,
        description="The kinds of failure that Argo retries. Kubeflow Pipelines 2.17 and earlier "
        "refuse this setting.",
    )

    def placement(self, gpus: int) -> tuple[dict[str, str], list[dict[str, Any]]]:
        """Returns the train step's node selector and tolerations."""
        if not gpus:
            return {}, []
        tolerations = self.tolerations
        if tolerations is None:
            gpu_taint = {"key": self.gpu_resource, "effect": "NoSchedule"}
            tolerations = [Toleration.model_validate(gpu_taint)]
        return self.node_selector, [toleration.for_pod() for toleration in tolerations]

    @property
    def step_image(self) -> str:
        """This is the image of every step except train."""
        return self.cpu_image or self.image

    def time_limit_of(self, step: str) -> str | None:
        return self.time_limit.get(step, self.time_limit.get(_OTHER_STEPS))

    def pod_metadata(
        self, labels: dict[str, str] | None = None, annotations: dict[str, str] | None = None
    ) -> dict[str, dict[str, str]]:
        """Returns the spec's labels and annotations, with the given ones on top."""
        metadata = {
            "labels": self.pod_labels | (labels or {}),
            "annotations": self.pod_annotations | (annotations or {}),
        }
        return {key: entries for key, entries in metadata.items() if entries}

    def pull_secrets(self) -> dict[str, list[dict[str, str]]]:
        """Returns the field of a pod's manifest that names them, or nothing."""
        secrets = [{"name": name} for name in self.image_pull_secrets]
        return {"imagePullSecrets": secrets} if secrets else {}

    def used_secret_keys(self) -> list[str]:
        return _DEFAULT_SECRET_KEYS if self.secret_keys is None else self.secret_keys
