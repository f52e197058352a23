"""Commands and components under CUDA's placement rules, without a GPU."""

import json
import logging
import math
import queue
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import torch
from conftest import FINE_TUNING_OVERRIDES, make_image, make_noise_tensor, make_sharp_image
from simulated_cuda import simulate_cuda
from small_recipes import make_small_recipe, make_small_training_recipe

import zoo
from zoo import registry
from zoo.components.layers.message_passing import Gcn
from zoo.components.readouts.base import compute_uniform_weights
from zoo.config.recipe import load_recipe
from zoo.features import chunking
from zoo.io import resolver
from zoo.models.branch import Branch
from zoo.models.encoder import Encoder
from zoo.plugins.identity import list_model_components
from zoo.sweeps import runner
from zoo.training.run import TrainingRun
from zoo.utils.hardware import Hardware

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="test_cuda.py has a real GPU")
CROPS = {"model.sampler": {"name": "crops", "size": 32, "count": 2}}
NO_DROPOUT = ["model.layers.dropout=0", "model.readout.dropout=0"]


def list_components(recipe):
    components = {(slot, spec["name"]) for slot, spec in list_model_components(recipe)}
    return components | {("loss", name) for name in recipe.loss}


def select_covering_recipes():
    """Return bundled recipes, and the components that none of them uses."""
    recipes = []
    covered = set()
    for name in resolver.list_installed(resolver.RECIPE):
        components = list_components(load_recipe(make_small_recipe(name)))
        if components - covered:
            recipes.append(name)
            covered |= components
    slots = set(registry.SLOTS) - {"backbone"}  # The other registered backbones are timm's.
    registered = {(slot, name) for slot in slots for name in registry.get_entries(slot)}
    return recipes, sorted(registered - covered)


RECIPES, REMAINING_COMPONENTS = select_covering_recipes()


@pytest.fixture
def gpu(monkeypatch, trained_run, empty_cache):
    monkeypatch.setattr("zoo.reports.run.render_run_report", lambda *args, **kwargs: "")
    monkeypatch.setattr(chunking, "_MAX_GPU_CHUNK_SIZE", 16)
    with simulate_cuda(monkeypatch) as mode:
        yield mode


def count_synchronizations(gpu, function):
    """Call `function`, and count its synchronizations by source line."""
    gpu.synchronizations.clear()
    function()
    return Counter(gpu.synchronizations)


def create_trainer(recipe):
    return TrainingRun.from_recipe(recipe, Hardware.select("cuda", "fp32")).create_trainer()


def compute_first_batch_gradients(recipe):
    """Return the loss terms of the first batch, and the gradients by parameter name."""
    task = create_trainer(recipe).task
    terms = task.compute_gradients(next(task.iterate_epoch(0)))
    parameters = task.model.named_parameters()
    return terms, {name: tensor.grad for name, tensor in parameters if tensor.grad is not None}


def check_recipe(gpu, recipe):
    run = TrainingRun.from_recipe(recipe, Hardware.select("auto", "fp32"))
    trainer = run.create_trainer()
    task = trainer.task
    if trainer.state.has_trainable_parameters:
        trainer.run_step(next(task.iterate_epoch(0)))  # The first step measures chunk sizes.
        counts = count_synchronizations(
            gpu, lambda: list(map(trainer.run_step, task.iterate_epoch(0)))
        )
        assert counts.total() <= task.steps_per_epoch, counts
    assert math.isfinite(run.setup.count_gmacs(run.data.datasets[0].samples[0].path))
    with torch.no_grad():
        assert task.model.eval()([make_noise_tensor(70, 64), make_noise_tensor(140, 90)]).is_cuda


@pytest.mark.parametrize("name", RECIPES)
def test_recipe_synchronizes_at_most_once_per_step(name, writable_label_table, gpu):
    check_recipe(gpu, load_recipe(make_small_training_recipe(name, writable_label_table)))


