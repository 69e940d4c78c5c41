"""Stores each file's summary, so that no later run reads the file again."""

from collections.abc import Iterator

from ...core.documents import fingerprint
from ...core.features.summaries import Summaries, summarise, users_needed
from ...core.io.stats import ColumnStats
from ...core.parallel import map_parts
from ...core.progress import ProgressBar
from ...core.runs.outputs.split_reader import Splits
from ...core.runs.outputs.stats import StatsOutput
from ...core.runs.outputs.step_output import PendingOutput
from ...core.runs.step_context import StepContext
from ...core.spec.columns import Kind


def summarise_new_files(
    step: StepContext, kinds: dict[str, Kind], splits: Splits, pending: PendingOutput
) -> dict[str, ColumnStats]:
    """Returns each column's statistics, and keeps the files' summaries in the output."""
    spec, min_users = step.spec, users_needed(step.spec, splits)
    settings = [kinds | spec.tasks, spec.features.min_count, spec.features.max_categories]
    settings += [*spec.censored_columns, min_users]
    keys, groups = splits.as_stored().content_keys(), splits.output.files_by_time("train")
    # Only files with a content key have a summary that can be found again.
    names = [
        f"summaries/{fingerprint([keys[file] for file in files], settings)}" if keys else None
        for files in groups
    ]
    outputs = step.recent_outputs(StatsOutput) if keys else []
    holders = {name: output for output in reversed(outputs) for name in output.files}
    bar = ProgressBar(splits.rows("train"), "summarising")

    def read(files: list[str]) -> bytes:
        return Summaries(spec, kinds, min_users).read(splits, files, bar).to_bytes()

    def of_files() -> Iterator[Summaries]:
        new_groups = [
            files for files, name in zip(groups, names, strict=True) if name not in holders
        ]
        new_summaries = map_parts(read, new_groups)
        for name in names:
            if name in holders:
                content = step.store.require(holders[name].path(name))
                pending.reuse(holders[name], name)
            else:
                content = next(new_summaries)
                if name:
                    pending.write(name, content)
            yield Summaries(spec, kinds, min_users).restore(content)

    return summarise(spec, kinds, splits, of_files=of_files())
