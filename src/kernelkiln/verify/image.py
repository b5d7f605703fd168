"""Verify an image from the host, in a container that has the devices and no network."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import docker as sdk
import requests

from kernelkiln.errors import HostError, InputError, KilnError
from kernelkiln.hardware import Accelerator
from kernelkiln.host.docker import docker, find_engine, inspect_image
from kernelkiln.platforms import PLATFORMS, Platform, platform_named_in, platform_of
from kernelkiln.platforms.detect import find_any_machine
from kernelkiln.platforms.parts import Access
from kernelkiln.records.verification import Verification
from kernelkiln.verify import loopback_route
from kernelkiln.verify.environment import VerifyOptions
from kernelkiln.verify.inject import GUEST, files_to_inject, tar_of
from kernelkiln.verify.suite import find_probes, probe_files

_SHARED_MEMORY = "2g"
_WHICH_PYTHON = "import platform, sys; print('kiln:', *sys.version_info[:2], platform.machine())"
_START = f"import sys; sys.path.insert(0, '{GUEST}'); from kernelkiln.cli import main; sys.exit(main())"
LACKS_GPUS = re.compile(r"device driver|nvidia-container|\bCDI\b|GPU vendor")


def verify_image(
    name: str,
    options: VerifyOptions | None = None,
    *,
    gpus: str = "all",
    say: Callable[[str], None] = lambda _: None,
    simulate: Path | None = None,
) -> Verification:
    """`gpus` is `all`, or indexes or UUIDs with commas between them. `simulate` holds a stand-in for the driver."""
    options = options or VerifyOptions()
    find_probes(options.probes)
    image = pulled_image(name, say)
    files = {f"probes/{file.name}": file for file in probe_files(options.probes)}
    words, mounts = _arguments(options, list(files))
    access = {} if options.rehearse else sdk_options(platform_of_image(image, options.arches).host.access_here(gpus))
    if simulate:
        if not simulate.is_dir():
            raise InputError("there is no such folder", "name one that holds a stand-in driver", str(simulate))
        files |= {f"driver/{file.name}": file for file in simulate.iterdir() if file.is_file()}
        access = {"environment": {"LD_LIBRARY_PATH": f"{GUEST}/driver"}}
    with engine_client() as client, _no_network(client, image) as network:
        if (image["Config"].get("Labels") or {}).get("io.kernelkiln.manifest"):
            command = ["/usr/local/bin/kiln", *words]
        else:
            files |= files_to_inject(*_python_of(client, image, name), say)
            command = ["python3", "-c", _START, *words]

        def run(**settings: Any) -> Verification:
            return read_report(
                *_run(client, image, command, files, say, mounts=mounts, network_mode=network, **settings)
            )

        try:
            result = run(**access)
        except sdk.errors.APIError as error:
            if not LACKS_GPUS.search(refusal := str(error.explanation)):
                raise
            if gpus != "all":
                raise HostError(f"Docker cannot give a container those GPUs: {refusal}", "check --gpus") from None
            # The engine's default runtime may supply them unasked. If not, the runner says what the image needs.
            if not (result := run()).devices:
                remedy = f"{result.remedy}. Docker needs the NVIDIA Container Toolkit"
                result = replace(result, reason=f"Docker cannot pass a GPU to the container: {refusal}", remedy=remedy)
    return replace(
        result,
        image=name,
        image_id=image["Id"],
        digest=_digest(name, image),
        simulated=result.simulated or bool(simulate),
    )


def verify_if_possible(name: str, arches: Sequence[Accelerator], say: Callable[[str], None]) -> Verification | None:
    """None unless the engine is on this machine, and this machine has one of those devices."""
    machine = find_any_machine([platform_of(arches[0])])
    if machine.devices:
        may_fit = any(device.arch in map(str, arches) for device in machine.devices)
    else:
        # The library that names them may be in the image alone.
        may_fit = bool(machine.platform.host.device_numbers())
    return verify_image(name, say=say) if may_fit and find_engine().is_local else None


def sdk_options(access: Access) -> dict[str, Any]:
    """Return the arguments of the SDK's `containers.create` that give a container this access."""
    chosen = {"count": -1} if access.gpus == "all" else {"device_ids": str(access.gpus).split(",")}
    options = {
        "device_requests": [sdk.types.DeviceRequest(capabilities=[["gpu"]], **chosen)] if access.gpus else [],
        "devices": [f"{access.root / path[1:]}:{path}" for path in access.devices],
        "volumes": [f"{access.root / path[1:]}:{path}:ro" for path in access.read_only_mounts],
        "group_add": sorted({str((access.root / path[1:]).stat().st_gid) for path in access.devices}),
        "cap_add": list(access.capabilities),
    }
    return {name: value for name, value in options.items() if value}


def platform_of_image(image: dict[str, Any], wanted: Sequence[Accelerator] = ()) -> Platform:
    if wanted:
        return platform_of(wanted[0])
    variables = image["Config"].get("Env") or ()
    for platform in PLATFORMS.values():
        if platform.marker_variables and any(entry.startswith(platform.marker_variables) for entry in variables):
            return platform
    return platform_named_in(
        name.removeprefix("io.kernelkiln.version.") for name in image["Config"].get("Labels") or ()
    )


