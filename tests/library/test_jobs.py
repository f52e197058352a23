"""Resumable scoring jobs, and selection from their results files."""

import csv
import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pandas
import pytest
from conftest import make_image

import zoo
from zoo.errors import ZooError
from zoo.library.results_file import ResultsFile

pytestmark = pytest.mark.usefixtures("image_files")
parametrize_over_formats = pytest.mark.parametrize("out", [Path("a.csv"), Path("a.jsonl")], ids=str)


def run_job(scorer, out, paths="photos", **options):
    """Run a job, and return the paths that it scored instead of reusing."""
    rows = []
    zoo.scan(paths, scorer, out=out, on_row=rows.append, **options)
    return [row["path"] for row in rows]


def parse_paths(json_lines):
    return [json.loads(line)["path"] for line in json_lines.splitlines()]


@parametrize_over_formats
def test_resuming_a_truncated_file_reproduces_the_complete_file(detail_scorer, out):
    Path("photos/2b.jpg").write_text("not an image")
    shutil.copy("photos/3.jpg", 'photos/3 "é",\n=.jpg')
    assert len(run_job(detail_scorer, out, details=True)) == 8
    expected = out.read_bytes()
    line_ends = [index + 1 for index, byte in enumerate(expected) if byte == ord("\n")]
    if out.suffix == ".csv":
        del line_ends[0]  # The header is written atomically with the first row.
    lengths = {end + shift for end in line_ends[1:-1] for shift in (-2, -1, 0, 1)}
    lengths.update(range(line_ends[0], len(expected), 331))
    lengths.add(expected.find("é".encode()) + 1)
    for length in sorted(lengths):
        out.write_bytes(expected[: max(length, line_ends[0])])
        assert len(run_job(detail_scorer, out, details=True)) < 8
        assert out.read_bytes() == expected, length
    assert sorted(os.listdir()) == [out.name, "photos"]


@parametrize_over_formats
def test_finished_rows_survive_a_full_disk_and_an_interrupt(detail_scorer, out):
    def raise_interrupt(row):
        raise KeyboardInterrupt

    expected = list(zoo.scan("photos", detail_scorer, out="uninterrupted.jsonl"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1700, limits[1]))
    try:
        with pytest.raises(OSError, match=out.name):
            zoo.scan("photos", detail_scorer, out=out)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    saved_count = len(list(zoo.scan(out)))
    with pytest.raises(KeyboardInterrupt):
        zoo.scan("photos", detail_scorer, out=out, on_row=raise_interrupt)
    assert saved_count > 0
    assert len(run_job(detail_scorer, out)) == 5 - saved_count
    assert list(zoo.scan(out)) == expected


@parametrize_over_formats
def test_rerun_scores_only_new_and_modified_images(detail_scorer, out):
    old_rows = {row["path"]: row for row in zoo.scan("photos", detail_scorer, out=out)}
    make_image(150, 130, 20).save("photos/1.jpg")
    make_image(150, 130, 21).save("photos/0a.jpg")
    os.rename("photos/4.jpg", "moved.jpg")
    assert run_job(detail_scorer, out) == ["photos/0a.jpg", "photos/1.jpg"]
    rows = {row["path"]: row for row in ResultsFile(out).read_rows()}
    assert rows["photos/4.jpg"] == old_rows["photos/4.jpg"] | {"missing": True}
    assert rows["photos/1.jpg"]["score"] == detail_scorer.score("photos/1.jpg")
    assert zoo.scan(out).summary().missing_count == 1
    assert len(list(zoo.scan(out))) == 6
    os.rename("moved.jpg", "photos/4.jpg")
    assert run_job(detail_scorer, out, ["photos/4.jpg"]) == []
    assert len(list(zoo.scan(out))) == 7


