"""Node builders, which pool feature maps into node vectors."""

from zoo.components.nodes.base import Embedding, NodeBuilder

__all__ = ["Embedding", "NodeBuilder"]
