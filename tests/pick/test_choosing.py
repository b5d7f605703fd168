import re
import shlex
import subprocess
import sys

import pytest
import yaml
from support.matrices import write_matrix

from kernelkiln.hardware.arch import Arch
from kernelkiln.pick import choose, named_host, read_matrix
from kernelkiln.platforms.products import known_products

RTX = "NVIDIA RTX PRO 6000 Blackwell Server Edition"
FLEET = dict.fromkeys(["sm_80", "sm_89", "sm_90"], "unverified")


@pytest.fixture(scope="module")
def shipped(shipped_matrix):
    return read_matrix(shipped_matrix)


def test_an_rtx_pro_6000_gets_its_cell_and_is_told_that_a_matrix_proves_nothing(kiln, shipped_matrix):
    outcome = kiln("pick", "--matrix", shipped_matrix, "--gpu", RTX, "--driver", "580", "--release", "1.0.1", "--json")
    answer = outcome.json
    assert outcome.code == 0
    assert answer["cell"] == "1.0.1-sm120"
    assert answer["image"] == "kernelkiln/vllm-runtime:1.0.1-sm120"
    assert answer["source"]["kind"] == "matrix"
    assert answer["status"] == "planned"
    assert answer["digest"] is None
    assert "not known to have been built" in answer["reason"]


def test_a_v100_gets_none_and_the_reason(kiln, shipped_matrix):
    outcome = kiln("pick", "--matrix", shipped_matrix, "--gpu", "Tesla V100-SXM2-32GB", "--json")
    assert outcome.code == 1
    assert outcome.json["cell"] is None
    assert outcome.json["image"] is None
    assert outcome.json["command"] is None
    assert "CUDA 12.9 is the last that compiles sm_70" in outcome.json["reason"]
    assert "release 1.0.1" in outcome.json["remedy"]


@pytest.mark.parametrize(
    ("gpus", "driver", "cell"),
    [
        (["h100"], None, "openai-0.36.0-sm90"),
        (["h100"], "580.65.06", "openai-0.36.0-sm90"),
        (["h100"], "580.65.05", "1.0.1-sm90"),
        (["h100"], "R575", "1.0.1-sm90"),
        (["h100"], "535.183.01", "1.0.1-sm90"),
        (["h100"], "520.61.05", None),
        (["RTX 5090"], "570.26", "1.0.1-sm120"),
        (["RTX 5090"], "565.57.01", None),
        (["a100"], "535.183.01", "1.0.1-sm80"),
        (["a100", "h100"], "575", "1.0.1-fleet"),
        (["a100,h100"], "535", "1.0.1-fleet"),
        (["name\nNVIDIA L4\nNVIDIA L40S\n"], "580.95.05\n580.95.05", "openai-0.36.0-sm89"),
        (
            ["GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-1)\n  MIG 3g.20gb Device 0: (UUID: MIG-2)"],
            None,
            "openai-0.36.0-sm80",
        ),
        (["GH200"], None, "vllm-0.25.0-gh200"),
        (["DGX Spark"], None, "vllm-0.25.0-gb10"),
        (["GB200"], None, None),
    ],
)
def test_the_newest_release_that_the_driver_runs_wins(shipped, gpus, driver, cell):
    assert choose(named_host(gpus, driver=driver), shipped).to_json()["cell"] == cell


def test_a_prebuilt_vllm_needs_the_driver_that_compiles_its_ptx(kiln, folder):
    write_matrix("sm_80, sm_90", vllm="{version: 0.16.0, prebuilt: true}")
    assert [kiln("pick", "--gpu", gpu, "--driver", "535").code for gpu in ("a100", "h100")] == [0, 1]


def test_every_product_gets_an_image_that_lists_it_or_a_remedy(shipped):
    for product in known_products():
        answer = choose(named_host([f"NVIDIA {product.name}" if product.name == "A2" else product.name]), shipped)
        assert product.device in answer.offer.fits if answer.offer else answer.remedies


@pytest.mark.parametrize("gpus", [["T4"], ["GB200"], ["L4", "B300"]])
def test_the_row_that_it_proposes_makes_an_image_fit(shipped, shipped_matrix, tmp_path, gpus):
    [remedy] = [each for each in choose(named_host(gpus), shipped).remedies if "`targets`" in each]
    row, release = re.search(r"add `(.*?)` .* release (\S+):", remedy).groups()
    matrix, target = yaml.safe_load(shipped_matrix.read_text()), yaml.safe_load(row)
    matrix["targets"] |= target
    matrix["releases"][release]["targets"] += list(target)
    (tmp_path / "matrix.yaml").write_text(yaml.safe_dump(matrix))
    assert choose(named_host(gpus), read_matrix(tmp_path / "matrix.yaml")).offer.target in target


