import json

import numpy as np
import onnx
import pandas as pd
import pytest
import safetensors.numpy
from support.data import for_task

from userfold.core import InputError, load_spec
from userfold.core.errors import Failure
from userfold.core.export import bundling
from userfold.core.inference.scoring import score_files
from userfold.core.registry.versions import find_bundle
from userfold.core.store import open_store


def test_a_bundle_is_whole_and_holds_no_user_ids(job):
    table = for_task("binary")
    job.write(table.assign(user="patient-" + table.user.astype(str)), "binary").run()
    assert safetensors.numpy.load_file(job.bundle_file("weights.safetensors"))
    assert load_spec(job.bundle_file("spec.yaml")) == load_spec(job.spec_file)
    assert json.loads(job.bundle_file("stats.json").read_text())["columns"] == job.stats()
    features = json.loads(job.bundle_file("features.json").read_text())
    kinds = [[f["column"] for f in features[kind]] for kind in ("numeric", "binary", "categorical")]
    assert kinds == [["x"], ["flag"], ["colour"]]
    assert onnx.load(job.bundle_file("model.onnx")).ir_version < 10
    assert not any(b"patient-" in file.read_bytes() for file in job.bundle_file("").iterdir())


@pytest.mark.parametrize(("task", "width"), [("regression", 1), ("binary", 1), ("multiclass", 3)])
def test_onnxruntime_alone_scores_raw_columns(job, task, width):
    table = for_task(task)
    table["flag"] = table.flag.map({True: "Yes", False: "No"})
    job.write(table, task).run()
    scores = job.predict(table)
    expected = scores.y_pred
    for rows in (1, 7):
        [y_pred] = job.onnx(table[:rows])
        assert y_pred.shape == (rows, width)
        if task == "multiclass":
            [output] = json.loads(job.bundle_file("signature.json").read_text())["outputs"]
            assert [output["classes"][i] for i in y_pred.argmax(1)] == list(expected[:rows])
            columns = [f"y_prob_{label}" for label in output["classes"]]
            np.testing.assert_allclose(y_pred, scores[columns][:rows], atol=1e-6)
        else:
            np.testing.assert_allclose(y_pred[:, 0], expected[:rows], rtol=1e-5)


def test_values_near_1_4e9_keep_their_detail(job):
    table = for_task("regression")
    result = job.write(table.assign(x=table.x + 1.4e9, y=table.y + 1.4e9)).run()
    assert result.metrics["y"]["r2"].value > 0.9
    test = job.split("test")
    rmse = ((job.predict(test).y_pred - test.y) ** 2).mean() ** 0.5
    assert rmse == pytest.approx(result.metrics["y"]["rmse"].value, rel=1e-4)


def test_a_graph_that_differs_from_torch_fails_the_step(job, monkeypatch):
    real_to_onnx = bundling.to_onnx

    def faulty(predictor, *arguments):
        predictor.prior += 0.01
        graph = real_to_onnx(predictor, *arguments)
        predictor.prior -= 0.01
        return graph

    monkeypatch.setattr(bundling, "to_onnx", faulty)
    with pytest.raises(Failure, match="ONNX and torch differ"):
        job.write(for_task("binary"), "binary").run()
    assert not [entry for entry in open_store(job.store).list("") if "onnx" in entry.path]


def test_predictions_come_a_row_for_a_row_in_order(job):
    table = for_task("regression").assign(at=np.arange(1800)[::-1])
    job.write(table, data={"time": "at"}).run()
    scores = job.predict(table)
    assert list(scores) == ["user", "at", "y_pred"]
    pd.testing.assert_frame_equal(scores[["user", "at"]], table[["user", "at"]])
    assert scores.y_pred.corr(table.y) > 0.95
    with pytest.raises(InputError, match="no column 'colour'"):
        job.predict(table.drop(columns="colour"))


def test_csv_output_holds_no_formula_and_never_replaces_the_input(job, tmp_path):
    job.write(for_task("regression")).run()
    bundle, data, output = find_bundle("job", job.store), tmp_path / "in.csv", tmp_path / "out.csv"
    data.write_text("user,x,colour,flag\n=1+1,0,red,true\n-5,0,red,true\n")
    score_files(bundle, bundle.spec(), str(data), str(output))
    assert list(pd.read_csv(output).user) == ["'=1+1", "-5"]
    with pytest.raises(InputError, match="one of the inputs"):
        score_files(bundle, bundle.spec(), str(data), str(data))


def test_a_large_target_that_is_often_near_zero_exports(job):
    table = for_task("regression", rows=30_000)
    job.write(table.assign(y=table.x.clip(0) * 5e6), model={}, train={"epochs": 2}).run()
    assert job.summary("export")["largest_difference"] < 1e-5


def test_predict_reads_as_training_did_or_refuses(job):
    table = for_task("regression")
    days = pd.Timestamp("2025-01-01") + pd.to_timedelta(table.index % 300, "D")
    table = table.assign(day=days.strftime("%m/%d/%Y"), sex=np.where(table.flag, "male", "female"))
    job.write(table, features={"numeric": "day", "binary": "sex"}).run()
    ambiguous = job.predict("day,sex\n03/04/2025,Male\n")
    pd.testing.assert_frame_equal(ambiguous, job.predict("day,sex\n2025-03-04,male\n"))
    with pytest.raises(InputError, match="'day' was of type timestamp"):
        job.predict("day,sex\n1741046400000,male\n")
    with pytest.raises(InputError, match=r"'sex' was .* has 'M' here"):
        job.predict("day,sex\n2025-03-04,M\n")
