"""Scores the test rows with the live model and earlier versions, each as it would be served."""

import numpy as np
import pyarrow as pa

from ..examples.kinds import example_kind
from ..features.folds import FoldRule
from ..features.parse_options import ParseOptions
from ..features.schema import FeatureSchema
from ..inference.bundle import Bundle
from ..inference.onnx_backend import OnnxBackend
from ..inference.predict import Backend, Outputs, cut_into_pieces, predict
from ..io.shaping.definition import Shaping
from ..progress import ProgressBar
from ..runs.outputs.split_reader import Splits
from ..spec import Spec
from ..spec.shaping import SHAPING_KEYS
from ..tasks import Task, has_label
from .live_model import (
    Incomparable,
    align_predictions,
    check_binary_labels,
    check_comparable,
    live_output_index,
)
from .predictions import SplitPredictions
from .version_examples import POSITION, VersionExamples


class VersionScorer:
    """Adds the predictions of stored versions to the candidate's, on the same rows and labels."""

    def __init__(self, splits: Splits, spec: Spec, test: SplitPredictions) -> None:
        self._splits = splits
        self._spec = spec
        self._test = test
        self._examples = VersionExamples(splits, spec, test)
        self.warnings: list[str] = []

    def score(self, model: str, bundle: Bundle) -> None:
        """Adds a version's predictions under the name `model`, or raises Incomparable."""
        _check_same_examples(bundle.spec(), self._spec)
        check_comparable(bundle.schema, self._test.schema)
        parse_options = bundle.parse_options
        changed = parse_options.changed_settings(self._spec.data)
        warning = f"The live model was scored with its own {changed}, which the spec has changed."
        try:
            positions = self._predict(model, bundle, parse_options)
        except Incomparable:
            reshaped = _changed_shaping(bundle.spec(), self._spec)
            needs_shaping = bool(reshaped) and self._examples.lacks_columns(bundle)
            if not changed and not needs_shaping:
                raise
            # The files have changed with the spec, so the version can be served only with --set.
            parse_options = parse_options.with_settings(self._spec.data)
            if needs_shaping:
                parse_options = parse_options.with_shaping(self._examples.shaping)
                changed = " and ".join(filter(None, [changed, *reshaped]))
            positions = self._predict(model, bundle, parse_options)
            warning = (
                f"The live model cannot read these files, so it was scored with the spec's "
                f"{changed}. Until it is replaced, `userfold predict` needs that through --set."
            )

        targets = [target for target, _ in self._shared_targets(bundle)]
        if model == "live" and changed:
            self._keep_agreed_labels(bundle, parse_options, targets)
            self.warnings.append(warning)
        for target in targets:
            self._test.finish(model, target.name, positions)

    def _shared_targets(self, bundle: Bundle) -> list[tuple[Task, int]]:
        """Pairs the candidate's targets that a version predicts with the index of its output."""
        shared = []
        for target in self._test.schema.targets:
            index = live_output_index(bundle.schema, target)
            if index is not None:
                shared.append((target, index))
        return shared

    def _predict(self, model: str, bundle: Bundle, parse_options: ParseOptions) -> np.ndarray:
        """Appends the version's predictions, and returns the position of each in the test split."""
        schema, test = bundle.schema, self._test
        shared_targets = self._shared_targets(bundle)
        for target, _ in shared_targets:
            test.discard(model, target.name)  # an earlier attempt may have stopped halfway
        labels = {target.name: test.labels(target.name) for target, _ in shared_targets}
        backend: Backend
        if bundle.fold_rule:
            backend = _OutOfFoldBackend(bundle, bundle.fold_rule, test)
        else:
            backend = OnnxBackend(bundle)
        bar = ProgressBar(self._splits.rows("test"), f"scoring test rows with {model}")
        monitor = bundle.input_monitor()
        positions = []
        with self._examples.inputs(bundle, parse_options) as tables:
            for piece, outputs in predict(backend, tables):
                check_binary_labels(schema, piece.rows)
                if model == "live":
                    monitor.add(piece.rows)
                positions.append(piece.rows[POSITION].to_numpy())
                for target, index in shared_targets:
                    y_true = labels[target.name][positions[-1]]
                    y_pred = outputs[schema.targets[index].output_name(target.JUDGED_OUTPUT)]
                    y_pred = align_predictions(bundle, index, target, y_true, y_pred)
                    test.append(model, target.name, y_pred)
                bar.advance(piece.size)
        self.warnings += [f"For the live model, {warning}" for warning in monitor.warnings()]
        return np.concatenate(positions)

    def _keep_agreed_labels(
        self, live: Bundle, parse_options: ParseOptions, targets: list[Task]
    ) -> None:
        """Leaves out the rows whose label is a missing value to the live model.

        A spec that has lost a marker such as -999 takes it for a label. The candidate has learned
        to predict it, and would beat a better live model on such rows.
        """
        changed = parse_options.changed_settings(self._spec.data)
        for column, mask in self._compare_labels(live, parse_options, targets).items():
            if mask.any():
                self._test.leave_out(column, mask)
                self.warnings.append(
                    f"{column}: {mask.sum():,} test rows are left out, because the live model "
                    f"reads their label as missing. Check {changed}."
                )

    def _compare_labels(
        self, live: Bundle, parse_options: ParseOptions, targets: list[Task]
    ) -> dict[str, np.ndarray]:
        """Returns each target's mask of the rows that have a label only as this run parses it.

        It raises Incomparable if a row gets two different labels, as either may be the true one.
        """
        data = self._spec.data
        # A marker that the spec has added is no dispute: no model is judged on its rows.
        parse_options = parse_options.model_copy(
            update={"missing": [*parse_options.missing, *data.missing]}
        )
        schema = _without_unused_windows(self._test.schema)
        label_columns = [name for name in schema.label_columns if name != schema.weight]
        columns = [*label_columns, *schema.view.columns]
        if parse_options.agrees_with(data, self._splits.columns(), columns):
            return {}
        if example_kind(self._spec).computed_labels() and not self._spec.label_inputs():
            return {}  # these labels only count rows
        if live.derivation:
            raise Incomparable(
                "it may read other labels, because the spec has changed "
                f"{parse_options.changed_settings(self._spec.data)}"
            )

        live_labels = np.empty((self._splits.rows("test"), schema.label_width))
        with self._examples.rows(live, parse_options, schema.windows, label_columns) as tables:
            for piece in cut_into_pieces(tables, schema):
                positions = piece.rows[POSITION].to_numpy()
                live_labels[positions] = schema.example_labels(piece.table)[piece.own_rows]

        masks = {}
        for target in targets:
            labels = self._test.labels(target.name)
            theirs = schema.label_of(live_labels, schema.target_index(target.name))
            both_have_label = has_label(labels) & has_label(theirs)
            masks[target.name] = has_label(labels) & ~has_label(theirs)
            if not both_have_label.any() or (labels != theirs)[both_have_label].any():
                raise Incomparable(
                    f"it reads other labels from {target.name!r}, because the spec has changed "
                    f"{parse_options.changed_settings(self._spec.data)}"
                )
        return masks


