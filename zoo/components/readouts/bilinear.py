"""DBCNN's readout: bilinear pooling of two backbones."""

from torch import Tensor, nn
from torch.nn import functional

from zoo.components.readouts.base import Readout, compute_uniform_weights
from zoo.components.structures import Layout, Prediction

_MAX_PRODUCT_SIZE = 1 << 22


class Bilinear(Readout):
    """A linear score of the outer product of two maps, averaged over all nodes and positions.

    The product passes through a signed square root and L2 normalization first.
    """

    def __init__(self, width: int, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        parts = layout.get_parts(width)
        shapes = [(part.rows, part.columns) for part in parts]
        if len(parts) != 2 or shapes[0] != shapes[1]:
            raise ValueError(
                "requires two maps of the same shape, such as those of two backbones without a "
                f"projection, got shapes {shapes}"
            )
        product_size = parts[0].channels * parts[1].channels
        if product_size > _MAX_PRODUCT_SIZE:
            raise ValueError(
                f"the outer product must have at most {_MAX_PRODUCT_SIZE:,} values, got "
                f"{parts[0].channels}x{parts[1].channels}"
            )
        self.linear = nn.Linear(product_size, 1)

    def forward(self, x: Tensor, valid: Tensor) -> Prediction:
        """Score each graph."""
        # Each is [graphs, nodes, positions, channels].
        first, second = [maps.flatten(3).mT for maps in self.layout.unpack(x)]
        weights = compute_uniform_weights(valid)
        second = second * (weights[..., None, None] / second.shape[2])
        product = (first.flatten(1, 2).mT @ second.flatten(1, 2)).flatten(1)
        signed_root = product * product.abs().clamp(min=1e-8).rsqrt()
        return Prediction(self.linear(functional.normalize(signed_root, dim=1))[:, 0], weights)
