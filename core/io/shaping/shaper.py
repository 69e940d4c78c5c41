"""Presents each file of a source as if it had been joined, derived and filtered beforehand.

The source then infers its schema from those rows, as from any typed file.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...documents import fingerprint
from ...errors import InputError, Problems, did_you_mean, first_few
from ...spec.expressions import Expression
from ..column_names import CanonicalNames, find_name
from ..column_types.cells import Cells, as_ids, by_label
from ..column_types.profiling import ProfileCache
from ..column_types.type_inference import Column
from ..files import SourceFile, TableInMemory
from ..formats.reader import Chunk
from ..parts import Part
from .definition import InputType, Origin, Shaping
from .evaluation import Evaluator
from .lookup import LookupTable, Opener, cells_or_nulls
from .reader import ShapedReader, ShapedRows
from .typed_columns import TypedColumns

if TYPE_CHECKING:
    from ..source import InferredSchema, Source

_ROWS_SAMPLED = 200_000


class Shaper:
    """`unshaped` has the files as they are. With `wanted`, no other columns are made.

    `join_files` have the tags of their joins, and `names` are spelled as the spec spells them.
    """

    def __init__(
        self,
        shaping: Shaping,
        unshaped: "Source",
        join_files: list[SourceFile],
        open_files: Opener,
        names: Collection[str],
        wanted: Collection[str] | None,
    ) -> None:
        self.unshaped = unshaped
        self._user = unshaped.data.user
        self.tables = [
            LookupTable(
                join,
                f"{shaping.setting}.join.{index}",
                [file for file in join_files if file.join == tag],
                self._user,
                open_files,
            )
            for index, (join, tag) in enumerate(
                zip(shaping.joins, shaping.join_tags(), strict=True)
            )
        ]
        self.shaping = shaping.model_copy(update={"joins": [table.join for table in self.tables]})
        self._made = self.shaping.made_columns()
        if wanted is None:
            self._require_new_names()
        else:
            self._made = [name for name in self._made if find_name(name, wanted)]
        self._is_training = wanted is None
        # A condition on the files' own columns comes first, so that it can guard the others.
        self._conditions = sorted(
            self.shaping.conditions_for(wanted or []),
            key=lambda each: any(self.shaping.origin(n).stage != "file" for n in each.columns),
        )
        self._filtered = [name for each in self._conditions for name in each.columns]
        self._needed = self.shaping.lineage([*self._made, *self._filtered])
        self._joins = sorted({column.join for column in self._needed if column.stage == "join"})
        self.names_in_files: dict[str, str] = {}
        self._readers = self._require_inputs()
        self.typed = TypedColumns(unshaped, {}, {})
        self._evaluators: dict[Expression, Evaluator] = {}
        self._kept_in_memory: list[np.ndarray] | None = None  # as the last whole pass found them

        canonical = CanonicalNames(names)
        self.parts: list[Part] = []
        for part in unshaped.parts:
            reader = ShapedReader(self, part, self._made)
            self.parts.append(Part(part.file, reader, canonical.match(reader.names)))

    def _require_new_names(self) -> None:
        taken = list(self.unshaped.names)
        for table in self.tables:
            if shared := [name for name in table.columns if find_name(name, taken)]:
                others = [name for name in table.columns if name not in shared]
                example = f", as in columns: [{', '.join(others[:5])}]" if others else ""
                raise InputError(
                    f"{table.setting} has {first_few(shared)}, which the rows have already. Rename "
                    f"that in the lookup table, or list the columns to add{example}."
                )
            taken += table.columns

    def _require_inputs(self) -> dict[str, str]:
        """Returns the setting of an expression that reads each of the files' columns."""
        shaping, known, problems = self.shaping, self.unshaped.names, Problems()
        expressions = [(each, None) for each in self._conditions]
        expressions += [
            (shaping.expression(c.name), c) for c in self._needed if c.stage == "derive"
        ]
        read = [
            (each.setting, shaping.origin(name, column))
            for each, column in expressions
            for name in each.columns
        ]
        keys = [(self.tables[i].setting, key) for i in self._joins for key in shaping.keys_of(i)]
        for setting, (stage, name, _) in [*read, *keys]:
            if stage != "file":
                continue
            self.names_in_files[name] = (name if name in known else find_name(name, known)) or ""
            with problems.collect():
                if not self.names_in_files[name]:
                    raise InputError(
                        f"{setting}: there is no column {name!r} in "
                        f"{self.unshaped.parts[0].file.uri}. "
                        f"{did_you_mean(name, [*known, *set(self._made) - {name}])}"
                    )
        problems.raise_if_any()
        return {self.names_in_files[c.name]: key for key, c in read if c.stage == "file"}

    def fit(self, cache: ProfileCache | None, number_dates: Mapping[str, Sequence[str]]) -> None:
        """Reads the lookup tables, and infers the types of the columns that expressions read."""
        self._prepare()
        source, names = self.unshaped, self.typed.names
        for part in source.parts:  # The profile of these columns is not that of the whole file.
            part.file = part.file.model_copy(update={"shaping": fingerprint(names)})
        has_text = any(
            part.declared_types.get(name) in (None, pa.string())
            for part in source.parts
            for name in names
        )
        # A cache needs the ids, to quote no cell of a forgotten user.
        has_ids = self._user in names or (cache and has_text and self._user in source.names)
        time = source.data.time
        is_time_kept = time in number_dates and self.shaping.origin(time or "").stage == "file"
        time_formats = {time: number_dates[time]} if time and is_time_kept else {}
        self.typed.infer(self._user if has_ids else None, cache, time_formats)
        self._bind()

    def inferred_inputs(self) -> "InferredSchema | None":
        return self.unshaped.inferred_schema() if self.typed.names else None

    def restore(self, fitted: Shaping, inputs: "InferredSchema | None") -> None:
        """Takes what `fitted` and `inferred_inputs` gave in another process."""
        for table, join in zip(self.tables, fitted.joins, strict=True):
            table.join = join.model_copy()
        self.shaping.joins = [table.join for table in self.tables]
        self.fitted = fitted
        self._prepare()
        if inputs:
            self.unshaped.restore_schema(inputs)
        self.typed.settle_types()
        self._bind()

    def _prepare(self) -> None:
        wanted_by = dict(self._readers)
        inputs = self.shaping.inputs
        trained = {own: inputs[name] for name, own in self.names_in_files.items() if name in inputs}
        for index in self._joins:
            table = self.tables[index]
            table.load()
            for position, key in enumerate(self.shaping.keys_of(index)):
                if key.stage == "file" and table.has_dates_in(position):
                    name = self.names_in_files[key.name]
                    wanted_by[name] = table.setting
                    trained.setdefault(name, InputType(kind="timestamp"))
        trained = {name: kind for name, kind in trained.items() if name in wanted_by}
        self.typed = TypedColumns(self.unshaped, wanted_by, trained)

    def _bind(self) -> None:
        problems = Problems()
        for condition in self._conditions:
            with problems.collect():
                if self.evaluator(condition, None).type != pa.bool_():
                    raise InputError(
                        f"{condition.setting} is not true or false. Write a condition, such as "
                        "Quantity > 0."
                    )
        types = {}
        for name in self._made:
            with problems.collect():
                types[name] = self._type_of(self.shaping.origin(name))
        problems.raise_if_any()
        joins = [join.model_dump(exclude={"path", "rows"}) for join in self.shaping.joins]
        definition = fingerprint(joins, self.shaping.derive, self.shaping.filter)
        for part, unshaped in zip(self.parts, self.unshaped.parts, strict=True):
            part.reader.types |= types
            digest = fingerprint(definition, self.typed.conversions(unshaped))
            part.file = part.file.model_copy(update={"shaping": digest})

    def _type_of(self, column: Origin) -> pa.DataType:
        if column.stage == "file":
            return self.typed.arrow_type(self.names_in_files[column.name])
        if column.stage == "join":
            return self.tables[column.join].rows.schema.field(column.name).type
        return self.evaluator(self.shaping.expression(column.name), column).type

    def evaluator(self, expression: Expression, column: Origin | None) -> Evaluator:
        if expression not in self._evaluators:
            inputs = self.inputs_of(expression, column)
            types = {name: self._type_of(origin) for name, origin in inputs.items()}
            self._evaluators[expression] = Evaluator(expression, pa.schema(types))
        return self._evaluators[expression]

    def inputs_of(self, expression: Expression, column: Origin | None) -> dict[str, Origin]:
        """Maps names in lower case to columns, since SQL ignores case."""
        inputs, columns = {}, {}
        for name in expression.columns:
            origin = inputs[name.lower()] = self.shaping.origin(name, column)
            own_name = self.names_in_files[origin.name] if origin.stage == "file" else origin.name
            if columns.setdefault(name.lower(), own_name) != own_name:
                raise InputError(
                    f"{expression.setting} reads two columns that differ only in case, such as "
                    f"{name!r}. Derive a column with another name from one of them."
                )
        return inputs

    @cached_property
    def fitted(self) -> Shaping:
        """Holds what a model needs to shape other rows in the same way."""
        joins = [table.join for table in self.tables]
        if joins and self._user in self.unshaped.names:
            positions, users = self._sample_keys()
            joins = [table.with_copy(positions[i], users) for i, table in enumerate(self.tables)]
        return self.shaping.model_copy(update={"joins": joins, "inputs": self.typed.types})

    def _sample_keys(self) -> tuple[list[Cells], Cells]:
        """Returns the first rows' positions in each lookup table, and their users."""
        positions, users = [[] for _ in self.tables], []
        columns = [self._user, *filter(None, self.names_in_files.values())]
        chunks = ((p, c) for p in self.unshaped.parts for c in self.unshaped.chunks(p, columns))
        for part, (table, locate_row) in chunks:
            rows = ShapedRows(self, part, Chunk(table[:_ROWS_SAMPLED], locate_row))
            users.append(by_label(cells_or_nulls(rows.table, self._user), as_ids))
            for index, found in enumerate(positions):
                is_used = index in self._joins
                found.append(rows.positions(index) if is_used else pa.nulls(len(rows), pa.int32()))
            if sum(map(len, users)) >= _ROWS_SAMPLED:
                break
        sampled = [pa.chunked_array(found, pa.int32()) for found in positions]
        return sampled, pa.chunked_array(users, pa.string())

    def filtered_rows(self, part: Part, columns: list[str]) -> Iterator[ShapedRows]:
        """Yields the kept rows of an unshaped part, which can then give the shaped `columns`."""
        needed = self.shaping.lineage([*(n for n in columns if n in self._made), *self._filtered])
        needed += [key for index in self._joins for key in self.shaping.keys_of(index)]
        names = [self.names_in_files[column.name] for column in needed if column.stage == "file"]
        names += [name for name in columns if name not in self._made]
        is_in_memory = isinstance(part.file, TableInMemory) and len(self.parts) == 1
        kept, start = [], 0
        for chunk in self.unshaped.chunks(part, list(dict.fromkeys(names))):
            rows = ShapedRows(self, part, chunk)
            for condition in self._conditions:
                is_kept = rows.evaluate(condition, None)
                for label in self.shaping.labels_among(condition.columns):
                    is_kept = pc.or_kleene(is_kept, rows.is_missing(label))
                rows.keep(is_kept)
            if is_in_memory:
                kept.append(start + rows.numbers)
                start += rows.count_before_filter
            yield rows
        if is_in_memory:
            self._kept_in_memory = kept

    def kept_rows(self) -> np.ndarray | None:
        """Numbers the rows that the filter keeps, through all files, if there is a filter."""
        if not self._conditions:
            return None
        numbers, start = [np.zeros(0, np.int64)], 0
        if self._kept_in_memory is not None:
            return np.concatenate([*numbers, *self._kept_in_memory])
        for part in self.unshaped.parts:
            for rows in self.filtered_rows(part, []):
                numbers.append(start + rows.numbers)
                start += rows.count_before_filter
        return np.concatenate(numbers)

    def describe(self, column: Column) -> None:
        """Notes in a column's record what it is made from."""
        shaping = self.shaping
        if find_name(column.name, self._made):
            _, *parents = shaping.lineage([column.name], with_keys=False)
            joins = [each.join for each in shaping.lineage([column.name]) if each.stage == "join"]
            column.made_from = [self.names_in_files.get(each.name, each.name) for each in parents]
            keys = [key.name for index in joins for key in shaping.keys_of(index)]
            column.joined_on = [self.names_in_files.get(key, key) for key in dict.fromkeys(keys)]
            trained = shaping.model_copy(update={"inputs": self.typed.types})
            column.recipe = trained.recipe(column.name)

    @property
    def filtered_reason(self) -> str:
        return f"rows that do not pass {self.shaping.setting}.filter"

    def unmatched_reasons(self) -> dict[str, int]:
        """Readers count these rows as they count skipped lines, so that a cache keeps them."""
        return {f"rows find no match in {self.tables[i].setting}": i for i in self._joins}

    def check_counts(self, counts: Counter[str], rows: int) -> None:
        """Takes the readers' counts, and the number of rows that they have given."""
        # The few users that are scored may well have no rows in another log.
        needs_rows = self._is_training or self.shaping.setting == "data"
        if needs_rows and not rows and counts[self.filtered_reason]:
            raise InputError(
                f"{self.shaping.setting}.filter leaves none of the "
                f"{counts[self.filtered_reason]:,} rows of {self.unshaped.data.path}."
            )
        all_rows = rows + counts[self.filtered_reason]
        # A table of rows to leave out may well match none.
        filtered_by = {c.join for c in self.shaping.lineage(self._filtered) if c.stage == "join"}
        for reason, index in self.unmatched_reasons().items():
            table = self.tables[index]
            matches_none = rows and counts[reason] == all_rows
            if self._is_training and matches_none and index not in filtered_by:
                raise InputError(
                    f"{table.setting}: no row finds its key ({first_few(table.join.key)}) in "
                    f"{table.join.path}. Check that both tables hold the same keys."
                )

    def warnings(self, counts: Counter[str], rows: int) -> list[str]:
        all_rows = rows + counts[self.filtered_reason]
        unmatched = [
            f"{counts[reason]:,} of {all_rows:,} {reason}, so its columns are missing in them."
            for reason in self.unmatched_reasons()
            if counts[reason]
        ]
        return [*(warning for table in self.tables for warning in table.warnings), *unmatched]
