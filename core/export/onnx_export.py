"""Exports a predictor as an ONNX graph that takes raw columns.

Torch has no strings, so the predictor is traced with its text already encoded as numbers. Nodes
that do that encoding are then added in front of the traced graph.
"""

import io
import warnings
from typing import Any

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn

from ..features.parse_options import ParseOptions
from ..features.schema import CategoryFeature, Feature, FeatureSchema
from ..inference.signature import InputSpec, OutputSpec, Signature
from ..io.label_encoding import MISSING_TEXT, LabelEncoder
from ..io.stats import Stats
from ..nn.fold_ensemble import FoldEnsemble
from ..nn.predictor import Predictor
from .signature import lookup_table, make_signature

# These are kept low, because older Triton servers refuse IR version 10.
_IR_VERSION = 8
_OPSET = 17
_ML_OPSET = 2
_ML_DOMAIN = "ai.onnx.ml"
_ONNX_TYPES = {
    "string": TensorProto.STRING,
    "float64": TensorProto.DOUBLE,
    "float32": TensorProto.FLOAT,
}


def to_onnx(
    predictor: Predictor | FoldEnsemble, parse_options: ParseOptions, stats: Stats
) -> tuple[bytes, Signature]:
    """Returns the serialised ONNX model and its signature."""
    schema = predictor.schema
    signature = make_signature(schema, parse_options, stats)
    traced = _trace(predictor, signature).graph

    features = _graph_features(schema)
    input_nodes = []
    inputs = []
    for index, spec in enumerate(signature.inputs):
        input_nodes.append(_input_node(features, parse_options, index, spec))
        shape = ["batch", *(spec.shape or [spec.events or schema.steps])]
        inputs.append(helper.make_tensor_value_info(spec.name, _ONNX_TYPES[spec.dtype], shape))

    output_nodes = []
    outputs = []
    for spec, traced_output in zip(signature.outputs, traced.output, strict=True):
        output_nodes.append(helper.make_node("Identity", [traced_output.name], [spec.name]))
        dtype = traced_output.type.tensor_type.elem_type
        outputs.append(helper.make_tensor_value_info(spec.name, dtype, _output_shape(schema, spec)))

    nodes = [*input_nodes, *traced.node, *output_nodes]
    model = helper.make_model(
        helper.make_graph(nodes, "userfold", inputs, outputs, traced.initializer),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET), helper.make_opsetid(_ML_DOMAIN, _ML_OPSET)],
        producer_name="userfold",
    )
    onnx.checker.check_model(model)
    return model.SerializeToString(), signature


def _graph_features(schema: FeatureSchema) -> list[Feature]:
    """Returns the features and then the fields of the events. Only samples come after them."""
    return [*schema.with_leads().features, *(schema.events.features if schema.events else [])]


def _output_shape(schema: FeatureSchema, spec: OutputSpec) -> list[str | int]:
    widths = {target.column: target.output_widths for target in schema.targets}
    width = widths[spec.target][spec.kind] if spec.target else 1
    if not schema.view.every_step:
        return ["batch", width]
    if width == 1:
        return ["batch", schema.steps]
    return ["batch", schema.steps, width]


def _input_node(
    features: list[Feature], parse_options: ParseOptions, index: int, spec: InputSpec
) -> onnx.NodeProto:
    """Returns the node that connects one of the model's inputs to the traced graph."""
    is_sample = index == len(features)
    encoder = None if is_sample else features[index].label_encoder()
    if encoder and spec.events:
        table = dict(zip(encoder.labels, encoder.codes.tolist(), strict=True))
        table[MISSING_TEXT] = encoder.missing_code
        return _label_encoder_node(encoder, table, spec.name, _traced_input_name(index))
    if encoder:
        feature = features[index].model_copy(update={"column": spec.column})  # a lead has its own
        table = lookup_table(feature, encoder, parse_options)
        return _label_encoder_node(encoder, table, spec.name, _traced_input_name(index))
    return helper.make_node("Identity", [spec.name], [_traced_input_name(index)])


def _label_encoder_node(
    encoder: LabelEncoder, table: dict[str, float], source: str, destination: str
) -> onnx.NodeProto:
    if encoder.codes.dtype.kind == "f":
        codes = {"values_floats": list(table.values()), "default_float": encoder.unknown_code}
    else:
        codes = {"values_int64s": list(table.values()), "default_int64": encoder.unknown_code}
    return helper.make_node(
        "LabelEncoder",
        [source],
        [destination],
        domain=_ML_DOMAIN,
        keys_strings=list(table),
        **codes,
    )