def test_an_ascend_cell_of_a_matrix_serves_its_whole_family(kiln, folder):
    release = {"python": "3.12", "cann": "9.1.0", "torch": "2.10.0", "vllm": "0.23.0", "vllm_ascend": "0.23.0"}
    matrix = {
        "schema": 1,
        "image": "registry.example.com/vllm",
        "targets": {"a2": {"soc": "ascend910b1", "cpu": "aarch64"}, "a2-x86": {"soc": "ascend910b1"}},
        "releases": {"ascend-0.23.0": release | {"targets": ["a2", "a2-x86"]}},
    }
    (folder / "matrix.yaml").write_text(yaml.safe_dump(matrix))
    assert kiln("pick", "--gpu", "910B3", "--json").json["cell"] == "ascend-0.23.0-a2"
    assert kiln("pick", "--npu", "910B4", "--cpu", "amd64", "--json").json["cell"] == "ascend-0.23.0-a2-x86"
    refused = kiln("pick", "--gpu", "A3", "--json").json
    assert "`a3: {soc: ascend910_9391, cpu: aarch64}`" in refused["remedy"]


def test_the_narrowest_wins_and_is_named_by_digest(pick, catalog):
    image = catalog.add("1.0.1", "sm90")
    catalog.add("1.0.1", "fleet", FLEET)
    answer = pick("--gpu", "h100").json
    assert answer["image"] == image
    assert answer["status"] == "unverified"
    assert answer["source"]["kind"] == "catalog"
    assert "not verified" in answer["reason"]
    assert shlex.split(answer["command"])[-1] == image


@pytest.mark.parametrize(
    ("proved", "cell"),
    [
        ({"sm_90": "verified"}, "1.0.1-fleet"),
        ({"sm_90": "simulated"}, "1.0.1-sm90"),
        ({"sm_80": "verified"}, "1.0.1-sm90"),
    ],
)
def test_only_a_real_run_on_that_arch_beats_narrowness(pick, catalog, proved, cell):
    catalog.add("1.0.1", "sm90")
    catalog.add("1.0.1", "fleet", FLEET | proved)
    assert pick("--gpu", "h100").json["cell"] == cell


def test_a_mixed_machine_has_the_status_of_its_least_proved_gpu(pick, catalog):
    catalog.add("1.0.1", "fleet", FLEET | {"sm_90": "verified", "sm_89": "simulated"})
    answer = pick("--gpu", "h100", "--gpu", "l4").json
    assert answer["status"] == "simulated"
    assert "verified on sm_90; audited for sm_89, and not verified there" in answer["reason"]


def test_a_newer_release_wins_and_the_verified_older_one_is_named(pick, catalog):
    catalog.add("vllm-0.25.0", "sm90")
    catalog.add("1.0.1", "sm90", {"sm_90": "verified"})
    answer = pick("--gpu", "h100", "--driver", "580").json
    assert answer["cell"] == "vllm-0.25.0-sm90"
    assert answer["notes"] == ["1.0.1-sm90 is older, and verified on sm_90: use --release 1.0.1"]


def test_one_compiled_from_source_beats_a_prebuilt_one(pick, catalog):
    image = catalog.add("1.0.1", "sm90")
    catalog.add("1.0.1", "sm90", prebuilt=["vllm"], revision=2)
    assert pick("--gpu", "h100").json["image"] == image


def test_a_withdrawn_revision_gives_way_to_the_one_before(pick, catalog):
    catalog.add("1.0.1", "sm90")
    image = catalog.add("1.0.1", "sm90", revision=2)
    catalog.add("1.0.1", "sm90", {"sm_90": "verified"}, revision=3, withdrawn="wrong logits")
    answer = pick("--gpu", "h100", "--driver", "580").json
    assert answer["image"] == image
    assert answer["notes"] == ["revision 3 of 1.0.1-sm90 was skipped, as withdrawn: wrong logits"]


def test_with_all_withdrawn_none_fits_and_the_publishers_words_stay_text(kiln, catalog):
    catalog.add("1.0.1", "sm90", withdrawn="wrong\x1b[2J\nlogits")
    outcome = kiln("pick", "--catalog", catalog.path, "--gpu", "h100")
    assert outcome.code == 1
    assert r"wrong\x1b[2J\nlogits" in outcome.out
    assert "docker run" not in outcome.out


def test_too_old_a_driver_gets_the_least_upgrade_or_another_release(pick, catalog):
    catalog.add("1.0.1", "sm90")
    catalog.add("vllm-0.25.0", "sm90")
    assert pick("--gpu", "h100", "--driver", "570.26").json["remedy"] == (
        "install driver 575.51.03 or later; or build release 1.0.1 with `cuda_compat: true`"
    )
    assert pick("--gpu", "h100", "--driver", "575", "--release", "vllm-0.25.0").json["remedy"] == (
        "install driver 580.65.06 or later; or use --release 1.0.1, which has 1.0.1-sm90"
    )


