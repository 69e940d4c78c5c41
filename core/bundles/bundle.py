"""A bundle is the folder of an exported model. Scoring with it needs onnxruntime, but not torch."""

import os
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ..documents import DamagedFile
from ..evaluation.results import EVALUATION, Evaluation
from ..features.label_encoding import MISSING_TEXT
from ..features.padding import steps_in_series, window_rows
from ..features.reading import READING_FILE, Reading
from ..features.schema import SCHEMA_FILE, Feature, FeatureSchema
from ..features.stats import STATS_FILE, Stats
from ..parallel import available_cores
from ..spec import Spec, parse_spec
from ..store import Store
from ..tables.cells import Cells, as_numbers
from .signature import Signature

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

_HOW_TO_FIX = "Restore it, or make another version live with `userfold models promote`."
_PADDING_ROW = -1  # `_input_array` appends a missing value to every column


class Bundle:
    """Reads a bundle's files, and runs its ONNX graph."""

    def __init__(self, store: Store, folder: str) -> None:
        self._store = store
        self.folder = folder
        self.signature = store.load(f"{folder}/signature.json", Signature)
        self.schema = store.load(f"{folder}/{SCHEMA_FILE}", FeatureSchema)

    def spec(self, overrides: list[str] | None = None) -> Spec:
        return parse_spec(self.read("spec.yaml").decode(), overrides or [])

    @cached_property
    def reading(self) -> Reading:
        """This says how the model's input is read. Release 0.1.0 did not store it."""
        stored = self._store.find(f"{self.folder}/{READING_FILE}", Reading)
        return stored or Reading.of_model(self.spec().data, self.schema, self.load_stats(), {})

    def load_stats(self) -> Stats:
        uri = self._store.uri(f"{self.folder}/{STATS_FILE}")
        return Stats.from_bytes(self.read(STATS_FILE), uri)

    def load_evaluation(self) -> Evaluation:
        uri = self._store.uri(f"{self.folder}/{EVALUATION}")
        return Evaluation.from_bytes(self.read(EVALUATION), uri)

    def read(self, name: str) -> bytes:
        content = self._store.read(f"{self.folder}/{name}")
        if content is None:
            raise DamagedFile(
                f"{name} is missing from the bundle {self._store.uri(self.folder)}. {_HOW_TO_FIX}"
            )
        return content

    def check_loadable(self) -> None:
        """Loads the ONNX graph, and raises DamagedFile if it is missing or damaged."""
        self.session.get_inputs()

    @cached_property
    def session(self) -> "InferenceSession":
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = available_cores()
        options.log_severity_level = 3  # errors only
        model = self.read("model.onnx")
        try:
            return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors have no narrower base class
            uri = self._store.uri(f"{self.folder}/model.onnx")
            raise DamagedFile(f"{uri} cannot be loaded: {error} {_HOW_TO_FIX}") from None

    def score(
        self, table: pa.Table, reduce: Callable[[np.ndarray], np.ndarray] = np.array
    ) -> list[np.ndarray]:
        """Returns the model's outputs for every row of a typed table.

        `reduce` is applied to each output a batch at a time, so that wide outputs are never held
        whole. With windows, the table must hold whole users in order, and each row ends a window.
        """
        windows = self.schema.windows
        batch_outputs = []
        for feed in self._input_feeds(table):
            outputs = self.session.run(None, feed)
            if windows and windows.every_step:
                outputs = [output[:, -1].reshape(len(output), -1) for output in outputs]
            batch_outputs.append([reduce(output) for output in outputs])
        return [np.concatenate(pieces) for pieces in zip(*batch_outputs, strict=True)]

    def _input_feeds(self, table: pa.Table) -> Iterator[dict[str, np.ndarray]]:
        """Yields the graph's inputs by name, for one batch of rows at a time."""
        schema = self.schema
        input_names = [spec.name for spec in self.signature.inputs]
        columns = {
            name: _input_array(feature, table[feature.column])
            for name, feature in zip(input_names, schema.features, strict=False)
        }
        all_rows = range(len(table))
        size = schema.scoring_batch_size
        batches = [all_rows[start : start + size] for start in all_rows[::size]]
        step_counts = None
        if schema.windows:
            step_counts = steps_in_series(schema.windows.positions(table), schema.steps)
        samples = None
        if schema.samples:
            samples = schema.samples.load(schema.samples.uris(table), batches)

        for batch in batches:
            ends = np.array(batch)
            if step_counts is None:
                rows = ends[:, None]
            else:
                rows, is_real = window_rows(ends, step_counts[ends, None], schema.steps, np)
                rows[~is_real] = _PADDING_ROW
            feed = {name: column[rows] for name, column in columns.items()}
            if samples:
                feed[input_names[-1]] = next(samples).numpy()
            yield feed


def _input_array(feature: Feature, cells: Cells) -> np.ndarray:
    """Returns a column as the graph takes it, followed by one missing value to pad windows with."""
    encoder = feature.label_encoder()
    if encoder:
        return np.append(encoder.onnx_input(cells), MISSING_TEXT)
    return np.append(as_numbers(cells).astype(np.float64, copy=False), np.nan)
