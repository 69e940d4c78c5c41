"""The specs in examples/, from raw public data to predictions."""

import subprocess
import sys

import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support.job import ROOT

from userfold.core import load_spec
from userfold.core.store import open_store


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_parkinsons_does_not_beat_a_constant_on_new_patients(public, tmp_path, command):
    data = public / "data/parkinsons/parkinsons_updrs.data"
    spec = ROOT / "examples/parkinsons.yaml"
    result = command.json("run", spec, "--set", f"data.path={data}")
    constant = result["baselines"]["total_UPDRS"]["constant"]["rmse"]
    assert result["metrics"]["total_UPDRS"]["rmse"]["value"] > 0.8 * constant
    assert result["outcome"] == "rejected"
    command("predict", result["artifacts"]["bundle"], data, "-o", "scores.csv")
    assert pd.read_csv(tmp_path / "scores.csv").total_UPDRS_pred.count() == 5875


def test_flights_on_minio_beat_a_linear_model(bucket, tmp_path, command):
    file, spec = tmp_path / "flights.parquet", ROOT / "examples/flights.yaml"
    subprocess.run([sys.executable, ROOT / "examples/prepare_flights.py", file], check=True)
    store, data = open_store(bucket), f"{bucket}/flights.parquet"
    store.write("flights.parquet", file.read_bytes())
    settings = ["--set", f"data.path={data}", "--set", "train.epochs=3"]
    result = command.json("run", spec, "--store", f"{bucket}/store", *settings)

    def split(name):
        folder = result["artifacts"]["splits"].removeprefix(f"{bucket}/")
        parts = [pq.read_table(store.open(entry.path)) for entry in store.list(f"{folder}/{name}")]
        return pd.concat(part.to_pandas() for part in parts).dropna(subset="late")

    features = load_spec(spec).features
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), features.numeric),
        (OneHotEncoder(handle_unknown="ignore"), features.categorical),
    )
    train, test = split("train"), split("test")
    linear = make_pipeline(columns, LogisticRegression(max_iter=500)).fit(train, train.late)
    baseline = roc_auc_score(test.late, linear.predict_proba(test)[:, 1])
    assert result["metrics"]["late"]["roc_auc"]["low"] > baseline > 0.7

    command(
        "predict", "flights", data, "-o", f"{bucket}/scores.parquet", "--store", f"{bucket}/store"
    )
    assert pq.read_table(store.open("scores.parquet")).num_rows == 336_776


@pytest.mark.slow
def test_a_purchase_log_gives_every_customer_a_churn_score_in_three_commands(
    public, tmp_path, command
):
    log = public / "data/cdnow/transactions.csv"
    command("init", log, "--user=customer_id", "--time=date", "--churn=90d")
    result = command.json("run", "spec.yaml", "--set=train.epochs=1")
    recency = result["baselines"]["churned"]["recency"]["roc_auc"]
    assert result["metrics"]["churned"]["roc_auc"]["value"] > recency > 0.7
    command("predict", "transactions", log, "-o", "scores.csv")
    assert pd.read_csv(tmp_path / "scores.csv").churned_pred.count() == 23_570
