"""Opens a checkpoint, importing only the runtime that it needs."""

import os
from typing import Any

from zoo.checkpoints import catalog


def load(
    checkpoint: str | os.PathLike[str] = catalog.DEFAULT_CHECKPOINT,
    *,
    device: str = "auto",
    precision: str = "auto",
) -> Any:
    """Open a checkpoint as a scorer.

    Args:
        checkpoint: A catalog name, a run directory, a checkpoint file, a Hugging Face repository,
            or an ONNX file from `zoo export`.
        device: `auto`, `cpu`, `cuda` or `cuda:N`. An ONNX file runs on the CPU.
        precision: `auto`, `fp32` or `bf16`. `auto` uses bf16 only for checkpoints that are
            validated in it, on hardware that supports it. An ONNX file runs in fp32.

    Returns:
        A `Scorer`; or for an ONNX file an `OnnxScorer`, which has `score`, `details` and `stream`
        and does not import torch.

    Raises:
        ZooError: If the checkpoint is missing or invalid, or the device is unavailable.
    """
    file = catalog.resolve_checkpoint(checkpoint)
    if catalog.is_onnx(file):
        from zoo.inference.onnx_scorer import OnnxScorer

        return OnnxScorer(file, device, precision)
    from zoo.inference.scorer import Scorer

    return Scorer(file, device, precision)