def _traced_input_name(index: int) -> str:
    return f"/input/{index}"  # no name in the signature has a slash


def _traced_dtype(feature: Feature) -> torch.dtype:
    """Returns the type in which a feature reaches the traced graph, after any label encoding."""
    if isinstance(feature, CategoryFeature):
        return torch.int64
    return torch.float32 if feature.label_map else torch.float64


def _trace(predictor: Predictor | FoldEnsemble, signature: Signature) -> onnx.ModelProto:
    schema = predictor.schema.with_leads()
    example_inputs = [
        torch.zeros(2, spec.events or schema.steps, dtype=_traced_dtype(feature))
        for feature, spec in zip(_graph_features(predictor.schema), signature.inputs, strict=False)
    ]
    if schema.samples:
        example_inputs.append(torch.zeros(2, *schema.samples.shape))
    input_names = [_traced_input_name(index) for index in range(len(example_inputs))]
    output_names = [f"/output/{index}" for index in range(len(signature.outputs))]
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # If tracing gets something wrong, the export step's comparison with torch finds it.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _ColumnPredictor(predictor, signature).eval(),
            tuple(example_inputs),
            buffer,  # pyright: ignore[reportArgumentType]
            input_names=input_names,
            output_names=output_names,
            dynamic_axes={name: {0: "batch"} for name in input_names + output_names},
            opset_version=_OPSET,
            # onnxruntime folds them as it loads. Folded here, tabm's weights are ten times larger.
            do_constant_folding=False,
            dynamo=False,  # the TorchScript exporter is about ten times quicker
        )
    return onnx.load_from_string(buffer.getvalue())


def mask_ranges(numbers: Any, ranges: list[tuple[float, float]], library: Any) -> Any:
    """Turns the numbers in any [start, end) into NaN. `library` is numpy or torch."""
    if not ranges:
        return numbers
    starts, ends = (
        library.asarray(side, dtype=library.float64) for side in zip(*ranges, strict=True)
    )
    is_inside = (numbers[..., None] >= starts) & (numbers[..., None] < ends)
    return library.where(is_inside.any(-1), library.nan, numbers)


def _as_double(column: Tensor) -> Tensor:
    """A needless cast would be traced too, as one more node for each feature."""
    return column if column.dtype == torch.float64 else column.double()


class _ColumnPredictor(nn.Module):
    """Wraps a predictor so that it takes one tensor for each input of the signature."""

    def __init__(self, predictor: Predictor | FoldEnsemble, signature: Signature) -> None:
        super().__init__()
        self.predictor = predictor
        self._inputs = signature.inputs

    def forward(self, *columns: Tensor) -> tuple[Tensor, ...]:
        schema = self.predictor.schema.with_leads()
        if schema.view.is_sequence:
            columns = tuple(column[..., None] for column in columns)
        # `empty` stands in for a kind of feature that the model lacks. It is sliced from an input,
        # so that its batch size stays dynamic.
        if schema.samples:
            samples = columns[-1]
            empty = samples.flatten(1)[..., :0]
        else:
            samples = None
            empty = columns[-1][..., :0]
        number_columns = [
            mask_ranges(feature.mask(_as_double(column), torch), spec.missing_ranges, torch)
            for feature, spec, column in zip(schema.numbers, self._inputs, columns, strict=False)
        ]
        category_columns = columns[len(schema.numbers) : len(schema.features)]
        numbers = torch.cat(number_columns, -1) if number_columns else empty.double()
        categories = torch.cat(category_columns, -1) if category_columns else empty.long()

        raw_events = None
        if schema.events:
            fields = columns[len(schema.features) :][: len(schema.events.features)]
            count = len(schema.events.numeric)
            values = torch.stack(fields[:count], -1)
            slots = torch.stack(fields[count:], -1) if fields[count:] else values[..., :0].long()
            raw_events = (values, slots)

        outputs = []
        for output in self.predictor(numbers, categories, samples, raw_events):
            # A single value for every step is returned as [batch, length], like the inputs.
            is_one_value_per_step = output.dim() == 3 and output.shape[-1] == 1
            outputs.append(output[..., 0] if is_one_value_per_step else output)
        return tuple(outputs)
