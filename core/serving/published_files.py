"""Writes and checks the files that servers read: a Triton repository, and KServe's manifest."""

import yaml

from ..documents import STORED, DamagedFile, checksum
from ..images import kubernetes_name
from ..inference.bundle import Bundle
from ..locations import S3
from ..registry.versions import Registry
from ..spec.cluster import Cluster
from ..spec.operations import Serving
from ..store import Store
from .kserve import THREADS, manifest

_TRITON_TYPES = {
    "tensor(int64)": "TYPE_INT64",
    "tensor(double)": "TYPE_FP64",
    "tensor(float)": "TYPE_FP32",
    "tensor(string)": "TYPE_STRING",
}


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
    stored_settings = registry.version(number).spec.get("cluster", {})
    cluster = Cluster.model_validate(stored_settings, context=STORED)
    service = manifest(model_name, storage_uri(registry, number), settings, cluster, owner)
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


def model_path(root: str, model: str, number: int) -> str:
    return f"{root}/{model}/{number}/model.onnx"


def write_repository(
    store: Store, root: str, model: str, number: int, bundle: Bundle
) -> dict[str, bytes]:
    """Makes the repository at `root` hold this version and no other, and returns its files.

    The config names the version, so a polling server switches to the model and its config at once.
    """
    files = {
        model_path(root, model, number): bundle.read("model.onnx"),
        f"{root}/{model}/config.pbtxt": _model_config(model, number, bundle).encode(),
    }
    for path, content in files.items():
        store.write(path, content)
    store.remove(entry.path for entry in store.list(root) if entry.path not in files)
    return files


def _model_config(model: str, number: int, bundle: Bundle) -> str:
    lines = [
        f'name: "{model}"',
        'platform: "onnxruntime_onnx"',
        "max_batch_size: 0",  # the batch is an axis like any other, with no limit
        f"version_policy {{ specific {{ versions: [{number}] }} }}",
    ]
    for key in ("intra_op_thread_count", "inter_op_thread_count"):
        lines.append(f'parameters {{ key: "{key}" value {{ string_value: "{THREADS}" }} }}')
    session = bundle.session
    for role, tensors in (("input", session.get_inputs()), ("output", session.get_outputs())):
        for tensor in tensors:
            data_type = _TRITON_TYPES[tensor.type]
            dims = [-1, *tensor.shape[1:]]
            lines.append(f'{role} {{ name: "{tensor.name}" data_type: {data_type} dims: {dims} }}')
    return "\n".join(lines) + "\n"
