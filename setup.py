"""Builds the native kernels, once for each width of vector that the platform has. The metadata is in pyproject.toml."""

import importlib.util
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

KERNELS = Path("framework/engine/native/kernels")
# These come after the flags that Python itself was built with, and so overrule them.
FLAGS = [
    "-std=c++17",
    "-O2",
    "-g0",
    "-fstrict-overflow",
    "-fvisibility=hidden",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-ftree-vectorize",
]
AVX2 = ["-mavx2", "-mfma", "-mtune=skylake"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512vl"]


def library(name: str, source: str, flags: list[str]) -> Extension:
    """A plain shared library, which uses nothing of Python's. If it cannot be compiled, the package goes without."""
    jaxlib = Path(importlib.util.find_spec("jaxlib").origin).parent
    return Extension(
        f"framework.engine.native.{name}",
        [str(KERNELS / source)],
        depends=sorted(map(str, KERNELS.iterdir())),
        extra_compile_args=[*FLAGS, *flags, "-isystem", str(jaxlib / "include")],
        py_limited_api=True,
        optional=True,
    )


class BuildTogether(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = True


def libraries_for(platform: str) -> list[Extension]:
    """`platform` is the one that the wheel is for, such as "linux-aarch64" or "macosx-11.0-arm64"."""
    if platform == "linux-x86_64":
        widths = [library("_avx2", "avx2.cc", AVX2), library("_avx512", "avx512.cc", AVX512)]
        return [*widths, library("_cpu", "cpu.cc", [])]
    if platform == "linux-aarch64":
        return [library("_neon", "neon.cc", [])]
    if platform.startswith("macosx") and not platform.endswith("x86_64"):
        # A universal Python would have it compiled for Intel's processors too, for which there is no JAX.
        return [library("_neon", "neon.cc", ["-arch", "arm64"])]
    return []


if libraries := libraries_for(sysconfig.get_platform()):
    options = {"bdist_wheel": {"py_limited_api": "cp311"}}
    setup(ext_modules=libraries, cmdclass={"build_ext": BuildTogether}, options=options)
else:
    setup()
