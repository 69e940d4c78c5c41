"""A setting is used, or refused before a GPU is requested, or reported as having no effect."""

import numpy as np
import pytest
from support.data import for_task
from support.messages import page_text

from userfold.core import InputError, Spec, load_spec
from userfold.core.nn.networks.registry import ARCHITECTURES
from userfold.core.spec import dump_spec, parse_spec
from userfold.core.spec.federated import Federated
from userfold.core.spec.model import Model
from userfold.core.spec.train import Train
from userfold.core.spec.unused import unused_settings
from userfold.pipelines import compile_pipeline

TABLE = for_task("regression", users=30, rows=300).assign(
    t=range(300), site=lambda rows: rows.user % 3
)

#: Another value for each key, which must change the training unless it is refused or reported.
OTHER_VALUES = {
    Train: {
        "epochs": 4,
        "steps_per_epoch": 7,
        "batch_size": 20,
        "optimizer": "sgd",
        "learning_rate": 0.1,
        "weight_decay": 0.5,
        "warmup_steps": 2,
        "schedule": "exponential",
        "decay": 0.5,
        "clip_norm": 0.001,
        "average": False,
        "monitor": "mae",
        "val_rows": 10,
        "seed": 1,
        "precision": "bf16",
        "cuda_graph": True,
    },
    Federated: {
        "site": "colour",
        "partition": "{by: iid}",
        "rounds": 3,
        "clients_per_round": 2,
        "selection": "first",
        "local_epochs": 2,
        "weighting": "equal",
        "proximal": 1,
        "momentum": 0.5,
        "test_every": 2,
        "test_on": "clients",
        "deadline": 1e-9,
        "clock": "{drop_rate: 0.5}",
        "update_options": "{a: 1}",
        "aggregation_options": "{a: 1}",
    },
    Model: {
        "hidden": [4],
        "dropout": 0.5,
        "members": 2,
        "bins": 4,
        "number_width": 3,
        "blur": 0.5,
        "jitter": 0.9,
        "init": "xavier",
        "options": "{a: 1}",
    },
}
#: These keys do not show in two epochs, and have tests of their own.
TESTED_ELSEWHERE = {
    Train: "patience tolerance val_seed keep_best checkpoint_seconds resume warm_start device "
    "processes compile memory federated",
    Federated: "update aggregation",
    Model: "name peaks",
}
CENTRAL = {"train": {"epochs": 2}}
FEDERATED = {"train": {"epochs": None, "federated": {"rounds": 2, "site": "site"}}}
JOBS = {
    "central": ("train", Train, CENTRAL),
    "federated": ("train", Train, FEDERATED),
    "federation": ("train.federated", Federated, FEDERATED),
}
for name, architecture in ARCHITECTURES.items():
    window = {"length": 3} if architecture.reads == "windows" else None
    JOBS[name] = ("model", Model, CENTRAL | {"model": {"name": name}, "window": window})
JOBS["tabm-windows"] = ("model", Model, JOBS["tabm"][2] | {"window": {"length": 3}})


@pytest.mark.parametrize("section", OTHER_VALUES)
def test_each_key_has_a_case(section):
    assert {*OTHER_VALUES[section], *TESTED_ELSEWHERE[section].split()} == set(section.model_fields)


@pytest.mark.parametrize("case", JOBS)
def test_no_key_is_ignored_silently(job, case):
    path, section, sections = JOBS[case]
    job.write(TABLE, **sections)

    def training(*overrides):
        job.run(*overrides, until="train")
        return [epoch["badness"] for epoch in job.summary("train")["history"]]

    usual = training()
    for key, value in OTHER_VALUES[section].items():
        try:
            is_used = training(f"{path}.{key}={value}") != usual
        except InputError as error:
            assert key in str(error)
            continue
        is_reported = any(f"{path}.{key} has no effect" in text for text in job.result.warnings)
        assert is_used != is_reported, key


@pytest.mark.parametrize(
    ("overrides", "key"),
    [
        (["data.sequence=site"], "data.sequence"),
        (["data.delimiter=;"], "data.delimiter"),
        (["checks.ignore=colur"], "checks.ignore"),
        (["checks.drift=off", "checks.max_drift=0.5"], "checks.max_drift"),
        (["targets=[{column: y, task: regression, loss_options: {a: 1}}]"], "targets.0.loss_opt"),
        (["features.numeric=x", "features.min_count=9"], "features.min_count"),
        (["features.categorical=colour", "features.transform=robust"], "features.transform"),
        (["features.numeric=x", "model={name: tabm, blur: 0.3}"], "model.blur"),
        (["cluster.gpus=0", "cluster.node_selector={a: b}"], "cluster.node_selector"),
        (["train.warmup_steps=999"], "train.warmup_steps"),
    ],
)
def test_an_unused_setting_is_in_the_result_and_the_report(job, overrides, key):
    result = job.write(TABLE, file="data.parquet", **CENTRAL).run(*overrides)
    [warning] = [text for text in result.warnings if key in text]
    assert warning in page_text(result.artifacts["report"])