@pytest.mark.parametrize(("slot", "name"), REMAINING_COMPONENTS)
def test_component_synchronizes_at_most_once_per_step(slot, name, writable_label_table, gpu):
    recipe = make_small_training_recipe("quickstart", writable_label_table)
    overrides = {"loss.mse": 1, f"loss.{name}": 1} if slot == "loss" else {f"model.{slot}": name}
    if slot == "layers":
        overrides |= CROPS | {"model.nodes": "tokens"}
    check_recipe(gpu, load_recipe(recipe, overrides))


def test_every_command_runs_on_gpu(tiny_recipe, label_table, gpu, invoke_cli):
    image_path = next(label_table.parent.glob("*.png"))
    metrics = json.loads(invoke_cli("train", tiny_recipe, "--out=run", "--format=json").stdout)
    assert (metrics["device"], metrics["message_passing"]) == ("cuda", ["torch"])
    invoke_cli("train", tiny_recipe, "train.epochs=3", "--out=run", "--resume")
    fine_tuning = ["init=run", "train.epochs=1", "train.replay_fraction=0.5"]
    invoke_cli("train", tiny_recipe, *FINE_TUNING_OVERRIDES, *fine_tuning)
    invoke_cli("eval", "run")
    invoke_cli("score", label_table.parent, "--checkpoint=run", "--out=a.csv", "--precision=bf16")
    invoke_cli("explain", image_path, "--checkpoint=run", "--out=a.png")
    invoke_cli("compare", tiny_recipe, "run", "--seeds=1", "--out=compared")
    Path("photos").mkdir()
    for seed in range(4):
        make_sharp_image(seed).save(f"photos/{seed}.png")
    assert zoo.audit("run", "photos/0.png").image_count == 1
    invoke_cli("pretrain", "detail", "photos=photos", "steps=2", "batch_size=4", "crops=8")


@pytest.mark.parametrize("name", ["dbcnn", "graphiqa", "contrique", "arniqa"])
def test_pretraining_task_runs_on_gpu(name, gpu):
    Path("photos").mkdir()
    for seed in range(4):
        make_image(160, 130, seed).save(f"photos/{seed}.png")
    overrides = ["photos=photos", "steps=2", "batch_size=12", "size=32", "short_side=96"]
    overrides += ["backbone=test_resnet", "backbone.pretrained=false"]
    if name == "graphiqa":
        overrides.append("graph_size=2")
    assert zoo.pretrain(name, overrides).metrics["device"] == "cuda"


@pytest.mark.parametrize("checkpoint", ["trained_run", "detail_checkpoint"])
def test_scores_match_cpu_with_one_synchronization_per_batch(
    checkpoint, request, detail_checkpoint, label_table, gpu
):
    paths = sorted(label_table.parent.glob("*.png"))[:40]
    scorer = zoo.load(request.getfixturevalue(checkpoint), device="cpu")
    expected = scorer.score(paths)
    assert scorer.to("cuda:1") is scorer and scorer.hardware.device.index == 1
    actual = []
    counts = count_synchronizations(gpu, lambda: actual.extend(scorer.score(paths)))
    assert counts.total() == 2, counts
    assert actual == pytest.approx(expected, abs=0.01)
    image = make_noise_tensor(200, 150)
    assert scorer.score(image.to("cuda:1")) == pytest.approx(scorer.score(image), abs=0.01)
    scorer.loss((image[None] / 255).to("cuda:1").requires_grad_()).backward()
    assert scorer.explain(paths[0]).score == pytest.approx(expected[0], abs=0.01)


def test_edited_model_moves_between_devices(trained_run, gpu):
    scorer = zoo.load(trained_run, device="cpu")
    image = make_noise_tensor(96, 64)
    original = scorer.score(image)
    model = scorer.model
    model.calibration[1] += 5
    expected = scorer.score(image)
    assert expected > original + 1
    assert scorer.to("cuda:1").model is model and model.device == torch.device("cuda:1")
    assert scorer.score(image) == pytest.approx(expected, abs=0.01)
    model.to("cuda:2")
    assert scorer.score(image) == pytest.approx(expected, abs=0.01)
    assert scorer.hardware.device == torch.device("cuda:2")


