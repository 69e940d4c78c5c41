"""Reads and writes the bodies of the Open Inference Protocol (KServe v2), over HTTP.

Requests may use Triton's binary tensors, which its client sends by default. Responses are JSON.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, NonNegativeInt, ValidationError

from ...errors import InputError, did_you_mean

_NUMBER_TYPES = {
    "BOOL": np.dtype(bool),
    **{f"INT{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
}
_TYPE_NAMES = {dtype: name for name, dtype in _NUMBER_TYPES.items()}
_LENGTH_BYTES = 4  # come before each string in a binary tensor

#: Tensors by name. Text is an array of objects, with None for null.
Tensors = dict[str, np.ndarray]


class _InputParameters(BaseModel):
    binary_data_size: NonNegativeInt | None = None


class _Input(BaseModel):
    name: str
    shape: list[NonNegativeInt]
    datatype: str
    data: list[Any] | None = None
    parameters: _InputParameters | None = None


class _RequestedOutput(BaseModel):
    name: str


class _Body(BaseModel):
    id: str | None = None
    parameters: dict[str, Any] | None = None
    inputs: list[_Input]
    outputs: list[_RequestedOutput] | None = None


class InferenceRequest(NamedTuple):
    id: str | None
    parameters: dict[str, Any]
    inputs: Tensors
    output_names: list[str]  # is empty for all


def decode_request(body: bytes, json_length: str | None) -> InferenceRequest:
    """`json_length` is the header that says where the JSON ends and the binary tensors begin."""
    if json_length is not None and not json_length.isdecimal():
        raise InputError("The header Inference-Header-Content-Length must be a number.")
    position = len(body) if json_length is None else int(json_length)
    try:
        request = _Body.model_validate_json(body[:position])
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "the body"
        raise InputError(
            f"The request is not valid at {place}: {problem['msg']}. Send JSON with `inputs`, each "
            "with a name, a shape, a datatype and data."
        ) from None

    inputs = {}
    for item in request.inputs:
        if item.name in inputs:
            raise InputError(f"The input {item.name!r} is given twice. Send it once.")
        size = item.parameters.binary_data_size if item.parameters else None
        inputs[item.name] = _decode_tensor(item, None if size is None else body[position:][:size])
        position += size or 0
    output_names = [output.name for output in request.outputs or []]
    return InferenceRequest(request.id, request.parameters or {}, inputs, output_names)


def _decode_tensor(item: _Input, binary: bytes | None) -> np.ndarray:
    if item.datatype != "BYTES" and item.datatype not in _NUMBER_TYPES:
        hint = did_you_mean(item.datatype, ["BYTES", *_NUMBER_TYPES])
        raise InputError(
            f"The input {item.name!r} has the unknown datatype {item.datatype!r}. {hint}"
        )
    try:
        if binary is None:
            values = _from_json(item.data or [], item.datatype)
        else:
            values = _from_binary(binary, item.datatype)
    except (ValueError, TypeError, OverflowError):
        raise InputError(
            f"The input {item.name!r} has data that is not of its datatype {item.datatype}. Send "
            "text as BYTES, and numbers as FP64, with null or NaN for a missing one."
        ) from None
    if values.size != math.prod(item.shape) or not 1 <= len(item.shape) <= 8:
        raise InputError(
            f"The input {item.name!r} has {values.size} values, which do not fit its shape "
            f"{item.shape}. The shape must start with the number of rows."
        )
    return values.reshape(item.shape) if values.size else values


def _from_json(data: list[Any], datatype: str) -> np.ndarray:
    if datatype == "BYTES":
        values = np.array(data, object).ravel()
        if not all(value is None or isinstance(value, str) for value in values):
            raise TypeError
        return values
    if datatype.startswith("FP"):
        return np.array(data, np.float64).ravel()
    values = np.array(data, _NUMBER_TYPES[datatype])
    if (values != np.array(data, object)).any():  # NumPy would cut 1.5 to 1
        raise ValueError
    return values.ravel()


def _from_binary(binary: bytes, datatype: str) -> np.ndarray:
    if datatype != "BYTES":
        return np.frombuffer(binary, _NUMBER_TYPES[datatype])
    texts, end = [], 0
    while end < len(binary):
        start = end + _LENGTH_BYTES
        end = start + int.from_bytes(binary[end:start], "little")
        texts.append(binary[start:end].decode())
    if end != len(binary):
        raise ValueError
    return np.array(texts, object)


def encode_outputs(outputs: Tensors, names: list[str]) -> list[dict[str, Any]]:
    """Returns the named outputs, or all of them, as the response lists them."""
    tensors = []
    for name in names or outputs:
        if name not in outputs:
            raise InputError(f"The model has no output {name!r}. {did_you_mean(name, outputs)}")
        values = outputs[name]
        tensors.append(
            {
                "name": name,
                "datatype": _TYPE_NAMES.get(values.dtype, "BYTES"),
                "shape": values.shape,
                "data": _to_json(values.ravel()),
            }
        )
    return tensors


def _to_json(values: np.ndarray) -> list[Any]:
    """JSON has no NaN, so a missing number is null, as it may be in a request."""
    if values.dtype.kind == "f" and np.isnan(values).any():
        return [None if math.isnan(value) else value for value in values.tolist()]
    return values.tolist()


def describe_tensor(name: str, datatype: str, shape: list[int]) -> dict[str, Any]:
    """Returns an entry of the model's metadata. `shape` is that of one row."""
    return {"name": name, "datatype": datatype, "shape": [-1, *shape]}
