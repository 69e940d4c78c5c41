"""Tests an installation with one real run under a throwaway name, and removes that run."""

import re
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

from ...core.errors import Failure, InputError
from ...core.locations import S3
from ...core.metrics.weighting import RowWeights, point_estimates
from ...core.runs.run import Run
from ...core.serving.scorer import load_model
from ...core.spec import Spec, parse_spec
from ...core.spec.cluster import Cluster
from ...core.store import locate, open_store
from ...core.store.outages import waiting_for_store
from ...core.tasks import task_named
from ..compiler.targets import compile_for_kubeflow
from ..demo import DEMO_ROWS, DEMO_SPEC, generate_visits
from .client import NO_LINKS_HINT, Kubeflow
from .following import ENDED_STATES, RunFollower
from .submitting import find_experiment, find_pipeline, list_versions, start_run, upload

_TERMINATION_WAIT_SECONDS = 120
#: The demo's model scores about 0.805 on fresh rows. Random guessing scores 0.5.
MIN_ROC_AUC = 0.7


def throwaway_spec(cluster: Cluster, store: str) -> Spec:
    """Returns the demo's spec, with a random name and the user's `cluster` section."""
    if not store.startswith(S3):
        raise InputError(f"Pods cannot see {store}. Set --store to an s3:// URI.")
    name = f"verify-{uuid.uuid4().hex[:10]}"
    own_settings = [f"name={name}", f"data.path={store}/{name}/data/events.csv"]
    demo = parse_spec(DEMO_SPEC, [*own_settings, "notify.events=[]", "mlflow.enabled=false"])
    return demo.model_copy(update={"cluster": cluster})


@dataclass
class Verification:
    """One test run. All that it creates is named `spec.name`, so that it can be removed."""

    kubeflow: Kubeflow
    spec: Spec  # from `throwaway_spec`
    store: str
    log_message: Callable[[str], None]
    _run_id: str = field(default="", init=False)
    _follower: RunFollower | None = field(default=None, init=False)

    def check_name_is_free(self) -> None:
        """Raises if the name is in use. This also tests that Kubeflow and the store answer."""
        name = self.spec.name
        in_kubeflow = find_pipeline(self.kubeflow, name) or find_experiment(self.kubeflow, name)
        if in_kubeflow or open_store(self.store).list(name):
            raise Failure(f"The name {name} is in use. Run the command again.")

    def run(self, timeout_seconds: float) -> None:
        """Copies the demo's rows to the store, uploads the pipeline, and waits for one run."""
        training_rows = generate_visits(DEMO_ROWS)
        bucket, path = locate(self.spec.data.path)
        bucket.write(path, training_rows.to_csv(index=False).encode())
        self.log_message(f"Copied {len(training_rows):,} generated rows to {self.spec.data.path}.")
        compiled = compile_for_kubeflow("retrain", self.spec, self.store)
        upload(self.kubeflow, compiled)
        service_account = self.spec.cluster.service_account
        self._run_id = start_run(self.kubeflow, compiled, service_account, force=False)
        self._follower = RunFollower(self.kubeflow, self._run_id, compiled, self.log_message)
        self.log_message(f"Started {self._follower.reference}")
        if not self.kubeflow.ui_url:
            self.log_message(NO_LINKS_HINT)
        if self._follower.wait(timeout_seconds) is None:
            self.log_message(
                "The server gives no logs, so `submit --wait` will not show verdicts here."
            )

    def score_promoted_model(self) -> float:
        """Returns the live model's ROC AUC on rows that it has not seen."""
        fresh_rows = generate_visits(5000, week=5)
        name = self.spec.name
        target = self.spec.targets[0].column
        with waiting_for_store():
            outcome = Run(open_store(self.store), name, self._run_id).outcome()
            if outcome is None:
                raise Failure(
                    f"The run succeeded, but left no result in {self.store}. The pods' secret "
                    "and your AWS_ENDPOINT_URL may name different servers."
                )
            if outcome.kind != "promoted":
                raise Failure(f"The model was not promoted ({outcome.kind}). {outcome.reason}")
            model = load_model(name, self.store)
        probabilities = model.predict(fresh_rows)[[f"{target}_pred"]].to_numpy()
        y_true = fresh_rows[target].to_numpy(float)
        weights = RowWeights.plain(len(fresh_rows))
        fitted = task_named("binary")(column=target, task="binary", source="integer", constant=[])
        compute_metrics = fitted.metric_function(y_true, probabilities, weights)
        return point_estimates(compute_metrics, weights)["roc_auc"]

    def clean_up(self) -> list[str]:
        """Removes all that the run created, and returns a message for each thing that remains."""
        problems = []
        for what, remove in (
            ("run and experiment", self._remove_runs),
            ("pipeline", self._remove_pipeline),
            ("folder in the store", lambda: open_store(self.store).delete(self.spec.name)),
            ("Kubeflow artifacts", self._remove_artifacts),
        ):
            try:
                remove()
            except Failure as error:
                problems.append(f"Remove the {what} of {self.spec.name} by hand. {error}")
        return problems

    def _remove_runs(self) -> None:
        kubeflow = self.kubeflow
        experiment = find_experiment(kubeflow, self.spec.name)
        if experiment is None:
            return
        for run in kubeflow.list_all("runs", experiment_id=experiment.experiment_id):
            if run.state not in ENDED_STATES:
                self._terminate(run.run_id, is_already_stopping=run.state == "CANCELING")
            if self._follower:
                # The logs say where the artifacts are, and are deleted with the run.
                self._follower.fetch_remaining_logs()
            with kubeflow.request("delete the run") as client:
                client.delete_run(run.run_id)
        with kubeflow.request("delete the experiment") as client:
            client.delete_experiment(experiment.experiment_id)

    def _terminate(self, run_id: str, is_already_stopping: bool) -> None:
        """Terminates the run and waits, so that no step writes to the store after clean-up."""
        deadline = time.monotonic() + _TERMINATION_WAIT_SECONDS
        with self.kubeflow.request("terminate the run") as client:
            if not is_already_stopping:
                client.terminate_run(run_id)
            while client.get_run(run_id).state not in ENDED_STATES:
                if time.monotonic() > deadline:
                    raise Failure("The run was terminated, but has not stopped.")
                time.sleep(1)

    def _remove_pipeline(self) -> None:
        pipeline = find_pipeline(self.kubeflow, self.spec.name)
        if pipeline is None:
            return
        versions = list_versions(self.kubeflow, pipeline)
        with self.kubeflow.request("delete the pipeline") as client:
            for version in versions:
                client.delete_pipeline_version(pipeline.pipeline_id, version.pipeline_version_id)
            client.delete_pipeline(pipeline.pipeline_id)

    def _remove_artifacts(self) -> None:
        """Removes the small files that KFP's launcher stored. Only its log says where."""
        if self._follower is None:
            return
        text = "".join(log.text for log in self._follower.logs.values())
        match = re.search(rf'\w+://([^\s"]+/{self.spec.name})/{self._run_id}/', text)
        if match:
            bucket, folder = locate(f"s3://{match[1]}")
            try:
                files = bucket.list(folder)
            except Failure:  # they are on another server, or for another account
                files = []
            if files:
                bucket.remove(entry.path for entry in files)
                return
        where = match[0] if match else f"the pipeline root, below {self.spec.name}/"
        self.log_message(
            f"Kubeflow's own artifacts cannot be removed from here. They remain in {where}"
        )
