"""Fits the definitions of the derived features, on rows of training users alone."""

import re
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from ..examples.kinds import example_kind
from ..features.lineage import why_it_tells_the_label, why_made_from_excluded
from ..features.parse_options import ColumnOptions
from ..features.selection import check_duration_units, check_no_parse_problems, reason_to_exclude
from ..io.column_types.cells import as_ids
from ..io.column_types.type_inference import Column
from ..spec import Spec
from ..spec.durations import parse_duration
from ..spec.history import Attributes, History, Log
from .definitions import MAIN, Derivation, DerivedFeature, EventSequence, EventSteps, Span
from .events import Events, Timeline
from .feature_choice import (
    ColumnRoles,
    FeatureProposer,
    LogDescription,
    Proposal,
    choose_spans,
    find_measurement_column,
    find_roles,
)
from .features import example_times
from .sequence_choice import default_sequences, sequence_of_events, sequence_of_items
from .tables import InputTable

_END_NAME = re.compile(r"(?i)(^|[\W_])(to|until|ends?|ended|expir\w*|cancel\w*)($|[\W_])")


class DerivationFitter:
    """`samples` holds some training users' rows by table, and `examples` those users' examples."""

    def __init__(
        self,
        spec: Spec,
        tables: Mapping[str, InputTable],
        samples: Mapping[str, Events],
        examples: Events,
        warnings: list[str],
    ) -> None:
        self._spec = spec
        self._tables = tables
        self._samples = samples
        self._examples = examples
        self._warnings = warnings
        self._timed_logs: list[LogDescription] = []
        self._event_log: LogDescription | None = None  # the largest of those

    def fit(self) -> Derivation:
        spec, history = self._spec, self._spec.history_settings
        attributes: list[DerivedFeature] = []
        logs: list[LogDescription] = []
        if history and spec.data.time:
            logs.append(self._describe_log(MAIN, history, history))
        for name, (_, settings) in spec.other_tables().items():
            if isinstance(settings, Attributes):
                attributes += self._attribute_features(name, settings)
            elif history:
                logs.append(self._describe_log(name, history, settings))
        self._timed_logs = [log for log in logs if log.has_times]
        self._event_log = max(self._timed_logs, key=lambda log: len(log.sample), default=None)
        proposals = [proposal for log in logs for proposal in FeatureProposer(log).proposals()]
        chosen = self._choose(proposals, history.max_features) if history else []
        taken = {*self._examples.table.schema.names, *spec.target_columns}
        derivation = Derivation(
            tables={name: table.keys for name, table in self._tables.items()},
            features=_with_unique_names([*attributes, *chosen], taken),
            events=self._choose_events(logs, history) if history else None,
            has_dates={name: self._has_dates(name) for name in self._tables},
        )
        for name, table in self._tables.items():
            derivation.readings[name] = {
                column: _reading_of(table.source.columns[column])
                for column in derivation.columns_of(name)
                if column != table.keys.user
            }
            if name != MAIN and (shaping := table.source.fitted_shaping()):
                derivation.shapings[name] = shaping
        return derivation

    def _choose_events(self, logs: list[LogDescription], history: History) -> EventSequence | None:
        """A task's events come from `data.path`, and others from the log with the most rows."""
        length = None if history.events == "auto" else history.events
        if columns := self._spec.event_columns():
            sequence = sequence_of_items(logs[0], self._examples.timeline, columns, length)
        elif length and self._event_log:
            if history.bucket:
                table = self._tables[self._event_log.table]
                time = table.source.columns[table.keys.time or ""]
                check_duration_units({"history.bucket": history.bucket}, time)
            sequence = sequence_of_events(self._event_log, length, history.bucket)
        else:
            return None
        return _with_unique_fields(sequence)

    def event_candidates(self, derivation: Derivation) -> list[EventSequence]:
        """Proposes events for `auto`, from only the columns that the derivation still reads."""
        log, examples = self._event_log, self._examples.timeline
        if not log or not len(log.sample):
            return []
        times = example_times(log.sample.timeline, examples, bool(self._spec.data.time))
        examples = Timeline(examples.groups, times)
        every = self._spec.cutoffs.every if self._spec.cutoffs else None
        candidates = default_sequences(log, examples, self._has_dates(log.table), every)
        return [_of_columns_read(sequence, derivation) for sequence in candidates]

    def events_like(self, steps: EventSteps, derivation: Derivation) -> EventSequence | None:
        """Returns the same steps as an earlier model has, unless their log is gone."""
        for log in self._timed_logs:
            if log.table == steps.table and len(log.sample):
                sequence = sequence_of_events(log, steps.length, steps.bucket)
                return _of_columns_read(sequence, derivation)
        return None

    def _has_dates(self, name: str) -> bool:
        return self._tables[name if self._tables[name].keys.time else MAIN].has_dates

    def _choose(self, proposals: list[Proposal], limit: int) -> list[DerivedFeature]:
        unique: dict[str, Proposal] = {}
        for proposal in sorted(proposals, key=lambda proposal: proposal.priority):
            unique.setdefault(proposal.feature.model_dump_json(), proposal)
        if len(unique) > limit:
            self._warnings.append(
                f"Of {len(unique):,} possible history features, the {limit:,} most basic ones are "
                "used. For more, raise history.max_features."
            )
        kept = {id(proposal) for proposal in list(unique.values())[:limit]}
        return [proposal.feature for proposal in proposals if id(proposal) in kept]

    def _usable_columns(self, name: str, settings: History | Log | Attributes) -> list[Column]:
        """Returns the columns of a table that features may be made from."""
        spec, table = self._spec, self._tables[name]
        skipped = {table.keys.user, table.keys.time, *spec.features.exclude}
        wanted = settings.columns
        excluded = [*spec.features.exclude]
        if not isinstance(settings, History):
            skipped |= set(settings.exclude)
            excluded += settings.exclude
        else:
            data = spec.data
            skipped |= {
                data.weight,
                data.veto,
                data.sequence,
                data.samples.column if data.samples else None,
                data.users.key if data.users else None,
            }
            # An earlier row's time to the event tells what comes after the example.
            skipped |= set(spec.censored_columns) - set(wanted or [])
            listed = [
                column for names in (spec.features.listed() or {}).values() for column in names
            ]
            if wanted is None and set(listed) & set(table.source.columns):
                wanted = [*listed, *spec.target_columns]
        columns = []
        for column in table.source.columns.values():
            if column.name in skipped or (wanted is not None and column.name not in wanted):
                continue
            if reason_to_exclude(column):
                continue
            # Earlier rows would have to hide such a column for as long as they hide the label.
            if name == MAIN and wanted is None and self._tells_the_label(column.name):
                continue
            reason = why_made_from_excluded(spec, column, excluded) if wanted is None else None
            if reason:
                self._warnings.append(
                    f"Column {column.name!r} gives no features, because {reason}."
                )
                continue
            # A log often has codes such as "R" among its numbers, and is too large to correct.
            if column.problem and isinstance(settings, Log) and wanted is None:
                self._warnings.append(f"{column.problem} Until then, it gives no features.")
                continue
            columns.append(column)
        check_no_parse_problems(columns)
        return columns

    def _tells_the_label(self, name: str) -> bool:
        spec, columns = self._spec, self._tables[MAIN].source.columns
        if name in spec.target_columns or name not in columns or spec.hides_own_columns:
            return False
        return why_it_tells_the_label(spec, columns[name], columns) is not None

    def _attribute_features(self, name: str, settings: Attributes) -> Iterator[DerivedFeature]:
        has_dated_examples = self._has_dates(MAIN)
        known_in_advance = self._spec.features.known_in_advance
        for column in self._usable_columns(name, settings):
            # A birth date means the same at every cut-off only as an age.
            is_date = column.type == "timestamp" and has_dated_examples
            if is_date or self._ends_its_row(name, column):
                feature_name, aggregate = f"{column.name}_days_ago", "age"
            else:
                feature_name, aggregate = column.name, "newest"
            yield DerivedFeature(
                name=feature_name,
                table=name,
                aggregate=aggregate,
                column=column.name,
                hides_future=aggregate == "age" and column.name not in known_in_advance,
            )

    def _ends_its_row(self, name: str, column: Column) -> bool:
        """Where times are plain numbers, recognises a column such as `valid_to` among them."""
        table, rows = self._tables[name], self._samples[name]
        if table.has_dates or not table.keys.time or column.type not in ("integer", "number"):
            return False
        values, times = rows.numbers(column.name), rows.timeline.times
        if not self._spec.data.time or np.mean(values < times) > 0.1:
            return False
        has_next = np.diff(rows.timeline.groups) == 0
        meets_next = np.abs(values[:-1] - times[1:])[has_next] <= 1
        return bool(_END_NAME.search(column.name)) or bool(
            len(meets_next) and meets_next.mean() > 0.9
        )

    def _describe_log(self, name: str, history: History, settings: History | Log) -> LogDescription:
        spec, table, sample = self._spec, self._tables[name], self._samples[name]
        labels = [target.label for target in spec.targets if target.label and name == MAIN]
        roles = self._roles(name, settings)
        label_delays = {}
        if name == MAIN and example_kind(spec).one_per_row:
            label_delays = dict.fromkeys(
                spec.target_columns, parse_duration(spec.data.label_delay or 0)
            )
        example_columns = set(self._examples.table.schema.names)
        if spec.hides_own_columns:
            example_columns &= set(spec.features.categorical or [])
        return LogDescription(
            table=name,
            sample=sample,
            roles=roles,
            spans=self._spans(name, history) if table.keys.time else [],
            has_times=table.keys.time is not None,
            measurement_column=settings.by
            or (None if label_delays else find_measurement_column(sample, roles)),
            label_delays=label_delays,
            label_columns=[label.of for label in labels if label.of and label.of in roles.numbers],
            case_sensitive=[
                column for label in labels if label.match_case for column in label.where
            ],
            label_filters=[
                (column, value)
                for label in labels
                for column, values in label.where.items()
                if column not in spec.features.exclude
                for value in as_ids(pa.array(values)).drop_null().to_pylist()
            ],
            example_categories=[
                column
                for column in roles.categories
                if column in example_columns
                and column not in spec.target_columns
                and not self._tells_the_label(column)
                and spec.data.time
            ],
        )

    def _roles(self, name: str, settings: History | Log) -> ColumnRoles:
        spec = self._spec
        columns = self._usable_columns(name, settings)
        categories = {*(spec.features.categorical or []), settings.by}
        numbers: set[str | None] = {*(spec.features.numeric or [])}
        if name == MAIN:
            categories |= {
                column for column, kind in spec.target_kinds.items() if kind == "categorical"
            }
            categories |= set(spec.event_columns())
            numbers |= {target.label.number_column for target in spec.targets if target.label}
        roles = find_roles(self._samples[name], columns, categories, numbers)
        for column, reason in roles.unused.items():
            self._warnings.append(f"Column {column!r} gives no history features, because {reason}.")
        return roles

    def _spans(self, name: str, history: History) -> list[Span]:
        if history.spans is not None:
            return [Span(duration=duration) for duration in history.spans]
        log, examples = self._samples[name].timeline, self._examples.timeline
        times = example_times(log, examples, have_times=bool(self._spec.data.time))
        spans = choose_spans(log, Timeline(examples.groups, times), self._has_dates(name))
        for target in self._spec.targets:  # the label's own span is what "last time" looked like
            if target.label and name == MAIN:
                span = Span(duration=target.label.within)
                if span.length not in [other.length for other in spans]:
                    spans.append(span)
        return sorted(spans, key=lambda span: span.length)


