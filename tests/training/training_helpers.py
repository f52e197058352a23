"""Helpers for the tests of training."""

import csv
from contextlib import contextmanager
from pathlib import Path

import pytest

from zoo.training.engine import Trainer
from zoo.training.state import TrainingState
from zoo.utils.hardware import Hardware

CPU = Hardware.select("cpu", "fp32")


def read_csv(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


def read_predictions(run, split=None):
    rows = read_csv(Path(run) / "predictions.csv")
    return [row for row in rows if split in (None, row["split"])]


def read_history(run):
    """Return the rows of history.csv, with their timing blanked."""
    return [row | {"seconds": None} for row in read_csv(Path(run) / "history.csv")]


def rewrite_scores(table, get_score):
    """Replace the score of each row of a label table by `get_score(row)`."""
    rows = [row | {"score": get_score(row)} for row in read_csv(table)]
    with table.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0].keys())
        writer.writeheader()
        writer.writerows(rows)


@contextmanager
def interrupt_training(after_step, last_saved_step=None):
    """Raise KeyboardInterrupt right after the weights of step `after_step` were updated.

    The state is saved after every step up to `last_saved_step`, by default the previous step.
    """
    run_step = Trainer.run_step

    def run_step_then_interrupt(trainer, batch):
        run_step(trainer, batch)
        if trainer.state.step == after_step:
            raise KeyboardInterrupt

    def save_state(state, file):
        if last_saved_step is None or state.step <= last_saved_step:
            state.save(file)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "run_step", run_step_then_interrupt)
        patch.setattr(TrainingState, "save_if_due", save_state)
        yield
