"""Parses a YAML file of settings, and fills in its `${VARIABLES}`. No message quotes a secret."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from yaml.constructor import SafeConstructor

from meterbook.core.errors import BadInput
from meterbook.core.text import redact

_STANDARD_TAG = "tag:yaml.org,2002:"
_VARIABLE = re.compile(r"\$(\$?)\{([^{}]*)\}")


class Document(NamedTuple):
    """`mistake` is one that did not stop the parsing, such as a name that is given twice."""

    content: object
    mistake: str | None


class _TextLoader(yaml.SafeLoader):
    """Reads every value as text, so that an id such as `007` or `no` stays as it was written.

    Only `<<` merges and unquoted nulls keep their meaning from YAML.
    """

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012
    mistake: str | None = None
    keeps_blanks = False

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen: dict[str, yaml.Node] = {}
        for name, value in node.value:
            if not isinstance(name, yaml.ScalarNode) or name.value == "<<":
                continue
            if earlier := seen.get(name.value):
                self._note(name, "a name is given twice")
                # If `keys` is given twice, the keys in its first list have not been removed.
                if isinstance(earlier, yaml.SequenceNode) and isinstance(value, yaml.SequenceNode):
                    value.value = earlier.value + value.value
            seen[name.value] = value
        return node

    def construct_node(self, node: yaml.Node) -> object:
        if not node.tag.startswith(_STANDARD_TAG):
            self._note(node, "tags are not read; put a value that begins with ! in quotes")
        if isinstance(node, yaml.SequenceNode):
            return self.construct_sequence(node, deep=True)
        if isinstance(node, yaml.MappingNode):
            mapping = SafeConstructor.construct_mapping(self, node, deep=True)
            if self.keeps_blanks:
                return mapping
            # In `{timeout:30s}`, all of it is a name with no value. It is kept, to be refused.
            return {n: v for n, v in mapping.items() if v not in (None, "") or ":" in str(n)}
        return None if node.tag == f"{_STANDARD_TAG}null" else node.value

    def _note(self, node: yaml.Node, mistake: str) -> None:
        self.mistake = self.mistake or f"line {node.start_mark.line + 1}: {mistake}"


_TextLoader.add_implicit_resolver(f"{_STANDARD_TAG}merge", re.compile("^<<$"), ["<"])
_TextLoader.add_implicit_resolver(f"{_STANDARD_TAG}null", re.compile("^(~|null|)$"), ["~", "n", ""])
_TextLoader.yaml_constructors = {None: _TextLoader.construct_node}


def parse_yaml(path: Path, keeps_blanks: bool = False) -> Document:
    """Raises BadInput only if the file does not parse. A blank value is usually left out."""
    content = path.read_bytes()
    try:
        loader = _TextLoader(content)
        loader.keeps_blanks = keeps_blanks
        return Document(loader.get_single_data(), loader.mistake)
    except yaml.MarkedYAMLError as error:
        raise BadInput(_explain(error, content)) from None
    except (yaml.YAMLError, RecursionError):
        raise BadInput("is not YAML in UTF-8") from None


def expand_variables(text: str) -> str:
    """Replace each `${NAME}` by that environment variable. `$${` stands for a plain `${`."""
    return _VARIABLE.sub(_value_of, text)


def _value_of(found: re.Match[str]) -> str:
    is_escaped, name = found.groups()
    if is_escaped:
        return found[0][1:]
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise BadInput("${...} must hold only a variable's name; write $${ for a plain ${")
    if value := os.environ.get(name, "").strip():
        return value
    raise BadInput(f"the variable {redact(name)} is {'empty' if name in os.environ else 'not set'}")


def _explain(error: yaml.MarkedYAMLError, content: bytes) -> str:
    """The error's own text is not used, because it quotes the line, which may hold a token."""
    line = error.problem_mark.line if error.problem_mark else 0
    problem = re.sub(r"(alias|handle) '.*", r"\1", error.problem or "")
    if problem.endswith("but got '{'") and b"${" in content:
        problem = "between { } or [ ], a value with ${...} must be in quotes"
    return f"line {line + 1}: {problem}"
