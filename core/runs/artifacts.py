"""KFP artifacts. Those that steps hand on are small references into the store."""

from pathlib import Path
from typing import Any, Protocol

from ..documents import Document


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
    #: These are paths in the store. Format 1 has neither, and snapshot has no output.
    snapshot: str | None = None
    output: str | None = None
    uri: str = ""  # for whoever reads the artifact in the UI or in another pipeline

    @classmethod
    def read(cls, artifact: Artifact) -> "ArtifactRef":
        return cls.from_bytes(Path(artifact.path).read_bytes(), artifact.path)
