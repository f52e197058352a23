"""Read and write YAML with decimal numbers, no duplicate keys, and limits on size and depth."""

import re
from pathlib import Path
from typing import Any

import yaml

from zoo.errors import ZooError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 20_000
_TAG_PREFIX = "tag:yaml.org,2002:"
_NUMBER_PATTERNS = {
    "int": re.compile(r"[-+]?\d+$"),
    "float": re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"),
}


class _Loader(yaml.SafeLoader):
    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise yaml.YAMLError(f"nested more than {MAX_DEPTH} levels deep")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_document(self, node: Any) -> Any:
        # Aliases share nodes, so a short file can expand without bound.
        stack = [(node, 0)]
        value_count = 0
        while stack:
            current, depth = stack.pop()
            value_count += 1
            if value_count > MAX_VALUES or depth > MAX_DEPTH:
                raise yaml.YAMLError(f"expands past {MAX_VALUES} values or {MAX_DEPTH} levels")
            if isinstance(current, yaml.MappingNode):
                _check_unique_keys([key for key, _ in current.value])
                stack += [(child, depth + 1) for pair in current.value for child in pair]
            elif isinstance(current, yaml.SequenceNode):
                stack += [(child, depth + 1) for child in current.value]
        return super().construct_document(node)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _check_unique_keys(keys: list[yaml.Node]) -> None:
    seen_keys = set()
    for key in keys:
        if str(key.value) in seen_keys:
            problem = f'duplicate key "{key.value}"'
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        seen_keys.add(str(key.value))


def _install_decimal_resolvers() -> None:
    """Replace the rules of YAML 1.1, which reads 1e-4 as text, 18:12 as 1092 and 010 as 8."""
    _Loader.yaml_implicit_resolvers = {
        first_char: [rule for rule in rules if not rule[0].endswith(("int", "float", "timestamp"))]
        for first_char, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    for tag, pattern in _NUMBER_PATTERNS.items():
        _Loader.add_implicit_resolver(_TAG_PREFIX + tag, pattern, list("-+.0123456789"))
        _Dumper.add_implicit_resolver(_TAG_PREFIX + tag, pattern, list("-+.0123456789"))
    _Loader.add_constructor(_TAG_PREFIX + "int", lambda _, node: int(node.value))


_install_decimal_resolvers()


def parse_yaml(text: str | bytes, origin: object) -> Any:
    """Parse one YAML document.

    Args:
        text: The document.
        origin: The file or key that error messages name.

    Raises:
        ZooError: If the document is invalid or exceeds a limit.
    """
    if len(text) > MAX_BYTES:
        raise ZooError(f"{origin}: larger than the limit of {MAX_BYTES // 1024} KB")
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line = f" line {mark.line + 1}:" if mark else ""
        is_at_tab = mark and mark.buffer and mark.buffer.startswith("\t", mark.pointer)
        hint = " (indent with spaces, not tabs)" if is_at_tab else ""
        raise ZooError(f"{origin}:{line} {error.problem}{hint}") from None
    except yaml.reader.ReaderError as error:
        raise ZooError(f"{origin}: not UTF-8 text at position {error.position}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ZooError(f"{origin}: {error}") from None


def read_mapping(file: Path) -> dict[str, Any]:
    """Parse a YAML file, and raise `ZooError` unless its top level is a mapping."""
    with file.open("rb") as stream:
        content = parse_yaml(stream.read(MAX_BYTES + 1), file)
    if not isinstance(content, dict):
        raise ZooError(f"{file}: expected lines of `key: value`")
    return content


def dump_yaml(content: Any) -> str:
    """Return YAML that `parse_yaml` reads back unchanged, in key order and without aliases."""
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
