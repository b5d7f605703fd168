"""The keys of matrix.yaml. Every field is optional here, so that one bad key does not hide the others."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, create_model

from kernelkiln.layouts import DEFAULT_LAYOUT
from kernelkiln.matrix import values as v
from kernelkiln.platforms import PLATFORMS


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    required: ClassVar[tuple[str, ...]] = ()


class TargetSection(Section):
    """The hardware that an image is for."""

    arches: v.Words[v.DeviceArch] = []
    """CUDA architectures, such as sm_120."""
    soc: v.AscendSoc | None = None
    """An Ascend SoC such as ascend910b1, or a family such as A2, in place of arches."""
    cpu: v.Cpu = "x86_64"
    """The CPU, which is x86_64 unless given."""


class ComponentSection(Section):
    """A package with device code that the factory compiles."""

    version: v.PackageVersion | None = None
    """Its exact version."""
    prebuilt: v.Boolean = False
    """Take the published wheel in place of compiling. It must pass the same audit."""
    path: v.Folder | None = None
    """Compile this folder, relative to the matrix, in place of the published source archive."""
    git: v.GitUrl | None = None
    """Compile this repository, at `commit` or `ref`, in place of the published source archive."""
    commit: v.Commit | None = None
    """The commit of `git`, in full."""
    ref: v.GitRef | None = None
    """A tag or branch of `git`, which the lock pins to a commit."""
    patches: v.Many[v.File] = []
    """Patch files, relative to the matrix, in order. Those that touch only Python files cost no compile."""
    build_requires: v.Many[v.PackageRequirement] = []
    """Packages to add to its build environment."""
    env: dict[v.VariableName, v.Line] = {}
    """Variables to set while it compiles."""
    modules: v.Words[v.Module] = []
    """Extension modules that must hold device code and import."""
    jit: v.Boolean = False
    """It compiles its kernels at run time, so its wheel need hold none."""
    ahead_of_time: v.Words[v.ModulePattern] = []
    """For FlashInfer: the modules to compile, as names or globs, in place of those that vLLM commonly uses."""
    gib_per_job: v.Count | None = None
    """The memory that one compiler needs, from which the number of jobs is worked out."""
    thin_headers: v.Boolean = True
    """False compiles its CUDA units with torch's full headers. By default it follows the release."""
    build_apt_packages: v.Words[v.AptPackage] = []
    """System packages to add to its build environment."""
    apt_packages: v.Words[v.AptPackage] = []
    """System packages to add both to its build environment and to the images that hold it."""
    arches: v.Words[v.DeviceArch] = []
    """The only GPUs that it is compiled for. A cell that has none of them does without it."""
    subdirectory: v.Folder | None = None
    """The folder of `git` or `path` that holds its pyproject.toml or setup.py."""


class ImagesSection(Section):
    """The Debian or Ubuntu images to start from."""

    build: v.Image | None = None
    """Where components compile. Changing it recompiles them."""
    runtime: v.Image | None = None
    """What the final image is built on."""
    has_toolkit: v.Boolean = False
    """Both hold the release's CUDA toolkit in /usr/local/cuda, as NVIDIA's devel images do."""


def _both_bases(value: Any) -> Any:
    return {"build": value, "runtime": value} if isinstance(value, str) else value


def _version_only(value: Any) -> Any:
    return {"version": value} if isinstance(value, str) else value


Images = Annotated[ImagesSection, BeforeValidator(_both_bases, json_schema_input_type=ImagesSection | str)]


class BaseSection(ImagesSection):
    """The Debian or Ubuntu images to start from."""

    x86_64: Images | None = None
    """Other images, for this CPU alone."""
    aarch64: Images | None = None
    """Other images, for this CPU alone."""


Bases = Annotated[BaseSection, BeforeValidator(_both_bases, json_schema_input_type=BaseSection | str)]
ComponentEntry = Annotated[
    ComponentSection, BeforeValidator(_version_only, json_schema_input_type=ComponentSection | str | float)
]


