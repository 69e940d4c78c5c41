"""Streams the live model's scores to the store. The file appears only if the checks pass."""

from collections.abc import Generator, Iterator
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..checks.findings import Problem, apply_actions, explain_stop
from ..checks.log_checks import LogChecks
from ..cleanup.erasure import finish_concurrent_erasure
from ..errors import InputError
from ..examples.definitions import MAIN
from ..examples.kinds import example_kind
from ..examples.tables import find_other_files
from ..formatting import format_time
from ..inference.bundle import Bundle
from ..inference.scoring import Scoring
from ..inference.scoring_files import lacks_columns
from ..io.files import SourceFile, find_files
from ..io.input_files import find_inputs
from ..io.shuffle import Spill
from ..io.users.forgotten_users import ForgottenUsers
from ..io.writing import write_tables
from ..parallel import current_cluster
from ..plugins import add_import_path
from ..progress import ProgressBar
from ..registry.records import Version
from ..registry.score_sets import PendingLabels, ScoreSet, ScoreSets
from ..registry.versions import Registry
from ..runs.ray_cluster import share_with_workers
from ..runs.result import ScoringResult
from ..runs.run import ScoringRun
from ..spec import Spec
from ..spec.durations import NEWEST
from ..spec.shaping import shaping_of
from .checks import check_ids, check_inputs, check_log_end, check_scores, check_targets
from .delivery import Delivery, deliver_scores
from .labels import LabelLookup, without_known_labels
from .performance import measure_performance
from .sampling import SamplingMonitor, ScoreSamples
from .summary import write_summary
from .volume import check_table_keeps_rows, check_volume


class _Stopped(Exception):
    """Is raised before the file is complete, so that it never appears."""


def score_with_live_model(spec: Spec, this_run: ScoringRun, as_of: str | None) -> ScoringResult:
    """Publishes new scores, and measures how well earlier ones did."""
    registry = Registry(this_run.store, spec.name)
    version = registry.live()
    if version is None:
        raise InputError(
            f"No version of {spec.name} is live in {registry.store.root}. Run the retraining "
            "pipeline until it promotes one, or check the store."
        )
    add_import_path(spec.code)
    classes = [spec.data.samples.dataset] if spec.data.samples else []
    share_with_workers(this_run.store, this_run.folder, _input_files(spec, this_run), classes)
    sets = ScoreSets(this_run.store, spec.name)
    labels = LabelLookup(spec, this_run.store.root)
    result = _Publication(spec, registry, version, this_run.id, as_of, labels).run()
    deliver_scores(spec, this_run.store, version, result)
    if alert := registry.erasure_alert():
        result.warnings.append(alert)
    is_log_scored = not example_kind(spec).one_per_row and not spec.scoring.path
    is_log_doubtful = result.outcome == "stopped" and is_log_scored
    try:
        if not is_log_doubtful:
            result.warnings += measure_performance(sets, labels)
    except InputError as error:  # the scores are good without it
        result.warnings.append(f"Earlier scores were not compared with their labels: {error}")
    result.performance = sets.performance()
    own_records = [record for record in result.performance if record.version == version.number]
    result.decay = own_records[-1].describe_decay() if own_records else []
    result.artifacts["report"] = this_run.store.uri(this_run.report_path)
    return result


def _input_files(spec: Spec, this_run: ScoringRun) -> Iterator[SourceFile]:
    outside = this_run.store.root
    yield from find_files(spec.scoring.path or spec.data.path, outside).files
    for files in find_other_files(spec, [], outside).values():
        yield from files


