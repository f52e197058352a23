"""DEIQT's readout: a panel of queries that each attend to the tokens and predict a score."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from zoo.components.layers.message_passing import validate_head_count
from zoo.components.readouts.base import Readout, compute_uniform_weights, pool_weighted
from zoo.components.structures import Layout, Prediction


class QueryDecoder(Readout):
    """One transformer decoder layer. Each query is the class token plus a learned vector.

    With a ViT that has `pooled: true`, the class token is the second half of each node. Otherwise
    the mean node replaces it.
    """

    def __init__(
        self, width: int, layout: Layout, *, queries: PositiveInt = 6, heads: PositiveInt = 6
    ) -> None:
        super().__init__()
        self.has_class_token = [part.size for part in layout.get_parts(width)] == [width // 2] * 2
        if self.has_class_token:
            width //= 2
        validate_head_count(width, heads)
        self.panel = nn.Parameter(0.02 * torch.randn(queries, width))
        self.decoder = nn.TransformerDecoderLayer(
            width, heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
        )
        self.score = nn.Linear(width, 1, bias=False)
        # The default initialization adds noise to the score that a small data set cannot remove.
        nn.init.normal_(self.score.weight, std=1e-3)

    def forward(self, x: Tensor, valid: Tensor) -> Prediction:
        """Score each graph by the mean over the queries."""
        tokens, class_tokens = x.chunk(2, 2) if self.has_class_token else (x, x)
        # A ViT's block outputs have not passed through its final norm.
        tokens = functional.layer_norm(tokens, tokens.shape[2:])
        weights = compute_uniform_weights(valid)
        queries = pool_weighted(class_tokens, weights)[:, None] + self.panel
        query_scores = self.score(self.decoder(queries, tokens, memory_key_padding_mask=~valid))
        return Prediction(query_scores.mean((1, 2)), weights)
