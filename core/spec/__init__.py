"""The spec is the YAML file that describes a retraining job."""

from .loading import dump_spec, load_spec, parse_spec
from .schema import Spec

__all__ = ["Spec", "dump_spec", "load_spec", "parse_spec"]
