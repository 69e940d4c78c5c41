"""What a step works with: how it finds its inputs, reuses its output, and hands that on."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from ..documents import DamagedFile, fingerprint
from ..errors import InputError
from ..io.ids_in_paths import hide_ids
from ..io.users.forgotten_users import ForgottenUsers
from ..plugins import add_import_path
from ..progress import emit, is_local_run
from ..store import open_store
from .bulk_work import begin_bulk_work
from .outputs.step_output import (
    Output,
    OutputWriter,
    StepOutput,
    find_output,
    load_output,
    make_output,
)
from .ray_cluster import share_with_workers
from .records import GcLease, RunOutcome, Snapshot, TaskNotes, TaskRecord, now
from .result import summarise_run
from .run import Run
from .steps import STEPS, Artifact, ArtifactRef, code_version, write_artifact
from .task import RunningTask, running_task

#: The very last run may have been a trial on other data, so one output is not enough.
_RECENT_OUTPUTS = 3


class StepContext:
    """Gives a running step its spec, its store and its run, and caches the step's output."""

    def __init__(self, task: RunningTask, run: Run, snapshot: Snapshot, snapshot_path: str) -> None:
        self.name = task.step
        self.run = run
        self.store = run.store
        self.snapshot = snapshot
        self.spec = snapshot.spec
        self._started = task.started
        self._snapshot_path = snapshot_path
        self._notes = TaskNotes()
        self._was_cached = False
        self._has_outcome = False
        self._earlier_outputs: list[StepOutput] = []
        task.hide_ids = partial(hide_ids, files=snapshot.files, data=self.spec.data)

    @classmethod
    def open(cls, task: RunningTask, inputs: ArtifactRef) -> "StepContext":
        """Loads the snapshot that `inputs` names."""
        run = run_named_by(inputs)
        snapshot = run.load_snapshot(inputs.snapshot)
        if snapshot.code != code_version():
            raise InputError(
                f"{task.step} has other userfold code than the run's first step. Build all of "
                "the run's images from one commit, and do not move their tags during a run."
            )
        add_import_path(snapshot.spec.code)
        share_with_workers(run.store, run.folder, snapshot.all_files)
        return cls(task, run, snapshot, inputs.snapshot)

    def receive(self, artifact: Artifact, output_type: type[Output]) -> Output:
        """Returns the output that an input artifact names."""
        reference = ArtifactRef.read(artifact)
        if reference.step != output_type.STEP or reference.output is None:
            raise InputError(
                f"{self.name} needs an output of {output_type.STEP}, and was given the artifact of "
                f"{reference.step}. Check how the pipeline connects its tasks."
            )
        return load_output(self.store, reference.output, output_type)

    def lease_key_folder(self, cache_key: list[Any]) -> str:
        """Returns where the output with this cache key belongs, and leases it from `gc`."""
        key = fingerprint(code_version(), *cache_key)
        self.renew_lease(key)
        return f"{self.spec.name}/steps/{self.name}/{key}"

    def renew_lease(self, key: str) -> None:
        self.run.write_lease(GcLease(step=self.name, key=key, at=now()))

    def find_reusable(self, key_folder: str, output_type: type[Output]) -> Output | None:
        if self.snapshot.force:
            return None
        return find_output(self.store, key_folder, output_type)

    def reuse_or_make(
        self, output_type: type[Output], cache_key: list[Any], write: OutputWriter
    ) -> Output:
        """Returns the stored output with this cache key, or else calls `write` to make one."""
        key_folder = self.lease_key_folder(cache_key)
        output = self.find_reusable(key_folder, output_type)
        self._was_cached = output is not None
        if output is None:
            begin_bulk_work(self.run, self.spec)
            try:
                output = make_output(self.store, key_folder, output_type, write)
            except DamagedFile:
                for earlier in self._earlier_outputs:  # The file may have come from any of them.
                    earlier.mark_damaged(self.store)
                raise
        for warning in output.warnings:
            emit("warning", warning)
        return output

    def recent_outputs(self, output_type: type[Output]) -> list[Output]:
        """Returns the newest intact outputs of earlier runs, leased, to take parts from."""
        if self.snapshot.force:
            return []
        outputs: dict[str, Output | None] = {}
        with suppress(DamagedFile):  # then more is computed, which is all that it costs
            for run in reversed(Run.all_of(self.store, self.spec.name)):
                if not run.has_snapshot() or run.snapshot.code != code_version():
                    continue
                records = run.task_records(output_type.STEP)
                last_output = records[-1].output if records else None
                if last_output and last_output.is_marked_damaged(self.store):
                    break  # Older outputs may have the same file.
                key_folder = last_output.key_folder if last_output else None
                if key_folder and key_folder not in outputs:
                    self.renew_lease(key_folder.rpartition("/")[2])
                    outputs[key_folder] = find_output(
                        self.store, key_folder, output_type, warn=False
                    )
                if len(outputs) == _RECENT_OUTPUTS:
                    break
        intact = [output for output in outputs.values() if output]
        self._earlier_outputs = [*intact]
        return intact

    def forgotten_users(self) -> ForgottenUsers:
        """Fails if users were erased after the snapshot, because this run may hold their rows."""
        forgotten = ForgottenUsers.load(self.store, self.spec.name)
        if forgotten.digest != self.snapshot.forgotten:
            raise InputError(
                "`userfold forget` has erased users since this run started. Run that command once "
                "more, to remove what this run has written, and start a new run."
            )
        return forgotten

    def warn(self, text: str) -> None:
        """Shows a warning about this run, and keeps it in the task's record."""
        self._notes.warnings.append(text)
        emit("warning", text)

    def snapshot_warnings(self) -> list[str]:
        """Returns what the run's first step warned of, even while that step is still running."""
        if self.name == "snapshot":
            return self._notes.warnings
        records = self.run.task_records("snapshot")
        return records[-1].notes.warnings if records else []

    def record_outcome(self, outcome: RunOutcome) -> None:
        """Records how the run ends. The step that calls this is the run's last."""
        self.run.write_outcome(outcome)
        self._has_outcome = True
        emit("outcome", f"{outcome.kind}. {outcome.reason}")

    def reference(self, output: StepOutput | None = None) -> ArtifactRef:
        return ArtifactRef(
            store=self.store.root,
            run_folder=self.run.folder,
            step=self.name,
            snapshot=self._snapshot_path,
            output=output.folder if output else None,
            uri=self.store.uri(output.folder if output else self.run.folder),
        )

    def record(self, output: StepOutput | None, under: str | None = None) -> TaskRecord:
        """Adds this task's record to the run, under the step's name by default."""
        seconds = round(time.perf_counter() - self._started, 3)
        record_type = TaskRecord[type(output) if output else StepOutput]
        record = record_type(
            seconds=seconds, cached=self._was_cached, output=output, notes=self._notes
        )
        self.run.add_task_record(under or self.name, record)
        return record

    def finish(self, output: StepOutput | None, artifact: Artifact | None = None) -> None:
        """Records the task, and hands its output on in an artifact."""
        seconds = self.record(output).seconds
        if artifact is not None:
            write_artifact(artifact, self.reference(output).to_bytes())
        how = "reused" if self._was_cached else f"{seconds:.1f} s"
        emit("done", f"{self.name} ({how})", step=self.name, how=how, run=self.run.folder)
        if self._has_outcome and not is_local_run():
            # `userfold submit --wait` reads this line, because it may have no access to the store.
            emit("result", summarise_run(self.run, STEPS).model_dump_json())


def run_named_by(reference: ArtifactRef) -> Run:
    model_name, _, run_id = reference.run_folder.split("/")
    return Run(open_store(reference.store), model_name, run_id)


@contextmanager
def running_step(name: str, inputs: Artifact | ArtifactRef) -> Iterator[StepContext]:
    """Runs a step that comes after snapshot. `inputs` is snapshot's artifact."""
    with running_task(name) as task:
        reference = inputs if isinstance(inputs, ArtifactRef) else ArtifactRef.read(inputs)
        task.join(run_named_by(reference))
        yield StepContext.open(task, reference)
