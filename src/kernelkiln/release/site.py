"""Write the catalog and its page from the registry, and check that a web server has taken them."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from kernelkiln.errors import HostError, InputError
from kernelkiln.files import file_lock, read_text, write_atomically
from kernelkiln.host.documents import read_document, shown
from kernelkiln.records.catalog import MAX_CATALOG_BYTES, Catalog, Entry
from kernelkiln.release.ledger import Ledger
from kernelkiln.release.multiarch import stray_indexes
from kernelkiln.release.page.page import page_html

# GitHub Pages lets its caches keep a file for ten minutes.
SERVED_SECONDS = 11 * 60

_POLL_SECONDS = 15


def write_site(
    repository: str, folder: Path, expected: Iterable[str] = (), say: Callable[[str], None] = lambda _: None
) -> Catalog:
    """The registry is read under a lock, so the last process to write has the newest of it."""
    with file_lock(folder / ".catalog"):
        before = _entries_in(path := folder / "catalog.json", repository)
        ledger = Ledger(repository, expected=[*expected, *(entry.tag for entry in before)])
        catalog = ledger.catalog()
        if before and not catalog.images:
            remedy = "check the registry, and run it again. If the images were deleted on purpose, delete this file"
            raise HostError("the registry shows none of the images in this catalog, so it is kept", remedy, str(path))
        for tag in sorted({e.revision_tag for e in before} - {e.revision_tag for e in catalog.images}):
            say(f"{tag} is no longer in the registry, so it leaves the catalog")
        for tag, entry in ledger.stray_tags(catalog).items():
            wanted = f"at {entry.revision_tag}" if entry else "at no image"
            say(f"warning: {tag} should point {wanted}, and does not. Run the last `promote` or `withdraw` of it again")
        for tag in stray_indexes(ledger.registry, catalog):
            say(f"warning: {tag} lists the wrong images. Run the last `promote` or `withdraw` of them again")
        write_atomically(path, catalog.text())
        write_atomically(folder / "index.html", page_html(catalog))
        return catalog


def _entries_in(path: Path, repository: str) -> list[Entry]:
    with suppress(InputError):
        catalog = Catalog.parse(read_text(path, MAX_CATALOG_BYTES), str(path))
        return catalog.images if catalog.repository == repository else []
    return []


def wait_until_served(folder: Path, site: str) -> str:
    """Return the URL of the catalog, once that is the folder's."""
    written = read_text(folder / "catalog.json", MAX_CATALOG_BYTES)
    url, deadline = f"{site.rstrip('/')}/catalog.json", time.monotonic() + SERVED_SECONDS
    while True:
        try:
            if read_document(f"{url}?{secrets.token_hex(8)}", MAX_CATALOG_BYTES) == written:
                return url
            fault = "it serves something else"
        except (HostError, InputError) as error:
            fault = error.message
        if time.monotonic() > deadline:
            remedy = "run the `catalog` workflow after a new commit: Pages may ignore a second deployment of one commit"
            raise HostError(f"the new catalog is not served after {SERVED_SECONDS} s: {fault}", remedy, shown(url))
        time.sleep(_POLL_SECONDS)
