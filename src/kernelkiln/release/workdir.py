"""The files that pass from one step to the next. Each is sealed, so an edit on the way shows."""

from __future__ import annotations

import hashlib
import hmac
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from kernelkiln.errors import CheckFailedError, InputError
from kernelkiln.files import read_text, write_atomically
from kernelkiln.hardware import Accelerator
from kernelkiln.host.config import variable
from kernelkiln.records import drop_defaults, from_json
from kernelkiln.records.candidate import SCHEMA, Candidate
from kernelkiln.records.verification import Verification

KEY_VARIABLE = "KILN_REPORT_KEY"
MAX_RECORD_BYTES = 16 << 20

_SHORTEST_KEY = 16


class ReleaseWorkdir:
    """One cell's folder. The key is no signing key, so a hardware runner that has it can sign no image."""

    def __init__(self, root: Path, cell: str) -> None:
        if len(key := variable(KEY_VARIABLE) or "") < _SHORTEST_KEY:
            message = f"{KEY_VARIABLE} is not set, or has fewer than {_SHORTEST_KEY} characters"
            raise InputError(message, "give every step the same secret, such as one from `openssl rand -hex 32`")
        self._key = key.encode()
        self.cell = cell
        self.folder = root / cell
        self.sbom = self.folder / "sbom.spdx.json"

    def save_candidate(self, candidate: Candidate) -> None:
        self._save("candidate", {"schema": SCHEMA, **drop_defaults(asdict(candidate), Candidate, "zstd")})

    def candidate(self) -> Candidate:
        if not (path := self.folder / "candidate.json").exists():
            raise InputError("there is no candidate", f"run `kiln release candidate {self.cell}`", str(path))
        try:
            return from_json(Candidate, self._open(path))
        except ValueError as error:
            raise InputError(f"this is not a candidate: {error}", "make it again", str(path)) from None

    def save_report(self, device: Accelerator, report: Verification) -> None:
        self._save(f"verify-{device}", report.to_json())

    def report(self, device: Accelerator) -> Verification | None:
        if not (path := self.folder / f"verify-{device}.json").exists():
            return None
        try:
            return Verification.from_json(self._open(path))
        except ValueError as error:
            raise CheckFailedError(f"{path.name} is not a report: {error}", "verify it again", str(path)) from None

    def _save(self, name: str, record: dict[str, Any]) -> None:
        write_atomically(
            self.folder / f"{name}.json", json.dumps(record | {"seal": self._seal(record)}, indent=2) + "\n"
        )

    def _open(self, path: Path) -> dict[str, Any]:
        try:
            record = dict(json.loads(read_text(path, MAX_RECORD_BYTES)))
            if hmac.compare_digest(record.pop("seal"), self._seal(record)):
                return record
        except (ValueError, TypeError, KeyError, RecursionError):
            pass
        message = f"{path.name} was changed after it was written, or was sealed with another {KEY_VARIABLE}"
        raise CheckFailedError(message, "run the step that writes it again", str(path))

    def _seal(self, record: dict[str, Any]) -> str:
        return hmac.new(self._key, json.dumps(record, sort_keys=True).encode(), hashlib.sha256).hexdigest()
