"""Readers of public datasets in their published layouts, as `registry/datasets.yaml` lists them."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from zoo import registry
from zoo.config.schema import SourceConfig
from zoo.datasets.label_rows import FileFinder, LabelRow, Labels
from zoo.datasets.label_tables import read_label_table
from zoo.datasets.spreadsheets import parse_number, read_rows
from zoo.errors import ZooError, format_suggestion

_TABLE_KEYS = (
    "file_column",
    "score_column",
    "split_column",
    "group_column",
    "sheet",
    "decimal",
    "encoding",
)
_CLIVE_PRACTICE_IMAGE_COUNT = 7  # The first images were used to train the raters.
_CSIQ_HEADER_ROW = 4
_CSIQ_FILE_NAME_TYPES = {"noise": "AWGN", "jpeg 2000": "jpeg2000"}
_LIVE_IMAGE_COUNTS = {"jp2k": 227, "jpeg": 233, "wn": 174, "gblur": 174, "fastfading": 174}


def resolve_dataset_name(name: str) -> str:
    """Return the registered name, ignoring letter case, punctuation and a "10k" suffix."""
    registered = {re.sub(r"\W|10k", "", key): key for key in registry.get_datasets()}
    if match := registered.get(re.sub(r"[\W_]|10k", "", name.lower())):
        return match
    suggestion = format_suggestion(name, registered.values())
    raise ZooError(f'data.name: no dataset "{name}". {suggestion}')


def read_public_set(source: SourceConfig) -> Labels:
    """Read the labels of the dataset `source.name` from the directory `source.root`.

    Raises:
        ZooError: Files are missing or malformed, or `source` sets an option for label tables.
    """
    name = resolve_dataset_name(source.name or "")
    _reject_table_keys(name, source)
    labels = _read_labels(name, source.root)
    if source.split_column == "none":
        labels.rows = [replace(row, split=None) for row in labels.rows]
        labels.is_official = False
    if source.group_column == "none" and any(row.group for row in labels.rows):
        labels.rows = [replace(row, group=None) for row in labels.rows]
        labels.notes.append("without groups, versions of one scene can be in different splits")
    return labels


def _reject_table_keys(name: str, source: SourceConfig) -> None:
    for key in _TABLE_KEYS:
        value = getattr(source, key)
        accepts_none = key in ("split_column", "group_column")
        if value == SourceConfig.model_fields[key].default or (accepts_none and value == "none"):
            continue
        remedy = "Remove it or set it to none" if accepts_none else "Remove it"
        raise ZooError(
            f"data.{key} has no effect on {name}, whose layout is fixed. {remedy}, "
            "or read the file as a label table with data.labels."
        )


def _read_labels(name: str, root: str | None) -> Labels:
    if name == "synthetic":
        from zoo.datasets.synthetic import ensure_synthetic_table

        labels = read_label_table(ensure_synthetic_table(), SourceConfig())
        return replace(labels, origin="synthetic")
    entry = registry.get_datasets()[name]
    instructions = (
        f"Download {name} from {entry['address']}\n"
        f"and set data.root to the directory that contains: {entry['layout']}"
    )
    if not root:
        raise ZooError(f"data.root is not set.\n{instructions}")
    try:
        return _READERS[name](Path(root))
    except FileNotFoundError as error:
        raise ZooError(f"data.root: {root} has no {error}.\n{instructions}") from None
    except (KeyError, ValueError, IndexError) as error:
        raise ZooError(
            f"{root}: the labels of {name} are malformed ({error}).\n{instructions}"
        ) from error


def _find_paths(root: Path, *patterns: str) -> list[Path]:
    """Return the matches of the first pattern that has any, in `root` or one level below it."""
    for pattern in patterns:
        if paths := sorted(root.glob(pattern)) or sorted(root.glob(f"*/{pattern}")):
            return paths
    raise FileNotFoundError(" or ".join(patterns))


def _find_path(root: Path, *patterns: str) -> Path:
    return _find_paths(root, *patterns)[0]


def _read_table(
    path: Path,
    image_directories: list[Path],
    file_column: str,
    score_column: str,
    group_column: str = "none",
) -> Labels:
    config = SourceConfig(
        file_column=file_column,
        score_column=score_column,
        group_column=group_column,
        higher_is_better=True,
    )
    labels = read_label_table(path, config)
    # Unused columns are expected in a fixed layout, so their note is dropped.
    return replace(labels, image_directories=image_directories, is_official=True, notes=[])


def _read_mat_file(path: Path) -> dict[str, Any]:
    from scipy.io import loadmat, matlab

    try:
        return loadmat(path, squeeze_me=True)
    except (matlab.MatReadError, OSError) as error:
        raise ValueError(f"{path.name}: {error}") from error


def _parse_score(cell: str) -> float:
    score = parse_number(cell, ".")
    if score is None:
        raise ValueError(f'expected a numeric score, got "{cell}"')
    return score


def _read_uhd_iqa(root: Path) -> Labels:
    path = _find_path(root, "uhd-iqa-metadata.csv")
    directories = [path.parent / name for name in ("training", "validation", "test", ".")]
    return _read_table(path, directories, "image_name", "quality_mos")


def _read_koniq(root: Path) -> Labels:
    path = _find_path(
        root, "koniq10k_distributions_sets.csv", "koniq10k_scores_and_distributions.csv"
    )
    score_column = "MOS" if path.stem.endswith("sets") else "MOS_zscore"  # the 0-100 scale
    return _read_table(path, [_find_path(root, "1024x768", "512x384")], "image_name", score_column)


def _read_spaq(root: Path) -> Labels:
    path = _find_path(root, "Annotations/MOS and Image attribute scores.xlsx")
    return _read_table(path, [_find_path(root, "TestImage")], "Image name", "MOS")


def _read_clive(root: Path) -> Labels:
    path = _find_path(root, "Data/AllMOS_release.mat")
    names = _read_mat_file(_find_path(root, "Data/AllImages_release.mat"))["AllImages_release"]
    scores = _read_mat_file(path)["AllMOS_release"]
    rows = [
        LabelRow(f"entry {number}", str(name), float(score))
        for number, (name, score) in enumerate(zip(names, scores, strict=True), 1)
    ]
    return Labels(str(path), rows[_CLIVE_PRACTICE_IMAGE_COUNT:], [_find_path(root, "Images")])


def _read_biq2021(root: Path) -> Labels:
    rows = []
    problems = []
    for split in ("train", "test"):
        path = _find_path(root, f"{split.title()} (Images and MOS).csv")
        labels = _read_table(path, [], "Image Name", "MOS")
        rows += [
            replace(row, location=f"{split} {row.location}", split=split) for row in labels.rows
        ]
        problems += labels.problems
    directories = [_find_path(root, "Images")]
    return Labels(str(root), rows, directories, is_official=True, problems=problems)


def _read_kadid(root: Path) -> Labels:
    path = _find_path(root, "dmos.csv")  # Higher is better, despite the name.
    return _read_table(path, [_find_path(root, "images")], "dist_img", "dmos", "ref_img")


def _read_tid2013(root: Path) -> Labels:
    path = _find_path(root, "mos_with_names.txt")
    rows = [
        LabelRow(f"row {number}", cells[1], _parse_score(cells[0]), group=cells[1][:3].lower())
        for number, cells in read_rows(path, SourceConfig())
    ]
    return Labels(str(path), rows, [_find_path(root, "distorted_images")])


def _read_csiq(root: Path) -> Labels:
    path = _find_path(root, "csiq.DMOS.xlsx", "csiq*.xlsx")
    sheet_rows = read_rows(path, SourceConfig(sheet="all_by_image"))
    sheet_rows = [row for row in sheet_rows if row.number >= _CSIQ_HEADER_ROW]
    rows = []
    for number, cells in sheet_rows[1:]:
        record = dict(zip(sheet_rows[0].cells, cells, strict=True))
        distortion = _CSIQ_FILE_NAME_TYPES.get(record["dst_type"], record["dst_type"])
        name = f"{record['image']}.{distortion}.{record['dst_lev']}.png"
        score = _parse_score(record["dmos"])
        rows.append(LabelRow(f"row {number}", name, score, group=record["image"]))
    image_root = _find_path(root, "dst_imgs")
    directories = [*sorted(image_root.iterdir()), image_root]
    return Labels(str(path), rows, directories, higher_is_better=False)


def _read_live(root: Path) -> Labels:
    # The realigned scores are a separate download, and the ones that papers use.
    path = _find_path(root, "dmos_realigned.mat", "dmos.mat")
    references_path = _find_path(root, "refnames_all.mat")
    variables = _read_mat_file(path)
    references = _read_mat_file(references_path)["refnames_all"]
    scores = variables["dmos" if path.name == "dmos.mat" else "dmos_new"]
    names = [
        f"{distortion}/img{number}.bmp"
        for distortion, count in _LIVE_IMAGE_COUNTS.items()
        for number in range(1, count + 1)
    ]
    entries = zip(names, scores, variables["orgs"], references, strict=True)
    rows = [
        LabelRow(f"entry {number}", name, float(score), group=str(reference))
        for number, (name, score, is_original, reference) in enumerate(entries, 1)
        if not is_original
    ]
    return Labels(str(path), rows, [references_path.parent], higher_is_better=False)


def _read_pipal(root: Path) -> Labels:
    root = next(root.glob("*/training"), root)
    rows = [
        LabelRow(f"{path.name} row {number}", cells[0], _parse_score(cells[1]), group=path.stem)
        for path in _find_paths(root, "MOS_Scores_train/[!.]*.txt", "Train_Label/[!.]*.txt")
        for number, cells in read_rows(path, SourceConfig())
    ]
    return Labels(str(root), rows, _find_paths(root, "Distortion/Distortion_*/", "Distortion_*/"))


def _read_sr4kiqa(root: Path) -> Labels:
    path = _find_path(root, "MOS.csv")
    scene_directories = sorted(child for child in path.parent.iterdir() if child.is_dir())
    finder = FileFinder(scene_directories)
    labels = Labels(str(path), [], scene_directories)
    table_rows = read_rows(path, SourceConfig())
    for number, (name, _, score) in table_rows:
        # The directory identifies the scene. File names such as DPSR_x2_03_d_01.png do not.
        if matches := finder.find_files(name):
            scene = matches[0].parent.name
            labels.rows.append(LabelRow(f"row {number}", name, _parse_score(score), group=scene))
    if not labels.rows:
        raise FileNotFoundError("directories with the images that MOS.csv lists")
    if missing_count := len(table_rows) - len(labels.rows):
        labels.notes.append(
            f"{missing_count} of {len(table_rows)} rows are skipped: their files are missing"
        )
    return labels


_READERS: dict[str, Callable[[Path], Labels]] = {
    "uhd-iqa": _read_uhd_iqa,
    "koniq-10k": _read_koniq,
    "spaq": _read_spaq,
    "clive": _read_clive,
    "biq2021": _read_biq2021,
    "kadid-10k": _read_kadid,
    "tid2013": _read_tid2013,
    "csiq": _read_csiq,
    "live": _read_live,
    "pipal": _read_pipal,
    "sr4kiqa": _read_sr4kiqa,
}
