"""Scoring of files in this process, or sharded over all ranks under torchrun.

`zoo.utils.distributed` imports torch, so it is imported only under torchrun.
"""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from zoo.errors import ImageError
from zoo.inference.base_scorer import BaseScorer, ScoreRow
from zoo.inference.loading import load
from zoo.io.images.capture_time import read_capture_time
from zoo.library.results_file import format_score_range
from zoo.utils.parallel import is_distributed

_FILES_PER_REQUEST = 4096


class ScoringWorkers:
    """One process's part in a scoring job.

    Rank 0 calls `score_files` inside `coordinate_ranks`. Every other rank calls `serve_requests`.

    Args:
        checkpoint: A scorer, or a checkpoint file that is loaded when the first image is scored.
        device: The device on which to load a checkpoint file.
        precision: The precision in which to load a checkpoint file.
    """

    def __init__(self, checkpoint: Path | BaseScorer, device: str, precision: str) -> None:
        self._checkpoint = checkpoint
        self._device = device
        self._precision = precision
        self._is_request_active = False

    @functools.cached_property
    def _scorer(self) -> BaseScorer:
        if isinstance(self._checkpoint, BaseScorer):
            return self._checkpoint
        return load(self._checkpoint, device=self._device, precision=self._precision)

    @contextlib.contextmanager
    def coordinate_ranks(self) -> Iterator[None]:
        """On rank 0, join the process group, and stop the other ranks on exit."""
        if not is_distributed():
            yield
            return
        from zoo.utils import distributed

        with distributed.join_process_group():
            try:
                yield
            finally:
                # During a request the other ranks wait in a gather, so a broadcast would hang.
                if not self._is_request_active:
                    distributed.broadcast_object(None)

    def serve_requests(self) -> None:
        """On another rank, score this rank's shard of each request until rank 0 sends `None`."""
        from zoo.utils import distributed

        with distributed.join_process_group():
            while request := distributed.broadcast_object(None):
                files, details = request
                for _ in self._score_sharded(files, details):
                    pass

    def score_files(self, files: Iterable[str], details: bool) -> Iterator[ScoreRow]:
        """Yield one row per file, in order, with a `score` or an `error`."""
        if not is_distributed():
            yield from self._score_locally(files, details)
            return
        from zoo.utils import distributed

        for batch in itertools.batched(files, _FILES_PER_REQUEST):
            distributed.broadcast_object((batch, details))
            self._is_request_active = True
            yield from self._score_sharded(batch, details)
            self._is_request_active = False

    def _score_sharded(self, files: Sequence[str], details: bool) -> Iterator[ScoreRow]:
        """Score this rank's shard, and gather one row per rank at a time."""
        from zoo.utils import distributed

        local_rows = self._score_locally(distributed.shard_items(files), details)
        for _ in range(0, len(files), distributed.get_world_size()):
            yield from distributed.gather_items(itertools.islice(local_rows, 1))

    def _score_locally(self, files: Iterable[str], details: bool) -> Iterator[ScoreRow]:
        files, files_to_score = itertools.tee(files)
        scale = format_score_range(self._scorer.score_range)
        results = self._scorer.stream_rows(files_to_score, details=details)
        for result, file in zip(results, files, strict=True):
            if isinstance(result, ImageError):
                yield {"error": result.reason, "scale": scale}
                continue
            row = result | {"scale": scale}
            capture_time = read_capture_time(file)
            if capture_time:
                row["taken"] = capture_time
            yield row
