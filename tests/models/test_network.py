"""The model's forward path, checked against its equations."""

import math

import pytest
import torch
from conftest import make_noise_tensor

import zoo
from zoo.components.backbones import Backbone
from zoo.components.structures import FeatureInfo, Nodes
from zoo.config.schema import ProjectionConfig
from zoo.models.head import Projector

SMALL_GRID = {"model.sampler": {"size": 32, "columns": 3, "rows": 2}}


@torch.no_grad()
def test_score_is_the_calibrated_mean_over_the_image_and_its_mirror():
    model = zoo.build("quickstart", SMALL_GRID).eval()
    model.bounds = None
    model.calibration.copy_(torch.tensor([3.0, 7.0]))
    images = [make_noise_tensor(96, 64), make_noise_tensor(96, 64, 1) // 3]

    def compute_head_score(image):
        encoded = model.encoder(model.encoder.sampler(image))
        return model.head(model.encoder.collate([encoded], model.device)).score

    upright = torch.cat([compute_head_score(image) for image in images])
    mirrored = torch.cat([compute_head_score(image.flip(-1)) for image in images])
    assert (upright - mirrored).abs().min() > 1e-5
    torch.testing.assert_close(model(images), 3 * (upright + mirrored) / 2 + 7, rtol=0, atol=3e-6)


def test_only_augmentation_indices_from_2_are_jittered():
    encoder = zoo.build("quickstart", SMALL_GRID | {"model.sampler.jitter": True}).encoder
    image = make_noise_tensor(300, 200)
    boxes = [encoder.sample(image, index).boxes for index in range(4)]
    assert torch.equal(boxes[0], encoder.sampler(image).boxes) and torch.equal(boxes[0], boxes[1])
    assert not torch.equal(boxes[2], boxes[0]) and not torch.equal(boxes[2], boxes[3])


def test_calibration_clamps_softly_to_the_bounds():
    model = zoo.build("quickstart", SMALL_GRID)
    model.bounds = (0, 100)
    scores = model.calibrate(torch.tensor([-1e4, 0, 50, 100, 1e4]))
    knee_offset = 4 * math.log(2)
    assert scores.tolist() == pytest.approx([0, knee_offset, 50, 100 - knee_offset, 100], abs=1e-2)


@torch.no_grad()
def test_summary_is_the_mean_over_the_patches_of_the_backbones_views():
    backbone = {"name": "test_resnet", "pretrained": False, "stages": [0]}
    overrides = {
        "model.sampler": {"name": "multi_scale", "size": 32, "budget": 8, "short_sides": [32]},
        "model.backbone": [backbone, backbone | {"views": ["short_32"], "summary": True}],
        "model.readout": "joined_statistics",
    }
    encoder = zoo.build("quickstart", overrides).encoder
    patches = encoder.sample(make_noise_tensor(120, 60))
    encoded = encoder(patches)
    assert encoded.features.nodes.shape[-1] == encoder.width == encoder.branches[0].node_width

    is_selected = patches.view == encoder.sampler.views.index("short_32")
    assert 0 < is_selected.sum() < len(is_selected)
    (feature_map,) = encoder.backbones[1](patches.pixels[is_selected] / 255)
    std = (feature_map.var((2, 3), correction=0) + 1e-6).sqrt()
    expected = torch.cat([feature_map.mean((2, 3)), std], 1).mean(0, keepdim=True)
    torch.testing.assert_close(encoder.collate([encoded], torch.device("cpu")).summary, expected)


@pytest.mark.parametrize(
    ("feature_info", "message"),
    [
        ([FeatureInfo(64), FeatureInfo(5)], r"must match channels=\[64, 128\], got \[64, 5\]"),
        ([FeatureInfo(64, is_local=True), FeatureInfo(128)], "must list the local maps last"),
    ],
)
def test_inconsistent_feature_info_is_rejected(feature_info, message, reset_plugins):
    @zoo.register("backbone", "two_maps")
    class TwoMaps(Backbone):
        def __init__(self):
            super().__init__()
            self.channels = [64, 128]
            self.stride = 8

        def get_feature_info(self):
            return feature_info

    backbone = {"name": "two_maps", "summary": True}
    with pytest.raises(zoo.ZooError, match=message):
        zoo.build("quickstart", {"model.backbone": backbone, "model.readout": "joined_statistics"})


def test_projector_standardizes_each_feature_over_the_views_that_have_it():
    mask = torch.tensor([[True, False], [True, True]])
    projector = Projector(mask, ProjectionConfig(width=None, standardize=True))
    features = torch.tensor([[1.0, 0], [3, 0], [1, 10], [3, 14]])
    view = torch.tensor([0, 0, 1, 1])
    projector.fit(features, view)
    valid = torch.ones(1, 4, dtype=torch.bool)
    nodes = Nodes(features[None], torch.zeros(1, 4, 4), view[None], valid, torch.eye(1))
    assert projector(nodes).tolist() == [[-1, 0], [1, 0], [-1, -1], [1, 1]]


def test_backbones_stay_in_evaluation_mode():
    model = zoo.build("quickstart", SMALL_GRID | {"model.backbone.frozen": False}).train()
    assert model.head.training
    assert not any(module.training for module in model.encoder.modules())