def pulled_image(name: str, say: Callable[[str], None]) -> dict[str, Any]:
    find_engine()
    if not (image := inspect_image(name)):
        say(f"pulling {name}")
        pulled = docker("pull", "--quiet", "--", name, timeout=None)
        if not (image := inspect_image(name)):
            raise InputError(f"there is no image {name}: {pulled.stderr.strip()}", "check the name, or `docker login`")
    return image


def _digest(name: str, image: dict[str, Any]) -> str:
    digests = dict(entry.partition("@")[::2] for entry in image.get("RepoDigests") or ())
    repository = re.sub(r":[^:/]*$", "", name)
    return str(name.partition("@")[2] or digests.get(repository) or image["Id"])


def _arguments(options: VerifyOptions, probes: Sequence[str]) -> tuple[list[str], list[Any]]:
    words = ["verify", "--json", f"--ptx-seconds={options.ptx_seconds}", *(["--rehearse"] if options.rehearse else [])]
    words += [
        *(f"{platform_of(arch).device_option}={arch}" for arch in options.arches),
        *(f"--only={glob}" for glob in options.only),
    ]
    words += [f"--probe={GUEST}/{probe}" for probe in probes]
    words += [f"--timeout={options.timeout}"] if options.timeout else []
    if not options.model:
        return words, []
    if not (model := options.model.resolve()).is_dir():
        raise InputError("there is no such folder", "name the folder of a model", str(options.model))
    # In Hugging Face's cache, a snapshot's files are links to ../../blobs.
    shared = model.parent.parent if model.parent.name == "snapshots" else model
    mount = sdk.types.Mount("/kiln-model", str(shared), type="bind", read_only=True)
    return [*words, f"--model={Path('/kiln-model', model.relative_to(shared))}"], [mount]


@contextmanager
def engine_client() -> Iterator[Any]:
    """The SDK knows nothing of the CLI's contexts, so it is told the endpoint."""
    env = dict(os.environ)
    with suppress(ValueError, LookupError):
        context = json.loads(docker("context", "inspect").stdout)[0]
        env["DOCKER_HOST"] = context["Endpoints"]["docker"]["Host"]
        if (certificates := Path(context["Storage"]["TLSPath"], "docker")).is_dir():
            env |= {"DOCKER_CERT_PATH": str(certificates), "DOCKER_TLS_VERIFY": "1"}
    try:
        with closing(sdk.from_env(environment=env, use_ssh_client=True, timeout=600)) as client:
            yield client
    except (sdk.errors.DockerException, requests.RequestException) as error:
        reason = getattr(error, "explanation", None) or error
        raise HostError(f"Docker could not run the container: {reason}", "check it with `docker run`") from None


@contextmanager
def _no_network(client: Any, image: dict[str, Any]) -> Iterator[str]:
    """Docker's name for it. Only its holder may change routes, and the probes get no such right."""
    program = Path(loopback_route.__file__).read_text()
    rights = {"user": "0", "cap_add": ["NET_ADMIN"], "network_mode": "none"}
    holder = client.containers.create(image["Id"], ["-c", program], entrypoint=["python3"], **rights)
    output: Iterator[bytes] = iter(())
    try:
        with suppress(sdk.errors.APIError):
            holder.start()
            output = holder.logs(stream=True, follow=True, stderr=False)
        yield f"container:{holder.id}" if next(output, b"").startswith(b"ready") else "none"
    finally:
        holder.remove(force=True, v=True)
        # Read to its end, since the SDK's own close() leaves the socket open.
        list(output)


def _run(
    client: Any,
    image: dict[str, Any],
    command: list[str],
    files: dict[str, Path],
    say: Callable[[str], None],
    **settings: Any,
) -> tuple[int, str]:
    """The exit code and stdout. By its id, so that what is reported is what ran."""
    container = client.containers.create(
        image["Id"], command[1:], entrypoint=command[:1], shm_size=_SHARED_MEMORY, **settings
    )
    try:
        if files:
            container.put_archive("/", tar_of(files))
        container.start()
        for chunk in container.logs(stdout=False, stream=True, follow=True):
            say(chunk.decode(errors="replace").rstrip())
        return container.wait()["StatusCode"], container.logs(stderr=False).decode(errors="replace")
    finally:
        container.remove(force=True, v=True)


def _python_of(client: Any, image: dict[str, Any], name: str) -> tuple[str, str]:
    try:
        output = _run(client, image, ["python3", "-c", _WHICH_PYTHON], {}, lambda _: None, network_mode="none")[1]
    except sdk.errors.APIError:
        output = ""
    if not (found := re.search(r"kiln: 3 (\d\d+) (\w+)", output)):
        raise InputError(f"{name} has no Python 3.10 or later that runs here as `python3`", "name a serving image")
    return f"3.{found[1]}", found[2]


def read_report(code: int, output: str) -> Verification:
    try:
        data = json.loads(output.strip().rpartition("\n")[2])
        if "error" not in data:
            return Verification.from_json(data)
        kind = next((each for each in (InputError, HostError) if each.kind == data["error"]["kind"]), KilnError)
        raise kind(data["error"]["message"], data["error"]["remedy"], data["error"]["place"])
    except (ValueError, KeyError, TypeError):
        remedy = "read its output above. Code 137 most often means too little memory"
        raise HostError(f"the container ended with code {code}, and gave no report", remedy) from None
