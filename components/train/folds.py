"""Joins the folds' trained models into the output that is evaluated and exported."""

from ...core.features.folds import FOLDS_FILE, FoldRule
from ...core.features.schema import SCHEMA_FILE
from ...core.runs.outputs.model import ModelOutput, TrainingSummary
from ...core.runs.outputs.stats import StatsOutput
from ...core.runs.outputs.step_output import PendingOutput
from ...core.runs.step_context import StepContext


def join_folds(
    step: StepContext, rule: FoldRule, stats: StatsOutput, models: list[ModelOutput]
) -> ModelOutput:
    def write(pending: PendingOutput) -> TrainingSummary:
        for fold, model in zip(rule.folds, models, strict=True):
            model.copy_files(step.store, pending.path(fold.folder))
        pending.write(SCHEMA_FILE, stats.load_schema(step.store).to_bytes())
        pending.write(FOLDS_FILE, rule.to_bytes())
        pending.warnings = models[0].warnings  # the other folds' would say much the same
        summaries = [model.summary for model in models]
        warm_started = any(summary.warm_started for summary in summaries)
        return summaries[0].model_copy(update={"folds": summaries, "warm_started": warm_started})

    return step.reuse_or_make(ModelOutput, [model.digest for model in models], write)