@pytest.mark.parametrize("sections", [CENTRAL, FEDERATED])
def test_defaults_that_are_spelled_out_get_no_warning(job, sections):
    spec = parse_spec(dump_spec(load_spec(job.write(TABLE, **sections).spec_file)))
    assert unused_settings(spec) == []


def test_real_sites_report_the_settings_of_a_simulation(job):
    federated = load_spec(job.write(TABLE, **FEDERATED).spec_file).train.federated
    [warning] = federated.unused_at_real_sites()
    assert warning.startswith("train.federated.site has no effect")


@pytest.mark.parametrize(
    ("train", "gpus", "message"),
    [
        ({"monitor": "rmes"}, 1, "Did you mean 'rmse'"),
        ({"device": "cpu"}, 1, "train.device is cpu"),
        ({"device": "cuda"}, 0, "cluster.gpus is 0"),
        ({"precision": "fp16"}, 0, "fp16 needs a GPU"),
        ({"processes": 2}, 1, "each process needs one GPU"),
        ({"processes": 1}, 2, "each process needs one GPU"),
    ],
)
def test_compiling_refuses_what_the_train_pod_would(tmp_path, train, gpus, message):
    spec = Spec(
        name="job",
        data={"path": "s3://data/rows", "user": "user"},
        targets=[{"column": "y", "task": "regression"}],
        train=train,
        cluster={"gpus": gpus},
    )
    with pytest.raises(InputError, match=message):
        compile_pipeline(spec, tmp_path / "pipeline.yaml")


def test_the_run_forms_gpus_are_checked_in_the_first_step(job):
    job.write(TABLE, train={"device": "cpu"})
    assert job.run(until="snapshot").steps
    with pytest.raises(InputError, match=r"train\.device is cpu"):
        job.run(until="snapshot", gpus="1")
    with pytest.raises(InputError, match="only one process"):
        job.write(TABLE, **FEDERATED).run(until="snapshot", gpus="2")


SPLIT = {"users": {"val": ["0", "1"], "test": ["2", "3"]}}
IN_VAL, IN_TEST = TABLE.user.isin([0, 1]), TABLE.user.isin([2, 3])
BINARY = TABLE.assign(y=(TABLE.y > 100).astype(int))
FORECAST = {"data": {"time": "t"}, "window": {"length": 3, "horizon": 5}}
LAST_ROWS = TABLE.groupby("user").cumcount() >= 5


def federated(**settings):
    return {"train": {"epochs": None, "federated": settings}}


@pytest.mark.parametrize(
    ("table", "sections", "message"),
    [
        (TABLE[~LAST_ROWS], FORECAST, "No train user.*window.horizon"),
        (TABLE[~(LAST_ROWS & IN_VAL)], FORECAST, "No val user.*window.horizon"),
        (TABLE[~(LAST_ROWS & IN_TEST)], FORECAST, "No test user.*window.horizon"),
        (TABLE.assign(y=TABLE.y.mask(IN_VAL)), {}, "No val user"),
        (TABLE.assign(w=np.where(IN_VAL, -1, 1)), {"data": {"weight": "w"}}, "negative"),
        (TABLE.assign(y=TABLE.y - 100), {"train": {"monitor": "rmsle"}}, "are negative"),
        (BINARY.assign(y=BINARY.y.mask(IN_TEST, 2)), {"task": "binary"}, "third label"),
        (
            BINARY.assign(y=BINARY.y.mask(IN_VAL, 0)),
            {"task": "binary", "train": {"monitor": "roc_auc"}},
            "y/roc_auc is undefined",
        ),
        (TABLE.assign(site=TABLE.site.mask(TABLE.user == 9)), FEDERATED, "no site"),
        (TABLE, federated(partition={"by": "classes", "clients": 2}), "cannot hold all 10"),
        (TABLE, {"train": FEDERATED["train"] | {"memory": "1K"}}, "Raise train.memory"),
        (TABLE, federated(update="torch.nn:Nothing"), "has no 'Nothing'"),
        (TABLE, {"model": {"name": "torch.nn:ReLU", "options": {"a": 1}}}, "Cannot build"),
        (
            TABLE,
            {"targets": [{"column": "y", "task": "regression", "loss": "torch.nn:L1Loss"}]},
            "reduction: none",
        ),
    ],
)
def test_what_the_data_rules_out_is_refused_by_compute_stats(job, table, sections, message):
    with pytest.raises(InputError, match=message):
        job.write(table, split=SPLIT, **sections).run(until="compute-stats")


def test_a_checkpoint_that_does_not_fit_is_refused_by_compute_stats(job):
    first = job.write(TABLE, **CENTRAL).run(until="train").run
    for override, message in [("model.hidden=4", "another name"), ("train.monitor=mae", "metric")]:
        with pytest.raises(InputError, match=message):
            job.run(f"train.resume={first}", override, until="compute-stats")


@pytest.mark.parametrize("offset", [95, 100, 105])
def test_rmsle_can_be_monitored_on_labels_of_zero(job, offset):
    table = TABLE.assign(y=(TABLE.y - offset).clip(lower=0))
    job.write(table, train={"monitor": "rmsle", "epochs": 1}).run(until="train")
    assert job.summary("train")["history"][0]["validation"]["y/rmsle"] > 0
