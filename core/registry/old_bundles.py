"""Verifies the model in a bundle of format 1, which has no checksums, against other files."""

from contextlib import suppress

from ..documents import DamagedFile, checksum
from ..runs.outputs.model import ModelOutput
from ..runs.run import Run
from ..store import Store
from .records import Version


def recover_checksums(store: Store, name: str, version: Version) -> dict[str, str]:
    """Returns what the weights and the graph should hash to, as far as the store still tells."""
    checksums = {}
    with suppress(DamagedFile):
        training = Run(store, name, version.run).last_output(ModelOutput)
        if training:
            checksums["weights.safetensors"] = training.summary.weights_hash

    # The live version has two Triton copies, so a majority tells which file has changed.
    graph = f"{version.bundle}/model.onnx"
    copies = [
        entry.path
        for folder in (f"{name}/versions/{version.number}/triton", f"{name}/serving/triton")
        for entry in store.list(folder)
        if entry.path.endswith(f"/{version.number}/model.onnx")
    ]
    hashes = [checksum(content) for content in map(store.read, [graph, *copies]) if content]
    if len(set(hashes)) == len(hashes) > 1:
        raise DamagedFile(
            f"{store.uri(graph)} differs from its copy {store.uri(copies[0])}, so one of them is "
            "damaged. If you know which, copy the other over it."
        )
    if hashes:
        checksums["model.onnx"] = max(hashes, key=hashes.count)
    return checksums
