"""Backbones, which turn patches into feature maps."""

from zoo.components.backbones.base import Backbone
from zoo.components.structures import FeatureInfo

__all__ = ["Backbone", "FeatureInfo"]
