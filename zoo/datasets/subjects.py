"""Locates an image's subject from DINOv2's attention. The regions are model-labeled."""

import functools
import threading
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageDraw
from scipy import ndimage

from zoo.components.backbones.timm_models import TimmBackbone
from zoo.distortions.operations import apply_gaussian_blur

_MODEL_NAME = "vit_small_patch14_dinov2.lvd142m"
_INPUT_SIZE = 224
_MASK_SIZE = 256

# Conditions for a distinct subject. "Excess" is attention divided by its mean, minus 1.
_MIN_PEAK_FRACTION = 0.95  # of the excess in all peaks
_MIN_MEAN_EXCESS = 0.9
_MAX_AREA = 0.42  # as a fraction of the image
_MAX_CENTER_OFFSET = 0.38  # A peak at the image's edge is an attention artifact.

_backbone_lock = threading.Lock()


@dataclass(frozen=True)
class Subject:
    """An elliptical region of an image.

    Attributes:
        box: (left, top, right, bottom) of the ellipse, in fractions of the image's sides.
        is_distinct: Whether attention has a single peak. If not, `box` is the image's center.
    """

    box: tuple[float, float, float, float]
    is_distinct: bool

    def make_blur_pair(self, image: Image.Image, sigma: float) -> tuple[Image.Image, Image.Image]:
        """Return `image` with its background blurred by `sigma`, and with its subject blurred."""
        mask = Image.new("L", (_MASK_SIZE, _MASK_SIZE))
        ImageDraw.Draw(mask).ellipse([_MASK_SIZE * edge for edge in self.box], 255)
        mask = apply_gaussian_blur(mask, 2).resize(image.size, Image.Resampling.BILINEAR)
        blurred = apply_gaussian_blur(image, sigma)
        return Image.composite(image, blurred, mask), Image.composite(blurred, image, mask)


_CENTER_REGION = Subject((0.2, 0.2, 0.8, 0.8), is_distinct=False)


def detect_subject(image: Image.Image) -> Subject:
    """Fit an ellipse to the single peak of DINOv2's attention.

    Args:
        image: The RGB image.

    Returns:
        The ellipse, or the image's center if attention has no single, compact peak.

    Raises:
        ZooError: If DINOv2's weights cannot be downloaded.
    """
    attention = _compute_attention(image)
    attention = ndimage.gaussian_filter(attention.clip(max=np.quantile(attention, 0.98)), 1)
    excess = attention / attention.mean() - 1
    peak_labels, peak_count = ndimage.label(excess >= 0.3 * excess.max())
    masses = ndimage.sum(excess, peak_labels, range(1, peak_count + 1))
    if not peak_count or masses.max() <= _MIN_PEAK_FRACTION * masses.sum():
        return _CENTER_REGION
    peak_mask = peak_labels == masses.argmax() + 1
    positions = (np.argwhere(peak_mask)[:, ::-1] + 0.5) / len(attention)  # [cells, (x, y)]
    center = positions.mean(0)
    radii = 2.2 * positions.std(0) + 0.04
    is_compact = np.pi * radii.prod() < _MAX_AREA and excess[peak_mask].mean() > _MIN_MEAN_EXCESS
    if not is_compact or abs(center - 0.5).max() >= _MAX_CENTER_OFFSET:
        return _CENTER_REGION
    left, top = (center - radii).tolist()
    right, bottom = (center + radii).tolist()
    return Subject((left, top, right, bottom), is_distinct=True)


def _compute_attention(image: Image.Image) -> np.ndarray:
    """Return the class token's attention over the patch grid, of shape `[16, 16]`."""
    with _backbone_lock:
        backbone = _load_backbone()
    resized = image.resize((_INPUT_SIZE, _INPUT_SIZE), Image.Resampling.BICUBIC, reducing_gap=3)
    pixels = torch.from_numpy(np.array(resized)).permute(2, 0, 1)[None] / 255
    with torch.no_grad():
        return backbone(pixels)[-1][0, 0].numpy()


@functools.cache
def _load_backbone() -> TimmBackbone:
    backbone = TimmBackbone(_MODEL_NAME, (_INPUT_SIZE, _INPUT_SIZE), pooled=True, subject=True)
    backbone.load_pretrained()
    return backbone.eval()
