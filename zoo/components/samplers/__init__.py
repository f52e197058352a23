"""Samplers extract patches from an image.

A sampler may crop, resize and mirror. It must not otherwise alter pixels, since that would change
the quality that the model is asked to predict.
"""

from zoo.components.samplers.base import Patches, Sampler
from zoo.components.samplers.resizing import resize, shrink

__all__ = ["Patches", "Sampler", "resize", "shrink"]