if TYPE_CHECKING:
    ToolkitsSection = Section
else:
    ToolkitsSection = create_model(
        "ToolkitsSection",
        __base__=Section,
        **{
            name: (
                v.toolkit_version(each) | None,
                Field(None, description=f"The {each.title} toolkit, such as {each.example_toolkit}."),
            )
            for name, each in PLATFORMS.items()
        },
    )


class ReleaseSection(ToolkitsSection):
    """A set of versions, and the targets to build it for."""

    extends: v.Name | None = None
    """Another release to start from."""
    python: v.PythonVersion | None = None
    """The Python version, such as 3.12."""
    torch: v.PackageVersion | None = None
    """The torch version. It must be the one that vLLM pins."""
    vllm: ComponentEntry | None = None
    """Short for components.vllm."""
    lmcache: ComponentEntry | None = None
    """Short for components.lmcache."""
    flashinfer: ComponentEntry | None = None
    """Short for components.flashinfer. Unless given, it is the version that vLLM pins."""
    vllm_ascend: ComponentEntry | None = None
    """Short for components.vllm-ascend."""
    lmcache_ascend: ComponentEntry | None = None
    """Short for components.lmcache-ascend, which is compiled from its tag. It needs `lmcache` of the same version."""
    components: dict[v.PackageName, ComponentEntry] = {}
    """The packages to compile, by name."""
    packages: v.Many[v.PackageRequirement] = []
    """Further Python packages for the image."""
    prebuilt_packages: v.Words[v.PackageName] = []
    """Packages, other than components, whose published device code is accepted. It is audited all the same."""
    overrides: v.Many[v.PackageRequirement] = []
    """Requirements that replace whatever other packages ask for."""
    indexes: v.Many[v.IndexUrl] = []
    """Package indexes to try before the default one."""
    apt_packages: v.Words[v.AptPackage] = []
    """Further system packages for the image."""
    thin_headers: v.Boolean = True
    """False compiles every CUDA unit with torch's full headers, which takes several times as long."""
    base: Bases | None = None
    """One base image, or one to build on and one to run on."""
    layout: v.LayoutName = DEFAULT_LAYOUT.name
    """Whose user, folders and entrypoint the image has: Dynamo's, or those of vllm/vllm-openai."""
    prune: v.Boolean = False
    """Remove other GPUs' code from torch, NCCL and prebuilt wheels, for a smaller download."""
    cuda_compat: v.Boolean = False
    """Add CUDA's forward-compatibility libraries, which VLLM_ENABLE_CUDA_COMPATIBILITY=1 turns on."""
    efa: v.Boolean = False
    """Add libfabric with its provider for AWS's EFA, and the rdma-core that it needs, so that NIXL's plugin loads."""
    as_of: v.Day | None = None
    """Resolve dependencies as they stood at the end of this day, UTC."""
    targets: v.Words[v.Name] = []
    """The targets to build for. Each makes a cell, named release-target."""


class WaiverSection(Section):
    """An error of the audit that is accepted. It fails the build once it is no longer needed."""

    required = ("package", "rule", "reason")

    package: v.PackageName | None = None
    """The package that the finding is about."""
    rule: v.WaivableRule | None = None
    """The finding's rule."""
    reason: v.Line | None = None
    """Why it is acceptable. This goes in the image's manifest."""
    arch: v.DeviceArch | None = None
    """Only for this arch."""
    file: v.Line | None = None
    """Only for files whose path ends in this glob."""
    feature: v.Line | None = None
    """Only for the loss of this feature, such as FP8 GEMM."""
    releases: v.Words[v.Name] = []
    """Only in these releases."""
    targets: v.Words[v.Name] = []
    """Only for these targets."""


class VulnerabilityWaiverSection(Section):
    """A known vulnerability that is accepted."""

    required = ("id", "reason")

    id: v.Name | None = None
    """Its name, such as a CVE or a GHSA."""
    reason: v.Line | None = None
    """Why it is acceptable. This goes in the image's signed evidence."""
    package: v.Line | None = None
    """Only in this package."""
    until: v.Day | None = None
    """The last day on which it is accepted, UTC."""


