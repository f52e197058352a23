"""False positive rate and power of the interval that `zoo compare --splits` and `--folds` report.

python benchmarks/intervals.py simulated [--trials N]
python benchmarks/intervals.py ridge|trained --root BIQ2021 [--trials N]

A trial samples a new data set of 240 images, and compares two methods on its splits. The true
difference is their mean over all trials. A false positive is an interval that excludes it, and
power is the fraction of intervals that lie entirely on its side of zero. `ridge` and `trained` fit
real models, on images sampled from BIQ2021's 12,000.
"""

import argparse
from dataclasses import replace

import numpy as np
import torch
from common import report_metric
from scipy import stats

from zoo.components.readouts.least_squares import fit_ridge
from zoo.config.recipe import load_recipe
from zoo.datasets.splits import split_by_fold, split_randomly
from zoo.evaluation.predictions import predict_raw_scores
from zoo.sweeps.statistics import ERROR_RATE, PairedPredictions, estimate_srcc_difference
from zoo.training.data import prepare_training_data
from zoo.training.model_setup import ModelSetup
from zoo.training.run import TrainingRun
from zoo.utils.hardware import Hardware
from zoo.utils.logging import suppress_status
from zoo.utils.progress import track_progress

IMAGE_COUNT = 240
PROTOCOLS = {"5 splits": slice(5), "10 splits": slice(10), "5 folds": slice(10, 15)}
SMALL_MODEL_OVERRIDES = {
    "model.sampler": {"name": "resize", "size": 224},
    "model.backbone": {"name": "mobilenetv3_large_100.ra_in1k", "stages": "all", "frozen": True},
    "model.nodes": {"name": "cells", "cells": 2, "deviation": False},
    "model.projection": {"width": 32, "standardize": True},
    "model.graph.k": 2,
    "model.layers.depth": 1,
    "model.readout.hidden": 32,
    "model.mirror": False,
    "train": {"epochs": 3, "batch_size": 34, "lr": 5e-3, "copies": 1},
}


class SimulatedCase:
    """Synthetic predictions, whose error has a term per image, per scene and per run."""

    method_pairs = (("better", "worse"),)

    def __init__(self, scene_size, run_variance):
        self.scene_size = scene_size
        self.run_variance = run_variance

    def sample_dataset(self, rng):
        self.rng = rng
        scenes = np.arange(IMAGE_COUNT) // self.scene_size

        def sample_values():
            return (rng.normal(size=IMAGE_COUNT) + rng.normal(size=IMAGE_COUNT)[scenes]) / 2**0.5

        self.labels = sample_values()
        self.errors = {name: sample_values() for name in self.method_pairs[0]}
        return list(map(str, scenes))

    def predict_test_split(self, splits, seed):
        predictions = {}
        for name, fixed_error in self.errors.items():
            scale = (0.6 if name == "better" else 0.9) * np.exp(0.08 * self.rng.normal())
            noise = self.rng.normal(size=IMAGE_COUNT)
            error = (1 - self.run_variance) ** 0.5 * fixed_error + self.run_variance**0.5 * noise
            predictions[name] = (self.labels + scale * error)[splits == "test"]
        return predictions


class RidgeCase:
    """Ridge regressions on subsets of the same features."""

    method_pairs = (("odd features", "even features"), ("all stages", "two stages"))

    def __init__(self, run):
        samples = run.data.datasets[0].samples
        images = run.features.stream((sample, [0]) for sample in samples)
        self.all_features = torch.stack([image.features.nodes.mean((0, 1)) for image in images])
        self.all_labels = torch.tensor([sample.score for sample in samples])
        self.content_hashes = np.array([sample.content_hash for sample in samples])

    def sample_dataset(self, rng):
        indices = rng.choice(len(self.all_features), IMAGE_COUNT, replace=False)
        self.features = self.all_features[indices]
        self.labels = self.all_labels[indices]
        return self.content_hashes[indices].tolist()

    def predict_test_split(self, splits, seed):
        train = splits == "train"
        x = (self.features - self.features[train].mean(0)) / (self.features[train].std(0) + 1e-3)
        subsets = {
            "odd features": x[:, 1::2],
            "even features": x[:, ::2],
            "all stages": x,
            "two stages": x[:, :40],
        }
        predictions = {}
        for name, subset in subsets.items():
            fit = fit_ridge(subset[train], self.labels[train], range(train.sum()))
            predictions[name] = (subset[splits == "test"] @ fit.weight).numpy()
        return predictions