@pytest.mark.parametrize(
    ("audited", "driver", "code"),
    [("525.60.13", "535", 0), (None, "535", 1), (None, "575", 0), (">615", "615.20", 1), (">615", "620", 0)],
)
def test_the_audits_oldest_driver_counts_and_only_without_it_an_estimate(pick, catalog, audited, driver, code):
    catalog.add("1.0.1", "sm90", driver=audited)
    assert pick("--gpu", "h100", "--driver", driver).code == code


def test_code_of_the_same_major_is_mentioned_and_not_chosen(pick, catalog):
    image = catalog.add("1.0.1", "sm86")
    answer = pick("--gpu", "l4").json
    assert answer["cell"] is None
    assert f"`kiln audit {image} --arch sm_89`" in answer["remedy"]
    assert "kiln audit" not in pick("--gpu", "a100").json["remedy"]


def test_an_assumed_cpu_is_offered_for_correction(pick, catalog):
    catalog.add("vllm-0.25.0", "gh200", {"sm_90": "unverified"}, cpu="aarch64")
    assert "add --cpu aarch64" in pick("--gpu", "sm_90").json["remedy"]
    assert "--cpu" not in pick("--gpu", "sm_90", "--cpu", "x86-64").json["remedy"]
    assert pick("--gpu", "sm_90", "--cpu", "arm64").json["cell"] == "vllm-0.25.0-gh200"


def test_gpus_that_share_no_image_each_get_their_own(pick, catalog):
    catalog.add("1.0.1", "sm80")
    catalog.add("1.0.1", "sm90")
    remedy = pick("--gpu", "a100", "--gpu", "h100").json["remedy"]
    assert "only the A100, and use 1.0.1-sm80" in remedy
    assert "only the H100, and use 1.0.1-sm90" in remedy


def test_an_npu_gets_its_devices_and_the_drivers_files(pick, catalog):
    catalog.add("ascend-0.23.0", "a2", {"ascend910b": "unverified"}, cpu="aarch64")
    answer = pick("--gpu", "910B3", "--driver", "25.5.0").json
    assert "--gpus" not in answer["command"]
    assert "--device /dev/davinci0 --device /dev/davinci_manager" in answer["command"]
    assert "-v /usr/local/dcmi:/usr/local/dcmi:ro" in answer["command"]
    assert "does not check Ascend's driver" in answer["notes"][0]


def test_hardware_that_a_later_kiln_published_is_passed_over(pick, catalog):
    catalog.add("ascend-0.23.0", "a9", {"ascend9000": "verified"})
    catalog.add("1.0.1", "sm90", {str(Arch(90, "a")): "verified"})
    assert pick("--gpu", "h100").json["status"] == "verified"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--gpu", "RTX 6000"], "`RTX A6000` (sm_86), `RTX 6000 Ada` (sm_89), `RTX PRO 6000 Blackwell` (sm_120)"),
        (["--gpu", "A2"], "`NVIDIA A2` (sm_86), `Ascend A2` (ascend910b)"),
        (["--gpu", "H1000"], "did you mean `H100`?"),
        (["--gpu", ""], "give its arch"),
        (["--gpu", "MIG 1g.5gb"], "the GPU that the MIG device is part of"),
        (["--gpu", "h100", "--gpu", "910B3"], "each kind by itself"),
        (["--gpu", "GH200", "--cpu", "x86_64"], "only with an aarch64 CPU"),
        (["--gpu", "h100", "--cpu", "ppc64le"], "not x86_64 or aarch64"),
        (["--gpu", "h100", "--driver", "12.9"], "not CUDA's"),
        (["--gpu", "h100", "--driver", ""], "not a driver version"),
        (["--gpu", "h100", "--release", "v1.0.1"], "did you mean `1.0.1`?"),
        (["--gpu", "h100", "--count", "2"], "add --nodes"),
    ],
)
def test_bad_input_exits_2_with_a_remedy(kiln, catalog, words, said):
    catalog.add("1.0.1", "sm90")
    outcome = kiln("pick", "--catalog", catalog.path, *words)
    assert outcome.code == 2
    assert outcome.out == ""
    assert said in outcome.err


def test_a_catalog_file_needs_none_of_the_heavy_libraries(catalog):
    catalog.add("1.0.1", "sm90")
    script = (
        "import sys; from kernelkiln.cli import main;"
        "sys.modules.update(dict.fromkeys(['docker', 'yaml', 'requests', 'kernelkiln.matrix']));"
        "sys.exit(main(['pick', '--gpu', 'h100', '--catalog', 'catalog.json']))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0
    assert done.stderr == ""
    assert done.stdout.splitlines()[-1].startswith("docker run ")