def _reading_of(column: Column) -> ColumnOptions:
    return ColumnOptions(
        type=column.type,
        cell_format=None if column.fits_either_order else column.cell_format,
        is_label=column.type == "text",
        real_dates=column.real_dates,
    )


def _of_columns_read(sequence: EventSequence, derivation: Derivation) -> EventSequence:
    """Leaves out the fields whose columns give no feature, as those that leak do not."""
    read = {None, *derivation.columns_of(sequence.table)}
    fields = [
        field
        for field in sequence.fields
        if {field.column, field.where[0] if field.where else None} <= read
    ]
    return _with_unique_fields(sequence.model_copy(update={"fields": fields, "drops_blocks": True}))


def _with_unique_fields(sequence: EventSequence) -> EventSequence:
    """The log's own columns keep their names, and the two fields of time give way."""
    others = _with_unique_names(sequence.fields[2:], set())
    times = _with_unique_names(sequence.fields[:2], {field.name for field in others})
    return sequence.model_copy(update={"fields": [*times, *others]})


def _with_unique_names(features: Iterable[DerivedFeature], taken: set[str]) -> list[DerivedFeature]:
    """Numbers a name that a column or another feature has already."""
    taken = set(taken)
    renamed = []
    for feature in features:
        name, number = feature.name, 1
        while name in taken:
            number += 1
            name = f"{feature.name}_{number}"
        taken.add(name)
        renamed.append(feature.model_copy(update={"name": name}))
    return renamed
