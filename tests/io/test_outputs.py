"""The overwrite policy, directly and through every command that writes."""

import errno
import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
from conftest import make_image, require_resource

import zoo
from zoo.io.outputs import OutputConflictError, OutputFiles, check_outputs

COMMANDS_BY_OUTPUT = {
    "out.csv": ("eval", "RUN", "--predictions=out.csv"),
    "out.jpg": ("explain", "a.png", "--checkpoint", "RUN", "--out=out.jpg"),
    "out.html": ("score", "a.png", "--checkpoint", "RUN", "--html=out.html"),
    "out/results.tex": ("compare", "RECIPE", "--seeds=1", "--out=out"),
}


def test_check_outputs_passes_only_existing_files_to_the_recognizer():
    files = [Path("a"), Path("b")]
    calls = []
    assert not check_outputs(files, calls.append, overwrite=True)
    files[1].touch()
    assert not check_outputs(files, calls.append, overwrite=True)
    assert calls == [[Path("b")]]


@pytest.mark.parametrize(
    ("resumable", "options"), [(False, "--overwrite"), (True, "--resume or --overwrite")]
)
def test_conflict_requires_overwrite(resumable, options):
    Path("a").touch()
    with pytest.raises(OutputConflictError) as error:
        check_outputs([Path("a")], lambda files: "a is foreign", resumable=resumable)
    assert str(error.value) == f"a is foreign. Choose another output path, or pass {options}."
    assert check_outputs([Path("a")], lambda files: "a is foreign", overwrite=True)


def test_overwrite_does_not_replace_a_directory():
    Path("a").mkdir()
    with pytest.raises(zoo.ZooError, match="a is not a regular file"):
        OutputFiles([Path("a")], overwrite=True)


def test_empty_file_is_replaced_without_overwrite():
    Path("a").touch()
    OutputFiles([Path("a")]).write("new")
    assert Path("a").read_text() == "new"


def test_file_created_after_the_check_is_not_replaced():
    outputs = OutputFiles([Path("a")])
    Path("a").write_text("user content")
    with pytest.raises(OutputConflictError):
        outputs.write("new")
    assert Path("a").read_text() == "user content"


def test_markers_keep_their_stored_names_and_move_with_the_directory():
    for content in ("old", "new", "new"):
        OutputFiles([Path("out/a")], directory=Path("out")).write(content)
    # The name that release 0.1.0 gave this marker.
    assert [file.name for file in Path("out/.written").iterdir()] == ["9276a8af30f141e5"]
    Path("out").rename("moved")
    OutputFiles([Path("moved/a")], directory=Path("moved")).write("newer")


@pytest.mark.parametrize("output", COMMANDS_BY_OUTPUT)
def test_command_replaces_only_its_own_unedited_output(
    output, trained_run, tiny_recipe, invoke_cli
):
    placeholders = {"RUN": trained_run.directory, "RECIPE": tiny_recipe}
    arguments = [placeholders.get(argument, argument) for argument in COMMANDS_BY_OUTPUT[output]]
    make_image().save("a.png")
    file = Path(output)
    file.parent.mkdir(exist_ok=True)
    file.write_text("user content")
    assert "--overwrite" in invoke_cli(*arguments, status=2).stderr
    assert file.read_text() == "user content"
    invoke_cli(*arguments, "--overwrite")
    invoke_cli(*arguments)
    edited_content = file.read_bytes() + b"edited"
    file.write_bytes(edited_content)
    invoke_cli(*arguments, status=2)
    assert file.read_bytes() == edited_content


def test_export_and_audit_check_outputs_before_running(trained_run, invoke_cli):
    require_resource(find_spec("onnxruntime"), "the extra `export`")
    Path("report.html").write_text("user content")
    Path("a.onnx").write_text("user content")
    run = trained_run.directory
    assert "--overwrite" in invoke_cli("export", run, "--out=a.onnx", status=2).stderr
    assert "--overwrite" in invoke_cli("audit", run, "--photos=.", "--out=.", status=2).stderr


def test_input_is_never_replaced(trained_run, tiny_recipe, writable_label_table, invoke_cli):
    table = writable_label_table
    shutil.copytree(trained_run.directory, "run")
    os.link(table, "linked.csv")
    image = next(table.parent.glob("*.png"))
    for output in (table, "linked.csv", "run/model.safetensors", "run/recipe.yaml", image):
        original_content = Path(output).read_bytes()
        arguments = ("eval", "run", f"data.labels={table}", "--predictions", output, "--overwrite")
        assert "is an input" in invoke_cli(*arguments, status=2).stderr
        assert Path(output).read_bytes() == original_content
    table = table.rename(table.with_name("predictions.csv"))
    for arguments in (
        (tiny_recipe, f"data.labels={table}", f"--out={table.parent}"),
        (tiny_recipe, "init=run", "--out=run"),
        ("run/recipe.yaml", "seed=1", "--out=run"),
    ):
        assert "is an input" in invoke_cli("train", *arguments, "--overwrite", status=2).stderr


def test_user_recipe_does_not_make_a_directory_resumable(tiny_recipe, invoke_cli):
    Path("recipe.yaml").write_text(f"extends: {tiny_recipe}")
    Path("report.html").write_text("user content")
    result = invoke_cli("train", "recipe.yaml", "--out=.", "--resume", status=2)
    assert "report.html" in result.stderr
    assert Path("report.html").read_text() == "user content"


def test_overwrite_keeps_the_old_run_until_the_new_one_finishes(
    trained_run, tiny_recipe, invoke_cli, monkeypatch
):
    def read_run_files():
        return {file.name: file.read_bytes() for file in Path("a").glob("[!.]*")}

    def raise_interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    shutil.copytree(trained_run.directory, "a")
    original_files = read_run_files()
    train = ("train", tiny_recipe, "--out=a")
    invoke_cli(*train, "train.lr=1e30", "loss=mse", "--overwrite", status=2)
    with monkeypatch.context() as patch:
        patch.setattr("zoo.training.run.write_results", raise_interrupt)
        invoke_cli(*train, "seed=1", "--overwrite", status=130)
    assert read_run_files() == original_files
    assert "Resuming" in invoke_cli(*train, "seed=1", "--resume").stderr
    assert zoo.load("a").checkpoint.recipe.seed == 1
    assert not Path("a/.replacement").exists()


def test_multi_file_write_is_atomic(monkeypatch):
    files = [Path("a"), Path("b")]
    synced_descriptors = []
    OutputFiles(files).write("old", "old")

    def fail_second_fsync(descriptor):
        if synced_descriptors:
            raise OSError(errno.ENOSPC, "No space left on device")
        synced_descriptors.append(descriptor)

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*'b'"):
        patch.setattr(os, "fsync", fail_second_fsync)
        OutputFiles(files).write("new", "new")
    assert {file.name: file.read_text() for file in Path().iterdir()} == {"a": "old", "b": "old"}
    OutputFiles(files).write("new", "new")
    assert [file.read_text() for file in files] == ["new", "new"]


def test_synthetic_dataset_replaces_no_existing_file(invoke_cli):
    Path("synthetic-000-0-blur.png").write_text("user content")
    assert "already exists" in invoke_cli("data", "synth", "--out=.", status=2).stderr
    assert [file.read_text() for file in Path().iterdir()] == ["user content"]
