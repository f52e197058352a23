"""The SRCC gained on CLIVE's other images by fine-tuning on a few of its ratings.

python benchmarks/few_ratings.py CHECKPOINT --root CLIVE [--ratings 60] [--draws 8]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from common import report_metric

import zoo
from zoo.checkpoints.catalog import resolve_checkpoint
from zoo.checkpoints.file import Checkpoint
from zoo.config.schema import DataConfig
from zoo.datasets.loading import load_datasets
from zoo.evaluation.metrics import compute_metrics
from zoo.evaluation.predictors import evaluate_checkpoint
from zoo.io.text import format_csv
from zoo.utils.hardware import Hardware
from zoo.utils.logging import suppress_status


def compute_held_out_srcc(checkpoint, dataset, excluded_samples):
    evaluation = evaluate_checkpoint(checkpoint, dataset, Hardware.select(), "all")
    excluded_hashes = {sample.content_hash for sample in excluded_samples}
    pairs = [
        (score, sample.score)
        for score, sample in zip(evaluation.predicted, evaluation.samples, strict=True)
        if sample.content_hash not in excluded_hashes
    ]
    return compute_metrics(*np.transpose(pairs))["srcc"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--root", required=True)
    parser.add_argument("--ratings", type=int, default=60)
    parser.add_argument("--draws", type=int, default=8)
    arguments = parser.parse_args()
    (clive,) = load_datasets(DataConfig(name="clive", root=arguments.root))
    initial = Checkpoint.read(resolve_checkpoint(arguments.checkpoint))
    gains = []
    for seed in range(arguments.draws):
        indices = np.random.default_rng(seed).permutation(len(clive.samples))[: arguments.ratings]
        samples = [clive.samples[index] for index in indices]
        with tempfile.TemporaryDirectory() as directory, suppress_status():
            table = Path(directory, "scores.csv")
            rows = [{"image": str(sample.path), "score": sample.score} for sample in samples]
            table.write_text(format_csv(rows))
            overrides = {"init": arguments.checkpoint, "data.labels": table}
            run = zoo.train(initial.recipe, overrides, out=Path(directory, "run"))
            before = compute_held_out_srcc(initial, clive, samples)
            after = compute_held_out_srcc(Checkpoint.read(resolve_checkpoint(run)), clive, samples)
        gains.append(after - before)
        kept = run.metrics["fine_tuning"]["kept"]
        print(f"draw {seed}: SRCC {before:.4f} before, {after:.4f} after; kept {kept}")
    report_metric("mean gain", np.mean(gains), minimum=0)
    report_metric("min gain", np.min(gains), minimum=0)


if __name__ == "__main__":
    main()
