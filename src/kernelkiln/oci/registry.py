"""Read and write a registry, with the credentials that `docker login` stored."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.cookiejar import DefaultCookiePolicy
from pathlib import Path
from typing import IO, Any
from urllib.parse import urljoin, urlsplit

import requests
import urllib3

from kernelkiln.errors import HostError, InputError
from kernelkiln.files import home_folder
from kernelkiln.host.config import ca_bundle
from kernelkiln.host.http import Client
from kernelkiln.oci.reference import DIGEST, DOCKER_HUB, Reference
from kernelkiln.oci.refusals import refusal
from kernelkiln.oci.streams import Readable

MAX_MANIFEST_BYTES = 4 << 20

OCI_INDEX = "application/vnd.oci.image.index.v1+json"
OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"

_MANIFEST_TYPES = (
    OCI_INDEX,
    OCI_MANIFEST,
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_ACCEPT = {"Accept": ", ".join(_MANIFEST_TYPES)}
_MAX_PAGE_BYTES = 64 << 20
# The specification asks for 404, and some registries answer with one of the others.
_NO_REFERRERS_API = (400, 404, 405, 406)
_LOOPBACK = re.compile(r"(localhost|127(\.[0-9]+){3})(:[0-9]+)?")


Body = bytes | IO[bytes] | None


class NotInRegistryError(InputError):
    pass


class Registry:
    """One repository of a registry."""

    def __init__(self, reference: Reference, *, writes: bool = False) -> None:
        self._rights = "pull,push" if writes else "pull"
        self.reference = reference
        host = "registry-1.docker.io" if reference.host == DOCKER_HUB else reference.host
        # As for Docker, loopback is the one place where plain HTTP is expected.
        scheme = "http" if _LOOPBACK.fullmatch(host) else "https"
        self._url = f"{scheme}://{host}/v2/{reference.path}"
        self._place = f"{reference.host}/{reference.path}"
        self._authorization: str | None = None
        self._client = Client(ca_bundle())
        # Harbor asks for a CSRF token from a client that sends its cookie back.
        self._client.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))

    def manifest(self, version: str) -> tuple[str, bytes]:
        """The digest and the bytes of the manifest or index under a tag or digest."""
        body, headers = self._read(f"manifests/{version}", MAX_MANIFEST_BYTES, _ACCEPT)
        if not body.lstrip().startswith(b"{"):
            raise self.misbehaves(f"answered {headers.get('Content-Type', 'something else')} in place of {version}")
        if version.startswith("sha256:") and version != digest_of(body):
            raise InputError(f"the registry's manifest does not match {version}", "push it again", self._place)
        return digest_of(body), body

    @contextmanager
    def blob(self, digest: str) -> Iterator[Readable]:
        with self._send("GET", f"blobs/{digest}", {}) as response:
            # A proxy's own page would otherwise read as a damaged image.
            if response.headers.get("Content-Type", "").startswith("text/html"):
                raise self.misbehaves(f"answered text/html in place of {digest}")
            try:
                yield response.raw
            except urllib3.exceptions.HTTPError as error:
                raise self.unreachable(error) from error

    def read_blob(self, digest: str, limit: int) -> bytes:
        if not DIGEST.fullmatch(digest):
            raise ValueError(f"{digest[:80]!r} is not a digest")
        content = self._read(f"blobs/{digest}", limit)[0]
        if digest_of(content) != digest:
            raise self.misbehaves(f"sent other bytes than those of {digest}")
        return content

    def digest_of(self, version: str) -> str | None:
        """Asked with HEAD, which Docker Hub does not count as a pull."""
        try:
            with self._send("HEAD", f"manifests/{version}", _ACCEPT) as response:
                digest = response.headers.get("Docker-Content-Digest", "")
            return digest if DIGEST.fullmatch(digest) else self.manifest(version)[0]
        except NotInRegistryError:
            return None

    def tags(self) -> list[str]:
        return self.listed_tags() or []

    def listed_tags(self) -> list[str] | None:
        """The list may lag behind the tags. None when the registry says that there is no such repository."""
        return self._listing("tags/list", "tags", "n=1000")

    def referrers(self, digest: str) -> list[str]:
        """The digests of what is attached to a manifest. A registry with no referrers API keeps them under a tag."""
        found = self._listing(f"referrers/{digest}", "manifests")
        if found is None:
            found = self._listing(f"manifests/{digest.replace(':', '-')}", "manifests") or []
        return [
            each["digest"] for each in found if isinstance(each, dict) and DIGEST.fullmatch(str(each.get("digest")))
        ]

    def put_manifest(self, tag: str, body: bytes) -> None:
        kind = json.loads(body).get("mediaType", OCI_MANIFEST)
        self._send("PUT", f"manifests/{tag}", {"Content-Type": kind}, body).close()

    def put_blob(self, content: bytes) -> str:
        self._upload(digest := digest_of(content), content)
        return digest

    def put_file(self, digest: str, file: IO[bytes]) -> None:
        """Unless the registry has that blob already."""
        try:
            self._send("HEAD", f"blobs/{digest}", {}).close()
        except NotInRegistryError:
            self._upload(digest, file)

    def _upload(self, digest: str, content: bytes | IO[bytes]) -> None:
        with self._send("POST", "blobs/uploads/", {}) as started:
            if not (where := started.headers.get("Location")):
                raise self.misbehaves("began an upload, and named no place for it")
        where += f"{'&' if '?' in where else '?'}digest={digest}"
        self._send("PUT", where, {"Content-Type": "application/octet-stream"}, content).close()

    def _listing(self, path: str, key: str, query: str = "") -> list[Any] | None:
        """None when its first page is absent."""
        pages: dict[str, list[Any]] = {}
        while query not in pages:
            try:
                body, headers = self._read(f"{path}?{query}".rstrip("?"), _MAX_PAGE_BYTES, _ACCEPT)
                pages[query] = list(json.loads(body)[key] or ())
            except NotInRegistryError:
                if not pages:
                    return None
                raise self.misbehaves(f"has no page {len(pages) + 1} of its own list, {path}") from None
            except (ValueError, KeyError, TypeError, RecursionError):
                raise self.misbehaves(f"answered {path} with something that is no list") from None
            links = requests.utils.parse_header_links(headers.get("Link", ""))
            if not (following := next((link["url"] for link in links if link.get("rel") == "next"), None)):
                return [item for page in pages.values() for item in page]
            query = urlsplit(following).query
        raise self.misbehaves(f"sends the pages of {path} in a circle")

    def _read(self, path: str, limit: int, headers: Mapping[str, str] = {}) -> tuple[bytes, Mapping[str, str]]:
        body = bytearray()
        with self._send("GET", path, headers) as response:
            try:
                for chunk in response.iter_content(1 << 16):
                    body += chunk
                    if len(body) > limit:
                        raise InputError(f"{path} is too large: over {limit >> 20} MiB", "check the name", self._place)
            except requests.RequestException as error:
                raise self.unreachable(error) from error
        return bytes(body), response.headers

    def _send(self, method: str, path: str, headers: Mapping[str, str], body: Body = None) -> requests.Response:
        """A streamed response, which the caller closes."""
        try:
            response = self._request(method, path, headers, body)
            # A token may last only minutes, so this happens again in a long run.
            if response.status_code == requests.codes.unauthorized:
                response.close()
                self._authorization = self._answer(response.headers.get("WWW-Authenticate", ""))
                response = self._request(method, path, headers, body)
            if response.ok:
                return response
            with response:
                absent = _NO_REFERRERS_API if path.startswith("referrers/") else (requests.codes.not_found,)
                if response.status_code in absent and method in ("GET", "HEAD"):
                    message = f"the registry has no {path}"
                    raise NotInRegistryError(message, "check the name and the tag", self._place)
                if method != "HEAD":
                    raise refusal(response, self.reference)
        except requests.RequestException as error:
            raise self.unreachable(error) from error
        # The answer to HEAD has no body, and so no reason.
        return self._send("GET", path, headers)

    def misbehaves(self, how: str) -> HostError:
        remedy = "run it again in a few minutes. If it goes on, check the registry and any proxy in front of it"
        return HostError(f"the registry {how}", remedy, self._place)

    def unreachable(self, error: Exception) -> HostError:
        return HostError(
            f"the registry cannot be reached ({type(error).__name__})",
            "check the network, the proxy and the CA bundle",
            self._place,
        )

    def _request(self, method: str, path: str, headers: Mapping[str, str], body: Body) -> requests.Response:
        url, headers = urljoin(f"{self._url}/", path), {**headers, "Accept-Encoding": "identity"}
        # An upload may be sent on to a store that must not see the login.
        if self._authorization and urlsplit(url)[:2] == urlsplit(self._url)[:2]:
            headers["Authorization"] = self._authorization
        if body is not None and not isinstance(body, bytes):
            body.seek(0)
        # An answer that is read at once leaves its connection open for the next request.
        return self._client.request(method, url, headers=headers, data=body, stream=method == "GET")

    def _answer(self, challenge: str) -> str | None:
        """Return the Authorization header that answers a WWW-Authenticate header."""
        login = _stored_login(self.reference.host)
        pair = f"{login['username']}:{login['password']}" if login.get("password") else None
        basic = pair and f"Basic {base64.b64encode(pair.encode()).decode()}"
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        if not challenge.lower().startswith("bearer") or "realm" not in fields:
            return basic
        if self._url.startswith("https:") and not fields["realm"].startswith("https:"):
            message = "the registry asks for a login over plain HTTP"
            raise HostError(message, "give its token service an https address", self._place)
        wanted = {"service": fields.get("service"), "scope": f"repository:{self.reference.path}:{self._rights}"}
        # Source: "OAuth2 Token Authentication" in the documents of the distribution project.
        if refresh_token := login.get("identitytoken"):
            grant = {"grant_type": "refresh_token", "refresh_token": refresh_token, "client_id": "kernelkiln"}
            reply = self._client.post(fields["realm"], wanted | grant, stream=False)
        else:
            headers = {"Authorization": basic} if basic else {}
            reply = self._client.get(fields["realm"], params=wanted, headers=headers, stream=False)
        if not reply.ok:
            raise refusal(reply, self.reference)
        tokens = reply.json()
        if not isinstance(tokens, dict):
            return None
        token = tokens.get("token") or tokens.get("access_token")
        return f"Bearer {token}" if token else None


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def login_server(host: str) -> str:
    return "https://index.docker.io/v1/" if host == DOCKER_HUB else host


def docker_config_folder() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or home_folder() / ".docker")


def _stored_login(host: str) -> dict[str, str]:
    """Return what `docker login` stored for the host, with the keys in lower case."""
    from docker import auth, errors

    try:
        config = auth.load_config(str(docker_config_folder() / "config.json"))
        # To Docker's CLI, an empty helper means that the login is in the file itself. The SDK would ask the store.
        if config.cred_helpers.get(login_server(host)) == "":
            config.pop("credsStore", None)
        return {key.lower(): value for key, value in (config.resolve_authconfig(host) or {}).items()}
    except (errors.DockerException, OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}
