"""Names the pipeline's steps, identifies their code, and defines the artifacts they hand on."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from ..documents import Document

STEPS = ("snapshot", "split-by-user", "compute-stats", "train", "evaluate", "export")
# `cli` only parses and prints, and so shapes no output.
_CODE_FOLDERS = ("core", "components", "pipelines")
_CODE_SUFFIXES = (".py", ".html", ".css")


def memory_setting(step: str) -> str:
    """Returns the spec key that limits the memory of a step's pod."""
    return "cluster.memory" if step == "train" else "cluster.step_memory"


@cache
def code_version() -> str:
    """Hashes the code that steps run. A version number would miss edits and moved image tags."""
    package = Path(__file__).parents[2]
    digest = hashlib.sha256()
    for folder in _CODE_FOLDERS:
        for file in sorted((package / folder).rglob("*")):
            if file.suffix in _CODE_SUFFIXES:
                digest.update(file.read_bytes())
    return digest.hexdigest()[:12]


class Artifact(Protocol):
    """The part of a KFP artifact that steps use."""

    metadata: dict[str, Any]

    @property
    def path(self) -> str: ...


def write_artifact(artifact: Artifact, content: bytes) -> None:
    Path(artifact.path).parent.mkdir(parents=True, exist_ok=True)
    Path(artifact.path).write_bytes(content)


class ArtifactRef(Document):
    """Names one output, and the snapshot that it was made from."""

    FORMAT = 2

    format: int = 2
    store: str
    run_folder: str
    step: str
    snapshot: str  # a path in the store
    output: str | None = None  # a folder of the store; the snapshot step has none
    uri: str = ""  # for whoever reads the artifact in the UI or in another pipeline

    @classmethod
    def read(cls, artifact: Artifact) -> "ArtifactRef":
        return cls.from_bytes(Path(artifact.path).read_bytes(), artifact.path)
