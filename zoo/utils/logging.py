"""Configure the `zoo` logger, which carries all status messages.

Modules log to `logging.getLogger(__name__)`. Records go to the application's handlers if it has
any, and otherwise to stderr. Progress bars follow the level of the `zoo` logger.
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from zoo.utils.terminal import escape_control_characters

_package_logger = logging.getLogger("zoo")


class _StderrHandler(logging.Handler):
    """Write plain messages to stderr, with control characters escaped.

    It reads `sys.stderr` for every record, because a progress bar replaces that with a proxy that
    prints above the bar, and test runners replace it too.
    """

    def emit(self, record: logging.LogRecord) -> None:
        try:
            lines = self.format(record).split("\n")
            sys.stderr.write("\n".join(map(escape_control_characters, lines)) + "\n")
            sys.stderr.flush()
        except Exception:  # The contract of `logging.Handler`: logging never raises.
            self.handleError(record)


class _FallbackHandler(_StderrHandler):
    """Write only those records that reach no other handler."""

    def emit(self, record: logging.LogRecord) -> None:
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger:
            if any(handler is not self for handler in logger.handlers):
                return
            logger = logger.parent if logger.propagate else None
        super().emit(record)


_fallback_handler = _FallbackHandler()


def install_default_handler() -> None:
    """Show status on stderr until the application configures logging. `import zoo` calls this."""
    _package_logger.addHandler(_fallback_handler)
    if _package_logger.level == logging.NOTSET:
        _package_logger.setLevel(logging.INFO)


def is_status_enabled() -> bool:
    """Return whether the `zoo` logger passes INFO records, and so whether to show progress."""
    return _package_logger.isEnabledFor(logging.INFO)


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Send status to stderr instead of the root logger's handlers, as the command line needs."""
    handler = _StderrHandler()
    previous_propagate = _package_logger.propagate
    _package_logger.addHandler(handler)
    _package_logger.propagate = False
    try:
        yield
    finally:
        _package_logger.propagate = previous_propagate
        _package_logger.removeHandler(handler)


@contextmanager
def suppress_status(enabled: bool = True) -> Iterator[None]:
    """Hide status messages, warnings and progress bars in every thread. Errors still show.

    Args:
        enabled: If false, the context manager has no effect.
    """
    if not enabled:
        yield
        return
    previous_level = _package_logger.level
    _package_logger.setLevel(max(previous_level, logging.ERROR))
    try:
        yield
    finally:
        _package_logger.setLevel(previous_level)
