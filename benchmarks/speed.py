"""Speed against a straightforward implementation and pyiqa. Run it on an idle machine.

python benchmarks/speed.py [SECTION...] --photos DIRECTORY_OF_4K_JPEGS [--pyiqa OTHER_VENV]
"""

import argparse
import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from baselines import PYIQA_SCRIPT, create_baseline_loader, create_baseline_resnet
from common import ZOO_COMMAND, print_machine_info, report_metric, run_command, time_call
from PIL import Image

import zoo
from zoo.checkpoints.catalog import is_bf16_validated, resolve_checkpoint
from zoo.components.samplers import Patches
from zoo.components.structures import Targets
from zoo.config.recipe import load_recipe
from zoo.datasets.samples import Sample
from zoo.datasets.synthetic import write_synthetic_dataset
from zoo.distortions.patterns import make_pattern
from zoo.features.batched_encoder import BatchedEncoder
from zoo.features.patch_loader import SampledImage, SampleRequest
from zoo.features.source import FeatureSource
from zoo.io.images.formats import find_images
from zoo.io.images.loading import load_image, read_image_size
from zoo.models.complexity import count_macs
from zoo.models.encoded import Features
from zoo.training.objective import BatchPart, Objective
from zoo.training.run import TrainingRun
from zoo.utils.hardware import Hardware
from zoo.utils.logging import suppress_status
from zoo.utils.parallel import map_in_threads

UHD_IQA_TRAINING_SIZE = 4269


def build_paper_model(arguments, *overrides):
    pretrained = f"model.backbone.pretrained={not arguments.untrained}"
    model = zoo.build(arguments.recipe, [pretrained, *overrides])
    return model.to(arguments.hardware.device).eval()


def time_on_device(function, device):
    """Time one call. On CUDA, a first call loads the kernels; a CPU pass is too long to repeat."""

    def call_and_synchronize():
        function()
        if device.type == "cuda":
            torch.cuda.synchronize()

    if device.type == "cuda":
        call_and_synchronize()
    return time_call(call_and_synchronize, 1)


@torch.no_grad()
def print_pass_duration(arguments):
    """Print seconds per image. `benchmark_scoring` runs it in a new process."""
    model = build_paper_model(arguments)
    encoder = BatchedEncoder.from_optimized(model.encoder, arguments.hardware)

    def score_images():
        requests = (SampleRequest(path, [0]) for path in arguments.photos)
        for batch in encoder.encode_batches(encoder.loader.stream(requests)):
            model.predict([result.augmentations[0] for result in batch]).score.tolist()

    print(time_on_device(score_images, model.device) / len(arguments.photos))


@torch.no_grad()
def benchmark_scoring(arguments):
    hardware = arguments.hardware
    device = hardware.device
    paths = arguments.photos[:1] * (64 if hardware.is_cuda else 1)

    def measure_recipe(recipe):
        options = [f"--recipe={recipe}", f"--device={device}", f"--precision={hardware.precision}"]
        if arguments.untrained:
            options.append("--untrained")
        result = run_command(sys.executable, __file__, "one-pass", *options, "--photos", *paths)
        return float(result.output), result.gigabytes

    seconds, gigabytes = measure_recipe("uhd-gcn")
    resnet = create_baseline_resnet(device)
    loader = create_baseline_loader(paths, device)
    baseline = time_on_device(lambda: [resnet(batch.to(device)) for batch in loader], device)
    baseline /= len(paths)
    report_metric("uhd-gcn, one pass over a 4K JPEG", seconds, " s")
    report_metric("fp32 ResNet-50 on one batch of 216", baseline, " s")
    target = 6 if not hardware.is_cuda and hardware.precision == "bf16" else 2.5
    report_metric("  speedup", baseline / seconds, "x", minimum=target)
    report_metric("  uhd-gcn-shared", baseline / measure_recipe("uhd-gcn-shared")[0], "x")
    if not hardware.is_cuda:
        matrix = torch.randn(2048, 2048, dtype=hardware.dtype)
        mac_rate = 2048**3 / time_call(lambda: matrix @ matrix, 7)
        min_seconds = (
            count_macs(build_paper_model(arguments), *read_image_size(paths[0])) / mac_rate
        )
        report_metric("  matmul rate", mac_rate / 1e9, " GMAC/s")
        report_metric("  time relative to that rate", seconds / min_seconds, "x", maximum=1.2)
        report_metric("  peak memory", gigabytes, " GB", maximum=2)


