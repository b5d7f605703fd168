"""Serve a model once in an image, on this machine's devices, and add what that compiled as one more layer."""

from __future__ import annotations

import io
import os
import tarfile
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Any

import docker as sdk

from kernelkiln.errors import CheckFailedError, InputError
from kernelkiln.files import home_folder
from kernelkiln.host.docker import find_engine
from kernelkiln.layouts import ENTRYPOINT
from kernelkiln.oci.reference import Reference
from kernelkiln.pick.hosts import NoDeviceError
from kernelkiln.preflight import EXIT_REFUSED
from kernelkiln.probes import warm
from kernelkiln.verify.image import LACKS_GPUS, engine_client, platform_of_image, pulled_image, sdk_options

# Outside the home, which charts hide under a volume.
CACHE = PurePosixPath("/opt/kiln/cache")
LABEL = "io.kernelkiln.warmed"

_MODELS = "/kiln-models"
_PASSED_ON = ("HF_TOKEN", "HF_ENDPOINT", "HF_HUB_OFFLINE")
_NOTHING_TAGGED = "Nothing was tagged"


@dataclass(frozen=True)
class WarmOptions:
    model: str
    # More of `vllm serve`'s. Its own cache is keyed by them.
    arguments: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    tag: str | None = None
    # None leaves them to the engine's default runtime.
    gpus: str | None = "all"
    network: str = "bridge"


@dataclass(frozen=True)
class WarmResult:
    image: str
    id: str
    # The bytes that were added, by their folder in the cache.
    caches: dict[str, int]


def warm_image(name: str, options: WarmOptions, say: Callable[[str], None] = lambda _: None) -> WarmResult:
    repository, tag = _new_name(name, options.tag)
    image = pulled_image(name, say)
    labels = image["Config"].get("Labels") or {}
    if "io.kernelkiln.manifest" not in labels:
        raise InputError(f"{name} is not an image that kiln built", "name one from `kiln build` or from a catalog")
    with engine_client() as client, tempfile.TemporaryFile(prefix="kiln-warm-") as layer:
        container = client.containers.create(image["Id"], **_settings(image, options))
        try:
            _serve(container, name, say)
            caches = _copy_new_files(container, layer)
        finally:
            container.remove(force=True, v=True)
        if not caches:
            raise CheckFailedError(
                f"the server compiled nothing that {name} lacks", f"use it as it is. {_NOTHING_TAGGED}"
            )
        # A second container, so that the image gets none of the first one's settings, tokens or other files.
        blank = client.api.create_container(image["Id"], use_config_proxy=False)["Id"]
        try:
            layer.seek(0)
            client.api.put_archive(blank, str(CACHE.parent), layer)
            models = " ".join(dict.fromkeys([*labels.get(LABEL, "").split(), options.model]))
            changes = {"Env": [f"KILN_CACHE_DIR={CACHE}"], "Labels": {LABEL: models}}
            made = client.api.commit(blank, repository, tag, message="kiln warm", conf=changes)
        finally:
            client.api.remove_container(blank, v=True)
    return WarmResult(f"{repository}:{tag}", made["Id"], caches)


def _new_name(name: str, given: str | None) -> tuple[str, str]:
    repository, tag = sdk.utils.parse_repository_tag(given or name.partition("@")[0])
    if not given and (not tag or repository == "sha256"):
        raise InputError(f"{name} has no tag, from which to name the new image", "name that with --tag")
    tag = (tag or "latest") if given else f"{tag}-warm"
    try:
        Reference.parse(f"{repository}:{tag}")
    except ValueError as error:
        raise InputError(str(error), "give --tag as repository:tag") from None
    return repository, tag


def _settings(image: dict[str, Any], options: WarmOptions) -> dict[str, Any]:
    access = sdk_options(platform_of_image(image).host.access_here(options.gpus)) if options.gpus else {}
    variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ} | dict(options.variables)
    mounts, user = [], None
    if Path(options.model).is_dir():
        if not Path(options.model).is_absolute():
            remedy = "give its absolute path, and serve it from that same path: vLLM's cache is keyed by it"
            raise InputError("the model is a folder, with a relative path", remedy, options.model)
        # In Hugging Face's cache, a snapshot's files are links to ../../blobs.
        folder = Path(options.model)
        shared = str(folder.parent.parent if folder.parent.name == "snapshots" else folder)
        mounts.append(sdk.types.Mount(shared, shared, type="bind", read_only=True))
    downloads = Path(os.environ.get("HF_HOME") or home_folder() / ".cache/huggingface")
    if find_engine().is_local:
        # As this user, so that the models can be read, and those that it downloads are this user's.
        user = f"{os.getuid()}:{os.getgid()}"
        if downloads.is_dir():
            mounts.append(sdk.types.Mount(_MODELS, str(downloads.absolute()), type="bind"))
            variables["HF_HOME"] = _MODELS
    return access | {
        "entrypoint": [ENTRYPOINT],
        "command": ["python3", "-c", Path(warm.__file__).read_text(), options.model, *options.arguments],
        "environment": variables | {"KILN_CACHE_DIR": str(CACHE)},
        "mounts": mounts,
        "user": user,
        "network_mode": options.network,
        "shm_size": "8g",
    }


def _serve(container: Any, name: str, say: Callable[[str], None]) -> None:
    with tarfile.open(fileobj=(empty := io.BytesIO()), mode="w") as archive:
        (folder := tarfile.TarInfo(CACHE.name)).type = tarfile.DIRTYPE
        archive.addfile(_open_to_all(folder))
    container.put_archive(str(CACHE.parent), empty.getvalue())
    try:
        container.start()
    except sdk.errors.APIError as error:
        if not LACKS_GPUS.search(refusal := str(error.explanation)):
            raise
        remedy = "run it on a machine with the GPU and the NVIDIA Container Toolkit"
        raise NoDeviceError(f"Docker cannot pass a GPU to the container: {refusal}", remedy) from None
    for chunk in container.logs(stream=True, follow=True):
        say(chunk.decode(errors="replace").rstrip())
    if (code := container.wait()["StatusCode"]) == EXIT_REFUSED:
        raise NoDeviceError(f"the preflight refused to start {name} here", "act on its message above")
    if code == warm.EXIT_NO_CACHE_FOLDER:
        raise InputError(f"{name} does not keep its caches in one folder", "build it again, with this kiln")
    if code:
        raise CheckFailedError(
            f"the model was not served: code {code}", f"read the server's log above. {_NOTHING_TAGGED}"
        )


def _copy_new_files(container: Any, layer: IO[bytes]) -> dict[str, int]:
    """An image may be warmed again, for another model, and then holds most of the cache already."""
    changed, sizes = {change["Path"] for change in container.diff() or ()}, Counter[str]()
    with tempfile.TemporaryFile(prefix="kiln-warm-") as whole:
        whole.writelines(container.get_archive(str(CACHE))[0])
        whole.seek(0)
        with tarfile.open(fileobj=whole) as source, tarfile.open(fileobj=layer, mode="w") as archive:
            for member in source:
                if str(CACHE.parent / member.name) in changed:
                    archive.addfile(_open_to_all(member), source.extractfile(member) if member.isreg() else None)
                    if member.size:
                        sizes[PurePosixPath(member.name).parts[1]] += member.size
    return dict(sizes.most_common())


def _open_to_all(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Kubernetes may pick any user, and each cache rewrites its locks and its indexes."""
    member.uid = member.gid = 0
    member.mode = 0o777 if member.isdir() or member.mode & 0o100 else 0o666
    return member
