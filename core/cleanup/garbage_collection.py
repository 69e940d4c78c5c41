"""Removes old sets of scores, and what no kept version and no recent or unfinished run needs."""

import json
import time
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from ..io.databases.extracts import ExtractFolder
from ..io.scratch import remove_abandoned_folders
from ..io.users.forgotten_users import ForgottenUsers
from ..registry.records import training_users_path
from ..registry.score_sets import ScoreSet, ScoreSets
from ..registry.versions import VERSION_FILE, Registry
from ..runs.outputs.model import FOLD_RECORDS, ModelOutput
from ..runs.outputs.step_output import MANIFEST_FILE, StepOutput, committed_attempts
from ..runs.run import Run, ScoringRun, run_state
from ..runs.steps import STEPS
from ..serving.deployment import deployed_version
from ..store import Entry, Store

_COLLECTED_FOLDERS = (
    "steps",
    "checkpoints",
    "bundles",
    "versions",
    "training-users",
    "frames",
    "sources",
)
#: Labels that have not come by then are not waited for.
_LONGEST_WAIT_FOR_LABELS = timedelta(days=400)
#: The newest measured sets keep their samples too, because late events may correct their labels.
_SETS_MEASURED_AGAIN = 8


@dataclass
class GarbageCollector:
    registry: Registry
    keep_runs: int
    keep_versions: int | None  # None keeps all
    stale_after: timedelta  # an unfinished run that is silent for so long needs nothing

    def collect(self, dry_run: bool) -> Counter[str]:
        """Returns the bytes removed, by folder."""
        # Files are listed before the needs are read, so that nothing written since is touched.
        files = []
        for folder in _COLLECTED_FOLDERS:
            files += self.registry.store.list(f"{self.registry.name}/{folder}")
        garbage = self._unneeded(files)
        bytes_freed = self.registry.store.bytes_freed(garbage)
        if not dry_run:
            garbage = self._remove(garbage)
            self._discard_abandoned_writes()
        sizes = Counter[str]()
        for entry in garbage:
            parts = entry.path.split("/")
            depth = 4 if parts[1] == "steps" else 3
            sizes["/".join(parts[:depth])] += bytes_freed[entry.path]
        return sizes

    def _discard_abandoned_writes(self) -> None:
        remove_abandoned_folders()
        store, limit = self.registry.store, time.time() - self.stale_after.total_seconds()
        writes = store.unfinished_writes(self.registry.name)
        store.discard(write for write in writes if write.started_at < limit)

    def _remove(self, garbage: list[Entry]) -> list[Entry]:
        """Returns the files that were really removed."""
        store = self.registry.store
        # A step takes a lease and then reads the manifest. Here it is the other way round, so
        # either the step finds no output, or its lease is seen.
        manifests = {entry.path for entry in garbage if entry.path.endswith(f"/{MANIFEST_FILE}")}
        store.remove(sorted(manifests))
        garbage = self._unneeded(garbage)
        paths = [entry.path for entry in garbage if entry.path not in manifests]
        # A version's record goes first, so that no version is listed without its bundle.
        store.remove(sorted(paths, key=lambda path: not path.endswith(f"/{VERSION_FILE}")))
        return garbage

    def _unneeded(self, files: list[Entry]) -> list[Entry]:
        needed = self._needed_prefixes()
        lengths = set(map(len, needed))  # There may be thousands of prefixes, but few lengths.
        return [
            entry for entry in files if needed.isdisjoint(entry.path[:length] for length in lengths)
        ]

    def _needed_prefixes(self) -> set[str]:
        # Runs are read before versions, because a run that ends meanwhile leaves a version.
        name = self.registry.name
        forgotten = ForgottenUsers.load(self.registry.store, name).digest
        ended_runs, active_runs = [], []
        for run in Run.all_of(self.registry.store, name):
            # A run that began before an erasure cannot promote, and may have written those rows.
            if not run.has_snapshot() or run.snapshot.forgotten != forgotten:
                continue
            if run.outcome():
                ended_runs.append(run)
            elif not _is_older(run.last_lease_time(), self.stale_after):
                active_runs.append(run)
        prefixes = set[str]()
        for run in ended_runs[max(len(ended_runs) - self.keep_runs, 0) :]:
            prefixes |= _needs_of_ended_run(run) | _input_files(run)
        for run in active_runs:
            prefixes |= _needs_of_active_run(run) | _input_files(run)
        version_numbers = self._needed_versions(active_runs)
        for number in version_numbers:
            prefixes.add(f"{self.registry.folder(number)}/")
            version = self.registry.readable_version(number)
            # If its record is damaged, any of the bundles may be this version's.
            if version:
                prefixes |= {f"{version.bundle}/", training_users_path(version)}
            else:
                prefixes |= {f"{name}/bundles/", f"{name}/training-users/"}
        return prefixes | self._needed_extracts(version_numbers)

    def _needed_extracts(self, version_numbers: list[int]) -> set[str]:
        """Keeps a source's latest rows if a version may read them, or they are still fetched."""
        store, name = self.registry.store, self.registry.name
        folders = ExtractFolder.all_of(store, name)
        runs = [*Run.all_of(store, name), *ScoringRun.all_of(store, name)] if folders else []
        if any(_may_be_fetching(run) for run in runs):
            return {f"{name}/sources/"}
        prefixes = set[str]()
        versions = filter(None, map(self.registry.readable_version, version_numbers))
        specs_text = json.dumps([version.spec for version in versions] if folders else [])
        for folder in folders:
            extract = folder.latest()
            if extract is None:
                continue
            is_recent = time.time() - extract.fetched_at < self.stale_after.total_seconds()
            if is_recent or folder.listing_path in specs_text:
                prefixes |= {folder.listing_path, *map(folder.path_of, extract.files)}
        return prefixes

    def _needed_versions(self, active_runs: list[Run]) -> list[int]:
        numbers = self.registry.numbers()
        in_use = {deployed_version(self.registry), self.registry.fallback_version()}
        in_use.update(run.snapshot.live_version for run in active_runs)
        kept = set(numbers[-self.keep_versions :] if self.keep_versions else numbers)
        pointer = self.registry.pointer()
        if pointer:
            in_use.add(pointer.version)
            kept.update(pointer.earlier[-1:])
        kept -= self.registry.versions_to_replace()
        return [number for number in numbers if number in in_use or number in kept]


