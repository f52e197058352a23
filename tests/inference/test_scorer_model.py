"""A scorer has one model: an edit to `scorer.model` reaches every method."""

import copy
import gc
import pickle

import pytest
import torch
from conftest import make_noise_tensor, make_sharp_image
from torch import nn

import zoo
from zoo.checkpoints.file import Checkpoint
from zoo.inference.scorer import Scorer
from zoo.models.inputs import validate_image
from zoo.models.network import QualityModel

IMAGE = validate_image(make_sharp_image(0).crop((0, 0, 300, 200))) / 255


def shift_output(module, inputs, output):
    return output + 1


def darken_input(module, inputs):
    return ([image / 4 for image in inputs[0]],)


def darken_patches(module, inputs):
    (patches,) = inputs
    return (type(patches)(patches.pixels / 4, patches.boxes, patches.counts),)


def get_detail_output(model):
    """Return the last layer of the backbone that measures distortions."""
    return model.encoder.backbones[0].output


def load_edited_state(model):
    state = model.state_dict()
    key = "encoder.backbones.0.convolutions.1.running_var"
    model.load_state_dict(state | {key: 9 * state[key]})


def replace_head(model):
    model.head = copy.deepcopy(model.head)
    model.head.readout.line.bias.add_(0.5)


def replace_layer(model):
    model.encoder.backbones[0].hidden[1] = nn.Tanh()


def replace_backbone(model):
    model.encoder.backbones[0] = copy.deepcopy(model.encoder.backbones[0])
    get_detail_output(model).bias.add_(1)


def replace_backbone_list(model):
    model.encoder.backbones = copy.deepcopy(model.encoder.backbones)
    get_detail_output(model).bias.add_(1)


def replace_encoder(model):
    model.encoder = copy.deepcopy(model.encoder)
    get_detail_output(model).bias.add_(1)


EDITS = {
    "calibration": lambda model: model.calibration[1].add_(5),
    "head in place": lambda model: model.head.readout.line.bias.add_(0.5),
    "backbone through data": lambda model: get_detail_output(model).bias.data.add_(1),
    "load_state_dict": load_edited_state,
    "replaced head": replace_head,
    "replaced layer": replace_layer,
    "replaced backbone": replace_backbone,
    "replaced backbone list": replace_backbone_list,
    "replaced encoder": replace_encoder,
    "hook on head": lambda model: model.head.readout.line.register_forward_hook(shift_output),
    "hook on batch norm": lambda model: (
        model.encoder.backbones[0].convolutions[1].register_forward_hook(shift_output)
    ),
    "hook on encoder": lambda model: model.encoder.register_forward_pre_hook(darken_patches),
    "hook on model": lambda model: model.register_forward_hook(shift_output),
    "pre-hook on model": lambda model: model.register_forward_pre_hook(darken_input),
}


@pytest.fixture
def scorer(detail_checkpoint):
    return zoo.load(detail_checkpoint, device="cpu", precision="fp32")


def compute_scores(scorer):
    """Return the score of `IMAGE` from each of the scorer's methods."""
    scale = scorer.scale
    return [
        scorer.score(IMAGE),
        scorer.details(IMAGE)["score"],
        *scorer.stream([IMAGE]),
        scorer.explain(IMAGE).score,
        scorer(IMAGE).item(),
        scale.high - scorer.loss(IMAGE[None]).item() * (scale.high - scale.low),
    ]


@pytest.mark.parametrize("name", EDITS)
def test_edit_reaches_every_method_and_survives_copying(scorer, name):
    original = scorer.score(IMAGE)
    model = scorer.model
    assert scorer.score(IMAGE) == pytest.approx(original, abs=0.01)
    EDITS[name](model)  # After scoring, and through a reference from before it.
    expected = model(IMAGE[None]).item()
    assert abs(expected - original) > 0.1
    assert compute_scores(scorer) == pytest.approx([expected] * 6, abs=0.01)
    for other in (scorer.to("cpu"), copy.deepcopy(scorer), pickle.loads(pickle.dumps(scorer))):
        assert other.score(IMAGE) == pytest.approx(expected, abs=0.01)
    assert scorer.model is model


