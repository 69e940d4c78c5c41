"""Raw values get one score from training, the gate, the command, Python and ONNX."""

import json
import shutil
import unicodedata
import warnings

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.job import Job

from userfold.core import InputError, load_model
from userfold.core.features.parse_options import ParseOptions
from userfold.core.io.shaping.definition import Shaping
from userfold.core.nn.inference import predict_table
from userfold.core.nn.predictor import Predictor
from userfold.core.spec.data import Data
from userfold.core.store import open_store

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

MARKERS = ["-999", "unknown", "1999-09-09"]
DAYS = pd.date_range("2025-03-01", periods=20)
LABELS = {
    "device": ["phone", "Tablet", "İzmir", "ΟΔΟΣ", "café"],
    "shop": ["003", "010", "1.10"],
    "floor": [1.0, 2.0, 30.0],
    "batch": list(DAYS[[2, 3, 15]]),
    "rating": ["İYİ", "KÖTÜ"],
    "member": [0.0, 1.0],
}
FEATURES = {
    "numeric": ["price", "day"],
    "binary": ["rating", "member"],
    "categorical": ["device", "shop", "floor", "batch"],
}


def clean_rows(seed, rows):
    """Typed values with gaps, in which every feature moves the target."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"user": np.arange(rows) % 40, "price": random.uniform(1, 3, rows)})
    table = table.round(3).assign(day=random.choice(DAYS, rows), y=table.price)
    for name, labels in LABELS.items():
        choices = random.integers(len(labels), size=rows)
        table[name] = [labels[choice] for choice in choices]
        table["y"] += choices
    for name in ("price", "day", *LABELS):
        table[name] = table[name].mask(random.random(rows) < 0.1)
    return table


def spellings(name, value):
    """The ways in which a German export may write a value."""
    if pd.isna(value):
        markers = ["1999-09-09", "9999-12-31"] if name in ("day", "batch") else ["-999"]
        return ["", " ", "NULL", "unknown", *markers]
    if name == "price":
        return [text.replace(".", ",") for text in (f"{value:g}", f"{value:.3f}")]
    if name in ("day", "batch"):
        return [f"{value:%d/%m/%Y}", f"{value:%Y-%m-%d}", f"{value:%Y-%m-%dT%H:%M:%SZ}"]
    if name in ("floor", "member"):
        return [f"{value:.0f}", f" {value:.0f}"]
    if name == "shop":
        return [value, f"{value}  ", f"{float(value):g}"]
    return [value, value.upper(), f" {value.lower()} ", unicodedata.normalize("NFD", value)]


def as_text(table, pick):
    columns = {
        name: [pick(spellings(name, value)) for value in table[name]]
        for name in ("price", "day", *LABELS)
    }
    return table.assign(**columns)


def german_csv(table):
    return table.to_csv(sep=";", decimal=",", index=False)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("same-score"))
    text = as_text(clean_rows(0, 1200), pick=lambda options: options[0])
    job.write(german_csv(text), data={"missing": MARKERS}, features=FEATURES).run()
    return job


@pytest.fixture(scope="module")
def model(trained):
    return load_model("job", trained.store)


def torch_scores(job, clean):
    """Scores typed rows with the code that training and evaluation use."""
    predictor = Predictor.load(open_store(job.result.artifacts["bundle"]), ".")
    return predict_table(predictor, pa.Table.from_pandas(clean))[0][:, 0]


def onnx_scores(job, clean, text, random):
    """Sends text as it is, and numbers with their missing markers."""
    feed = {}
    for item in json.loads(job.bundle_file("signature.json").read_text())["inputs"]:
        name = item["column"]
        if item["dtype"] == "string":
            cells = text[name].to_numpy(object)
        elif name == "day":
            marker = np.datetime64(random.choice(["1999-09-09", "1900-01-01", "9999-12-31"]))
            days = np.where(clean.day.isna(), marker, clean.day.to_numpy("datetime64[D]"))
            cells = days.astype("datetime64[s]").astype(np.float64)
        else:
            markers = [np.nan, -999, np.inf, 9 if name == "member" else -np.inf]
            cells = np.where(clean[name].isna(), random.choice(markers, len(clean)), clean[name])
        feed[item["name"]] = cells[:, None]
    return onnxruntime.InferenceSession(job.bundle_file("model.onnx")).run(None, feed)[0][:, 0]


def as_frame(clean, text, random):
    """Gives each column one of the dtypes that it may have in a user's DataFrame."""
    frame = {}
    for name in ("price", "day", *LABELS):
        typed = clean[name]
        mixed = typed.astype(object).where(random.random(len(clean)) < 0.5, text[name])
        options = [text[name], text[name].astype("category"), typed, typed.convert_dtypes(), mixed]
        if name in ("day", "batch"):
            options.append(typed.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))
        elif name in ("price", "floor", "member"):
            options += [typed.fillna(-999), typed.astype("category")]
        elif name == "shop":
            options.append(typed.astype(float))
        frame[name] = options[random.integers(len(options))]
    return pd.DataFrame(frame)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 2**32 - 1), st.sampled_from([1, 2, 25]))
