"""These functions find and blank a window's padding in tensors. See `features/padding.py`."""

import torch
from torch import Tensor

from .networks.interface import MISSING_SLOT, Inputs
from .preprocess import is_present


def has_any_value(raw_numbers: Tensor, categories: Tensor) -> Tensor:
    """Says for each row whether at least one of its features is not missing."""
    presence = [is_present(raw_numbers), categories != MISSING_SLOT]
    return torch.cat([flags for flags in presence if flags.shape[-1]], -1).any(-1)


def mask_padding(numbers: Tensor, categories: Tensor, is_real: Tensor) -> Inputs:
    """Returns a network's inputs with the padding blanked, so that it cannot see what was there."""
    mask = is_real.to(numbers.dtype)
    if categories.shape[-1]:
        categories = torch.where(is_real[..., None], categories, MISSING_SLOT)
    if numbers.shape[-1]:
        numbers = numbers * mask[..., None]
    return Inputs(numbers, categories, mask)
