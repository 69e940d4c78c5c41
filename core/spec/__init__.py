"""The YAML file that describes a job."""

from .loading import dump_spec, load_spec, parse_spec
from .schema import Spec

__all__ = ["Spec", "dump_spec", "load_spec", "parse_spec"]
