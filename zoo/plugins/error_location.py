"""Trace an exception to the plugin line that caused it."""

import linecache
import traceback

from zoo import registry
from zoo.errors import PluginError, ZooError, format_exception

_plugin_sources: set[str] = set()


def add_plugin_source(filename: str) -> None:
    """Mark `filename`, spelled as in tracebacks, as plugin code."""
    _plugin_sources.add(filename)


def locate_plugin_error(error: BaseException) -> PluginError | None:
    """Return `error` as a `PluginError` at the innermost plugin frame of its traceback.

    Returns:
        None if the traceback has no plugin frame, or `error` is already a `PluginError`.
    """
    if isinstance(error, PluginError):
        return None
    locations = [
        (frame.f_code.co_filename, line_number)
        for frame, line_number in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename in _plugin_sources
    ]
    # A file with a syntax error never runs, so it has no frame.
    if isinstance(error, SyntaxError) and (locations or error.filename in _plugin_sources):
        locations.append((str(error.filename), error.lineno or 1))
    if not locations:
        return None
    filename, line_number = locations[-1]
    linecache.checkcache(filename)
    source_line = linecache.getline(filename, line_number).strip()
    cause = f"{format_exception(error)}\n    {source_line}".rstrip()
    return PluginError(filename, line_number, cause)


def format_plugin_error(error: BaseException) -> str | None:
    """Return a message for an error that a plugin may have caused, or None for any other.

    An unexpected error without a plugin frame, as in a backward pass, lists the loaded plugins.
    """
    if plugin_error := locate_plugin_error(error):
        return str(plugin_error)
    if isinstance(error, ZooError):
        return None
    entries = registry.list_plugin_entries()
    if not entries:
        return None
    lines = [
        format_exception(error),
        "It was raised outside the plugins, but one may be the cause:",
    ]
    lines += [f"    {PluginError(*entry.location, entry.title)}" for entry in entries]
    return "\n".join(lines)
