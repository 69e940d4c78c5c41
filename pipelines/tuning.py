"""Says which settings `userfold tune` varies, and between which values."""

from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.distributions import IntDistribution as Integers

from ..core.documents import Document, Record, fingerprint
from ..core.errors import InputError
from ..core.features.schema import FeatureSchema
from ..core.io.databases.fetching import fetch_for_training, without_sources
from ..core.locations import absolute
from ..core.progress import Listener
from ..core.runs.outputs.model import ModelOutput
from ..core.runs.outputs.stats import StatsOutput
from ..core.runs.run import Run
from ..core.spec import Spec, dump_spec, parse_spec
from ..core.spec.feasibility import resolve_monitor
from ..core.store import open_store
from .local_run.pipelines import run_with_listener

#: These two parameters together give `model.hidden`.
_WIDTH, _LAYERS = "width", "layers"
#: A warm start would favour the settings that the live model has.
_TRIAL_OVERRIDES = ["train.warm_start=false", "gate.promote=false"]
_RANDOM_TRIALS = 6  # after these, Optuna's TPE sampler proposes the settings


def search_space(spec: Spec, schema: FeatureSchema) -> dict[str, BaseDistribution]:
    """Leaves out the settings that the model lacks, or that would have no effect on this data."""
    architecture = spec.model.architecture(has_windows=spec.window is not None)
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
        "bins": (CategoricalDistribution([0, 8, 24, 64]), schema.numeric and not spec.window),
        "jitter": (FloatDistribution(0, 0.5), schema.numeric),
    }
    for key, (distribution, has_effect) in optional.items():
        if key in architecture.settings and has_effect:
            space[f"model.{key}"] = distribution
    return space


def as_settings(parameters: dict[str, Any]) -> dict[str, Any]:
    """Returns a trial's parameters by spec key, rounded as a person would write them."""
    settings = {
        key: float(f"{value:.3g}") if isinstance(value, float) else value
        for key, value in parameters.items()
        if key not in (_WIDTH, _LAYERS)
    }
    if _WIDTH in parameters:
        settings["model.hidden"] = [parameters[_WIDTH]] * parameters[_LAYERS]
    return settings


class Trial(Record):
    parameters: dict[str, Any]  # empty for the first trial, which is the spec as it is
    run: str | None = None
    #: The monitored validation metric, and the same with a sign that makes lower better.
    score: float | None = None
    monitor_value: float | None = None
    failure: str | None = None

    @property
    def overrides(self) -> list[str]:
        return [f"{key}={value}" for key, value in as_settings(self.parameters).items()]


class Study(Document):
    monitor: str
    trials: list[Trial] = []

    @property
    def best(self) -> Trial:
        scored = [trial for trial in self.trials if trial.monitor_value is not None]
        return min(scored, key=lambda trial: trial.monitor_value or 0)


def run_search(spec: Spec, location: str, trial_count: int, listener: Listener) -> Study:
    """Adds trials to the stored study of this spec and data, until it has `trial_count`."""
    if spec.train.federated or spec.train.resume:
        raise InputError(
            "tune trains each trial centrally and from scratch. Remove train.federated and "
            "train.resume."
        )
    store = open_store(absolute(location))
    store.prepare()
    spec = without_sources(fetch_for_training(spec, store))
    prepared = _run(spec, [], store.root, "compute-stats", listener)
    stats = prepared.last_output(StatsOutput)
    assert stats
    space = search_space(spec, stats.load_schema(store))
    key = fingerprint(prepared.snapshot.job_key, prepared.snapshot.code)
    path = f"{spec.name}/tuning/{key}.json"
    study = store.find(path, Study) or Study(monitor=resolve_monitor(spec))
    if study.trials:
        listener({"kind": "heading", "text": f"Resuming after trial {len(study.trials)}"})

    while len(study.trials) < trial_count:
        listener({"kind": "heading", "text": f"Trial {len(study.trials) + 1} of {trial_count}"})
        trial = Trial(parameters=_propose(study, space, spec.train.seed) if study.trials else {})
        try:
            _train(spec, trial, store.root, study.monitor, listener)
        except InputError as error:  # such as a loss that diverged
            if not study.trials:
                raise
            trial.failure = str(error)
        study.trials.append(trial)
        store.write(path, study.to_bytes())
    return study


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


def _train(spec: Spec, trial: Trial, location: str, monitor: str, listener: Listener) -> None:
    run = _run(spec, trial.overrides, location, "train", listener)
    model = run.last_output(ModelOutput)
    if model is None:  # a data check stopped the run
        outcome = run.outcome()
        raise InputError(outcome.reason if outcome else "The run ended before training.")
    trial.run = run.id
    trial.score = model.summary.best_validation()[monitor]
    trial.monitor_value = model.summary.best_monitor_value()


def _run(spec: Spec, overrides: list[str], location: str, until: str, listener: Listener) -> Run:
    trial_spec = parse_spec(dump_spec(spec), [*overrides, *_TRIAL_OVERRIDES])
    result = run_with_listener(trial_spec, location, until, False, listener)
    return Run(open_store(location), spec.name, result.run)
