"""The command `zoo explain`."""

from pathlib import Path
from typing import Any

import click

from zoo.cli.options import OUTPUT_FILE, add_model_options, checkpoint_option, overwrite_option
from zoo.cli.output import print_text


@click.command("explain")
@click.argument("image", type=click.Path(path_type=Path))
@click.option(
    "--out", type=OUTPUT_FILE, required=True, help="Output file: .png, .jpg, .svg or .pdf."
)
@overwrite_option
@checkpoint_option
@add_model_options
def explain_image(image: Path, out: Path, overwrite: bool, checkpoint: str, **options: Any) -> None:
    """Explain the score of IMAGE.

    Prints the detected distortions, and plots the local quality, the attention and the graph.
    """
    from zoo.checkpoints.catalog import resolve_checkpoint
    from zoo.inference.scorer import Scorer
    from zoo.io.outputs import OutputFiles
    from zoo.reports.quality_map import get_image_format, render_explanation

    image_format = get_image_format(out)
    checkpoint_file = resolve_checkpoint(checkpoint)
    output = OutputFiles([out], [image, checkpoint_file], overwrite=overwrite)
    explanation = Scorer(checkpoint_file, **options).explain(image)
    output.write(render_explanation(explanation, image_format))
    print_text(f"{image} scores {explanation.score:.4g} ({explanation.score_range}); wrote {out}")
    for line in explanation.findings:
        print_text(line)
