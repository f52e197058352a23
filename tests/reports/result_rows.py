"""Rows of results.csv with known values."""

from zoo.evaluation.metrics import METRIC_NAMES


def make_result_row(variant, **values):
    """Return a row that has an SRCC and no other metric, updated with `values`."""
    suffixes = ("", "_std", "_median")
    row = dict.fromkeys(name + suffix for name in METRIC_NAMES for suffix in suffixes)
    row |= dict.fromkeys(("srcc_difference", "low", "high", "published"))
    row |= {"set": "test", "rank": 1, "variant": variant, "verdict": "no clear difference"}
    row |= {"splits": 1, "seeds": 3, "n": 12, "all_images": True, "validation_srcc": 0.6}
    row |= {"srcc": 0.5, "srcc_std": 0.01, "srcc_median": 0.55, "srcc_min": 0.4, "srcc_max": 0.7}
    row |= {"parameters": 2.5e6, "gmacs": 0.004, "seconds": 61.2}
    row |= {"note": "", "differs": "", "errors": ""}
    return row | values
