"""Readers of public datasets, on the original label files if available and otherwise on mocks."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from conftest import get_sample_path
from scipy.io import savemat

from zoo import ZooError, registry
from zoo.config.schema import DataConfig, SourceConfig
from zoo.datasets.loading import load_datasets
from zoo.datasets.public_sets import read_public_set
from zoo.datasets.samples import Dataset


def write_placeholder(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(path.as_posix())  # Distinct content; nothing here decodes it.


def load_public_set(name):
    """Return the dataset and its group count, and assert that no group spans splits."""
    (dataset,) = load_datasets(DataConfig(name=name, root="set"))
    assignments = {(sample.group, sample.split) for sample in dataset.samples if sample.group}
    assert len(assignments) == len({group for group, _ in assignments})
    return dataset, len(assignments)


@pytest.mark.parametrize(
    ("name", "label_directory", "image_directory", "first_sample", "splits", "group_count"),
    [
        ("uhd-iqa", "uhd-iqa", "training", ("1.jpg", 0.76), (4269, 904, 900), 0),
        ("koniq-10k", "koniq", "512x384", ("10004473376.jpg", 77.3836), (7058, 1000, 2015), 0),
        ("spaq", "spaq", "TestImage", ("00001.jpg", 48.86), (7788, 1112, 2225), 0),
        ("clive", "clive", "Images", ("100.bmp", None), (814, 116, 232), 0),
        ("biq2021", "biq2021", "Images", ("ss03 (3753).jpg", 0.8471), (9000, 1000, 2000), 0),
        ("tid2013", "tid2013", "distorted_images", ("I01_01_1.bmp", 5.51429), (2160, 240, 600), 25),
        ("csiq", "csiq", "dst_imgs/awgn", ("1600.AWGN.1.png", 0.061989), None, 30),
    ],
)
def test_original_label_files_give_the_published_counts(
    name, label_directory, image_directory, first_sample, splits, group_count
):
    shutil.copytree(
        get_sample_path(f"labels/{label_directory}"),
        "set",
        ignore=shutil.ignore_patterns("validation"),
        copy_function=shutil.copyfile,
    )
    Path("set").chmod(0o755)
    Path("set", image_directory).mkdir(parents=True)
    for row in read_public_set(SourceConfig(name=name, root="set")).rows:
        write_placeholder(Path("set", image_directory, row.name.lower()))
    dataset, actual_group_count = load_public_set(name)
    assert dataset.samples[0].name == first_sample[0]
    assert first_sample[1] is None or dataset.samples[0].score == pytest.approx(
        first_sample[1], abs=1e-4
    )
    counts = Counter(sample.split for sample in dataset.samples)
    if splits:
        assert (counts["train"], counts["validation"], counts["test"]) == splits
    else:
        assert counts.total() == 866
    assert (actual_group_count, dataset.higher_is_better) == (group_count, name != "csiq")


def test_kadid_is_grouped_by_reference():
    rows = [
        (f"I{reference:02}_01_{level:02}.png", f"I{reference:02}.png", level)
        for reference in range(10)
        for level in (1, 2)
    ]
    for name, _, _ in rows:
        write_placeholder(Path("set/kadid10k/images", name))
    Path("set/kadid10k/dmos.csv").write_text(
        "dist_img,ref_img,dmos,var\n"
        + "".join(f"{name},{group},{score},0.5\n" for name, group, score in rows)
    )
    dataset, group_count = load_public_set("KADID10k")
    assert (len(dataset.samples), group_count, dataset.higher_is_better) == (20, 10, True)
    assert dataset.samples[1].score == 2


def test_live_excludes_reference_images():
    for distortion, count in {
        "jp2k": 227,
        "jpeg": 233,
        "wn": 174,
        "gblur": 174,
        "fastfading": 174,
    }.items():
        for number in range(1, count + 1):
            write_placeholder(Path("set", distortion, f"img{number}.bmp"))
    savemat("set/dmos.mat", {"dmos": np.arange(982.0), "orgs": np.arange(982) < 203})
    savemat(
        "set/refnames_all.mat",
        {"refnames_all": np.array([f"r{index % 29}.bmp" for index in range(982)], object)},
    )
    dataset, group_count = load_public_set("live")
    assert (len(dataset.samples), group_count, dataset.higher_is_better) == (779, 29, False)
    assert {sample.name: sample.score for sample in dataset.samples}["wn/img1.bmp"] == 460


def test_pipal_is_grouped_by_label_file():
    Path("set/Train_Label").mkdir(parents=True)
    for reference in range(10):
        write_placeholder(Path(f"set/Distortion_{reference % 4 + 1}/A{reference:04}_00_00.bmp"))
        Path(f"set/Train_Label/A{reference:04}.txt").write_text(
            f"A{reference:04}_00_00.bmp,{1400 + reference}.5\n"
        )
    dataset, group_count = load_public_set("pipal")
    assert (group_count, dataset.samples[3].score) == (10, 1403.5)


def test_koniq_without_split_file_uses_the_0_to_100_scores():
    write_placeholder(Path("set/1024x768/1.jpg"))
    Path("set/koniq10k_scores_and_distributions.csv").write_text(
        "image_name,MOS,MOS_zscore\n1.jpg,3.8,77.4"
    )
    assert load_public_set("koniq")[0].samples[0].score == 77.4


@pytest.mark.parametrize("name", [name for name in registry.get_datasets() if name != "synthetic"])
@pytest.mark.parametrize("root", [None, "."])
def test_missing_dataset_error_has_url_and_layout(name, root):
    with pytest.raises(ZooError) as error:
        load_datasets(DataConfig(name=name, root=root))
    assert "https://" in str(error.value)
    assert registry.get_datasets()[name]["layout"] in str(error.value)


@pytest.mark.parametrize("root", ["set", "set/PIPAL", "set/PIPAL/training"])
def test_pipal_official_layout_is_found_from_any_root(root):
    training = Path("set/PIPAL/training")
    write_placeholder(Path("set/PIPAL/validation/Distortion_valid/A0000_10_00.bmp"))
    write_placeholder(training / "MOS_Scores_train/._A0001.txt")
    for reference in range(10):
        write_placeholder(
            training / f"Distortion/Distortion_{reference % 4 + 1}/A{reference:04}_00_00.bmp"
        )
        (training / f"MOS_Scores_train/A{reference:04}.txt").write_text(
            f"A{reference:04}_00_00.bmp,{1400 + reference}\n"
        )
    (dataset,) = load_datasets(DataConfig(name="pipal", root=root))
    assert [(sample.group, sample.score) for sample in dataset.samples] == [
        (f"A{reference:04}", 1400 + reference) for reference in range(10)
    ]


@pytest.mark.parametrize("has_original_scores", [False, True])
def test_live_prefers_the_realigned_scores(has_original_scores):
    Path("set/release2").mkdir(parents=True)
    savemat("set/release2/refnames_all.mat", {"refnames_all": np.array(["r.bmp"] * 982, object)})
    originals = np.arange(982) < 203
    savemat("set/dmos_realigned.mat", {"dmos_new": np.arange(982.0), "orgs": originals})
    if has_original_scores:
        savemat("set/release2/dmos.mat", {"dmos": np.zeros(982), "orgs": originals})
    labels = read_public_set(SourceConfig(name="live", root="set"))
    assert [row.score for row in labels.rows] == list(range(203, 982))
    assert labels.image_directories == [Path("set/release2")]


def test_live_score_files_have_different_scale_names():
    source = SourceConfig(name="LIVE")
    assert Dataset(source, "set/dmos.mat", False).get_scale_name() == "live x1"
    assert Dataset(source, "set/dmos_realigned.mat", False).get_scale_name() == "live realigned x1"


def test_sr4kiqa_groups_by_directory_and_counts_missing_files():
    Path("set").mkdir()
    Path("set/MOS.csv").write_text(
        "Face1_NN_x2.jpg,0.85,4.4\nDPSR_x2_01.png,0.5,3\nDPSR_x2_02.png,0,1\nFace1_NN_x8.jpg,0,1\n"
    )
    with pytest.raises(ZooError, match="has no directories with the images"):
        load_public_set("sr4kiqa")
    for name in ("Face1/Face1_NN_x2.jpg", "Face1/DPSR_x2_01.png", "Animal3/DPSR_x2_02.png"):
        write_placeholder(Path("set", name))
    dataset, _ = load_public_set("sr4kiqa")
    assert [(sample.group, sample.score) for sample in dataset.samples] == [
        ("Face1", 4.4),
        ("Face1", 3),
        ("Animal3", 1),
    ]
    assert dataset.notes == ["1 of 4 rows are skipped: their files are missing"]


def test_split_column_none_ignores_the_official_split():
    for number in range(10):
        write_placeholder(Path(f"set/512x384/{number}.jpg"))
    Path("set/koniq10k_distributions_sets.csv").write_text(
        "image_name,c1,MOS,set\n" + "".join(f"{index}.jpg,0,{index},test\n" for index in range(10))
    )
    (official,) = load_datasets(DataConfig(name="koniq", root="set"))
    (resplit,) = load_datasets(DataConfig(name="koniq", root="set", split_column="none"))
    assert (len(official.get_split("test")), official.has_predefined_split, official.notes) == (
        10,
        True,
        [],
    )
    assert (len(resplit.get_split("test")), resplit.has_predefined_split) == (2, False)


def test_group_column_none_ignores_groups():
    Path("set/distorted_images").mkdir(parents=True)
    Path("set/mos_with_names.txt").write_text("5.5 I01_01_1.bmp\n4.5 i01_01_2.bmp\n")
    labels = read_public_set(SourceConfig(name="tid2013", root="set", group_column="none"))
    assert [row.group for row in labels.rows] == [None, None]
    assert "different splits" in labels.notes[0]


@pytest.mark.parametrize("name", ["koniq", "synthetic"])
@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("file_column", "image"),
        ("score_column", "none"),
        ("split_column", "set"),
        ("group_column", "scene"),
        ("sheet", "one"),
        ("decimal", ","),
        ("encoding", "cp1252"),
    ],
)
def test_label_table_keys_are_rejected(name, key, value):
    with pytest.raises(ZooError, match=f"data.{key} has no effect"):
        read_public_set(SourceConfig(name=name, root=".", **{key: value}))
