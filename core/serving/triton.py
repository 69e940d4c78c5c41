"""Writes a Triton model repository that holds one version."""

from ..inference.bundle import Bundle
from ..store import Store

# KServe's manifest gives a replica this many cores. By default ONNX Runtime starts a thread
# for each core of the node, and the pod's CPU limit then throttles them all.
THREADS = 1

_TRITON_TYPES = {
    "tensor(double)": "TYPE_FP64",
    "tensor(float)": "TYPE_FP32",
    "tensor(string)": "TYPE_STRING",
}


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
