"""The hardware's stand-in: a libcuda.so.1 that has devices, and loads code as the real one would."""

from pathlib import Path

from support.toolkits import host_library

VERSION = "580.65.06"
RTX = "NVIDIA RTX PRO 6000=120"
L4 = "NVIDIA L4=89"
H100 = "NVIDIA H100=90"


def build_fake_driver(folder, gpus=""):
    source = Path(__file__).with_name("fake_libcuda.cpp").read_text()
    library = host_library(folder / f"libcuda.so.{VERSION}", source, "-std=c++17", f'-DBUILT_IN_GPUS="{gpus}"')
    (folder / "libcuda.so.1").symlink_to(library.name)
    return folder


def add_fake_nvml(folder):
    host_library(folder / "libnvidia-ml.so.1", Path(__file__).with_name("fake_nvml.cpp").read_text())
    return folder
