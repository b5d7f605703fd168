"""Take a published digest back."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace

from kernelkiln.errors import InputError, choose_from
from kernelkiln.records.catalog import ZSTD, Entry, Withdrawal
from kernelkiln.release.candidate import now
from kernelkiln.release.evidence import WITHDRAWAL_KIND
from kernelkiln.release.ledger import REVISION_TAG, UNVERIFIED, Ledger
from kernelkiln.release.multiarch import follow_multiarch, multiarchs_in
from kernelkiln.release.signing import Signer


@dataclass(frozen=True)
class Withdrawn:
    entry: Entry
    # Where its plain tag points now.
    last_good: Entry | None


def withdraw(
    repository: str, what: str, reason: str, signer: Signer | None = None, expected: Iterable[str] = ()
) -> list[Withdrawn]:
    """`what` is a digest or a revision's tag, with or without the repository. The revision's tag stays as it is."""
    if not reason.strip():
        raise InputError("--reason is empty", "say why, in --reason")
    wanted = what.strip().rpartition("@")[2].removeprefix(f"{repository}:").removesuffix(ZSTD)
    named = REVISION_TAG.fullmatch(wanted)
    ledger = Ledger(repository, writes=True, expected=[*expected, *([named[1]] if named else ())])
    images = ledger.catalog().images
    entry = next((entry for entry in images if wanted in (*entry.digests, entry.revision_tag)), None)
    if not entry:
        remedy = choose_from(wanted, [entry.revision_tag for entry in reversed(images)])
        raise InputError(f"{wanted!r} is not a published digest, or a tag that ends in -rN", remedy, repository)
    if not (withdrawal := ledger.withdrawal(entry.digest)):
        ledger.withdraw(entry.digest, withdrawal := Withdrawal(reason.strip(), now()))
    # Only now are the tags looked for, so a release that is tagging this digest either is seen or sees the record.
    tags = {each.tag.removesuffix(UNVERIFIED) for each in images if each.digest == entry.digest}
    found = [ledger.find(tag + suffix, entry.digest) for tag in sorted(tags) for suffix in ("", UNVERIFIED)]
    results = [Withdrawn(replace(each, withdrawn=withdrawal), ledger.follow(each.tag)) for each in found if each]
    digests = list(dict.fromkeys(digest for each in (entry, *found) if each for digest in each.digests))
    for digest in digests[1:]:
        if not ledger.withdrawal(digest):
            ledger.withdraw(digest, withdrawal)
    for multiarch in multiarchs_in([*images, *filter(None, found)]):
        if tags.intersection(multiarch.members):
            follow_multiarch(ledger, multiarch)
    # Last, because a fault in signing must not keep a bad image under its tag.
    if signer:
        for digest in digests:
            signer.attest(f"{repository}@{digest}", WITHDRAWAL_KIND, asdict(withdrawal))
    return results
