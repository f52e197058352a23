"""Recipes: the bundled ones, overrides, error messages and YAML parsing."""

import csv
import math
import random
import re
from pathlib import Path

import pytest
import torch
from conftest import make_image
from small_recipes import make_small_training_recipe

import zoo
from zoo.checkpoints.file import Checkpoint
from zoo.components.readouts import ClosedForm
from zoo.config.overrides import diff_trees, pop_section
from zoo.config.recipe import load_data_config, load_recipe
from zoo.config.strict_yaml import dump_yaml
from zoo.io import resolver
from zoo.models.inputs import validate_image
from zoo.training.model_setup import build_model_and_objective

BUNDLED_RECIPES = resolver.list_installed(resolver.RECIPE)


@pytest.mark.parametrize("name", BUNDLED_RECIPES)
def test_bundled_recipe_trains_saves_loads_and_scores(name, writable_label_table, monkeypatch):
    monkeypatch.setattr("zoo.reports.run.render_run_report", lambda *args: "")
    recipe = make_small_training_recipe(name, writable_label_table)
    run = zoo.train(recipe, ["train.epochs=1", "train.lr=1e-3", "train.weight_ema=0"])
    weights = Checkpoint.read(run.directory / "model.safetensors").weights
    initial_model = zoo.build(recipe)
    updated_modules = {
        key.split(".")[0]
        for key, parameter in initial_model.named_parameters()
        if parameter.requires_grad and not torch.equal(weights[key], parameter)
    }
    if isinstance(initial_model.head.readout, ClosedForm):
        assert not updated_modules
        assert not any(parameter.requires_grad for parameter in initial_model.parameters())
        for key, tensor in initial_model.head.readout.state_dict().items():
            assert not torch.equal(weights[f"head.readout.{key}"], tensor)
    else:
        is_frozen = initial_model.encoder.is_frozen
        assert updated_modules == ({"head"} if is_frozen else {"head", "encoder"})

    row = next(csv.DictReader((run.directory / "predictions.csv").read_text().splitlines()))
    scorer = zoo.load(run)
    score = scorer.score(writable_label_table.parent / row["image"])
    assert score == pytest.approx(float(row["prediction"]), abs=0.01)
    assert math.isfinite(scorer.score(make_image(150, 200)))

    images = [validate_image(make_image(*size)) for size in ((70, 64), (140, 90))]
    with torch.no_grad():
        batched_score = scorer.model(images)[0].item()
        single_score = scorer.model(images[:1])[0].item()
    assert batched_score == pytest.approx(single_score, abs=0.01)


@pytest.mark.parametrize("name", BUNDLED_RECIPES)
def test_bundled_recipe_builds_at_full_size_and_documents_its_command(name):
    with torch.device("meta"):
        model, _ = build_model_and_objective(load_recipe(name))
    assert model.encoder.width > 0
    assert f"zoo train {name}" in BUNDLED_RECIPES[name].read_text()


def test_replacing_a_component_keeps_only_shared_options():
    model = load_recipe("uhd-gcn-small", ["model.graph=spatial_knn", "model.layers=gat"]).model
    assert model.graph == {
        "name": "spatial_knn",
        "k": 4,
        "temperature": 0.35,
        "affinity": "literal",
        "normalization": "row",
    }
    assert [(layer["name"], layer["depth"], layer["mix"]) for layer in model.layers] == [
        ("gat", 3, 0.55)
    ]


def test_replacing_the_backbone_drops_its_weights_file():
    base = {"extends": "uhd-gcn-small", "model.backbone.weights": "resnet.safetensors"}
    (backbone,) = load_recipe(base, ["model.backbone=resnet18.a1_in1k"]).model.backbone
    assert (backbone["weights"], backbone["frozen"]) == (None, True)


def test_mixed_stack_entry_is_replaced_by_index():
    layers = load_recipe("aga-iqa", ["model.layers.2=gcn"]).model.layers
    assert [layer["name"] for layer in layers[1:4]] == ["project", "gcn", "swin"]


def test_loss_key_replaces_all_terms_and_subkey_updates_one():
    assert list(load_recipe("uhd-gcn", ["loss=l1"]).loss) == ["l1"]
    terms = load_recipe("uhd-gcn", ["loss.rank=0", "loss.huber.delta=2"]).loss
    assert terms == {"correlation": {"weight": 0.8}, "huber": {"weight": 1, "delta": 2}}


