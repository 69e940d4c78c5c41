"""This module writes a model's signature, which is all that a client of the ONNX graph needs."""

import re

from ...core.features.monitoring import Expected, expected_inputs
from ...core.features.reading import Reading
from ...core.features.schema import CategoryFeature, Feature, FeatureSchema
from ...core.inference.signature import InputSpec, OutputSpec, Signature
from ...core.io.column_types.type_inference import SECONDS
from ...core.io.stats import Stats
from ...core.tasks import Task
from .spellings import missing_spellings


def make_signature(schema: FeatureSchema, reading: Reading, stats: Stats) -> Signature:
    expected = expected_inputs(schema, stats)
    by_name = {
        feature.column: _input(feature, reading, expected[feature.column])
        for feature in schema.features
    }
    for lead in schema.leads:
        changes = {"name": lead.name, "ahead": lead.rows}
        by_name[lead.name] = by_name[lead.column].model_copy(update=changes)
    inputs = [by_name[feature.column] for feature in schema.with_leads().features]
    if schema.samples:
        column = schema.samples.source.column
        shape = schema.samples.shape
        inputs.append(InputSpec(name=column, column=column, dtype="float32", shape=shape))
    outputs = [_output(target, kind) for target, kind in schema.outputs]
    if schema.score:
        outputs.append(OutputSpec(name="score", target=None))
    _rename_to_identifiers([*inputs, *outputs])
    return Signature(inputs=inputs, outputs=outputs)


def _output(target: Task, kind: str) -> OutputSpec:
    return OutputSpec(
        name=target.output_name(kind),
        target=target.column,
        classes=target.classes,
        kind=kind,
        horizon=target.horizon,
    )


def _input(feature: Feature, reading: Reading, expected: Expected) -> InputSpec:
    column = reading.inputs[feature.column]
    spec = InputSpec(
        name=feature.column,
        column=feature.column,
        dtype="float64",
        type=column.type,
        text_format=column.cell_format,
        missing_text=missing_spellings(column, reading),
        training_shares=expected.shares,
    )
    if isinstance(feature, CategoryFeature) or feature.label_map:
        spec.dtype = "string"
        spec.labels = feature.labels
        spec.normalize = ["trim", "nfc", "match_labels"]
    else:
        spec.missing_values = feature.missing_values
        spec.missing_ranges = column.missing_ranges
        spec.values = expected.values or []
        spec.range = expected.range
        if column.type == "timestamp":
            spec.unit = "seconds since 1970-01-01 UTC"
        elif column.cell_format in ("duration", SECONDS):
            spec.unit = "seconds"
    return spec


def _rename_to_identifiers(specs: list[InputSpec | OutputSpec]) -> None:
    """Makes each tensor's name a distinct ASCII identifier, as model servers require."""
    used_names = set()
    for spec in specs:
        spec.name = re.sub(r"^(?=\d)|\W", "_", spec.name, flags=re.ASCII)
        while spec.name in used_names:
            spec.name += "_"
        used_names.add(spec.name)
