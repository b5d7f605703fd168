"""Wheels, installed packages and image archives, made from files."""

import gzip
import hashlib
import io
import json
import tarfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import zstandard


@dataclass
class Link:
    target: str
    hard: bool = False


def _bytes(content):
    return (
        content.read_bytes() if isinstance(content, Path) else content.encode() if isinstance(content, str) else content
    )


def distribution(name, version, files, requires=()):
    """The files of a wheel, with its metadata."""
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    return {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "".join(f"{path},,\n" for path in files),
    }


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), _bytes(content), zipfile.ZIP_DEFLATED, 1)
    return buffer.getvalue()


def wheel(folder, name, version, files):
    path = folder / f"{name}-{version}-py3-none-any.whl"
    path.write_bytes(zipped(distribution(name, version, files)))
    return path


def write_files(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Link):
            path.symlink_to(content.target)
        else:
            path.write_bytes(_bytes(content))
    return folder


def under(prefix, files):
    return {f"{prefix}/{name}": content for name, content in files.items()}


def tarred(files):
    """A name that ends in a slash is a folder."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            member, data = tarfile.TarInfo(name), b""
            member.mode = 0o755
            if isinstance(content, Link):
                member.type, member.linkname = tarfile.LNKTYPE if content.hard else tarfile.SYMTYPE, content.target
            elif name.endswith("/"):
                member.type = tarfile.DIRTYPE
            else:
                data = _bytes(content)
                member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def _config(layers, env=(), architecture="amd64"):
    rootfs = {"type": "layers", "diff_ids": list(map(digest, layers))}
    return json.dumps({"architecture": architecture, "os": "linux", "config": {"Env": list(env)}, "rootfs": rootfs})


def docker_archive(path, *layers, env=()):
    """As `docker save` writes it, with names that sort against the order of the layers."""
    tars = [layer if isinstance(layer, bytes) else tarred(layer) for layer in layers]
    names = [f"{99 - index}/layer.tar" for index in range(len(tars))]
    manifest = json.dumps([{"Config": "config.json", "RepoTags": None, "Layers": names}])
    files = dict(sorted(zip(names, tars, strict=True)))
    path.write_bytes(tarred({**files, "config.json": _config(tars, env), "manifest.json": manifest}))
    return path


class OciImage:
    """The blobs of one or more platforms' images."""

    def __init__(self):
        self.blobs = {}
        self.manifests = []

    def _add(self, kind, data):
        self.blobs[digest(data)] = data
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest(data), "size": len(data)}

    def platform(self, *layers, architecture="amd64", compression="gzip"):
        tars = list(map(tarred, layers))
        compress = {"gzip": lambda data: gzip.compress(data, 1, mtime=0), "zstd": zstandard.compress}[compression]
        manifest = {
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": self._add("config.v1+json", _config(tars, (), architecture).encode()),
            "layers": [self._add(f"layer.v1.tar+{compression}", compress(tar)) for tar in tars],
        }
        system = "unknown" if architecture == "unknown" else "linux"
        entry = self._add("manifest.v1+json", json.dumps(manifest).encode())
        self.manifests.append(entry | {"platform": {"os": system, "architecture": architecture}})
        return self

    @property
    def index(self):
        return {"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": self.manifests}

    @property
    def layout(self):
        blobs = {f"blobs/{name.replace(':', '/')}": data for name, data in self.blobs.items()}
        return {"oci-layout": '{"imageLayoutVersion": "1.0.0"}', **blobs, "index.json": json.dumps(self.index)}
