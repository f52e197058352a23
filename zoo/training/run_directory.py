"""The files of a run, and the checks that decide whether it can be resumed or replaced.

A run is reused only if everything that shaped it is unchanged. `lifecycle` has the operations
that create, extend and replace runs.
"""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from zoo.config.overrides import ConfigTree, diff_trees
from zoo.errors import ZooError, format_list
from zoo.io.files import write_file
from zoo.io.outputs import check_not_inputs, check_outputs
from zoo.io.resolver import MODEL_FILENAME, RECIPE_FILENAME
from zoo.io.text import format_csv
from zoo.utils import distributed

RUN_FORMAT = 2
EVENT_FILE_SUFFIX = ".zoo"  # Distinguishes a run's TensorBoard files from those of other programs.


@dataclass(frozen=True)
class Run(os.PathLike[str]):
    """A finished run. It is path-like, so `zoo.load(run)` loads its checkpoint.

    Attributes:
        directory: The run directory.
        metrics: The content of its `metrics.json`, such as `metrics["test"]["srcc"]`.
    """

    directory: Path
    metrics: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.directory)


@dataclass(frozen=True)
class RunSpec:
    """Everything that determines the result of a run.

    Attributes:
        recipe: The resolved recipe.
        read_recipe: Reads and resolves a stored recipe of the same kind.
        identity: The precision, and a hash of each input that the recipe only refers to. The keys
            are stored in `identity.json`.
        inputs: The files that the run reads, which it must not replace.
        length_key: The recipe key that may increase on resuming, to extend the run.
    """

    recipe: ConfigTree
    read_recipe: Callable[[Path], ConfigTree]
    identity: dict[str, str]
    inputs: Sequence[Path]
    length_key: str | None = None


