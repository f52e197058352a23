"""The `zoo` command. A command parses its arguments, calls the library, and prints the result.

Commands import the library inside their functions, so that `zoo --help` and `zoo list` import
neither torch nor NumPy. A command's docstring is its help text.
"""

import gc
import warnings

import click

import zoo
from zoo.cli import audit, cache, catalog, compare, data, evaluate, explain, export, score, train
from zoo.cli.error_handling import ErrorHandlingGroup


@click.group(
    cls=ErrorHandlingGroup,
    context_settings={"help_option_names": ["-h", "--help"]},
    commands=[
        audit.audit_checkpoint,
        cache.cache_group,
        catalog.list_resources,
        catalog.show_resource,
        catalog.copy_recipe,
        catalog.pull_checkpoint,
        compare.compare_variants,
        data.data_group,
        evaluate.evaluate_predictor,
        explain.explain_image,
        export.export_checkpoint,
        score.score_images,
        train.train_model,
        train.pretrain_backbone,
    ],
)
@click.version_option(zoo.__version__)
def main() -> None:
    """Blind quality assessment of UHD images: score, train and compare graph models.

    Exit status: 0 on success, 1 if some inputs failed, and 2 if the arguments, recipe or data are
    invalid.
    """
    # Process-wide settings belong here, since the library must not change them.
    gc.set_threshold(20_000)  # Avoids repeated scans of torch's modules while they are imported.
    warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")  # Cell styles.