def test_raw_values_get_one_score_everywhere(trained, model, seed, rows):
    random = np.random.default_rng(seed)
    clean = clean_rows(seed, 25)[:rows]
    text = as_text(clean, pick=lambda options: options[random.integers(len(options))])
    expected = torch_scores(trained, clean)
    scores = {
        "command": trained.predict(german_csv(text)).y_pred,
        "Python": model.predict(as_frame(clean, text, random)).y_pred,
        "ONNX": onnx_scores(trained, clean, text, random),
    }
    for way, y_pred in scores.items():
        np.testing.assert_allclose(y_pred, expected, atol=1e-4, err_msg=way)


@pytest.mark.parametrize(("seed", "missing"), [(1, MARKERS), (2, [])])
def test_the_gate_gives_raw_values_the_same_score(trained, job, seed, missing):
    random = np.random.default_rng(seed)
    clean = clean_rows(seed, 1200)
    clean["device"] = clean.device.replace("phone", "watch")
    text = as_text(clean, pick=lambda options: options[random.integers(len(options))])
    shutil.copytree(trained.store, job.store)
    sections = {"features": {"categorical": "device"}, "checks": {"columns": "off"}}
    job.write(german_csv(text), data={"missing": missing}, train={"epochs": 1}, **sections)
    result = job.run(until="evaluate")
    rows = clean[clean.user.isin(job.users()["test"])]
    rmse = np.sqrt(np.mean((torch_scores(trained, rows) - rows.y) ** 2))
    assert job.evaluation().baselines["live"]["rmse"] == pytest.approx(rmse, rel=1e-4)
    assert any("live model, 'device' has an unknown label" in text for text in result.warnings)


def test_training_learns_from_labels_in_any_alphabet(trained):
    rows = clean_rows(1, 200)
    good, bad = (torch_scores(trained, rows.assign(rating=label)) for label in LABELS["rating"])
    assert (bad - good).mean() == pytest.approx(1, abs=0.3)


def test_the_reading_has_every_setting_that_changes_cells():
    about_training_only = {"samples", "weight", "veto", "lookback", "label_delay", "limit"}
    others = {"path", "source", "missing_user", *about_training_only}
    shaping = {name.replace("joins", "join") for name in Shaping.model_fields}
    stored = set(ParseOptions.model_fields) | shaping
    assert set(Data.model_fields) - others <= stored


def test_set_adds_to_the_models_missing_markers(trained):
    clean = clean_rows(2, 3).assign(price=np.nan)
    text = as_text(clean, pick=lambda options: options[0]).assign(price=["-999", "-1", ""])
    scores = trained.predict(german_csv(text), "data.missing=[-1]")
    np.testing.assert_allclose(scores.y_pred, torch_scores(trained, clean), atol=1e-4)


def test_one_unknown_label_does_not_change_how_the_others_are_read(trained, model):
    clean = clean_rows(3, 4).assign(floor=[1, 2, np.nan, 77])
    scores = model.predict(clean.assign(floor=["1,0", "002", "NA", "roof"]))
    np.testing.assert_allclose(scores.y_pred, torch_scores(trained, clean), atol=1e-4)


def test_a_third_value_of_a_binary_feature_is_refused(model):
    with pytest.raises(InputError, match=r"'member'.*'0', '1'.*'9'"):
        model.predict(clean_rows(4, 5).assign(member=[0, 1, 9, 1, 0]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"price": lambda t: t.price * 100}, r"'price' is far out of range .* in 9\d% of the rows"),
        ({"price": lambda t: t.price / 100}, r"'price' is far out of range"),
        ({"device": "watch"}, r"'device' has an unknown label in 100% of the rows, against 0%"),
        ({"shop": None}, r"'shop' is missing in 100% of the rows, against \d+% in training"),
    ],
)
def test_unusable_values_are_reported(trained, model, command, tmp_path, change, message):
    rows = clean_rows(5, 300).assign(**change)
    with pytest.warns(UserWarning, match=message) as caught:
        model.predict(rows)
    assert len(caught) == 1
    rows.to_parquet(tmp_path / "rows.parquet")
    arguments = [tmp_path / "rows.parquet", "-o", tmp_path / "out.csv", "--store", trained.store]
    assert f"Warning: {caught[0].message}" in command("predict", "job", *arguments)


def test_rows_like_trainings_give_no_warning(model):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for rows in (1, 3, 10, 1000):
            assert len(model.predict(clean_rows(rows, 1000)[:rows])) == rows


def test_the_signature_has_what_a_client_needs(trained):
    signature = json.loads(trained.bundle_file("signature.json").read_text())
    inputs = {item["column"]: item for item in signature["inputs"]}
    assert inputs["price"]["missing_values"] == [-999] and inputs["price"]["text_format"] == ","
    assert inputs["price"]["range"] == pytest.approx([0.25, 5], abs=0.1)
    assert inputs["price"]["training_shares"]["missing"] == pytest.approx(0.1, abs=0.03)
    assert inputs["member"]["values"] == [0, 1] and "1970" in inputs["day"]["unit"]
    assert sorted(inputs["shop"]["labels"]) == LABELS["shop"]
    assert "trim" in inputs["shop"]["normalize"] and "unknown" in inputs["shop"]["missing_text"]
