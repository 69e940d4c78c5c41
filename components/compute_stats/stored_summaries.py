"""Stores each file's summary, so that no later run reads the file again."""

from ...core.documents import fingerprint
from ...core.features.summaries import Summaries, summarise, users_needed
from ...core.io.stats import ColumnStats
from ...core.progress import ProgressBar
from ...core.runs.outputs.split_reader import Splits
from ...core.runs.outputs.stats import StatsOutput
from ...core.runs.outputs.step_output import PendingOutput
from ...core.runs.step_context import StepContext
from ...core.spec.columns import Kind


class StoredSummaries:
    """Takes a summary from an earlier run's output, or else from the rows."""

    def __init__(self, step: StepContext, kinds: dict[str, Kind], splits: Splits) -> None:
        self._spec = step.spec
        self._store = step.store
        self._kinds = kinds
        self._splits = splits
        self._min_users = users_needed(step.spec, splits)
        features = step.spec.features
        settings = [kinds | step.spec.tasks, features.min_count, features.max_categories]
        settings += step.spec.censored_columns
        #: By file, the summary's name in an output. Only files with a content key have one.
        self._names = {
            file: f"summaries/{fingerprint(key, *settings, self._min_users)}"
            for file, key in splits.content_keys().items()
        }
        outputs = step.recent_outputs(StatsOutput) if self._names else []
        paths = {name: output.path(name) for output in outputs for name in output.files}
        self._earlier_paths = {
            file: paths[name] for file, name in self._names.items() if name in paths
        }

    def merge(self, pending: PendingOutput) -> dict[str, ColumnStats]:
        """Returns each column's statistics, and keeps the files' summaries in the output."""
        bar = ProgressBar(self._splits.rows("train"), "summarising")
        stored_paths = self._earlier_paths

        def summarise_file(file: str) -> Summaries:
            summaries, content = self._empty(), None
            if file in stored_paths:
                content = self._store.require(stored_paths[file])
                summaries.restore(content)
            else:
                summaries.read(self._splits, file, bar)
            if file in self._names:
                pending.write(self._names[file], content or summaries.to_bytes())
            return summaries

        return summarise(self._spec, self._kinds, self._splits, summarise_file=summarise_file)

    def _empty(self) -> Summaries:
        return Summaries(self._spec, self._kinds, self._min_users)
