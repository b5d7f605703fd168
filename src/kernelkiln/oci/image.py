"""An image as its layers and its environment, from a registry, an archive or the local engine."""

from __future__ import annotations

import json
import posixpath
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from kernelkiln.errors import HostError, InputError
from kernelkiln.hardware import DOCKER_NAMES
from kernelkiln.host.docker import docker, find_engine, inspect_image
from kernelkiln.oci.reference import DIGEST, Reference
from kernelkiln.oci.streams import CorruptArchiveError, Readable, Unpacked, is_compressed, tar_entries

MAX_JSON_BYTES = 4 << 20
MAX_ARCHIVE_ENTRIES = 20_000

_MAX_INDEX_DEPTH = 4

Opener = Callable[[str], AbstractContextManager[Readable]]


@dataclass(frozen=True)
class Layer:
    open: Callable[[], AbstractContextManager[Readable]]
    digest: str | None
    # Compressed, where the manifest says.
    size: int = 0


@dataclass(frozen=True)
class Image:
    """The lowest layer comes first."""

    layers: list[Layer]
    env: dict[str, str]
    # As Docker names CPUs. The others are those in the same index.
    architecture: str | None = None
    other_architectures: tuple[str, ...] = ()


def registry_image(name: str, cpu: str | None) -> Image:
    from kernelkiln.oci.registry import Registry

    try:
        registry = Registry(Reference.parse(name))
    except ValueError as error:
        raise InputError(str(error), "write it as host/repository:tag") from None

    def manifest(version: str) -> Any:
        return json.loads(registry.manifest(version)[1])

    with _expecting_an_image(name):
        return _from_manifest(manifest(registry.reference.version), manifest, registry.blob, cpu, name)


@contextmanager
def archived_image(path: Path, cpu: str | None) -> Iterator[Image]:
    """What `docker save` writes, or an OCI layout as a tar file or a folder."""
    with ExitStack() as stack:
        with _expecting_an_image(str(path)):
            names, open_file = _folder_files(path) if path.is_dir() else _tar_files(path, stack)

            def open_blob(digest: str) -> AbstractContextManager[Readable]:
                return open_file(f"blobs/sha256/{_checked(digest).partition(':')[2]}")

            if "manifest.json" in names:
                image = _from_docker_save(_json(open_file, "manifest.json"), open_file, str(path))
            elif "index.json" in names:
                index = _json(open_file, "index.json")
                image = _from_manifest(index, partial(_json, open_blob), open_blob, cpu, str(path))
            else:
                message = "this archive is not an image: it has no manifest.json or index.json"
                raise InputError(message, "make one with `docker save`, or unpack it and audit the folder", str(path))
        yield image


@contextmanager
def local_image(name: str) -> Iterator[Image]:
    """The engine flattens the layers itself, through a container that is created and never started."""
    record = inspect_image(name)
    if record is None:
        find_engine()
        raise InputError(f"Docker has no image {name!r}", f"pull it, or read it in place as registry:{name}")
    created = docker("create", "--entrypoint", "/never-run", record["Id"], timeout=None)
    if created.returncode:
        raise HostError(f"Docker cannot open the image: {created.stderr.strip()}", "check `docker info`", name)
    container = created.stdout.strip()

    @contextmanager
    def export() -> Iterator[Readable]:
        with subprocess.Popen(["docker", "export", container], stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout
                yield process.stdout
            except BaseException:
                process.kill()
                raise
        if process.returncode:
            raise HostError("`docker export` failed", "check `docker info`, and the engine's disk", name)

    try:
        yield Image([Layer(export, None)], _variables(record.get("Config")), record.get("Architecture"))
    finally:
        docker("rm", "--force", "--volumes", container)


@contextmanager
def _expecting_an_image(place: str) -> Iterator[None]:
    try:
        yield
    except (CorruptArchiveError, tarfile.TarError) as error:
        raise InputError(f"the image cannot be read: {error}", "save or push it again", place) from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"the image's manifest is malformed: {error!r}", "save or push it again", place) from None


def _from_manifest(document: Any, manifest: Callable[[str], Any], blob: Opener, cpu: str | None, place: str) -> Image:
    listed = set()
    for _ in range(_MAX_INDEX_DEPTH):
        if "manifests" in document:
            platforms = (entry.get("platform", {}) for entry in document["manifests"])
            listed |= {str(each["architecture"]) for each in platforms if each.get("os") == "linux"}
            document = manifest(_checked(_choose(document["manifests"], cpu, place)["digest"]))
    config = _json(blob, _checked(document["config"]["digest"]))
    layers = [
        Layer(partial(blob, _checked(layer["digest"])), layer["digest"], int(layer.get("size", 0)))
        for layer in document["layers"]
    ]
    return _described(layers, config, listed)


