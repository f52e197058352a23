"""Hash a plugin's source code, and the local modules that it imports.

Runs and checkpoints store these hashes, so the result for the same code must never change.
"""

import ast
import contextlib
import hashlib
import importlib.util
import site
import sys
import sysconfig
import uuid
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

_DEFINITION_TYPES = (ast.ClassDef, ast.FunctionDef)
# Libraries even outside site-packages, as in a checkout, which also holds the bundled DGL.
_LIBRARY_PACKAGES = ("zoo", "dgl")


def hash_component_source(component_class: type) -> str:
    """Hash the module that defines `component_class`, and its transitive local imports.

    Installed libraries are excluded, except for the plugin's own package.

    Returns:
        16 hex digits, or a random value that matches nothing if the class has no source file.
    """
    module = sys.modules.get(component_class.__module__)
    filename = getattr(module, "__file__", None)
    if module is None or not filename or not Path(filename).is_file():
        return uuid.uuid4().hex
    package = module.__package__ or ""
    source = _read_source(Path(filename))
    if component_class.__module__ == "__main__":
        source = _extract_dependencies(component_class.__qualname__.partition(".")[0], source)
    sources = {Path(filename): source}
    pending = [(source, package)]
    while pending:
        for name, file in _find_imported_files(*pending.pop()):
            is_plugin_package = name.partition(".")[0] == package.partition(".")[0]
            if file not in sources and (is_plugin_package or not _is_library(name, file)):
                sources[file] = _read_source(file)
                parent_package = name if file.stem == "__init__" else name.rpartition(".")[0]
                pending.append((sources[file], parent_package))
    return hashlib.sha256("\0".join(sorted(sources.values())).encode()).hexdigest()[:16]


def _read_source(file: Path) -> str:
    return importlib.util.decode_source(file.read_bytes())  # It normalizes line endings.


def _extract_dependencies(name: str, script: str) -> str:
    """Return the top-level statements of `script` that the definition of `name` depends on.

    A script also contains the training call, which changes between runs, as with `resume=True`.
    """
    statements = ast.parse(script).body
    required_names = {name}
    selected: set[ast.stmt] = set()
    while True:
        added = [
            statement
            for statement in statements
            if statement not in selected and _find_bound_names(statement) & required_names
        ]
        if not added:
            break
        selected.update(added)
        for statement in added:
            required_names |= {
                node.id for node in ast.walk(statement) if isinstance(node, ast.Name)
            }
    return "\n".join(ast.unparse(statement) for statement in statements if statement in selected)


def _find_bound_names(statement: ast.stmt) -> set[str]:
    names = set()
    nodes = [statement] if isinstance(statement, _DEFINITION_TYPES) else ast.walk(statement)
    for node in nodes:
        if isinstance(node, _DEFINITION_TYPES):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def _find_imported_files(source: str, package: str) -> Iterator[tuple[str, Path]]:
    """Yield the name and file of every import, even inside functions, without running any."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _find_module_files(alias.name)
        elif isinstance(node, ast.ImportFrom):
            with contextlib.suppress(ImportError):
                relative_name = "." * node.level + (node.module or "")
                module_name = importlib.util.resolve_name(relative_name, package)
                for alias in node.names:
                    yield from _find_module_files(f"{module_name}.{alias.name}")


def _find_module_files(dotted_name: str) -> Iterator[tuple[str, Path]]:
    """Yield the name and file of a module and of each of its parent packages."""
    parts = dotted_name.split(".")
    search_path = None
    for depth in range(1, len(parts) + 1):
        name = ".".join(parts[:depth])
        spec = getattr(sys.modules.get(name), "__spec__", None)
        spec = spec or PathFinder.find_spec(name, search_path)
        if spec is None:
            return
        if spec.origin and spec.origin.endswith(".py"):
            yield name, Path(spec.origin)
        search_path = spec.submodule_search_locations
        if not search_path:
            return


def _is_library(name: str, file: Path) -> bool:
    if name.partition(".")[0] in _LIBRARY_PACKAGES:
        return True
    roots = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return any(file.is_relative_to(root) for root in roots)