def test_label_table_replaces_a_named_source_and_keeps_its_role():
    overrides = [f"data.sources.{index}.labels=t.csv" for index in (0, 1)]
    base = {"extends": "uhd-fast", "data.sources.1.labels": "old.csv", "data.sources.1.share": 0.37}
    first, second = load_recipe(base, overrides).data.sources
    assert (first.name, first.score_factor, first.bounds) == (None, 1, None)
    assert (second.order_only, second.share) == (True, 0.37)


def test_paths_are_relative_to_the_file_or_the_working_directory(tmp_path):
    Path("sub").mkdir()
    Path("sub/a.yaml").write_text("extends: uhd-gcn\ndata: {labels: lists\\a.csv, root: 2024}")
    data = load_recipe("sub/a.yaml").data
    assert (data.labels, data.root, data.name) == (
        f"{tmp_path}/sub/lists/a.csv",
        f"{tmp_path}/sub/2024",
        None,
    )
    assert load_recipe("sub/a.yaml", ["data.labels=b #1.csv"]).data.labels == f"{tmp_path}/b #1.csv"
    replaced = load_recipe("sub/a.yaml", ["data.name=clive"]).data
    assert (replaced.labels, replaced.root) == (None, None)


def test_overrides_are_independent_of_order_and_round_trip():
    choices = {
        "seed": [1, 7],
        "train.lr": [3e-5, 0.5],
        "model.graph": ["spatial_knn", "feature_knn"],
        "model.graph.k": [2, 5],
        "model.layers": ["gin", "mlp"],
        "model.layers.depth": [1, 4],
        "model.sampler.size": [16, 48],
        "loss.rank.weight": [0.5, 2.0],
    }
    base = load_recipe("quickstart")
    rng = random.Random(0)
    for _ in range(30):
        values = {key: rng.choice(choices[key]) for key in rng.sample(list(choices), 4)}
        overrides = [f"{key}={value}" for key, value in values.items()]
        recipe = load_recipe("quickstart", overrides)
        differences = diff_trees(base.to_dict(), recipe.to_dict())
        assert {key: new for key, (_, new) in differences.items()} == values
        assert load_recipe("quickstart", overrides[::-1]) == recipe
        Path("saved.yaml").write_text(dump_yaml(recipe.to_dict()))
        assert load_recipe("saved.yaml") == recipe


def test_extends_chain_is_limited_to_16_files():
    Path("1.yaml").write_text(dump_yaml(load_recipe("quickstart").to_dict()))
    for depth in range(2, 18):
        Path(f"{depth}.yaml").write_text(f"extends: {depth - 1}.yaml")
    assert load_recipe("16.yaml") == load_recipe("quickstart")
    with pytest.raises(zoo.ZooError, match="over 16 deep"):
        load_recipe("17.yaml")


def test_pop_section_removes_only_that_sections_keys():
    overrides = {"scores.sheet": "a", "scores_2.sheet": "b", "seed": 1}
    assert pop_section(overrides, "scores") == {"sheet": "a"}
    assert overrides == {"scores_2.sheet": "b", "seed": 1}


def test_data_config_rejects_keys_of_other_sections():
    assert load_data_config(None, ["data.split_seed=3"]).split_seed == 3
    with pytest.raises(zoo.ZooError, match=r"train\.lr: only data\.\* keys"):
        load_data_config(None, ["train.lr=1"])


def test_format_1_names_refer_to_the_v1_checkpoints():
    recipe = load_recipe({"format": 1, "extends": "uhd-fast", "init": "uhd-best"})
    assert (recipe.format, recipe.init) == (2, "uhd-best-v1")
    assert recipe.model == load_recipe("uhd-fast-v1").model
    assert load_recipe({"extends": "quickstart", "init": "uhd-best"}).init == "uhd-best"


def test_only_format_1_ignores_source_keys_next_to_sources():
    data = {"sources": [{"name": "clive"}], "score_factor": 2, "split_seed": 3}
    recipe = {"extends": "quickstart", "data": data}
    migrated = load_recipe(recipe | {"format": 1}).data
    assert (migrated.score_factor, migrated.split_seed) == (1, 3)
    with pytest.raises(zoo.ZooError, match=r"data\.sources\.0\.score_factor"):
        load_recipe(recipe)