def benchmark_fine_tuning(arguments):
    """On a CPU the grid is 4x3, since backpropagation through 216 patches needs 23 GB per image."""
    hardware = arguments.hardware
    device = hardware.device
    batch_size, columns, rows = (16, 18, 12) if hardware.is_cuda else (2, 4, 3)
    model = build_paper_model(arguments, f"model.sampler={{columns: {columns}, rows: {rows}}}")
    model.train()
    paths = (arguments.photos * batch_size)[:batch_size]
    requests = [(Sample(path.name, path, "0", 0, None, "train"), [0]) for path in paths]
    features = FeatureSource(model.encoder, hardware)
    objective = Objective(load_recipe("uhd-gcn"), model.head.readout).to(device)
    targets = Targets(
        torch.linspace(-1, 1, batch_size, device=device),
        ~torch.eye(batch_size, dtype=torch.bool, device=device),
    )

    def run_step(fraction):
        images = [image.requires_grad_() for image in features.stream(requests, training=True)]
        parts = [BatchPart(slice(0, batch_size), targets)]
        objective(model.predict(images).prediction, parts)[0].backward()
        features.replay_gradients(requests, [image.get_gradients() for image in images], fraction)

    durations = {
        fraction: time_on_device(partial(run_step, fraction), device) for fraction in (1, 0.25, 0.1)
    }
    if hardware.is_cuda:
        gigabytes = torch.cuda.max_memory_reserved() / 1e9
        report_metric("uhd-gcn at batch size 16, peak memory", gigabytes, " GB", maximum=12)
    resnet = create_baseline_resnet(device)
    loader = create_baseline_loader(paths, device, columns, rows)

    def run_baseline_step():
        for batch in loader:
            with torch.autocast("cpu", enabled=hardware.precision == "bf16"):  # CUDA keeps TF32.
                output = resnet(batch.to(device))
            output.sum().backward()

    baseline = time_on_device(run_baseline_step, device)
    report_metric(f"plain backpropagation, {batch_size} images of {columns}x{rows}", baseline, " s")
    for fraction, seconds in durations.items():
        name = f"  speedup at replay_fraction={fraction:g} ({seconds:.3g} s)"
        report_metric(name, baseline / seconds, "x", minimum=2 if fraction < 1 else None)


def make_random_features(encoder, branch, pixels):
    """Replace `BatchedEncoder._encode_chunk`."""
    nodes = torch.rand(len(pixels), 1, branch.node_width, device=encoder.hardware.device)
    return Features(nodes, nodes.new_zeros(len(pixels), 0))


