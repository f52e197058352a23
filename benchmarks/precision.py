"""The difference between a checkpoint's scores in bf16 and in fp32.

python benchmarks/precision.py CHECKPOINT IMAGE_OR_DIRECTORY...
"""

import argparse

import numpy as np
from common import report_metric
from scipy.stats import spearmanr

import zoo


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("photos", nargs="+")
    arguments = parser.parse_args()
    scorer = zoo.load(arguments.checkpoint, precision="fp32")
    fp32_scores = np.array(scorer.score(arguments.photos))
    bf16_scores = np.array(zoo.load(arguments.checkpoint, precision="bf16").score(arguments.photos))
    differences = 100 * np.abs(bf16_scores - fp32_scores) / (scorer.scale.high - scorer.scale.low)
    srcc = spearmanr(fp32_scores, bf16_scores)[0]
    report_metric(f"SRCC against fp32, {len(fp32_scores)} images", srcc, minimum=0.99)
    report_metric("mean difference", differences.mean(), "% of the range")
    report_metric("max difference", differences.max(), "% of the range", maximum=1)


if __name__ == "__main__":
    main()
