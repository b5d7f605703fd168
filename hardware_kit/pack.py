"""Pack the kit: `python -m hardware_kit.pack [FOLDER]`. Every download is one that the locks pin by hash."""

from __future__ import annotations

import argparse
import importlib.metadata
import runpy
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from unittest import mock

from packaging.utils import canonicalize_name

from hardware_kit.contents import HERE, MARLIN, ORIGINALS, Contents, read_contents
from hardware_kit.pieces import Files, piece_name, write_pieces
from hardware_kit.start import CPU, PYTHON
from kernelkiln.build_scripts.apply_patches import apply_all
from kernelkiln.cli.output import print_columns, say
from kernelkiln.errors import HostError, KilnError
from kernelkiln.host.download import cached_download
from kernelkiln.host.network import NetworkSettings
from kernelkiln.lock.python import GLIBC, PythonResolver
from kernelkiln.matrix import load_matrix
from kernelkiln.matrix.patches import Patch
from kernelkiln.records.promise import Promise
from kernelkiln.render.runtime_part import code_files
from kernelkiln.render.templates import PACKAGE
from kernelkiln.verify.inject import files_to_inject, install_pins

ROOT = HERE.parent

_PYTHON = ".".join(map(str, PYTHON))
_OF_LMCACHE = ("csrc/", "lmcache/", "requirements/", "setup", "pyproject.toml", "PKG-INFO", "README.md", "LICENSE")
_OF_VLLM = (f"{MARLIN}/", "csrc/core/", "csrc/libtorch_stable/torch_utils.h", "LICENSE")


def pins_of(contents: Contents) -> dict[str, str]:
    """The line of each package in the release's lock. torch and NVIDIA's libraries are in other files."""
    folder = ROOT / f"images/pins/{contents.release}-{CPU}"
    files = [folder / "runtime.txt", *sorted(folder.glob("wheel-*.txt"))]
    lines = (line for file in files for line in file.read_text().replace("\\\n", "").splitlines())
    return {line.partition("==")[0]: line for line in lines if "==" in line and not line.startswith("#")}


