"""What the steps share. The names below are public; the modules behind them are not."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError
from .spec import Spec, load_spec

if TYPE_CHECKING:
    from .networks.interface import Inputs, Shape
    from .serving.scorer import Scorer, load_model

__all__ = ["InputError", "Inputs", "Scorer", "Shape", "Spec", "load_model", "load_spec"]

# Only on demand, because these import torch or pandas.
_HOMES = {
    "Inputs": "networks.interface",
    "Shape": "networks.interface",
    "Scorer": "serving.scorer",
    "load_model": "serving.scorer",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
