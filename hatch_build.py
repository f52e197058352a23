"""Hatch build hook that bundles DGL's CPU build as `zoo/_vendor/dgl`.

DGL has no wheel for Python 3.13 or later. Its core library is loaded through ctypes, so the
contents of its cp312 wheel run on any later Python once the parts that are compiled for one
version of Python or torch are left out.
"""

import hashlib
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class DglWheel(NamedTuple):
    """A wheel of DGL on PyPI."""

    version: str
    platform_tag: str  # selects the download, and tags the wheel that is built
    sha256: str


DGL_WHEELS = {
    ("linux", "x86_64"): DglWheel(
        "2.1.0",
        "manylinux_2_28_x86_64",
        "af9b5974d667d11b9b2dc153981241c248a314c1a54880d4a2af12a00470b78d",
    ),
    ("linux", "aarch64"): DglWheel(
        "2.1.0",
        "manylinux_2_28_aarch64",
        "0f8605418e71191f7a4b43a5a6597e655512c7a48171ac042993d77c676f3092",
    ),
    ("darwin", "arm64"): DglWheel(
        "2.2.0",
        "macosx_12_0_arm64",
        "b05d98c1dc8c8cd30de5aaffbca4905dd6426ba3bb17c967cc99317d0c2d5685",
    ),
    ("win32", "AMD64"): DglWheel(
        "2.2.1",
        "win_amd64",
        "2d3d0a6143688a4e89a9eff348411e778d880feec23d6bd6ac727bc257f95435",
    ),
}
EXCLUDED_DIRECTORIES = {"_cy2", "_cy3", "_cython", "dgl_sparse", "graphbolt", "tensoradapter"}
VENDOR_DIRECTORY = "zoo/_vendor"


class BundleDglHook(BuildHookInterface):
    """Unpacks DGL into the wheel or, for an editable install, into the checkout."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Download DGL, and add it to the build."""
        self.staging_directory = tempfile.TemporaryDirectory()
        staging = Path(self.staging_directory.name)
        wheel = DGL_WHEELS.get((sys.platform, platform.machine()))
        if wheel is None:
            self.app.display_warning(
                f"DGL has no wheel for {sys.platform} on {platform.machine()}; install it yourself."
            )
            return
        if version == "editable":
            destination = Path(self.root, VENDOR_DIRECTORY)
            shutil.rmtree(destination, ignore_errors=True)
        else:
            destination = staging / "vendor"
            build_data["force_include"][str(destination)] = VENDOR_DIRECTORY
            build_data["tag"] = f"py3-none-{wheel.platform_tag}"
            build_data["pure_python"] = False
        unpack_wheel(download_wheel(wheel, staging), destination)
        shutil.copy(Path(self.root, "licenses/DGL.txt"), destination / "dgl/LICENSE")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        """Delete the download."""
        self.staging_directory.cleanup()


def download_wheel(wheel: DglWheel, directory: Path) -> Path:
    """Download `wheel` from the configured package index, and verify its SHA-256."""
    # pip does not expand a manylinux_2_N tag to the older tags that DGL's files carry.
    download_tag = wheel.platform_tag.replace("manylinux_2_28", "manylinux2014")
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", directory]
    command += ["--only-binary=:all:", "--python-version=3.12", f"--platform={download_tag}"]
    subprocess.run([*command, f"dgl=={wheel.version}"], check=True)
    (path,) = directory.glob("*.whl")
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    if sha256 != wheel.sha256:
        raise RuntimeError(f"{path.name}: expected SHA-256 {wheel.sha256}, got {sha256}")
    return path


def unpack_wheel(path: Path, destination: Path) -> None:
    """Extract the package `dgl` without `EXCLUDED_DIRECTORIES`."""
    with zipfile.ZipFile(path) as archive:
        members = [
            name
            for name in archive.namelist()
            if name.startswith("dgl/") and EXCLUDED_DIRECTORIES.isdisjoint(name.split("/"))
        ]
        archive.extractall(destination, members)
