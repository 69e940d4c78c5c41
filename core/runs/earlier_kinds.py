"""Looks up the kind that each inferred feature had in earlier runs, so that it can keep it."""

from ..errors import Failure, StoreUnreachable
from ..features.schema import FeatureSchema
from ..features.selection import EarlierKind, has_kind_from_spec
from ..inference.bundle import Bundle
from ..io.stats import Stats
from ..spec import Spec
from .outputs.stats import StatsOutput
from .run import Run

#: People change these settings to give a column another type, so a change starts afresh.
_TYPE_SETTINGS = {"missing", "text", "decimal", "date_order"}


def find_earlier_kinds(spec: Spec, live: Bundle | None, this_run: Run) -> dict[str, EarlierKind]:
    """Returns the kinds in the live model, or else in the last run that inferred them alike."""
    if spec.features.listed():
        return {}
    if live and _infers_alike(live.spec(), spec):
        return _kinds(spec, live.schema, live.load_stats())
    store = this_run.store
    for run in reversed(Run.all_of(store, spec.name)):
        try:
            output = run.last_output(StatsOutput) if run.has_snapshot() else None
            if output and _infers_alike(run.snapshot.spec, spec):
                return _kinds(spec, output.load_schema(store), output.load_stats(store))
        except StoreUnreachable:
            raise
        except Failure:  # `gc` has removed the run's statistics.
            continue
    return {}


def _infers_alike(earlier: Spec, spec: Spec) -> bool:
    if earlier.features.listed():
        return False
    settings = spec.data.model_dump(include=_TYPE_SETTINGS)
    return earlier.data.model_dump(include=_TYPE_SETTINGS) == settings


def _kinds(spec: Spec, schema: FeatureSchema, stats: Stats) -> dict[str, EarlierKind]:
    kinds: dict[str, EarlierKind] = {}
    for feature in schema.numeric:
        kinds[feature.column] = "date" if feature.source == "timestamp" else "numeric"
    for feature in schema.binary:
        kinds[feature.column] = "binary"
    for feature in schema.categorical:
        column = stats.columns[feature.column]
        # Labels that hardly repeat may have been numbers with stray text, which was since fixed.
        if sum(column.vocabulary.values()) >= column.count / 2:
            kinds[feature.column] = "categorical"
    # A column that was empty has not shown its kind.
    return {
        name: kind
        for name, kind in kinds.items()
        if stats.columns[name].count and not has_kind_from_spec(spec, name)
    }
