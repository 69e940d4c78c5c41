"""Runs the data checks on what is scored, and on the scores, before they are published."""

from collections.abc import Iterator

import pyarrow as pa

from ..checks.compare import (
    MANY_PERCENTILES,
    MIN_ROWS,
    USER,
    Sample,
    compare,
    is_constant,
    sampling_noise,
)
from ..checks.findings import Problem
from ..checks.logs import LogSample
from ..checks.user_ids import find_respelling
from ..errors import first_few
from ..evaluation.results import TargetEvaluation
from ..examples.definitions import MAIN
from ..examples.kinds import example_kind
from ..features.monitoring import moving_features
from ..formatting import format_time
from ..inference.bundle import Bundle
from ..io.source import Source
from ..io.users.assignments import UNASSIGNED, load_assignments
from ..io.users.ids import user_keys
from ..registry.records import Version
from ..registry.score_sets import ScoreSet
from ..spec import Spec
from ..spec.evaluation import Checks
from ..store import Store
from ..tasks import Task
from .sampling import SamplingMonitor

_NEARLY_ALL = 0.9
_RISE_OF_STRONG_FEATURE = 1.0  # of the loss, when the feature is shuffled


def check_targets(spec: Spec, trained: Spec, live: Version) -> list[Problem]:
    """Finds a live model that answers another question, as when two specs share a name."""
    unanswered = [target.column for target in spec.targets if not target.is_among(trained.targets)]
    is_redefined = any(target.column in unanswered for target in trained.targets)
    if len(unanswered) < len(spec.targets) and not is_redefined:
        return []
    text = (
        f"The live model, {spec.name}@{live.number}, does not predict {first_few(unanswered)} as "
        "this spec defines it."
    )
    advice = "For a new question, give the spec a `name` of its own, and run it."
    return [Problem("columns", text, advice=advice, auto_action="stop")]


def check_ids(
    spec: Spec, store: Store, source: Source, live: Version, warnings: list[str]
) -> list[Problem]:
    """Finds respelled ids, which split a user's history in two and match nobody downstream."""
    if spec.checks.ids == "off" or spec.data.user not in source.schema.names:
        return []
    known, ids = load_assignments(store, spec.name), source.ids.values.drop_null()
    keys = user_keys(ids)
    is_new = known.look_up(keys) == UNASSIGNED
    respelling = find_respelling(known, ids, keys, is_new, source, spec.data, live.files)
    if respelling and not respelling.is_certain:
        warnings.append(respelling.finding)
    return [Problem("ids", respelling.finding)] if respelling and respelling.is_certain else []


def check_log_end(
    bundle: Bundle, logs: dict[str, LogSample], latest: ScoreSet | None
) -> list[Problem]:
    """Finds a log that ends before both the training log and the latest scores: it is cut short."""
    log, trained_until = logs.get(MAIN), bundle.derivation.log_end if bundle.derivation else None
    if not (log and trained_until and latest and latest.newest_time):
        return []
    if log.coverage.end + log.cycle >= min(trained_until, latest.newest_time):
        return []
    end = format_time(log.coverage.end, log.coverage.has_dates)
    text = f"The log ends at {end}, before the one that the live model was trained on."
    return [Problem("gaps", text)]


