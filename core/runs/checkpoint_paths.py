"""Where checkpoints lie, for steps that must know without importing torch."""

from ..documents import Document
from ..errors import InputError
from ..spec.schema import is_safe_name
from ..store import Store, locate
from ..tables.files import SourceFile
from .records import run_folder

CHECKPOINT_FILE = "checkpoint.safetensors"


class CheckpointPointer(Document):
    """Kept with a run, so that its id finds its checkpoints."""

    folder: str


def pointer_path(model: str, run: str) -> str:
    return f"{run_folder(model, run)}/checkpoints.json"


def find_checkpoint(store: Store, model: str, name: str) -> SourceFile:
    """By its file or folder, or as the latest of a run."""
    location = name
    if is_safe_name(name):
        if store.size(pointer := pointer_path(model, name)) is None:
            raise InputError(
                f"train.resume: no run {name!r} of {model} did any training. Give the id of one "
                "that did, or a checkpoint's path."
            )
        location = store.uri(f"{store.load(pointer, CheckpointPointer).folder}/latest")
    holder, path = locate(location)
    path = path if path.endswith(".safetensors") else f"{path}/{CHECKPOINT_FILE}"
    if (size := holder.size(path)) is None:
        raise InputError(f"train.resume: there is no checkpoint at {location}. Check the path.")
    return SourceFile(uri=holder.uri(path), size=size, version=holder.version(path))