@pytest.mark.parametrize("name", ["backbone through data", "pre-hook on model"])
def test_edit_reaches_the_details(scorer, detail_scorer, name):
    EDITS[name](scorer.model)
    original = detail_scorer.details(IMAGE)["details"]
    edited = scorer.details(IMAGE)["details"]
    assert edited != pytest.approx(original, rel=0.1, abs=0.2)
    assert (edited["width_px"], edited["height_px"]) == (300, 200)


def test_hooked_model_streams_errors(scorer):
    EDITS["hook on model"](scorer.model)
    error, score = scorer.stream([b"not an image", IMAGE])
    assert isinstance(error, zoo.ImageError) and score == scorer.score(IMAGE)


def test_assigned_model_is_used(scorer, detail_checkpoint):
    original = scorer.score(IMAGE)
    model = Checkpoint.read(detail_checkpoint).load_model()
    EDITS["calibration"](model)
    scorer.model = model
    assert scorer.score(IMAGE) == pytest.approx(model(IMAGE[None]).item(), abs=0.01)
    assert scorer.score(IMAGE) > original + 1


def test_deep_copy_has_its_own_model(scorer):
    model = scorer.model
    expected = scorer.score(IMAGE)
    other = copy.deepcopy(scorer)
    EDITS["backbone through data"](model)
    assert other.score(IMAGE) == expected != scorer.score(IMAGE)


def test_model_is_plain_and_differentiable(trained_run):
    scorer = zoo.load(trained_run, device="cpu", precision="bf16")
    scorer.score(IMAGE)
    model = scorer.model
    scorer.score(IMAGE)
    assert type(model) is QualityModel
    torch.testing.assert_close(model.state_dict(), scorer.checkpoint.weights, rtol=0, atol=0)
    model.requires_grad_()(IMAGE[None]).sum().backward()
    assert next(model.encoder.parameters()).grad.any()


def test_scoring_does_not_depend_on_or_change_training_mode(trained_run):
    scorer = zoo.load(trained_run, device="cpu")
    image = make_noise_tensor(96, 64)
    expected = scorer.score(image)
    model = scorer.model.train()
    assert scorer.score(image) == pytest.approx(expected, abs=0.01)
    assert scorer.explain(image).score == scorer.score(image)
    assert all(module.training for module in model.head.modules())
    torch.testing.assert_close(model.state_dict(), scorer.checkpoint.weights, rtol=0, atol=0)


def test_plain_model_keeps_the_stem_in_fp32_under_bf16(scorer):
    dtypes = set()
    stem = scorer.to("cpu", "bf16").model.encoder.backbones[0].convolutions[0]
    stem.register_forward_hook(lambda module, inputs, output: dtypes.add(output.dtype))
    scorer.score(IMAGE)
    assert dtypes == {torch.float32}


def test_untouched_scorer_holds_one_optimized_model(trained_run):
    def list_models():
        gc.collect()
        return [value for value in gc.get_objects() if type(value) is QualityModel]

    earlier_models = list_models()
    scorer = zoo.load(trained_run, device="cpu")
    scorer.score(IMAGE)
    scorer.explain(IMAGE)
    assert len(pickle.dumps(scorer)) < 1000
    (model,) = (model for model in list_models() if model not in earlier_models)
    assert isinstance(model.encoder.backbones[0].network.layer1[0].bn1, nn.Identity)  # folded
    del model
    plain_model = scorer.model  # It replaces the optimized one.
    assert [model for model in list_models() if model not in earlier_models] == [plain_model]


def test_calling_and_loss_leave_scoring_optimized(scorer, monkeypatch):
    expected = scorer.score(IMAGE)
    scorer.loss(IMAGE[None])
    monkeypatch.delattr(Scorer, "model")
    assert scorer.score(IMAGE) == scorer.to("cpu").score(IMAGE) == expected
