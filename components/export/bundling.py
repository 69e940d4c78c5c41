"""Writes the files of a bundle."""

from ...core.features.stats import STATS_FILE
from ...core.outputs.evaluation import EvaluationOutput
from ...core.outputs.model import ModelOutput
from ...core.outputs.stats import StatsOutput
from ...core.outputs.step_output import PendingOutput
from ...core.runs.step_context import StepContext
from ...core.spec import dump_spec
from .onnx_export import to_onnx


def write_bundle(
    step: StepContext,
    stats: StatsOutput,
    model: ModelOutput,
    evaluation: EvaluationOutput,
    pending: PendingOutput,
) -> None:
    store = step.store
    graph, signature = to_onnx(model.load_predictor(store))
    pending.write("model.onnx", graph)
    pending.write("signature.json", signature.to_bytes())
    pending.write("spec.yaml", dump_spec(step.spec.without_ids()).encode())
    pending.write(STATS_FILE, stats.load_stats(store).to_bytes())
    model.copy_files(store, pending.folder)
    evaluation.copy_files(store, pending.folder)
