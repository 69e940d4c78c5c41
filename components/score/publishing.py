"""Streams the live model's scores to the store. The file appears only if the checks pass."""

from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...core.bundles.bundle import Bundle
from ...core.bundles.scoring import FileScorer
from ...core.errors import InputError
from ...core.evaluation.results import CheckFinding
from ...core.formatting import format_time
from ...core.history.definitions import MAIN
from ...core.progress import ProgressBar
from ...core.registry.records import Version
from ...core.registry.score_sets import PendingLabels, ScoreSet, ScoreSets
from ...core.registry.versions import Registry
from ...core.runs.result import ScoringResult
from ...core.spec import Spec
from ...core.tables.forgotten_users import ForgottenUsers
from ...core.tables.writing import write_tables
from .checks import ScoringChecks
from .labels import without_known_labels
from .sampling import SamplingMonitor, ScoreSamples

_MOST_FINDINGS_QUOTED = 3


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
    scorer, warnings = _open(bundle, spec, source, as_of, monitor, registry.store.root)
    samples = ScoreSamples(bundle, new_after if source == spec.data.path else None)
    scored_at = datetime.now(UTC)
    findings: list[CheckFinding] = []
    forgotten = ForgottenUsers.load(registry.store, spec.name)

    def stamped_tables() -> Iterator[pa.Table]:
        bar = ProgressBar(scorer.expected_rows, "scoring")
        for table in scorer.tables():
            bar.advance(len(table))
            table = forgotten.drop_rows(table, bundle.reading.user)
            samples.add(table)
            yield _stamp(table, version.number, scored_at)
        checks = ScoringChecks(bundle, spec.checks)
        findings.extend(checks.run(monitor, samples, previous.rows if previous else None))
        if any(finding.action == "stop" for finding in findings):
            raise _Stopped

    uri = sets.store.uri(sets.scores_path(set_id))
    result = ScoringResult(run=set_id, version=version.number, outcome="scored", reason="")
    try:
        result.rows = write_tables(stamped_tables(), uri)
    except _Stopped:
        result.outcome, result.reason = "stopped", _explain_stop(findings, sets.latest())
    summary = scorer.summary(result.rows)
    result.findings = findings
    result.warnings = [*warnings, *summary.warnings]
    result.warnings += [f"Skipped {count:,} {what}." for what, count in summary.skipped.items()]
    result.warnings += [finding.text for finding in findings if finding.action == "warn"]
    if result.outcome == "stopped":
        return result

    derivation = bundle.derivation
    if derivation and bundle.spec().cutoffs and samples.newest_time is not None:
        result.as_of = format_time(samples.newest_time, derivation.has_dates[MAIN])
    _keep_for_labels(spec, sets, set_id, bundle, version, samples, result.warnings)
    score_set = ScoreSet(
        id=set_id,
        uri=uri,
        version=version.number,
        scored_at=scored_at.isoformat(timespec="milliseconds"),
        as_of=result.as_of,
        rows=result.rows,
        source=source,
        newest_time=samples.newest_time,
    )
    sets.publish(score_set)
    what = f"users as of {result.as_of}" if result.as_of else "rows"
    result.reason = f"{spec.name}@{version.number} scored {result.rows:,} {what}."
    result.artifacts["scores"] = uri
    return result


def _open(
    bundle: Bundle, spec: Spec, source: str, as_of: str | None, monitor: SamplingMonitor, store: str
) -> tuple[FileScorer, list[str]]:
    """Reads the files as the model does or, if it cannot, as today's spec says."""
    own_spec = _with_todays_paths(bundle.spec(), spec)
    try:
        return FileScorer(bundle, own_spec, source, as_of, monitor, outside=store), []
    except InputError as error:
        data = spec.data.model_copy(update=own_spec.data.model_dump(include={"user", "time"}))
        try:
            todays_spec = own_spec.model_copy(update={"data": data})
            scorer = FileScorer(bundle, todays_spec, source, as_of, monitor, outside=store)
        except InputError:
            raise error from None
    return scorer, ["The live model's own `data` settings do not fit the files. The spec's do."]


def _with_todays_paths(own_spec: Spec, spec: Spec) -> Spec:
    """Points the model at the other tables where they are now, if the spec still has as many."""
    changes = {}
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


def _explain_stop(findings: list[CheckFinding], latest: ScoreSet | None) -> str:
    stops = [finding for finding in findings if finding.action == "stop"]
    causes = " ".join(finding.text for finding in stops[:_MOST_FINDINGS_QUOTED])
    kept = f", and those of {latest.scored_at[:10]} stay the newest" if latest else ""
    settings = " and ".join(dict.fromkeys(f"checks.{stop.check}: warn" for stop in stops))
    return (
        f"{causes} No scores were published{kept}. Fix the data, or if it is right, set {settings}."
    )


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
