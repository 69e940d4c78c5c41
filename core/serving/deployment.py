"""Deploys the live version. No other module changes what Triton or KServe serve."""

from typing import Annotated

import yaml

from ..documents import Document, stored_as
from ..errors import Failure
from ..images import kubernetes_name
from ..locations import S3
from ..registry.versions import Registry
from ..spec.serving import Serving
from .kserve import manifest, point_service
from .triton import write_repository


class Deployment(Document):
    version: int | None = None  # the last one that was completely deployed
    #: This is false while a deployment is under way, and after one has failed.
    is_finished: Annotated[bool, stored_as("is_settled")] = False
    settings: Serving
    namespace: str | None = None  # where the service was found, for a rollback from elsewhere


def _record_path(registry: Registry) -> str:
    return f"{registry.name}/serving/published.json"


def deployed_version(registry: Registry) -> int | None:
    deployment = registry.store.find(_record_path(registry), Deployment)
    return deployment.version if deployment else None


def deploy(registry: Registry, settings: Serving | None = None) -> None:
    """Makes servers follow the live pointer. Without `settings`, the last ones are used."""
    store, path = registry.store, _record_path(registry)
    deployment = store.find(path, Deployment) or Deployment(settings=Serving.model_validate({}))
    if settings and settings != deployment.settings:
        deployment = Deployment(version=deployment.version, settings=settings)
    # This repeats until it has caught up, because the pointer may move while it writes.
    for _ in store.swap_attempts(path):
        live = registry.pointer()
        if live is None or (deployment.is_finished and deployment.version == live.version):
            return
        deployment.is_finished = False
        store.write(path, deployment.to_bytes())
        deployment.namespace = _deploy_version(registry, live.version, deployment)
        deployment.version = live.version
        deployment.is_finished = True
        store.write(path, deployment.to_bytes())


def finish_deployment(registry: Registry, settings: Serving) -> None:
    """Completes an interrupted promotion or rollback, and applies changed settings.

    Only a promotion drops the service, so that a trial whose spec names none leaves it alone.
    """
    deployment = registry.store.find(_record_path(registry), Deployment)
    would_drop_service = deployment and deployment.settings.service and not settings.service
    deploy(registry, None if would_drop_service else settings)


def _deploy_version(registry: Registry, number: int, deployment: Deployment) -> str | None:
    """Returns the namespace of the service that was changed, if there is one."""
    store, settings = registry.store, deployment.settings
    model_name = kubernetes_name(registry.name)
    if not model_name[0].isalpha():  # a service's name must start with a letter
        model_name = f"model-{model_name}"
    # KServe deploys when its URI changes, and plain Triton watches one folder.
    kserve_repository = f"{registry.folder(number)}/triton"
    serving_folder = f"{registry.name}/serving"
    bundle = registry.bundle(number)
    for repository in (kserve_repository, f"{serving_folder}/triton"):
        write_repository(store, repository, model_name, number, bundle)
    uri = store.uri(kserve_repository)
    if not uri.startswith(S3):
        uri = f"file://{uri}"
    text = yaml.safe_dump(manifest(model_name, uri, settings), sort_keys=False)
    store.write(f"{serving_folder}/inferenceservice.yaml", text.encode())
    if not settings.service:
        return None
    try:
        return point_service(settings.service, settings.namespace or deployment.namespace, uri)
    except Failure as error:
        raise type(error)(
            f"{registry.name}@{number} is live in the store, but not served: {error} Then run: "
            f"userfold models promote {registry.name}@{number} --store {store.root}"
        ) from None