def _input_files(run: Run) -> set[str]:
    """A database's rows, and a DataFrame that was given to `run_pipeline`, lie in the store."""
    root = f"{run.store.root}/"
    uris = (file.uri for file in run.snapshot.all_files)
    return {uri.removeprefix(root) for uri in uris if uri.startswith(root)}


def _may_be_fetching(run: Run) -> bool:
    """Such a run has no snapshot to say which parts it needs."""
    return not run.has_snapshot() and run_state(run).outcome == "unfinished"


def _needs_of_ended_run(run: Run) -> set[str]:
    outputs = run.last_outputs().present()
    for step in (*STEPS, FOLD_RECORDS):
        outputs += [record.output for record in run.task_records(step) if record.output]
    # A manifest that stays may name another run's attempt, which a step may then reuse at any time.
    manifests = {f"{output.key_folder}/{MANIFEST_FILE}" for output in outputs}
    outputs += filter(None, (run.store.find_intact(path, StepOutput) for path in manifests))
    prefixes = set(manifests)
    for output in outputs:
        prefixes.add(f"{output.folder}/")
        prefixes.update(output.references.values())
        if isinstance(output, ModelOutput):
            prefixes.add(f"{output.summary.checkpoints}/")
    return prefixes


def _needs_of_active_run(run: Run) -> set[str]:
    prefixes = {f"{run.name}/bundles/{run.id}-", f"{run.name}/training-users/{run.id}-"}
    for lease in run.leases():
        key_folder = f"{run.name}/steps/{lease.step}/{lease.key}"
        prefixes.add(f"{key_folder}/")
        # This also covers an output that is still being written, whose step has leased the
        # outputs that it takes files from.
        for output in committed_attempts(run.store, key_folder):
            prefixes.update(output.references.values())
        prefixes.add(f"{run.name}/checkpoints/{lease.key}/")
    snapshot = run.snapshot
    if snapshot.resume:
        prefixes.add(snapshot.resume.uri.removeprefix(f"{run.store.root}/"))
    if snapshot.previous_result and snapshot.previous_result.bundle:
        prefixes.add(f"{snapshot.previous_result.bundle}/")
    return prefixes


def collect_scores(
    store: Store, name: str, keep: int, stale_after: timedelta, dry_run: bool
) -> Counter[str]:
    """Returns the bytes removed, by folder."""
    sets = ScoreSets(store, name)
    files = store.list(sets.folder)  # first, so that nothing written since is touched
    complete = {score_set.id: score_set for score_set in sets.all()}
    latest = sets.latest()
    kept = {*list(complete)[-keep:], latest.id if latest else None}
    settled = {record.scores for record in sets.performance()[:-_SETS_MEASURED_AGAIN]}

    sizes = Counter[str]()
    for set_id in store.folders(sets.folder):
        folder = f"{sets.folder}/{set_id}"
        if set_id in kept:
            continue
        garbage = [entry for entry in files if entry.path.startswith(f"{folder}/")]
        if set_id not in complete:
            if not _is_older(ScoringRun(store, name, set_id).started, stale_after):
                continue
        elif set_id not in settled and _may_get_labels(sets, complete[set_id]):
            # The small sample stays, so that the set can still be judged.
            garbage = [entry for entry in garbage if entry.path == sets.scores_path(set_id)]
        if not dry_run:
            store.remove(entry.path for entry in garbage)
        for entry in garbage:
            sizes[folder] += entry.size
    return sizes


def _may_get_labels(sets: ScoreSets, score_set: ScoreSet) -> bool:
    is_pending = sets.store.size(sets.pending_rows_path(score_set.id)) is not None
    return is_pending and not _is_older(score_set.scored_at, _LONGEST_WAIT_FOR_LABELS)


def _is_older(time: str, age: timedelta) -> bool:
    return not time or datetime.now(UTC) - datetime.fromisoformat(time) >= age
