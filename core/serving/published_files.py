"""Writes and checks the files that servers read. Only `deployment.py` calls it."""

import yaml

from ..documents import DamagedFile, checksum
from ..images import kubernetes_name
from ..locations import S3
from ..registry.versions import Registry
from ..spec.operations import Serving
from .kserve import manifest
from .triton import model_path, write_repository


def storage_uri(registry: Registry, number: int) -> str:
    """Returns the URI from which KServe loads a version."""
    uri = registry.store.uri(_repositories(registry, number)[0])
    return uri if uri.startswith(S3) else f"file://{uri}"


def manifest_path(registry: Registry) -> str:
    return f"{registry.name}/serving/inferenceservice.yaml"


def write_files(registry: Registry, number: int, settings: Serving, owner: str) -> dict[str, str]:
    """Publishes a version from its verified bundle, and returns the files' checksums by path."""
    model_name, bundle = _model_name(registry), registry.bundle(number)
    files = {}
    for repository in _repositories(registry, number):
        files |= write_repository(registry.store, repository, model_name, number, bundle)
    service = manifest(model_name, storage_uri(registry, number), settings, owner)
    text = yaml.safe_dump(service, sort_keys=False).encode()
    registry.store.write(manifest_path(registry), text)
    files[manifest_path(registry)] = text
    return {path: checksum(content) for path, content in files.items()}


def find_problems(registry: Registry, number: int, checksums: dict[str, str]) -> list[str]:
    """Returns a sentence for each file that is not as this store would publish it."""
    if not checksums:  # release 0.1.0 recorded none
        graph = checksum(registry.bundle(number).read("model.onnx"))
        repositories = _repositories(registry, number)
        checksums = {
            model_path(root, _model_name(registry), number): graph for root in repositories
        }
    problems = []
    for path, expected in checksums.items():
        try:
            registry.store.read_verified(path, expected)
        except DamagedFile as error:
            problems.append(str(error))
    if not problems and _published_uri(registry) != storage_uri(registry, number):
        uri = registry.store.uri(manifest_path(registry))
        problems.append(f"{uri} does not name this store, which may have been copied or moved.")
    return problems


def _published_uri(registry: Registry) -> str | None:
    try:
        service = yaml.safe_load(registry.store.read(manifest_path(registry)) or b"")
        return service["spec"]["predictor"]["model"]["storageUri"]
    except (yaml.YAMLError, KeyError, TypeError):
        return None


def _repositories(registry: Registry, number: int) -> tuple[str, str]:
    """KServe deploys when its URI changes, and plain Triton watches one folder."""
    return f"{registry.folder(number)}/triton", f"{registry.name}/serving/triton"


def _model_name(registry: Registry) -> str:
    name = kubernetes_name(registry.name)
    return name if name[0].isalpha() else f"model-{name}"  # a service's name starts with a letter
