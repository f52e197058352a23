"""Operations on a results file of 10, 10,000 and 100,000 images, as commands and in Python.

python benchmarks/library.py --photos DIRECTORY_OF_SMALL_JPEGS [COUNT...]

Ten images are scored. The others are hard links to those, with synthetic signatures.
"""

import argparse
import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
from common import ZOO_COMMAND, print_machine_info, report_metric, run_command, time_call

import zoo
from zoo.io.images.formats import find_images
from zoo.library.results_file import ResultsFile
from zoo.utils.logging import suppress_status

MAX_CONTACT_SHEET_IMAGES = 10_000
OPERATIONS = {  # the arguments of `zoo score`, and the equivalent call
    "recheck": (
        "photos --details --out a.csv",
        lambda: zoo.scan("photos", out="a.csv", details=True),
    ),
    "top 10": ("a.csv --top 10", lambda: list(zoo.scan("a.csv").select(top=10))),
    "bursts": ("a.csv --best-only --top 10", lambda: zoo.scan("a.csv", bursts=True)),
    "sidecars": (
        "a.csv --top 10000 --xmp",
        lambda: zoo.scan("a.csv").select(top=10_000).write_xmp(),
    ),
    "contact sheet": ("a.csv --html a.html", lambda: zoo.scan("a.csv").write_html("b.html")),
}


def generate_rows(scored_rows, row_count):
    """Create `row_count` images in bursts of four, and yield their rows."""
    rng = np.random.default_rng(0)
    for index in range(row_count):
        row = scored_rows[index % len(scored_rows)]
        path = Path(f"photos/{index // 1000:03}/{index:06}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        os.link(row["path"], path)
        if index % 4 == 0:
            burst_bits = rng.random(512) < 0.5
        signature = np.packbits(burst_bits ^ (rng.random(512) < 0.04)).tobytes().hex()
        yield row | {"path": str(path), "base": ".", "signature": signature}


def measure_operations(scored_rows, row_count):
    shutil.rmtree("photos", ignore_errors=True)
    ResultsFile(Path("a.csv")).write_rows(generate_rows(scored_rows, row_count))
    results = {}
    for name, (arguments, function) in OPERATIONS.items():
        if name == "contact sheet" and row_count > MAX_CONTACT_SHEET_IMAGES:
            continue
        result = run_command(*ZOO_COMMAND, "score", *arguments.split())
        results[name] = result
        for sidecar in list(Path("photos").rglob("*.xmp")):
            sidecar.unlink()
        title = f"{row_count:,} images, {name} ({result.gigabytes:.2f} GB)"
        report_metric(title, result.seconds, " s")
        with suppress_status():
            report_metric("  in Python", time_call(function, 1), " s")
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[10, 10_000, 100_000])
    parser.add_argument("--photos", type=Path, required=True)
    arguments = parser.parse_args()
    paths = list(find_images([arguments.photos.resolve()]))[:10]
    print_machine_info()
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        copies = [shutil.copy(path, ".") for path in paths]
        scored_rows = list(zoo.scan(copies, out="ten.csv", details=True))
        results = {count: measure_operations(scored_rows, count) for count in arguments.counts}
    if len(results) > 1:
        (small_count, small), (large_count, large) = list(results.items())[-2:]
        for name in ("recheck", "bursts"):
            growth = large[name].seconds / small[name].seconds / (large_count / small_count)
            title = f"{name}: time per image, at {large_count:,} relative to {small_count:,}"
            report_metric(title, growth, "x", maximum=1.3)
        growth = large["recheck"].gigabytes / small["recheck"].gigabytes
        report_metric("recheck: memory", growth, "x", maximum=1.2)


if __name__ == "__main__":
    main()
