"""Pruning, on nvcc's own libraries: what is left, what the gate refuses, and what the audit then says."""

import base64
import ctypes
import hashlib
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.archives import distribution, write_files
from support.binaries import container, entry
from support.toolkits import containers_of

from kernelkiln.binary.blob import Blob, CorruptBinaryError
from kernelkiln.components.kernels import pattern, prunable_files
from kernelkiln.hardware.arch import Arch, Code
from kernelkiln.platforms.cuda import fatbin, prune
from kernelkiln.platforms.cuda.prune_record import read_record, record_bytes
from kernelkiln.tables import load_table

MARLIN = "_ZN6marlin6MarlinI6__halfEEvv"
WIDE = "80 86 90 120"


@pytest.fixture
def library(cuda12, tmp_path):
    units = [cuda12.unit(WIDE, "scale"), cuda12.unit("80 86", MARLIN), cuda12.unit("90a", "hopper")]
    return shutil.copy(cuda12.link(*units), tmp_path / "ops.so")


@pytest.mark.parametrize(
    ("gpus", "left"),
    [
        ([120], ["sm_120", "sm_80", "sm_90a"]),
        # A library may hold shared kernels for x.0 alone, so every lower minor stays.
        ([89], ["sm_80", "sm_86", "sm_80", "sm_86", "sm_90a"]),
        ([80, 90], ["sm_80", "sm_90", "sm_80", "sm_90a"]),
    ],
)
def test_nvidias_own_tool_finds_the_same_cubins_for_these_gpus_and_one_in_each_other_fat_binary(
    cuda12, library, gpus, left
):
    before = cuda12.cubins(library)
    assert prune.prune_library(library, list(map(Arch, gpus))) > 0
    assert cuda12.cuobjdump(library) == left
    assert set(cuda12.cubins(library).values()) < set(before.values())
    assert ctypes.CDLL(library)


def test_with_nothing_to_remove_the_file_is_left_alone(cuda12, tmp_path):
    path = shutil.copy(cuda12.library("120"), tmp_path / "ops.so")
    assert prune.prune_library(path, [Arch(120)]) == 0
    assert path.read_bytes() == cuda12.library("120").read_bytes()


def test_it_is_not_pruned_twice_since_the_first_record_would_be_lost(library):
    prune.prune_library(library, [Arch(90), Arch(120)])
    with pytest.raises(prune.PruneError, match="already pruned"):
        prune.prune_library(library, [Arch(120)])


@pytest.mark.parametrize("damage", ["code", "header", "host", "lost"])
def test_the_gate_refuses_one_changed_byte_and_one_lost_entry(library, damage):
    original = library.read_bytes()
    prune.prune_library(library, [Arch(90 if damage == "lost" else 120)])
    [kept], data = containers_of(library)[0].entries, bytearray(library.read_bytes())
    if damage != "lost":
        prune.check(Blob.of_bytes(original), Blob.of_bytes(bytes(data)), [Arch(120)])
        data[{"code": kept.offset + kept.size - 9, "header": kept.offset + 24, "host": 4096}[damage]] ^= 1
    with pytest.raises(prune.PruneError, match="no fat binary" if damage == "host" else "the same code for sm_120"):
        prune.check(Blob.of_bytes(original), Blob.of_bytes(bytes(data)), [Arch(120)])


def test_a_faulty_pruner_stops_the_build_and_leaves_the_file(library, monkeypatch, capsys):
    original = library.read_bytes()
    monkeypatch.setattr(prune, "_unwanted", lambda fat_binary, _: fat_binary.entries[1:])
    assert prune.main([str(library.parent), "*.so", "--gpus", "sm_120"]) == 1
    assert "ops.so cannot be pruned" in capsys.readouterr().err
    assert [path.read_bytes() for path in library.parent.iterdir()] == [original]


def test_the_audit_judges_it_as_before_and_fails_it_for_any_gpu_that_it_lost(audit, library, tmp_path, capsys):
    site = write_files(tmp_path / "site-packages", distribution("ops", "1.0", {"ops/_C.so": library}))

    def judged(arch):
        found = audit(site, "--arch", arch).json
        return found["verdict"], [each["severity"] for each in found["findings"]], len(found["excused"])

    before = judged("sm_120")
    assert before[0] == judged("sm_90")[0] == "pass"
    assert prune.main([str(site), "ops/*.so", "--gpus", "sm_120"]) == 0
    assert capsys.readouterr().out.startswith("pruned ops/_C.so: ")
    assert judged("sm_120") == before
    assert any("it was pruned" in each["message"] for each in audit(site, "--arch", "sm_90").errors)
    data = (site / "ops/_C.so").read_bytes()
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
    assert f"ops/_C.so,sha256={digest},{len(data)}\n" in (site / "ops-1.0.dist-info/RECORD").read_text()


def test_no_glob_reaches_a_library_under_cudas_licence(tmp_path):
    names = ["libcublas.so.12", "libcublasLt.so.13", "libcusparseLt.so.0", "libcudnn_ops.so.9", "libcufft.so"]
    assert all(map(pattern("vendor_libraries").fullmatch, names))
    folders = ("torch/lib", "nvidia/nccl/lib", "nvidia/cu13/lib", "cupy/.data", "vllm/libs", "lmcache")
    write_files(tmp_path, {f"{folder}/{name}": "" for folder in folders for name in names})
    globs = prunable_files(load_table("components/others.toml")["prunable"])
    assert [path for glob in globs for path in tmp_path.glob(glob)] == []


ENTRIES = st.lists(st.tuples(st.sampled_from([80, 90, 120]), st.binary(min_size=1, max_size=40), st.booleans()))


@given(ENTRIES)
def test_the_entries_that_stay_are_read_back_as_they_were(entries):
    data = container(*(entry(arch, payload) for arch, payload, _ in entries))
    [found] = fatbin.read_fatbins(Blob.of_bytes(data))
    unwanted = [each for each, (_, _, goes) in zip(found.entries, entries, strict=True) if goes]
    expected = container(*(entry(arch, payload) for arch, payload, goes in entries if not goes))
    assert fatbin.without_entries(Blob.of_bytes(data), found, unwanted) == expected.ljust(len(data), b"\0")


@given(st.integers(0, 60), st.binary(min_size=1, max_size=4))
def test_a_damaged_record_is_read_or_refused(place, noise):
    removed = {64: (Code(Arch(90, "a")), Code(Arch(120), True))}
    data = bytes(16) + record_bytes(removed)
    assert read_record(Blob.of_bytes(data)) == removed
    try:
        found = read_record(Blob.of_bytes(data[:place] + noise + data[place + len(noise) :]))
    except CorruptBinaryError:
        return
    assert all(isinstance(code, Code) for codes in found.values() for code in codes)
