"""A setting that no cache key holds would let a step reuse an output that it should remake."""

import warnings
from typing import get_args

import pytest
from pydantic import BaseModel

from userfold.components.compute_stats import executor as compute_stats
from userfold.components.evaluate import executor as evaluate
from userfold.components.train import executor as train
from userfold.core import Spec
from userfold.core.documents import fingerprint
from userfold.core.spec.evaluation import Checks
from userfold.core.spec.history import Cutoffs
from userfold.core.splitting import splitter as split_by_user

#: The keys and sections that are deliberately in no step's `spec_settings`, and why.
EXEMPT = {
    "name": "It is the folder that holds the outputs.",
    "code": "The keys hold a hash of the classes' source, wherever that lies.",
    **{
        f"checks.{key}": "The data checks are run afresh by every run."
        for key in Checks.model_fields.keys() - {"lost", "quiet"}
    },
    "train.warm_start": "The key holds the version that is chosen as the parent.",
    "train.checkpoint_seconds": "Checkpoints do not change the weights.",
    "train.processes": "Any number of processes trains on the same batches.",
    "gate.promote": "It is applied after the gate has judged.",
    "fail_on": "It changes only the exit status.",
    "scoring": "Scoring follows a run, and is never cached.",
    "notify": "It changes who is told.",
    "mlflow": "It changes where a run is mirrored.",
    "serving": "It changes where a version is served, and not the version.",
    "cluster": "It changes where steps run, and not what they compute.",
}


def section_type(annotation):
    """Returns the section that a field holds, through any list, union or annotation."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(section_type, get_args(annotation))), None)


def all_keys(section=Spec, prefix=""):
    for name, field in section.model_fields.items():
        inner = section_type(field.annotation)
        if inner:
            yield from all_keys(inner, f"{prefix}{name}.")
        else:
            yield prefix + name


def spec_with(key, value):
    """Sets one key, without validation, and makes the optional sections on the way to it."""
    spec = Spec.model_validate(
        {
            "name": "job",
            "data": {"path": "/data.csv", "user": "user", "time": "time"},
            "targets": [{"column": "y", "task": "regression"}],
            "window": {"length": 4},
        }
    ).model_copy(deep=True)
    if key.startswith(("cutoffs.", "targets.label.")):  # a label counts only with cut-offs
        vars(spec)["cutoffs"] = Cutoffs(every=1)
    section = spec
    *parents, name = key.split(".")
    for parent in parents:
        child = getattr(section, parent)
        if isinstance(child, list) and child:
            child = child[0]
        elif not isinstance(child, BaseModel):
            child = section_type(type(section).model_fields[parent].annotation).model_construct()
            vars(section)[parent] = child
        section = child
    vars(section)[name] = {"window.horizon": int(value), "window.known": [value]}.get(key, value)
    return spec


def cache_keys(spec):
    with warnings.catch_warnings(action="ignore"):  # the value may be of the wrong type
        steps = (split_by_user, compute_stats, train, evaluate)
        return fingerprint([step.spec_settings(spec) for step in steps])


def exempts(entry, key):
    return key == entry or key.startswith(f"{entry}.")


@pytest.mark.parametrize("key", list(all_keys()))
def test_each_key_is_in_a_cache_key_or_exempt(key):
    changes_a_key = cache_keys(spec_with(key, "1")) != cache_keys(spec_with(key, "2"))
    is_exempt = any(exempts(entry, key) for entry in EXEMPT)
    assert changes_a_key != is_exempt


@pytest.mark.parametrize("entry", sorted(EXEMPT))
def test_each_exemption_names_a_key(entry):
    assert any(exempts(entry, key) for key in all_keys())