class _Publication:
    """One set of scores, from opening the input to becoming the newest set."""

    def __init__(
        self,
        spec: Spec,
        registry: Registry,
        version: Version,
        set_id: str,
        as_of: str | None,
        labels: LabelLookup,
    ) -> None:
        self._spec = spec
        self._registry = registry
        self._version = version
        self._id = set_id
        self._as_of = as_of
        self._labels = labels
        self._sets = sets = ScoreSets(registry.store, spec.name)
        self._delivery = Delivery.of(spec, registry.store)
        self._bundle = bundle = registry.bundle(version.number)
        self._trained_spec = bundle.spec()
        self._one_per_row = example_kind(self._trained_spec).one_per_row
        self._source = source = spec.scoring.path or spec.data.path
        earlier = [other for other in sets.all() if other.source == source and other.id != set_id]
        self._previous = previous = earlier[-1] if earlier else None
        self._batches = earlier if self._one_per_row and source != spec.data.path else []
        # A growing table is scored whole each time, and one week is a small part of it.
        new_after = previous.newest_time if previous and self._one_per_row else None
        self._inputs = SamplingMonitor(bundle, new_after)
        self._samples = ScoreSamples(bundle, new_after if source == spec.data.path else None)
        # This is the whole log, so its own end is the time to score at.
        time = NEWEST if as_of is None and not self._one_per_row else as_of
        self._scoring, self._warnings = _open(
            bundle, spec, source, time, self._inputs, registry.store.root
        )
        self._scored_at = datetime.now(UTC)
        self._forgotten = ForgottenUsers.load(registry.store, spec.name)
        self._problems: list[Problem] = []

    def run(self) -> ScoringResult:
        spec, scoring, store = self._spec, self._scoring, self._registry.store
        logs = scoring.logs()
        log_checks = LogChecks(store, spec.name, logs, "scoring" if spec.scoring.path else "data")
        self._problems += check_targets(spec, self._trained_spec, self._version)
        self._problems += check_ids(spec, store, scoring.source, self._version, self._warnings)
        self._problems += scoring.repeated_rows()
        self._problems += log_checks.run()
        if self._as_of is None:
            self._problems += check_log_end(self._bundle, logs, self._sets.latest())

        uri = store.uri(self._sets.scores_path(self._id))
        result = ScoringResult(
            run=self._id, version=self._version.number, outcome="scored", reason=""
        )
        # `forget` and `gc` remove what a killed run has left in its set's folder.
        spill = Spill.open(
            store if current_cluster() else None, f"{self._sets.folder}/{self._id}/work"
        )
        try:
            self._stop_if_failed()
            with closing(self._checked_tables(spill)) as tables:
                result.rows = write_tables(tables, uri)
        except _Stopped as stop:
            result.outcome, result.reason = "stopped", str(stop)
        finally:
            spill.discard()
        log_checks.record(has_passed=result.outcome == "scored")

        summary = scoring.summary()
        result.findings = apply_actions(self._problems, spec.checks)
        result.warnings = [*self._warnings, *log_checks.warnings, *summary.warnings]
        result.warnings += summary.describe_skipped()
        result.warnings += [finding.text for finding in result.findings if finding.action == "warn"]
        if result.outcome == "scored":
            self._publish(result)
        this_run = ScoringRun(store, spec.name, self._id)
        write_summary(this_run, result, self._samples, logs.values(), self._previous, spec.checks)
        return result

    def _checked_tables(self, spill: Spill) -> Generator[pa.Table, None, None]:
        """Yields the scores. After the last, it raises _Stopped if they fail a check."""
        bundle, samples, checks = self._bundle, self._samples, self._spec.checks
        bar = ProgressBar(self._scoring.expected_rows, "scoring")
        for table in self._scoring.tables(spill):
            bar.advance(len(table))
            table = self._forgotten.drop_rows(table, bundle.parse_options.user)
            samples.add(table)
            yield _stamp(table, self._version.number, self._scored_at)
        self._problems += check_inputs(bundle, self._inputs, checks)
        self._problems += check_scores(bundle, samples.by_row.table(), checks)
        self._problems += self._volume_problems()
        self._stop_if_failed()

    def _volume_problems(self) -> list[Problem]:
        # Whichever file the table's rows came from, it is about to lose them.
        in_table = self._delivery.newest_set() if self._delivery else None
        # The previous set may be for an earlier time, and so of fewer users.
        latest, now = self._sets.latest(), self._score_set()
        is_same_log = latest and latest.source == self._source and not self._one_per_row
        before = in_table or (latest if is_same_log else self._previous)
        if not before or not before.rows:
            return []
        if self._as_of is not None and before.is_for_later_time_than(now):
            return []  # These scores replace nothing.
        problems = check_volume(before, now, self._batches, self._spec.checks)
        if in_table and not problems:
            return check_table_keeps_rows(self._sets, in_table, now, self._scoring.source)
        return problems

    def _score_set(self) -> ScoreSet:
        """Describes the scores, once all are made."""
        newest_time, as_of = self._samples.newest_time(self._spec.checks), None
        derivation = self._bundle.derivation
        if derivation and not self._one_per_row and newest_time is not None:
            as_of = format_time(newest_time, derivation.has_dates[MAIN])
        return ScoreSet(
            id=self._id,
            uri=self._sets.store.uri(self._sets.scores_path(self._id)),
            version=self._version.number,
            scored_at=self._scored_at.isoformat(timespec="milliseconds"),
            as_of=as_of,
            rows=self._samples.rows,
            source=self._source,
            newest_time=newest_time,
        )

    def _stop_if_failed(self) -> None:
        latest = self._sets.latest()
        kept = f", and those of {latest.scored_at[:10]} stay the newest" if latest else ""
        reason = explain_stop(self._problems, self._spec, f"No scores were published{kept}.")
        if reason:
            raise _Stopped(reason)

    def _publish(self, result: ScoringResult) -> None:
        score_set = self._score_set()
        result.as_of = score_set.as_of
        self._keep_for_labels(score_set.newest_time, result.warnings)
        latest = self._sets.latest()
        if self._as_of is None and latest and latest.is_for_later_time_than(score_set):
            result.warnings.append(
                f"The log ends before {latest.as_of}, which the previous scores were for. If it "
                "has lost its newest rows, restore them and score again."
            )
        due_path = self._delivery.due_path if self._delivery else None
        self._sets.publish(score_set, self._as_of is None, due_path)
        finish_concurrent_erasure(self._registry, self._forgotten)
        what = f"users as of {result.as_of}" if result.as_of else "rows"
        result.reason = f"{self._spec.name}@{self._version.number} scored {result.rows:,} {what}."
        result.artifacts["scores"] = score_set.uri

    def _has_learned_from(self, cutoff: float | None) -> bool:
        """Says whether training saw the start of a censored label's span at this cut-off."""
        derivation, targets = self._bundle.derivation, self._bundle.schema.targets
        if self._one_per_row or cutoff is None or not derivation or derivation.log_end is None:
            return False
        return cutoff < derivation.log_end and any(target.IS_CENSORED for target in targets)

    def _keep_for_labels(self, newest_time: float | None, warnings: list[str]) -> None:
        """Stores a sample of the scores whose labels are not known yet, and so were not learned."""
        sets, targets = self._sets, self._trained_spec.targets
        if self._has_learned_from(newest_time):
            return
        no_inputs = {"numeric": [], "binary": [], "categorical": [], "samples": None}
        pending = PendingLabels(
            label_schema=self._bundle.schema.model_copy(
                update=no_inputs | {"weight": None, "events": None}
            ),
            labels={target.column: target.label for target in targets if target.label},
            promised=self._version.metrics,
        )
        sample = self._samples.of_users()
        try:
            rows = without_known_labels(self._labels, pending, sample)
        except InputError as error:
            warnings.append(f"These scores will not be compared with their labels: {error}")
            return
        if len(rows):
            with sets.store.create(sets.pending_rows_path(self._id)) as stream:
                pq.write_table(rows, stream)
            sets.store.write(sets.pending_labels_path(self._id), pending.to_bytes())


