"""The duration of `zoo compare` over ten splits of CLIVE, on cached features.

python benchmarks/protocol.py --root CLIVE [ridge] [layers]

The targets are for two idle cores. Missing features are encoded first, and that is not timed.
"""

import argparse
import json
import tempfile

from common import ZOO_COMMAND, print_machine_info, report_metric, run_command

from zoo.config.recipe import load_recipe
from zoo.training.run import TrainingRun
from zoo.utils.hardware import Hardware

COMPARISONS = {  # recipe, options, and the target in seconds
    "ridge": ("ridge", [], 30),
    "layers": ("uhd-gcn-small", ["--vary=model.layers=mlp,gcn,gat,gin,sage"], 15 * 60),
}
ROW_TEMPLATE = (
    "  {variant}: median SRCC {srcc_median:.3f} ({srcc_min:.3f} to {srcc_max:.3f}), {verdict}"
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(COMPARISONS))
    parser.add_argument("--root", required=True)
    arguments = parser.parse_args()
    print_machine_info()
    overrides = ["data.name=clive", f"data.root={arguments.root}"]
    for name in arguments.names:
        recipe, options, max_seconds = COMPARISONS[name]
        _ = TrainingRun.from_recipe(load_recipe(recipe, overrides), Hardware.select()).features
        with tempfile.TemporaryDirectory() as directory:
            options = [*options, "--splits=10", f"--out={directory}", "--format=json"]
            result = run_command(*ZOO_COMMAND, "compare", recipe, *overrides, *options)
        report_metric(f"{name} over ten splits", result.seconds, " s", maximum=max_seconds)
        for row in json.loads(result.output):
            if row["set"] == "test":
                print(ROW_TEMPLATE.format(**row))


if __name__ == "__main__":
    main()
