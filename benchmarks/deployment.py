"""An ONNX file against its checkpoint: cold start, speed, and agreement from 100 px to 24 MP.

python benchmarks/deployment.py uhd-fast uhd-fast.onnx --photos DIRECTORY
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from common import (
    ZOO_COMMAND,
    print_machine_info,
    report_metric,
    run_command,
    time_call,
    time_interleaved,
)
from PIL import Image

import zoo
from zoo.io.images.formats import find_images
from zoo.io.images.loading import load_image


def benchmark_cold_start(checkpoint, onnx_file, path):
    command = partial(run_command, *ZOO_COMMAND, "score", path, "--checkpoint")
    functions = {"ONNX": partial(command, onnx_file), "torch": partial(command, checkpoint)}
    seconds = time_interleaved(functions, 5)
    for name, duration in seconds.items():
        report_metric(f"zoo score of one image, {name}", duration, " s")
    report_metric("  speedup of ONNX", seconds["torch"] / seconds["ONNX"], "x", minimum=4)


def measure_agreement(onnx_scorer, scorer, paths):
    differences = []
    for path, long_side in zip(paths, np.geomspace(100, 6000, len(paths)), strict=True):
        original = Image.fromarray(load_image(path))
        scale = long_side / max(original.size)
        resized = original.resize([round(scale * side) for side in original.size])
        for image in (original, resized):
            differences.append(abs(onnx_scorer.score(image) - scorer.score(image)))
    percent = 100 * max(differences) / abs(scorer.score_range.best - scorer.score_range.worst)
    name = f"max difference on {len(differences)} images"
    report_metric(name, percent, "% of the score range", maximum=0.1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("file", type=Path)
    parser.add_argument("--photos", nargs="+", type=Path, required=True)
    arguments = parser.parse_args()
    paths = [path.resolve() for path in find_images(arguments.photos)]
    print_machine_info()
    benchmark_cold_start(arguments.checkpoint, arguments.file, paths[0])
    scorers = {
        "ONNX": zoo.load(arguments.file),
        "torch": zoo.load(arguments.checkpoint, device="cpu", precision="fp32"),
    }
    measure_agreement(scorers["ONNX"], scorers["torch"], paths)
    for name, scorer in scorers.items():
        seconds = time_call(partial(scorer.score, paths), 1)
        report_metric(f"the directory in fp32, {name}", seconds / len(paths), " s per image")


if __name__ == "__main__":
    main()
