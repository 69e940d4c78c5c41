"""Holds the code that the steps share. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError
from .spec import Spec, load_spec

if TYPE_CHECKING:
    from .nn.networks.interface import Inputs, Shape
    from .serving.scorer import Scorer, load_model

__all__ = ["InputError", "Inputs", "Scorer", "Shape", "Spec", "load_model", "load_spec"]

# These are imported on first use, because their modules import torch or pandas.
_LAZY_MODULES = {
    "Inputs": "nn.networks.interface",
    "Shape": "nn.networks.interface",
    "Scorer": "serving.scorer",
    "load_model": "serving.scorer",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)
