"""The arithmetic of training steps: autocast, TF32, and the layers that stay in fp32."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from ...core.errors import InputError
from ...core.spec.model import Model


def choose_precision(
    setting: str, device: torch.device, model: Model, batch_size: int
) -> torch.dtype:
    if setting == "fp16" and device.type == "cpu":
        raise InputError("train.precision: fp16 needs a GPU. Use bf16, fp32 or auto.")
    if setting != "auto":
        return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[setting]
    if device.type == "cuda":
        # A built-in model's step is a few dozen small kernels, to which autocast adds casts.
        if not model.is_custom:
            return torch.float32
        return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
    # A rule rather than a timing, so that a seed always gives the same weights. Elsewhere the
    # casts are not known to pay for themselves.
    pays = model.architecture().is_faster_in_cpu_bf16(batch_size, **model.network_settings())
    return torch.bfloat16 if pays and torch.cpu._is_avx512_bf16_supported() else torch.float32


def trains_with_tf32(setting: str, device: torch.device) -> bool:
    return device.type == "cuda" and setting != "fp32"


def allow_tf32(allowed: bool) -> None:
    """For matrix products, convolutions and recurrent layers on a GPU, in the whole process."""
    # Not `fp32_precision`: torch.compile still reads these flags, which raises once that is set.
    torch.backends.cuda.matmul.allow_tf32 = allowed
    torch.backends.cudnn.allow_tf32 = allowed


def keep_recurrent_layers_in_fp32(network: nn.Module) -> None:
    """Autocast runs cuDNN's recurrent layers in fp16 even under bf16, which has no loss scaling."""
    for layer in network.modules():
        if isinstance(layer, nn.RNNBase):
            # In place, because a wrapping module would rename the weights.
            layer.forward = partial(_forward_in_fp32, layer)


def _forward_in_fp32(layer: nn.RNNBase, *arguments: Any, **options: Any) -> Any:
    options = {name: _widened(value) for name, value in options.items()}
    with torch.autocast(next(layer.parameters()).device.type, enabled=False):
        return type(layer).forward(layer, *map(_widened, arguments), **options)


def _widened(value: Any) -> Any:
    """A recurrent layer's input or hidden state, with half-precision tensors as fp32."""
    if isinstance(value, PackedSequence):
        return value._replace(data=_widened(value.data))
    if isinstance(value, tuple | list):
        return tuple(map(_widened, value))
    if isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16):
        return value.float()
    return value