def _choose(entries: list[Any], cpu: str | None, place: str) -> Any:
    # Attestations are listed as images for the platform unknown/unknown.
    images = {entry["digest"]: entry for entry in entries if entry.get("platform", {}).get("os", "linux") == "linux"}
    if len(images) == 1 and cpu is None:
        return next(iter(images.values()))
    wanted = DOCKER_NAMES[cpu or "x86_64"]
    fitting = [entry for entry in images.values() if entry.get("platform", {}).get("architecture", wanted) == wanted]
    if len(fitting) != 1:
        raise InputError(f"it holds {len(fitting)} images for {wanted}", "pass --cpu, or name one image", place)
    return fitting[0]


def _from_docker_save(images: Any, open_file: Opener, place: str) -> Image:
    if len(images) != 1:
        raise InputError(f"the archive holds {len(images)} images", "save one image by itself", place)
    layers = []
    for name in images[0]["Layers"]:
        digest = name.removeprefix("blobs/").replace("/", ":")
        layers.append(Layer(partial(open_file, name), digest if DIGEST.fullmatch(digest) else None))
    return _described(layers, _json(open_file, images[0]["Config"]), set())


def _described(layers: list[Layer], config: Any, listed: set[str]) -> Image:
    architecture = str(config.get("architecture", ""))[:40] or None
    return Image(layers, _variables(config.get("config")), architecture, tuple(sorted(listed - {architecture})))


def _checked(digest: str) -> str:
    if not DIGEST.fullmatch(digest):
        raise CorruptArchiveError(f"{digest[:80]!r} is not a sha256 digest")
    return digest


def _variables(config: Any) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in (config or {}).get("Env") or ())


def _json(open_file: Opener, name: str) -> Any:
    data = b""
    with open_file(name) as file:
        while chunk := file.read(1 << 16):
            if len(data := data + chunk) > MAX_JSON_BYTES:
                raise CorruptArchiveError(f"{name} is over the limit of {MAX_JSON_BYTES >> 20} MiB")
    return json.loads(data)


def _folder_files(folder: Path) -> tuple[set[str], Opener]:
    def open_file(name: str) -> AbstractContextManager[Readable]:
        path = (folder / name).resolve()
        if not path.is_relative_to(folder.resolve()) or not path.is_file():
            raise CorruptArchiveError(f"it has no file {name[:200]}")
        return path.open("rb")

    return {path.name for path in folder.iterdir()}, open_file


def _tar_files(path: Path, stack: ExitStack) -> tuple[set[str], Opener]:
    file: IO[bytes] = stack.enter_context(path.open("rb"))
    head = file.read(4)
    file.seek(0)
    # The manifest may come last, and says in which order to read the rest.
    if is_compressed(head):
        spool = stack.enter_context(tempfile.TemporaryFile(prefix="kiln-audit-"))
        try:
            spool.writelines(Unpacked(file).chunks())
            spool.seek(0)
        except OSError as error:
            raise HostError(f"it cannot be unpacked: {error}", "set TMPDIR to a bigger disk", str(path)) from error
        file = spool
    members: dict[str, tarfile.TarInfo] = {}
    for member, _ in tar_entries(Unpacked(file)):
        if len(members) >= MAX_ARCHIVE_ENTRIES or ".." in member.name.split("/"):
            raise CorruptArchiveError("it has too many entries for an image, or a path that leads out of it")
        members[posixpath.normpath(member.name)] = member
    file.seek(0)
    archive = stack.enter_context(tarfile.open(fileobj=file, mode="r:"))

    def open_file(name: str) -> AbstractContextManager[Readable]:
        member = members.get(posixpath.normpath(name))
        # `docker save` links a layer that an image has twice.
        if member and (member.issym() or member.islnk()):
            base = posixpath.dirname(member.name) if member.issym() else ""
            member = members.get(posixpath.normpath(posixpath.join(base, member.linkname)))
        if not member or not member.isreg() or not (content := archive.extractfile(member)):
            raise CorruptArchiveError(f"it has no file {name[:200]}, or only a link to one that it lacks")
        return content

    return set(members), open_file
