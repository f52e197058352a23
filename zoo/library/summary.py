"""Summary statistics of a collection's results."""

import math
from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from zoo.components.details import FLAGS
from zoo.inference.base_scorer import ScoreRange, ScoreRow

_BIN_COUNT = 10
_MAX_BAR_LENGTH = 30


@dataclass
class Summary:
    """Counts and the score distribution of a collection.

    Attributes:
        scored_count: The number of images with a score, excluding missing ones.
        failed_count: The number of images that could not be scored.
        missing_count: The number of images that have a row, but no longer exist.
        quartiles: The minimum, lower quartile, median, upper quartile and maximum of the scores.
            Empty if no image has a score.
        histogram: Image counts in 10 equal bins over the score range, from its numerically lowest
            end. Scores outside the range count in the outer bins. Empty if no image has a score.
        flags: The number of images with each flag, or `None` if scored without details.
        burst_count: The number of bursts of at least two frames, or `None` if not grouped.
        redundant_frame_count: The number of frames that are not the best of their burst.
    """

    scored_count: int = 0
    failed_count: int = 0
    missing_count: int = 0
    quartiles: list[float] = field(default_factory=list)
    histogram: list[int] = field(default_factory=list)
    flags: dict[str, int] | None = None
    burst_count: int | None = None
    redundant_frame_count: int = 0

    @classmethod
    def from_rows(cls, rows: Iterable[ScoreRow], score_range: ScoreRange) -> "Summary":
        """Summarize result rows.

        Args:
            rows: One row per image.
            score_range: The range that the histogram covers.

        Returns:
            The summary.
        """
        summary = cls()
        scores = array("d")
        flag_counts = Counter[str]()
        multi_frame_bursts = set()
        has_flags = False
        has_bursts = False
        for row in rows:
            if row.get("missing"):
                summary.missing_count += 1
            elif "error" in row:
                summary.failed_count += 1
            else:
                scores.append(row["score"])
                flag_counts.update(row.get("flags", ()))
                has_flags |= "flags" in row
                has_bursts |= "best" in row
                if not row.get("best", True):
                    multi_frame_bursts.add(row["burst"])
                    summary.redundant_frame_count += 1
        if scores:
            low, high = sorted((score_range.worst, score_range.best))
            counts, _ = np.histogram(np.clip(scores, low, high), _BIN_COUNT, (low, high))
            summary.scored_count = len(scores)
            summary.quartiles = np.quantile(scores, np.arange(5) / 4).tolist()
            summary.histogram = counts.tolist()
        if has_flags:
            summary.flags = {flag: flag_counts[flag] for flag in FLAGS}
        if has_bursts:
            summary.burst_count = len(multi_frame_bursts)
        return summary

    def format_lines(self, score_range: ScoreRange) -> list[str]:
        """Format the summary for a terminal.

        Args:
            score_range: The range that was passed to `from_rows`.

        Returns:
            The lines, without line endings.
        """
        counts = [f"{self.scored_count:,} scored", f"{self.failed_count:,} failed"]
        if self.missing_count:
            counts.append(f"{self.missing_count:,} missing")
        lines = [f"{', '.join(counts)}."]
        if self.quartiles:
            minimum, lower, median, upper, maximum = map(score_range.format_score, self.quartiles)
            lines.append(
                f"Median {median}; quartiles {lower} and {upper}; range {minimum} to {maximum}."
            )
            lines += self._format_histogram(score_range)
        if self.flags is not None:
            flag_counts = ", ".join(f"{flag} {count:,}" for flag, count in self.flags.items())
            lines.append(f"Flags: {flag_counts}.")
        if self.burst_count is not None:
            lines.append(
                f"Bursts: {self.burst_count:,}; "
                f"frames other than the best: {self.redundant_frame_count:,}."
            )
        return lines

    def _format_histogram(self, score_range: ScoreRange) -> list[str]:
        """Return one bar per bin, from the highest non-empty bin to the lowest."""
        edges = np.sort(np.linspace(score_range.worst, score_range.best, _BIN_COUNT + 1))
        labels = [f"{edge:.4g}" for edge in edges]
        label_width = max(map(len, labels))
        count_width = len(str(self.scored_count))
        non_empty_bins = np.flatnonzero(self.histogram)
        lines = []
        for index in range(non_empty_bins[-1], non_empty_bins[0] - 1, -1):
            count = self.histogram[index]
            bar = "#" * math.ceil(_MAX_BAR_LENGTH * count / max(self.histogram))
            interval = f"{labels[index]:>{label_width}} to {labels[index + 1]:>{label_width}}"
            lines.append(f"  {interval}  {count:>{count_width}}  {bar}".rstrip())
        return lines
