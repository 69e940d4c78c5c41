"""Checks that the size of the pieces, and the way in, change no prediction."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.data import visits

from userfold.core import load_model
from userfold.core.inference import predict, scoring
from userfold.core.inference.onnx_backend import OnnxBackend
from userfold.core.nn.fold_ensemble import load_trained
from userfold.core.nn.inference import TorchBackend
from userfold.core.store import open_store


def shuffled_series():
    table = visits(users=30, rows=900)[["user", "x", "amount"]].rename(columns={"amount": "y"})
    table["time"] = table.groupby("user").cumcount()
    return table.sample(frac=1, random_state=0, ignore_index=True)


def train(job, table, **sections):
    job.write(table, "regression", data={"time": "time"}, **sections)
    assert job.run().outcome == "promoted"
    return job.registry().bundle(1)


@pytest.mark.parametrize(
    "sections", [{}, {"window": {"length": 3}}, {"history": {}}], ids=["rows", "windows", "history"]
)
def test_a_frame_in_small_pieces_gets_what_a_file_gets_whole(job, monkeypatch, sections):
    table = shuffled_series()
    train(job, table, **sections)
    expected = job.predict(table)
    model = load_model("job", job.store)

    monkeypatch.setattr(predict, "_MAX_ROWS_PER_PIECE", 37)
    monkeypatch.setattr(scoring, "_ROWS_REORDERED_AT_ONCE", 100)
    monkeypatch.delattr(pq, "ParquetWriter")  # no file is written on the way
    scores = model.predict(table)
    pd.testing.assert_frame_equal(scores[["user", "time"]], table[["user", "time"]])
    np.testing.assert_allclose(scores.y_pred, expected.y_pred, rtol=1e-5, atol=1e-5)


def test_both_backends_follow_a_series_from_table_to_table(job):
    table = shuffled_series()
    bundle = train(job, table, window={"length": 3})
    rows = pa.Table.from_pandas(table.sort_values(["user", "time"]), preserve_index=False)
    expected = predict.predict_all(OnnxBackend(bundle), rows)["y_pred"]

    backend = TorchBackend(load_trained(open_store(job.store), bundle.folder))
    tables = [rows[start : start + 7] for start in range(0, len(rows), 7)]
    pieces, outputs = zip(*predict.predict(backend, tables), strict=True)
    assert pa.concat_tables(piece.rows for piece in pieces) == rows
    np.testing.assert_allclose(predict.join_outputs(outputs)["y_pred"], expected, atol=1e-4)
