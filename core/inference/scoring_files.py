"""Finds the files that a model scores, and says which of their columns it reads."""

from collections.abc import Mapping
from itertools import chain

from ..errors import InputError
from ..examples.definitions import MAIN, Derivation
from ..io.column_names import find_name
from ..io.files import SourceFile, TableInMemory, find_files
from ..io.input_files import InputFiles, find_inputs, without_files
from ..io.shaping.definition import Shaping, find_join_files
from ..io.source import Source
from ..spec import Spec
from ..spec.data import Data
from .bundle import Bundle
from .examples import main_columns
from .model_input import needed_columns


class ScoringFiles:
    """Lists the files of one scoring. `settings` say how `data` is stored.

    `Scoring` describes the other arguments.
    """

    def __init__(
        self,
        bundle: Bundle,
        spec: Spec,
        settings: Data,
        data: str | TableInMemory,
        outside: str | None,
        todays_spec: Spec | None,
    ) -> None:
        self._spec = spec
        self._reads_joins = todays_spec is not None
        #: The lookup tables by section, even if the model's own copies are used instead.
        self.joins = _find_join_files(todays_spec or spec, outside) if isinstance(data, str) else {}
        inputs = _find_main_files(bundle, settings, data, outside)
        self.main, join_files = self._with_joins(inputs.files, "data")
        self.lookups = [*inputs.lookup_files, *join_files]
        self.warnings = list(inputs.warnings)

    def of_other_tables(
        self, derivation: Derivation, given: Mapping[str, TableInMemory]
    ) -> dict[str, list[SourceFile]]:
        """Pairs the tables by position, because a log's name changes with its path."""
        names = [name for name in derivation.tables if name != MAIN]
        tables = self._spec.other_tables().values()
        if len(tables) != len(names):
            raise InputError(
                f"The model reads {len(names)} other table(s), and not {len(tables)}. Change only "
                "their paths, as in --set history.logs.0.path=events.parquet."
            )
        files = {}
        for name, (setting, table) in zip(names, tables, strict=True):
            own_files: list[SourceFile] = (
                [given[name]] if name in given else self._find_table(table.path, setting)
            )
            files[name] = list(chain(*self._with_joins(own_files, setting)))
        return files

    def _find_table(self, path: str, setting: str) -> list[SourceFile]:
        try:
            files, warnings = find_files(path)
        except InputError as error:
            raise InputError(
                f"{error} The model reads that table too. If it has moved, add --set "
                f"{setting}.path=PATH."
            ) from None
        self.warnings += warnings
        return files

    def _with_joins(
        self, files: list[SourceFile], setting: str
    ) -> tuple[list[SourceFile], list[SourceFile]]:
        """Returns a table's files without any lookup table among them, and those to join to it."""
        own_files = without_files(files, chain(*self.joins.values()))
        return own_files, self.joins.get(setting, []) if self._reads_joins else []


def columns_read(bundle: Bundle, data: Data | None = None) -> list[str]:
    """Returns the columns that scoring reads from the files or the frame that it is given.

    `data` is the model's section with any overrides.
    """
    columns = needed_columns(bundle.schema, bundle.parse_options)
    if bundle.derivation:
        columns += main_columns(bundle.schema, bundle.derivation)
    shaping = bundle.parse_options.shaping
    if data:
        shaping = shaping_as_given(shaping, data)
    if not shaping:
        return columns
    derived = bundle.derivation.feature_names if bundle.derivation else set()
    return shaping.file_columns([name for name in columns if name not in derived])


def lacks_columns(bundle: Bundle, files: list[SourceFile], data: Data) -> bool:
    """Says whether the model reads a column that the files do not have.

    Only then may a newer spec's shaping stand in for the model's own.
    """
    wanted = columns_read(bundle)
    names = [*Source(files, data.unshaped(), wanted).names, data.user]
    return not all(find_name(name, names) for name in wanted)


def shaping_as_given(trained: Shaping | None, data: Data) -> Shaping | None:
    return trained.following(data) if trained else Shaping.of(data)


def _find_join_files(spec: Spec, outside: str | None) -> dict[str, list[SourceFile]]:
    """Lists the lookup tables by section. One that is gone is no error, as it may be copied."""
    files = {}
    for setting, table in spec.shaped_tables().items():
        files[setting] = list(find_join_files(table, setting, [], outside, must_exist=False))
    return files


def _find_main_files(
    bundle: Bundle, settings: Data, data: str | TableInMemory, outside: str | None
) -> InputFiles:
    """Lists the files, and the table of users only if they have its key but no user column."""
    if isinstance(data, str):
        inputs = find_inputs(settings.model_copy(update={"users": None}), outside)
    else:
        inputs = InputFiles([data], [], [])
    if not settings.users:
        return inputs
    names = Source(inputs.files, settings, columns_read(bundle)).names
    if settings.user in names or settings.users.key not in names:
        return inputs
    if isinstance(data, str):
        return find_inputs(settings, outside)
    return InputFiles([data], *find_files(settings.users.path))
