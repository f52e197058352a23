"""Downloads, with the HTTP and Hub clients mocked."""

import hashlib
import io
from pathlib import Path

import pytest
import requests

from zoo.io.downloads import download_hub_file, download_url


@pytest.mark.parametrize(
    ("status_code", "body"),
    [(206, b"def"), (200, b"abcdef")],
    ids=["range-supported", "range-ignored"],
)
def test_interrupted_download_is_completed(status_code, body, monkeypatch):
    def get_response(url, headers, **options):
        assert headers["Range"] == "bytes=3-"
        response = requests.Response()
        response.status_code = status_code
        response.raw = io.BytesIO(body)
        return response

    monkeypatch.setattr(requests, "get", get_response)
    Path("file").write_bytes(b"abc")
    download_url("mock://file", Path("file"), hashlib.sha256(b"abcdef").hexdigest())
    assert Path("file").read_bytes() == b"abcdef"


@pytest.mark.parametrize(("refresh", "expected"), [(False, "cached"), (True, "downloaded")])
def test_cached_hub_file_is_used_unless_refreshing(refresh, expected, monkeypatch):
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *args, **kwargs: "cached")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *args, **kwargs: "downloaded")
    assert download_hub_file("owner/name", "file", refresh=refresh) == Path(expected)
