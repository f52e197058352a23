"""The sampler contract over every registered sampler, and the geometry of individual ones."""

import math

import numpy as np
import pytest
import torch
from component_helpers import has_option, parametrize_over_slot
from conftest import build_component, make_noise_tensor

from zoo.components.samplers.multi_scale import MultiScale
from zoo.components.samplers.regular import Grid


def to_pixel_boxes(patches, width, height):
    return (patches.boxes * torch.tensor([width, height, width, height])).round().int()


@parametrize_over_slot("sampler")
def test_sampler_contract(name):
    sampler_options = {"size": 32} if has_option("sampler", name, "size") else {}
    sampler = build_component("sampler", name, **sampler_options)
    random_sizes = np.random.default_rng(0).integers(2, 900, (8, 2))
    for width, height in [(1, 1), (2000, 20), (20, 2000), *random_sizes]:
        image = make_noise_tensor(width, height)
        for rng in (None, np.random.default_rng(1)):
            patches = sampler(image, rng)
            patch_count = len(patches.boxes)
            assert patches.pixels.shape == (patch_count, 3, *sampler.shape)
            assert patches.pixels.dtype == torch.uint8
            assert 1 <= patch_count == sum(patches.counts) <= sampler.most
            assert patch_count == sampler.most or not sampler.fixed_count
            assert len(patches.counts) == len(sampler.views)
            assert patches.boxes.min() >= 0 and patches.boxes.max() <= 1
            assert (patches.boxes[..., 2:] > patches.boxes[..., :2]).all()
        assert torch.equal(sampler(image).pixels, sampler(image).pixels)

    image = make_noise_tensor(60, 40).repeat_interleave(10, 1).repeat_interleave(10, 2) // 2 + 64
    float_patches = sampler(image / 255)
    uint8_patches = sampler(image)
    # Rounding can move a window that is selected by content.
    has_same_box = (float_patches.boxes == uint8_patches.boxes).flatten(1).all(1)
    assert has_same_box.all() or (sampler.cell_grid and has_same_box.any())
    assert (float_patches.pixels * 255 - uint8_patches.pixels)[has_same_box].abs().max() < 2


@pytest.mark.parametrize("name", ["grid", "tiles", "crops", "multi_scale"])
def test_native_patches_equal_the_pixels_in_their_boxes(name):
    sampler_options = {"jitter": True} if name == "grid" else {}
    sampler = build_component("sampler", name, size=32, **sampler_options)
    image = make_noise_tensor(900, 700)
    for seed in range(3):
        patches = sampler(image, np.random.default_rng(seed))
        native_count = patches.counts[0]
        assert native_count > 0
        boxes = to_pixel_boxes(patches, 900, 700)[:native_count]
        for index, (left, top, right, bottom) in enumerate(boxes):
            assert torch.equal(patches.pixels[index], image[:, top:bottom, left:right])


def test_image_smaller_than_a_patch_is_padded_by_reflection():
    image = make_noise_tensor(10, 20)
    patch = Grid(size=32, columns=1, rows=1)(image).pixels[0]
    assert torch.equal(patch[:, :20, :10], image)
    assert torch.equal(patch[:, :20, 10:20], image.flip(-1))


@pytest.mark.parametrize("size", [(1501, 900), (500, 500), (333, 1000), (100, 60)])
def test_symmetric_multi_scale_is_invariant_to_mirroring(size):
    sampler = MultiScale(symmetric=True)
    image = make_noise_tensor(*size) // 2
    image[..., : size[0] // 2] += 40
    original = sampler(image).pixels.flatten(1).float()
    mirrored = sampler(image.flip(-1)).pixels.flatten(1).float()
    assert torch.cdist(original, mirrored, math.inf).amin(1).max() <= 2


@pytest.mark.parametrize(
    ("width", "height", "tile_count", "coverage"),
    [(3840, 2560, 24, 1.0), (500, 500, 1, 1.0), (4000, 6000, 24, 24 * 640**2 / 24e6)],
)
def test_tiles_cover_the_image_once_within_the_budget(width, height, tile_count, coverage):
    image = torch.zeros(1, 1, 1, dtype=torch.uint8).expand(3, height, width)
    boxes = build_component("sampler", "tiles")(image).boxes
    assert len(boxes) == tile_count
    assert (boxes[:, 2:] - boxes[:, :2]).prod(1).sum().item() == pytest.approx(coverage)


@pytest.mark.parametrize("name", ["grid", "multi_scale", "fragments"])
@pytest.mark.parametrize("jitter", [False, True])
def test_generator_moves_patches_only_with_jitter(name, jitter):
    sampler = build_component("sampler", name, jitter=jitter)
    image = make_noise_tensor(900, 700)
    is_unchanged = torch.equal(
        sampler(image, np.random.default_rng(0)).pixels, sampler(image).pixels
    )
    assert is_unchanged != jitter


def test_fragments_mosaic_contains_the_center_of_each_cell():
    image = make_noise_tensor(100, 60)
    mosaic = build_component("sampler", "fragments", cells=2, fragment=16)(image).pixels[0]
    rows = [*range(7, 23), *range(37, 53)]
    columns = [*range(17, 33), *range(67, 83)]
    assert torch.equal(mosaic, image[:, rows][:, :, columns])


@pytest.mark.parametrize(("short_side", "has_native_view"), [(80, False), (81, True)])
def test_multi_scale_omits_the_native_view_of_a_small_image(short_side, has_native_view):
    patches = MultiScale(size=16, short_sides=(64,))(make_noise_tensor(200, short_side))
    assert (patches.counts[0] > 0) == has_native_view
