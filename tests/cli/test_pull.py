"""`zoo pull`, against a loopback server and a mock of the Hugging Face Hub."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import NamedTuple

import pytest
from conftest import make_image

from zoo.checkpoints.catalog import list_pulled_checkpoints


class ServedCheckpoint(NamedTuple):
    url: str
    sha256: str
    request_offsets: list[int]


@pytest.fixture
def served_checkpoint(trained_run, empty_cache, monkeypatch):
    """A checkpoint on a loopback server that drops the first connection halfway."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    content = (trained_run.directory / "model.safetensors").read_bytes()
    request_offsets = []

    class RangeHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            offset = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            end = len(content) if request_offsets else len(content) // 2
            request_offsets.append(offset)
            self.send_response(206)
            self.send_header("Content-Length", len(content) - offset)
            self.end_headers()
            self.wfile.write(content[offset:end])

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), RangeHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/mine.safetensors"
        yield ServedCheckpoint(url, hashlib.sha256(content).hexdigest(), request_offsets)
        server.shutdown()


def test_pull_resumes_and_verifies_a_download_for_offline_use(served_checkpoint, invoke_cli):
    url, sha256, request_offsets = served_checkpoint
    assert "hash" in invoke_cli("pull", url, status=2).stderr
    assert "Pull again" in invoke_cli("pull", url, "--sha256", sha256, status=2).stderr
    assert not list_pulled_checkpoints()
    invoke_cli("pull", f"{url}#sha256={sha256}")
    assert request_offsets[1] > 0

    with_wrong_hash = ("pull", url, "--sha256", "0" * 64)
    assert "discarded" in invoke_cli(*with_wrong_hash, "--name=other", status=2).stderr
    assert "taken" in invoke_cli(*with_wrong_hash, status=2).stderr

    make_image().save("a.png")
    invoke_cli("score", "a.png", "--checkpoint=mine")
    assert len(request_offsets) == 3
    assert list(list_pulled_checkpoints()) == ["mine"]


def test_pull_enforces_the_size_limit(served_checkpoint, empty_cache, invoke_cli, monkeypatch):
    monkeypatch.setattr("zoo.io.downloads.MAX_DOWNLOAD_BYTES", 1000)
    url, sha256, _ = served_checkpoint
    assert "larger than" in invoke_cli("pull", url, "--sha256", sha256, status=2).stderr
    assert not list(empty_cache.parent.rglob("*.download"))


def test_hub_error_message_includes_its_cause(monkeypatch, invoke_cli):
    def fail_download(repository, filename, revision):
        raise OSError("An error happened.") from ConnectionError("certificate verify failed")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail_download)
    monkeypatch.setattr("zoo.io.downloads._fetch_hub_file_size", lambda *args: 0)
    assert "certificate verify failed" in invoke_cli("pull", "owner/model", status=2).stderr


def test_hub_is_queried_for_a_repository_but_not_for_a_mistyped_path(
    trained_run, monkeypatch, invoke_cli
):
    downloads = []

    def record_download(repository, filename, revision):
        downloads.append((repository, filename))
        return trained_run.directory / "model.safetensors"

    def get_file_size(repository, filename):
        return 3e9 if "larger" in repository else 0

    monkeypatch.setattr("huggingface_hub.hf_hub_download", record_download)
    monkeypatch.setattr("zoo.io.downloads._fetch_hub_file_size", get_file_size)
    assert "limit of 2 GB" in invoke_cli("pull", "owner/larger-model", status=2).stderr
    invoke_cli("pull", "owner/model")
    Path("runs").mkdir()
    invoke_cli("pull", "runs/typo", status=2)
    assert downloads == [("owner/model", "model.safetensors")]
