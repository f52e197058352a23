"""Report the progress of a loop on stderr."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from datetime import timedelta

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from zoo.utils.logging import is_status_enabled

logger = logging.getLogger(__name__)

_LOG_INTERVAL_SECONDS = 30
_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def track_progress[T](items: Iterable[T], total: int, description: str) -> Iterator[T]:
    """Yield `items` while reporting progress and the remaining time.

    A terminal gets a transient bar. Any other stream gets a log record every 30 seconds.

    Args:
        items: The items to iterate over.
        total: The expected item count.
        description: The label of the bar.
    """
    if _console.is_terminal and is_status_enabled():
        with Progress(
            *Progress.get_default_columns(),
            MofNCompleteColumn(),
            console=_console,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),  # Results then scroll above the bar.
        ) as progress:
            yield from progress.track(items, total, description=description)
        return
    start_time = time.monotonic()
    last_log_time = start_time
    for done_count, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if now - last_log_time > _LOG_INTERVAL_SECONDS:
            seconds_per_item = (now - start_time) / done_count
            remaining = timedelta(seconds=round(seconds_per_item * (total - done_count)))
            logger.info("%s: %s/%s, %s left", description, done_count, total, remaining)
            last_log_time = now
