"""Plots the real performance of published scores, beside what each version's test promised."""

from ..evaluation.performance import Performance
from ..tasks import metric_titles
from .charts import Chart, Line


def performance_chart(records: list[Performance], column: str) -> Chart | None:
    metric = records[-1].targets[column].main_metric
    records = [record for record in records if metric in record.targets[column].metrics]
    if not records:
        return None
    targets = list(enumerate(record.targets[column] for record in records))
    lower_edge = [(position, target.metrics[metric].low) for position, target in targets]
    upper_edge = [(position, target.metrics[metric].high) for position, target in targets]
    real = [(position, target.metrics[metric].value) for position, target in targets]
    promised = [
        (position, target.promised[metric].value)
        for position, target in targets
        if metric in target.promised
    ]
    lines = [Line("95% interval", "band", lower_edge + upper_edge[::-1])]
    if promised:
        lines.append(Line("promised", "live", promised))
    lines.append(Line("real", "candidate", real))
    title = metric_titles()[metric]
    return Chart(title, "scores of", title, lines, x_names=[record.date for record in records])