def test_rechecking_a_finished_job_does_not_import_torch(detail_checkpoint, invoke_cli):
    Path("photos/bad.jpg").write_text("not an image")
    arguments = ["score", "photos", f"--checkpoint={detail_checkpoint}", "--bursts", "--out=a.csv"]
    invoke_cli(*arguments, status=1)
    modification_time = os.stat("a.csv").st_mtime_ns
    command = [sys.executable, "-X", "importtime", "-m", "zoo", *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1 and "6 scored, 1 failed" in process.stderr
    assert " zoo.library.job\n" in process.stderr  # The format that the next line relies on.
    assert " torch\n" not in process.stderr and " dgl\n" not in process.stderr
    assert os.stat("a.csv").st_mtime_ns == modification_time


def test_incompatible_file_is_preserved_unless_overwrite_is_set(
    detail_checkpoint, trained_run, invoke_cli
):
    invoke_cli("score", "photos", f"--checkpoint={detail_checkpoint}", "--out=a.csv")
    original = Path("a.csv").read_bytes()
    arguments = ["score", "photos", f"--checkpoint={trained_run.directory}"]
    assert "another checkpoint" in invoke_cli(*arguments, "--out=a.csv", status=2).stderr
    assert Path("a.csv").read_bytes() == original
    for name, content in (("b.csv", "image,score\n0.jpg,3\n"), ("b.jsonl", '{"custom": 1}')):
        Path(name).write_text(content)
        assert "--overwrite" in invoke_cli(*arguments, f"--out={name}", status=2).stderr
        assert Path(name).read_text() == content
    invoke_cli(*arguments, "--out=a.csv", "--overwrite")
    assert next(iter(zoo.scan("a.csv")))["score"] == zoo.load(trained_run).score("photos/0.jpg")


def test_file_scored_in_another_precision_is_rejected(detail_checkpoint):
    zoo.scan("photos/0.jpg", detail_checkpoint, out="a.csv", device="cpu", precision="fp32")
    with pytest.raises(ZooError, match=r"expected model@\w+ in bf16, got model@\w+ in fp32"):
        zoo.scan("photos/0.jpg", detail_checkpoint, out="a.csv", device="cpu", precision="bf16")


def test_failed_image_is_rescored_once_it_decodes(detail_scorer):
    image = Path("photos/0.jpg")
    content = image.read_bytes()
    status = image.stat()
    image.write_bytes(bytes(len(content)))
    os.utime(image, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert zoo.scan("photos", detail_scorer, out="a.csv").summary().failed_count == 1
    assert run_job(detail_scorer, "a.csv") == []
    image.write_bytes(content)
    os.utime(image, ns=(status.st_atime_ns, status.st_mtime_ns))  # Keeps the `stamp` column.
    assert run_job(detail_scorer, "a.csv") == ["photos/0.jpg"]
    assert zoo.scan("a.csv").summary().failed_count == 0


def test_row_without_details_is_rescored_when_details_are_requested(detail_scorer):
    first, second, *_ = zoo.scan("photos", detail_scorer, out="a.jsonl")
    del first["details"], first["flags"], first["signature"]
    ResultsFile(Path("a.jsonl")).write_rows([first, second])
    paths = ["photos/0.jpg", "photos/1.jpg"]
    assert run_job(detail_scorer, "a.jsonl", paths) == []
    assert run_job(detail_scorer, "a.jsonl", paths, details=True) == ["photos/0.jpg"]


def test_locked_results_file_is_rejected(detail_scorer):
    with ResultsFile(Path("a.csv")).acquire_lock(), pytest.raises(ZooError, match="another job"):
        zoo.scan("photos", detail_scorer, out="a.csv")


def test_spreadsheet_edits_are_preserved(detail_scorer):
    shutil.copy("photos/0.jpg", "=1+1.jpg")
    zoo.scan(["=1+1.jpg", "photos"], detail_scorer, out="a.csv", bursts=True)
    with open("a.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert rows[0][0] == "'=1+1.jpg"
    edited_rows = [
        [*(cell.upper() if cell.lower() in ("true", "false") else cell for cell in row), "keep"]
        for row in reversed(rows)
    ]
    with open("a.csv", "w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file).writerows([[*header, "note"], *edited_rows])
    make_image(150, 130, 20).save("photos/1.jpg")
    assert run_job(detail_scorer, "a.csv", ["=1+1.jpg", "photos"]) == ["photos/1.jpg"]
    assert [row["note"] for row in zoo.scan("a.csv")] == ["keep"] * 7


def test_file_saved_by_pandas_is_resumed(detail_scorer):
    Path("photos/bad.jpg").write_text("not an image")
    expected = list(zoo.scan("photos", detail_scorer, out="a.csv", bursts=True))
    pandas.read_csv("a.csv").to_csv("a.csv", index=False)
    assert run_job(detail_scorer, "a.csv") == []
    assert list(zoo.scan("a.csv")) == expected


def test_relative_paths_survive_a_move_and_a_new_working_directory(detail_scorer, monkeypatch):
    Path("old/results").mkdir(parents=True)
    os.rename("photos", "old/photos")
    monkeypatch.chdir("old")
    zoo.scan("photos", detail_scorer, out="results/a.csv")
    monkeypatch.chdir("..")
    os.rename("old", "new")
    assert next(iter(zoo.scan("new/results/a.csv")))["path"] == "new/photos/0.jpg"
    assert run_job(detail_scorer, "new/results/a.csv", Path("new/photos").absolute()) == []
    assert len(list(ResultsFile(Path("new/results/a.csv")).read_rows())) == 6


def test_paths_are_read_from_stdin(detail_checkpoint, invoke_cli):
    arguments = ["score", "-", f"--checkpoint={detail_checkpoint}", "--format=json"]
    result = invoke_cli(*arguments, stdin="\ufeffphotos/3.jpg\r\n\r\nphotos/1.jpg\n".encode())
    assert parse_paths(result.stdout) == ["photos/3.jpg", "photos/1.jpg"]
    assert "one path per line" in invoke_cli(*arguments, stdin=b"photos/1.jpg\0", status=2).stderr


def test_torchrun_results_match_a_single_process(detail_checkpoint, detail_scorer):
    os.remove("photos/5.jpg")
    Path("photos/2.jpg").write_text("not an image")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    options = [f"--checkpoint={detail_checkpoint}", "--device=cpu", "--out=a.csv", "--format=json"]
    command = [*launcher, "-m", "zoo", "score", "photos", *options]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.stderr.count("4 scored, 1 failed") == 1
    assert len(process.stdout.splitlines()) == 5
    expected_rows = zoo.scan("photos", detail_scorer, out="b.csv")
    for actual, expected in zip(zoo.scan("a.csv"), expected_rows, strict=True):
        assert actual.pop("score", 0) == pytest.approx(expected.pop("score", 0), abs=0.01)
        assert actual == expected


def test_selection_from_a_results_file_matches_selection_from_images(detail_checkpoint, invoke_cli):
    make_image(60, 50).save("photos/small.png")
    checkpoint_option = f"--checkpoint={detail_checkpoint}"
    invoke_cli("score", "photos", checkpoint_option, "--details", "--out=a.jsonl")
    rows = sorted(zoo.scan("a.jsonl"), key=lambda row: -row["score"])
    ranked_paths = [row["path"] for row in rows]
    median = rows[3]["score"]
    for options, expected in {
        "--top=2": ranked_paths[:2],
        "--top=2 --sort=worst": ranked_paths[:-3:-1],
        f"--sort=best --above={median}": ranked_paths[:4],
        f"--below={median}": sorted(ranked_paths[4:]),
        "--flag=tiny": ["photos/small.png"],
    }.items():
        for inputs in (["a.jsonl"], ["photos", checkpoint_option]):
            result = invoke_cli("score", *inputs, *options.split(), "--format=json")
            assert parse_paths(result.stdout) == expected, options
    summary = zoo.scan("a.jsonl").summary()
    assert summary.quartiles[::2] == [rows[-1]["score"], median, rows[0]["score"]]
    assert sum(summary.histogram) == 7
    assert "tiny 1." in invoke_cli("score", "a.jsonl").stderr
    assert "no effect" in invoke_cli("score", "a.jsonl", "--checkpoint=uhd-best", status=2).stderr
