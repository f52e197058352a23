"""Converts exceptions to messages and exit statuses."""

import errno
import logging
import os
import sys
from typing import Any, NoReturn

import click

from zoo.errors import ZooError
from zoo.plugins.error_location import format_plugin_error, locate_plugin_error
from zoo.utils.logging import log_to_stderr

logger = logging.getLogger(__name__)

EXIT_FAILED_INPUTS = 1
EXIT_INVALID_USAGE = 2
EXIT_INTERRUPTED = 130

_RESUME_HINT_KEY = "zoo.resume_hint"


class ErrorHandlingGroup(click.Group):
    """A command group that logs to stderr, and reports user errors without a traceback."""

    def invoke(self, context: click.Context) -> Any:
        """Run the subcommand. An exception that is not a user error propagates."""
        with log_to_stderr():
            try:
                return super().invoke(context)
            except (click.ClickException, click.Abort, click.exceptions.Exit):
                raise
            except KeyboardInterrupt as interrupt:
                message = f"Stopped. {context.meta.get(_RESUME_HINT_KEY, '')}".strip()
                _exit_with_error(interrupt, message, EXIT_INTERRUPTED)
            except Exception as error:
                description = _describe_user_error(error)
                if not description:
                    raise
                _exit_with_error(error, f"Error: {description}", EXIT_INVALID_USAGE)


def set_resume_hint(hint: str) -> None:
    """Set the sentence that tells how to continue the current command after Ctrl+C."""
    click.get_current_context().meta[_RESUME_HINT_KEY] = hint


def _describe_user_error(error: Exception) -> str | None:
    """Return the message for `error`, or None if it is not caused by the user's input or system."""
    if _is_out_of_memory(error):
        return "out of memory. Use fewer patches or nodes, or a smaller batch."
    if isinstance(error, OSError) and locate_plugin_error(error) is None:
        if error.errno == errno.EPIPE:  # As in `zoo score | head`. Click handles it.
            return None
        reason = error.strerror or str(error)
        return f"{error.filename}: {reason}" if error.filename else reason
    plugin_message = format_plugin_error(error)
    if plugin_message:
        return f"{plugin_message}\nZOO_TRACEBACK=1 shows the traceback."
    return str(error) if isinstance(error, ZooError) else None


def _is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, RuntimeError):
        # torch's CPU allocator raises a plain RuntimeError, so only the text identifies it.
        text = str(error).lower()
        return "out of memory" in text or "allocate memory" in text
    return isinstance(error, MemoryError)


def _exit_with_error(error: BaseException, message: str, status: int) -> NoReturn:
    if os.environ.get("ZOO_TRACEBACK"):
        raise error
    logger.error("%s", message)
    sys.exit(status)
