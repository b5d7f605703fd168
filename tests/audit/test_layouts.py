"""The audit reads what Python would import, skips what nothing loads, and says what it left."""

import tarfile

import pytest
import zstandard
from support.archives import OciImage, distribution, docker_archive, tarred, under, wheel, write_files, zipped
from support.binaries import quick_fatbin

SITE = "lib/python3.12/site-packages"
GOOD = distribution("good", "1", {"good/ops.so": quick_fatbin(80)})
BAD_FILES = {"bad/ops.so": quick_fatbin(120)}
BAD = distribution("bad", "2", BAD_FILES)


@pytest.fixture
def blamed(audit):
    return lambda what: [(each["rule"], each["package"]) for each in audit(what, "--arch", "sm_90").errors]


def editable(source, style):
    finder = "__editable___bad_2_finder"
    return {
        "path": {"__editable__.bad-2.pth": f"# a comment\r\n{source}\r\n"},
        "finder": {
            "__editable__.bad-2.pth": f"import {finder}; {finder}.install()",
            f"{finder}.py": f"MAPPING: dict[str, str] = {{'bad': '{source}/bad'}}\nNAMESPACES = {{}}\n",
        },
    }[style]


@pytest.mark.parametrize("style", ["path", "finder"])
def test_an_editable_install_is_read_as_its_distribution(audit, tmp_path, style):
    leftovers = {"build/lib/old.so": "", ".venv/x.so": "", "env/pyvenv.cfg": "", "env/y.so": "", "bad.egg-info/a": ""}
    source = write_files(tmp_path / "source", BAD_FILES | leftovers)
    outcome = audit(
        write_files(tmp_path / "env", under(SITE, GOOD | distribution("bad", "2", editable(source, style)))),
        "--arch",
        "sm_90",
    )
    assert [error["file"] for error in outcome.errors] == [f"{source}/bad/ops.so"]
    assert ("bad", "2") in [(package["name"], package["version"]) for package in outcome.json["packages"]]


def test_an_egg_link_and_a_relative_pth(blamed, tmp_path):
    source = write_files(tmp_path / "source", BAD_FILES | {"bad.egg-info/PKG-INFO": ""})
    assert blamed(write_files(tmp_path / "a", under(SITE, GOOD | {"bad.egg-link": f"{source}\n."}))) == [
        ("missing-arch", "bad")
    ]
    assert blamed(write_files(tmp_path / "b", under(SITE, GOOD | {"x.pth": "../../../../source"}))) == [
        ("missing-arch", "bad")
    ]


@pytest.mark.parametrize(
    ("allowed", "own", "fails"),
    [("true", {}, True), ("false", {}, False), ("true", {"bad/ops.so": quick_fatbin(80)}, False)],
)
def test_system_site_packages_count_unless_hidden(blamed, tmp_path, allowed, own, fails):
    parent = write_files(tmp_path / "python", under(SITE, BAD))
    settings = f"home = {parent}/bin\ninclude-system-site-packages = {allowed}\n"
    files = under(SITE, GOOD | (own and distribution("bad", "3", own))) | {"pyvenv.cfg": settings}
    assert blamed(write_files(tmp_path / "env", files)) == [("missing-arch", "bad")] * fails


@pytest.mark.parametrize("is_an_image", [False, True])
def test_a_zipped_egg(blamed, tmp_path, is_an_image):
    files = under(SITE, GOOD | {"bad-2-py3.12-linux-x86_64.egg": zipped(BAD_FILES)})
    what = docker_archive(tmp_path / "image.tar", files) if is_an_image else write_files(tmp_path, files)
    assert blamed(what) == [("missing-arch", "bad")]


@pytest.mark.parametrize(
    "content", [b"PK\3\4 and no more", zipped({"inner.egg": zipped(BAD_FILES)})], ids=["cut", "nested"]
)
def test_an_egg_that_cannot_be_read_does_not_pass(blamed, tmp_path, content):
    assert [rule for rule, _ in blamed(write_files(tmp_path, under(SITE, GOOD | {"bad-2.egg": content})))] == [
        "unreadable"
    ]


