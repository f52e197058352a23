"""From an image to node vectors: the sampler, the backbones and the node builder."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from zoo.components.nodes import Embedding
from zoo.components.samplers import Patches, Sampler, shrink
from zoo.components.samplers.base import compute_cell_boxes
from zoo.components.structures import Layout, Nodes
from zoo.config.options import build_component
from zoo.config.schema import ModelConfig
from zoo.errors import ZooError
from zoo.models.branch import Branch
from zoo.models.encoded import EncodedImage, Features, concatenate_branches
from zoo.utils.tensors import make_constant

MAX_NODES = 4096  # per graph
MAX_PATCH_PIXELS = 250_000_000  # per image


class Encoder(nn.Module):
    """Samples patches and encodes them. A node vector concatenates all backbones' features.

    Args:
        config: The recipe's `model` section.

    Attributes:
        sampler: Crops patches from an image.
        backbones: One module per entry of `model.backbone`.
        branches: The views and pooling of each backbone.
        width: The width of a node vector.
        grid: The rows and columns of nodes in a patch.
        layout: What the head can assume about every graph.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.sampler: Sampler = build_component("sampler", config.sampler)
        self.reference_size = config.reference_size
        self.branches: list[Branch] = []
        self.backbones = nn.ModuleList()
        self.width = 0
        for spec in config.backbone:
            branch = Branch(self.backbones, spec, config.nodes, self.sampler, self.width)
            self.branches.append(branch)
            self.width += branch.node_width
        self.grid = self.branches[0].node_builder.grid
        self.layout = self._build_layout()
        self._validate_wiring(config)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "backbones":  # Branches look their backbones up in this list.
            for branch in self.branches:
                branch.backbones = value

    @property
    def is_frozen(self) -> bool:
        """Whether the recipe trains none of the backbones."""
        return all(branch.is_frozen for branch in self.branches)

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode: gradient replay must reproduce the first pass exactly.

        Batch norm statistics or drop-path would make the two passes differ.
        """
        return super().train(False)

    def build_embedding(self) -> Embedding | None:
        """Create the node builder's learned embedding, if it has one, for the head to own."""
        if not self.layout.parts:
            return None
        return self.branches[0].node_builder.embedding(self.layout.parts)

    def build_feature_mask(self) -> Tensor:
        """Return which features the nodes of each view have, as bool [views, width]."""
        masks = [
            torch.tensor(branch.view_mask)[:, None].expand(-1, branch.node_width)
            for branch in self.branches
        ]
        return torch.cat(masks, 1)

    def sample(self, image: Tensor, augmentation_index: int = 0, seed: int = 0) -> Patches:
        """Crop the patches of one augmentation of an image.

        Args:
            image: [3, height, width], in uint8 or 0..1.
            augmentation_index: 0 is the image and 1 its mirror. Higher indices alternate between
                the two, and let the sampler jitter its patches.
            seed: Seeds the jitter, together with `augmentation_index`.

        Returns:
            The patches of all views, with their boxes.
        """
        if self.reference_size:
            image = shrink(image, self.reference_size)
        if augmentation_index % 2:
            image = image.flip(-1)
        rng = np.random.default_rng([seed, augmentation_index]) if augmentation_index > 1 else None
        return self.sampler(image, rng)

    def forward(self, patches: Patches) -> EncodedImage:
        """Encode one image's patches differentiably, in one batch per backbone."""
        outputs = [
            branch.encode(branch.select_rows(patches.pixels, patches.counts))
            for branch in self.branches
        ]
        return join_branch_outputs(self.branches, outputs, patches)

    def collate(self, images: Sequence[EncodedImage], device: torch.device) -> Nodes:
        """Combine encoded images into one batch of graphs.

        Args:
            images: Each is one graph, or one graph per patch if `sampler.separate` is set.
            device: The device of the result.

        Returns:
            The graphs, padded to the largest.
        """

        def concatenate(tensors: Iterable[Tensor]) -> Tensor:
            return torch.cat(list(tensors)).to(device, non_blocking=device.type == "cuda")

        features = concatenate(image.features.nodes for image in images)
        boxes = concatenate(image.boxes for image in images)
        if not self.sampler.cell_grid:
            boxes = compute_cell_boxes(boxes, self.grid)
        patch_views = concatenate(image.view for image in images)
        view = patch_views[:, None].expand(boxes.shape[:2])
        valid = torch.ones_like(view, dtype=torch.bool)

        def build_membership() -> Tensor:
            """Return which patches belong to each image, as bool [images, patches]."""
            image_indices = concatenate(
                torch.full_like(image.view, index) for index, image in enumerate(images)
            )
            return image_indices == torch.arange(len(images), device=device)[:, None]

        summary = None
        if self.layout.summary_width:
            summary = concatenate(image.features.summary for image in images)
        if self.sampler.separate:
            membership = build_membership()
            graph_weights = membership / membership.sum(1, keepdim=True)
            offsets = (0, *itertools.accumulate(image.view.shape[0] for image in images))
            return Nodes(features, boxes, view, valid, graph_weights, None, summary, offsets)

        if summary is not None:
            summary = self._average_summaries(summary, patch_views, build_membership())
        flat = [tensor.flatten(0, 1) for tensor in (features, boxes, view, valid)]
        node_counts = [image.node_count for image in images]
        graph_weights = torch.eye(len(images), device=device)
        if all(count == node_counts[0] for count in node_counts[1:]):
            features, boxes, view, valid = (
                tensor.unflatten(0, (len(images), -1)) for tensor in flat
            )
            return Nodes(features, boxes, view, valid, graph_weights, summary=summary)

        # The mask is built on the CPU, where `nonzero` does not synchronize a GPU.
        mask = torch.arange(max(node_counts)) < torch.tensor(node_counts)[:, None]
        valid_index = concatenate([mask.flatten().nonzero()[:, 0]])
        pad = Nodes(features, boxes, view, concatenate([mask]), graph_weights, valid_index).pad
        features, boxes, view, valid = map(pad, flat)
        return Nodes(features, boxes, view, valid, graph_weights, valid_index, summary)

    def _average_summaries(self, summary: Tensor, views: Tensor, membership: Tensor) -> Tensor:
        """Average each branch's summary over the patches of its views, to [images, width]."""
        branches = [branch for branch in self.branches if branch.summary_width]
        summaries = summary.split([branch.summary_width for branch in branches], 1)
        means = []
        for branch, branch_summary in zip(branches, summaries, strict=True):
            mask = membership & make_constant(branch.view_mask, views.device)[views]
            means.append(mask / mask.sum(1, keepdim=True).clamp(min=1) @ branch_summary)
        return torch.cat(means, 1)

    def _build_layout(self) -> Layout:
        has_one_patch = self.sampler.separate or self.sampler.most == 1  # per graph
        cell_count = self.grid[0] * self.grid[1]
        return Layout(
            max_nodes=cell_count * (1 if has_one_patch else self.sampler.most),
            has_fixed_node_count=has_one_patch or self.sampler.fixed_count,
            grid=self.grid if has_one_patch and cell_count > 1 else None,
            cell_size=self.sampler.shape[0] // self.grid[0],
            summary_segments=[
                segment for branch in self.branches for segment in branch.summary_segments
            ],
            view_count=len(self.sampler.views),
            parts=[part for branch in self.branches for part in branch.parts],
            is_mirrored=self.sampler.mirrored,
        )

    def _validate_wiring(self, config: ModelConfig) -> None:
        sampler = self.sampler
        grids = [branch.node_builder.grid for branch in self.branches]
        if any(grid != self.grid for grid in grids):
            sizes = ", ".join(f"{rows}x{columns}" for rows, columns in grids)
            raise ZooError(
                f"model.nodes: the backbones' token grids differ ({sizes}); use model.nodes=cells"
            )
        for index, view in enumerate(sampler.views):
            if not any(branch.view_mask[index] for branch in self.branches):
                raise ZooError(f'model.backbone.views: no backbone receives the view "{view}"')
        if sampler.cell_grid and sampler.cell_grid != self.grid:
            raise ZooError(
                f"model.nodes: sampler {config.sampler['name']} requires one node per cell; "
                f"use {{name: cells, cells: {sampler.cell_grid[0]}}}"
            )
        pixel_count = sampler.most * sampler.shape[0] * sampler.shape[1]
        if pixel_count > MAX_PATCH_PIXELS:
            raise ZooError(
                f"model.sampler: {pixel_count / 1e6:,.0f} megapixels of patches per image is over "
                f"the limit of {MAX_PATCH_PIXELS // 10**6} megapixels; use fewer or smaller patches"
            )
        if self.layout.max_nodes > MAX_NODES:
            raise ZooError(
                f"model.nodes: {self.layout.max_nodes} nodes per graph is over the limit of "
                f"{MAX_NODES}; use fewer patches or cells"
            )


def join_branch_outputs(
    branches: Sequence[Branch], outputs: Sequence[Features], patches: Patches
) -> EncodedImage:
    """Combine each branch's features of its own views into an encoded image."""
    scattered = [
        output.apply(branch.scatter_rows, patches.counts)
        for branch, output in zip(branches, outputs, strict=True)
    ]
    return EncodedImage(concatenate_branches(scattered), patches.boxes, patches.view)
