"""Make a rule's remedy particular: the package, the driver or toolkit that would do, and the cell to pull."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from kernelkiln.doctor.cells import advise
from kernelkiln.doctor.diagnosis import Diagnosis, Hints
from kernelkiln.doctor.log_facts import LogFacts
from kernelkiln.hardware.arch import Arch
from kernelkiln.hardware.drivers import DriverNeed, driver_for_cuda, major_of, paired_driver
from kernelkiln.hardware.toolkits import toolkits_for
from kernelkiln.platforms import platform_of

_WANTS_A_NEWER_DRIVER = ("driver-too-old", "driver-older-than-torch", "container-needs-driver", "ptx-too-new")


def completed(diagnosis: Diagnosis, setting: LogFacts, hints: Hints) -> Diagnosis:
    sentences = [_filled(diagnosis.remedy, diagnosis, setting), *_versions_that_would_do(diagnosis, setting)]
    cell = None
    notes: list[str] = []
    is_for_the_driver = diagnosis.rule in _WANTS_A_NEWER_DRIVER
    if "remedy" in setting.values:
        sentences = [setting.values["remedy"]]
    elif (diagnosis.fault == "image" or is_for_the_driver) and diagnosis.kind != "build-oom":
        cell, sentence, notes = advise(setting, hints, is_for_the_driver=is_for_the_driver)
        # Most who ask did not build the image, so what they can pull comes first.
        sentences = [sentence, f"Otherwise, {sentences[0]}", *sentences[1:]] if cell else [*sentences, sentence]
    if "advice" in setting.values and "remedy" not in setting.values:
        quoted = f'The log itself says: "{setting.values["advice"]}"'
        # Where kiln knows no cause, that is the best there is.
        is_unsure = diagnosis.confidence in (None, "possible")
        sentences = [quoted, f"Otherwise, {sentences[0]}", *sentences[1:]] if is_unsure else [*sentences, quoted]
    return replace(
        diagnosis,
        summary=_filled(diagnosis.summary, diagnosis, setting),
        remedy=". ".join(sentences),
        cell=cell,
        notes=diagnosis.notes + notes,
    )


def _filled(text: str, diagnosis: Diagnosis, setting: LogFacts) -> str:
    arches = [str(device) for device in setting.devices if isinstance(device, Arch)]
    titles = [platform_of(device).products.title(device) for device in setting.devices]
    for blank, value in {
        "{package}": diagnosis.package or "a package",
        "{device}": " or ".join(titles) or "this device",
        "{arch}": ",".join(arches) or "ARCH",
    }.items():
        text = text.replace(blank, value)
    return text


def _versions_that_would_do(diagnosis: Diagnosis, setting: LogFacts) -> Iterator[str]:
    if diagnosis.kind == "toolkit-too-old":
        arches = [device for device in setting.devices if isinstance(device, Arch)]
        with suppress(KeyError, ValueError):
            arches = [Arch.parse(setting.values["compiled_for"])]
        for arch in arches:
            if toolkits := toolkits_for(arch):
                yield f"The first toolkit that compiles {arch} is CUDA {toolkits.first}"
    cuda = setting.values.get("needed_cuda") or setting.values.get("cuda")
    if cuda and diagnosis.rule in _WANTS_A_NEWER_DRIVER:
        # Cubins run on any driver of their major version. PTX and the container's own check need the toolkit's.
        by_major = diagnosis.rule in ("driver-too-old", "driver-older-than-torch")
        needed = driver_for_cuda(major_of(cuda)) if by_major else paired_driver(cuda)
        present = setting.values.get("driver")
        # Otherwise it was something other than torch that was built with a newer CUDA.
        if needed and not (present and DriverNeed(needed).is_met_by(present)):
            yield f"CUDA {cuda} needs driver {needed} or later" + (f", and this one is {present}" if present else "")
