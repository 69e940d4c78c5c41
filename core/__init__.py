"""What the steps share. The names below are public; the modules behind them are not."""

from .errors import InputError
from .spec import Spec, load_spec

__all__ = ["InputError", "Spec", "load_spec"]