class _OutOfFoldBackend:
    """Scores each test row with the model of the version's fold that has not seen its user."""

    def __init__(self, bundle: Bundle, rule: FoldRule, test: SplitPredictions) -> None:
        self.schema = bundle.schema
        self._backends = {fold.number: OnnxBackend(bundle, fold) for fold in rule.folds}
        self._fold_by_position = rule.fold_numbers(test.user_ids)[test.users()]

    def run(self, table: pa.Table) -> Outputs:
        folds = self._fold_by_position[table[POSITION].to_numpy()]
        outputs: Outputs = {}
        for number in np.unique(folds):
            for name, values in self._backends[number].run(table).items():
                outputs.setdefault(name, values)[folds == number] = values[folds == number]
        return outputs


def _check_same_examples(version: Spec, spec: Spec) -> None:
    """Raises Incomparable unless a version's examples and labels mean what this run's do."""
    if example_kind(version).one_per_row != example_kind(spec).one_per_row:
        raise Incomparable("only one of it and the candidate predicts at cut-offs")
    labels = {target.column: target.label for target in version.targets}
    for target in spec.targets:
        own_label = labels.get(target.column)
        if own_label and target.label and not own_label.means_the_same(target.label):
            raise Incomparable(f"the definition of the label {target.column!r} has changed")
        label = target.label
        for name in filter(None, [label.of, *label.where] if label else target.columns):
            if _is_derived_otherwise(name, version, spec):
                raise Incomparable(
                    f"data.derive has changed the definition of the label {target.column!r}"
                )


def _is_derived_otherwise(name: str, one: Spec, other: Spec) -> bool:
    """A column that only one of them derives may have been computed beforehand for the other."""
    first, second = (Shaping.of(spec.data) or Shaping() for spec in (one, other))
    if first.formula(name) == second.formula(name):
        return False
    are_derived = [bool(shaping.formula(name)) for shaping in (first, second)]
    return all(are_derived) or first.replaces(name) or second.replaces(name)


def _changed_shaping(version: Spec, spec: Spec) -> list[str]:
    keys = [key for key in SHAPING_KEYS if getattr(version.data, key) != getattr(spec.data, key)]
    return [f"data.{key}" for key in keys]


def _without_unused_windows(schema: FeatureSchema) -> FeatureSchema:
    """Only a forecast's labels depend on the order of the rows."""
    if schema.view.horizon:
        return schema
    return schema.model_copy(update={"windows": None})
