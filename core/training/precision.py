"""This module sets up mixed precision: autocast, TF32, and the layers that stay in fp32."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from ..errors import InputError
from ..spec.model import Model


def choose_precision(
    setting: str, device: torch.device, model: Model, batch_size: int
) -> torch.dtype:
    """Resolves `train.precision` to the autocast dtype. Float32 means no autocast."""
    if setting == "fp16" and device.type == "cpu":
        raise InputError("train.precision: fp16 needs a GPU. Use bf16, fp32 or auto.")
    if setting != "auto":
        return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[setting]
    if device.type == "cuda":
        # A built-in model's step is a few dozen small kernels, to which autocast adds casts.
        if not model.is_custom:
            return torch.float32
        return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
    # This is a rule rather than a timing, so that a seed always gives the same weights. For other
    # models and processors, the casts are not known to pay for themselves.
    is_faster = model.architecture().is_faster_in_cpu_bf16(batch_size, **model.network_settings())
    if is_faster and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


def trains_with_tf32(setting: str, device: torch.device) -> bool:
    return device.type == "cuda" and setting != "fp32"


def allow_tf32(allowed: bool) -> None:
    """Switches TF32 for the whole process: matrix products, convolutions and recurrent layers."""
    # Not `fp32_precision`: torch.compile still reads these flags, which raises once that is set.
    torch.backends.cuda.matmul.allow_tf32 = allowed
    torch.backends.cudnn.allow_tf32 = allowed


def keep_recurrent_layers_in_fp32(network: nn.Module) -> None:
    """Turns autocast off inside recurrent layers.

    Autocast runs cuDNN's recurrent layers in fp16 even under bf16, which has no loss scaling.
    """
    for layer in network.modules():
        if isinstance(layer, nn.RNNBase):
            # The layer is patched in place, because a wrapping module would rename the weights.
            layer.forward = partial(_forward_in_fp32, layer)


def _forward_in_fp32(layer: nn.RNNBase, *arguments: Any, **options: Any) -> Any:
    options = {name: _to_fp32(value) for name, value in options.items()}
    with torch.autocast(next(layer.parameters()).device.type, enabled=False):
        return type(layer).forward(layer, *map(_to_fp32, arguments), **options)


def _to_fp32(value: Any) -> Any:
    """Casts the half-precision tensors in a recurrent layer's input or hidden state to fp32."""
    if isinstance(value, PackedSequence):
        return value._replace(data=_to_fp32(value.data))
    if isinstance(value, tuple | list):
        return tuple(map(_to_fp32, value))
    if isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16):
        return value.float()
    return value
