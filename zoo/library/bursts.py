"""Grouping of near-duplicate frames into bursts, by signature and capture time.

Comparing all pairs would take quadratic time. Instead, each frame is compared with its neighbors
in a fixed number of orderings: by input, by capture time, and by random bytes of the signature.
"""

import math
from array import array
from collections.abc import Iterator
from datetime import datetime

import numpy as np

from zoo.components.details import SIGNATURE_BITS
from zoo.inference.base_scorer import ScoreRow
from zoo.library.index import RowIndex
from zoo.library.results_file import get_score_range

# Two frames match if the Hamming distance of their signatures is at most _MAX_DISTANCE, or at most
# _RAPID_MAX_DISTANCE within _RAPID_INTERVAL_SECONDS. They never match beyond _MAX_INTERVAL_SECONDS.
_MAX_DISTANCE = 86
_RAPID_MAX_DISTANCE = 110
_RAPID_INTERVAL_SECONDS = 3
_MAX_INTERVAL_SECONDS = 60
# False matches grow with the collection. For frames that are adjacent neither in input order nor
# in time, the limit falls by _DISTANCE_REDUCTION per factor of 10 above _REFERENCE_FRAME_COUNT.
_DISTANCE_REDUCTION = 18
_REFERENCE_FRAME_COUNT = 300
_RANDOM_ORDERING_COUNT = 48
_NEIGHBOR_COUNT = 12
# Reframing changes a score as much as slight blur does, so measured blur is penalized in addition.
_BLUR_PENALTY_POINTS = 20


def mark_bursts(index: RowIndex) -> bool:
    """Set `burst` and `best` in each row that has a signature and is not missing.

    Returns:
        Whether any row changed.
    """
    entry_ids = array("q")
    signatures = bytearray()
    times = array("d")
    qualities = array("d")
    for entry in index.iter_entries():
        row = entry.row
        if "signature" in row and not row.get("missing"):
            entry_ids.append(entry.id)
            signatures += bytes.fromhex(row["signature"])
            times.append(_parse_capture_time(row.get("taken")))
            qualities.append(compute_frame_quality(row))
    signature_bytes = np.frombuffer(signatures, np.uint8).reshape(-1, SIGNATURE_BITS // 8)
    bursts = group_frames(signature_bytes, np.array(times))
    ranking = np.argsort(-np.array(qualities), kind="stable")
    is_best = np.zeros(len(entry_ids), bool)
    is_best[ranking[np.unique(bursts[ranking], return_index=True)[1]]] = True

    frame_index = 0
    has_changed = False
    for entry in index.iter_entries():
        row = {key: value for key, value in entry.row.items() if key not in ("burst", "best")}
        if frame_index < len(entry_ids) and entry_ids[frame_index] == entry.id:
            row |= {"burst": int(bursts[frame_index]), "best": bool(is_best[frame_index])}
            frame_index += 1
        if row != entry.row:
            index.replace_row(entry.id, row)
            has_changed = True
    return has_changed


def compute_frame_quality(row: ScoreRow) -> float:
    """Return the value that ranks a burst's frames: the score in 0..100, less a blur penalty."""
    blur = sum(math.log1p(2 * row["details"][name]) for name in ("blur_px", "subject_blur_px"))
    return get_score_range(row).to_points(row["score"]) - _BLUR_PENALTY_POINTS * blur


def group_frames(signatures: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Assign each frame to a burst.

    Args:
        signatures: `[frames, SIGNATURE_BITS // 8]` in uint8.
        times: `[frames]`: capture times in seconds, NaN where unknown.

    Returns:
        `[frames]`: burst numbers, counting from 1 in order of first occurrence.
    """
    labels = np.arange(len(times))
    if not len(times):
        return labels
    is_undated = np.isnan(times)
    dated_match = np.full(len(times), -1)  # For an undated frame, a dated frame that it matches.
    for order, max_distance in _generate_orderings(signatures, times):
        pairs = _find_matching_pairs(order, signatures.view(np.uint64), times, max_distance)
        is_mixed = is_undated[pairs[0]] != is_undated[pairs[1]]
        labels = _merge_labels(labels, pairs[:, ~is_mixed])
        for frames, matches in (pairs[:, is_mixed], pairs[::-1, is_mixed]):
            dated_match[frames[is_undated[frames]]] = matches[is_undated[frames]]

    # An undated group joins at most one dated burst. Otherwise it would link bursts that show the
    # same scene at different times.
    linked = np.flatnonzero(dated_match >= 0)
    linked = linked[np.unique(labels[linked], return_index=True)[1]]
    if len(linked):
        labels = _merge_labels(labels, np.stack([linked, dated_match[linked]]))
    _, first_indices, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return 1 + np.argsort(np.argsort(first_indices))[inverse]


def _generate_orderings(
    signatures: np.ndarray, times: np.ndarray
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield permutations of the frames, each with the maximum distance for a match in it."""
    yield np.arange(len(times)), _MAX_DISTANCE
    yield np.argsort(times, kind="stable"), _MAX_DISTANCE
    reduction = _DISTANCE_REDUCTION * math.log10(max(1, len(times) / _REFERENCE_FRAME_COUNT))
    rng = np.random.default_rng(0)
    for _ in range(_RANDOM_ORDERING_COUNT):
        key_bytes = signatures[:, rng.permutation(signatures.shape[1])[:8]]
        keys = np.ascontiguousarray(key_bytes).view(">u8")[:, 0]
        yield np.argsort(keys, kind="stable"), _MAX_DISTANCE - reduction


def _find_matching_pairs(
    order: np.ndarray, signature_words: np.ndarray, times: np.ndarray, max_distance: float
) -> np.ndarray:
    """Return the `[2, pairs]` indices of matching frames that are neighbors in `order`."""
    words = np.ascontiguousarray(signature_words[order].T)  # [words, frames] in uint64
    times = times[order]
    pairs = []
    for step in range(1, _NEIGHBOR_COUNT + 1):
        differing_bits = words[:, step:] ^ words[:, :-step]
        distances = np.bitwise_count(differing_bits).sum(0, np.uint16)
        intervals = np.abs(times[step:] - times[:-step])
        is_rapid_match = (distances <= _RAPID_MAX_DISTANCE) & (intervals <= _RAPID_INTERVAL_SECONDS)
        is_match = (distances <= max_distance) | is_rapid_match
        is_match &= ~(intervals > _MAX_INTERVAL_SECONDS)  # Negated, so that NaN passes.
        pairs.append(np.stack([order[step:][is_match], order[:-step][is_match]]))
    return np.concatenate(pairs, 1)


def _merge_labels(labels: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Relabel the frames so that both frames of each pair have the same label."""
    from scipy.sparse import coo_array, csgraph  # Slow to import.

    edges = (np.ones(pairs.shape[1], bool), tuple(labels[pairs]))
    adjacency = coo_array(edges, (len(labels), len(labels)))
    return csgraph.connected_components(adjacency, directed=False)[1][labels]


def _parse_capture_time(capture_time: str | None) -> float:
    """Convert an ISO time without a zone to seconds, or to NaN if it is absent or invalid."""
    try:
        return (datetime.fromisoformat(capture_time or "") - datetime.min).total_seconds()
    except (ValueError, TypeError):
        return math.nan
