"""The `cluster` section: what the steps' pods get. A local run ignores it."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from ..images import DEFAULT_IMAGE
from .section import Bytes, OneOrMore, Section, matching

Cores = Annotated[str, AfterValidator(matching(r"\d+(\.\d+)?|\d+m", "cores, such as 2 or 500m"))]
Name = Annotated[
    str, AfterValidator(matching(r"[a-z0-9]([-.a-z0-9]*[a-z0-9])?", "a Kubernetes name"))
]
Variable = Annotated[str, AfterValidator(matching(r"[A-Za-z_]\w*", "a variable's name"))]

CA_BUNDLE = "AWS_CA_BUNDLE"
# Taking a key only if the secret has it would need Kubeflow Pipelines 2.15.
_USUAL_SECRET_KEYS = [
    "AWS_ENDPOINT_URL",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_REGION",
]


class Toleration(Section):
    key: str | None = Field(None, description="The taint's key; any, if left out.")
    operator: Literal["Equal", "Exists"] | None = Field(
        None, description="`Equal` if there is a value, or else `Exists`."
    )
    value: str | None = Field(None, description="The taint's value.")
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = Field(
        None, description="The taint's effect; any, if left out."
    )

    @model_validator(mode="after")
    def _value_can_be_compared(self) -> Self:
        if self.value and (self.operator == "Exists" or not self.key):
            raise ValueError("a toleration with a value needs a key, and operator Equal.")
        return self

    def for_pod(self) -> dict[str, Any]:
        return {"operator": "Equal" if self.value else "Exists"} | self.model_dump(
            exclude_none=True
        )


class Cluster(Section):
    image: str = Field(DEFAULT_IMAGE, description="The steps' container image.")
    cpu_image: str | None = Field(None, description="A slimmer image for all steps but train.")
    secret: Name = Field("userfold-store", description="The secret with the store's credentials.")
    secret_keys: Annotated[list[Variable], OneOrMore] | None = Field(
        None,
        exclude_if=lambda keys: keys is None,  # so that older releases still read stored specs
        description="The secret's keys that pods get. By default `AWS_ENDPOINT_URL`, "
        "`AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and `AWS_REGION`.",
    )
    service_account: Name | None = Field(
        None, description="Runs the pods. By default Kubeflow's own, or `userfold` on Argo."
    )
    gpus: int = Field(1, ge=0, description="GPUs for the train step, on each node.")
    nodes: int = Field(
        1, ge=1, description="With more than one, Kubeflow Trainer does the training."
    )
    runtime: Name = Field("torch-distributed", description="The ClusterTrainingRuntime for that.")
    data_pods: int = Field(1, ge=1, le=100, description="Pods that share splitting and statistics.")
    gpu_resource: str = Field("nvidia.com/gpu", description="What the cluster calls a GPU.")
    node_selector: dict[str, str] = Field({}, description="Labels of the GPU nodes to train on.")
    tolerations: Annotated[list[Toleration], OneOrMore] | None = Field(
        None, description="Of the GPU nodes' taints. By default, the one named `gpu_resource`."
    )
    cpu: Cores | None = Field(
        None, description="Cores for the train step. By default it reserves 0.5 and may use 2."
    )
    memory: Bytes = Field("8Gi", description="Memory for the train step, shared memory included.")
    shared_memory: Bytes = Field("1Gi", description="The size of the train step's `/dev/shm`.")
    step_cpu: Cores | None = Field(
        None, description="Cores for each other step. By default it reserves 0.25 and may use 2."
    )
    step_memory: Bytes = Field("4Gi", description="Memory for each other step.")
    retries: int = Field(
        2,
        ge=0,
        description="Further attempts at a step whose pod was lost. A stock Kubeflow does not "
        "retry a step that exits with an error.",
    )
    retry_policy: Literal["Always", "OnFailure", "OnError", "OnTransientError"] | None = Field(
        None, description="Which failures Argo retries. Kubeflow Pipelines up to 2.17 refuses it."
    )

    def placement(self, gpus: int) -> tuple[dict[str, str], list[dict[str, Any]]]:
        """The train step's node selector and tolerations."""
        if not gpus:
            return {}, []
        usual = Toleration.model_validate({"key": self.gpu_resource, "effect": "NoSchedule"})
        tolerations = [usual] if self.tolerations is None else self.tolerations
        return self.node_selector, [toleration.for_pod() for toleration in tolerations]

    def used_secret_keys(self) -> list[str]:
        return _USUAL_SECRET_KEYS if self.secret_keys is None else self.secret_keys
