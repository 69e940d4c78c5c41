"""Streams the live model's scores to the store. The file appears only if the checks pass."""

from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...core.checks.compare import compare_volume
from ...core.checks.findings import Problem, apply_actions, explain_stop
from ...core.checks.log_checks import LogChecks
from ...core.cleanup.erasure import finish_concurrent_erasure
from ...core.errors import InputError
from ...core.examples.definitions import MAIN
from ...core.formatting import format_time
from ...core.inference.bundle import Bundle
from ...core.inference.scoring import Scoring
from ...core.io.users.forgotten_users import ForgottenUsers
from ...core.io.writing import write_tables
from ...core.progress import ProgressBar
from ...core.registry.records import Version
from ...core.registry.score_sets import PendingLabels, ScoreSet, ScoreSets
from ...core.registry.versions import Registry
from ...core.runs.result import ScoringResult
from ...core.spec import Spec
from ...core.spec.durations import NEWEST
from .checks import check_ids, check_inputs, check_log_end, check_scores
from .labels import without_known_labels
from .sampling import SamplingMonitor, ScoreSamples


class _Stopped(Exception):
    """Is raised before the file is complete, so that it never appears."""


def publish_scores(
    spec: Spec, registry: Registry, version: Version, set_id: str, as_of: str | None
) -> ScoringResult:
    sets, bundle = ScoreSets(registry.store, spec.name), registry.bundle(version.number)
    source = spec.scoring.path or spec.data.path
    earlier_sets = [other for other in sets.all() if other.source == source and other.id != set_id]
    previous = earlier_sets[-1] if earlier_sets else None
    # A growing table is scored whole each time, and one week is a small part of it.
    new_after = previous.newest_time if previous and not bundle.spec().cutoffs else None
    monitor = SamplingMonitor(bundle, new_after)
    # This is the whole log, so its own end is the time to score at.
    time = NEWEST if as_of is None and bundle.spec().cutoffs else as_of
    scoring, warnings = _open(bundle, spec, source, time, monitor, registry.store.root)
    samples = ScoreSamples(bundle, new_after if source == spec.data.path else None)
    scored_at = datetime.now(UTC)
    forgotten = ForgottenUsers.load(registry.store, spec.name)
    logs = scoring.logs()
    log_checks = LogChecks(
        registry.store, spec.name, logs, "scoring" if spec.scoring.path else "data"
    )
    problems: list[Problem] = [
        *check_ids(spec, registry.store, scoring.source, version, warnings),
        *scoring.repeated_rows(),
        *log_checks.run(),
    ]
    if as_of is None:
        problems += check_log_end(bundle, logs, sets.latest())

    def stop_if_failed() -> None:
        latest = sets.latest()
        kept = f", and those of {latest.scored_at[:10]} stay the newest" if latest else ""
        reason = explain_stop(problems, spec, f"No scores were published{kept}.")
        if reason:
            raise _Stopped(reason)

    def stamped_tables() -> Iterator[pa.Table]:
        bar = ProgressBar(scoring.expected_rows, "scoring")
        for table in scoring.tables():
            bar.advance(len(table))
            table = forgotten.drop_rows(table, bundle.reading.user)
            samples.add(table)
            yield _stamp(table, version.number, scored_at)
        problems.extend(check_inputs(bundle, monitor, spec.checks))
        problems.extend(check_scores(bundle, samples.by_row.table(), spec.checks))
        # Scores for an earlier time are of fewer users.
        before = sets.latest() if bundle.spec().cutoffs and previous else previous
        if before and before.rows and as_of is None:
            problems.extend(compare_volume(before.rows, samples.rows, "scores", spec.checks))
        stop_if_failed()

    uri = sets.store.uri(sets.scores_path(set_id))
    result = ScoringResult(run=set_id, version=version.number, outcome="scored", reason="")
    try:
        stop_if_failed()
        result.rows = write_tables(stamped_tables(), uri)
    except _Stopped as stop:
        result.outcome, result.reason = "stopped", str(stop)
    log_checks.record(has_passed=result.outcome == "scored")
    summary = scoring.summary()
    result.findings = apply_actions(problems, spec.checks)
    result.warnings = [*warnings, *log_checks.warnings, *summary.warnings]
    result.warnings += summary.describe_skipped()
    result.warnings += [finding.text for finding in result.findings if finding.action == "warn"]
    if result.outcome == "stopped":
        return result

    newest_time = samples.newest_time(spec.checks)
    derivation = bundle.derivation
    if derivation and bundle.spec().cutoffs and newest_time is not None:
        result.as_of = format_time(newest_time, derivation.has_dates[MAIN])
    _keep_for_labels(spec, sets, set_id, bundle, version, samples, result.warnings)
    score_set = ScoreSet(
        id=set_id,
        uri=uri,
        version=version.number,
        scored_at=scored_at.isoformat(timespec="milliseconds"),
        as_of=result.as_of,
        rows=result.rows,
        source=source,
        newest_time=newest_time,
    )
    latest = sets.latest()
    if as_of is None and latest and latest.is_for_later_time_than(score_set):
        result.warnings.append(
            f"The log ends before {latest.as_of}, which the previous scores were for. If it has "
            "lost its newest rows, restore them and score again."
        )
    sets.publish(score_set, is_current=as_of is None)
    finish_concurrent_erasure(registry, forgotten)
    what = f"users as of {result.as_of}" if result.as_of else "rows"
    result.reason = f"{spec.name}@{version.number} scored {result.rows:,} {what}."
    result.artifacts["scores"] = uri
    return result


