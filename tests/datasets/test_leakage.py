"""Leakage prevention, and the `data` keys that describe a source."""

import csv
import re
from pathlib import Path

import pytest

import zoo
from zoo.config.recipe import load_data_config, load_recipe
from zoo.datasets.leakage import resolve_split_leakage
from zoo.datasets.loading import load_datasets
from zoo.datasets.ranked_groups import write_ranked_groups
from zoo.sweeps.rows import plan_rows
from zoo.sweeps.specification import load_specification


def write_source(name, rows):
    """Write a table from space-separated rows. Files with the same first letter are identical."""
    for row in rows.split():
        Path(row.split(",")[0]).write_text(row[0])
    Path(name).write_text("image,score,group,split\n" + "\n".join(rows.split()))
    return {"labels": name}


def load_from_overrides(overrides):
    return load_datasets(load_data_config(None, overrides))


def get_splits(dataset):
    return {sample.name[0]: sample.split for sample in dataset.samples}


def test_image_held_out_in_any_source_holds_out_its_groups():
    sources = [
        write_source("1.csv", "a.png,1,x,train b.png,2,x,train c.png,3,y,train d.png,4,z,val"),
        write_source("2.csv", "a2.png,1,p,test d2.png,2,q,train e.png,3,q,train f.png,4,y,val"),
    ]
    first, second = load_from_overrides({"data.sources": sources})
    assert get_splits(first) == {"a": "test", "b": "test", "c": "train", "d": "validation"}
    assert get_splits(second) == {"a": "test"} | dict.fromkeys("def", "validation")


def test_group_of_a_seen_image_keeps_the_split_in_which_it_was_seen():
    source = write_source(
        "1.csv", "a.png,1,x,test b.png,2,x,test c.png,3,y,train d.png,4,y,train e.png,5,z,val"
    )
    datasets = load_from_overrides({"data": source})
    hashes = {sample.name[0]: sample.content_hash for sample in datasets[0].samples}
    seen_hashes = {"train": {hashes["a"]}, "validation": {hashes["c"]}}
    (dataset,) = resolve_split_leakage(datasets, seen_hashes)
    assert get_splits(dataset) == dict.fromkeys("ab", "train") | dict.fromkeys("cde", "validation")


def test_group_seen_in_training_and_validation_counts_as_trained_on():
    source = write_source("1.csv", "a.png,1,x,test b.png,2,x,test c.png,3,y,val")
    datasets = load_from_overrides({"data": source})
    first, second, _ = datasets[0].samples
    seen_hashes = {"train": {first.content_hash}, "validation": {second.content_hash}}
    (dataset,) = resolve_split_leakage(datasets, seen_hashes)
    assert get_splits(dataset) == {"a": "train", "b": "train", "c": "validation"}
    assert dataset.notes == ["2 images keep the split in which the initial weights saw them"]


def test_official_test_split_is_unchanged_and_its_duplicates_are_unused():
    Path("set/Images").mkdir(parents=True)
    for split, names in (("Train", ["a1", *"bcdefghijk"]), ("Test", ["a2", "z"])):
        lines = "".join(f"{name}.jpg,0.{index}\n" for index, name in enumerate(names))
        Path(f"set/{split} (Images and MOS).csv").write_text(f"Image Name,MOS\n{lines}")
        for name in names:
            Path(f"set/Images/{name}.jpg").write_text(name[0])
    (dataset,) = load_from_overrides(["data.name=biq2021", "data.root=set"])
    assert [sample.name for sample in dataset.get_split("test")] == ["a2.jpg", "z.jpg"]
    assert [sample.name for sample in dataset.get_split("unused")] == ["a1.jpg"]


def test_ranked_groups_of_a_held_out_image_are_held_out(label_table):
    (rated,) = load_from_overrides({"data.labels": label_table})
    test_path = rated.get_split("test")[0].path
    train_paths = [sample.path for sample in rated.get_split("train")[::6]]
    ranked_table, _ = write_ranked_groups([test_path, *train_paths], Path("ranked"))
    sources = [{"labels": str(label_table)}, {"labels": str(ranked_table), "order_only": True}]
    samples = load_from_overrides({"data.sources": sources})[1].samples
    derived = [sample for sample in samples if sample.name.startswith(test_path.stem)]
    assert {sample.split for sample in derived} == {"test"}
    assert "train" in {sample.split for sample in samples}


def test_pairing_is_checked_after_init_changes_the_splits(trained_run, tiny_recipe, invoke_cli):
    vary = f"--vary=init=null,{trained_run.directory}"
    result = invoke_cli("compare", tiny_recipe, "data.split_seed=1", vary, "--out=out", status=2)
    assert "cannot be paired" in result.stderr
    assert not Path("out").exists()


def test_predictions_on_unseen_images_have_split_test(trained_run, label_table, invoke_cli):
    overrides = [f"data.labels={label_table}", "data.split_seed=3"]
    invoke_cli("eval", trained_run.directory, *overrides, "--predictions=p.csv")
    with open("p.csv") as file:
        assert [row["split"] for row in csv.DictReader(file)] == ["test"] * 12


@pytest.mark.parametrize(
    "override", ["higher_is_better=false", "bounds=[0,5]", "score_factor=2", "sheet=a"]
)
def test_source_key_is_rejected_outside_data_sources(override):
    key = override.partition("=")[0]
    with pytest.raises(zoo.ZooError, match=re.escape(f"data.sources.0.{key}")):
        load_recipe("uhd-fast", [f"data.{override}"])


def test_new_label_table_resets_inherited_source_keys_but_not_overrides():
    Path("r.yaml").write_text(
        "extends: quickstart\ndata: {labels: a.csv, root: a, higher_is_better: false}"
    )
    config = load_recipe("r.yaml", ["data.labels=b.csv"]).data
    assert (config.root, config.higher_is_better) == (None, None)
    assert load_recipe("r.yaml", ["data.labels=a.csv"]).data.higher_is_better is False
    specification = load_specification(
        ["r.yaml"], ["data.higher_is_better=false"], vary={"data.labels": ["b.csv", "c.csv"]}
    )
    configs = [variant.recipe.data for variant in plan_rows(specification)]
    assert {(config.root, config.higher_is_better) for config in configs} == {(None, False)}


def test_labels_outside_the_bounds_are_rejected(tiny_recipe, invoke_cli):
    assert "lie outside" in invoke_cli("train", tiny_recipe, "data.bounds=[0,5]", status=2).stderr
