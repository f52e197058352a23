"""Download files from the Hugging Face Hub and from URLs."""

import math
from pathlib import Path

from zoo.errors import DownloadError
from zoo.io.hashing import compute_sha256

MAX_DOWNLOAD_BYTES = 2_000_000_000  # The size limit of a pulled checkpoint.
_CHUNK_BYTES = 1 << 16
_TIMEOUT_SECONDS = 60


def download_hub_file(
    repository: str,
    *filenames: str,
    revision: str | None = None,
    refresh: bool = False,
    limit_size: bool = False,
) -> Path:
    """Return the cached path of the first of `filenames` that a Hub repository has.

    Args:
        repository: The repository, as "owner/name".
        filenames: Alternative files, in order of preference.
        revision: A commit or branch. None selects the default branch.
        refresh: Whether to check for an update. Otherwise a cached file needs no network access.
        limit_size: Whether to refuse a file larger than `MAX_DOWNLOAD_BYTES`.

    Raises:
        DownloadError: If none of the files can be downloaded.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    fetchers = [hf_hub_download] if refresh else [try_to_load_from_cache, hf_hub_download]
    errors = []
    for fetch in fetchers:
        for filename in filenames:
            try:
                if limit_size and fetch is hf_hub_download:
                    _check_size(_fetch_hub_file_size(repository, filename))
                path = fetch(repository, filename, revision=revision)  # type: ignore[operator]
            except Exception as error:  # The Hub client and its HTTP library share no base class.
                errors.append(error)
                continue
            if isinstance(path, str | Path):  # A cache miss returns None or a sentinel.
                return Path(path)
    causes = _format_cause_chain(errors[0])
    raise DownloadError(f"cannot download {filenames[0]} of {repository}: {causes}") from errors[0]


def download_url(url: str, destination: Path, sha256: str) -> None:
    """Download `url`, resuming after whatever `destination` already contains.

    Args:
        url: An HTTP or HTTPS URL.
        destination: The file to write. It is kept after a network error, and deleted if it is too
            large or has the wrong hash.
        sha256: The expected hash, in lower case.

    Raises:
        DownloadError: If the download fails.
    """
    import requests
    from filelock import FileLock

    destination.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(destination.with_suffix(".lock")):
        try:
            _download_remainder(url, destination)
        except DownloadError as error:
            destination.unlink(missing_ok=True)
            raise DownloadError(f"cannot download {url}: {error}") from None
        except requests.RequestException as error:
            raise DownloadError(
                f"cannot download {url}: {error}\nPull again to continue."
            ) from error
        actual_sha256 = compute_sha256(destination)
        if actual_sha256 != sha256:
            destination.unlink()
            raise DownloadError(
                f"{url} has SHA-256 {actual_sha256}, expected {sha256}; it was discarded"
            )


def _download_remainder(url: str, destination: Path) -> None:
    import requests

    from zoo.utils.progress import track_progress

    offset = destination.stat().st_size if destination.exists() else 0
    headers = {"Range": f"bytes={offset}-", "Accept-Encoding": "identity"}
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        if response.status_code == requests.codes.range_not_satisfiable:  # Already complete.
            return
        response.raise_for_status()
        if response.status_code != requests.codes.partial_content:  # The server ignored Range.
            offset = 0
        remaining_bytes = int(response.headers.get("Content-Length", 0))
        _check_size(offset + remaining_bytes)
        chunks = response.iter_content(_CHUNK_BYTES)
        chunk_count = math.ceil(remaining_bytes / _CHUNK_BYTES)
        with destination.open("ab" if offset else "wb") as file:
            for chunk in track_progress(chunks, chunk_count, "Downloading"):
                _check_size(file.tell() + len(chunk))  # Content-Length may be absent or wrong.
                file.write(chunk)


def _fetch_hub_file_size(repository: str, filename: str) -> int:
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        return get_hf_file_metadata(hf_hub_url(repository, filename)).size or 0
    except Exception:  # The download that follows reports the cause.
        return 0


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_DOWNLOAD_BYTES:
        raise DownloadError(
            f"it is larger than the checkpoint limit of {MAX_DOWNLOAD_BYTES / 1e9:g} GB"
        )


def _format_cause_chain(error: BaseException | None) -> str:
    """Join the messages of an error and its causes. The Hub client's own one is always the same."""
    lines: list[str] = []
    while error is not None:
        lines += [line.strip() for line in str(error).splitlines() if line.strip()]
        error = error.__cause__
    return "\n  ".join(dict.fromkeys(lines))
