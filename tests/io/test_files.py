"""Atomic writes, and the text and tensor formats."""

import os
import stat
from pathlib import Path

import pytest
import torch

import zoo
from zoo.io.files import replace_file, write_file, write_files
from zoo.io.tensor_files import TensorFormat
from zoo.io.text import format_csv, format_csv_row, unescape_csv_cell


@pytest.fixture
def link_target():
    """A file with mode 640, to which the symlink ./link points."""
    target = Path("directory/target")
    write_file(target, "old")
    target.chmod(0o640)
    Path("link").symlink_to(target)
    return target


@pytest.mark.parametrize(
    "write", [write_file, lambda path, text: write_files({path: text})], ids=["single", "multiple"]
)
def test_write_replaces_a_symlink_and_not_its_target(write, link_target):
    write(Path("link"), "new")
    assert not Path("link").is_symlink()
    assert (Path("link").read_text(), link_target.read_text()) == ("new", "old")


def test_in_place_update_follows_a_symlink_and_keeps_permissions(link_target):
    write_file(Path("link"), "new", in_place=True)
    assert Path("link").is_symlink()
    assert link_target.read_text() == "new"
    assert stat.S_IMODE(link_target.stat().st_mode) == 0o640
    assert os.listdir("directory") == ["target"]


def test_read_only_file_is_refused_only_on_request(monkeypatch):
    Path("a").write_text("old")
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # chmod does not restrict root.
    with pytest.raises(PermissionError, match="'a'"):
        write_file(Path("a"), "new", in_place=True)
    assert {file.name: file.read_text() for file in Path().iterdir()} == {"a": "old"}
    write_file(Path("a"), "new")
    write_file(Path("b"), "new", in_place=True)
    assert Path("a").read_text() == Path("b").read_text() == "new"


def test_interrupted_write_keeps_the_old_content_and_no_temporary_file():
    Path("a").write_text("old")
    with pytest.raises(KeyboardInterrupt), replace_file(Path("a")) as temporary_path:
        temporary_path.write_text("incomplete")
        raise KeyboardInterrupt
    assert {file.name: file.read_text() for file in Path().iterdir()} == {"a": "old"}


@pytest.mark.parametrize(("durable", "expected_count"), [(True, 1), (False, 0)])
def test_only_a_durable_write_calls_fsync(durable, expected_count, monkeypatch):
    descriptors = []
    monkeypatch.setattr(os, "fsync", descriptors.append)
    write_file(Path("a"), "text", durable=durable)
    assert len(descriptors) == expected_count


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@a", " =1", "'=1"])
def test_csv_formula_is_escaped_and_round_trips(text):
    assert format_csv_row([text]) == f"'{text}"
    assert unescape_csv_cell(f"'{text}") == text


def test_csv_has_the_union_of_columns_and_leaves_numbers_unescaped():
    assert format_csv([{"a": -1.5}, {"b": "'x"}]) == "a,b\n-1.5,\n,'x\n"
    assert unescape_csv_cell("'x") == "'x"


def test_tensor_file_checks_kind_version_and_checksum():
    path = Path("a.safetensors")
    file_format = TensorFormat("state", 2)
    byte_count = file_format.write(path, {"x": torch.arange(4.0)}, {"step": 1})
    assert byte_count == path.stat().st_size
    tensors, header = TensorFormat("state", 3).read(path)
    assert (tensors["x"].tolist(), header) == ([0, 1, 2, 3], {"step": 1})
    assert file_format.matches_file(path)
    assert not TensorFormat("checkpoint", 2).matches_file(path)
    with pytest.raises(zoo.ZooError, match="not a checkpoint"):
        TensorFormat("checkpoint", 2).read(path)
    with pytest.raises(zoo.ZooError, match="format 2 requires a newer release"):
        TensorFormat("state", 1).read(path)
    content = path.read_bytes()
    for corrupt_content in (content[:-1] + b"\0", content.replace(b"step", b"stop")):
        path.write_bytes(corrupt_content)
        with pytest.raises(zoo.ZooError, match="checksum does not match"):
            file_format.read(path)
