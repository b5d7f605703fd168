"""Sign a digest and attach statements to it, and read back those that a signer vouches for."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kernelkiln.errors import CheckFailedError, HostError, InputError
from kernelkiln.host.config import variable
from kernelkiln.host.process import run
from kernelkiln.release.bundles import Bundle, bundles_of
from kernelkiln.release.tools import environment, error_of, program

KEY_VARIABLE = "KILN_SIGNING_KEY"
GITHUBS_ISSUER = "https://token.actions.githubusercontent.com"
# The one workflow that may sign an image, and the one that may sign its withdrawal.
SIGNING_WORKFLOW = ".github/workflows/release-cell.yml"
WITHDRAWING_WORKFLOW = ".github/workflows/withdraw.yml"

# With a key of one's own, nothing goes to Sigstore's public log, and nothing is asked of it.
_PRIVATELY = ("--use-signing-config=false", "--tlog-upload=false")
_NO_AUTHORITIES = {"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}
_UNREACHABLE = re.compile(
    r"connection (refused|reset)|no such host|i/o timeout|\bEOF\b|trusted root|\btuf\b|status code:? (429|5[0-9][0-9])"
)


def signing_key(key: str | None) -> str | None:
    given = variable(KEY_VARIABLE)
    return key or (given and (f"env://{KEY_VARIABLE}" if given.startswith("-----") else given))


def can_sign(key: str | None) -> bool:
    return bool(signing_key(key) or variable("ACTIONS_ID_TOKEN_REQUEST_URL", "SIGSTORE_ID_TOKEN"))


class Signer:
    """`key` is a file or a URI that cosign reads. With none, it is the variable's, or else the workflow's identity."""

    def __init__(self, key: str | None, say: Callable[[str], None] = lambda _: None) -> None:
        if not can_sign(key := signing_key(key)):
            remedy = f"pass --key or set {KEY_VARIABLE}, or on GitHub give the job `id-token: write`"
            raise InputError("there is nothing to sign with", remedy)
        self._options = ["--yes", *([f"--key={key}", *_PRIVATELY] if key else [])]
        self._key, self._say = key, say

    @contextmanager
    def own_trust(self) -> Iterator[Trust | None]:
        """What its own signatures are checked against. With no key, that is known only on GitHub."""
        if not self._key:
            yield Trust.of_github(repository) if (repository := variable("GITHUB_REPOSITORY")) else None
            return
        with tempfile.NamedTemporaryFile(suffix=".pub") as file:
            self._run("read the key", ["public-key", f"--key={self._key}", f"--outfile={file.name}"])
            yield Trust(file.name)

    def sign(self, reference: str) -> None:
        self._run("sign", ["sign", *self._options, reference])

    def attest(self, reference: str, kind: str, predicate: Any) -> None:
        with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            json.dump(predicate, file)
            file.flush()
            self._run("attest", ["attest", *self._options, f"--type={kind}", f"--predicate={file.name}", reference])

    def _run(self, action: str, words: Sequence[str]) -> None:
        # Unset, it would wait for someone to type one.
        env = environment(COSIGN_PASSWORD=variable("COSIGN_PASSWORD") or "")
        if (result := run([program("cosign", self._say), *words], env=env)).returncode:
            remedy = "check the key, COSIGN_PASSWORD and the registry, and run it again: finished work is kept"
            raise HostError(f"cosign could not {action}: {error_of(result)}", remedy)


@dataclass(frozen=True)
class Trust:
    """The public key, or the pattern of a certificate's identity, that signatures must match."""

    key: str | None = None
    identity: str | None = None
    issuer: str = GITHUBS_ISSUER
    # Where the workflow must have run. A reusable workflow has its own identity whichever repository calls it.
    repository: str | None = None

    @classmethod
    def of_github(cls, repository: str, workflow: str = SIGNING_WORKFLOW) -> Trust:
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
            raise InputError(f"{repository!r} is not a repository on GitHub", "write it as OWNER/NAME")
        escaped = re.escape(f"https://github.com/{repository}/{workflow}").replace("\\-", "-")
        return cls(identity=f"(?i)^{escaped}@refs/(heads|tags)/", repository=repository)

    def for_withdrawals(self) -> Trust:
        return self.of_github(self.repository, WITHDRAWING_WORKFLOW) if self.repository else self

    def statements(
        self, reference: str, kind: str, say: Callable[[str], None], bundles: Sequence[Bundle] | None = None
    ) -> list[Any]:
        """The predicates of this kind that cosign verifies for the digest."""
        claimed = [each for each in (bundles_of(reference) if bundles is None else bundles) if each.kind == kind]
        faults = [self._fault_of(bundle, reference.rpartition(":")[2], say) for bundle in claimed]
        if None not in faults:
            raise CheckFailedError(next(filter(None, faults), "none is signed for this digest"), "do not use it")
        return [bundle.predicate for bundle, fault in zip(claimed, faults, strict=True) if fault is None]

    def _fault_of(self, bundle: Bundle, sha256: str, say: Callable[[str], None]) -> str | None:
        with tempfile.TemporaryDirectory(prefix="kiln-check-") as folder:
            (root := Path(folder, "trusted-root.json")).write_text(json.dumps(_NO_AUTHORITIES))
            (file := Path(folder, "bundle.json")).write_text(bundle.text)
            by_key = [f"--key={self.key}", "--insecure-ignore-tlog=true", f"--trusted-root={root}"]
            by_identity = [f"--certificate-identity-regexp={self.identity}", f"--certificate-oidc-issuer={self.issuer}"]
            by_identity += [f"--certificate-github-workflow-repository={self.repository}"] if self.repository else []
            subject = (f"--bundle={file}", f"--type={bundle.kind}", f"--digest={sha256}", "--digestAlg=sha256")
            command = [program("cosign", say), "verify-blob-attestation", *(by_key if self.key else by_identity)]
            result = run([*command, *subject], env=environment())
        if not result.returncode:
            return None
        reason = error_of(result)
        # That message quotes the certificate, whose words a stranger chose.
        if _UNREACHABLE.search(reason) and not reason.startswith("failed to verify certificate identity"):
            raise HostError(f"cosign could not check it: {reason}", "check the network, and run it again")
        # GitHub's names have no case, and cosign compares them exactly.
        spelt = re.search(r'GithubWorkflowRepository to be "(.*)", got "(.*)"', reason)
        if spelt and spelt[1] == self.repository != spelt[2] and spelt[1].lower() == spelt[2].lower():
            return replace(self, repository=spelt[2])._fault_of(bundle, sha256, say)
        return reason or "cosign failed, and gave no reason"
