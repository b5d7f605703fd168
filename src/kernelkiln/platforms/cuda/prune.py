"""Remove other GPUs' code from linked libraries. Its arguments are `SITE GLOB... --gpus ARCH...`.

nvprune refuses a linked library. Here each fat binary stays where it is, so that no relocation changes: its remaining
entries move to its front, and the rest becomes zeros. So the file keeps its length, and only its download shrinks.
A build mounts this file with those that it imports, and none of the rest of kiln.
"""

from __future__ import annotations

import argparse
import base64
import csv
import hashlib
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelkiln.binary import elf
from kernelkiln.binary.blob import Blob, CorruptBinaryError
from kernelkiln.hardware.arch import Arch, Code
from kernelkiln.platforms.cuda import fatbin
from kernelkiln.platforms.cuda.fatbin import Fatbin, FatbinEntry
from kernelkiln.platforms.cuda.prune_record import read_record, record_bytes


class PruneError(Exception):
    pass


def prune_library(path: Path, gpus: Sequence[Arch]) -> int:
    """Return how many bytes of code were removed. The file is replaced only once its copy has passed `check`."""
    copy = path.with_name(f"{path.name}.pruned")
    with path.open("rb") as file:
        original = Blob.of_descriptor(file.fileno())
        plan = [(each, unwanted) for each in _fat_binaries(original) if (unwanted := _unwanted(each, gpus))]
        if not plan:
            return 0
        if read_record(original):
            raise PruneError("it was already pruned, for other GPUs")
        try:
            shutil.copy(path, copy)
            with copy.open("r+b") as output:
                for each, unwanted in plan:
                    output.seek(each.offset)
                    output.write(fatbin.without_entries(original, each, unwanted))
                output.seek(original.size)
                output.write(record_bytes({each.offset: _codes(unwanted) for each, unwanted in plan}))
                output.flush()
                check(original, Blob.of_descriptor(output.fileno()), gpus)
            copy.replace(path)
        finally:
            copy.unlink(missing_ok=True)
    return sum(entry.size for _, unwanted in plan for entry in unwanted)


def check(original: Blob, pruned: Blob, gpus: Sequence[Arch]) -> None:
    """The gate: each entry that these GPUs could load, and all that is no fat binary, is the same byte for byte."""
    before, after = _fat_binaries(original), _fat_binaries(pruned)
    if [each.offset for each in before] != [each.offset for each in after]:
        raise PruneError("a fat binary has moved, or is gone")
    for old, new in zip(before, after, strict=True):
        if old.other_entries != new.other_entries or bool(old.entries) != bool(new.entries):
            raise PruneError(f"the fat binary at {old.offset} has lost entries that it must keep")
        for gpu in gpus:
            if list(_loadable(original, old, gpu)) != list(_loadable(pruned, new, gpu)):
                raise PruneError(f"the fat binary at {old.offset} no longer holds the same code for {gpu}")
    starts = [0, *(each.offset + each.size for each in before)]
    ends = [*(each.offset for each in before), original.size]
    for start, end in zip(starts, ends, strict=True):
        if len({_sha256(file.part(start, end - start, "its host code")) for file in (original, pruned)}) > 1:
            raise PruneError(f"its bytes from {start} to {end} have changed, and they are no fat binary")


def _fat_binaries(file: Blob) -> list[Fatbin]:
    library = elf.Elf(file)
    sections = [section for name in (".nv_fatbin", "__nv_relfatbin") for section in library.sections_named(name)]
    return sorted((each for section in sections for each in fatbin.read_fatbins(section)), key=lambda each: each.offset)


def _unwanted(fat_binary: Fatbin, gpus: Sequence[Arch]) -> list[FatbinEntry]:
    entries = [entry for entry in fat_binary.entries if not any(map(entry.code.runs_on, gpus))]
    if entries and len(entries) == len(fat_binary.entries):
        # What a driver makes of an empty one is not known. With one entry, it says "no kernel image" as before.
        entries.remove(min(entries, key=lambda entry: (bool(entry.code.arch.suffix), entry.code.is_ptx, entry.size)))
    return entries


def _codes(entries: Sequence[FatbinEntry]) -> tuple[Code, ...]:
    return tuple(sorted({entry.code for entry in entries}))


def _loadable(file: Blob, fat_binary: Fatbin, gpu: Arch) -> Iterator[bytes]:
    """The hash of each entry, with its header."""
    for entry in fat_binary.entries:
        if entry.code.runs_on(gpu):
            yield _sha256(file.part(entry.offset, entry.size, "an entry"))


def _sha256(blob: Blob) -> bytes:
    digest = hashlib.sha256()
    for chunk in blob.chunks():
        digest.update(chunk)
    return digest.digest()


def _correct_records(site: Path, path: Path) -> None:
    """An SBOM takes each file's hash from its package's RECORD."""
    name = path.relative_to(site).as_posix()
    for record in site.glob("*.dist-info/RECORD"):
        if name in (text := record.read_text(encoding="utf-8")):
            with path.open("rb") as file:
                digest = base64.urlsafe_b64encode(_sha256(Blob.of_descriptor(file.fileno()))).decode().rstrip("=")
            own = [name, f"sha256={digest}", str(path.stat().st_size)]
            with record.open("w", newline="", encoding="utf-8") as output:
                rows = (own if row[:1] == [name] else row for row in csv.reader(text.splitlines()))
                csv.writer(output, lineterminator="\n").writerows(rows)


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("site", type=Path)
    parser.add_argument("globs", nargs="+")
    parser.add_argument("--gpus", nargs="+", required=True, type=Arch.parse)
    arguments = parser.parse_args(words)
    for path in sorted({path for glob in arguments.globs for path in arguments.site.glob(glob)}):
        name = path.relative_to(arguments.site)
        try:
            removed = 0 if path.is_symlink() else prune_library(path, arguments.gpus)
        except (PruneError, CorruptBinaryError) as error:
            print(f"error: {name} cannot be pruned: {error}. Remove `prune` from the release", file=sys.stderr)
            return 1
        if removed:
            _correct_records(arguments.site, path)
            print(f"pruned {name}: {removed:,} bytes of other GPUs' code")
    return 0


if __name__ == "__main__":
    sys.exit(main())