def benchmark_cached_epoch(arguments):
    """Time real training steps on a cache of random features, since real ones take hours."""
    hardware = arguments.hardware
    image_count = 320
    with (
        tempfile.TemporaryDirectory() as directory,
        mock.patch.dict(os.environ, ZOO_CACHE=directory),
        mock.patch.object(BatchedEncoder, "_encode_chunk", make_random_features),
    ):
        for index in range(image_count):
            color = (index % 256, index // 256, 0)
            Image.new("RGB", (8, 8), color).save(f"{directory}/{index}.png")
        table = Path(directory, "labels.csv")
        table.write_text("".join(f"{index}.png,{index}\n" for index in range(image_count)))
        overrides = {
            "data.labels": table,
            "model.backbone": {"frozen": True, "pretrained": False},
            "train.copies": 1,
            "model.mirror": False,
        }
        run = TrainingRun.from_recipe(load_recipe("uhd-gcn", overrides), hardware)
        trainer = run.create_trainer()
        batches = list(trainer.task.iterate_epoch(0))
        trainer.run_step(batches[0])
        seconds = time_on_device(lambda: list(map(trainer.run_step, batches)), hardware.device)
    seconds_per_image = seconds / sum(len(batch.requests) for batch in batches)

    encoder = BatchedEncoder.from_optimized(run.setup.model.encoder, hardware)
    pixels = torch.randint(256, (8, 3, 256, 256), dtype=torch.uint8)
    image = SampledImage([Patches(pixels, torch.zeros(8, 4), (8,))], (256, 256))
    list(encoder.encode_batches([image]))
    # 72 patches are a third of an image.
    encoding = 3 * time_on_device(
        lambda: list(encoder.encode_batches([image] * 9)), hardware.device
    )
    name = f"an epoch of {UHD_IQA_TRAINING_SIZE:,} cached graphs of 216 nodes, scaled from 224"
    report_metric(name, UHD_IQA_TRAINING_SIZE * seconds_per_image, " s")
    report_metric("  speedup over encoding them", encoding / seconds_per_image, "x", minimum=100)


def load_untrained_scorer(name, arguments):
    """Return a scorer with the architecture and precision of a checkpoint, without a download."""
    recipe = load_recipe(name).to_dict()
    for backbone in recipe["model"]["backbone"]:
        if "stages" in backbone and "size" in backbone:  # a timm model
            backbone["pretrained"] = False
    is_validated = is_bf16_validated(resolve_checkpoint(name))
    hardware = Hardware.select(arguments.device, arguments.precision, bf16_validated=is_validated)
    with tempfile.TemporaryDirectory() as directory, suppress_status():
        table = write_synthetic_dataset(Path(directory, "data"), pattern_count=6)
        recipe["data"] = {"labels": str(table)}
        with mock.patch.dict(os.environ, ZOO_CACHE=directory):
            run = zoo.train(recipe, out=Path(directory, "run"), device=arguments.device)
        return zoo.load(run, device=arguments.device, precision=hardware.precision)


def benchmark_directory(arguments):
    """On a GPU, decoding on the CPU is the upper bound."""
    is_cuda = arguments.hardware.is_cuda
    paths = (arguments.photos * 256)[: 256 if is_cuda else 24]
    decoding = time_call(lambda: [image.shape for image in map_in_threads(load_image, paths)])
    report_metric("decoding a directory of 4K JPEGs", decoding / len(paths), " s per image")
    for name in ("uhd-fast", "uhd-best"):
        if arguments.untrained:
            scorer = load_untrained_scorer(name, arguments)
        else:
            scorer = zoo.load(name, device=arguments.device, precision=arguments.precision)
        scorer.score(paths[:2])
        seconds = time_call(partial(scorer.details, paths))
        title = f"{name} ({count_macs(scorer.model) / 1e9:.1f} GMACs, {scorer.hardware.precision})"
        report_metric(title, seconds / len(paths), " s per image")
        target = 80 if is_cuda and name == "uhd-fast" else None
        report_metric("  of the decoding rate", 100 * decoding / seconds, "%", minimum=target)
        if arguments.pyiqa and name == "uhd-fast":
            result = run_command(arguments.pyiqa / "bin/python", "-c", PYIQA_SCRIPT, *paths[:4])
            baseline = float(result.output.split()[-1])
            title = f"  speedup over pyiqa's hyperiqa ({baseline:.2f} s)"
            report_metric(title, baseline * len(paths) / seconds, "x", minimum=15)


def benchmark_startup(arguments):
    baseline = None
    if arguments.pyiqa:
        baseline = time_call(partial(run_command, arguments.pyiqa / "bin/pyiqa", "--help"), 2)
    for command in ("--help", "list"):
        seconds = time_call(partial(run_command, *ZOO_COMMAND, command), 5)
        report_metric(f"zoo {command}", seconds, " s")
        if baseline:
            name = f"  relative to pyiqa --help ({baseline:.2f} s)"
            report_metric(name, seconds / baseline, maximum=0.1)
    imports = time_call(partial(run_command, sys.executable, "-c", "import torch, timm, zoo.dgl"))
    cold_start = time_call(partial(run_command, *ZOO_COMMAND, "score", arguments.photos[0]))
    report_metric("importing torch, timm and DGL", imports, " s")
    report_metric("  zoo score of one image, beyond that", cold_start - imports, " s", maximum=1.5)


SECTIONS = {
    "scoring": benchmark_scoring,
    "fine-tuning": benchmark_fine_tuning,
    "cached-epoch": benchmark_cached_epoch,
    "directory": benchmark_directory,
    "startup": benchmark_startup,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS), help=", ".join(SECTIONS))
    parser.add_argument("--photos", nargs="+", type=Path, help="default: one generated 4K image")
    parser.add_argument("--recipe", default="uhd-gcn", help=argparse.SUPPRESS)
    parser.add_argument("--pyiqa", type=Path, help="a virtual environment that has pyiqa")
    parser.add_argument("--untrained", action="store_true", help="download no backbone")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    arguments = parser.parse_args()
    arguments.hardware = Hardware.select(arguments.device, arguments.precision)
    with tempfile.TemporaryDirectory() as directory:
        if not arguments.photos:
            image = make_pattern(1920, np.random.default_rng(0)).resize((3840, 2560))
            image.save(f"{directory}/4k.jpg", quality=90)
        arguments.photos = list(find_images(arguments.photos or [Path(directory)]))
        if arguments.sections == ["one-pass"]:
            print_pass_duration(arguments)
            return
        print_machine_info()
        gpu_name = torch.cuda.get_device_name() if arguments.hardware.is_cuda else ""
        print(f"torch {torch.__version__}, {arguments.hardware} {gpu_name}")
        for section in arguments.sections:
            SECTIONS[section](arguments)


if __name__ == "__main__":
    main()