def test_cache_population_synchronizes_once_per_batch(tiny_recipe, gpu):
    run = TrainingRun.from_recipe(load_recipe(tiny_recipe), Hardware.select())
    counts = count_synchronizations(gpu, lambda: run.features)
    assert sum(count for line, count in counts.items() if "features/" in line) == 2, counts
    busiest_line, count = counts.most_common(1)[0]
    assert count < 60 or "model_setup.py" in busiest_line  # That file moves the weights.


def test_crops_are_prefetched_once_and_batched_across_images(tiny_recipe, gpu, monkeypatch):
    overrides = CROPS | {"model.backbone.frozen": False, "model.layers": [], "train.epochs": 1}
    run = TrainingRun.from_recipe(load_recipe(tiny_recipe, overrides), Hardware.select())
    trainer = run.create_trainer()
    trainer.run_step(next(trainer.task.iterate_epoch(0)))
    events = []
    encode = Branch.encode
    submit = run.features.loader.submit

    def record_encode(branch, pixels):
        events.append(len(pixels))
        return encode(branch, pixels)

    def record_submit(request):
        events.append("decode")
        return submit(request)

    monkeypatch.setattr(Branch, "encode", record_encode)
    monkeypatch.setattr(run.features.loader, "submit", record_submit)
    monkeypatch.setattr(trainer, "run_validation", lambda: None)
    trainer.state.step = 0
    trainer.fit()
    first, second, *others = (len(batch.requests) for batch in trainer.task.iterate_epoch(0))
    assert events[: first + second + 2] == ["decode"] * (first + second) + [first, first]
    assert events.count("decode") == first + second + sum(others)


def test_grid_is_cropped_on_gpu(trained_run, gpu, monkeypatch):
    scorer = zoo.load(trained_run)
    is_cuda = []
    sample = Encoder.sample

    def record_sample(encoder, image, *args):
        is_cuda.append(image.is_cuda)
        return sample(encoder, image, *args)

    monkeypatch.setattr(Encoder, "sample", record_sample)
    scorer.score([make_image(64, 64), make_noise_tensor(900, 900).cuda()])
    assert is_cuda == [True] * 4


def test_dgl_on_cpu_backend_matches_torch_backend_in_gradients(tiny_recipe, gpu, monkeypatch):
    recipe = load_recipe(tiny_recipe, [*NO_DROPOUT, "model.layers.norm=layer"])
    images = [make_noise_tensor(96, 64, seed) for seed in range(3)]

    def compute_scores(expected_backend):
        model = zoo.build(recipe).cuda().eval()
        assert model.head.get_backends(model.device) == {"Gcn": expected_backend}
        return model(images).detach()

    expected = (compute_scores("torch"), *compute_first_batch_gradients(recipe))
    monkeypatch.setattr(Gcn, "forward_torch", None)
    actual = (compute_scores("dgl-on-cpu"), *compute_first_batch_gradients(recipe))
    assert any(".layer." in name and grad.abs().max() > 1e-3 for name, grad in actual[2].items())
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-5)


def test_layer_without_forward_torch_trains_in_dgl_on_cpu(tiny_recipe, gpu, monkeypatch):
    # Adam turns a gradient of 0, plus or minus rounding, into a full step in either direction. So
    # no parameter may have a true gradient of 0. A bias has one before batch norm, and in the
    # readout under a shift-invariant loss such as `correlation` or `rank`.
    overrides = [*NO_DROPOUT, "train.epochs=1", "model.layers.norm=layer", "loss=mse"]
    expected = zoo.train(tiny_recipe, overrides).metrics
    monkeypatch.setattr(Gcn, "forward_torch", None)
    actual = zoo.train(tiny_recipe, overrides).metrics
    assert expected["message_passing"] == ["torch"]
    assert actual["message_passing"] == ["dgl-on-cpu"]
    assert actual["validation"] == pytest.approx(expected["validation"], abs=1e-3)


def test_simulation_detects_placement_faults(tiny_recipe, gpu, monkeypatch):
    recipe = load_recipe(tiny_recipe, ["model.readout=mean"])
    check_recipe(gpu, recipe)
    faults = {
        RuntimeError: lambda valid: torch.ones(valid.shape) * compute_uniform_weights(valid),
        TypeError: lambda valid: torch.from_numpy(compute_uniform_weights(valid).numpy()),
        AssertionError: lambda valid: (
            compute_uniform_weights(valid) * float(valid.max()) * float(valid.max())
        ),
    }
    for error_type, fault in faults.items():
        monkeypatch.setattr("zoo.components.readouts.pooling.compute_uniform_weights", fault)
        with pytest.raises(error_type):
            check_recipe(gpu, recipe)


