"""Safetensors files with a JSON header, a format version and a checksum. Nothing is pickled."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save
from torch import Tensor

from zoo.errors import ZooError
from zoo.io.files import write_file

_METADATA_KEY = "zoo"
_LENGTH_BYTES = 8  # A safetensors file starts with the length of its JSON index.


@dataclass(frozen=True)
class TensorFormat:
    """A reader and writer for one kind of tensor file.

    Attributes:
        kind: The name that is stored in the file and used in errors, such as "checkpoint".
        version: The format version to write, which is also the latest one that can be read.
    """

    kind: str
    version: int

    def encode(self, tensors: Mapping[str, Tensor], header: Any) -> bytes:
        """Serialize `tensors` and a JSON-serializable `header`, deterministically."""
        cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        metadata = {
            "kind": self.kind,
            "format": self.version,
            "crc32": _compute_checksum(cpu_tensors, header),
            "header": header,
        }
        # A single metadata entry, because safetensors writes several in random order.
        return save(cpu_tensors, {_METADATA_KEY: json.dumps(metadata, sort_keys=True)})

    def write(
        self, path: Path, tensors: Mapping[str, Tensor], header: Any, *, durable: bool = True
    ) -> int:
        """Write the file atomically, with fsync if `durable`, and return its size in bytes."""
        content = self.encode(tensors, header)
        write_file(path, content, durable=durable)
        return len(content)

    def matches_file(self, path: Path) -> bool:
        """Return whether `path` is a file of this kind, reading only its metadata."""
        try:
            with safe_open(path, "pt") as file:
                metadata = json.loads((file.metadata() or {}).get(_METADATA_KEY, "{}"))
        except (OSError, SafetensorError):
            return False
        return metadata.get("kind") == self.kind

    def read(self, path: Path) -> tuple[dict[str, Tensor], Any]:
        """Return the tensors, on the CPU, and the header.

        Raises:
            ZooError: If the file is of another kind, is corrupt, or has a newer format.
        """
        # Not memory-mapped: another process may replace or truncate the file.
        content = path.read_bytes()
        wrong_kind = f"{path}: not a {self.kind} of uhd-iqa-zoo"
        if not content.startswith(b"{", _LENGTH_BYTES):
            raise ZooError(
                f"{wrong_kind}: it is not a safetensors file, and pickles are never opened"
            )
        try:
            tensors = load(content)
            metadata = _parse_metadata(content)
            if metadata.get("kind") != self.kind:
                raise ZooError(wrong_kind)
            if metadata["format"] > self.version:
                raise ZooError(
                    f"{path}: {self.kind} format {metadata['format']} requires a newer release of "
                    f"uhd-iqa-zoo; this one reads up to {self.version}"
                )
            if metadata["crc32"] != _compute_checksum(tensors, metadata["header"]):
                raise ValueError("its checksum does not match")
        except (SafetensorError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise ZooError(f"{path}: the {self.kind} is corrupt: {error}") from error
        return tensors, metadata["header"]


def _parse_metadata(content: bytes) -> Any:
    index_length = int.from_bytes(content[:_LENGTH_BYTES], "little")
    index = json.loads(content[_LENGTH_BYTES : _LENGTH_BYTES + index_length])
    return json.loads(index.get("__metadata__", {}).get(_METADATA_KEY, "{}"))


def _compute_checksum(tensors: Mapping[str, Tensor], header: Any) -> int:
    checksum = zlib.crc32(json.dumps(header, sort_keys=True).encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].numpy().data, checksum)
    return checksum
