"""Writes a model's signature, and lists the raw text that the ONNX graph accepts for each label.

Standard ONNX can neither trim text nor change its case without a locale, so the graph holds a
table of the common spellings. Each gets the code that Python gives it.
"""

import re
import unicodedata
from contextlib import suppress
from itertools import product

import pyarrow as pa

from ..features.monitoring import Expected, expected_inputs
from ..features.parse_options import ColumnOptions, ParseOptions
from ..features.schema import CategoryFeature, Feature, FeatureSchema
from ..inference.signature import InputSpec, OutputSpec, Signature
from ..io.column_types.cells import MISSING, MISSING_UNLESS_TEXT
from ..io.column_types.type_inference import SECONDS
from ..io.label_encoding import MISSING_TEXT, LabelEncoder, iso_time
from ..io.stats import Stats
from ..tasks import Task


def make_signature(schema: FeatureSchema, parse_options: ParseOptions, stats: Stats) -> Signature:
    expected = expected_inputs(schema, stats)
    by_name = {
        feature.column: _input(feature, parse_options, expected[feature.column])
        for feature in schema.features
    }
    for lead in schema.leads:
        changes = {"name": lead.name, "ahead": lead.rows}
        by_name[lead.name] = by_name[lead.column].model_copy(update=changes)
    inputs = [by_name[feature.column] for feature in schema.with_leads().features]
    if schema.events:
        inputs += [_event_input(field, schema.events.length) for field in schema.events.features]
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
        classes=target.output_labels(kind),
        kind=kind,
        horizon=target.horizon,
    )


def _input(feature: Feature, parse_options: ParseOptions, expected: Expected) -> InputSpec:
    column = parse_options.inputs[feature.column]
    spec = InputSpec(
        name=feature.column,
        column=feature.column,
        dtype="float64",
        type=column.type,
        text_format=column.cell_format,
        missing_text=missing_spellings(column, parse_options),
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


def _event_input(field: Feature, length: int) -> InputSpec:
    name = f"events_{field.column}"
    spec = InputSpec(name=name, column=field.column, dtype="float64", events=length)
    if isinstance(field, CategoryFeature):
        spec.dtype, spec.labels, spec.missing_text = "string", field.labels, [MISSING_TEXT]
        spec.normalize = ["trim", "nfc", "match_labels"]
    return spec


def _rename_to_identifiers(specs: list[InputSpec | OutputSpec]) -> None:
    """Makes each tensor's name a distinct ASCII identifier, as model servers require."""
    used_names = set()
    for spec in specs:
        spec.name = re.sub(r"^(?=\d)|\W", "_", spec.name, flags=re.ASCII)
        while spec.name in used_names:
            spec.name += "_"
        used_names.add(spec.name)


_PLACEHOLDER_DATES = ("0001-01-01", "1900-01-01", "1970-01-01", "9999-12-31")  # the commonest
_PADDINGS = ("", " ", "  ")
_LABELS_PADDED = 200  # the most frequent ones, because padding makes the table nine times larger


def lookup_table(
    feature: Feature, encoder: LabelEncoder, parse_options: ParseOptions
) -> dict[str, float]:
    """Returns the code of every spelling of a feature's labels and of its missing markers."""
    column = parse_options.inputs[feature.column]
    spellings = [*missing_spellings(column, parse_options), *encoder.other_spellings()]
    for marker in (MISSING_TEXT, *parse_options.missing):
        spellings += padded([marker, f"{marker}.0"])
    if column.type == "timestamp":
        for placeholder in _PLACEHOLDER_DATES:
            spellings += spellings_of(placeholder, column)
    for position, label in enumerate(feature.labels):
        variants = spellings_of(label, column)
        spellings += padded(variants) if position < _LABELS_PADDED else variants
    for spelling in list(encoder.other_spellings())[:_LABELS_PADDED]:
        spellings += _cases(spelling)
    spellings = list(dict.fromkeys(spellings))

    codes = encoder.encode(
        parse_options.read_labels(feature.column, pa.array(spellings, pa.string()))
    )
    table = {
        spelling: code
        for spelling, code in zip(spellings, codes.tolist(), strict=True)
        if code != encoder.unknown_code
    }
    table[MISSING_TEXT] = encoder.missing_code
    return table | dict(zip(encoder.labels, encoder.codes.tolist(), strict=True))


def missing_spellings(column: ColumnOptions, parse_options: ParseOptions) -> list[str]:
    """Returns all the text that means a missing value in the column."""
    unless_text = () if column.type == "text" else MISSING_UNLESS_TEXT
    return list(dict.fromkeys([*parse_options.missing, *MISSING, *unless_text]))


def spellings_of(label: str, column: ColumnOptions) -> list[str]:
    """Returns the ways in which clients commonly write a label."""
    spellings = [*_cases(label), unicodedata.normalize("NFD", label)]
    if column.type == "number":
        spellings.append(label.replace(".", ","))
        with suppress(ValueError):  # In a federation, another site may have text in the column.
            spellings.append(repr(float(label)))
    time = iso_time(label) if column.type == "timestamp" else None
    if time:
        spellings += [time.date().isoformat(), f"{time:%d.%m.%Y}", f"{time:%Y/%m/%d}"]
        if column.cell_format in ("dmy", "mdy"):
            spellings.append(
                f"{time:%m/%d/%Y}" if column.cell_format == "mdy" else f"{time:%d/%m/%Y}"
            )
        for separator, zone in product(" T", ("", "Z", "+00:00")):
            spellings.append(time.isoformat(separator) + zone)
        spellings += [
            time.isoformat("T", "milliseconds") + "Z",
            time.isoformat("T", "microseconds"),
        ]
    return list(dict.fromkeys(spellings))


def padded(spellings: list[str]) -> list[str]:
    return ["".join(parts) for parts in product(_PADDINGS, spellings, _PADDINGS)]


def _cases(label: str) -> list[str]:
    return [label, label.lower(), label.upper(), label.title(), label.capitalize()]
