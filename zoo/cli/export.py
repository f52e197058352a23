"""The command `zoo export`."""

from pathlib import Path

import click

from zoo.cli.options import OUTPUT_FILE, overwrite_option, plugin_option
from zoo.cli.output import print_text
from zoo.errors import ZooError


@click.command("export")
@click.argument("checkpoint")
@click.option("--out", type=OUTPUT_FILE, required=True, help="Output file, ending in .onnx.")
@overwrite_option
@click.option(
    "--patches",
    "takes_patches",
    is_flag=True,
    help="Export a graph whose inputs are patches and their boxes instead of a whole image.",
)
@plugin_option
def export_checkpoint(checkpoint: str, out: Path, overwrite: bool, takes_patches: bool) -> None:
    """Export CHECKPOINT to ONNX.

    The file is one graph from a whole image to its score and details.
    """
    if out.suffix != ".onnx":
        raise ZooError(f"--out: {out} must end in .onnx")

    from zoo.checkpoints.catalog import resolve_checkpoint
    from zoo.export.exporter import OnnxExporter
    from zoo.io.outputs import OutputFiles

    checkpoint_file = resolve_checkpoint(checkpoint)
    output = OutputFiles([out], [checkpoint_file], overwrite=overwrite)
    exporter = OnnxExporter(checkpoint_file)
    output.write(exporter.export_patch_model() if takes_patches else exporter.export_image_model())
    print_text(f"Wrote {out}; it matches the checkpoint in onnxruntime.")
