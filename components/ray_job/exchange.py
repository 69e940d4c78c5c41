"""Defines what a step and its RayJob tell each other."""

from pathlib import Path
from typing import Any, Self

from ...core.documents import Document, Record
from ...core.runs.run import Run, ScoringRun
from ...core.runs.steps import Artifact, write_artifact
from ...core.store import Store

RESULT_FILE = "result.json"
LOG_FILE = "log.txt"


class ArtifactCopy(Record):
    content: str | None  # None if it has no file
    metadata: dict[str, Any]

    @classmethod
    def of(cls, artifact: Artifact) -> Self:
        file = Path(artifact.path)
        content = file.read_bytes().decode() if file.is_file() else None
        return cls(content=content, metadata=artifact.metadata)

    def write_to(self, artifact: Artifact) -> None:
        artifact.metadata |= self.metadata
        if self.content is not None:
            write_artifact(artifact, self.content.encode())


class StepRequest(Document):
    """Holds the arguments of `run_step`."""

    component: str
    model_name: str
    run_id: str
    values: dict[str, Any]
    artifacts: dict[str, ArtifactCopy]

    def run_in(self, store: Store) -> Run:
        run_type = ScoringRun if self.component == "score" else Run
        return run_type(store, self.model_name, self.run_id)


class StepResult(Document):
    decision: bool | None  # what the step returned, if a condition may depend on it
    artifacts: dict[str, ArtifactCopy]
