"""Finds checkpoints, for steps that must do so without importing torch."""

from ..documents import Document
from ..errors import InputError
from ..spec.schema import is_safe_name
from ..store import Store, locate
from ..tables.files import SourceFile
from .run import Run

CHECKPOINT_FILE = "checkpoint.safetensors"
_POINTER_FILE = "checkpoints.json"


class _CheckpointPointer(Document):
    folder: str


def record_checkpoint_folder(run: Run, folder: str) -> None:
    """Lets `train.resume` find the checkpoints by the run's id."""
    run.store.write(run.path(_POINTER_FILE), _CheckpointPointer(folder=folder).to_bytes())


def find_checkpoint(store: Store, model_name: str, resume: str) -> SourceFile:
    """`resume` is a checkpoint's file or folder, or a run's id for its latest checkpoint."""
    location = resume
    if is_safe_name(resume):
        pointer = store.find(Run(store, model_name, resume).path(_POINTER_FILE), _CheckpointPointer)
        if pointer is None:
            raise InputError(
                f"train.resume: no run {resume!r} of {model_name} did any training. Give the id of "
                "one that did, or a checkpoint's path."
            )
        location = store.uri(f"{pointer.folder}/latest")
    checkpoint_store, path = locate(location)
    if not path.endswith(".safetensors"):
        path = f"{path}/{CHECKPOINT_FILE}"
    size = checkpoint_store.size(path)
    if size is None:
        raise InputError(f"train.resume: there is no checkpoint at {location}. Check the path.")
    return SourceFile(
        uri=checkpoint_store.uri(path), size=size, version=checkpoint_store.version(path)
    )
