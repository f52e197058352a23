"""A run's history as TensorBoard events, if the `tensorboard` extra is installed."""

import time
from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Self

from zoo.training.run_directory import EVENT_FILE_SUFFIX, RunDirectory
from zoo.training.state import HistoryRow, select_metrics
from zoo.utils import distributed

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter


class EventWriter:
    """A context manager that mirrors a run's history to one event file.

    Entering it deletes the run's earlier event files, which may hold epochs after the last saved
    state. The whole history is then written again, so that each epoch appears once.

    Args:
        directory: The run directory. If None, or on a rank other than 0, nothing is written.
    """

    def __init__(self, directory: RunDirectory | None) -> None:
        self._directory = directory
        self._writer: SummaryWriter | None = None
        self._written_row_count = 0

    def __enter__(self) -> Self:
        if self._directory and distributed.get_rank() == 0 and find_spec("tensorboard"):
            from torch.utils import tensorboard

            for file in self._directory.list_event_files():
                file.unlink(missing_ok=True)
            # `purge_step` makes a running TensorBoard discard what it read from the deleted files.
            self._writer = tensorboard.SummaryWriter(
                str(self._directory.path), purge_step=0, filename_suffix=EVENT_FILE_SUFFIX
            )
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._writer:
            self._writer.close()

    def write_new_rows(self, history: Sequence[HistoryRow]) -> None:
        """Write and flush the rows of `history` that have not been written yet."""
        if self._writer is None:
            return
        for row in history[self._written_row_count :]:
            age_seconds = history[-1].get("seconds", 0) - row.get("seconds", 0)
            wall_time = time.time() - age_seconds
            for name, value in select_metrics(row).items():
                if "epoch" in row:
                    # The prefix of a column such as `loss_mse` becomes its TensorBoard section.
                    self._writer.add_scalar(
                        name.replace("_", "/", 1), value, row["epoch"], wall_time
                    )
                else:
                    self._writer.add_scalar(f"validation/{name}", value, row["step"], wall_time)
        self._writer.flush()
        self._written_row_count = len(history)
