"""From sweep files and arguments to rows and runs."""

from pathlib import Path

import pytest
import torch

import zoo
from zoo.config.overrides import diff_trees
from zoo.config.recipe import load_recipe
from zoo.io import resolver
from zoo.sweeps.planning import plan_sweep
from zoo.sweeps.rows import FinishedScorer, Variant, plan_rows
from zoo.sweeps.specification import load_specification
from zoo.utils.hardware import Hardware

BUNDLED_VARIANT_COUNTS = {
    "affinity": 2,
    "aga-ablation": 8,
    "clive-graphs": 12,
    "grid-size": 3,
    "leaderboard": 42,
    "loss-weights": 28,
    "neighbours": 13,
    "pipal-cross": 3,
    "replay": 3,
    "shared-maps": 2,
    "spatial-weight": 7,
    "sr4kiqa": 8,
    "uhd-systems": 12,
}


def load_rows(*args, **kwargs):
    return plan_rows(load_specification(*args, **kwargs))


@pytest.mark.parametrize("name", resolver.list_installed(resolver.SWEEP))
def test_bundled_sweep_has_the_expected_number_of_distinct_variants(name):
    with torch.device("meta"):
        baseline, *others = load_rows(name)
    assert 1 + len(others) == BUNDLED_VARIANT_COUNTS[name]
    assert not baseline.changes
    assert all(variant.changes for variant in others)


def test_no_bundled_sweep_is_missing():
    assert resolver.list_installed(resolver.SWEEP).keys() == BUNDLED_VARIANT_COUNTS.keys()


def test_varying_train_keys_of_a_closed_form_model_is_rejected():
    with torch.device("meta"), pytest.raises(zoo.ZooError, match="closed form"):
        load_rows("ridge", vary={"train.lr": [0.1, 0.2]})


def test_recipe_option_applies_a_bundled_sweep_to_another_recipe(tiny_recipe):
    original = load_recipe(tiny_recipe).to_dict()
    variants = load_rows("neighbours", recipe=tiny_recipe)
    assert len(variants) == 13
    for variant in variants:
        assert set(diff_trees(original, variant.recipe.to_dict())) == {"model.graph.k"}
    # The graph has 6 nodes, so every k from 8 up gives the baseline's graph.
    trained = [variant.name for variant in variants if not variant.equivalent_to]
    assert trained == ["graph.k=24", "graph.k=4"]
    narrowed = load_rows("neighbours", vary={"model.graph.k": [1, 3]}, recipe=tiny_recipe)
    assert [variant.name for variant in narrowed] == ["graph.k=1", "graph.k=3"]


def test_recipe_option_drops_published_values(tiny_recipe):
    sweep = {"recipes": ["quickstart"], "variants": {"a": {"published": 0.8}}}
    assert load_rows(sweep)[0].published == 0.8
    assert load_rows(sweep, recipe=tiny_recipe)[0].published is None


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--vary model.graph.k=6,8", "cannot differ"),
        ("--vary model.graph.k=5,6", "Use k below 5"),
        ("--vary model.graph=spatial_knn,feature_knn model.graph.k=6", "cannot differ"),
        ("--vary model.graph=spatial_knn,grid model.layers=mlp", "cannot differ"),
        ("--vary model.layers=gcn,gcn", "cannot differ"),
        ("--vary model.layers=gcn,swin", "token grid of one patch"),
        ("--vary model.layers=gcn,gta", 'Did you mean "gat"'),
        ("--vary data.split_seed=0,1", "cannot be paired"),
        ("--vary seed=0,1 seed=2", "seed is both set and varied"),
        ("--baseline nope", "no variant"),
        ("evaluate.live.name=live", "data.root is not set"),
        ("evaluate.test.name=live", "reserved for a split"),
        ("data.labels=absent.csv", "data.labels: no such file"),
        ("--precision=int8", "is not one of"),
        ("--folds=11", "11 folds require at least 11 groups"),
        ("--folds=3 data.test_fraction=0.3", "no effect"),
        ("--columns=srcc,plc", 'Did you mean "plcc"'),
        ("--label=a}b", "label"),
        ("--recipe=quickstart", "no source uses `recipes`"),
        ("scores.higher_is_better=false", "scores.higher_is_better: no such score table"),
        ("absent.csv", "no such score table: "),
    ],
)
def test_invalid_sweep_fails_before_anything_is_written(
    tiny_recipe, invoke_cli, arguments, expected_message
):
    for options in ([], ["--dry-run"]):
        command = ("compare", tiny_recipe, *arguments.split(), "--out=out", *options)
        assert expected_message in invoke_cli(*command, status=2).stderr
    assert not Path("out").exists()


