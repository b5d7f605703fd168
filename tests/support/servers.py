"""Servers on loopback: Debian's image registry, and a package index and conda channel with a history."""

import hashlib
import json
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import requests

from kernelkiln.files import cache_folder
from kernelkiln.host.apt import unpack_package
from support.archives import distribution, tarred, under, zipped

# The bcrypt hash of "secret", for a registry that lives as long as one test.
HTPASSWD = "kiln:$2b$04$94PKP0oyfBFJBOxdNJH8pu1uqwjAjdtTw/pv7p/3VKW0zJ.pf/o1q"


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_for(url, seconds, alive=lambda: True):
    deadline = time.monotonic() + seconds
    while True:
        try:
            return requests.get(url, timeout=5)
        except requests.RequestException:
            if time.monotonic() > deadline or not alive():
                raise
            time.sleep(0.2)


def _registry_program():
    kept = cache_folder() / "tests" / "docker-registry"
    if not shutil.which("docker-registry") and not kept.exists():
        kept.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=kept.parent) as scratch:
            (unpack_package("docker-registry", Path(scratch), print) / "usr/bin/docker-registry").replace(kept)
    return shutil.which("docker-registry") or kept


@contextmanager
def running_registry(folder, htpasswd=None, address=None):
    address = address or f"127.0.0.1:{free_port()}"
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": address},
        "log": {"level": "error", "accesslog": {"disabled": True}},
    }
    if htpasswd:
        (folder / "htpasswd").write_text(htpasswd)
        config["auth"] = {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}}
    (folder / "config.yml").write_text(json.dumps(config))
    command = [_registry_program(), "serve", folder / "config.yml"]
    with (folder / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            wait_for(f"http://{address}/v2/", 30)
            yield address
        finally:
            process.terminate()


def push(image, address, repository, tag, auth=None):
    """Push an OciImage, and return the digest that the registry gives it."""
    base = f"http://{address}/v2/{repository}"
    manifests = {entry["digest"]: entry["mediaType"] for entry in image.manifests}
    for digest, data in image.blobs.items():
        if digest not in manifests:
            upload = requests.post(f"{base}/blobs/uploads/", auth=auth).headers["Location"]
            requests.put(upload, data, params={"digest": digest}, auth=auth).raise_for_status()
    documents = [(digest, kind, image.blobs[digest]) for digest, kind in manifests.items()]
    for name, kind, data in [*documents, (tag, image.index["mediaType"], json.dumps(image.index))]:
        response = requests.put(f"{base}/manifests/{name}", data, headers={"Content-Type": kind}, auth=auth)
        response.raise_for_status()
    return response.headers["Docker-Content-Digest"]


@contextmanager
def serving(answer, port=0):
    """`answer` maps a request to its status, headers and body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(self)
            self.send_response(status)
            for name, value in {"Content-Length": len(body), "Cache-Control": "no-store", **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_HEAD = do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Packages:
    """A Python index under /simple and a conda channel under /conda, for the real uv and rattler to resolve from."""

    def __init__(self):
        self.files = {}
        self.projects = {}
        # A second index, under /vendor.
        self.vendors = {}
        self.conda = {}

    def add_python(self, name, version, day, requires=(), sdist=True):
        stem = f"{name.replace('-', '_')}-{version}"
        files = {f"{stem}-py3-none-any.whl": zipped(distribution(name, version, {}, requires))}
        if sdist:
            files[f"{stem}.tar.gz"] = tarred({f"{stem}/PKG-INFO": name} if sdist is True else under(stem, sdist))
        self.add_files(name, files, day)

    def add_files(self, name, files, day):
        for file, data in files.items():
            self.files[f"/files/{file}"] = data
            entry = {"filename": file, "url": f"/files/{file}", "hashes": {"sha256": hashlib.sha256(data).hexdigest()}}
            self.projects.setdefault(name, []).append(
                entry | {"upload-time": day if "T" in day else f"{day}T12:00:00Z"}
            )

    def add_conda(self, name, version, day, depends=()):
        file = f"{name}-{version}-h0_0.conda"
        self.files[f"/conda/linux-64/{file}"] = file.encode()
        self.conda[file] = {
            "name": name,
            "version": version,
            "build": "h0_0",
            "build_number": 0,
            "subdir": "linux-64",
            "depends": list(depends),
            "sha256": hashlib.sha256(file.encode()).hexdigest(),
            "timestamp": int(datetime.fromisoformat(f"{day}T12:00:00+00:00").timestamp() * 1000),
        }

    def answer(self, request):
        parts = request.path.strip("/").split("/")
        if files := {"simple": self.projects, "vendor": self.vendors}.get(parts[0], {}).get(parts[-1]):
            page = {"meta": {"api-version": "1.1"}, "name": parts[-1], "files": files}
            return 200, {"Content-Type": "application/vnd.pypi.simple.v1+json"}, json.dumps(page).encode()
        if parts[-1] == "repodata.json":
            packages = {
                file: row | {"subdir": parts[1]} for file, row in self.conda.items() if parts[1].startswith("linux-")
            }
            return 200, {}, json.dumps({"info": {"subdir": parts[1]}, "packages.conda": packages}).encode()
        path = unquote(request.path)
        return (200, {}, self.files[path]) if path in self.files else (404, {}, b"")
