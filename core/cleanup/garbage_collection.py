"""Finds and removes what no kept version and no recent or unfinished run needs."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from ..registry.versions import Registry
from ..runs.records import Run
from ..runs.step_names import STEPS
from ..serving.deployment import deployed_version
from ..store import Entry

_COLLECTED = ("steps", "checkpoints", "bundles", "versions")


@dataclass
class GarbageCollector:
    registry: Registry
    keep_runs: int
    keep_versions: int | None
    patience: timedelta  # with an unfinished run that shows no sign of life

    def collect(self, dry_run: bool) -> Counter[str]:
        """The bytes removed, by folder."""
        store, name = self.registry.store, self.registry.name
        # Listed before the needs are read, so that nothing written since is touched.
        files = [entry for area in _COLLECTED for entry in store.list(f"{name}/{area}")]
        doomed = self._unneeded(files)
        if not dry_run:
            # A step claims an output and then reads its manifest. Here it is the other way
            # round, so either the step finds no output, or its claim is seen.
            manifests = [entry.path for entry in doomed if entry.path.endswith("/manifest.json")]
            store.remove(manifests)
            doomed = self._unneeded(doomed)
            paths = [entry.path for entry in doomed if entry.path not in set(manifests)]
            store.remove(sorted(paths, key=lambda path: not path.endswith("/version.json")))
        sizes = Counter[str]()
        for entry in doomed:
            parts = entry.path.split("/")
            sizes["/".join(parts[: 4 if parts[1] == "steps" else 3])] += entry.size
        return sizes

    def _unneeded(self, files: list[Entry]) -> list[Entry]:
        needed = tuple(self._needs())
        return [entry for entry in files if not entry.path.startswith(needed)]

    def _needs(self) -> set[str]:
        """Prefixes of paths. Runs come first: one that ends meanwhile leaves a version."""
        registry, name = self.registry, self.registry.name
        runs = [run for run in Run.all_of(registry.store, name) if run.has_snapshot()]
        ended = [run for run in runs if run.ending()]
        needs, versions = set[str](), {deployed_version(registry)}
        for run in ended[max(len(ended) - self.keep_runs, 0) :]:
            for output in filter(None, map(run.output, STEPS)):
                needs |= {f"{output.folder}/", f"{output.folder.rpartition('/')[0]}/manifest.json"}
                if checkpoints := output.summary.get("checkpoints"):
                    needs.add(f"{checkpoints}/")
        for run in (run for run in runs if run not in ended):
            claims, snapshot = run.claims(), run.snapshot
            last_seen = datetime.fromisoformat(max([snapshot.started, *(c.at for c in claims)]))
            if datetime.now(UTC) - last_seen < self.patience:
                needs |= {f"{name}/steps/{claim.step}/{claim.key}/" for claim in claims}
                needs |= {f"{name}/checkpoints/{claim.key}/" for claim in claims}
                needs.add(f"{name}/bundles/{run.id}-")
                if snapshot.resume:
                    needs.add(snapshot.resume.uri.removeprefix(f"{registry.store.root}/"))
                if snapshot.previous_result and snapshot.previous_result.bundle:
                    needs.add(f"{snapshot.previous_result.bundle}/")
                versions.add(snapshot.live_version)
        numbers = registry.numbers()
        versions |= set(numbers[-(self.keep_versions or len(numbers)) :])
        if pointer := registry.pointer():
            versions |= {pointer.version, *pointer.earlier[-1:]}
        for number in versions & set(numbers):
            assert number is not None
            needs |= {f"{registry.folder(number)}/", f"{registry.version(number).bundle}/"}
        return needs
