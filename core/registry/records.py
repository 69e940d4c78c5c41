"""Defines what the registry stores: each version's record and training users, and the live one."""

from contextlib import suppress
from typing import Any

import numpy as np

from ..documents import ChecksummedDocument, DamagedFile, checksum
from ..evaluation.results import Estimate
from ..io.files import SourceFile
from ..io.users.assignments import keys_from_bytes, keys_to_bytes
from ..runs.outputs.model import ModelOutput
from ..runs.run import Run
from ..store import Store


class Version(ChecksummedDocument):
    """Records a promoted model and its lineage. It never changes once it is written."""

    number: int
    created: str
    bundle: str  # a folder of the store
    checksums: dict[str, str] = {}  # of the bundle's files, by name; format 1 has none
    run: str
    fingerprint: str
    job: str = ""  # its `job_key`; format 1 has none
    code: str
    spec: dict[str, Any]
    files: list[SourceFile]
    parent: int | None  # the live version that it was compared with
    warm_started: bool  # whether training started from the parent's weights
    metrics: dict[str, dict[str, Estimate]]


class LivePointer(ChecksummedDocument):
    """Says which version is live, and is stored as `live.json`."""

    version: int | None  # None once a person has given up on a damaged one, with no other left
    earlier: list[int] = []  # the versions that were live before, the latest last
    #: The job keys of versions that a person replaced, so that no schedule brings them back.
    withdrawn: dict[int, str] = {}

    def has_been_live(self, number: int) -> bool:
        return number == self.version or number in self.earlier or number in self.withdrawn

    def advanced_to(self, number: int) -> "LivePointer":
        """Returns a pointer to a newer version, which remembers this one for a rollback."""
        withdrawn = dict(self.withdrawn)
        withdrawn.pop(number, None)
        earlier = [*self.earlier, self.version] if self.version else self.earlier
        return LivePointer(version=number, earlier=earlier, withdrawn=withdrawn)

    def rolled_back_to(self, number: int, live_job: str) -> "LivePointer":
        """Returns a pointer to an older version, in which the live one is withdrawn."""
        withdrawn = dict(self.withdrawn)
        if self.version:
            withdrawn[self.version] = live_job
        withdrawn.pop(number, None)
        earlier = [previous for previous in self.earlier if previous < number]
        return LivePointer(version=number, earlier=earlier, withdrawn=withdrawn)


def training_users_path(version: Version) -> str:
    """The file lies outside the bundle, because bundles are handed to others."""
    return version.bundle.replace("/bundles/", "/training-users/") + ".parquet"


def write_training_users(store: Store, version: Version, hashed_ids: np.ndarray) -> None:
    store.write(training_users_path(version), keys_to_bytes(hashed_ids))


def load_training_users(store: Store, version: Version) -> np.ndarray | None:
    """Returns None if they are not known, as for a version of release 0.1.0."""
    return keys_from_bytes(store.read(training_users_path(version)))


def recover_checksums(store: Store, name: str, version: Version) -> dict[str, str]:
    """Works out the checksums that a bundle of format 1 lacks, from other files in the store."""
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
