"""Peak memory, and its growth with the size of the input.

python benchmarks/memory.py [SECTION...] --photos DIRECTORY_OF_4K_JPEGS
"""

import argparse
import io
import os
import resource
import shutil
import struct
import sys
import tempfile
import zlib
from functools import partial
from pathlib import Path

import numpy as np
from common import ZOO_COMMAND, print_machine_info, report_metric, run_command
from PIL import ExifTags, Image

ONE_STEP_SCRIPT = """
import sys
from zoo.config.recipe import load_recipe
from zoo.training.run import TrainingRun
from zoo.utils.hardware import Hardware
run = TrainingRun.from_recipe(load_recipe("uhd-gcn", sys.argv[1:]), Hardware.select())
trainer = run.create_trainer()
trainer.run_step(next(trainer.task.iterate_epoch(0)))
"""
TINY_MODEL_OVERRIDES = [
    "model.sampler={size: 16, columns: 2, rows: 1}",
    "model.backbone.stages=[0]",
    "model.mirror=false",
    "train={copies: 1, epochs: 1, batch_size: 256}",
]


def report_memory(name, result, maximum=None):
    report_metric(f"{name} ({result.seconds:.0f} s)", result.gigabytes, " GB", maximum=maximum)


def measure_fine_tuning(paths, directory):
    """Fine-tune on arbitrary labels, since only the memory matters."""
    lines = ["image,score,split"]
    for index, split in enumerate(("train", "train", "validation")):
        lines.append(f"{paths[index].resolve()},{index},{split}")
    table = directory / "labels.csv"
    table.write_text("\n".join(lines))
    overrides = [f"data.labels={table}", "train.epochs=1", "model.mirror=false"]
    result = run_command(*ZOO_COMMAND, "train", "uhd-gcn", *overrides, f"--out={directory / 'run'}")
    report_memory("zoo train uhd-gcn, 3 images, one epoch", result, maximum=4)
    # Memory is that of one chunk at any replay fraction, and 0.1 is three times as fast.
    overrides += ["model.sampler={columns: 21, rows: 14}", "train.replay_fraction=0.1"]
    result = run_command(sys.executable, "-c", ONE_STEP_SCRIPT, *overrides)
    report_memory("one step with the 21x14 grid", result, maximum=4)


def measure_large_images(paths, directory):
    image = Image.open(paths[0])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    large = directory / "large"
    large.mkdir()
    image.resize((16320, 12240), Image.Resampling.NEAREST).save(large / "a.jpg", exif=exif)
    shutil.copy(large / "a.jpg", large / "b.jpg")
    panorama = directory / "panorama.jpg"
    image.resize((40000, 2000), Image.Resampling.NEAREST).save(panorama)
    for name, path in (("two 200-megapixel images", large), ("a 40000x2000 panorama", panorama)):
        report_memory(name, run_command(*ZOO_COMMAND, "score", path), maximum=4)


def measure_oversized_inputs(paths, directory):
    """Check that oversized inputs are rejected within a data limit of 2 GB."""
    stream = io.BytesIO()
    Image.new("RGB", (8, 8)).save(stream, "PNG")
    content = bytearray(stream.getvalue())
    content[16:24] = struct.pack(">II", 20000, 20000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (directory / "400-megapixels.png").write_bytes(content)
    aliases = "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12))
    recipes = {
        "aliases": f"a0: &a0 [x]\n{aliases}",
        "nested": "[" * 99999,
        "long": "#" * 10**7,
        "cycle": "extends: cycle.yaml",
    }
    # The default checkpoint's own weights do not fit in the limit.
    calls = [(["score", "400-megapixels.png", "--checkpoint=uhd-fast-v1"], 1)]
    for name, text in recipes.items():
        (directory / f"{name}.yaml").write_text(text)
        calls.append((["train", f"{name}.yaml"], 2))
    set_limit = partial(resource.setrlimit, resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    for arguments, status in calls:
        result = run_command(
            *ZOO_COMMAND, *arguments, status=status, cwd=directory, preexec_fn=set_limit
        )
        report_metric(result.output.strip(), result.seconds, " s")


def measure_growth(paths, directory):
    """Use tiny images and a tiny model, so that the overhead per row dominates."""
    rng = np.random.default_rng(0)
    environment = os.environ | {"ZOO_CACHE": str(directory / "cache")}
    run_zoo = partial(run_command, *ZOO_COMMAND, cwd=directory, env=environment)
    lines = []
    training = {}
    scoring = {}
    for count in (1000, 10_000, 100_000):
        (directory / f"images/{count}").mkdir(parents=True)
        for index in range(len(lines), count):
            name = f"images/{count}/{index}.bmp"
            pixels = rng.integers(256, size=(16, 16, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(directory / name)
            lines.append(f"{name},{rng.random()}\n")
        (directory / "labels.csv").write_text("".join(lines))
        shutil.rmtree(directory / "cache", ignore_errors=True)
        overrides = ["data.labels=labels.csv", *TINY_MODEL_OVERRIDES]
        training[count] = run_zoo("train", "quickstart", *overrides, f"--out={count}")
        report_memory(f"zoo train, {count} rows", training[count])
        if count <= 10_000:
            scoring[count] = run_zoo("score", "images", f"--checkpoint={count}")
            report_memory(f"zoo score, {count} files", scoring[count])
    ratio = scoring[10_000].gigabytes / scoring[1000].gigabytes
    report_metric("  scoring memory, 10,000 relative to 1,000 files", ratio, "x", maximum=1.05)
    small, medium, large = training.values()
    ratio = ((large.seconds - medium.seconds) / 90_000) / ((medium.seconds - small.seconds) / 9000)
    report_metric("  time per row, above 10,000 relative to below", ratio, "x", maximum=1.3)
    kilobytes = (large.gigabytes - medium.gigabytes) * 1e6 / 90_000
    report_metric("  memory per row", kilobytes, " KB", maximum=4)


SECTIONS = {
    "fine-tuning": measure_fine_tuning,
    "large-images": measure_large_images,
    "oversized-inputs": measure_oversized_inputs,
    "growth": measure_growth,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS), help=", ".join(SECTIONS))
    parser.add_argument("--photos", type=Path, required=True)
    arguments = parser.parse_args()
    print_machine_info()
    for section in arguments.sections:
        with tempfile.TemporaryDirectory() as directory:
            SECTIONS[section](sorted(arguments.photos.glob("*.jpg")), Path(directory))


if __name__ == "__main__":
    main()