@pytest.mark.parametrize("variable", ["PATH={}/bin:/usr/bin", "VIRTUAL_ENV={}", f"PYTHONPATH={{}}/{SITE}", "OTHER={}"])
def test_an_environment_in_a_cache_is_read_when_the_image_names_it(blamed, tmp_path, variable):
    venv = "root/.cache/pypoetry/virtualenvs/app"
    files = under(f"usr/{SITE}", GOOD) | under(f"{venv}/{SITE}", BAD)
    image = docker_archive(tmp_path / "image.tar", files, env=[variable.format(f"/{venv}")])
    assert blamed(image) == [("missing-arch", "bad")] * (not variable.startswith("OTHER"))


@pytest.mark.parametrize("is_an_image", [False, True])
@pytest.mark.parametrize(
    ("name", "said"),
    [
        (f"envs/a/{SITE}/~ad/ops.so", "what pip left"),
        ("pkgs/old/lib/ops.so", "caches"),
        ("root/.cache/uv/ops.so", "caches"),
        (f"envs/a/{SITE}/good/libops.a", "static archives: good/libops.a"),
        (f"envs/a/{SITE}/good/ops.ptx", "PTX files: good/ops.ptx"),
        (f"envs/a/{SITE}/good/ops.so.gz", "compressed binaries: good/ops.so.gz"),
        ("wheels/bad-2-py3-none-any.whl", "wheels that are not installed"),
    ],
)
def test_what_is_not_read_is_listed(audit, tmp_path, name, said, is_an_image):
    files = under(f"envs/a/{SITE}", GOOD | {"good/._ops.so": b"\0\5\26\7", "good/notes.txt.gz": ""})
    files[name] = quick_fatbin(120)
    what = docker_archive(tmp_path / "image.tar", files) if is_an_image else write_files(tmp_path, files)
    outcome = audit(what, "--arch", "sm_90")
    assert outcome.code == 0
    [line] = outcome.json["not_checked"]
    assert line.startswith(said)
    assert "more" not in line


@pytest.mark.parametrize(("name", "code"), [("var/log/lastlog", 0), ("var/log/other", 2)])
def test_the_login_log_of_a_high_user_id_is_no_bomb(audit, tmp_path, name, code):
    member = tarfile.TarInfo(name)
    member.size = 300 << 20
    frames = [zstandard.compress(member.tobuf()), *[zstandard.compress(bytes(1 << 20))] * 300]
    layer = b"".join(frames) + zstandard.compress(tarred(under(SITE, GOOD)))
    assert audit(docker_archive(tmp_path / "image.tar", layer), "--arch", "sm_90").code == code


def test_an_index_says_which_platform_was_read(audit, tmp_path):
    image = OciImage().platform(under(SITE, GOOD)).platform(under(SITE, BAD), architecture="arm64")
    report = audit(write_files(tmp_path, image.platform({}, architecture="unknown").layout), "--arch", "sm_90").json
    assert (report["verdict"], report["platform"]) == ("pass", "linux/amd64")
    assert report["not_checked"] == [
        "the index's images for linux/arm64: linux/amd64 was read, and --cpu picks another"
    ]


def test_an_image_for_another_cpu_than_was_asked_for_is_refused(audit, tmp_path):
    image = docker_archive(tmp_path / "image.tar", under(SITE, GOOD))
    assert audit(image, "--cpu", "x86_64").code == 0
    assert audit(image, "--cpu", "aarch64").json["error"]["message"] == "it is an image for amd64, not aarch64"


@pytest.mark.parametrize(
    ("text", "arches"),
    [
        ("h100", [90]),
        ("RTX 4090, B200", [89, 100]),
        ("a100 sm_120 h200", [80, 90, 120]),
        ("NVIDIA A100 80GB PCIe", [80]),
    ],
)
def test_an_arch_may_be_a_gpus_name(audit, tmp_path, text, arches):
    outcome = audit(wheel(tmp_path, "good", "1", GOOD), "--arch", text)
    assert outcome.json["arches"] == [f"sm_{number}" for number in arches]


@pytest.mark.parametrize(
    ("text", "said"), [("rtx 6000", "could be"), ("mi300x", "or a product"), ("910b", "or a product")]
)
def test_a_name_that_is_no_one_gpu_is_refused(audit, tmp_path, text, said):
    assert said in audit(tmp_path, "--arch", text).json["error"]["message"]
