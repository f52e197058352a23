"""Timing and reporting. A target is a ratio within one run, or a memory limit."""

import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

ZOO_COMMAND = (sys.executable, "-m", "zoo")
# Linux starts a child's peak memory at its parent's size, so a small process launches the command.
LAUNCHER_SCRIPT = """
import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[2:]).pid, 0)
open(sys.argv[1], "w").write(str(usage.ru_maxrss))
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass
class CommandResult:
    seconds: float
    gigabytes: float  # peak resident memory
    output: str


def run_command(*command, status=0, **options):
    """Run a command in a new process, and measure its time and peak memory."""
    with tempfile.NamedTemporaryFile("r") as memory_file:
        start = time.perf_counter()
        arguments = [sys.executable, "-S", "-c", LAUNCHER_SCRIPT, memory_file.name]
        arguments += map(str, command)
        process = subprocess.run(arguments, capture_output=True, text=True, check=False, **options)
        seconds = time.perf_counter() - start
        if process.returncode != status:
            sys.exit(f"{command} exited {process.returncode}:\n{process.stderr[-2000:]}")
        bytes_per_unit = 1 if sys.platform == "darwin" else 1024
        gigabytes = int(memory_file.read()) * bytes_per_unit / 1e9
        return CommandResult(seconds, gigabytes, process.stdout or process.stderr)


def time_call(function, repeat_count=3):
    """Return the median duration of `function()`, in seconds."""
    durations = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


def time_interleaved(functions, repeat_count=3):
    """Return each function's median duration. Calls alternate, so drift affects all equally."""
    durations = {name: [] for name in functions}
    for _ in range(repeat_count):
        for name, function in functions.items():
            durations[name].append(time_call(function, 1))
    return {name: statistics.median(values) for name, values in durations.items()}


def report_metric(name, value, unit="", *, minimum=None, maximum=None):
    """Print a measurement and, if it has a target, whether that is met."""
    line = f"{name}: {value:.4g}{unit}"
    if minimum is not None:
        line += f"  (target >= {minimum}: {'met' if value >= minimum else 'MISSED'})"
    if maximum is not None:
        line += f"  (target <= {maximum}: {'met' if value <= maximum else 'MISSED'})"
    print(line, flush=True)


def print_machine_info():
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
