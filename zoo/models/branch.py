"""One backbone, the views that it receives, and the pooling of its feature maps."""

import copy
import hashlib
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from zoo.components.backbones import Backbone
from zoo.components.nodes import NodeBuilder
from zoo.components.samplers import Sampler
from zoo.components.structures import FeatureInfo, Part, SummarySegment
from zoo.config.options import build_component, report_wiring_errors
from zoo.config.schema import ComponentSpec
from zoo.errors import ZooError, format_suggestion
from zoo.models.encoded import Features
from zoo.models.lora import add_lora_adapters, is_lora_key
from zoo.utils.seeds import fork_rng


class Branch:
    """Encodes patches with one backbone and one node builder.

    The encoder owns the backbones. A branch looks its backbone up on every use, so it follows a
    module that is replaced in `encoder.backbones`.

    Args:
        backbones: The encoder's list of backbones. The new backbone is appended to it.
        backbone_spec: One entry of `model.backbone`.
        nodes_spec: `model.nodes`.
        sampler: The sampler whose patches it encodes.
        node_offset: The index of its first feature in a node vector.

    Attributes:
        view_mask: Whether it receives each of the sampler's views.
        node_width: The number of features that it adds to a node vector.
        parts: The layout of those features.
        summary_width: The number of values that it adds to the summary: the mean and standard
            deviation of each summarized map over a patch, then the node builder's summary.
        summary_segments: The layout of those values.
        is_optimized: Whether `optimize_for_inference` has converted its backbone.
    """

    def __init__(
        self,
        backbones: nn.ModuleList,
        backbone_spec: ComponentSpec,
        nodes_spec: ComponentSpec,
        sampler: Sampler,
        node_offset: int,
    ) -> None:
        self.backbones = backbones
        self.index = len(backbones)
        # Untrained weights do not depend on the recipe's seed, so their features can be cached.
        with fork_rng(0):
            backbones.append(
                build_component("backbone", backbone_spec, backbone_spec["name"], sampler.shape)
            )
        self.is_frozen: bool = backbone_spec["frozen"]
        self.lora_rank: int | None = backbone_spec["low_rank"]
        self.is_optimized = False
        self.view_mask = _make_view_mask(backbone_spec["views"], sampler.views)

        map_shape = tuple(max(1, side // self.backbone.stride) for side in sampler.shape)
        self.node_builder: NodeBuilder = build_component("nodes", nodes_spec, map_shape)
        self.cell_count = self.node_builder.grid[0] * self.node_builder.grid[1]

        feature_info = self.backbone.get_feature_info()
        self.summarized_maps = [
            info for info in feature_info if backbone_spec["summary"] and not info.is_local
        ]
        _validate_feature_info(backbone_spec, feature_info, self.backbone.channels)
        node_maps = feature_info[len(self.summarized_maps) :]
        self.node_width = 0
        self.parts: list[Part] = []
        self._builder_summary_width = 0
        if node_maps:
            channels = [info.channels for info in node_maps]
            with report_wiring_errors("nodes", nodes_spec):
                self.node_width = self.node_builder.width(channels)
                self.parts = self.node_builder.locate_parts(node_maps, node_offset, self.view_mask)
            self._builder_summary_width = self.node_builder.summary_width(channels)
        self.summary_segments = self._list_summary_segments()
        self.summary_width = sum(segment.width for segment in self.summary_segments)
        self.configure_trainable_parameters()

    @property
    def backbone(self) -> Backbone:
        """This branch's entry in the encoder's list of backbones."""
        return cast(Backbone, self.backbones[self.index])

    @backbone.setter
    def backbone(self, backbone: Backbone) -> None:
        self.backbones[self.index] = backbone

    def copy(self) -> "Branch":
        """Return a branch with the same backbone, in which it can be replaced independently."""
        branch = copy.copy(self)
        branch.backbones = nn.ModuleList([self.backbone])
        branch.index = 0
        return branch

    def encode(self, pixels: Tensor) -> Features:
        """Run the backbone, and pool its maps in fp32.

        Args:
            pixels: [patches, 3, height, width], in uint8 or 0..1.

        Returns:
            Node vectors [patches, cell_count, node_width] and a summary [patches, summary_width].
        """
        pixels = pixels.contiguous(memory_format=torch.channels_last)
        maps = self.backbone(pixels.float() if pixels.is_floating_point() else pixels / 255)
        node_maps = maps[len(self.summarized_maps) :]
        with torch.autocast(pixels.device.type, enabled=False):
            statistics = []
            for info, feature_map in zip(self.summarized_maps, maps, strict=False):
                mean = feature_map.float().mean((2, 3))
                statistics.append(mean)
                if not info.is_pooled:
                    variance = (feature_map - mean[..., None, None]).square().mean((2, 3))
                    statistics.append((variance + 1e-6).sqrt())
            if self._builder_summary_width:
                statistics.append(self.node_builder.summarize(node_maps))
            empty = torch.empty(pixels.shape[0], self.cell_count, 0, device=pixels.device)
            return Features(
                nodes=self.node_builder(node_maps) if self.node_width else empty,
                summary=torch.cat(statistics, 1) if statistics else empty[:, 0],
            )

    def select_rows(self, rows: Tensor, patch_counts: Sequence[int]) -> Tensor:
        """Return the rows, one per patch, of this branch's views.

        Args:
            rows: [patches, ...], ordered by view.
            patch_counts: The number of patches in each of the sampler's views.
        """
        if all(self.view_mask):
            return rows
        views = zip(rows.split(list(patch_counts)), self.view_mask, strict=True)
        return torch.cat([view_rows for view_rows, is_selected in views if is_selected])

    def scatter_rows(self, rows: Tensor, patch_counts: Sequence[int]) -> Tensor:
        """Invert `select_rows`, with zeros for the patches of other views."""
        if all(self.view_mask):
            return rows
        views = list(zip(patch_counts, self.view_mask, strict=True))
        selected = iter(rows.split([count for count, is_selected in views if is_selected]))
        return torch.cat(
            [
                next(selected) if is_selected else rows.new_zeros(count, *rows.shape[1:])
                for count, is_selected in views
            ]
        )

    def configure_trainable_parameters(self) -> None:
        """Add any LoRA adapters, and set `requires_grad`. Call it after replacing the weights."""
        if self.lora_rank:
            add_lora_adapters(self.backbone, self.lora_rank)
        for name, parameter in self.backbone.named_parameters():
            is_trainable = not self.is_frozen and (not self.lora_rank or is_lora_key(name))
            parameter.requires_grad_(is_trainable)
        self.backbone.eval().to(memory_format=torch.channels_last)
        if isinstance(self.node_builder, nn.Module):
            self.node_builder.eval()

    def load_pretrained(self) -> None:
        """Load the backbone's initial weights, without advancing the global RNG."""
        with torch.random.fork_rng(devices=[]):
            self.backbone.load_pretrained()
        self.configure_trainable_parameters()

    def compute_fingerprint(self, *, include_lora: bool = True) -> str:
        """Identify the backbone's current weights.

        Args:
            include_lora: Whether LoRA adapters count as weights.

        Returns:
            The downloaded file's hash if training leaves the weights unchanged, or else a hash of
            the tensors.
        """
        is_unchanged = not include_lora if self.lora_rank else self.is_frozen
        if is_unchanged and self.backbone.is_downloadable and self.backbone.file_hash:
            return self.backbone.file_hash
        return self.hash_tensors(include_lora=include_lora)

    def hash_tensors(self, *, include_lora: bool) -> str:
        """Return 16 hex digits of the SHA-256 of the backbone's state dict."""
        digest = hashlib.sha256()
        for name, tensor in sorted(self.backbone.state_dict().items()):
            if not name.endswith("num_batches_tracked") and (include_lora or not is_lora_key(name)):
                digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()[:16]

    def _list_summary_segments(self) -> list[SummarySegment]:
        """Describe the summary in the order that `encode` concatenates it."""
        segments = []
        for map_index, info in enumerate(self.summarized_maps):
            if info.is_pooled:
                segments.append(SummarySegment(self.index, map_index, "pooled", info.channels))
            else:
                segments.append(SummarySegment(self.index, map_index, "mean", info.channels))
                segments.append(SummarySegment(self.index, map_index, "std", info.channels))
        if self._builder_summary_width:
            segments.append(SummarySegment(self.index, None, "custom", self._builder_summary_width))
        return segments


def split_by_branch(features: Features, branches: Sequence[Branch]) -> list[Features]:
    """Invert `concatenate_branches`."""
    nodes = features.nodes.split([branch.node_width for branch in branches], -1)
    summaries = features.summary.split([branch.summary_width for branch in branches], -1)
    return list(map(Features, nodes, summaries))


def _validate_feature_info(
    spec: ComponentSpec, feature_info: Sequence[FeatureInfo], channels: Sequence[int]
) -> None:
    location = f"model.backbone: {spec['name']}: get_feature_info()"
    declared_channels = [info.channels for info in feature_info]
    if declared_channels != list(channels):
        raise ZooError(f"{location} must match channels={list(channels)}, got {declared_channels}")
    # The summarized maps must be a prefix of the backbone's output.
    is_local = [info.is_local for info in feature_info]
    if spec["summary"] and is_local != sorted(is_local):
        raise ZooError(f"{location} must list the local maps last, got is_local={is_local}")


def _make_view_mask(selected: Sequence[str] | None, views: Sequence[str]) -> list[bool]:
    for view in selected or ():
        if view not in views:
            suggestion = format_suggestion(view, views)
            raise ZooError(f'model.backbone.views: the sampler has no view "{view}". {suggestion}')
    return [view in (selected or views) for view in views]
