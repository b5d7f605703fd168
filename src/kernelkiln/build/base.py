"""Get a base image into the engine: the local one, else by pulling, else with debootstrap."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelkiln.errors import HostError
from kernelkiln.files import cache_folder, file_lock
from kernelkiln.host.apt import unpack_package
from kernelkiln.host.docker import Engine, docker, inspect_image
from kernelkiln.host.network import NetworkSettings
from kernelkiln.host.process import run, run_streaming
from kernelkiln.oci.reference import Reference
from kernelkiln.records.lock import Base
from kernelkiln.text import without_credentials

ORIGIN_LABEL = "io.kernelkiln.base.origin"

_DEBIAN_SUITES = {"bookworm": "bookworm", "12": "bookworm", "trixie": "trixie", "13": "trixie"}
# Keeps services from starting while a later step installs packages.
_NO_SERVICES = "#!/bin/sh\nexit 101\n"


@dataclass(frozen=True)
class ReadyBase:
    """`name` is what FROM gets, with a digest when the image came from a registry."""

    name: str
    id: str


class Bases:
    def __init__(
        self, engine: Engine, network: NetworkSettings, say: Callable[[str], None], log: Callable[[str], None]
    ) -> None:
        self.engine = engine
        self.network = network
        self.say = say
        self.log = log

    def provide(self, base: Base) -> ReadyBase:
        if image := inspect_image(base.pinned):
            return self._ready(base.pinned, image)
        pulled = docker("pull", "--quiet", base.pinned, timeout=None)
        if image := inspect_image(base.pinned):
            return self._ready(base.pinned, image)
        reason = pulled.stderr.strip()
        self.log(reason)
        suite = debian_suite(base.image)
        if suite is None:
            raise HostError(
                f"the base image {base.pinned} cannot be pulled: {reason}",
                "run `docker login`, load the image by hand, or name another under the release's `base`",
            )
        name = f"kernelkiln-debootstrap:{suite}"
        self.say(f"{base.pinned} cannot be pulled, so the base is Debian {suite} made with debootstrap ({name})")
        # A second base under the same name would void the cache of a build that began on the first.
        with file_lock(cache_folder() / f"debootstrap-{suite}"):
            if not inspect_image(name):
                self._debootstrap(suite, name)
        return self._ready(name, inspect_image(name) or {})

    def _ready(self, name: str, image: dict[str, Any]) -> ReadyBase:
        # The containerd store gives a digest to an image that no registry has, and BuildKit would seek it in one.
        known = () if self.engine.has_containerd_store or "@" in name else image.get("RepoDigests") or ()
        digests = [entry.partition("@")[2] for entry in known if _same_repository(entry, name)]
        return ReadyBase(f"{name}@{digests[0]}" if digests else name, image["Id"])

    def _debootstrap(self, suite: str, name: str) -> None:
        if os.geteuid() != 0 or os.uname().machine != self.engine.cpu:
            raise HostError(
                "making the base with debootstrap needs root, on a machine with the engine's CPU",
                "run this once with sudo, or name a mirror of the image under the release's `base`",
            )
        # Not /tmp, which is often too small or mounted noexec.
        with tempfile.TemporaryDirectory(prefix="kiln-base-", dir="/var/tmp") as temporary:
            root = Path(temporary, "root")
            program, env = self._debootstrap_program(Path(temporary))
            mirror = [self.network.apt_mirror] if self.network.apt_mirror else []
            if self.network.ca_bundle:
                env["SSL_CERT_FILE"] = str(self.network.ca_bundle)
            try:
                self._run([program, "--variant=minbase", suite, str(root), *mirror], env=env)
            finally:
                _unmount_below(root)
            _tidy(root, suite, from_mirror=bool(mirror))
            archive = Path(temporary, "root.tar")
            self._run(["tar", "--numeric-owner", "-C", str(root), "-cf", str(archive), "."])
            self._run(["docker", "import", "--change", f"LABEL {ORIGIN_LABEL}=debootstrap", str(archive), name])

    def _debootstrap_program(self, folder: Path) -> tuple[str, dict[str, str]]:
        if installed := shutil.which("debootstrap"):
            return installed, {}
        files = unpack_package("debootstrap", folder, self.log)
        return str(files / "usr/sbin/debootstrap"), {"DEBOOTSTRAP_DIR": str(files / "usr/share/debootstrap")}

    def _run(self, command: list[str], **options: Any) -> None:
        lines: list[str] = []

        def keep(line: str) -> None:
            lines.append(without_credentials(line))
            self.log(line)

        if run_streaming(command, keep, **options):
            raise HostError(
                f"the base cannot be made: {Path(command[0]).name} failed:\n" + "\n".join(lines[-5:]),
                "check the network, or name a Debian mirror in KILN_APT_MIRROR",
            )


def debian_suite(image: str) -> str | None:
    """The Debian release that debootstrap can make in this image's place, if it is plain Debian."""
    reference = Reference.parse(image)
    if reference.path.rpartition("/")[2] != "debian":
        return None
    return _DEBIAN_SUITES.get((reference.tag or "").partition("-")[0].partition(".")[0])


def _same_repository(one: str, other: str) -> bool:
    first, second = Reference.parse(one), Reference.parse(other)
    return (first.host, first.path) == (second.host, second.path)


def _unmount_below(root: Path) -> None:
    """A killed debootstrap leaves /proc and /sys mounted, and deleting the folder must not follow them."""
    for name in ("proc", "sys"):
        if (root / name).is_mount():
            run(["umount", "--lazy", root / name], check=True)


def _tidy(root: Path, suite: str, *, from_mirror: bool) -> None:
    """Take out all that is the host's: its name, its resolver, and its mirror."""
    for pattern in ("var/cache/apt/archives/*.deb", "var/lib/apt/lists/*_*", "var/log/*.log", "etc/hostname"):
        for path in root.glob(pattern):
            path.unlink()
    (root / "etc/resolv.conf").unlink(missing_ok=True)
    sources = root / "etc/apt/sources.list"
    if from_mirror:
        sources.write_text("# Made from a mirror, which is not recorded. kiln passes it to each build.\n")
    else:
        archive = sources.read_text().split()[1]
        sources.write_text(f"deb {archive} {suite} main\ndeb {archive}-security {suite}-security main\n")
    (root / "etc/apt/apt.conf.d/no-languages").write_text('Acquire::Languages "none";\n')
    (root / "etc/apt/apt.conf.d/no-cache").write_text('Dir::Cache::pkgcache "";\nDir::Cache::srcpkgcache "";\n')
    policy = root / "usr/sbin/policy-rc.d"
    policy.write_text(_NO_SERVICES)
    policy.chmod(0o755)
