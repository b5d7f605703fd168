"""Whether packages that compile kernels at run time have the tools for it. No tool is run."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence

from packaging.version import Version

from kernelkiln.audit.environment import PackageFolder
from kernelkiln.audit.inventory import Package
from kernelkiln.audit.loader import Loader
from kernelkiln.audit.tree import Kind
from kernelkiln.components.kernels import jit_packages
from kernelkiln.errors import Severity
from kernelkiln.hardware.arch import Arch
from kernelkiln.hardware.drivers import DriverNeed, driver_for_cuda, newest_known_driver
from kernelkiln.hardware.toolkits import known_toolkits, toolkits_for
from kernelkiln.records.findings import JIT_TOOLCHAIN_MISSING, TOOLKIT_TOO_OLD, Finding

_TRITON = "triton"
_WITH_DEEP_GEMM = ("deep-gemm", "vllm")
_FIRST_WITH_DEEP_GEMM = 90
_FIRST_BLACKWELL = 100
_USES_NVRTC = re.compile(r"cupy(-cuda\w+)?|torch")
_NVRTC_BUILTINS = re.compile(r"libnvrtc-builtins\.so\.((\d{1,3})\.\d{1,3})")
_WRAPPED_PROGRAM = re.compile(rb"""exec\s+["']?(/[^\s"']+)""")
_HEADER_VERSION = re.compile(rb"#define\s+CUDART_VERSION\s+(\d{1,6})")

Needs = dict[Arch, list[DriverNeed]]


def installed_jit_packages(environment: PackageFolder) -> list[str]:
    return [name for name in jit_packages() if _folder_of(environment, name)]


def _folder_of(environment: PackageFolder, package: str) -> str | None:
    return next(filter(None, map(environment.package_folder, jit_packages()[package])), None)


def check_jit(
    environment: PackageFolder, packages: Sequence[Package], devices: Sequence[Arch], needs: Needs
) -> Iterator[Finding]:
    """`needs` gets the driver that each compiler's output takes, by device."""
    installed = installed_jit_packages(environment)
    if _TRITON in installed:
        yield from _check_triton(_Tools(environment, _TRITON, needs), devices)
    # The others share one nvcc, so one of them stands for all.
    if others := [name for name in installed if name != _TRITON]:
        yield from _check_nvcc(_Tools(environment, others[0], needs), devices, set(others) & set(_WITH_DEEP_GEMM))
    for package in packages:
        if environment.has_system and package.site in environment.sites and _USES_NVRTC.fullmatch(package.name):
            yield from _check_nvrtc(_Tools(environment, package.name, needs), package, devices)


class _Tools:
    def __init__(self, environment: PackageFolder, package: str, needs: Needs) -> None:
        self.needs = needs
        self.environment = environment
        self.tree = environment.tree
        self.package = package

    def missing(self, what: str, remedy: str, severity: Severity = "error", file: str | None = None) -> Finding:
        message = f"{self.package} compiles at run time, and {what}"
        return Finding(JIT_TOOLCHAIN_MISSING, severity, self.package, file, None, message, remedy)

    def compiler(self, variable: str, *names: str) -> str | None:
        chosen = self.environment.env.get(variable, "").split()[:1]
        return next(filter(None, map(self.environment.which, chosen or names)), None)

    def real_program(self, path: str) -> str | None:
        """The binary behind a link, or behind a script that only `exec`s it."""
        real = self.tree.find(path)
        if (
            real
            and not self.tree.binary(real)
            and (wrapped := _WRAPPED_PROGRAM.search(self.tree.read_small_file(real)))
        ):
            return self.tree.find(wrapped[1].decode(errors="replace"))
        return real

    def release(self, path: str) -> Version | None:
        real = self.real_program(path)
        binary = self.tree.binary(real) if real else None
        return Version(binary.tool_release) if binary and binary.tool_release else None

    def check_ptxas(self, path: str, device: Arch, remedy: str) -> Iterator[Finding]:
        if release := self.release(path):
            yield from self.check_release("ptxas", release, path, device, remedy)
        else:
            yield self.missing("its ptxas is missing, or has no version that can be read", remedy, file=path)

    def check_release(
        self, tool: str, release: Version, path: str, device: Arch, remedy: str, severity: Severity = "error"
    ) -> Iterator[Finding]:
        compiles = f"compiles at run time with the {tool} of CUDA {release}"
        driver = driver_for_cuda(release.major)
        need = DriverNeed(driver or newest_known_driver(), f"it {compiles}", self.package, path, driver is not None)
        self.needs.setdefault(device, []).append(need)
        toolkits = toolkits_for(device)
        if toolkits is None:
            if release > known_toolkits()[-1]:
                return
            reason = f"no toolkit that kiln knows compiles {device}"
        elif release < toolkits.first:
            reason = f"{device} needs {toolkits.first} or later"
        elif toolkits.last and release > toolkits.last:
            reason = f"{device} was dropped after {toolkits.last}"
        else:
            return
        message = f"{self.package} {compiles}, and {reason}"
        yield Finding(TOOLKIT_TOO_OLD, severity, self.package, path, str(device), message, remedy)


def _check_triton(tools: _Tools, devices: Sequence[Arch]) -> Iterator[Finding]:
    environment = tools.environment
    if environment.interpreter:
        if not tools.compiler("CC", "gcc", "clang"):
            yield tools.missing("there is no C compiler (CC, gcc or clang)", "install gcc")
        base, name = (
            posixpath.dirname(posixpath.dirname(environment.interpreter)),
            posixpath.basename(environment.interpreter),
        )
        versions = [name] if "." in name else tools.tree.names_in(f"{base}/include")
        if not any(tools.tree.find(f"{base}/include/{version}/Python.h") for version in versions):
            yield tools.missing(f"there is no Python.h in {base}/include/{name}", f"install {name}-dev")

    bundled = f"{_folder_of(environment, _TRITON)}/bin/ptxas"
    for device in devices:
        path, variable = bundled, "TRITON_PTXAS_PATH"
        if device.number >= _FIRST_BLACKWELL and tools.tree.find(f"{bundled}-blackwell"):
            path, variable = f"{bundled}-blackwell", "TRITON_PTXAS_BLACKWELL_PATH"
        remedy = f"set {variable} to a ptxas that knows the GPU, or use a later Triton"
        yield from tools.check_ptxas(environment.env.get(variable) or path, device, remedy)


def _check_nvcc(tools: _Tools, devices: Sequence[Arch], with_deep_gemm: set[str]) -> Iterator[Finding]:
    environment = tools.environment
    nvcc = _find_nvcc(environment)
    if nvcc is None:
        if environment.interpreter:
            # vLLM checks for nvcc, and does without these packages when there is none.
            what = "there is no nvcc, so only kernels that were compiled ahead of time can be used"
            yield tools.missing(what, "install the CUDA toolkit, and set CUDA_HOME", "warning")
        return
    if environment.interpreter and not tools.compiler("CXX", "g++", "c++", "clang++"):
        yield tools.missing("there is no C++ compiler for nvcc", "install g++")
    real = tools.real_program(nvcc) or nvcc
    release, headers = tools.release(nvcc), _header_release(tools, nvcc, real)
    if headers is None:
        yield tools.missing("nvcc has no CUDA headers beside it", "install the toolkit's cudart headers", file=nvcc)
    elif release and release != headers:
        what = f"its nvcc is CUDA {release} while the headers beside it are CUDA {headers}"
        yield tools.missing(what, f"pin nvcc and the CUDA runtime to one version, such as {headers}", file=nvcc)
    for device in devices:
        yield from tools.check_ptxas(f"{posixpath.dirname(real)}/ptxas", device, "install a toolkit that knows the GPU")
    # DeepGEMM reads the name of each kernel that it compiles with the cuobjdump beside nvcc.
    is_used = any(device.number >= _FIRST_WITH_DEEP_GEMM for device in devices)
    if is_used and not tools.tree.find(cuobjdump := f"{posixpath.dirname(nvcc)}/cuobjdump"):
        for package in sorted(with_deep_gemm):
            what = "its DeepGEMM finds no cuobjdump beside nvcc"
            yield _Tools(environment, package, {}).missing(what, "install the toolkit's cuobjdump", file=cuobjdump)


def _check_nvrtc(tools: _Tools, package: Package, devices: Sequence[Arch]) -> Iterator[Finding]:
    named = re.search(r"cuda(\d\d)", package.name)
    major = (
        named[1]
        if named
        else next((each.binary.cuda_major for each in package.libraries if each.binary.cuda_major), None)
    )
    if not major:
        return
    found = Loader(tools.environment).find(f"libnvrtc.so.{major}", package)
    real = found and tools.tree.find(found.path)
    # It loads libnvrtc-builtins by its full version, so that file's name is the version.
    names = tools.tree.names_in(posixpath.dirname(real)) if real else []
    releases = [
        Version(match[1]) for name in names if (match := _NVRTC_BUILTINS.fullmatch(name)) and match[2] == str(major)
    ]
    if not (real and releases):
        if package.name != "torch":
            what = f"no NVRTC of CUDA {major} was found"
            yield tools.missing(what, f"install NVRTC {major}, from NVIDIA's wheel or the toolkit", "warning")
        return
    # torch compiles only a few rare operators so. CuPy compiles nearly all that it runs.
    severity: Severity = "warning" if package.name == "torch" else "error"
    for device in devices:
        yield from tools.check_release("NVRTC", max(releases), real, device, "install a later NVRTC", severity)


def _find_nvcc(environment: PackageFolder) -> str | None:
    homes = [home for name in ("CUDA_HOME", "CUDA_PATH") if (home := environment.env.get(name))]
    candidates = [*(f"{home}/bin/nvcc" for home in homes), "nvcc", "/usr/local/cuda/bin/nvcc"]
    if wheels := environment.package_folder("nvidia"):
        candidates += [f"{wheels}/{name}/bin/nvcc" for name in environment.tree.names_in(wheels)]
    return next(filter(None, map(environment.which, candidates)), None)


def _header_release(tools: _Tools, *programs: str) -> Version | None:
    for program in programs:
        root = posixpath.dirname(posixpath.dirname(program))
        targets = [f"{root}/targets/{name}" for name in tools.tree.names_in(f"{root}/targets")]
        for folder in (root, *targets):
            if tools.tree.find(f"{folder}/include", Kind.FOLDER) and (
                match := _HEADER_VERSION.search(tools.tree.read(f"{folder}/include/cuda_runtime_api.h"))
            ):
                return Version(f"{int(match[1]) // 1000}.{int(match[1]) % 1000 // 10}")
    return None
