"""Resolve a checkpoint argument to a file, and pull checkpoints for offline use.

Importing this does not import torch.
"""

import logging
import os
import re
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import parse_qs, urlsplit

import yaml

from zoo.errors import ZooError
from zoo.io import resolver, resources
from zoo.io.downloads import download_hub_file, download_url
from zoo.io.files import replace_file
from zoo.io.hashing import compute_sha256
from zoo.io.resolver import CHECKPOINT, MODEL_FILENAME

logger = logging.getLogger(__name__)

DEFAULT_CHECKPOINT = "uhd-fast"
_NAME_PATTERN = r"\w[\w.-]*"


def read_catalog() -> dict[str, dict[str, Any]]:
    """Return the entries of checkpoints/index.yaml by name."""
    content = yaml.safe_load((resources.CHECKPOINT_DIRECTORY / "index.yaml").read_bytes())
    return {entry["name"]: entry for entry in content["checkpoints"]}


def list_pulled_checkpoints() -> dict[str, Path]:
    """Return the files of the checkpoints that were pulled from URLs, by name."""
    files = resolver.list_installed(CHECKPOINT)
    directory = resources.get_pulled_directory()
    return {name: file for name, file in files.items() if file.parent == directory}


def is_onnx(file: Path) -> bool:
    """Return whether `file` has the suffix of an ONNX export."""
    return file.suffix.lower() == ".onnx"


def is_bf16_validated(file: Path) -> bool:
    """Return whether `file` is a catalog checkpoint whose scores were measured to hold in bf16."""
    if file.parent != resources.CHECKPOINT_DIRECTORY:
        return False
    return read_catalog().get(file.stem, {}).get("bf16", False)


def resolve_checkpoint(checkpoint: str | os.PathLike[str], *, refresh: bool = False) -> Path:
    """Return the local file of a checkpoint, downloading it from the Hub if necessary.

    Args:
        checkpoint: A catalog or pulled name, a file, a run directory, or a Hub repository as
            "owner/name" or "hf:owner/name". `zoo.io.resolver` defines the precedence.
        refresh: Whether to check a cached Hub repository for an update.

    Raises:
        ZooError: If there is no such checkpoint, or a catalog file has the wrong hash.
    """
    name = os.fspath(checkpoint)
    if resolver.find_file(checkpoint, CHECKPOINT) is None:
        if os.path.isdir(name):
            raise ZooError(
                f"{Path(name)} has no {MODEL_FILENAME}. If its training was stopped, use --resume."
            )
        if repository := _parse_hub_repository(name):
            return download_hub_file(repository, MODEL_FILENAME, refresh=refresh, limit_size=True)
    file = resolver.resolve_file(checkpoint, CHECKPOINT)
    if file == resolver.find_installed(name, CHECKPOINT):
        if resolver.find_local(name, CHECKPOINT):
            logger.warning(
                'Using the installed checkpoint "%s". For the local one, pass ./%s', name, name
            )
        entry = read_catalog().get(name)
        if entry and compute_sha256(file) != entry["sha256"]:
            raise ZooError(f"{file} does not match the catalog's SHA-256; reinstall uhd-iqa-zoo")
    return file


def pull_checkpoint(source: str, sha256: str | None = None, name: str | None = None) -> str:
    """Download and verify a checkpoint and its backbones.

    Args:
        source: An HTTP or HTTPS URL, or anything that `resolve_checkpoint` accepts.
        sha256: The expected hash of the file. A URL requires it, here or as `#sha256=HASH`.
        name: The name under which to install a URL's file. The default is the file's stem.

    Returns:
        The argument that selects the checkpoint from now on.

    Raises:
        ZooError: If a download fails, the hash is wrong, or the file is not a checkpoint.
    """
    from zoo.checkpoints.file import Checkpoint

    if urlsplit(source).scheme in ("http", "https"):
        file = _install_from_url(source, sha256, name)
        source = file.stem
    else:
        file = resolve_checkpoint(source, refresh=True)
        if sha256 and compute_sha256(file) != sha256.lower():
            raise ZooError(f"{source} has SHA-256 {compute_sha256(file)}, expected {sha256}")
    Checkpoint.read(file).load_model()  # This downloads the backbones.
    return source


def _install_from_url(url: str, sha256: str | None, name: str | None) -> Path:
    from zoo.checkpoints.file import Checkpoint

    url_parts = urlsplit(url)
    sha256 = (sha256 or parse_qs(url_parts.fragment).get("sha256", [""])[0]).lower()
    if not re.fullmatch("[0-9a-f]{64}", sha256):
        raise ZooError("a URL requires the file's hash: add --sha256 HASH, or #sha256=HASH")
    name = name or PurePosixPath(url_parts.path).stem
    if not re.fullmatch(_NAME_PATTERN, name):
        raise ZooError(f'the name "{name}" is invalid; choose another with --name')
    file = resources.get_pulled_directory() / f"{name}{CHECKPOINT.suffix}"
    if name in read_catalog() or (file.exists() and compute_sha256(file) != sha256):
        raise ZooError(f'the name "{name}" is taken; choose another with --name')
    if not file.exists():
        # Named by its hash, so that an interrupted download resumes under any URL or name.
        download = file.with_name(f"{sha256}.download")
        download_url(url_parts._replace(fragment="").geturl(), download, sha256)
        Checkpoint.read(download)  # Install only a valid checkpoint.
        with replace_file(file) as temporary_path:
            download.rename(temporary_path)
    return file


def _parse_hub_repository(name: str) -> str | None:
    """Return "owner/name" if `name` is a Hub repository. A mistyped local path is not one."""
    repository = name.removeprefix("hf:")
    if not re.fullmatch(f"{_NAME_PATTERN}/{_NAME_PATTERN}", repository):
        return None
    path = Path(name)
    resembles_path = path.parent.exists() or path.suffix in (".safetensors", ".onnx")
    return repository if name.startswith("hf:") or not resembles_path else None
