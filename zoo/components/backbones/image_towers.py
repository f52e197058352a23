"""Reading of safetensors files for timm, including the image towers of vision-language models."""

from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

_OPEN_CLIP_PREFIX = "visual."
_SIGLIP_PREFIX = "vision_model."  # Google publishes SigLIP with the keys of `transformers`.
_SIGLIP_TO_TIMM = {
    "embeddings.patch_embedding": "patch_embed.proj",
    "encoder.layers": "blocks",
    "layer_norm": "norm",
    "self_attn.out_proj": "attn.proj",
    "post_layernorm": "norm",
    "head.probe": "attn_pool.latent",
    "head.attention.out_proj": "attn_pool.proj",
    "head.layernorm": "attn_pool.norm",
    "head.mlp": "attn_pool.mlp",
}


def read_image_tower(path: Path) -> dict[str, Tensor]:
    """Read a state dict that timm can load.

    Args:
        path: A safetensors file.

    Returns:
        The image tower's tensors if the file holds a vision-language model, else all tensors.
    """
    with safe_open(path, "pt") as reader:
        keys = list(reader.keys())
    tower_keys = [key for key in keys if key.startswith((_OPEN_CLIP_PREFIX, _SIGLIP_PREFIX))]
    tensors = {key: _read_tensor(path, key) for key in tower_keys or keys}
    if f"{_SIGLIP_PREFIX}head.probe" in tensors:
        return _convert_siglip_state(tensors)
    return tensors


def _read_tensor(path: Path, key: str) -> Tensor:
    """Copy one tensor. The file is reopened each time, since mapped pages count until it closes."""
    with safe_open(path, "pt") as reader:
        mapped = reader.get_tensor(key)
    # NumPy copies it: torch's thread pool would stall behind the thread that hashes the file.
    content = mapped.flatten().view(torch.uint8).numpy().copy()
    return torch.from_numpy(content).view(mapped.dtype).view(mapped.shape)


def _convert_siglip_state(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename the keys, and regroup the attention projections as timm stores them."""
    state = {}
    for key, tensor in tensors.items():
        key = key.removeprefix(_SIGLIP_PREFIX)
        for siglip_name, timm_name in _SIGLIP_TO_TIMM.items():
            key = key.replace(siglip_name, timm_name)
        state[key] = tensor
    state["pos_embed"] = state.pop("embeddings.position_embedding.weight")[None]
    for key in [key for key in state if "self_attn.q_proj" in key]:
        projections = [state.pop(key.replace("q_proj", f"{role}_proj")) for role in "qkv"]
        state[key.replace("self_attn.q_proj", "attn.qkv")] = torch.cat(projections)
    for suffix in ("weight", "bias"):
        query, *key_and_value = state.pop(f"head.attention.in_proj_{suffix}").chunk(3)
        state[f"attn_pool.q.{suffix}"] = query
        state[f"attn_pool.kv.{suffix}"] = torch.cat(key_and_value)
    return state
