"""The duration of commands, from a cold start and in a running Python.

python benchmarks/commands.py --photo A_4K_JPEG
"""

import argparse
import contextlib
import importlib
import os
import tempfile
from functools import partial
from pathlib import Path

from click.testing import CliRunner
from common import ZOO_COMMAND, print_machine_info, report_metric, run_command, time_call

from zoo import cli

COMMANDS = {
    "train quickstart, encoding included": "train quickstart --out run",
    "eval of that run": "eval run",
    "compare, 2 variants x 3 seeds": "compare quickstart --vary model.layers=mlp,gcn --out sweep",
    "data check, 240 images": "data check data.name=synthetic",
    "data synth, one 4K image": "data synth photo.jpg --out synthetic",
    "export uhd-fast": "export uhd-fast --out fast.onnx",
}


def run_in_process(*arguments):
    result = CliRunner().invoke(cli.main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output


def time_commands(runner, image_path):
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        os.environ["ZOO_CACHE"] = f"{directory}/cache"
        Path("photo.jpg").symlink_to(image_path)
        return {
            name: time_call(partial(runner, *line.split()), 1) for name, line in COMMANDS.items()
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photo", type=Path, required=True)
    image_path = parser.parse_args().photo.resolve()
    print_machine_info()
    cold_seconds = time_commands(partial(run_command, *ZOO_COMMAND), image_path)
    importlib.import_module("zoo.training.run")  # Imports are excluded from the second timing.
    warm_seconds = time_commands(run_in_process, image_path)
    for name in COMMANDS:
        report_metric(name, cold_seconds[name], " s")
        report_metric("  in Python", warm_seconds[name], " s")


if __name__ == "__main__":
    main()