class VulnerabilitiesSection(Section):
    """Which known vulnerabilities keep an image from being published."""

    fail_on: v.Severity = "critical"
    """The lowest severity that does."""
    only_fixed: v.Boolean = True
    """False also counts those for which no fixed version is known."""
    must_scan: v.Boolean = False
    """True refuses an image when the scanner has no database. Otherwise it is published as not scanned."""
    waivers: list[VulnerabilityWaiverSection] = []
    """Exceptions."""


class BuilderSection(Section):
    """A machine that builds the cells of one CPU."""

    cpu: v.Cpu = "x86_64"
    """The CPU, which is x86_64 unless given."""
    labels: v.Words[v.Name] = []
    """The labels of its GitHub Actions runner."""
    buildx: v.Name | None = None
    """A buildx builder on it, in place of the Docker engine's own."""
    cache: v.Repository | None = None
    """The repository for BuildKit's cache. By default it is the image's, with -cache after it."""
    machines: v.Count | None = None
    """How many runners have these labels, which sets how many cells start at once. By default it is `shards`."""
    shards: v.Count = 1
    """How many of these machines share the compile of each CUDA cell."""
    ccache: v.Line | None = None
    """A folder that all of these machines mount, in which compiled units are kept from one release to the next."""


class KubernetesSection(Section):
    """Where the probes run as a Job."""

    context: v.Line | None = None
    """The kubectl context."""
    namespace: v.Name | None = None
    """The Job's namespace."""
    node_selector: dict[v.Line, v.Line] = {}
    """Labels of the nodes, in place of those that name the arch."""
    resource: v.Line | None = None
    """What the cluster calls the device, such as nvidia.com/gpu."""
    count: v.Count = 1
    """How many devices to ask for. The probes of NCCL and HCCL need two."""
    pull_secret: v.Name | None = None
    """The secret with which nodes pull from the registry."""
    runtime_class: v.Name | None = None
    """The pod's runtimeClassName."""


class RunnerSection(TargetSection):
    """A machine that verifies images on its hardware, or the reason why the team has none."""

    labels: v.Words[v.Name] = []
    """The labels of its GitHub Actions runner."""
    kubernetes: KubernetesSection | None = None
    """Run the probes as a Job, through that runner's kubectl, in place of its Docker."""
    unverified: v.Line | None = None
    """Why there is no such machine. Images are then published for this hardware as unverified."""


class MatrixSection(Section):
    """A kernelkiln matrix."""

    required = ("schema", "image", "targets", "releases")

    schema_number: v.SchemaNumber | None = Field(None, alias="schema")
    """The version of this file's format."""
    image: v.Repository | None = None
    """The repository that images are tagged in."""
    labels: dict[v.LabelName, v.Line] = {}
    """Labels for every image."""
    targets: dict[str, TargetSection] = {}
    """Hardware, by name."""
    releases: dict[str, ReleaseSection] = {}
    """Sets of versions, by name."""
    waivers: list[WaiverSection] = []
    """Exceptions to the audit."""
    builders: dict[str, BuilderSection] = {}
    """The release pipeline's build machines, by name."""
    runners: dict[str, RunnerSection] = {}
    """The release pipeline's hardware, by name."""
    zstd: v.Boolean = False
    """Publish each image with zstd too, under a tag that ends in -zstd."""
    vulnerabilities: VulnerabilitiesSection | None = None
    """Scan each image before it is published."""


def json_schema() -> dict[str, Any]:
    """The JSON Schema of a matrix, for editors."""
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **MatrixSection.model_json_schema(),
        "title": "kernelkiln matrix",
        "required": list(MatrixSection.required),
        "patternProperties": {"^x-": {"description": "Ignored: a place for YAML anchors."}},
    }


def json_schema_text() -> str:
    return json.dumps(json_schema(), indent=2) + "\n"
