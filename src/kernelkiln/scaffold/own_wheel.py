"""Where a new factory gets kiln from, such that a CI runner can get it too."""

from __future__ import annotations

import base64
import hashlib
import io
import json
import zipfile
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from urllib.parse import urlsplit

import kernelkiln
from kernelkiln import __version__
from kernelkiln.render.templates import BUILT_IN

WHEEL = f"tools/kernelkiln-{__version__}-py3-none-any.whl"
CARRIED = f"kernelkiln @ file:{WHEEL}"


def own_requirement() -> str:
    """What installs this very kiln again. One that came from this machine's disk, or over SSH, is carried along."""
    try:
        origin = json.loads(distribution("kernelkiln").read_text("direct_url.json") or "{}")
    except PackageNotFoundError:
        origin = {}
    if "url" not in origin:
        return f"kernelkiln=={__version__}"
    url = urlsplit(origin["url"])
    if not url.scheme.startswith("http"):
        return CARRIED
    address = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
    vcs = origin.get("vcs_info")
    return f"kernelkiln @ {vcs['vcs']}+{address}@{vcs['commit_id']}" if vcs else f"kernelkiln @ {address}"


def own_wheel() -> bytes:
    """This kiln as a wheel. The same kiln always gives the same bytes."""
    installed, info = distribution("kernelkiln"), f"kernelkiln-{__version__}.dist-info"
    files = {
        f"{prefix}/{path.relative_to(folder).as_posix()}": path.read_bytes()
        for prefix, folder in (("kernelkiln", Path(kernelkiln.__file__).parent), ("kernelkiln/templates", BUILT_IN))
        for path in sorted(folder.rglob("*"))
        if path.is_file() and "__pycache__" not in path.relative_to(folder).parts
    }
    for name in ("METADATA", "WHEEL", "entry_points.txt", "licenses/LICENSE"):
        files[f"{info}/{name}"] = (installed.read_text(name) or "").encode()
    record = "".join(f"{name},sha256={_hash(content)},{len(content)}\n" for name, content in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return wheel.getvalue()


def _hash(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
