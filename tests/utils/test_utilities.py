"""Error message helpers, prefetching and seeding."""

import sys

import pytest
import torch

from zoo import errors
from zoo.utils.parallel import map_in_threads, prefetch_items
from zoo.utils.seeds import fork_rng


@pytest.mark.parametrize(
    ("extra", "minor_version", "mentions_wheel"),
    [("export", 14, False), ("export", 15, True), ("export", 16, True), ("raw", 15, False)],
)
def test_missing_export_extra_explains_python_3_15(
    extra, minor_version, mentions_wheel, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", (3, minor_version, 0, "final", 0))
        message = errors.format_missing_extra("feature", extra)
    assert f'pip install ".[{extra}]"' in message
    assert ("onnxruntime has no wheel for Python 3.15" in message) == mentions_wheel
    assert ("Python 3.14 works" in message) == mentions_wheel


def test_long_list_is_truncated_with_a_count():
    assert errors.format_list("abc", 3) == "a, b, c"
    assert errors.format_list("abcde", 3) == "a, b, c and 2 more"


def test_prefetch_advances_exactly_count_items_ahead():
    source = iter(range(10))
    prefetched = prefetch_items(source, 3)
    assert next(prefetched) == 0
    assert next(source) == 4
    assert list(prefetched) == [1, 2, 3, 5, 6, 7, 8, 9]


def test_map_in_threads_preserves_order():
    assert list(map_in_threads(str, range(50))) == list(map(str, range(50)))


def test_fork_rng_seeds_the_block_and_restores_the_state():
    original_state = torch.get_rng_state()
    with fork_rng(3):
        actual = torch.rand(4)
    assert torch.equal(actual, torch.rand(4, generator=torch.Generator().manual_seed(3)))
    assert torch.equal(torch.get_rng_state(), original_state)
