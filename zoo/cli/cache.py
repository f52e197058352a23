"""The commands `zoo cache info` and `zoo cache clear`."""

import click

from zoo.cli.options import format_option
from zoo.cli.output import print_rows, print_text

cache_group = click.Group("cache", help="Inspect or clear the feature cache.")


@cache_group.command("info")
@format_option
def show_cache_info(output_format: str) -> None:
    """Show the cache's location, size limit and contents."""
    from zoo.features import cache_storage

    directory = cache_storage.get_feature_cache_directory()
    namespaces = cache_storage.list_namespaces()
    size = sum(namespace["bytes"] for namespace in namespaces)
    limit = cache_storage.get_size_limit()
    if output_format == "table":
        print_text(f"{directory}: {size / 1e9:.2f} of {limit / 1e9:g} GB")
    document = {"path": str(directory), "bytes": size, "limit": limit, "settings": namespaces}
    print_rows(namespaces, output_format, document)


@cache_group.command("clear")
def clear_cache() -> None:
    """Delete the cached features. Pulled checkpoints are kept."""
    from zoo.features import cache_storage

    print_text(f"Freed {cache_storage.clear_cache() / 1e9:.2f} GB.")
