"""An exported model. Scoring with it needs onnxruntime, and no torch."""

import os
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..documents import DamagedFile, Document, Record
from ..evaluation.results import EVALUATION, Evaluation
from ..features.schema import SCHEMA_FILE, CategoryFeature, FeatureSchema, NumberFeature
from ..features.stats import STATS_FILE, Stats
from ..features.windows import window_rows
from ..parallel import available_cores
from ..spec import Spec, parse_spec
from ..store import Store
from ..tables.cells import as_labels, as_numbers

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

_STEPS_IN_BATCH = 1 << 14
_MEND = "Restore it, or make another version live with `userfold models promote`."


class Input(Record):
    name: str
    column: str
    dtype: Literal["float64", "string", "float32"]
    shape: list[int] = []  # of a sample, which is the only float32 input


class Prediction(Record):
    name: str
    target: str | None  # None for the weighted score
    classes: list[str] = []  # of a binary target, the output is the chance of the last


class Signature(Document):
    inputs: list[Input]
    outputs: list[Prediction]


class Bundle:
    def __init__(self, store: Store, folder: str) -> None:
        self._store, self.folder = store, folder
        self.signature = store.load(f"{folder}/signature.json", Signature)
        self.schema = store.load(f"{folder}/{SCHEMA_FILE}", FeatureSchema)

    def spec(self, overrides: list[str] | None = None) -> Spec:
        return parse_spec(self.read("spec.yaml").decode(), overrides or [])

    def load_stats(self) -> Stats:
        return Stats.from_bytes(
            self.read(STATS_FILE), self._store.uri(f"{self.folder}/{STATS_FILE}")
        )

    def load_evaluation(self) -> Evaluation:
        uri = self._store.uri(f"{self.folder}/{EVALUATION}")
        return Evaluation.from_bytes(self.read(EVALUATION), uri)

    def read(self, name: str) -> bytes:
        if (content := self._store.read(f"{self.folder}/{name}")) is None:
            raise DamagedFile(f"The bundle {self._store.uri(self.folder)} has lost {name}. {_MEND}")
        return content

    def check_whole(self) -> None:
        self.session.get_inputs()

    @cached_property
    def session(self) -> "InferenceSession":
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = available_cores()
        options.log_severity_level = 3
        model = self.read("model.onnx")
        try:
            return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's have no other base
            uri = self._store.uri(f"{self.folder}/model.onnx")
            raise DamagedFile(f"{uri} cannot be loaded: {error} {_MEND}") from None

    def score(
        self, table: pa.Table, reduce: Callable[[np.ndarray], np.ndarray] = np.array
    ) -> list[np.ndarray]:
        """The model's outputs for every row of a typed table, reduced a batch at a time.

        With windows, the table holds whole users in order, and each row ends a window.
        """
        every_step = self.schema.windows and self.schema.windows.every_step
        pieces = []
        for feed in self._feeds(table):
            outputs = self.session.run(None, feed)
            if every_step:
                outputs = [output[:, -1].reshape(len(output), -1) for output in outputs]
            pieces.append(list(map(reduce, outputs)))
        return [np.concatenate(outputs) for outputs in zip(*pieces, strict=True)]

    def _feeds(self, table: pa.Table) -> Iterator[dict[str, np.ndarray]]:
        inputs, windows, samples = self.signature.inputs, self.schema.windows, self.schema.samples
        columns = {
            item.name: _raw_column(table, feature, item)
            for item, feature in zip(inputs, self.schema.features, strict=False)
        }
        length, positions = (windows.length, windows.positions(table)) if windows else (1, None)
        size = 64 if samples else max(_STEPS_IN_BATCH // max(length, 16), 1)
        batches = [range(len(table))[start : start + size] for start in range(0, len(table), size)]
        loaded = samples and samples.load(samples.uris(table), batches)
        for ends in map(np.array, batches):
            rows = ends[:, None] if positions is None else window_rows(ends, positions, length)
            feed = {name: cells[rows] for name, cells in columns.items()}
            yield feed | ({inputs[-1].name: next(loaded).numpy()} if loaded else {})


def _raw_column(
    table: pa.Table, feature: NumberFeature | CategoryFeature, item: Input
) -> np.ndarray:
    """With one more cell at the end, which is missing: the padding."""
    cells = table[feature.column]
    if item.dtype == "float64":
        return np.append(as_numbers(cells).astype(np.float64, copy=False), np.nan)
    labels = as_labels(cells)
    if isinstance(feature, NumberFeature):
        labels = pc.utf8_lower(labels)
    return np.append(labels.fill_null("").to_numpy(zero_copy_only=False), "")
