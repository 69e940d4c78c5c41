"""What the steps share. The names below are public; the modules behind them are not."""

from typing import TYPE_CHECKING, Any

from .errors import InputError
from .spec import Spec, load_spec

if TYPE_CHECKING:
    from .models import Inputs, Shape

__all__ = ["InputError", "Inputs", "Shape", "Spec", "load_spec"]


def __getattr__(name: str) -> Any:
    if name not in ("Inputs", "Shape"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import models  # only on demand, because it imports torch

    return getattr(models, name)
