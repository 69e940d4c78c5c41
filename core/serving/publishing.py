"""Brings all that servers read into line with the live pointer."""

import yaml

from ..documents import Document
from ..errors import Failure
from ..images import kubernetes_name
from ..locations import S3
from ..registry import Registry
from ..spec.serving import Serving
from .kserve import manifest, point_service
from .triton import write_repository


class Published(Document):
    """`version` is None while publishing is under way."""

    version: int | None
    settings: Serving


def _record(registry: Registry) -> str:
    return f"{registry.name}/serving/published.json"


def published_version(registry: Registry) -> int | None:
    published = registry.store.find(_record(registry), Published)
    return published and published.version


def publish(registry: Registry, settings: Serving | None = None) -> None:
    """With the settings last used, unless others are given. Does nothing if all is in place."""
    store, record = registry.store, _record(registry)
    last = store.find(record, Published)
    settings = settings or (last.settings if last else Serving.model_validate({}))
    # Until it has caught up, because the pointer may move while this writes.
    while (pointer := registry.pointer()) and last != Published(
        version=pointer.version, settings=settings
    ):
        store.write(record, Published(version=None, settings=settings).to_bytes())
        _publish_version(registry, pointer.version, settings)
        last = Published(version=pointer.version, settings=settings)
        store.write(record, last.to_bytes())


def _publish_version(registry: Registry, number: int, settings: Serving) -> None:
    store, bundle, model = registry.store, registry.bundle(number), kubernetes_name(registry.name)
    model = model if model[0].isalpha() else f"model-{model}"  # as a service's name must be
    # KServe deploys when its URI changes, and plain Triton watches one place.
    own, shared = f"{registry.folder(number)}/triton", f"{registry.name}/serving"
    for root in (own, f"{shared}/triton"):
        write_repository(store, root, model, number, bundle)
    uri = store.uri(own) if store.root.startswith(S3) else f"file://{store.uri(own)}"
    text = yaml.safe_dump(manifest(model, uri, settings), sort_keys=False)
    store.write(f"{shared}/inferenceservice.yaml", text.encode())
    if settings.service:
        try:
            point_service(settings.service, settings.namespace, uri)
        except Failure as error:
            raise type(error)(
                f"{registry.name}@{number} is live in the store, but not served: {error} Then run "
                f"again, or `userfold models promote {registry.name}@{number}`."
            ) from None
