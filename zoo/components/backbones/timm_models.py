"""The backbone that wraps any timm model."""

import functools
import inspect
import logging
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import timm
import torch
from pydantic import Field
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn import functional

from zoo import registry
from zoo.components.backbones.base import (
    BACKBONE_WEIGHTS_FORMAT,
    MAX_BACKBONE_PARAMETERS,
    Backbone,
)
from zoo.components.backbones.empty_weights import allocate_parameters, init_empty_weights
from zoo.components.backbones.image_towers import read_image_tower
from zoo.components.structures import FeatureInfo
from zoo.errors import DownloadError, ZooError
from zoo.io.downloads import download_hub_file
from zoo.io.hashing import compute_sha256

_HUB_FILENAMES = ("model.safetensors", "open_clip_model.safetensors")

# timm warns about the classifier's weights, which a backbone never uses.
logging.getLogger("timm.models._builder").addFilter(
    lambda record: not record.getMessage().startswith("Unexpected keys")
)


@dataclass(frozen=True)
class TimmModelInfo:
    """The properties of a timm architecture.

    Attributes:
        pretrained_config: timm's `pretrained_cfg`.
        stage_count: The number of feature stages, or of blocks in a ViT.
        takes_image_size: Whether the model is built for one input size.
        pooled_width: The width of the pooled output, or None if timm cannot return it together
            with the feature maps.
        has_class_token: Whether the model is a ViT with a class token.
        is_plain_vit: Whether the model is timm's `VisionTransformer`, and not a subclass.
    """

    pretrained_config: dict[str, Any]
    stage_count: int
    takes_image_size: bool
    pooled_width: int | None
    has_class_token: bool
    is_plain_vit: bool