def split_into_parts(contents: Contents, site: Path) -> dict[str, dict[str, Path]]:
    parts: dict[str, dict[str, Path]] = {name: {} for name in contents.parts}
    owners = {package: part for part in contents.parts.values() for package in part.packages}
    rest = next(part for part in contents.parts.values() if part.takes_the_rest)
    for distribution in importlib.metadata.distributions(path=[str(site)]):
        owner = owners.get(canonicalize_name(distribution.name), rest)
        for name in map(str, distribution.files or ()):
            taker = next((part for part in contents.parts.values() if _matches(name, part.files)), owner)
            # A script names the Python that installed it. Other programs, such as ninja, travel well.
            if not (_matches(name, owner.without) or (name.startswith("bin/") and _is_script(site / name))):
                parts[taker.name][name] = site / name
    return parts


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _is_script(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"#!"


def _files_below(folder: Path, prefix: str = "") -> dict[str, Path]:
    paths = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {f"{prefix}{path.relative_to(folder)}": path for path in paths}


def _patch(folder: Path, patches: Sequence[Patch], scratch: Path) -> None:
    """Here, since the host may have no git. What the patches change is kept, for the checks that must fail."""
    for name in {name for patch in patches for name in patch.touches}:
        (folder / ORIGINALS / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / name, folder / ORIGINALS / name)
    for patch in patches:
        (file := scratch / Path(patch.file).name).write_bytes(patch.content)
        apply_all(folder, [file])


def _fetch_source(release: str, name: str, wanted: tuple[str, ...], target: Path) -> None:
    path = ROOT / f"images/{release}-sm90/promise.json"
    component = next(each for each in Promise.parse(path.read_text(), str(path)).components if each.name == name)
    network = NetworkSettings.of_this_machine()
    published = PythonResolver(network, (), CPU).published(name, component.version, _PYTHON)
    if not (published and published.sdist and component.sdist_sha256):
        raise HostError(f"the index has no source of {name} {component.version}", "name another in KILN_PYTHON_INDEX")
    archive = cached_download(published.sdist[1], component.sdist_sha256, network)
    with tarfile.open(archive, "r|*") as members:
        for member in members:
            member.name = member.name.partition("/")[2]
            if member.isfile() and member.name.startswith(wanted):
                members.extract(member, target, filter="data")


def _generate_marlin(folder: Path) -> None:
    """With vLLM's own generator, cut down to the one unit that the probe's float16 case launches."""
    with mock.patch.object(sys, "argv", ["generate_kernels.py", "8.0"]):
        generator = runpy.run_path(str(folder / "generate_kernels.py"))
    configs = generator["QUANT_CONFIGS"]
    kept = next(config for config in configs if config["b_type"] == "kU4B8" and "a_type" not in config)
    configs[:] = [kept | {"a_type": ["kFloat16"], "c_type": ["kFloat16"], "group_blocks": [8]}]
    generator["generate_new_kernels"]()


def _tools(contents: Contents) -> Files:
    promises = sorted(ROOT.glob(f"images/{contents.release}-*/promise.json"))
    return {
        **files_to_inject(_PYTHON, CPU, lambda _: None),
        # The kit also compiles, which an image does not.
        **{f"kernelkiln/{path.relative_to(PACKAGE)}": path for path in code_files(PACKAGE)},
        **_files_below(HERE, "hardware_kit/"),
        **{f"hardware_kit/promises/{path.parent.name}.json": path for path in promises},
        "hardware_kit/fake_libcuda.cpp": ROOT / "tests/support/fake_libcuda.cpp",
        "__main__.py": HERE / "start.py",
    }


def _gather(contents: Contents, scratch: Path) -> dict[str, dict[str, Path]]:
    matrix, site, sources = load_matrix(ROOT / "matrix.yaml"), scratch / "site", scratch / "sources"
    say(f"fetching the packages of {contents.release}")
    lines = (line for name, line in pins_of(contents).items() if name not in contents.left_out)
    (scratch / "pins.txt").write_text("\n".join(lines))
    install_pins(scratch / "pins.txt", site, _PYTHON, CPU, GLIBC)
    _fetch_source(contents.lmcache_source_of, "lmcache", _OF_LMCACHE, sources / "lmcache")
    _fetch_source(contents.release, "vllm", _OF_VLLM, sources / "vllm")
    _generate_marlin(sources / "vllm" / MARLIN)
    for release, folder in ((contents.release, site), (contents.lmcache_source_of, sources / "lmcache")):
        lmcache = matrix.cell(f"{release}-sm90").release.component("lmcache")
        _patch(folder, lmcache.patches if lmcache else (), scratch)
    parts = split_into_parts(contents, site)
    parts["lmcache"] |= _files_below(site / ORIGINALS, f"{ORIGINALS}/")
    parts["sources"] = _files_below(sources)
    return parts


def pack(folder: Path) -> None:
    contents = read_contents()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        parts = _gather(contents, Path(scratch))
        say("compressing")
        (pieces := Path(scratch, "pieces")).mkdir()
        index = write_pieces(_tools(contents), parts, pieces)
        for old in folder.glob("kit-[0-9][0-9].*"):
            old.unlink()
        for piece in pieces.iterdir():
            piece.rename(folder / piece.name)
    rows = [
        (name, f"{(end - start) / 2**20:.1f}", str(index.pieces_of(name)[-1]))
        for name, (start, end) in index.parts.items()
    ]
    print_columns([("part", "MiB", "whole after piece"), *rows])
    print(f"\n{len(index.slices)} pieces are in {folder}. On the host, run: python3 {piece_name(1)}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="./nox -s hardware-kit --", description="Pack the kit for a bare GPU host.")
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "dist/hardware-kit")
    try:
        pack(parser.parse_args().folder)
    except KilnError as error:
        say(error)
        return error.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main())
