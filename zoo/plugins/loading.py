"""Load plugins from files and from entry points."""

import functools
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from zoo import registry
from zoo.errors import ZooError, format_exception
from zoo.plugins.error_location import add_plugin_source, locate_plugin_error

ENTRY_POINT_GROUP = "zoo.plugins"


def load_plugin(file: Path) -> None:
    """Execute a plugin file, unless it is already loaded.

    Raises:
        ZooError: If `file` is not a Python file, or raises an exception.
    """
    file = file.resolve()
    if file in registry.plugin_files:
        return
    spec = importlib.util.spec_from_file_location(f"zoo_plugin_{len(registry.plugin_files)}", file)
    if spec is None or spec.loader is None:
        raise ZooError(f"{file}: a plugin must be a .py file")
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    add_plugin_source(str(file))
    # The plugin can import its siblings, as a script can. Appended, they cannot shadow a library.
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    with _report_load_errors(file):
        # Compiled from source: cached bytecode can outlive an edit made within the same second.
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    registry.plugin_files.append(file)


@functools.cache
def load_entry_points() -> None:
    """Import, once, every module that an installed package lists under `ENTRY_POINT_GROUP`."""
    from importlib.metadata import entry_points

    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        with _report_load_errors(entry_point.value):
            entry_point.load()


def get_plugin_files() -> list[Path]:
    """Return the plugin files loaded so far, which a worker process must load too."""
    return list(registry.plugin_files)


def unload_plugins() -> None:
    """Reset the registry to the built-in components. Imported modules stay imported."""
    registry.get_loaded_entries.cache_clear()
    registry.plugin_files.clear()
    load_entry_points.cache_clear()


@contextmanager
def _report_load_errors(plugin: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        fallback = ZooError(f"plugin {plugin} failed: {format_exception(error)}")
        raise locate_plugin_error(error) or fallback from error
