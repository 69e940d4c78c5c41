"""Searches for better settings with Optuna, on validation users only.

The first trial is the spec as it is, run until training ends. The others are members with other
hyperparameters, fitted to one loaded dataset. Each is recorded as a run, for `runs compare` and
`train.resume`. A trial's settings follow from the trials before it, so a killed one resumes from
its checkpoint. One that cannot catch up with the best so far is pruned.
"""

from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.distributions import IntDistribution as Integers

from ..components.train.executor import TrainStep
from ..core.documents import Document, Record, fingerprint
from ..core.errors import InputError
from ..core.features.schema import FeatureSchema
from ..core.io.databases.fetching import fetch_for_training, without_sources
from ..core.locations import absolute
from ..core.plugins import add_import_path
from ..core.progress import Listener, emit
from ..core.runs.outputs.model import ModelOutput
from ..core.runs.outputs.split_reader import Splits
from ..core.runs.outputs.splits import SplitsOutput
from ..core.runs.outputs.stats import StatsOutput
from ..core.runs.records import RunOutcome, now
from ..core.runs.run import Run
from ..core.runs.step_context import StepContext
from ..core.runs.steps import STEPS
from ..core.runs.task import running_task
from ..core.spec import Spec, dump_spec, parse_spec
from ..core.spec.feasibility import resolve_monitor
from ..core.store import open_store
from ..core.training.dataset import Dataset
from ..core.training.pruning import Curve, Pruned, Pruner, curve_of
from .local_run.pipelines import run_with_listener
from .local_run.runner import new_run_id, running_locally

#: These two parameters together give `model.hidden`.
_WIDTH, _LAYERS = "width", "layers"
#: A warm start would favour the settings that the live model has.
_TRIAL_OVERRIDES = ["train.warm_start=false", "gate.promote=false"]
_REUSED = {"cached": True, "seconds": 0.0}
_RANDOM_TRIALS = 6  # after these, Optuna's TPE sampler proposes the settings


class Trial(Record):
    parameters: dict[str, Any]  # empty for the first trial, which is the spec as it is
    run: str | None = None
    #: The monitored validation metric, and the same with a sign that makes lower better.
    score: float | None = None
    monitor_value: float | None = None
    failure: str | None = None
    #: A pruned trial has no score, and its `monitor_value` is only an estimate for the sampler.
    pruned: bool = False
    curves: list[Curve] = []  # one for each fold, against which later trials are pruned

    def record(self, run: Run, monitor: str) -> None:
        """Takes the scores of the run that has trained this trial."""
        model = run.last_output(ModelOutput)
        assert model
        self.run = run.id
        self.score = model.summary.best_validation()[monitor]
        self.monitor_value = model.summary.best_monitor_value()
        self.curves = [curve_of(fold.history) for fold in model.summary.folds or [model.summary]]

    @property
    def overrides(self) -> list[str]:
        return [f"{key}={value}" for key, value in _as_settings(self.parameters).items()]


class Study(Document):
    FORMAT = 2

    format: int = 2
    monitor: str
    trials: list[Trial] = []

    @property
    def best(self) -> Trial:
        scored = [trial for trial in self.trials if trial.score is not None]
        return min(scored, key=lambda trial: trial.monitor_value or 0)


def run_search(
    spec: Spec, location: str, trial_count: int, listener: Listener, prune: bool = True
) -> Study:
    """Adds trials to the stored study of this spec and data, until it has `trial_count`."""
    if spec.train.resume:
        raise InputError("tune trains each trial from scratch. Remove train.resume.")
    store = open_store(absolute(location))
    store.prepare()
    spec = parse_spec(dump_spec(without_sources(fetch_for_training(spec, store))), _TRIAL_OVERRIDES)
    listener({"kind": "heading", "text": f"Trial 1 of {trial_count}"})
    result = run_with_listener(spec, store.root, "train", False, listener)
    if "train" not in result.steps:  # a data check stopped the run
        raise InputError(result.reason or "The run ended before training.")
    first_run = Run(store, spec.name, result.run)
    # The job's key takes a setting that equals an earlier release's default as not set.
    key = fingerprint(first_run.snapshot.job_key, first_run.snapshot.code, spec.train)
    path = f"{spec.name}/tuning/{key}.json"
    study = store.find(path, Study)
    if study:
        listener({"kind": "heading", "text": f"Resuming after trial {len(study.trials)}"})
    else:
        study = Study(monitor=resolve_monitor(spec), trials=[Trial(parameters={})])
        study.trials[0].record(first_run, study.monitor)
        store.write(path, study.to_bytes())

    trials = _TrialTrainer(first_run, listener)
    space = _search_space(spec, trials.stats.load_schema(store))
    while len(study.trials) < trial_count:
        listener({"kind": "heading", "text": f"Trial {len(study.trials) + 1} of {trial_count}"})
        trial = Trial(parameters=_propose(study, space, spec.train.seed))
        try:
            run, pruned = trials.train(
                trial.overrides, Pruner(study.best.curves) if prune else None
            )
            if pruned:
                trial.run, trial.pruned = run.id, True
                trial.monitor_value = (study.best.monitor_value or 0) + pruned.gap
            else:
                trial.record(run, study.monitor)
        except InputError as error:  # such as a loss that diverged
            trial.failure = str(error)
        study.trials.append(trial)
        store.write(path, study.to_bytes())
    return study


