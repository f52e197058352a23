"""Back-propagates cached feature gradients into the backbones, one chunk of patches at a time."""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from zoo.components.samplers import Patches
from zoo.features.chunking import Chunker
from zoo.models.branch import Branch, split_by_branch
from zoo.models.encoded import Features, concatenate_patches
from zoo.models.encoder import Encoder
from zoo.utils.hardware import Hardware


class GradientCache:
    """Buffers patches with their feature gradients, and re-encodes them in full chunks.

    Chunks span images. The results accumulate in the `grad` of the backbones' parameters.

    Args:
        encoder: The encoder that produced the features.
        hardware: The device and precision that produced them.
        fraction: The fraction of each image's patches to replay. They are drawn at random and
            rescaled, so the gradient is unbiased.
    """

    def __init__(self, encoder: Encoder, hardware: Hardware, fraction: float) -> None:
        self.encoder = encoder
        self.hardware = hardware
        self.fraction = fraction
        self._pending: dict[Branch, list[tuple[Tensor, Features]]] = defaultdict(list)

    def add_image(self, patches: Patches, gradients: Features, rng: np.random.Generator) -> None:
        """Buffer one image, and replay every chunk that is now full.

        Args:
            patches: The patches that were encoded.
            gradients: The gradients of their features, from `EncodedImage.get_gradients`.
            rng: Draws the patches to replay if `fraction` is under 1.
        """
        device = self.hardware.device
        branches = self.encoder.branches
        for branch, gradient in zip(branches, split_by_branch(gradients, branches), strict=True):
            if not any(parameter.requires_grad for parameter in branch.backbone.parameters()):
                continue
            pixels = branch.select_rows(patches.pixels, patches.counts)
            if not len(pixels):
                continue
            pixels = pixels.to(device, non_blocking=True)
            gradient = gradient.apply(branch.select_rows, patches.counts)
            if self.fraction < 1:
                count = max(1, round(self.fraction * len(pixels)))
                rows = torch.from_numpy(rng.choice(len(pixels), count, replace=False))
                rows = rows.to(device, non_blocking=True)
                gradient = gradient.select_patches(rows).apply(torch.mul, len(pixels) / count)
                pixels = pixels[rows]
            self._pending[branch].append((pixels, gradient))
            self._replay_pending(branch, include_partial_chunk=False)

    def flush(self) -> None:
        """Replay all patches that are still buffered."""
        for branch in self._pending:
            self._replay_pending(branch, include_partial_chunk=True)

    def _replay_pending(self, branch: Branch, *, include_partial_chunk: bool) -> None:
        chunker = Chunker(branch, self.encoder.sampler.shape, self.hardware, with_gradients=True)
        pending = self._pending[branch]
        count = sum(len(pixels) for pixels, _ in pending)
        if not include_partial_chunk:
            count -= count % chunker.chunk_size
        if not count:
            return
        pixels = torch.cat([pixels for pixels, _ in pending])
        gradients = concatenate_patches([gradient for _, gradient in pending])
        pending[:] = [(pixels[count:], gradients.select_patches(slice(count, None)))]
        pixels = pixels[:count]
        gradients = gradients.select_patches(slice(count))
        parameters = [
            parameter for parameter in branch.backbone.parameters() if parameter.requires_grad
        ]

        def compute_gradients(rows: slice) -> tuple[Tensor | None, ...]:
            with self.hardware.autocast():
                features = branch.encode(pixels[rows])
            pairs = zip(features, gradients.select_patches(rows), strict=True)
            outputs, output_gradients = zip(
                *(pair for pair in pairs if pair[0].requires_grad), strict=True
            )
            # Not `backward`: a chunk that runs out of memory must leave no partial gradients.
            return torch.autograd.grad(outputs, parameters, output_gradients, allow_unused=True)

        for parameter_gradients in chunker.map_chunks(compute_gradients, count):
            totals = []
            increments = []
            for parameter, increment in zip(parameters, parameter_gradients, strict=True):
                if increment is None:
                    continue
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
                totals.append(parameter.grad)
                increments.append(increment)
            torch._foreach_add_(totals, increments)