@pytest.mark.parametrize(
    ("recipe", "overrides", "message"),
    [
        ("uhd-gnc", "", 'Did you mean "uhd-gcn"'),
        (
            "quickstart",
            "model.graph.temprature=1",
            'model.graph.temprature: hybrid_knn has no such option. Did you mean "temperature"',
        ),
        ("quickstart", "model.layers=gta", 'Did you mean "gat"'),
        ("quickstart", "model.backbone=resnet50.tv_in1", 'Did you mean "resnet50.tv_in1k"'),
        ("quickstart", "train.epoch=3", 'train.epoch: no such key. Did you mean "epochs"'),
        ("quickstart", "modle.graph=grid", 'Did you mean "model"'),
        ("quickstart", "loss.corelation=1", 'Did you mean "correlation"'),
        ("quickstart", "model.graph.k=0", "model.graph.k: Input should be greater than 0"),
        ("quickstart", "model.sampler.columns=18:12", "got '18:12'"),
        ("quickstart", "train.lr=nan", "train.lr"),
        ("quickstart", "train=3", "is a section"),
        ("quickstart", "seed.x=3", "seed"),
        ("quickstart", "epochs", "KEY=VALUE"),
        ("quickstart", "loss={mse:}", "loss"),
        ("aga-iqa", "model.layers=gcn", "the stack is mixed"),
        ("quickstart", "model.layers.4=gcn", "not an index"),
        ("quickstart", "model.layers=swin", "token grid of one patch"),
        (
            "quickstart",
            "model.layers=gat model.layers.heads=5",
            "heads must divide the width 64, got 5",
        ),
        ("quickstart", "loss.ordinal=1", "requires a readout that provides ordinal_logits"),
        ("quickstart", "model.sampler=multi_scale model.readout=concat", "same node count"),
        ("quickstart", "model.backbone.views=[mosaic]", 'no view "mosaic"'),
        ("quickstart", "model.backbone.stages=[9]", "stages must lie in"),
        ("quickstart", "model.nodes=tokens model.sampler.size=512", "over the limit"),
        (
            "quickstart",
            "model.sampler=crops model.sampler.separate=false model.graph=grid",
            "rows and columns",
        ),
        (
            "quickstart",
            "model.sampler=resize model.nodes=cells model.layers=aga model.layers.edges=per_edge",
            "requires model.graph=grid",
        ),
        ("quickstart", "train.batch_size=1", "train.batch_size must be at least 2"),
        ("quickstart", "loss=mse loss.mse=0", "no term has a weight above zero"),
        ("quickstart", "data.bounds=[5,5]", "then the highest, got [5.0, 5.0]"),
        ("quickstart", "data.folds=3 data.fold=3", "less than folds (3), got 3"),
        ("quickstart", "data.test_fraction=0.9", "leave nothing to train on"),
        ("quickstart", "data.folds=2 data.validation_fraction=0.5", "leave nothing to train on"),
    ],
)
def test_invalid_override_is_reported_before_data_is_read(recipe, overrides, message):
    with pytest.raises(zoo.ZooError, match=re.escape(message)):
        zoo.train(recipe, [*overrides.split(), "data.labels=absent.csv"])
    assert not Path("runs").exists()


RECIPE_TEXT = "extends: quickstart\ntrain:\n  lr: 1e-4  # café\n  epochs: 010\n"


@pytest.mark.parametrize(
    "content",
    [
        RECIPE_TEXT.encode("utf-8-sig"),
        RECIPE_TEXT.encode("utf-16"),
        RECIPE_TEXT.replace("\n", "\r\n").encode(),
        f"---\n{RECIPE_TEXT}\n\n".encode(),
    ],
)
def test_encoding_and_line_endings_do_not_change_a_recipe(content):
    Path("r.yaml").write_bytes(content)
    assert load_recipe("r.yaml") == load_recipe(
        "quickstart", {"train.lr": 0.0001, "train.epochs": 10}
    )


ALIAS_EXPANSION = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\nseed: 2", 'line 2: duplicate key "seed"'),
        ("train:\n\tlr: 1", "not tabs"),
        ("", "key: value"),
        ("extends: r.yaml", "cycle"),
        ("format: 3", "newer release"),
        ("seed: " + "[" * 5000, "nested more than"),
        ("seed: &a [*a]", "expands past"),
        (ALIAS_EXPANSION, "expands past"),
        ("#" * 300_000, "larger than"),
        ("seed: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        ("extends: quickstart\nmodel: {layers: os:system}", "no layers component"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_recipe_file_is_rejected(content, message):
    Path("r.yaml").write_text(content)
    with pytest.raises(zoo.ZooError, match=message):
        load_recipe("r.yaml")
