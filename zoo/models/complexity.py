"""Counts a model's parameters and multiply-accumulate operations."""

import contextlib
from collections.abc import Iterator

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from zoo.models.encoded import EncodedImage, Features
from zoo.models.network import QualityModel


def count_parameters(module: torch.nn.Module) -> int:
    """Return the number of values in the parameters of `module`."""
    return sum(parameter.numel() for parameter in module.parameters())


def count_macs(model: QualityModel, width: int = 3840, height: int = 2560) -> int:
    """Count the multiply-accumulates of convolutions and matrix products.

    Args:
        model: The model to measure.
        width: The image's width in pixels.
        height: The image's height in pixels.

    Returns:
        The count for one augmentation of one image.
    """
    was_training = model.training
    encoder = model.eval().encoder
    patches = encoder.sample(torch.zeros(1, 1, 1, dtype=torch.uint8).expand(3, height, width))
    flops = 0
    with torch.no_grad(), _disable_fused_attention():
        for branch in encoder.branches:
            with FlopCounterMode(display=False) as patch_counter:
                branch.encode(patches.pixels[:1].to(model.device))
            patch_count = len(branch.select_rows(patches.boxes, patches.counts))
            flops += patch_count * patch_counter.get_total_flops()

        # Separate graphs all cost the same, so one is measured, with its mirror if it has one.
        patch_count = len(patches.boxes)
        if encoder.sampler.separate:
            patch_count = 2 if encoder.sampler.mirrored else 1
        features = Features(
            torch.zeros(patch_count, encoder.grid[0] * encoder.grid[1], encoder.width),
            torch.zeros(patch_count, encoder.layout.summary_width),
        )
        image = EncodedImage(features, patches.boxes[:patch_count], patches.view[:patch_count])
        with FlopCounterMode(display=False) as head_counter:
            model.predict([image])
        flops += len(patches.boxes) // patch_count * head_counter.get_total_flops()
    model.train(was_training)
    return flops // 2


@contextlib.contextmanager
def _disable_fused_attention() -> Iterator[None]:
    """Avoid the fused attention and transformer kernels, which `FlopCounterMode` misses."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)
