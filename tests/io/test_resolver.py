"""The precedence of installed names, local files and run directories."""

import os
from pathlib import Path

import pytest

import zoo
from zoo.checkpoints.catalog import list_pulled_checkpoints, resolve_checkpoint
from zoo.config.recipe import load_recipe
from zoo.io import resolver, resources
from zoo.io.files import write_file
from zoo.io.resolver import CHECKPOINT, PRETRAINING, RECIPE, SWEEP, resolve_file


@pytest.mark.parametrize("kind", [RECIPE, PRETRAINING, SWEEP], ids=lambda kind: kind.label)
def test_local_yaml_file_wins_over_a_bundled_name(kind):
    name, bundled_file = next(iter(resolver.list_installed(kind).items()))
    assert resolve_file(name, kind) == bundled_file
    Path(name).touch()
    assert resolve_file(name, kind) == Path(name)


def test_bundled_recipe_wins_over_a_run_directory():
    write_file(Path("quickstart/recipe.yaml"), "")
    assert resolve_file("quickstart", RECIPE) == resources.RECIPE_DIRECTORY / "quickstart.yaml"
    assert resolve_file("./quickstart", RECIPE) == Path("quickstart/recipe.yaml")


def test_relative_path_starts_from_the_base_directory_with_either_separator():
    file = Path("base/sub/a.yaml")
    write_file(file, "")
    assert resolve_file("sub\\a.yaml", RECIPE, base_directory=Path("base")) == file
    assert resolver.find_file("sub/a.yaml", RECIPE) is None


def test_unknown_name_suggests_a_name_of_any_searched_kind():
    with pytest.raises(zoo.ZooError, match=r'no sweep or recipe named "quickstrat".*"quickstart"'):
        resolve_file("quickstrat", SWEEP, RECIPE)


def test_catalog_name_wins_over_a_local_directory(caplog):
    local_file = Path("gcn-clive/model.safetensors")
    write_file(local_file, "")
    assert resolve_checkpoint("./gcn-clive") == resolve_checkpoint(Path("gcn-clive")) == local_file
    assert not caplog.records
    assert resolve_checkpoint("gcn-clive").parent == resources.CHECKPOINT_DIRECTORY
    assert "pass ./gcn-clive" in caplog.text
    assert load_recipe("quickstart", ["init=gcn-clive"]).init == "gcn-clive"
    assert load_recipe("quickstart", ["init=./gcn-clive"]).init == os.path.abspath("gcn-clive")
    assert resolver.format_checkpoint_argument(Path("gcn-clive")) == "./gcn-clive"
    assert resolver.format_checkpoint_argument(Path("other")) == "other"


def test_hub_repository_in_init_is_not_made_a_path():
    assert load_recipe("quickstart", ["init=owner/name"]).init == "owner/name"


def test_pulled_checkpoint_resolves_by_name_but_cannot_shadow_the_catalog(empty_cache):
    directory = resources.get_pulled_directory()
    for name in ("custom", "gcn-clive"):
        write_file(directory / f"{name}.safetensors", "")
    assert resolve_file("custom", CHECKPOINT) == directory / "custom.safetensors"
    assert resolve_file("gcn-clive", CHECKPOINT).parent == resources.CHECKPOINT_DIRECTORY
    assert list(list_pulled_checkpoints()) == ["custom"]


def test_directory_without_a_model_suggests_resume():
    Path("stopped").mkdir()
    with pytest.raises(zoo.ZooError, match=r"stopped has no model\.safetensors.*--resume"):
        resolve_checkpoint("stopped")
