"""Finds and checks checkpoints, for steps that must do so without importing torch."""

from ..documents import DamagedFile, Document, fingerprint
from ..errors import InputError
from ..features.schema import FeatureSchema
from ..io.files import SourceFile
from ..nn.tensor_header import read_header
from ..spec import Spec
from ..spec.feasibility import resolve_monitor
from ..spec.schema import is_safe_name
from ..store import Store, locate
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


def model_fingerprint(spec: Spec, schema: FeatureSchema) -> str:
    """Identifies all that must stay the same for training to continue from a checkpoint."""
    return fingerprint(
        spec.name, spec.model, schema.without_missing_rules(), bool(spec.train.federated)
    )


def require_resumable(file: SourceFile, spec: Spec, schema: FeatureSchema) -> None:
    """Fails unless this job can continue from the checkpoint that `train.resume` names."""
    store, path = locate(file.uri)
    try:
        header = read_header(store.require(path), file.uri)
    except DamagedFile as error:
        raise InputError(f"train.resume: {error} Choose another checkpoint.") from None
    # These keys are the stored names of the fields of a checkpoint's header.
    if "progress" not in header:
        raise InputError(
            f"train.resume: {file.uri} holds only weights, and is not a checkpoint. Choose another "
            "checkpoint."
        )
    if header["fits"] != model_fingerprint(spec, schema):
        has_chosen_events = schema.events and spec.may_choose_events
        hint = " If it was made without events, set history.events: 0." if has_chosen_events else ""
        raise InputError(
            "train.resume: that checkpoint was made with another name, model, data or "
            "features. Resume with the spec and data that made it; only `train` settings may "
            f"differ.{hint}"
        )
    if header["monitor"] != resolve_monitor(spec):
        raise InputError(
            "train.resume: that checkpoint was made with another monitored metric. Set "
            f"train.monitor: {header['monitor']}."
        )
    if spec.train.epochs == 0 and not header["progress"]["epochs"]:
        raise InputError(
            "That checkpoint was saved before the first validation, so it has no best weights "
            "to export. Resume from it with train.epochs above 0."
        )