class _SharedParameter(nn.Parameter):
    """A parameter that `deepcopy` shares: timm deep-copies the config that holds the weights."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


class TimmBackbone(Backbone):
    """Any timm model. `stages` indexes its feature stages, or the blocks of a ViT.

    `size` resizes each patch first. `pooled` appends the model's pooled output as a 1x1 map.
    `subject` appends the class token's attention in a ViT's last block, which locates the subject.
    `local` appends the last stage again, to stay with the nodes when the others form a summary.
    `weights` is a safetensors file to load instead of the download.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        name: str,
        shape: tuple[int, int],
        *,
        stages: Annotated[tuple[int, ...], Field(min_length=1)] | Literal["all"] = (-1,),
        size: Annotated[int, Field(ge=16, le=4096)] | None = None,
        pooled: bool = False,
        subject: bool = False,
        local: bool = False,
        pretrained: bool = True,
        weights: str | None = None,
    ) -> None:
        super().__init__()
        entry = registry.get_entries("backbone").get(name)
        self.pinned_download = entry.download if entry else {}
        self.is_pinned = bool(self.pinned_download)
        self.model_name = self.pinned_download.get("model", name)
        self.weights_file = Path(weights) if weights else None
        self.is_downloadable = pretrained and not weights
        self.input_size = size
        self.has_pooled_map = pooled
        self.has_subject_map = subject
        self.has_local_map = local
        self.model_info = _inspect_model(self.model_name)
        self._validate_options()
        self.stages = _resolve_stages(stages, self.model_info.stage_count)

        config = self.model_info.pretrained_config
        self.model_kwargs: dict[str, Any] = (
            {"num_classes": 0} if pooled else {"features_only": True, "out_indices": self.stages}
        )
        if self.model_info.takes_image_size:
            input_shape = (size, size) if size else shape
            self.model_kwargs["img_size"] = input_shape
            self.has_resampled_weights = tuple(input_shape) != tuple(config["input_size"][1:])
        is_loaded_later = pretrained or bool(weights)
        if is_loaded_later and self.model_info.is_plain_vit:
            self.model_kwargs["weight_init"] = "skip"  # It is slow even on the meta device.
        with init_empty_weights() if is_loaded_later else nullcontext():
            self.network: Any = timm.create_model(self.model_name, **self.model_kwargs)
        allocate_parameters(self.network)

        self.channels = [info.channels for info in self.get_feature_info()]
        reduction = self.network.feature_info[self.stages[-1]]["reduction"]
        self.stride = reduction * min(shape) // (size or min(shape))
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(config[key]).view(1, 3, 1, 1), persistent=False)

    def get_feature_info(self) -> list[FeatureInfo]:
        """Describe the selected stages, then the pooled, subject and local maps, if enabled."""
        stage_channels = [self.network.feature_info[stage]["num_chs"] for stage in self.stages]
        feature_info = [FeatureInfo(channel_count) for channel_count in stage_channels]
        if self.has_pooled_map:
            feature_info.append(FeatureInfo(self.model_info.pooled_width or 0, is_pooled=True))
        if self.has_subject_map:
            feature_info.append(FeatureInfo(1, is_local=True))
        if self.has_local_map:
            feature_info.append(FeatureInfo(stage_channels[-1], is_local=True))
        return feature_info

    def load_pretrained(self) -> None:
        """Load the download or the `weights` file, if either is configured."""
        if self.is_downloadable:
            self._load_download()
        elif self.weights_file:
            path = self.weights_file
            if path.suffix != ".safetensors":  # timm would unpickle any other file.
                raise ZooError(f"model.backbone.weights: {path} is not a .safetensors file")
            if BACKBONE_WEIGHTS_FORMAT.matches_file(path):
                self.load_weights(path)
            else:
                self._load_timm_weights(path)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Return the maps that `get_feature_info` describes."""
        if self.input_size and pixels.shape[2:] != (self.input_size, self.input_size):
            pixels = functional.interpolate(pixels, self.input_size, mode="bicubic", antialias=True)
        maps = self._run_network((pixels - self.mean) / self.std)
        return [*maps, maps[len(self.stages) - 1]] if self.has_local_map else maps

    def _validate_options(self) -> None:
        info = self.model_info
        if self.is_downloadable and not info.pretrained_config.get("hf_hub_id"):
            raise ValueError(
                "timm has no weights for this model; set weights=FILE or pretrained=false"
            )
        if self.has_pooled_map and not info.pooled_width:
            raise ValueError(
                "pooled=true is not supported: timm cannot return this model's pooled output "
                "together with its feature maps"
            )
        if self.has_subject_map and not (info.has_class_token and self.has_pooled_map):
            raise ValueError("subject=true requires a ViT with a class token, and pooled=true")

    def _run_network(self, normalized: Tensor) -> list[Tensor]:
        network = self.network
        if not self.has_pooled_map:
            is_nhwc = getattr(network, "output_fmt", None) == "NHWC"
            return [
                stage.permute(0, 3, 1, 2) if is_nhwc else stage for stage in network(normalized)
            ]
        if not self.has_subject_map:
            final, maps = network.forward_intermediates(normalized, indices=self.stages)
            return [*maps, network.forward_head(final, pre_logits=True)[..., None, None]]
        final, block_outputs = network.forward_intermediates(normalized, return_prefix_tokens=True)
        pooled = network.forward_head(final, pre_logits=True)[..., None, None]
        maps = [block_outputs[stage][0] for stage in self.stages]
        return [*maps, pooled, self._compute_class_attention(*block_outputs[-2])]

    def _compute_class_attention(self, token_map: Tensor, prefix_tokens: Tensor) -> Tensor:
        """Compute the class token's attention from the last block's input, scaled to mean 1."""
        block = self.network.blocks[-1]
        tokens = torch.cat([prefix_tokens[:, :1], token_map.flatten(2).transpose(1, 2)], 1)
        qkv = block.attn.qkv(block.norm1(tokens)).unflatten(2, (3, block.attn.num_heads, -1))
        query = block.attn.q_norm(qkv[:, :1, 0])
        keys = block.attn.k_norm(qkv[:, 1:, 1])
        attention = ((query.float() * keys.float()).sum(-1) * block.attn.scale).softmax(1).mean(2)
        return (attention * attention.shape[1]).view(-1, 1, *token_map.shape[2:])

    def _load_download(self) -> None:
        path = self._download_weights()
        status = path.stat()
        with ThreadPoolExecutor(1) as executor:  # Hashing takes as long as loading.
            digest = executor.submit(_get_cached_hash, path, status.st_ctime_ns, status.st_mtime_ns)
            self._load_timm_weights(path)
        self.file_hash = digest.result()
        # The Hub's cache names a file's directory after its revision.
        is_revision = re.fullmatch("[0-9a-f]{40}", path.parent.name)
        self.revision = path.parent.name if is_revision else None
        if self.pinned_download.get("sha256", self.file_hash) != self.file_hash:
            raise ZooError(
                f"{path} is not the published file of {self.model_name}: its SHA-256 differs from "
                "the registry's. Delete it."
            )

    def _download_weights(self) -> Path:
        pinned = self.pinned_download
        source = pinned.get("repository") or self.model_info.pretrained_config["hf_hub_id"]
        repository, _, branch = source.partition("@")
        revision = pinned.get("revision") or self.revision or branch or None
        filenames = [pinned["file"]] if pinned else _HUB_FILENAMES
        try:
            return download_hub_file(repository, *filenames, revision=revision)
        except DownloadError as error:
            hint = "To train without a network, set model.backbone.weights=FILE."
            raise DownloadError(f"{error}\n{hint}") from error

    def _load_timm_weights(self, path: Path) -> None:
        """Rebuild the network through timm, which converts keys and resamples embeddings."""
        try:
            state = {
                key: _SharedParameter(tensor, requires_grad=False)
                for key, tensor in read_image_tower(path).items()
            }
            with init_empty_weights():
                network = timm.create_model(
                    self.model_name,
                    pretrained=True,
                    pretrained_cfg_overlay={"state_dict": state, "custom_load": False},
                    **self.model_kwargs,
                )
            for name, parameter in network.named_parameters():
                if parameter.is_meta:  # timm loads some models despite missing tensors.
                    raise KeyError(name)
        except (OSError, RuntimeError, KeyError, SafetensorError) as error:
            reason = str(error).splitlines()[0]
            raise ZooError(
                f"{path} does not hold weights for {self.model_name}: {reason}"
            ) from error
        for module in network.modules():  # Release the tensors that conversion has replaced.
            getattr(module, "pretrained_cfg", {}).pop("state_dict", None)
        self.network = network


@functools.cache
def _get_cached_hash(path: Path, *timestamps: int) -> str:
    """Return the SHA-256 of `path`. `timestamps` only invalidate the cache."""
    return compute_sha256(path)


@functools.cache
def _inspect_model(model_name: str) -> TimmModelInfo:
    """Build the complete model on the meta device, and read its properties."""
    with torch.device("meta"):
        model = timm.create_model(model_name)
    if not hasattr(model, "feature_info"):
        raise ValueError("timm provides no feature maps for this model")
    # The limit applies to the complete model, since timm builds that before it drops stages.
    parameter_count = sum(parameter.numel() for parameter in model.parameters())
    if parameter_count > MAX_BACKBONE_PARAMETERS:
        raise ValueError(
            f"{parameter_count // 10**6:,} M parameters is over the limit of "
            f"{MAX_BACKBONE_PARAMETERS // 10**6:,} M parameters"
        )
    timm_classes = [cls for cls in type(model).__mro__ if cls.__module__.startswith("timm.")]
    is_vit = isinstance(model, timm.models.VisionTransformer)
    return TimmModelInfo(
        pretrained_config=model.pretrained_cfg,
        stage_count=len(model.feature_info),
        takes_image_size=any(
            "img_size" in inspect.signature(cls).parameters for cls in timm_classes
        ),
        pooled_width=model.head_hidden_size if hasattr(model, "forward_intermediates") else None,
        has_class_token=is_vit and model.cls_token is not None,
        is_plain_vit=type(model) is timm.models.VisionTransformer,
    )


def _resolve_stages(stages: Sequence[int] | Literal["all"], stage_count: int) -> list[int]:
    """Return the selected stages as sorted, distinct, non-negative indices."""
    if stages == "all":
        return list(range(stage_count))
    if not all(-stage_count <= stage < stage_count for stage in stages):
        raise ValueError(
            f"stages must lie in {-stage_count}..{stage_count - 1}, got {list(stages)}"
        )
    return sorted({stage % stage_count for stage in stages})
