"""Writes the files of a bundle."""

from collections.abc import Mapping

from ..examples.definitions import DERIVATION_FILE, Derivation
from ..features.lineage import label_sources
from ..features.parse_options import PARSE_OPTIONS_FILE, ParseOptions
from ..features.schema import FeatureSchema
from ..inference.bundle import write_checksums
from ..inference.examples import main_columns
from ..io.column_types.type_inference import Column
from ..io.shaping.definition import Shaping
from ..io.stats import STATS_FILE
from ..nn.fold_ensemble import FoldEnsemble
from ..runs.outputs.model import EvaluationOutput, ModelOutput
from ..runs.outputs.splits import SplitsOutput
from ..runs.outputs.stats import StatsOutput
from ..runs.outputs.step_output import PendingOutput
from ..runs.step_context import StepContext
from ..spec import Spec, dump_spec
from .onnx_export import to_onnx


def write_bundle(
    step: StepContext,
    splits: SplitsOutput,
    stats: StatsOutput,
    model: ModelOutput,
    evaluation: EvaluationOutput,
    pending: PendingOutput,
) -> None:
    store = step.store
    predictor = model.load_predictor(store)
    training_stats = stats.load_stats(store)
    # A federation's server has no rows, so its splits have no files.
    columns = splits.load_columns(store) if splits.parquet_files("train") else {}
    parse_options = ParseOptions.of_model(step.spec.data, predictor.schema, training_stats, columns)
    graph, signature = to_onnx(predictor, parse_options, training_stats)
    derivation = splits.load_derivation(store)
    if derivation:
        derivation = derivation.restricted_to(predictor.schema.input_columns)
        derivation.shapings = {
            name: shaping.restricted_to(derivation.columns_of(name))
            for name, shaping in derivation.shapings.items()
        }
        pending.write(DERIVATION_FILE, derivation.to_bytes())
        for graph_input in signature.inputs:
            is_feature = graph_input.column in derivation.feature_names
            graph_input.derived = is_feature or bool(graph_input.events)
    shaping = splits.load_input(store).inferred.shaping if columns else Shaping.of(step.spec.data)
    if shaping:
        parse_options.shaping = _for_scoring(
            shaping, step.spec, predictor.schema, derivation, columns
        )
        for graph_input in signature.inputs:
            graph_input.derived |= shaping.origin(graph_input.column).stage != "file"
    pending.write("model.onnx", graph)
    if isinstance(predictor, FoldEnsemble):  # for the gate and the warm starts of later runs
        for fold, member in zip(splits.summary.folds, predictor.members, strict=True):
            alone = FoldEnsemble(predictor.schema, [member])
            pending.write(
                f"{fold.folder}/model.onnx", to_onnx(alone, parse_options, training_stats)[0]
            )
            own_stats = stats.for_fold(fold).load_stats(store)
            pending.write(f"{fold.folder}/{STATS_FILE}", own_stats.to_bytes())
    pending.write("signature.json", signature.to_bytes())
    pending.write("spec.yaml", dump_spec(step.spec.without_ids()).encode())
    pending.write(STATS_FILE, training_stats.to_bytes())
    pending.write(PARSE_OPTIONS_FILE, parse_options.to_bytes())
    model.copy_files(store, pending.folder)
    evaluation.copy_files(store, pending.folder)
    write_checksums(store, pending.folder)


def _for_scoring(
    shaping: Shaping,
    spec: Spec,
    schema: FeatureSchema,
    derivation: Derivation | None,
    columns: Mapping[str, Column],
) -> Shaping:
    """Notes which columns a row to score lacks, and keeps of the lookup tables what is read."""
    inputs = main_columns(schema, derivation) if derivation else schema.input_columns
    keys = [name for name in (spec.data.user, spec.data.time) if name]
    if spec.cutoffs:
        return shaping.restricted_to([*inputs, *keys])
    own_inputs = [name for name in schema.input_columns if name not in schema.label_columns]
    known = [] if spec.forecasts else [column.name for column in shaping.lineage(own_inputs)]
    sources = [name for name in label_sources(spec, columns) if name not in known]
    shaping = shaping.restricted_to([*inputs, *keys, *schema.label_columns])
    return shaping.model_copy(update={"labels": [*schema.label_columns, *sources]})
