"""Runs a bundle's ONNX graph. This needs onnxruntime, but not torch."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ..examples.tables import ROW_NUMBER
from ..features.folds import Fold
from ..features.schema import Feature
from ..io.column_types.cells import Cells, as_numbers
from ..io.label_encoding import MISSING_TEXT
from .bundle import Bundle
from .predict import Outputs, join_outputs

_PADDING_ROW = -1  # the row that `_with_padding_row` appends

#: Each feature's cells as the graph takes them, by column.
GraphInputs = dict[str, np.ndarray]


class OnnxBackend:
    """Runs the bundle's whole model or, with `fold`, only that fold's.

    `samples`, by ROW_NUMBER, take the place of the files that the rows name.
    """

    def __init__(
        self, bundle: Bundle, fold: Fold | None = None, samples: np.ndarray | None = None
    ) -> None:
        self.schema = bundle.schema
        self._given_samples = samples
        self._session = bundle.fold_session(fold) if fold else bundle.session
        self._input_names = [spec.name for spec in bundle.signature.inputs]
        self._event_names = [spec.name for spec in bundle.signature.inputs if spec.events]
        self._output_names = bundle.schema.output_names

    def run(self, table: pa.Table, inputs: GraphInputs | None = None) -> Outputs:
        """Returns the outputs for every row. `inputs` replaces the result of `graph_inputs`."""
        batches = []
        for feed in self._feeds(table, inputs or self.graph_inputs(table)):
            outputs = self.run_graph(feed)
            if self.schema.view.every_step:
                outputs = {name: _last_step(values) for name, values in outputs.items()}
            batches.append(outputs)
        return join_outputs(batches)

    def run_graph(self, feed: dict[str, np.ndarray]) -> Outputs:
        """Runs the graph once, on the tensors that the bundle's signature describes."""
        outputs = map(np.asarray, self._session.run(None, feed))
        return dict(zip(self._output_names, outputs, strict=True))

    def graph_inputs(self, table: pa.Table) -> GraphInputs:
        table = self.schema.add_leads(table)
        return {
            feature.column: _input_array(feature, table[feature.column])
            for feature in self.schema.with_leads().features
        }

    def _feeds(self, table: pa.Table, inputs: GraphInputs) -> Iterator[dict[str, np.ndarray]]:
        """Yields the graph's inputs by name, for one batch of rows at a time."""
        schema = self.schema.with_leads()
        columns = {
            name: _with_padding_row(inputs[feature.column])
            for name, feature in zip(self._input_names, schema.features, strict=False)
        }
        all_rows = range(len(table))
        size = schema.scoring_batch_size
        batches = [all_rows[start : start + size] for start in all_rows[::size]]
        step_counts = schema.view.count_steps(table)
        # Labels are looked up once, because that takes long in a catalogue of a million items.
        event_columns, event_rows = self._event_inputs(table)
        samples = self._samples(table, batches)

        for batch in batches:
            ends = np.array(batch)
            rows, is_real = schema.view.steps(ends, step_counts[ends], np)
            rows = np.where(is_real, rows, _PADDING_ROW)
            feed = {name: column[rows] for name, column in columns.items()}
            feed |= {name: column[event_rows[ends]] for name, column in event_columns.items()}
            if schema.samples:
                feed[self._input_names[-1]] = next(samples)
            yield feed

    def _samples(self, table: pa.Table, batches: list[range]) -> Iterator[np.ndarray]:
        if self._given_samples is not None:
            numbers = table[ROW_NUMBER].to_numpy()
            yield from (self._given_samples[numbers[batch]] for batch in batches)
        elif samples := self.schema.samples:
            yield from (tensor.numpy() for tensor in samples.load(samples.uris(table), batches))

    def _event_inputs(self, table: pa.Table) -> tuple[GraphInputs, np.ndarray]:
        """Returns each field of all events, and each example's rows in them, padded in front."""
        events = self.schema.events
        if not events:
            return {}, np.zeros(0)
        steps, is_real = events.steps(table)
        rows = np.full(is_real.shape, _PADDING_ROW)
        rows[is_real] = np.arange(len(steps))
        columns = {
            name: _with_padding_row(_input_array(field, steps[field.column]))
            for name, field in zip(self._event_names, events.features, strict=True)
        }
        return columns, rows


def _last_step(values: np.ndarray) -> np.ndarray:
    """Returns a copy, because a view would keep all the steps in memory."""
    return values[:, -1].reshape(len(values), -1).copy()


def _input_array(feature: Feature, cells: Cells) -> np.ndarray:
    encoder = feature.label_encoder()
    if encoder:
        return encoder.onnx_input(cells)
    return as_numbers(cells).astype(np.float64, copy=False)


def _with_padding_row(cells: np.ndarray) -> np.ndarray:
    """Appends one missing value, to pad windows with."""
    return np.append(cells, MISSING_TEXT if cells.dtype == object else np.nan)
