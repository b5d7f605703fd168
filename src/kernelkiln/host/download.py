"""Download files with the credentials of this machine's indexes, and check them against a hash."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

import requests

from kernelkiln.errors import CheckFailedError, HostError
from kernelkiln.files import cache_folder, replacing, sha256_of
from kernelkiln.host.http import Client
from kernelkiln.host.network import NetworkSettings
from kernelkiln.text import without_credentials

# A mirror may fetch a gigabyte from upstream before it sends the first byte.
_TIMEOUTS = (15, 300)


def file_name(url: str) -> str:
    return Path(unquote(urlsplit(url).path)).name


def download(url: str, sha256: str, path: Path, network: NetworkSettings) -> bool:
    """Download the URL unless the file is already there, and return whether it was downloaded."""
    if path.is_file() and sha256_of(path) == sha256:
        return False
    with replacing(path) as temporary:
        with temporary.open("wb") as file:
            file.writelines(_chunks(url, network))
        if sha256_of(temporary) != sha256:
            remedy = "do not relock until you know why: check the mirror, and the lock's history"
            raise CheckFailedError(f"{without_credentials(url)} does not have the hash in the lock", remedy)
    return True


def cached_download(url: str, sha256: str, network: NetworkSettings) -> Path:
    """Return a published file from kiln's cache, and download it first if it is not there."""
    archive = cache_folder() / "sources" / sha256 / file_name(url)
    download(url, sha256, archive, network)
    return archive


def sha256_at(url: str, network: NetworkSettings) -> str:
    """Download the URL and return its SHA-256."""
    digest = hashlib.sha256()
    for chunk in _chunks(url, network):
        digest.update(chunk)
    return digest.hexdigest()


def _chunks(url: str, network: NetworkSettings) -> Iterator[bytes]:
    try:
        with (
            Client(network.ca_bundle) as client,
            client.get(url, auth=_login_for(url, network), timeout=_TIMEOUTS) as response,
        ):
            response.raise_for_status()
            yield from response.iter_content(1 << 20)
    except requests.RequestException as error:
        reason = error.response.reason if error.response is not None else type(error).__name__
        message = f"{without_credentials(url)} cannot be downloaded ({reason})"
        raise HostError(message, "check the network, or the mirror") from None


def _login_for(url: str, network: NetworkSettings) -> tuple[str, str] | None:
    for index in map(urlsplit, filter(None, (*network.extra_python_indexes, network.python_index))):
        if index.username and (index.scheme, index.netloc.rpartition("@")[2]) == urlsplit(url)[:2]:
            return unquote(index.username), unquote(index.password or "")
    return None
