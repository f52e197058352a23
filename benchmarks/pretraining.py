"""Each pre-training objective at a small scale, with a linear probe on held-out images.

python benchmarks/pretraining.py --photos DIR --unseen DIR --out runs/pretraining [RECIPE...]
"""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from common import report_metric

import zoo
from zoo.config.options import build_component
from zoo.config.pretraining import load_pretraining_recipe
from zoo.datasets.image_pool import ImageCache
from zoo.distortions.graded import KADID_KINDS, LEVEL_COUNT, level_to_strength
from zoo.evaluation.metrics import compute_metrics
from zoo.io.images.formats import find_images
from zoo.training.pretext.base import make_distorted_crop, stack_crops
from zoo.training.pretraining import make_result_rows

CROP_SIZE = 64
SHORT_SIDE = 256
COMMON_OVERRIDES = {
    "backbone": {"name": "detail", "pretrained": False, "stages": [0]},
    "size": CROP_SIZE,
    "short_side": SHORT_SIDE,
    "optimizer": "adamw",
    "lr": 2e-3,
    "weight_decay": 0.02,
    "warmup": 0.05,
    "clip": 1.0,
    "validation_fraction": 0.2,
}
RECIPE_OVERRIDES = {
    "dbcnn": {"backbone": {"name": "scnn"}, "steps": 1200, "batch_size": 32},
    "graphiqa": {"steps": 1200, "batch_size": 48, "graph_size": 2},
    "contrique": {"steps": 900, "batch_size": 64},
    "arniqa": {"backbone": {"name": "scnn"}, "steps": 600, "batch_size": 64},
}


class ProbeData(NamedTuple):
    crops: torch.Tensor  # [count, 3, height, width] in uint8
    kinds: torch.Tensor  # [count]
    levels: torch.Tensor  # [count]


def make_probe_data(directory, crop_count):
    images = ImageCache(list(find_images([directory])), SHORT_SIDE)
    rng = np.random.default_rng(1)
    kinds = rng.integers(len(KADID_KINDS), size=crop_count)
    levels = rng.integers(LEVEL_COUNT, size=crop_count)
    crops = []
    for kind, level in zip(kinds, levels, strict=True):
        steps = [(KADID_KINDS[kind], level_to_strength(level))]
        crops.append(make_distorted_crop(images.sample_image(rng), CROP_SIZE, steps, rng))
    return ProbeData(stack_crops(crops), torch.from_numpy(kinds), torch.from_numpy(levels))


def extract_features(backbone, crops):
    return torch.cat([backbone.eval()(chunk / 255)[-1].mean((2, 3)) for chunk in crops.split(64)])


@torch.no_grad()
def run_linear_probe(backbone, train, test):
    """Fit a ridge on frozen features. Return its accuracy on the kind and SRCC on the level."""
    # An untrained network has no batch norm statistics, which alone would make it worse.
    torch.optim.swa_utils.update_bn((chunk / 255 for chunk in train.crops.split(256)), backbone)
    train_x = extract_features(backbone, train.crops)
    mean, std = train_x.mean(0), train_x.std(0) + 1e-6
    train_x = (train_x - mean) / std
    test_x = (extract_features(backbone, test.crops) - mean) / std
    targets = torch.cat([torch.eye(len(KADID_KINDS))[train.kinds], train.levels[:, None]], 1)
    gram = train_x.T @ train_x + 10 * torch.eye(train_x.shape[1])
    predictions = test_x @ torch.linalg.solve(gram, train_x.T @ targets)
    return {
        "kind accuracy": float((predictions[:, :-1].argmax(1) == test.kinds).float().mean()),
        "level SRCC": compute_metrics(predictions[:, -1], test.levels)["srcc"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=list(RECIPE_OVERRIDES))
    for option in ("--photos", "--unseen", "--out"):
        parser.add_argument(option, type=Path, required=True)
    arguments = parser.parse_args()
    train = make_probe_data(arguments.photos, 4000)
    test = make_probe_data(arguments.unseen, 2000)
    report_metric("kind accuracy by chance", 1 / len(KADID_KINDS))
    for name in arguments.recipes:
        overrides = COMMON_OVERRIDES | RECIPE_OVERRIDES[name] | {"photos": arguments.photos}
        start = time.process_time()
        run = zoo.pretrain(name, overrides, out=arguments.out / name, resume=True)
        report_metric(f"{name}: CPU time", time.process_time() - start, " s")
        for row in make_result_rows(run.metrics):
            summary = "{measure} {end:.3f}; initial {start:.3f}; chance {chance:.3f}".format(**row)
            print(f"{name}: {summary}")
        recipe = load_pretraining_recipe(name, overrides)
        torch.manual_seed(recipe.seed)  # Reproduces the run's initial weights.
        spec = recipe.backbone
        backbone = build_component("backbone", spec, spec["name"], (CROP_SIZE, CROP_SIZE))
        before = run_linear_probe(backbone, train, test)
        backbone.load_weights(Path(run, "weights.safetensors"))
        for metric, value in run_linear_probe(backbone, train, test).items():
            print(f"{name}: probe, {metric} {value:.3f}; untrained {before[metric]:.3f}")


if __name__ == "__main__":
    main()
