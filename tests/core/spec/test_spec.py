"""Tests loading, overriding and validating a spec."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from userfold.core import InputError, load_spec
from userfold.core.spec import dump_spec, parse_spec

BARE = "name: a\ndata: {path: d.csv, user: u}\ntargets: [{column: y, task: binary}]\n"


def test_all_but_name_data_and_targets_have_defaults():
    spec = parse_spec(BARE)
    assert (spec.split.train, spec.split.seed, spec.train.device) == (0.7, 1312, "auto")
    assert parse_spec(dump_spec(spec)) == spec


def test_a_relative_path_starts_at_the_spec_file(tmp_path):
    (tmp_path / "spec.yaml").write_text(BARE)
    assert load_spec(tmp_path / "spec.yaml").data.path == str(tmp_path / "d.csv")


def test_overrides_reach_keys_lists_and_items():
    spec = parse_spec(
        BARE,
        ["train.learning_rate=1e-3", "model.hidden=[8, 4]", "targets.0.column=z", "data.user=a #1"],
    )
    assert spec.train.learning_rate == 0.001
    assert spec.model.hidden == [8, 4]
    assert (spec.targets[0].column, spec.data.user) == ("z", "a #1")


def test_names_stay_as_written():
    spec = parse_spec(BARE + "features: {numeric: [no, 007, 1.10, 2020-01-01]}")
    assert spec.features.numeric == ["no", "007", "1.10", "2020-01-01"]
    assert parse_spec(dump_spec(spec)) == spec


def test_ratios_need_not_sum_exactly_in_floating_point():
    assert parse_spec(BARE + "split: {train: 0.7, val: 0.2, test: 0.1}").split.val == 0.2


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("trian: {epochs: 3}", "unknown key 'trian'. Did you mean 'train'"),
        ("train: {epoch: 3}", "train: unknown key 'epoch'. Did you mean 'epochs'"),
        ("train: {epochs: many}", "train.epochs: should be a valid integer.*'many'"),
        ("train: {epochs: 0}", "train: epochs should be greater than 0"),
        ("train: {learning_rate: nan}", "train.learning_rate"),
        ("train: 5", "train: expected keys"),
        ("split: {train: 0.8}", "sum to 1.1"),
        ("features: {numeric: [y]}", "'y' is a target"),
        ("features: {categorical: [u]}", "'u' is the user"),
        ("features: {numeric: [a], binary: [a]}", "'a' is listed twice"),
        ("name: b", "line 4: 'name' is given twice"),
        ("train:\n\tepochs: 3", "line 5 .* not tabs"),
    ],
)
def test_a_mistake_is_named(extra, message):
    with pytest.raises(InputError, match=message):
        parse_spec(BARE + extra)


@pytest.mark.parametrize("name", ["../up", "a/b", ".hidden", "a b", "x" * 64])
def test_a_name_cannot_leave_the_store(name):
    with pytest.raises(InputError, match="cannot name a model"):
        parse_spec(BARE, [f"name={name}"])


@pytest.mark.parametrize(
    "override", ["epochs", "=1", "targets.3.task=binary", "name.x=1", "a..b=1"]
)
def test_a_bad_override_is_quoted(override):
    with pytest.raises(InputError, match=override):
        parse_spec(BARE, [override])


def test_a_uri_needs_a_bucket():
    with pytest.raises(InputError, match="names no bucket"):
        parse_spec(BARE, ["train.resume=s3://"])


@given(st.lists(st.sampled_from([*"=.[]{}0,:'*& ", "train", "targets", "data", "path", "epochs"])))
def test_any_override_applies_or_is_refused(pieces):
    try:
        assert parse_spec(BARE, ["".join(pieces)]).name == "a"
    except InputError as error:
        assert str(error)


def test_an_unknown_column_gets_the_nearest_name(job):
    job.write("user,amount,y\n1,2,3\n", features={"numeric": ["amuont"]})
    with pytest.raises(InputError, match=r"features.numeric: .*'amuont'.* Did you mean 'amount'"):
        job.run(until="snapshot")
