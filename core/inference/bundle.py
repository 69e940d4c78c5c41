"""A bundle is the folder of an exported model. Scoring with it needs onnxruntime, but not torch."""

import os
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ..documents import DamagedFile
from ..evaluation.results import EVALUATION, Evaluation
from ..examples.definitions import DERIVATION_FILE, Derivation
from ..examples.windows import steps_in_series, window_rows
from ..features.folds import FOLDS_FILE, Fold, FoldRule
from ..features.monitoring import Exemptions, InputMonitor
from ..features.reading import READING_FILE, Reading
from ..features.schema import SCHEMA_FILE, Feature, FeatureSchema
from ..io.column_types.cells import Cells, as_numbers
from ..io.label_encoding import MISSING_TEXT
from ..io.stats import STATS_FILE, Stats
from ..parallel import available_cores
from ..spec import Spec, dump_spec, parse_spec
from ..spec.loading import parse_stored_spec, with_settings
from ..spec.source import EXTRACT_SUFFIX
from ..store import Store
from .files import BundleFiles
from .signature import SIGNATURE_FILE, Signature

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

_HOW_TO_FIX = "Copy the whole bundle again from where it came, or run the pipeline again."
_PADDING_ROW = -1  # the row that `_with_padding_row` appends


class Bundle:
    """Reads a bundle's files, and runs its ONNX graph. Opening a damaged one raises DamagedFile."""

    def __init__(self, store: Store, folder: str, how_to_fix: str = _HOW_TO_FIX) -> None:
        self.folder = folder
        self.files = BundleFiles(store, folder, how_to_fix)
        self.files.verify()
        self.signature = self.files.load(SIGNATURE_FILE, Signature)
        self.schema = self.files.load(SCHEMA_FILE, FeatureSchema)
        self._fold_sessions: dict[int, InferenceSession] = {}

    def spec(self, overrides: list[str] | None = None) -> Spec:
        """Returns the stored spec. The overrides are the user's own, so they are strict."""
        text = self.read("spec.yaml").decode(errors="replace")
        with self.files.explaining_damage():
            spec = parse_stored_spec(text, self.files.uri("spec.yaml"))
        spec = self._with_extracts_beside(spec)
        return parse_spec(dump_spec(spec), overrides) if overrides else spec

    def _with_extracts_beside(self, spec: Spec) -> Spec:
        """A database's rows lie in the bundle's own store, which may have been moved or copied."""
        store_root, separator, _ = self.files.uri("").rpartition(f"/{spec.name}/bundles/")
        paths = {
            key: f"{store_root}/{spec.name}/sources/{path.rpartition('/sources/')[2]}"
            for key, path in spec.locations().items()
            if path.endswith(EXTRACT_SUFFIX)
        }
        return with_settings(spec, paths) if separator and paths else spec

    @cached_property
    def reading(self) -> Reading:
        """This says how the model's input is read. Release 0.1.0 did not store it."""
        if READING_FILE in self.files.checksums:
            return self.files.load(READING_FILE, Reading)
        return Reading.of_model(self.spec().data, self.schema, self.stats, {})

    @cached_property
    def derivation(self) -> Derivation | None:
        """This says how the model's inputs are derived from logs, if they are."""
        if DERIVATION_FILE in self.files.checksums:
            return self.files.load(DERIVATION_FILE, Derivation)
        return None

    @cached_property
    def fold_rule(self) -> FoldRule | None:
        """This says which fold's model has not trained on a user, if the model has folds."""
        return self.files.load(FOLDS_FILE, FoldRule) if FOLDS_FILE in self.files.checksums else None

    @cached_property
    def stats(self) -> Stats:
        return self.load_stats()

    def input_monitor(self) -> InputMonitor:
        return InputMonitor(self.schema, self.stats, self.derivation_exemptions())

    def derivation_exemptions(self) -> Exemptions:
        derivation = self.derivation
        if derivation is None:
            return Exemptions()
        return Exemptions(derivation.unbounded_features(), derivation.activity_features())

    def load_stats(self, fold: Fold | None = None) -> Stats:
        return self.files.load(f"{fold.folder}/{STATS_FILE}" if fold else STATS_FILE, Stats)

    def load_evaluation(self) -> Evaluation:
        return self.files.load(EVALUATION, Evaluation)

    def read(self, name: str) -> bytes:
        return self.files.read(name)

    def check_loadable(self) -> None:
        """Loads the ONNX graph, and raises DamagedFile if it is missing or damaged."""
        self.session.get_inputs()

    @cached_property
    def session(self) -> "InferenceSession":
        return self._open_session("model.onnx")

    def _fold_session(self, fold: Fold) -> "InferenceSession":
        if fold.number not in self._fold_sessions:
            self._fold_sessions[fold.number] = self._open_session(f"{fold.folder}/model.onnx")
        return self._fold_sessions[fold.number]

    def _open_session(self, name: str) -> "InferenceSession":
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = available_cores()
        options.log_severity_level = 3  # errors only
        model = self.read(name)
        try:
            return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors have no narrower base class
            with self.files.explaining_damage():
                uri = self.files.uri(name)
                raise DamagedFile(f"{uri} cannot be loaded: {error}") from None

    def score(
        self,
        table: pa.Table,
        reduce: Callable[[np.ndarray], np.ndarray] = np.array,
        inputs: dict[str, np.ndarray] | None = None,
        fold: Fold | None = None,
    ) -> list[np.ndarray]:
        """Returns the model's outputs for every row of a typed table.

        `reduce` is applied to each output a batch at a time, so that wide outputs are never held
        whole. With windows, the table must hold whole users in order, and each row ends a window.
        `inputs` replaces the result of `graph_inputs`. With `fold`, only that fold's model scores.
        """
        windows = self.schema.windows
        session = self._fold_session(fold) if fold else self.session
        batch_outputs = []
        for feed in self._input_feeds(table, inputs or self.graph_inputs(table)):
            outputs = session.run(None, feed)
            if windows and windows.every_step:
                outputs = [output[:, -1].reshape(len(output), -1) for output in outputs]
            batch_outputs.append([reduce(output) for output in outputs])
        return [np.concatenate(pieces) for pieces in zip(*batch_outputs, strict=True)]

    def graph_inputs(self, table: pa.Table) -> dict[str, np.ndarray]:
        """Returns each feature's cells as the graph takes them, by column."""
        table = self.schema.add_leads(table)
        return {
            feature.column: _input_array(feature, table[feature.column])
            for feature in self.schema.with_leads().features
        }

    def _input_feeds(
        self, table: pa.Table, inputs: dict[str, np.ndarray]
    ) -> Iterator[dict[str, np.ndarray]]:
        """Yields the graph's inputs by name, for one batch of rows at a time."""
        schema = self.schema.with_leads()
        input_names = [spec.name for spec in self.signature.inputs]
        columns = {
            name: _with_padding_row(inputs[feature.column])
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
    encoder = feature.label_encoder()
    if encoder:
        return encoder.onnx_input(cells)
    return as_numbers(cells).astype(np.float64, copy=False)


def _with_padding_row(cells: np.ndarray) -> np.ndarray:
    """Appends one missing value, to pad windows with."""
    return np.append(cells, MISSING_TEXT if cells.dtype == object else np.nan)
