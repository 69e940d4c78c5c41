"""The predictor as an ONNX graph that takes raw columns."""

import io
import re
import warnings
from collections.abc import Iterable

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn

from ...core.bundles.bundle import Input, Prediction, Signature
from ...core.features.schema import (
    FIRST_SLOT,
    MISSING_SLOT,
    UNKNOWN_SLOT,
    CategoryFeature,
    FeatureSchema,
    NumberFeature,
)
from ...core.models.predictor import Predictor
from ...core.tables.cells import MISSING

# Pinned low, because older Triton servers refuse IR 10.
_IR_VERSION, _OPSET, _ML_OPSET = 8, 17, 2
_TYPES = {"string": TensorProto.STRING, "float64": TensorProto.DOUBLE, "float32": TensorProto.FLOAT}


class _ByColumn(nn.Module):
    """Takes a tensor a feature. Torch has no strings, so look-ups are added to the graph after."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.predictor = predictor

    def forward(self, *columns: Tensor) -> tuple[Tensor, ...]:
        schema, samples = self.predictor.schema, None
        if schema.windows:
            columns = tuple(column[..., None] for column in columns)
        nothing = (columns[-1].flatten(1) if schema.samples else columns[-1])[..., :0]
        if schema.samples:
            columns, samples = columns[:-1], columns[-1]
        count = len(schema.numbers)
        numbers = (
            torch.cat([c.double() for c in columns[:count]], -1) if count else nothing.double()
        )
        categories = torch.cat(columns[count:], -1) if columns[count:] else nothing.long()
        outputs = self.predictor(numbers, categories, samples)
        # At every step, one value is [batch, length] like the inputs.
        return tuple(
            out[..., 0] if out.dim() == 3 and out.shape[-1] == 1 else out for out in outputs
        )


def to_onnx(predictor: Predictor) -> tuple[bytes, Signature]:
    schema = predictor.schema
    signature, graph = _signature(schema), _trace(predictor).graph
    front, declared = [], []
    for index, item in enumerate(signature.inputs):
        ends = [item.name], [f"/input/{index}"]
        is_text = item.dtype == "string"
        front.append(
            _look_up(schema.features[index], *ends)
            if is_text
            else helper.make_node("Identity", *ends)
        )
        shape = ["batch", *(item.shape or [_steps(schema)])]
        declared.append(helper.make_tensor_value_info(item.name, _TYPES[item.dtype], shape))
    back, results = [], []
    for item, output in zip(signature.outputs, graph.output, strict=True):
        back.append(helper.make_node("Identity", [output.name], [item.name]))
        width = schema.targets[schema.position(item.target)].width if item.target else 1
        shape = ["batch", width]
        if predictor.shape.every_step:
            shape = ["batch", _steps(schema), *([width] if width > 1 else [])]
        kind = output.type.tensor_type.elem_type
        results.append(helper.make_tensor_value_info(item.name, kind, shape))
    model = helper.make_model(
        helper.make_graph(
            [*front, *graph.node, *back], "userfold", declared, results, graph.initializer
        ),
        ir_version=_IR_VERSION,
        opset_imports=[
            helper.make_opsetid("", _OPSET),
            helper.make_opsetid("ai.onnx.ml", _ML_OPSET),
        ],
        producer_name="userfold",
    )
    onnx.checker.check_model(model)
    return model.SerializeToString(), signature


def _signature(schema: FeatureSchema) -> Signature:
    inputs = [
        Input(
            name=f.column,
            column=f.column,
            dtype="float64" if _traced_type(f) == torch.float64 else "string",
        )
        for f in schema.features
    ]
    if samples := schema.samples:
        column = samples.source.column
        inputs.append(Input(name=column, column=column, dtype="float32", shape=samples.shape))
    outputs = [
        Prediction(name=f"{target.column}_pred", target=target.column, classes=target.classes)
        for target in schema.targets
    ]
    outputs += [Prediction(name="score", target=None)] if schema.score else []
    items = [*inputs, *outputs]
    for item, name in zip(items, _plain_names(item.name for item in items), strict=True):
        item.name = name
    return Signature(inputs=inputs, outputs=outputs)


def _steps(schema: FeatureSchema) -> int:
    return schema.windows.length if schema.windows else 1


def _traced_type(feature: NumberFeature | CategoryFeature) -> torch.dtype:
    if isinstance(feature, CategoryFeature):
        return torch.int64
    return torch.float32 if feature.label_map else torch.float64


def _trace(predictor: Predictor) -> onnx.ModelProto:
    schema = predictor.schema
    example = [torch.zeros(2, _steps(schema), dtype=_traced_type(f)) for f in schema.features]
    example += [torch.zeros(2, *schema.samples.shape)] if schema.samples else []
    # With a slash, which no column's plain name has.
    inputs = [f"/input/{index}" for index in range(len(example))]
    outputs = [f"/output/{index}" for index in range(len(schema.targets) + bool(schema.score))]
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # what tracing gets wrong, the check against torch finds
        torch.onnx.export(
            _ByColumn(predictor).eval(),
            tuple(example),
            buffer,  # pyright: ignore[reportArgumentType]
            input_names=inputs,
            output_names=outputs,
            dynamic_axes={name: {0: "batch"} for name in inputs + outputs},
            opset_version=_OPSET,
            dynamo=False,  # about ten times quicker than the dynamo exporter
        )
    return onnx.load_from_string(buffer.getvalue())


def _look_up(
    feature: NumberFeature | CategoryFeature, inputs: list[str], outputs: list[str]
) -> onnx.NodeProto:
    if isinstance(feature, NumberFeature):
        table = {
            spelling: value
            for label, value in feature.label_map.items()
            for spelling in (label, label.upper(), label.title(), label.capitalize())
        }
        table |= {label: feature.label_map[label.lower()] for label in feature.spellings}
        values = {"values_floats": list(table.values()), "default_float": float("nan")}
    else:
        slots = dict(zip(feature.vocabulary, range(FIRST_SLOT, feature.slots), strict=True))
        table = dict.fromkeys(MISSING, MISSING_SLOT) | slots
        # As a client's own language may print these.
        if feature.source in ("integer", "number"):
            table |= {f"{label}.0": s for label, s in slots.items() if label.lstrip("-").isdigit()}
        elif feature.source == "boolean":
            table |= {label.title(): slot for label, slot in slots.items()}
        values = {"values_int64s": list(table.values()), "default_int64": UNKNOWN_SLOT}
    return helper.make_node(
        "LabelEncoder", inputs, outputs, domain="ai.onnx.ml", keys_strings=list(table), **values
    )


def _plain_names(columns: Iterable[str]) -> list[str]:
    """Distinct identifiers, as servers want for tensors."""
    names: dict[str, None] = {}
    for column in columns:
        name = re.sub(r"^(?=\d)|\W", "_", column, flags=re.ASCII)
        while name in names:
            name += "_"
        names[name] = None
    return list(names)
