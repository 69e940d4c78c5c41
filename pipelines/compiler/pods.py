"""Gives each task of a pipeline its image, resources, retries and secret."""

import math
from collections.abc import Sequence
from typing import Any

from kfp import dsl, kubernetes
from kfp.dsl.pipeline_channel import PipelineParameterChannel

from ...core.spec.cluster import Cluster
from ...core.spec.pods import PodKind, pod_settings
from ...core.spec.section import parse_size

# Argo counts this from the first attempt and makes it the retry's deadline. KFP's default of
# an hour would cut a long training short.
_RETRY_WINDOW = "720h"


class Pods:
    """A pipeline function passes each of its tasks through one of these methods."""

    def __init__(
        self,
        cluster: Cluster,
        train_image: Any,
        other_image: Any,
        url_variables: Sequence[str] = (),
    ) -> None:
        self._cluster = cluster
        self._train_image = train_image
        self._other_image = other_image
        self._url_variables = url_variables

    def light(self, task: Any) -> dsl.PipelineTask:
        """Configures a task that only looks things up."""
        return self._configure(task, "light")

    def closing(self, task: Any) -> dsl.PipelineTask:
        """Configures the exit task, which alone may read the address for notifications."""
        return self._configure(task, "closing")

    def step(self, task: Any) -> dsl.PipelineTask:
        return self._configure(task, "step")

    def with_databases(self, task: dsl.PipelineTask) -> dsl.PipelineTask:
        """Also gives a task the sources' addresses, which the other tasks do not need."""
        given_to_all = self._cluster.used_secret_keys()
        variables = {name: name for name in self._url_variables if name not in given_to_all}
        if variables:
            kubernetes.use_secret_as_env(task, self._cluster.secret, variables)
        return task

    def train(self, task: Any, gpus: Any, node_selector: Any, tolerations: Any) -> dsl.PipelineTask:
        """The selector and tolerations are used if `gpus` is a field of the run form."""
        cluster = self._cluster
        if cluster.nodes > 1:  # the task only watches a TrainJob, whose pods take the GPUs
            return self.light(task)
        self._configure(task, "train")
        if not cluster.gpus:
            return task
        task.set_accelerator_type(cluster.gpu_resource).set_accelerator_limit(gpus)
        if isinstance(gpus, PipelineParameterChannel):  # it may turn out to be 0
            kubernetes.add_node_selector_json(task, node_selector)
            kubernetes.add_toleration_json(task, tolerations)
            return task
        fixed_selector, fixed_tolerations = cluster.placement(cluster.gpus)
        for label, value in fixed_selector.items():
            kubernetes.add_node_selector(task, label, value)
        for toleration in fixed_tolerations:
            kubernetes.add_toleration(task, **toleration)
        return task

    def _configure(self, task: dsl.PipelineTask, kind: PodKind) -> dsl.PipelineTask:
        cluster = self._cluster
        settings = pod_settings(cluster, kind)
        # KFP's cache looks at URIs, never contents, and would serve last week's data as new.
        task.set_caching_options(False)
        task.set_container_image(self._train_image if kind == "train" else self._other_image)
        task.set_cpu_request(settings.requests["cpu"])
        task.set_cpu_limit(settings.limits["cpu"])
        task.set_memory_request(_without_fraction(settings.requests["memory"]))
        task.set_memory_limit(_without_fraction(settings.limits["memory"]))
        policy = {"policy": cluster.retry_policy} if cluster.retry_policy else {}
        task.set_retry(cluster.retries, "30s", 2, _RETRY_WINDOW, **policy)
        kubernetes.add_pod_label(task, "app.kubernetes.io/name", "userfold-step")
        if settings.secret_variables:
            kubernetes.use_secret_as_env(task, settings.secret, settings.secret_variables)
        if settings.secret_folder:
            kubernetes.use_secret_as_volume(task, settings.secret, settings.secret_folder)
        for name, value in settings.variables.items():
            task.set_env_variable(name, value)
        for volume in settings.scratch_volumes:
            kubernetes.empty_dir_mount(
                task, volume.name, volume.path, volume.medium, volume.size_limit
            )
        return task


def _without_fraction(memory: str) -> str:
    """KFP refuses a size such as 1.5Gi, which Kubernetes takes."""
    return f"{math.ceil(parse_size(memory) / 2**20)}Mi" if "." in memory else memory
