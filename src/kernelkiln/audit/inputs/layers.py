"""Lay an image's layers over each other, as a container runtime would."""

from __future__ import annotations

import posixpath
import tarfile
from collections.abc import Iterator

from kernelkiln.audit.inputs.memory import MemoryTree
from kernelkiln.audit.scan import Scanner
from kernelkiln.oci.image import Image
from kernelkiln.oci.streams import CorruptArchiveError, Unpacked, tar_entries

_WHITEOUT = ".wh."
_OPAQUE = ".wh..wh..opq"


def read_image(image: Image, scanner: Scanner, place: str) -> MemoryTree:
    tree = MemoryTree(scanner, place)
    for layer in image.layers:
        tree.layer += 1
        try:
            with layer.open() as source:
                for member, content in tar_entries(Unpacked(source, layer.digest)):
                    _apply(member, content, tree)
        except (CorruptArchiveError, tarfile.TarError) as error:
            raise tree.refuse(f"layer {tree.layer} cannot be read: {error}") from None
    return tree


def _apply(member: tarfile.TarInfo, content: Iterator[bytes], tree: MemoryTree) -> None:
    path = tree.clean_path(member.name)
    folder, name = posixpath.split(path)
    if name == _OPAQUE:
        tree.make_opaque(folder)
    elif name.startswith(_WHITEOUT):
        tree.remove(posixpath.join(folder, name.removeprefix(_WHITEOUT)), from_lower_layers=True)
    elif member.isdir():
        tree.add_folder(path)
    elif member.issym():
        tree.add_link(path, member.linkname)
    elif member.islnk():
        tree.add_hard_link(path, tree.clean_path(member.linkname))
    elif member.isreg() and tree.wants(path):
        tree.add_file(path, tree.examine(path, member.size, content))
    else:
        # Of no interest itself, but it replaces whatever was there.
        tree.remove(path)