def test_chunk_size_follows_backbone_memory(gpu, monkeypatch):
    monkeypatch.setattr(chunking, "_MAX_GPU_CHUNK_SIZE", 1000)
    hardware = Hardware.select("cuda", "fp32")

    def get_chunk_size(name):
        backbone = {"name": name, "pretrained": False}
        model = zoo.build("uhd-gcn", {"model.backbone": backbone, "model.sampler.size": 224})
        branch = model.cuda().encoder.branches[0]
        return chunking.Chunker(branch, (224, 224), hardware, with_gradients=True).chunk_size

    # They save about 428 and 1,155 values per pixel, within a budget of 6 GiB.
    assert 55 < get_chunk_size("resnet50") <= 75
    assert 15 < get_chunk_size("vit_small_patch8_224") <= 28


def test_chunk_size_is_halved_on_out_of_memory(tiny_recipe, gpu, monkeypatch):
    recipe = load_recipe(tiny_recipe, [*FINE_TUNING_OVERRIDES, *NO_DROPOUT])
    encode = Branch.encode

    def compute_encoder_gradient():
        _, gradients = compute_first_batch_gradients(recipe)
        return torch.cat(
            [grad.flatten() for name, grad in gradients.items() if name.startswith("encoder.")]
        )

    def encode_with_little_memory(branch, pixels):
        if len(pixels) > 5:
            raise torch.OutOfMemoryError
        return encode(branch, pixels)

    expected = compute_encoder_gradient()
    monkeypatch.setattr(Branch, "encode", encode_with_little_memory)
    assert (compute_encoder_gradient() - expected).norm() < 1e-3 * expected.norm()


def test_gpu_without_kernels_falls_back_to_cpu(trained_run, label_table, gpu, invoke_cli):
    gpu.capability = (6, 1)
    arguments = (
        "score",
        next(label_table.parent.glob("*.png")),
        "--checkpoint",
        trained_run.directory,
    )
    assert "Using the CPU: torch" in invoke_cli(*arguments).stderr
    message = invoke_cli(*arguments, "--device=cuda", status=2).stderr
    assert "no kernels for the simulated GPU (sm_61)" in message
    for capability in ((7, 5), (8, 9), (12, 0)):
        gpu.capability = capability
        assert Hardware.select().is_cuda


def test_ranks_use_consecutive_gpus(tiny_recipe, gpu, monkeypatch, invoke_cli):
    commands = []

    def record_command(command, **_):
        commands.append(command)
        return subprocess.CompletedProcess([], 1)

    monkeypatch.setattr("zoo.training.launch.subprocess.run", record_command)
    arguments = ("train", tiny_recipe, "train.devices=2")
    invoke_cli(*arguments, "--device=cuda:2", status=2)
    assert "--device=cuda:2" in commands[0]
    assert "sees 4 GPUs" in invoke_cli(*arguments, "--device=cuda:3", status=2).stderr
    assert [device.index for device in Hardware.select("cuda:2").assign_devices(2)] == [2, 3]

    for name, value in {"RANK": 1, "LOCAL_RANK": 1, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr("zoo.utils.hardware.get_cpu_count", lambda: 16)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    hardware = Hardware.select("cuda:2")
    assert hardware.device.index == hardware.select_training_precision().device.index == 3
    assert hardware.thread_count == 8


def test_sweep_worker_sets_its_current_device(gpu, monkeypatch):
    monkeypatch.setattr(runner.signal, "signal", lambda *args: None)
    monkeypatch.setattr(runner, "_process_executor", None)
    devices = queue.Queue()
    devices.put(torch.device("cuda:3"))
    log_level = logging.getLogger("zoo").level
    runner._initialize_worker(devices, "auto", torch.get_num_threads(), [], log_level)
    assert gpu.current_index == 3
