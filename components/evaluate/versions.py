"""Scores the test rows with the live model and earlier versions, each as it would be served."""

import numpy as np

from ...core.features.reading import Reading
from ...core.features.schema import FeatureSchema, FittedTarget
from ...core.inference.bundle import Bundle
from ...core.progress import ProgressBar
from ...core.runs.outputs.split_reader import Splits
from ...core.spec import Spec
from .live_model import (
    Incomparable,
    align_classes,
    check_binary_labels,
    check_comparable,
    live_output_index,
    summarise_allowing_for_new_classes,
    without_marker_classes,
)
from .pieces import Piece, cut_into_pieces, rows_per_piece
from .predictions import SplitPredictions
from .rederiving import Rederiver, check_same_examples
from .rereading import Rereader, Rows, changed_settings


class VersionScorer:
    """Adds the predictions of stored versions to the candidate's, on the same rows and labels."""

    def __init__(self, splits: Splits, spec: Spec, test: SplitPredictions) -> None:
        self._splits = splits
        self._spec = spec
        self._test = test
        self._rereader = Rereader(splits, spec, test.user_ids)
        self._rederiver = Rederiver(splits, spec, test.user_ids, self._rereader)
        self.warnings: list[str] = []

    def score(self, model: str, bundle: Bundle) -> None:
        """Adds a version's predictions under the name `model`, or raises Incomparable."""
        check_same_examples(bundle.spec(), self._spec)
        check_comparable(bundle.schema, self._test.schema)
        reading = bundle.reading
        changed = changed_settings(reading, self._spec)
        warning = f"The live model was scored with its own {changed}, which the spec has changed."
        try:
            positions = self._predict(model, bundle, reading)
        except Incomparable:
            if not changed:
                raise
            # The files have changed with the spec, so the version can be served only with --set.
            reading = reading.with_settings(self._spec.data)
            positions = self._predict(model, bundle, reading)
            warning = (
                f"The live model cannot read these files, so it was scored with the spec's "
                f"{changed}. Until it is replaced, `userfold predict` needs that through --set."
            )

        targets = [target for target, _ in self._shared_targets(bundle)]
        if model == "live" and changed:
            self._keep_agreed_labels(bundle, reading, targets)
            self.warnings.append(warning)
        for target in targets:
            self._test.finish(model, target.name, positions)

    def _shared_targets(self, bundle: Bundle) -> list[tuple[FittedTarget, int]]:
        """Pairs the candidate's targets that a version predicts with the index of its output."""
        shared = []
        for target in self._test.schema.targets:
            index = live_output_index(bundle.schema, target)
            if index is not None:
                shared.append((target, index))
        return shared

    def _predict(self, model: str, bundle: Bundle, reading: Reading) -> np.ndarray | None:
        """Scores the test split or, if the readings differ, its rows in the input files.

        It returns the rows' positions in the split, if they were scored in another order.
        """
        schema, columns = bundle.schema, bundle.schema.input_columns
        if bundle.derivation:
            rows = self._rederiver.rows(bundle, bundle.derivation, reading)
            self._predict_rows(model, bundle, rows)
        elif reading.agrees_with(self._spec.data, self._splits.columns(), columns):
            rows = Rows(self._splits.tables("test", columns, rows_per_piece(schema)))
            self._predict_rows(model, bundle, rows)
        else:
            with self._rereader.open(schema, reading, []) as source:
                rows = self._rereader.rows(source, columns, schema)
                self._predict_rows(model, bundle, rows)
        return rows.positions

    def _predict_rows(self, model: str, bundle: Bundle, rows: Rows) -> None:
        schema = bundle.schema
        outputs = self._shared_targets(bundle)
        for target, _ in outputs:
            self._test.discard(model, target.name)  # an earlier attempt may have stopped halfway
        class_labels = {
            target.name: self._labels(target.name, rows)
            for target, _ in outputs
            if target.task == "multiclass"
        }
        bar = ProgressBar(self._splits.rows("test"), f"scoring test rows with {model}")
        monitor = bundle.input_monitor()
        folds = self._folds_of_rows(bundle, rows)
        for piece in cut_into_pieces(rows.tables, schema):
            check_binary_labels(schema, piece.table)
            if model == "live":
                monitor.add(piece.table[piece.own_rows])
            predictions = _score_unseen(bundle, piece, folds)
            for target, index in outputs:
                y_pred = predictions[index]
                own_target = schema.targets[index]
                y_pred = align_classes(y_pred, own_target, target)
                if target.task == "multiclass":
                    y_true = class_labels[target.name][piece.stream_rows]
                    judged = without_marker_classes(target, bundle.reading.missing)
                    y_pred = summarise_allowing_for_new_classes(y_true, y_pred, own_target, judged)
                self._test.append(model, target.name, y_pred)
            bar.advance(piece.size)
        self.warnings += [f"For the live model, {warning}" for warning in monitor.warnings()]

    def _folds_of_rows(self, bundle: Bundle, rows: Rows) -> np.ndarray | None:
        """Returns the fold in which a version tested each row's user, if the version has folds."""
        if bundle.fold_rule is None:
            return None
        folds = bundle.fold_rule.fold_numbers(self._test.user_ids)[self._test.users()]
        return folds if rows.positions is None else folds[rows.positions]

    def _labels(self, column: str, rows: Rows) -> np.ndarray:
        labels = self._test.labels(column)
        return labels if rows.positions is None else labels[rows.positions]

    def _keep_agreed_labels(
        self, live: Bundle, reading: Reading, targets: list[FittedTarget]
    ) -> None:
        """Leaves out the rows whose label is a missing value to the live model.

        A spec that has lost a marker such as -999 takes it for a label. The candidate has learned
        to predict it, and would beat a better live model on such rows.
        """
        for column, mask in self._compare_labels(live, reading, targets).items():
            if mask.any():
                self._test.leave_out(column, mask)
                self.warnings.append(
                    f"{column}: {mask.sum():,} test rows are left out, because the live model "
                    f"reads their label as missing. Check {changed_settings(reading, self._spec)}."
                )

    def _compare_labels(
        self, live: Bundle, reading: Reading, targets: list[FittedTarget]
    ) -> dict[str, np.ndarray]:
        """Returns each target's mask of the rows that have a label only by this run's reading.

        It raises Incomparable if the readings give a row two labels, as either may be the true one.
        """
        data = self._spec.data
        # A marker that the spec has added is no dispute: no model is judged on its rows.
        reading = reading.model_copy(update={"missing": [*reading.missing, *data.missing]})
        schema = _without_unused_windows(self._test.schema)
        label_columns = [name for name in schema.label_columns if name != schema.weight]
        columns = [*label_columns, *(schema.windows.columns if schema.windows else [])]
        if reading.agrees_with(data, self._splits.columns(), columns):
            return {}
        if self._spec.cutoffs and not self._spec.label_inputs():
            return {}  # these labels only count rows
        if live.derivation:
            raise Incomparable(
                "it may read other labels, because the spec has changed "
                f"{changed_settings(reading, self._spec)}"
            )

        with self._rereader.open(live.schema, reading, label_columns) as source:
            rows = self._rereader.rows(source, list(dict.fromkeys(columns)), schema)
            n_rows = self._splits.rows("test")
            live_labels = np.empty((n_rows, len(schema.targets)))
            for piece in cut_into_pieces(rows.tables, schema):
                positions = piece.stream_rows
                if rows.positions is not None:
                    positions = rows.positions[positions]
                live_labels[positions] = schema.example_labels(piece.table)[piece.own_rows]

        masks = {}
        for target in targets:
            labels = self._test.labels(target.name)
            theirs = live_labels[:, schema.target_index(target.name)]
            both_have_label = ~np.isnan(labels) & ~np.isnan(theirs)
            masks[target.name] = ~np.isnan(labels) & np.isnan(theirs)
            if not both_have_label.any() or (both_have_label & (labels != theirs)).any():
                raise Incomparable(
                    f"it reads other labels from {target.name!r}, because the spec has changed "
                    f"{changed_settings(reading, self._spec)}"
                )
        return masks


def _score_unseen(bundle: Bundle, piece: Piece, folds: np.ndarray | None) -> list[np.ndarray]:
    """Scores each of the piece's own rows with the version's model that has not seen its user."""
    if bundle.fold_rule is None or folds is None:
        return [output[piece.own_rows] for output in bundle.score(piece.table)]
    predictions: list[np.ndarray] = []
    for fold in bundle.fold_rule.folds:
        in_fold = folds[piece.stream_rows] == fold.number
        if not in_fold.any():
            continue
        outputs = [output[piece.own_rows] for output in bundle.score(piece.table, fold=fold)]
        predictions = predictions or outputs
        for prediction, output in zip(predictions, outputs, strict=True):
            prediction[in_fold] = output[in_fold]
    return predictions


def _without_unused_windows(schema: FeatureSchema) -> FeatureSchema:
    """Only a forecast's labels depend on the order of the rows."""
    if schema.windows and schema.windows.horizon:
        return schema
    return schema.model_copy(update={"windows": None})
