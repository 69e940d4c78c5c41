"""Brings all that servers read into line with the live pointer."""

import yaml

from ..documents import Document
from ..errors import Failure
from ..images import kubernetes_name
from ..locations import S3
from ..registry.versions import Registry
from ..spec.serving import Serving
from .kserve import manifest, point_service
from .triton import write_repository


class Deployment(Document):
    version: int | None = None  # the last that was put wholly in place
    is_settled: bool = False  # false while publishing is under way, or has failed
    settings: Serving
    namespace: str | None = None  # where the service was found, for a rollback from elsewhere


def _record(registry: Registry) -> str:
    return f"{registry.name}/serving/published.json"


def deployed_version(registry: Registry) -> int | None:
    published = registry.store.find(_record(registry), Deployment)
    return published and published.version


def deploy(registry: Registry, settings: Serving | None = None) -> None:
    """With the settings last used, unless others are given. Does nothing if all is in place."""
    store, record = registry.store, _record(registry)
    last = store.find(record, Deployment) or Deployment(settings=Serving.model_validate({}))
    if settings and settings != last.settings:
        last = Deployment(version=last.version, settings=settings)
    # Until it has caught up, because the pointer may move while this writes.
    for _ in store.swap_attempts(record):
        live = registry.pointer()
        if live is None or (last.is_settled and last.version == live.version):
            return
        last.is_settled = False
        store.write(record, last.to_bytes())
        last.namespace = _publish_version(registry, live.version, last.settings, last.namespace)
        last.version, last.is_settled = live.version, True
        store.write(record, last.to_bytes())


def _publish_version(
    registry: Registry, number: int, settings: Serving, namespace: str | None
) -> str | None:
    store, bundle, model = registry.store, registry.bundle(number), kubernetes_name(registry.name)
    model = model if model[0].isalpha() else f"model-{model}"  # as a service's name must be
    # KServe deploys when its URI changes, and plain Triton watches one place.
    own, shared = f"{registry.folder(number)}/triton", f"{registry.name}/serving"
    for root in (own, f"{shared}/triton"):
        write_repository(store, root, model, number, bundle)
    uri = store.uri(own) if store.root.startswith(S3) else f"file://{store.uri(own)}"
    text = yaml.safe_dump(manifest(model, uri, settings), sort_keys=False)
    store.write(f"{shared}/inferenceservice.yaml", text.encode())
    if not settings.service:
        return None
    try:
        return point_service(settings.service, settings.namespace or namespace, uri)
    except Failure as error:
        raise type(error)(
            f"{registry.name}@{number} is live in the store, but not served: {error} Then: "
            f"userfold models promote {registry.name}@{number} --store {store.root}"
        ) from None
