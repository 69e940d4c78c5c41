"""Takes from earlier runs' splits whatever belongs to input files that have not changed.

Everything is looked up by a hash of all that it depends on, so it equals what this run would make.
"""

from functools import cached_property

from ...core.documents import fingerprint
from ...core.features.coverage import TimeCounts
from ...core.io.files import SourceFile
from ...core.io.formats.json_lines import JsonLinesReader
from ...core.io.parts import FileGroup
from ...core.io.source import Source
from ...core.runs.outputs.splits import FUTURE, SPLITS, PartIndex, SplitsOutput, part_name
from ...core.runs.outputs.step_output import PendingOutput
from ...core.runs.step_context import StepContext

#: These `data` settings change neither how a file is parsed nor whose rows it holds.
_NOT_PARSING = {"path", "source", "samples", "weight", "veto", "lookback", "label_delay", "limit"}


class EarlierSplits:
    def __init__(self, step: StepContext) -> None:
        self._store = step.store
        self._snapshot = snapshot = step.snapshot
        self.outputs = step.recent_outputs(SplitsOutput)
        self._indexes = [output.load_part_index(step.store) for output in self.outputs]
        parsing = snapshot.spec.data.model_dump(exclude=_NOT_PARSING)
        self._settings = fingerprint(
            snapshot.code, parsing, snapshot.lookup_files, snapshot.forgotten
        )

    def group_key(self, group: FileGroup) -> str:
        files = [(part.file, list(part.renames.items())) for part in group]
        return fingerprint(self._settings, files)

    def _file_key(self, file: SourceFile) -> str:
        return fingerprint(self._settings, file)

    def known_json_keys(self) -> dict[str, list[str]]:
        """Returns the keys of each unchanged JSON Lines file, by URI."""
        known = {key: names for index in self._indexes for key, names in index.json_keys.items()}
        uris = {self._file_key(file): file.uri for file in self._snapshot.files} if known else {}
        return {uri: known[key] for key, uri in uris.items() if key in known}

    def new_index(self, source: Source) -> PartIndex:
        json_keys = {
            self._file_key(part.file): part.reader.keys
            for part in source.parts
            if isinstance(part.reader, JsonLinesReader)
        }
        return PartIndex(json_keys=json_keys)

    def time_counts(self, key: str) -> TimeCounts | None:
        known = (index.time_counts[key] for index in self._indexes if key in index.time_counts)
        return next(known, None)

    def row_samples(self) -> dict[str, str]:
        return {key: rows for index in self._indexes for key, rows in index.row_samples.items()}

    @cached_property
    def _parts(self) -> dict[str, tuple[SplitsOutput, int]]:
        return {
            key: (output, number)
            for output, index in zip(self.outputs, self._indexes, strict=True)
            for number, key in enumerate(index.part_keys)
        }

    def copy_part(self, key: str, pending: PendingOutput, number: int) -> bool:
        """Adds a part's file to each split, and returns False if no earlier output has it."""
        if key not in self._parts:
            return False
        output, earlier_number = self._parts[key]
        for split in (*SPLITS, FUTURE):
            name = part_name(split, earlier_number)
            if name in output.files:
                self._store.copy(output.path(name), pending.path(part_name(split, number)))
        return True