def test_sweep_file_sets_keys_settings_and_the_baseline(tiny_recipe):
    Path("s.yaml").write_text(
        f"recipes: [{tiny_recipe}]\nset: {{seed: 4, train.epochs: 7}}\nseeds: 5\nbaseline: b\n"
        "variants: {a: {loss: l1}, b: {}, c: {train.epochs: 11}}"
    )
    variants = load_rows("s.yaml", ["train.epochs=9"])
    assert [(row.name, row.recipe.seed, row.recipe.train.epochs) for row in variants] == [
        ("b", 4, 9),
        ("a", 4, 9),
        ("c", 4, 11),
    ]
    assert load_specification("s.yaml").settings.seed_count == 5
    assert load_specification("s.yaml", seeds=2).settings.seed_count == 2
    Path("s.yaml").write_text("recipes: [quickstart]\nseed: 3")
    with pytest.raises(zoo.ZooError, match='Did you mean "seeds"'):
        load_specification("s.yaml")


def test_paths_on_an_axis_start_from_where_the_axis_is_defined():
    Path("sweeps").mkdir()
    Path("sweeps/s.yaml").write_text("recipes: [quickstart]\nvary: {data.labels: [a.csv]}")
    (variant,) = load_rows("sweeps/s.yaml", vary={"data.root": ["images"]})
    assert Path(variant.recipe.data.labels) == Path("sweeps/a.csv").absolute()
    assert Path(variant.recipe.data.root) == Path("images").absolute()


def test_bare_name_means_the_recipe_and_a_prefix_selects_the_checkpoint():
    _, scorer = load_rows(["quickstart", "checkpoint:gcn-clive"])
    assert isinstance(scorer, FinishedScorer)
    assert scorer.file.name == "gcn-clive.safetensors"
    (row,) = load_rows("gcn-clive", ["model.backbone=resnet10t"])
    assert isinstance(row, Variant)


def test_named_score_table_option_overrides_the_general_one():
    overrides = ["scores.b.higher_is_better=true", "scores.higher_is_better=false"]
    rows = load_rows(["a.csv", "b.csv"], overrides)
    assert [row.table_config.higher_is_better for row in rows] == [False, True]


@pytest.mark.parametrize(
    ("settings", "expected_runs"),
    [
        ({}, {"seed-0": (0, 0), "seed-1": (1, 0), "seed-2": (2, 0)}),
        ({"splits": 2}, {"seed-0": (0, 0), "split-1-seed-1": (1, 1)}),
        (
            {"splits": 2, "folds": 2},
            {
                "split-0-fold-0-of-2-seed-0": (0, 0),
                "split-0-fold-1-of-2-seed-1": (1, 0),
                "split-1-fold-0-of-2-seed-2": (2, 1),
                "split-1-fold-1-of-2-seed-3": (3, 1),
            },
        ),
    ],
)
def test_run_directory_names_and_seeds_are_stable(tiny_recipe, settings, expected_runs):
    spec = load_specification(tiny_recipe, vary={"model.layers": ["gcn"]}, **settings)
    runs = plan_sweep(spec, Path("out"), Hardware.select("cpu")).runs
    assert {run.directory.path.parent for run in runs} == {Path("out/runs/layers-gcn-9aaad3")}
    assert {
        run.directory.path.name: (run.recipe.seed, run.recipe.data.split_seed) for run in runs
    } == expected_runs
