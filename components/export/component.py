# KFP ships the function's text, so its body imports absolutely, which pyright cannot follow.
# pyright: reportMissingImports=false
from kfp import dsl
from kfp.dsl import HTML, Artifact, Dataset, Input, Metrics, Model, Output

from ...core.images import COMPONENT_OPTIONS


@dsl.component(**COMPONENT_OPTIONS)
def export(
    inputs: Input[Artifact],
    splits: Input[Dataset],
    stats: Input[Artifact],
    model: Input[Model],
    evaluation: Input[Artifact],
    bundle: Output[Model],
    report: Output[HTML],
    outcome: Output[Metrics],
) -> None:
    """Writes the ONNX bundle, checks it against torch, and makes it live if it passed the gate."""
    from userfold.components.export.executor import export, log_outcome
    from userfold.core.report.writing import write_report
    from userfold.core.runs.step_context import running

    with running("export", inputs, bundle) as step:
        ending = export(step, *map(step.receive, (splits, stats, model, evaluation)))
        bundle.metadata.update(outcome=ending.outcome, version=str(ending.version or ""))
        log_outcome(step, ending, outcome)
        write_report(step, report)