def check_inputs(bundle: Bundle, inputs: SamplingMonitor, checks: Checks) -> list[Problem]:
    """Compares the inputs with the training rows. Features of history have their logs checked."""
    derivation = bundle.derivation
    moving = moving_features(bundle.schema, bundle.parse_options.time)
    moving |= derivation.ages() if derivation else set()
    from_history = derivation.history_features() if derivation else set()
    features = [feature for feature in bundle.schema.features if feature.column not in from_history]
    numeric = [feature.column for feature in features if feature.label_encoder() is None]

    def as_sample(rows: pa.Table | None, name: str) -> Sample | None:
        if rows is None or len(rows) < MIN_ROWS:
            return None
        columns = {USER: rows[USER]}
        for feature in features:
            cells, encoder = rows[feature.column], feature.label_encoder()
            if encoder:  # as the model reads them, so that `Red` is no drift from `red`
                cells = pa.array(encoder.onnx_input(cells), pa.string(), cells.is_null().to_numpy())
            columns[feature.column] = cells
        return Sample.of_rows(pa.table(columns), numeric, name)._replace(is_of_one_moment=True)

    trained = {name: stats for name, stats in bundle.stats.columns.items() if stats.count}
    old_rows = as_sample(inputs.old_rows(), "old rows")
    comparisons = [
        (Sample(trained), as_sample(inputs.all_rows.table(), "rows")),
        (
            Sample(trained, old_rows.rows if old_rows else None),
            as_sample(inputs.new_rows.table(), "new rows"),
        ),
    ]
    problems = {}
    for reference, sample in comparisons:
        for problem in compare(reference, sample, checks, moving) if sample else []:
            problems[problem.check, problem.column] = problem
        for column in _vanished_strong_features(bundle, reference, sample) if sample else []:
            if column in checks.ignore:
                continue
            text = (
                f"{column!r} carries the model, but has one value in all the rows to score. It "
                "seems to be written after the label, and so to have leaked it in training."
            )
            advice = f"If so, train again, and set features.exclude: [{column}]."
            problems["constant", column] = Problem("leakage", text, column, advice=advice)
    for rows, name in ((inputs.all_rows.table(), "rows"), (inputs.new_rows.table(), "new rows")):
        if rows is not None and len(rows) >= MIN_ROWS:
            for column in _unreadable_columns(bundle, rows):
                if column not in (*checks.ignore, *from_history):
                    text = (
                        f"{column!r} has labels that the model does not know in nearly all {name}."
                    )
                    problems["missing", column] = Problem("missing", text, column)
    # Examples at cut-offs weigh early users more than today's list of users does.
    may_drift = not example_kind(bundle.spec()).one_per_row
    return [problem for problem in problems.values() if problem.check != "drift" or not may_drift]


def _vanished_strong_features(bundle: Bundle, reference: Sample, sample: Sample) -> list[str]:
    """Returns the features that the model relies on heavily, and that now have only one value."""
    strong = {
        column
        for target in bundle.load_evaluation().targets.values()
        for column, rise in target.importance.items()
        if rise.low > _RISE_OF_STRONG_FEATURE
    }
    return [
        column
        for column, stats in sample.stats.items()
        if column in strong and stats.count and is_constant(stats)
        if len(set(reference.stats[column].quantiles)) < MANY_PERCENTILES
    ]


def _unreadable_columns(bundle: Bundle, rows: pa.Table) -> list[str]:
    """Returns the columns in which the live model knows hardly any label, as after a renaming."""
    monitor = bundle.input_monitor()
    monitor.add(rows)
    return [
        column
        for column, shares in monitor.all_shares().items()
        if shares.unknown - monitor.expected[column].shares.unknown > _NEARLY_ALL
    ]


def check_scores(bundle: Bundle, scores: pa.Table | None, checks: Checks) -> Iterator[Problem]:
    if scores is None or len(scores) < MIN_ROWS:
        return
    tested = bundle.load_evaluation().targets
    # With cut-offs, the test is from another season, and its scores are no reference.
    may_drift = not example_kind(bundle.spec()).one_per_row
    for target in bundle.schema.targets:
        name = target.output_name()
        if name in checks.ignore:
            continue
        drift = _score_drift(target, tested[target.name], scores[name])
        if drift > checks.max_drift and target.is_stuck(scores[name]):
            yield Problem("constant", f"Every row has the same {name}.", name)
        elif drift > checks.max_drift + sampling_noise(len(scores)) and not may_drift:
            text = f"{name} has drifted by at least {drift:.2f} from the test users' scores."
            yield Problem("drift", text, name)


def _score_drift(target: Task, tested: TargetEvaluation, scores: pa.ChunkedArray) -> float:
    by_predicted_class = map(sum, zip(*tested.confusion, strict=True))
    predicted = dict(zip(tested.classes, by_predicted_class, strict=False))
    return target.score_drift(scores, tested.curves.get("candidate"), predicted)
