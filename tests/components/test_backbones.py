"""Backbones: their feature maps, weight loading and LoRA fine-tuning."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import timm
import torch
from conftest import build_component, load_weights, make_noise_tensor
from safetensors.torch import save_file
from torch import nn

import zoo
from zoo.components.backbones import FeatureInfo
from zoo.components.backbones.base import BACKBONE_WEIGHTS_FORMAT
from zoo.components.backbones.empty_weights import init_empty_weights
from zoo.components.backbones.timm_models import TimmBackbone
from zoo.io.hashing import compute_sha256
from zoo.models.batch_norm_folding import fold_batch_norm
from zoo.models.lora import add_lora_adapters, is_lora_key


@pytest.mark.parametrize(
    "name", ["mobilenetv3_small_050", "test_vit", "test_convnext", "swin_tiny_patch4_window7_224"]
)
def test_loaded_weights_match_timm_and_mismatched_file_is_rejected(name):
    save_file(timm.create_model(name).state_dict(), "matching.safetensors")
    save_file({"other": torch.ones(1)}, "other.safetensors")
    backbone = TimmBackbone(name, (64, 64), weights="matching.safetensors")
    backbone.load_pretrained()
    assert not any(buffer.is_meta for buffer in backbone.buffers())
    expected = timm.create_model(
        name, True, pretrained_cfg_overlay={"file": "matching.safetensors"}, **backbone.model_kwargs
    )
    torch.testing.assert_close(backbone.network.state_dict(), expected.state_dict(), atol=0, rtol=0)
    with pytest.raises(zoo.ZooError, match="does not hold weights"):
        TimmBackbone(name, (64, 64), weights="other.safetensors").load_pretrained()


@pytest.mark.parametrize("name", ["levit_128s", "sam2_hiera_tiny", "swin_tiny_patch4_window7_224"])
def test_maps_match_declared_channels_and_stride_at_non_default_size(name):
    backbone = TimmBackbone(name, (256, 256), stages="all", pretrained=False).eval()
    with torch.no_grad():
        maps = backbone(torch.rand(2, 3, 256, 256))
    assert [stage.shape[1] for stage in maps] == backbone.channels
    assert maps[-1].shape[2:] == (256 // backbone.stride,) * 2


def test_pooled_and_subject_maps_match_model_output_and_class_attention():
    backbone = TimmBackbone(
        "test_vit", (96, 96), size=64, pooled=True, subject=True, pretrained=False
    ).eval()
    network = backbone.network
    pixels = torch.rand(2, 3, 64, 64)
    attention_maps = []
    attention_layer = network.blocks[-1].attn
    attention_layer.fused_attn = False
    attention_layer.attn_drop.register_forward_hook(
        lambda module, inputs, output: attention_maps.append(output)
    )
    _, pooled, subject = backbone(pixels)
    torch.testing.assert_close(pooled.flatten(1), network((pixels - backbone.mean) / backbone.std))
    attention = attention_maps[0][:, :, 0, 1:]
    expected = (attention / attention.mean(2, keepdim=True)).mean(1)
    torch.testing.assert_close(subject.flatten(1), expected)
    assert backbone.get_feature_info()[-1] == FeatureInfo(1, is_local=True)


def test_local_option_appends_last_stage_as_local_map():
    backbone = TimmBackbone(
        "test_vit", (64, 64), stages=(0, 2), pooled=True, local=True, pretrained=False
    )
    maps = backbone.eval()(torch.rand(2, 3, 64, 64))
    assert torch.equal(maps[1], maps[3])
    assert [stage.shape[1] for stage in maps] == backbone.channels
    assert backbone.get_feature_info() == [
        FeatureInfo(64),
        FeatureInfo(64),
        FeatureInfo(64, is_pooled=True),
        FeatureInfo(64, is_local=True),
    ]


@pytest.mark.parametrize("name", ["mobilenetv3_small_050", "test_vit", "resnet18"])
def test_lora_adapters_start_at_zero_and_merge_exactly(name):
    torch.manual_seed(0)
    backbone = TimmBackbone(name, (64, 64), pretrained=False).eval()
    pixels = make_noise_tensor(64, 64)[None] / 255
    original = backbone(pixels)
    add_lora_adapters(backbone, 2)
    torch.testing.assert_close(backbone(pixels), original)
    for key, parameter in backbone.named_parameters():
        if key.endswith(".up"):
            parameter.data.normal_(std=0.1)
    merged = fold_batch_norm(backbone, pixels)
    adapted = backbone(pixels)
    assert not any(map(is_lora_key, merged.state_dict()))
    assert (adapted[0] - original[0]).norm() > 0.01 * original[0].norm()
    assert (merged(pixels)[0] - adapted[0]).norm() < 1e-4 * adapted[0].norm()


def test_lora_run_stores_only_adapter_weights(tiny_recipe, label_table, mock_hub_file, monkeypatch):
    monkeypatch.setattr(
        "zoo.training.fine_tuning.FineTuningComparison._restore_initial_weights", lambda self: None
    )
    save_file(timm.create_model("test_vit").state_dict(), mock_hub_file)
    overrides = ["model.backbone={name: test_vit.r160_in1k, pretrained: true, stages: [1]}"]
    overrides += [f"init={zoo.train(tiny_recipe, overrides).directory}"]
    overrides += ["model.backbone.frozen=false", "model.backbone.low_rank=2"]
    run = zoo.train(tiny_recipe, overrides)
    stored = {key: tensor for key, tensor in load_weights(run).items() if "backbones" in key}
    assert all(map(is_lora_key, stored))
    assert any(tensor.any() for key, tensor in stored.items() if key.endswith(".up"))
    first_row = (run.directory / "predictions.csv").read_text().split()[1].split(",")
    score = zoo.load(run).score(label_table.parent / first_row[0])
    assert score == pytest.approx(float(first_row[3]), abs=0.01)


def test_swin_attention_masks_are_computed_before_and_after_loading(tmp_path):
    name = "swin_tiny_patch4_window7_224"
    path = tmp_path / "swin.safetensors"
    model = timm.create_model(name, img_size=64).eval()
    save_file(model.state_dict(), path)
    backbone = build_component("backbone", name, name, (64, 64), stages=[0], weights=str(path))
    expected = model.layers[0].blocks[1].attn_mask
    assert torch.equal(backbone.network.layers_0.blocks[1].attn_mask, expected)
    backbone.load_pretrained()
    assert torch.equal(backbone.network.layers_0.blocks[1].attn_mask, expected)


def test_stride_accounts_for_resized_input():
    backbone = TimmBackbone("test_vit", (128, 128), size=64, pretrained=False).eval()
    (stage,) = backbone(torch.rand(1, 3, 128, 128))
    assert stage.shape[2:] == (4, 4)
    assert backbone.stride == 32


def test_pinned_download_is_verified_by_hash(mock_hub_file):
    save_file(timm.create_model("test_resnet").state_dict(), mock_hub_file)
    backbone = TimmBackbone("test_resnet.r160_in1k", (64, 64))
    backbone.pinned_download = {"file": "model.safetensors", "sha256": "0" * 64}
    with pytest.raises(zoo.ZooError, match="is not the published file"):
        backbone.load_pretrained()
    backbone.pinned_download["sha256"] = compute_sha256(mock_hub_file)
    backbone.load_pretrained()
    assert backbone.file_hash == compute_sha256(mock_hub_file)


def test_pretraining_weights_with_wrong_shape_are_rejected():
    backbone = build_component("backbone", "scnn")
    state = backbone.state_dict() | {"convolutions.0.bias": torch.zeros(5)}
    path = Path("weights.safetensors")
    BACKBONE_WEIGHTS_FORMAT.write(path, state, {"backbone": "other", "seen": []})
    with pytest.raises(zoo.ZooError, match=r"is for other, .* convolutions\.0\.bias"):
        backbone.load_weights(path)


def test_init_empty_weights_affects_only_parameters_of_current_thread():
    with init_empty_weights(), ThreadPoolExecutor(1) as executor:
        norm = nn.BatchNorm1d(2)
        other_thread_norm = executor.submit(nn.BatchNorm1d, 2).result()
    assert norm.weight.is_meta
    assert not norm.running_mean.is_meta
    assert not other_thread_norm.weight.is_meta
    assert not nn.BatchNorm1d(2).weight.is_meta


def test_levels_backbone_matches_worked_example():
    pixels = torch.full((1, 3, 64, 64), 0.5)
    pixels[..., :32, :32] = 1  # White.
    pixels[..., :32, 32:] = torch.tensor([1.0, 0, 0]).view(3, 1, 1)  # Clipped red, of luma 0.3.
    (levels,) = build_component("backbone", "levels")(pixels)
    expected = torch.tensor([(1 + 0.3 + 0.5 + 0.5) / 4, 0.3, 1, 1, 0.25, 0.5])
    torch.testing.assert_close(levels.flatten(), expected)