class RunDirectory:
    """The paths of a run's files. Constructing one does not access the disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.recipe_file = path / RECIPE_FILENAME
        self.identity_file = path / "identity.json"
        self.state_file = path / "state.safetensors"
        self.model_file = path / MODEL_FILENAME
        self.weights_file = path / "weights.safetensors"
        self.history_file = path / "history.csv"
        self.predictions_file = path / "predictions.csv"
        self.report_file = path / "report.html"
        self.metrics_file = path / "metrics.json"

    @property
    def is_finished(self) -> bool:
        """Whether `metrics.json`, which is written last, exists."""
        return self.metrics_file.is_file()

    @property
    def is_started(self) -> bool:
        """Whether the directory holds a run, rather than only a user's own `recipe.yaml`."""
        if not self.recipe_file.is_file():
            return False
        if self.identity_file.is_file():
            return True
        # Format 1 has no identity file, but its generated recipe always starts with these keys.
        return self.recipe_file.read_text("utf-8", "replace").startswith("format: 1\nseed: ")

    def list_files(self) -> list[Path]:
        """Return all the files that a run may have, in a safe order for writing them.

        The recipe comes first and `metrics.json` last.
        """
        return [
            self.recipe_file,
            self.identity_file,
            *self.list_event_files(),
            self.report_file,
            self.predictions_file,
            self.history_file,
            self.weights_file,
            self.model_file,
            self.state_file,
            self.metrics_file,
        ]

    def list_event_files(self) -> list[Path]:
        """Return the run's TensorBoard files, including one named `events.out.tfevents.zoo`."""
        return sorted(self.path.glob(f"events.out.tfevents*{EVENT_FILE_SUFFIX}"))

    def read_metrics(self) -> dict[str, Any]:
        """Return the content of `metrics.json`."""
        return self._read_json(self.metrics_file)

    def read_earlier_lengths(self) -> list[int]:
        """Return the lengths that the run had before each extension."""
        if not self.identity_file.is_file():
            return []
        return self._read_json(self.identity_file).get("extended_from", [])

    def write_history(self, history: list[dict[str, Any]]) -> None:
        """Write `history.csv` on rank 0."""
        if distributed.get_rank() == 0:
            write_file(self.history_file, format_csv(history), durable=False)

    def resolve_working_directory(
        self, spec: RunSpec, *, resume: bool, overwrite: bool
    ) -> "RunDirectory":
        """Apply the overwrite policy, and return the directory to train in. Nothing is written.

        Args:
            spec: The run to execute.
            resume: Continue or extend the run in this directory.
            overwrite: Replace whatever the directory holds.

        Returns:
            This directory, or its `.replacement` subdirectory if the existing files must stay
            intact until the new run has finished.

        Raises:
            ZooError: If the run would replace one of its inputs, or files that it may not replace.
        """
        if resume and overwrite:
            raise ZooError("choose one of --resume and --overwrite")
        files = self.list_files()
        check_not_inputs(files, spec.inputs)
        replacement = RunDirectory(self.path / ".replacement")
        if resume and replacement.can_resume_in_place(spec):
            return replacement
        should_replace = check_outputs(
            files,
            partial(self._describe_conflict, spec, resume),
            overwrite=overwrite,
            resumable=self.is_started and not resume,
        )
        if should_replace or (resume and self._is_finished_and_shorter(spec)):
            return replacement
        return self

    def can_resume_in_place(self, spec: RunSpec) -> bool:
        """Return whether `spec` continues this run without replacing finished results."""
        return (
            self.is_started
            and not self._list_changes(spec)
            and not self._is_finished_and_shorter(spec)
        )

    def list_recipe_changes(self, spec: RunSpec) -> list[str]:
        """Describe each key in which the stored recipe differs from that of `spec`."""
        try:
            differences = self._diff_recipe(spec)
        except ZooError as error:
            return [f"its recipe cannot be loaded ({error})"]
        return [f"{key} was {old}, is {new}" for key, (old, new) in differences.items()]

    def find_shorter_length(self, spec: RunSpec) -> int | None:
        """Return this run's length if the recipe of `spec` differs only in being longer."""
        if not spec.length_key or not self.is_started:
            return None
        try:
            differences = self._diff_recipe(spec)
        except ZooError:
            return None
        if list(differences) != [spec.length_key]:
            return None
        old_length, new_length = differences[spec.length_key]
        return old_length if old_length < new_length else None

    def _is_finished_and_shorter(self, spec: RunSpec) -> bool:
        return self.is_finished and self.find_shorter_length(spec) is not None

    def _describe_conflict(
        self, spec: RunSpec, resume: bool, existing_files: list[Path]
    ) -> str | None:
        """Return why `spec` cannot use the existing files, or None if it can."""
        if not self.is_started:
            return (
                f"{self.path} already holds {format_list([file.name for file in existing_files])}"
            )
        if not resume:
            return f"{self.path} already holds {'a finished run' if self.is_finished else 'a run'}"
        if changes := self._list_changes(spec):
            return f"{self.path} was started with other settings: {format_list(changes)}"
        if self._is_finished_and_shorter(spec) and not self.state_file.is_file():
            return f"{self.path} has no {self.state_file.name}, so it cannot be extended"
        return None

    def _list_changes(self, spec: RunSpec) -> list[str]:
        """Describe how `spec` differs from the stored run, other than by extending it."""
        recipe_changes = self.list_recipe_changes(spec)
        if recipe_changes and self.find_shorter_length(spec) is None:
            return recipe_changes
        new = spec.identity
        old = self._read_identity(default=new)
        messages = {
            "precision": f"--precision was {old['precision']}, is {new['precision']}",
            "data": "the images, scores or splits have changed",
        }
        changed_keys = [key for key in old | new if old.get(key) != new.get(key)]
        return [messages.get(key, f"{key} has changed") for key in changed_keys]

    def _read_identity(self, default: dict[str, str]) -> dict[str, str]:
        """Return the stored identity, with `default` for what format 1 did not record."""
        if self.identity_file.is_file():
            return self._read_json(self.identity_file)["identity"]
        if self.is_finished:
            metrics = self.read_metrics()
            return default | {"data": metrics["data_id"], "precision": metrics["precision"]}
        return default

    def _diff_recipe(self, spec: RunSpec) -> dict[str, tuple[Any, Any]]:
        differences = diff_trees(spec.read_recipe(self.recipe_file), spec.recipe)
        differences.pop("train.devices", None)  # The result does not depend on it.
        return differences

    def _read_json(self, file: Path) -> dict[str, Any]:
        try:
            content = json.loads(file.read_bytes())
        except ValueError as error:
            raise ZooError(f"{file} is corrupt: {error}") from error
        if content.get("format", 0) > RUN_FORMAT:
            raise ZooError(
                f"{self.path}: run format {content['format']} requires a newer release of "
                f"uhd-iqa-zoo; this one reads up to {RUN_FORMAT}"
            )
        return content
