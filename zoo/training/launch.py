"""Launching `zoo train` in several processes.

The command is spelled out, because a launcher that reran `sys.argv` would rerun the script that
called `zoo.train`.
"""

import os
import subprocess
import sys
from pathlib import Path

import torch

from zoo.errors import ZooError
from zoo.plugins.loading import get_plugin_files
from zoo.training.run_directory import RunDirectory
from zoo.utils.hardware import Hardware


def build_torchrun_command(process_count: int) -> list[str]:
    """Return the arguments that start torchrun on this machine, on a free loopback port."""
    return [
        sys.executable,
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={process_count}",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]


def launch_training(
    recipe_file: Path, directory: RunDirectory, process_count: int, hardware: Hardware
) -> None:
    """Resume the run in `directory` under torchrun, and wait until it ends.

    Args:
        recipe_file: The run's resolved recipe.
        directory: The run directory, initialized and not locked.
        process_count: The number of processes.
        hardware: The first device and the requested precision.

    Raises:
        ZooError: If a process fails.
    """
    first_device = hardware.assign_devices(process_count)[0]
    command = [
        *build_torchrun_command(process_count),
        *("-m", "zoo", "train", str(recipe_file), f"--out={directory.path}", "--resume"),
        f"--device={first_device}",
        f"--precision={hardware.requested_precision}",
        *(f"--plugin={file}" for file in get_plugin_files()),
    ]
    thread_count = max(1, torch.get_num_threads() // process_count)
    environment = os.environ | {"OMP_NUM_THREADS": str(thread_count)}
    result = subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=False)
    if result.returncode:
        raise ZooError(
            f"a training process failed; its message is above. {directory.path} can be resumed."
        )
