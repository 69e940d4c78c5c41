"""YAML without its surprises.

Scalars stay text until the schema gives them a type, so a column called `no` or a user called
`007` is not turned into False or 7.
"""

import re
from typing import Any

import yaml

from ..errors import InputError

MAX_BYTES = 4 << 20
MAX_DEPTH = 20
MAX_VALUES = 500_000  # counted with aliases expanded

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Unquoted(str):
    """A scalar that may be meant as a number or a boolean."""


class Dumper(yaml.SafeDumper):
    """Also quotes text such as 1e3, which is no number to PyYAML but would be to us."""


Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"-?[\d.]+[eE][-+]?\d+$"), None)


def _represent_text(dumper: Dumper, text: str) -> yaml.ScalarNode:
    style = '"' if "{{" in text or "$(" in text else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


Dumper.add_representer(str, _represent_text)


def write_yaml(document: Any) -> str:
    """It becomes a pod's argument, where Argo and KFP expand {{…}} and Kubernetes $(…)."""
    text = yaml.dump(document, Dumper=Dumper, sort_keys=False, allow_unicode=True)
    return text.replace("{{", r"\x7b\x7b").replace("$(", r"$\x28")


def parse_yaml(text: str, source: str) -> Any:
    if len(text) > MAX_BYTES:
        raise InputError(f"{source} is over {MAX_BYTES >> 20} MiB, the limit for a spec.")
    # Text pasted from a web page has no-break spaces where YAML needs plain ones.
    text = re.sub(r"(?m)^[ \xa0]+|(?<=[-:,])\xa0", lambda found: " " * len(found[0]), text)
    try:
        _check_nesting(text, source)
        root = yaml.compose(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        written = "".join(text.splitlines()[line - 1 : line])
        fix = "Indent with spaces, not tabs." if "\t" in written else "Check indents and quotes."
        if "nesting" in str(error.problem):  # libyaml reads ahead, and may notice first
            fix = f"The limit for a spec is {MAX_DEPTH} levels."
        raise InputError(
            f"{source}, line {line} is not valid YAML: {error.problem}. {fix}"
        ) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"{source} is not YAML text: {error}") from None
    return None if root is None else _Builder(source).build(root, depth=0)


def _check_nesting(text: str, source: str) -> None:
    # Composing recurses, so the depth is checked first, on the flat stream of events.
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise InputError(f"{source} is nested over {MAX_DEPTH} deep, the limit for a spec.")


class _Builder:
    def __init__(self, source: str) -> None:
        self.source = source
        self.values = 0

    def build(self, node: yaml.Node, depth: int) -> Any:
        self.values += 1
        if depth > MAX_DEPTH or self.values > MAX_VALUES:
            raise InputError(
                f"{self.source} passes the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels "
                "once its aliases are expanded."
            )
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        if node.tag.endswith(":null"):
            return None
        return node.value if getattr(node, "style", None) else Unquoted(node.value)

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value_node in node.value:
            place = f"{self.source}, line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{place}: a key must be a plain name.")
            value = self.build(value_node, depth + 1)
            if key.tag.endswith(":merge") and isinstance(value, dict):
                inherited |= value
            elif key.value in own:
                raise InputError(f"{place}: {key.value!r} is given twice. Keep one.")
            else:
                own[key.value] = value
        return inherited | own
