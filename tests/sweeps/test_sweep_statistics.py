"""The error rate and power of the confidence intervals, by simulation and by formula."""

import numpy as np
import pytest
from scipy import stats

from zoo.sweeps.statistics import PairedPredictions, estimate_srcc_difference

ERROR_RATE = 0.05


def estimate_on_one_split(variant, baseline, labels, groups, comparison_count=1):
    split = PairedPredictions(variant, baseline, labels, groups)
    return estimate_srcc_difference([split], comparison_count)


def simulate_predictions(rng, noise, labels, seed_count=3):
    """Return [seeds, images]. The error has a per-image part, and a scale that varies by seed."""
    image_errors = rng.normal(size=len(labels))
    scale = noise * np.exp(0.08 * rng.normal(size=(seed_count, 1)))
    return labels + scale * (0.8 * image_errors + 0.6 * rng.normal(size=(seed_count, len(labels))))


def simulate_verdicts(noise, variant_count=1, trial_count=1000):
    """Return each trial's set of verdicts, against a baseline whose noise is 0.9."""
    rng = np.random.default_rng(0)
    groups = np.arange(125)
    trials = []
    for _ in range(trial_count):
        labels = rng.normal(size=125)
        baseline = simulate_predictions(rng, 0.9, labels)
        variants = [simulate_predictions(rng, noise, labels) for _ in range(variant_count)]
        differences = [
            estimate_on_one_split(variant, baseline, labels, groups, variant_count)
            for variant in variants
        ]
        trials.append({difference.verdict for difference in differences})
    return trials


def simulate_overlapping_splits(rng, noise, split_count):
    """Return random fifths of 150 images, for two models whose errors are mostly per-image."""
    labels, variant_errors, baseline_errors = rng.normal(size=(3, 150))
    splits = []
    for _ in range(split_count):
        indices = rng.permutation(150)[:30]
        run_errors = rng.normal(0, 0.2, (2, 1, 150))
        variant = labels + noise * variant_errors + run_errors[0]
        baseline = labels + baseline_errors + run_errors[1]
        splits.append(
            PairedPredictions(variant[:, indices], baseline[:, indices], labels[indices], indices)
        )
    return splits


@pytest.mark.parametrize(("variant_count", "trial_count"), [(1, 1000), (5, 100)])
def test_false_positive_rate_on_one_split_is_at_most_5_percent(variant_count, trial_count):
    trials = simulate_verdicts(0.9, variant_count, trial_count)
    assert np.mean([verdicts != {"no clear difference"} for verdicts in trials]) <= ERROR_RATE


def test_large_difference_on_one_split_is_detected():
    # SRCC 0.88 against 0.73.
    assert np.mean([verdicts == {"better"} for verdicts in simulate_verdicts(0.52)]) >= 0.8


def test_estimate_matches_scipy_with_ties_and_groups_widen_the_interval():
    rng = np.random.default_rng(0)
    labels = rng.normal(size=40).round()
    variant = simulate_predictions(rng, 1, labels).round(1)
    baseline = simulate_predictions(rng, 1, labels).round(1)
    difference = estimate_on_one_split(variant, baseline, labels, np.arange(40))
    variant_srcc = np.mean([stats.spearmanr(run, labels).statistic for run in variant])
    baseline_srcc = np.mean([stats.spearmanr(run, labels).statistic for run in baseline])
    assert difference.estimate == pytest.approx(variant_srcc - baseline_srcc)

    repeated = [np.repeat(values, 10, -1) for values in (variant, baseline, labels)]
    grouped = estimate_on_one_split(*repeated, np.arange(400) // 10)
    ungrouped = estimate_on_one_split(*repeated, np.arange(400))
    assert grouped.low == pytest.approx(difference.low)
    assert grouped.low < ungrouped.low


@pytest.mark.parametrize(("seed_count", "groups"), [(1, np.arange(40)), (3, np.zeros(40))])
def test_one_seed_or_one_group_gives_no_interval(seed_count, groups):
    rng = np.random.default_rng(0)
    labels = rng.normal(size=40)
    variant, baseline = labels + rng.normal(size=(2, seed_count, 40))
    difference = estimate_on_one_split(variant, baseline, labels, groups)
    assert (difference.low, difference.verdict) == (None, "too few seeds or images")


@pytest.mark.parametrize("comparison_count", [1, 5])
def test_interval_over_seeds_is_a_t_interval_with_bonferroni_correction(comparison_count):
    # SRCC is exactly 1 or -1 in every resample, so only the seeds contribute variance.
    labels = np.arange(40.0)
    variant = np.array([labels, labels, -labels])
    baseline = np.array([labels, labels])
    difference = estimate_on_one_split(variant, baseline, labels, labels, comparison_count)
    expected = stats.ttest_1samp([0, 0, -2], 0).confidence_interval(1 - 0.05 / comparison_count)
    assert (difference.low, difference.high) == pytest.approx(tuple(expected))


def test_interval_over_splits_counts_at_most_ten_as_independent():
    labels = np.arange(40.0)
    signs = np.tile([1, -1], 20)
    splits = [
        PairedPredictions(sign * labels[None], labels[None], labels, labels) for sign in signs
    ]
    difference = estimate_srcc_difference(splits)
    margin = stats.t.ppf(0.975, 39) * signs.std(ddof=1) / np.sqrt(10)
    assert (difference.low, difference.high) == pytest.approx((-1 - margin, -1 + margin))
    assert difference.verdict == "worse"


def test_overlapping_splits_keep_the_error_rate_and_detect_a_difference():
    rng = np.random.default_rng(0)

    def simulate_verdict(noise):
        return estimate_srcc_difference(simulate_overlapping_splits(rng, noise, 10)).verdict

    assert np.mean([simulate_verdict(1) != "no clear difference" for _ in range(200)]) <= ERROR_RATE
    assert [simulate_verdict(0.4) for _ in range(30)].count("better") >= 27


def test_more_splits_of_the_same_images_barely_narrow_the_interval():
    splits = simulate_overlapping_splits(np.random.default_rng(0), 1, 200)
    few = estimate_srcc_difference(splits[:20])
    many = estimate_srcc_difference(splits)
    assert many.high - many.low > 0.7 * (few.high - few.low)
