"""Writes the files of a bundle."""

from ..examples.definitions import DERIVATION_FILE
from ..features.parse_options import PARSE_OPTIONS_FILE, ParseOptions
from ..inference.bundle import write_checksums
from ..io.stats import STATS_FILE
from ..nn.fold_ensemble import FoldEnsemble
from ..runs.outputs.model import EvaluationOutput, ModelOutput
from ..runs.outputs.splits import SplitsOutput
from ..runs.outputs.stats import StatsOutput
from ..runs.outputs.step_output import PendingOutput
from ..runs.step_context import StepContext
from ..spec import dump_spec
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
        pending.write(DERIVATION_FILE, derivation.to_bytes())
        for graph_input in signature.inputs:
            is_feature = graph_input.column in derivation.feature_names
            graph_input.derived = is_feature or bool(graph_input.events)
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