def _open(
    bundle: Bundle, spec: Spec, source: str, as_of: str | None, monitor: SamplingMonitor, store: str
) -> tuple[Scoring, list[str]]:
    """Reads the files as the model does or, if it cannot, as today's spec says."""
    own_spec = _with_todays_settings(bundle.spec(), spec)
    try:
        return Scoring(bundle, own_spec, source, as_of, monitor=monitor, outside=store), []
    except InputError as error:
        data = spec.data.model_copy(update=own_spec.data.model_dump(include={"user", "time"}))
        try:
            todays_spec = own_spec.model_copy(update={"data": data})
            scoring = Scoring(bundle, todays_spec, source, as_of, monitor=monitor, outside=store)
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
        changes["history"] = spec.history
    if own_spec.data.users and spec.data.users:
        changes["data"] = own_spec.data.model_copy(update={"users": spec.data.users})
    return own_spec.model_copy(update=changes)


def _stamp(table: pa.Table, version: int, scored_at: datetime) -> pa.Table:
    time = pa.scalar(scored_at, pa.timestamp("ms", "UTC"))
    table = table.append_column("model_version", [np.full(len(table), version, np.int32)])
    return table.append_column("scored_at", pa.repeat(time, len(table)))


def _keep_for_labels(
    spec: Spec,
    sets: ScoreSets,
    set_id: str,
    bundle: Bundle,
    version: Version,
    samples: ScoreSamples,
    warnings: list[str],
) -> None:
    """Stores a sample of the scores whose labels are not known yet, so no model has seen them."""
    own_spec = bundle.spec()
    no_features = {"numeric": [], "binary": [], "categorical": [], "samples": None, "weight": None}
    pending = PendingLabels(
        label_schema=bundle.schema.model_copy(update=no_features),
        labels={target.column: target.label for target in own_spec.targets if target.label},
        promised=version.metrics,
    )
    try:
        rows = without_known_labels(spec, pending, samples.of_users(), sets.store.root)
    except InputError as error:
        warnings.append(f"These scores will not be compared with their labels: {error}")
        return
    if len(rows):
        with sets.store.create(sets.pending_rows_path(set_id)) as stream:
            pq.write_table(rows, stream)
        sets.store.write(sets.pending_labels_path(set_id), pending.to_bytes())