class _TrialTrainer:
    """Trains with other settings on the first trial's splits and statistics."""

    def __init__(self, first_run: Run, listener: Listener) -> None:
        splits, stats = first_run.last_output(SplitsOutput), first_run.last_output(StatsOutput)
        assert splits and stats
        self.stats = stats
        self._splits = splits
        self._first_run = first_run
        self._listener = listener
        self._dataset = Dataset(Splits(first_run.store, splits))

    def train(self, overrides: list[str], pruner: Pruner | None) -> tuple[Run, Pruned | None]:
        spec = parse_spec(dump_spec(self._first_run.snapshot.spec), overrides)
        run = Run(self._first_run.store, spec.name, new_run_id())
        with running_locally(spec, run.id, self._listener) as local_run:
            pruned = local_run.call(self._train, run, spec, pruner)
        return run, pruned

    def _train(self, run: Run, spec: Spec, pruner: Pruner | None) -> Pruned | None:
        with running_task(ModelOutput.STEP) as task:
            task.join(run)
            add_import_path(spec.code)
            first = self._first_run.snapshot
            changes = {"run": run.id, "started": now(), "spec": spec}
            snapshot = first.model_copy(
                update=changes | {"fingerprint": fingerprint(first.fingerprint, spec)}
            )
            step = StepContext(task, run, snapshot, run.write_snapshot(snapshot))
            for name in STEPS[: STEPS.index(ModelOutput.STEP)]:
                if record := self._first_run.last_record(name):
                    run.add_task_record(name, record.model_copy(update=_REUSED))
            trainer = TrainStep(step, dataset=self._dataset, pruner=pruner)
            try:
                step.finish(trainer.run(self._splits, self.stats))
            except Pruned as pruned:
                _end_trial(run, f"and was {pruned}")
                emit(
                    "done",
                    f"{step.name} ({pruned})",
                    step=step.name,
                    how=str(pruned),
                    run=run.folder,
                )
                return pruned.with_traceback(None)  # which would keep the model in memory
            _end_trial(run, "which ends after training")
            return None


def _end_trial(run: Run, how: str) -> None:
    reason = f"It was a trial of `userfold tune`, {how}."
    run.write_outcome(RunOutcome(kind="stopped", reason=reason, is_cut_short=True))


def _propose(study: Study, space: dict[str, BaseDistribution], seed: int) -> dict[str, Any]:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(
        seed=(seed + len(study.trials)) % 2**32, n_startup_trials=_RANDOM_TRIALS
    )
    search = optuna.create_study(sampler=sampler)
    for trial in study.trials[1:]:
        value = float("inf") if trial.monitor_value is None else trial.monitor_value
        search.add_trial(
            optuna.create_trial(params=trial.parameters, distributions=space, value=value)
        )
    return search.ask(space).params


def _search_space(spec: Spec, schema: FeatureSchema) -> dict[str, BaseDistribution]:
    """Leaves out the settings that the model lacks, or that would have no effect on this data."""
    architecture = spec.model.architecture(has_windows=schema.view.is_sequence)
    reads_windows = architecture.reads == "windows"
    space: dict[str, BaseDistribution] = {
        "train.learning_rate": FloatDistribution(0.0005, 0.02, log=True),
        "train.weight_decay": FloatDistribution(0.001, 1, log=True),
    }
    if spec.train.optimizer != "adamw":  # as an L2 penalty, it acts far more strongly
        space["train.weight_decay"] = FloatDistribution(1e-6, 0.01, log=True)
    if "hidden" in architecture.settings:
        space[_WIDTH] = CategoricalDistribution([16, 32, 64] if reads_windows else [64, 128, 256])
        space[_LAYERS] = Integers(1, 2 if reads_windows else 3)
    optional = {
        "dropout": (FloatDistribution(0, 0.4), True),
        "blur": (FloatDistribution(0, 0.3), schema.categorical),
        "bins": (
            CategoricalDistribution([0, 8, 24, 64]),
            schema.numeric and not schema.view.is_sequence,
        ),
        "jitter": (FloatDistribution(0, 0.5), schema.numeric),
    }
    for key, (distribution, has_effect) in optional.items():
        if key in architecture.settings and has_effect:
            space[f"model.{key}"] = distribution
    return space


def _as_settings(parameters: dict[str, Any]) -> dict[str, Any]:
    """Returns a trial's parameters by spec key, rounded as a person would write them."""
    settings = {
        key: float(f"{value:.3g}") if isinstance(value, float) else value
        for key, value in parameters.items()
        if key not in (_WIDTH, _LAYERS)
    }
    if _WIDTH in parameters:
        settings["model.hidden"] = [parameters[_WIDTH]] * parameters[_LAYERS]
    return settings
