"""Parsing of label tables, and the detection of their columns."""

import json
import re
import shutil
from pathlib import Path

import openpyxl
import pytest
from conftest import make_image

from zoo import ZooError
from zoo.config.recipe import load_data_config
from zoo.datasets.loading import load_datasets
from zoo.datasets.validation import summarize_dataset

EXPECTED_SCORES = {"a.png": 1.5, "b c.png": 20.25, "é.png": -3.0}
CANONICAL_TABLE = "image,score\na.png,1.5\nb c.png,20.25\nsub/é.png,-3\n"


@pytest.fixture(autouse=True)
def _write_images(_working_directory):
    Path("sub").mkdir()
    for seed, name in enumerate(["a.png", "b c.png", "sub/é.png"]):
        make_image(16, 16, seed).save(name)


def load_table(content, *overrides, name="t.csv"):
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return load_datasets(load_data_config(None, [f"data.labels={name}", *overrides]))[0]


def load_scores(*arguments, **options):
    return {sample.path.name: sample.score for sample in load_table(*arguments, **options).samples}


TABLE_VARIANTS = {
    "canonical": CANONICAL_TABLE,
    "tabs": CANONICAL_TABLE.replace(",", "\t"),
    "pipes": CANONICAL_TABLE.replace(",", " | "),
    "decimal commas": re.sub(r"(\d)\.(\d)", r"\1,\2", CANONICAL_TABLE.replace(",", ";")),
    "quoted decimal commas": re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', CANONICAL_TABLE),
    "separator hint": "sep=;\n" + CANONICAL_TABLE.replace(",", ";"),
    "byte-order mark": CANONICAL_TABLE.encode("utf-8-sig"),
    "CRLF": CANONICAL_TABLE.replace("\n", "\r\n"),
    "CR": CANONICAL_TABLE.replace("\n", "\r"),
    "header case": CANONICAL_TABLE.replace("image,score", " File Name , MOS "),
    "unconventional header": CANONICAL_TABLE.replace("image,score", "Bild,Note"),
    "no header": CANONICAL_TABLE.partition("\n")[2],
    "titles": "My ratings\nexported, 2024\n\n" + CANONICAL_TABLE,
    "empty rows and columns": "".join(f",{line},,\n,,,\n" for line in CANONICAL_TABLE.splitlines()),
    "score first": "score,image\n1.5,a.png\n20.25,b c.png\n-3,sub/é.png",
    "index column": ",image,score\n0,a.png,1.5\n1,b c.png,20.25\n2,sub/é.png,-3",
    "windows paths": CANONICAL_TABLE.replace("sub/", ".\\sub\\").replace(
        "a.png", "C:\\Users\\me\\a.png"
    ),
    "letter case": CANONICAL_TABLE.replace("a.png", "A.PNG").replace("sub/é", "SUB/e\u0301"),
    "no extensions": CANONICAL_TABLE.replace(".png", ""),
    "duplicate row": CANONICAL_TABLE + "a.png,1.50\n",
}


@pytest.mark.parametrize("variant", TABLE_VARIANTS)
def test_table_variants_give_the_same_scores(variant):
    assert load_scores(TABLE_VARIANTS[variant]) == EXPECTED_SCORES


def test_workbook_sheet_is_detected_or_selected():
    workbook = openpyxl.Workbook()
    for row in (
        ["Ratings"],
        [],
        [None, "Image", "MOS"],
        [None, "a.png", 1.5],
        [],
        [None, "b c.png", "20.25"],
        [None, "sub\\é.png", -3],
    ):
        workbook.active.append(row)
    workbook.create_sheet("Notes").append(["rated in", "spring"])
    workbook.save("t.xlsx")
    assert load_scores(None, name="t.xlsx") == EXPECTED_SCORES
    workbook.copy_worksheet(workbook.active)
    workbook.save("t.xlsx")
    with pytest.raises(ZooError, match=r"data\.sheet"):
        load_scores(None, name="t.xlsx")
    assert load_scores(None, "data.sheet=Sheet", name="t.xlsx") == EXPECTED_SCORES


