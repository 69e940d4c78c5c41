"""Defines the documents of the registry: a version's record, and the pointer to the live one."""

from typing import Any

from ..documents import ChecksummedDocument
from ..evaluation.results import Estimate
from ..io.files import SourceFile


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