def _open(
    bundle: Bundle, spec: Spec, source: str, as_of: str | None, monitor: SamplingMonitor, store: str
) -> tuple[Scoring, list[str]]:
    """Reads the files as the model does or, if it cannot, as today's spec says."""
    own_spec = _with_todays_settings(bundle.spec(), spec)
    options = {"embedding": spec.scoring.embedding, "monitor": monitor, "outside": store}
    options["todays_spec"] = spec
    try:
        return Scoring(bundle, own_spec, source, as_of, **options), []
    except InputError as error:
        data = spec.data.model_copy(update=own_spec.data.model_dump(include={"user", "time"}))
        try:
            files = find_inputs(data.model_copy(update={"path": source}), store).files
            if not lacks_columns(bundle, files, data):
                data = data.model_copy(update=shaping_of(own_spec.data))
            changed_spec = own_spec.model_copy(update={"data": data})
            scoring = Scoring(bundle, changed_spec, source, as_of, **options)
        except InputError:
            raise error from None
    return scoring, ["The live model's own `data` settings do not fit the files. The spec's do."]


def _with_todays_settings(own_spec: Spec, spec: Spec) -> Spec:
    """Takes today's checks, and the other tables' paths if the spec still has as many."""
    declared = {"known_in_advance": spec.features.known_in_advance}
    changes: dict[str, object] = {
        "checks": spec.checks,
        "features": own_spec.features.model_copy(update=declared),
    }
    if len(own_spec.attributes) == len(spec.attributes):
        changes["attributes"] = spec.attributes
    if own_spec.history and spec.history and len(own_spec.history.logs) == len(spec.history.logs):
        pairs = zip(spec.history.logs, own_spec.history.logs, strict=True)
        logs = [log.model_copy(update=shaping_of(own_log)) for log, own_log in pairs]
        changes["history"] = spec.history.model_copy(update={"logs": logs})
    if own_spec.data.users and spec.data.users:
        changes["data"] = own_spec.data.model_copy(update={"users": spec.data.users})
    return own_spec.model_copy(update=changes)


def _stamp(table: pa.Table, version: int, scored_at: datetime) -> pa.Table:
    time = pa.scalar(scored_at, pa.timestamp("ms", "UTC"))
    table = table.append_column("model_version", [np.full(len(table), version, np.int32)])
    return table.append_column("scored_at", pa.repeat(time, len(table)))