@pytest.mark.parametrize(
    ("content", "override", "expected"),
    [
        ("image;score\na.png;1,234", "data.decimal=,", 1.234),
        ("image;score\na.png;1,234", "data.decimal=.", 1234),
        ("image;score\na.png;1,5\nb c.png;1.234", "data.decimal=,", 1.5),
        ("image,mos,rating\na.png,1,2", "data.score_column=rating", 2),
        ("image,alice,bob\na.png,1,2", "data.score_column=Bob", 2),
        ("left,right,score\nb c.png,a.png,2", "data.file_column=right", 2),
        ("image,dmos\na.png,2", "data.higher_is_better=false", 2),
        ("image,score,set\na.png,2,indoor", "data.split_column=none", 2),
        ("image,score,split,phase\na.png,2,train,test", "data.split_column=phase", 2),
        ("image,score,scene,ref_name\na.png,2,x,y", "data.group_column=ref_name", 2),
        ("image,score,phase\na.png,2,train\nb c.png,1,holdout", "data.split_column=none", 2),
        (CANONICAL_TABLE.encode("utf-16"), "data.encoding=utf-16", 1.5),
        (CANONICAL_TABLE.encode("cp1252"), "data.encoding=cp1252", 1.5),
    ],
)
def test_ambiguous_table_error_names_the_key_that_resolves_it(content, override, expected):
    with pytest.raises(ZooError, match=re.escape(override.partition("=")[0])):
        load_scores(content)
    assert load_scores(content, override)["a.png"] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CANONICAL_TABLE + "missing.png,1", "row 5 (missing.png): no such file"),
        (CANONICAL_TABLE.replace("1.5", ""), "row 2 (a.png): the score is blank"),
        (CANONICAL_TABLE.replace("1.5", "good"), 'row 2 (a.png): the score "good" is not a number'),
        (CANONICAL_TABLE.replace("1.5", "nan"), "not a number"),
        (CANONICAL_TABLE.replace("1.5", "1e999"), "not a number"),
        (CANONICAL_TABLE.replace("1.5", "1,5"), "more cells than the header"),
        (CANONICAL_TABLE.replace("a.png", ""), "row 2: the file name is blank"),
        (CANONICAL_TABLE + "A.png,9", "row 5 (A.png): conflicts with row 2"),
        ("a.png,\nb c.png,2\nsub/é.png,3", "row 1 (a.png): the score is blank"),
        ("image,score,split,group\na.png,1,train,x\nb c.png,2,test,x", "are in different splits"),
        ("image,score\na.png,\nb c.png,", "row 3 (b c.png): the score is blank"),
        ("image,score\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_invalid_rows_are_reported(content, message):
    with pytest.raises(ZooError, match=re.escape(message)):
        load_table(content)


def test_score_factor_multiplies_the_labels():
    actual = load_scores(CANONICAL_TABLE, "data.score_factor=2")
    assert actual == {"a.png": 3, "b c.png": 40.5, "é.png": -6}


@pytest.mark.parametrize(("positive", "negative"), [("Keep", "discard"), ("yes", "NO")])
def test_binary_labels_are_scores_of_1_and_0(positive, negative):
    actual = load_scores(f"image,verdict\na.png,{positive}\nb c.png,{negative}")
    assert actual == {"a.png": 1, "b c.png": 0}


def test_summary_counts_identical_files_as_duplicates():
    shutil.copy("a.png", "copy.png")
    summary = summarize_dataset(load_table(CANONICAL_TABLE + "copy.png,2"))
    assert (summary["images"], summary["duplicates"]) == (4, 1)


def test_predefined_split_is_kept():
    dataset = load_table("image,score,Split\na.png,1,Training\nb c.png,2,val\nsub/é.png,3,TEST")
    assert [sample.split for sample in dataset.samples] == ["train", "validation", "test"]


@pytest.mark.parametrize(
    "header", ["image,score,subset\n", "image,score,phase\n", "Bild,Note,Teil\n", ""]
)
@pytest.mark.parametrize("extension", [".png", ""])
def test_split_column_is_detected_by_its_values(header, extension):
    rows = "a.png,1,test\nb c.png,2,Train set\nsub/é.png,3,val".replace(".png", extension)
    dataset = load_table(header + rows)
    assert [sample.split for sample in dataset.samples] == ["test", "train", "validation"]
    assert dataset.notes == []


def test_columns_without_split_names_are_reported_as_unused():
    dataset = load_table(
        ",image,score,set,subset,status,empty,phase\n"
        "0,a.png,1,indoor,exclusive,valid,,test\n"
        "1,b c.png,2,outdoor,,valid,,train\n"
        "2,sub/é.png,3,indoor,,invalid,,val"
    )
    assert [sample.split for sample in dataset.samples] == ["test", "train", "validation"]
    assert dataset.notes == ['columns not used: column 1, "set", "subset", "status"']
    assert not load_table("image,score,subset\na.png,1,exclusive\nb c.png,2,").has_predefined_split


@pytest.mark.parametrize(
    "header", ["ref_name", "Reference Image", "ref_img_path", "scene_id", "content_id", "src_img"]
)
def test_conventional_group_headers_are_detected(header):
    dataset = load_table(f"dist,{header},score\na.png,x.png,1\nb c.png,x.png,2\nsub/é.png,y.png,3")
    assert [sample.group for sample in dataset.samples] == ["x.png", "x.png", "y.png"]


@pytest.mark.parametrize(
    "content",
    ["source_image,score\na.png,1", "image,score,source,content,ref_score\na.png,1,web,dog,2"],
)
def test_similar_headers_are_not_group_columns(content):
    assert [(sample.name, sample.group) for sample in load_table(content).samples] == [
        ("a.png", None)
    ]


def test_data_check_reports_all_problems(invoke_cli):
    Path("t.csv").write_text(CANONICAL_TABLE)
    summary = json.loads(invoke_cli("data", "check", "data.labels=t.csv", "--format=json").stdout)
    assert (summary["images"], summary["mean"], summary["sizes"]) == (3, 6.25, {"16x16": 3})
    Path("bad.png").write_text("not an image")
    Path("t.csv").write_text(CANONICAL_TABLE + "missing.png,1\nbad.png,2\na.png,x\n")
    report = invoke_cli("data", "check", "data.labels=t.csv", status=2).stdout
    assert report.count("Problem:") == 3 and "16x16" in report
