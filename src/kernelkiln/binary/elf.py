"""What the dynamic loader reads from an ELF file, for any CPU.

pyelftools builds an object for each symbol, which takes seconds on torch's libraries.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, repeat
from typing import NamedTuple

from kernelkiln.binary.blob import Blob, CorruptBinaryError

MAGIC = b"\x7fELF"
MACHINE_CUDA = 190
MAX_TABLE_BYTES = 32 << 20
MAX_SECTIONS = 200_000
MAX_LINKS = 4096

_MAX_NAME_BYTES = 1 << 16
_SYMBOLS_AT_ONCE = 128
# Bazel writes a folder for each dependency.
_MAX_SEARCH_PATH_BYTES = 1 << 18
_SHT_DYNAMIC, _SHT_NOBITS, _SHT_DYNSYM, _SHT_VERDEF, _SHT_VERNEED = 6, 8, 11, 0x6FFFFFFD, 0x6FFFFFFE
_DT_NEEDED, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 1, 14, 15, 29
_SHN_XINDEX = 0xFFFF
_STB_GLOBAL = 1
_VER_FLG_WEAK = 2


class _Layout(NamedTuple):
    header: str  # type, machine, version, section table, flags, section size, count, names' index
    section: str  # name, type, offset, size, link, info
    dynamic: str  # tag, value
    symbol: str  # name, binding and type, section


_LAYOUTS = {
    1: _Layout("16xHHI8xII6xHHH", "II8xIIII8x", "iI", "I8xBxH"),
    2: _Layout("16xHHI16xQI6xHHH", "II16xQQII16x", "qQ", "IBxH16x"),
}


class _Section(NamedTuple):
    name: int
    type: int
    offset: int
    size: int
    link: int
    info: int


@dataclass(frozen=True)
class Linkage:
    """`versions_needed` pairs a library with a symbol version that it must define, such as GLIBC_2.34."""

    machine: int
    soname: str | None = None
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    versions_needed: tuple[tuple[str, str], ...] = ()
    versions_defined: frozenset[str] = frozenset()


def cpu_of(machine: int) -> str:
    return {62: "x86_64", 183: "aarch64"}.get(machine, f"CPU type {machine}")


def machine_of(head: bytes) -> int | None:
    """Return the machine in the header of a little-endian ELF file, as all device code is."""
    return int.from_bytes(head[18:20], "little") if head.startswith(MAGIC) else None


class Elf:
    def __init__(self, blob: Blob) -> None:
        self.blob, self._names = blob, b""
        ident = blob.read(0, 16, "the ELF header")
        if ident[:4] != MAGIC or ident[4] not in _LAYOUTS or ident[5] not in (1, 2):
            raise CorruptBinaryError("its ELF header is corrupt")
        self._layout = _LAYOUTS[ident[4]]
        self._order = "<" if ident[5] == 1 else ">"
        self.abi_version = ident[8]
        fields = self._unpack(self._layout.header, blob, 0, "the ELF header")
        _, self.machine, _, table_offset, self.flags, entry_size, count, names_index = fields
        self._section_row = struct.Struct(self._order + self._layout.section)
        self._section_table = self._read_section_table(table_offset, entry_size, count) if table_offset else b""
        self._names_index = self._at(0).link if names_index == _SHN_XINDEX and self.has_sections else names_index

    @property
    def has_sections(self) -> bool:
        return bool(self._section_table)

    def sections_named(self, name: str) -> list[Blob]:
        if not self.has_sections:
            return []
        return [self._content(section) for section in self._with_prefix(name.encode() + b"\0")]

    def first_named(self, name: str) -> Blob | None:
        found = self._with_prefix(name.encode() + b"\0") if self.has_sections else ()
        return next(map(self._content, found), None)

    def sections_starting(self, prefix: str) -> Iterator[tuple[str, Blob]]:
        """Each with the rest of its name."""
        wanted, names = prefix.encode(), Blob.of_bytes(self.section_names())
        for section in self._with_prefix(wanted):
            yield _string(names, section.name + len(wanted)), self._content(section)

    def section_names(self) -> bytes:
        self._names = self._names or self._table(self._at(self._names_index))
        return self._names

    def linkage(self) -> Linkage:
        tags: dict[int, list[str]] = {_DT_NEEDED: [], _DT_SONAME: [], _DT_RPATH: [], _DT_RUNPATH: []}
        for section in self._of_type(_SHT_DYNAMIC):
            strings = self._content(self._at(section.link))
            for index, (tag, value) in enumerate(self._rows(self._layout.dynamic, section)):
                if tag == 0:
                    break
                _within_link_limit(index)
                if tag == _DT_NEEDED:
                    tags[tag].append(_string(strings, value))
                elif tag in tags and not tags[tag]:
                    tags[tag].append(_string(strings, value, _MAX_SEARCH_PATH_BYTES))
        return Linkage(
            machine=self.machine,
            soname=next(iter(tags[_DT_SONAME]), None),
            needed=tuple(tags[_DT_NEEDED]),
            rpath=tuple(filter(None, ":".join(tags[_DT_RPATH]).split(":"))),
            runpath=tuple(filter(None, ":".join(tags[_DT_RUNPATH]).split(":"))),
            versions_needed=tuple(self._versions_needed()),
            versions_defined=frozenset(self._versions_defined()),
        )

    def symbols(self) -> Iterator[tuple[list[bytes], list[bytes]]]:
        """The names that it exports, and those that it cannot load without, a few at a time."""
        for section in self._of_type(_SHT_DYNSYM):
            strings, rows = self._table(self._at(section.link)), self._rows(self._layout.symbol, section)
            # Names may share their tails, but a forged table could make each as long as the whole.
            budget = 4 * len(strings) + _MAX_NAME_BYTES
            while batch := list(islice(rows, _SYMBOLS_AT_ONCE)):
                starts = [start for start, info, index in batch if index and info >> 4]
                if (exported := len(starts)) < len(batch):
                    starts += [start for start, info, index in batch if not index and info >> 4 == _STB_GLOBAL]
                ends = list(map(strings.find, repeat(0), starts))
                if -1 in ends or (budget := budget - sum(ends) + sum(starts)) < 0:
                    raise CorruptBinaryError("its symbol table is corrupt")
                names = [strings[start:end] for start, end in zip(starts, ends, strict=True)]
                yield names[:exported], names[exported:]

    def _versions_needed(self) -> Iterator[tuple[str, str]]:
        count = 0
        for section in self._of_type(_SHT_VERNEED):
            strings, table = self._content(self._at(section.link)), self._content(section)
            for offset, (file, first, _) in self._chain("4xIII", table, 0):
                library = _string(strings, file)
                for _, (flags, name, _) in self._chain("4xH2xII", table, offset + first):
                    _within_link_limit(count := count + 1)
                    if not flags & _VER_FLG_WEAK:
                        yield library, _string(strings, name)

    def _versions_defined(self) -> Iterator[str]:
        for section in self._of_type(_SHT_VERDEF):
            strings, table = self._content(self._at(section.link)), self._content(section)
            for offset, (first, _) in self._chain("12xII", table, 0):
                yield _string(strings, self._unpack("I", table, offset + first, "a symbol version")[0])

    def _chain(self, layout: str, table: Blob, offset: int) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Records whose last field is the distance to the next."""
        for index in range(table.size):
            _within_link_limit(index)
            fields = self._unpack(layout, table, offset, "a symbol version")
            yield offset, fields
            if not fields[-1]:
                return
            offset += fields[-1]

    def _read_section_table(self, offset: int, entry_size: int, count: int) -> bytes:
        # With very many sections, the first one holds their number.
        count = count or self._unpack(self._layout.section, self.blob, offset, "the section table")[3]
        if entry_size != self._section_row.size or count > MAX_SECTIONS:
            raise CorruptBinaryError("its section table is corrupt")
        return self.blob.read(offset, count * entry_size, "the section table")

    def _with_prefix(self, prefix: bytes) -> Iterator[_Section]:
        """The sections that have content, and whose names begin so."""
        names = self.section_names()
        if prefix not in names:
            return iter(())
        rows = (row for row in self._section_row.iter_unpack(self._section_table) if names.startswith(prefix, row[0]))
        return islice((section for section in map(_Section._make, rows) if section.type != _SHT_NOBITS), MAX_LINKS)

    def _of_type(self, kind: int) -> list[_Section]:
        """The loader uses one section of each of these types."""
        rows = (row for row in self._section_row.iter_unpack(self._section_table) if row[1] == kind)
        return list(map(_Section._make, islice(rows, 1)))

    def _at(self, index: int) -> _Section:
        offset = index * self._section_row.size
        if offset >= len(self._section_table):
            raise CorruptBinaryError("its section table is corrupt: a section refers to one that is not there")
        return _Section._make(self._section_row.unpack_from(self._section_table, offset))

    def _content(self, section: _Section) -> Blob:
        return self.blob.part(section.offset, section.size, "a section")

    def _table(self, section: _Section) -> bytes:
        content = self._content(section)
        if content.size > MAX_TABLE_BYTES:
            raise CorruptBinaryError(f"one of its tables is over the limit of {MAX_TABLE_BYTES >> 20} MiB")
        return content.read(0, content.size, "a table")

    def _rows(self, layout: str, section: _Section) -> Iterator[tuple[int, ...]]:
        row = struct.Struct(self._order + layout)
        table = memoryview(self._table(section))
        return row.iter_unpack(table[: len(table) - len(table) % row.size])

    def _unpack(self, layout: str, blob: Blob, offset: int, what: str) -> tuple[int, ...]:
        layout = self._order + layout
        return struct.unpack(layout, blob.read(offset, struct.calcsize(layout), what))


def _string(strings: Blob, offset: int, longest: int = 1024) -> str:
    for length in (128, longest):
        text, terminator, _ = strings.peek(offset, length).partition(b"\0")
        if terminator:
            return text.decode(errors="backslashreplace")
    raise CorruptBinaryError("its string table is corrupt")


def _within_link_limit(count: int) -> None:
    if count > MAX_LINKS:
        raise CorruptBinaryError(f"it has more than the limit of {MAX_LINKS:,} links or symbol versions")
