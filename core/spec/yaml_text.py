"""Reads and writes a spec's YAML without YAML's implicit typing.

Scalars stay text until the schema gives them a type, so a column called `no` or a user called
`007` is not turned into False or 7.
"""

import json
import re
from typing import Any, NamedTuple

import yaml

from ..errors import InputError

MAX_BYTES = 4 << 20
MAX_DEPTH = 20
MAX_VALUES = 500_000  # counted with aliases expanded

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# Text pasted from a web page has no-break spaces where YAML needs plain ones.
_SYNTACTIC_SPACES = re.compile(r"^[ \xa0]+|(?<=[-:,])\xa0", re.MULTILINE)
# Argo and KFP expand {{…}}. Kubernetes expands $(…), and turns $$ into $.
_EXPANDED = re.compile(r"\{\{+|\$[$(]+")


def is_expanded_in_pods(text: str) -> bool:
    """Returns whether a pod would get something else than this text as an argument."""
    return _EXPANDED.search(text) is not None


class Unquoted(str):
    """Marks a scalar written without quotes, which may be meant as a number or a boolean."""


class Mark(NamedTuple):
    line: int
    scalar: str | None  # as written, which tells an empty value from `null`


class Dumper(yaml.SafeDumper):
    """Also quotes text such as 1e3, which the spec would read back as a number."""


def _represent_text(dumper: Dumper, text: str) -> yaml.ScalarNode:
    # The escapes that `write_yaml` adds work only inside double quotes.
    style = '"' if is_expanded_in_pods(text) or "\xa0" in text else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"-?[\d.]+[eE][-+]?\d+$"), None)
Dumper.add_representer(str, _represent_text)


def write_yaml(document: Any) -> str:
    """Returns YAML that reads back as it was, even after it has been an argument of a pod."""
    text = yaml.dump(document, Dumper=Dumper, sort_keys=False, allow_unicode=True)
    text = _EXPANDED.sub(lambda match: "".join(f"\\x{ord(sign):x}" for sign in match[0]), text)
    return text.replace("\xa0", r"\xa0")  # which `parse_yaml` may take for a plain space


def decode_yaml(content: bytes, source: str) -> str:
    """Returns the text of a spec file, which is UTF-8 or another form of Unicode."""
    _check_size(len(content), source)
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise InputError(f"{source} is not valid UTF-8 text. Save it as UTF-8.") from None


def _check_size(size: int, source: str) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{source} is over {MAX_BYTES >> 20} MiB, the limit for a spec.")


def parse_yaml(text: str, source: str) -> Any:
    """Parses YAML into dicts, lists, strings and None. Messages call the text `source`."""
    return parse_yaml_with_marks(text, source)[0]


def parse_yaml_with_marks(text: str, source: str) -> tuple[Any, dict[str, Mark]]:
    """Also returns where each key and item is, by a path such as `targets.0.task`."""
    _check_size(len(text), source)
    text = _SYNTACTIC_SPACES.sub(lambda match: " " * len(match[0]), text)
    try:
        _check_depth(text, source)
        root = yaml.compose(text, _Loader)
    except yaml.MarkedYAMLError as error:
        raise InputError(_describe_syntax_error(error, text, source)) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"{source} is not YAML text. Save it as UTF-8. ({error})") from None
    if root is None:
        return None, {}
    converter = _NodeConverter(source)
    return converter.convert(root, (), root, depth=0), converter.marks


def _describe_syntax_error(error: yaml.MarkedYAMLError, text: str, source: str) -> str:
    line_number = error.problem_mark.line + 1 if error.problem_mark else 1
    lines = text.splitlines()
    line = lines[line_number - 1] if line_number <= len(lines) else ""
    if "nesting" in str(error.problem):  # libyaml reads ahead, so it may hit its own limit first.
        advice = f"The limit for a spec is {MAX_DEPTH} levels."
    elif "\t" in line:
        advice = "Indent with spaces, not tabs."
    else:
        advice = "Check the indentation and the quotes."
    return f"{source}, line {line_number} is not valid YAML: {error.problem}. {advice}"


def _check_depth(text: str, source: str) -> None:
    # `yaml.compose` recurses, so the depth is checked first, on the flat stream of events.
    depth = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_DEPTH:
            raise InputError(
                f"{source} is nested more than {MAX_DEPTH} levels deep, the limit for a spec."
            )


class _NodeConverter:
    """Turns YAML nodes into Python values, and limits how far aliases may expand."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._value_count = 0
        self.marks: dict[str, Mark] = {}

    def convert(self, node: yaml.Node, path: tuple[str, ...], start: yaml.Node, depth: int) -> Any:
        """`start` is the node's key, or else the node itself."""
        scalar = node.value if isinstance(node, yaml.ScalarNode) else None
        self.marks[".".join(path)] = Mark(start.start_mark.line + 1, scalar)
        self._value_count += 1
        if depth > MAX_DEPTH or self._value_count > MAX_VALUES:
            raise InputError(
                f"{self._source} exceeds the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels "
                "once its aliases are expanded."
            )
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, path, depth)
        if isinstance(node, yaml.SequenceNode):
            return [
                self.convert(item, (*path, str(index)), item, depth + 1)
                for index, item in enumerate(node.value)
            ]
        if node.tag.endswith(":null"):
            return None
        is_quoted = bool(getattr(node, "style", None))
        return node.value if is_quoted else Unquoted(node.value)

    def _convert_mapping(
        self, node: yaml.MappingNode, path: tuple[str, ...], depth: int
    ) -> dict[str, Any]:
        """Converts a mapping. Its own keys override those that it merges in with `<<`."""
        merged: dict[str, Any] = {}
        explicit: dict[str, Any] = {}
        for key_node, value_node in node.value:
            location = f"{self._source}, line {key_node.start_mark.line + 1}"
            if not isinstance(key_node, yaml.ScalarNode):
                raise InputError(f"{location}: a key must be a plain name, not a list or mapping.")
            is_merged = key_node.tag.endswith(":merge")
            own_path = path if is_merged else (*path, key_node.value)
            value = self.convert(value_node, own_path, key_node, depth + 1)
            if is_merged and isinstance(value, dict):
                merged |= value
            elif key_node.value in explicit:
                raise InputError(f"{location}: {key_node.value!r} is given twice. Remove one.")
            else:
                explicit[key_node.value] = value
        return merged | explicit