class TrainedCase:
    """Graph models from the training engine, with its seeding and epoch selection."""

    method_pairs = (("gcn", "mlp"),)

    def __init__(self, run):
        self.dataset = run.data.datasets[0]
        mlp_recipe = load_recipe(run.setup.recipe, ["model.layers=mlp"])
        self.setups = {"gcn": run.setup, "mlp": ModelSetup(mlp_recipe, run.setup.hardware)}

    def sample_dataset(self, rng):
        indices = rng.choice(len(self.dataset.samples), IMAGE_COUNT, replace=False)
        self.samples = [self.dataset.samples[index] for index in indices]
        self.labels = [sample.score for sample in self.samples]
        return [sample.content_hash for sample in self.samples]

    def predict_test_split(self, splits, seed):
        samples = [
            replace(sample, split=str(split))
            for sample, split in zip(self.samples, splits, strict=True)
        ]
        dataset = replace(self.dataset, samples=samples, has_official_split=False)
        predictions = {}
        for name, previous in self.setups.items():
            recipe = previous.recipe.model_copy(update={"seed": seed})
            setup = ModelSetup(recipe, previous.hardware, reuse=previous)
            run = TrainingRun(setup, prepare_training_data([dataset], setup.seen))
            with suppress_status():
                run.create_trainer().fit()
            test_samples = dataset.get_split("test")
            predictions[name] = predict_raw_scores(setup.model, run.features, test_samples, [0])
            self.setups[name] = setup
        return predictions


def run_trial(case, trial_index):
    """Return the labels, groups, split assignments, and each split's test predictions."""
    groups = case.sample_dataset(np.random.default_rng(trial_index))
    assignments = [split_randomly(groups, seed, 0.1, 0.2) for seed in range(10)]
    assignments += [split_by_fold(groups, 0, 0.1, 5, fold) for fold in range(5)]
    assignments = np.array(assignments)
    runs = [
        case.predict_test_split(splits, len(assignments) * trial_index + index)
        for index, splits in enumerate(assignments)
    ]
    return np.array(case.labels), np.array(groups), assignments, runs


def pair_predictions(trial, variant, baseline):
    labels, groups, assignments, runs = trial
    return [
        PairedPredictions(run[variant][None], run[baseline][None], labels[test], groups[test])
        for run, test in zip(runs, assignments == "test", strict=True)
    ]


def compute_srcc_difference(split):
    ranks = stats.rankdata([split.labels, *split.variant, *split.baseline], axis=1)
    _, variant_srcc, baseline_srcc = np.corrcoef(ranks)[0]
    return variant_srcc - baseline_srcc


def report_error_rates(title, method_pairs, trials):
    # The target allows two standard errors for the finite number of trials.
    max_rate = round(ERROR_RATE + 2 * (ERROR_RATE * (1 - ERROR_RATE) / len(trials)) ** 0.5, 3)
    for variant, baseline in method_pairs:
        paired_trials = [pair_predictions(trial, variant, baseline) for trial in trials]
        differences = np.array([list(map(compute_srcc_difference, t)) for t in paired_trials])
        for protocol, subset in PROTOCOLS.items():
            truth = differences[:, subset].mean()
            intervals = [estimate_srcc_difference(splits[subset]) for splits in paired_trials]
            low, high = np.transpose([(interval.low, interval.high) for interval in intervals])
            p_values = stats.ttest_1samp(differences[:, subset], truth, axis=1).pvalue
            name = f"{title}, {variant} against {baseline}, {protocol}: false positive rate"
            report_metric(name, np.mean((truth < low) | (high < truth)), maximum=max_rate)
            report_metric("  of a paired t-test", np.mean(p_values < ERROR_RATE))
            report_metric(f"  power at {truth:+.3f}", np.mean(low > 0 if truth > 0 else high < 0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["simulated", "ridge", "trained"])
    parser.add_argument("--root")
    parser.add_argument("--trials", type=int, default=300)
    arguments = parser.parse_args()
    if arguments.case == "simulated":
        cases = {
            "images": SimulatedCase(1, 0.2),
            "noisy runs": SimulatedCase(1, 0.8),
            "24 scenes": SimulatedCase(10, 0.2),
        }
    else:
        overrides = SMALL_MODEL_OVERRIDES | {"data.name": "biq2021", "data.root": arguments.root}
        run = TrainingRun.from_recipe(load_recipe("uhd-gcn", overrides), Hardware.select())
        case_class = RidgeCase if arguments.case == "ridge" else TrainedCase
        cases = {arguments.case: case_class(run)}
    for title, case in cases.items():
        indices = track_progress(range(arguments.trials), arguments.trials, title)
        report_error_rates(title, case.method_pairs, [run_trial(case, index) for index in indices])


if __name__ == "__main__":
    main()
