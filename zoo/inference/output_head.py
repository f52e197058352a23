"""Computes every output of a scorer as tensors, so that an exported graph has the same ones."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from zoo.models.encoded import EncodedImage
from zoo.models.network import ModelOutput, QualityModel, average_augmentations

type Columns = dict[str, Tensor]  # Each tensor has one row per image.


class OutputHead(nn.Module):
    """Wraps a model, and returns its outputs as named columns.

    The columns are `score` [images], `spot` [images, 2] (the position of the node with the largest
    weight), and whatever the readout's `compute_details` adds.
    """

    def __init__(self, model: QualityModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, encoded: Sequence[EncodedImage], image_sizes: Tensor) -> Columns:
        """Score encoded images.

        Args:
            encoded: For each image in turn, one entry per `model.augmentation_indices`.
            image_sizes: The width and height of each image, [images, 2].
        """
        output = self.model.predict(encoded, len(self.model.augmentation_indices))
        return self.compute_columns(output, image_sizes)

    def compute_columns(self, output: ModelOutput, image_sizes: Tensor) -> Columns:
        """Derive the columns from the model's output for all of its augmentations."""
        augmentation_count = len(self.model.augmentation_indices)
        readout = self.model.head.readout
        nodes = output.nodes
        with torch.autocast(self.model.device.type, enabled=False):
            graph_weights = nodes.graph_weights[::augmentation_count]  # of the unmirrored images
            node_weights = (graph_weights[:, :, None] * output.prediction.weights).flatten(1)
            columns = {
                "score": output.score,
                "spot": nodes.positions.flatten(0, 1).index_select(0, node_weights.argmax(1)),
            }
            if readout.has_details:
                extras = {
                    name: average_augmentations(values, augmentation_count)
                    for name, values in output.prediction.extras.items()
                }
                summary = None if nodes.summary is None else graph_weights @ nodes.summary
                columns |= readout.compute_details(extras, summary, image_sizes)
        return columns
