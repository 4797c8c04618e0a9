"""Build csrc/ into plain C-ABI libraries, which link neither torch nor Python."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

SOURCE = "csrc/library.cpp"
HEADERS = sorted(str(path) for path in Path("csrc").glob("*.h"))
COMMON = ["-std=c++17", "-O3", "-shared"]
COMPILER = shlex.split(os.environ.get("CXX") or "c++")
NO_COMPILER = (
    f"error: QUORUM needs a C++17 compiler and found no working `{shlex.join(COMPILER)}`: install one "
    "(`apt install g++`, `dnf install gcc-c++` or `xcode-select --install`) or name it in CXX."
)


def cpu_command(*instructions: str) -> list[str]:
    """Return the compiler call for one instruction set."""
    threads = ["-fopenmp"] if sys.platform == "linux" else []  # Apple's compiler ships no OpenMP
    flags = ["-fPIC", "-fvisibility=hidden", "-fno-math-errno", "-ffp-contract=fast", *threads, *instructions]
    return [*COMPILER, *COMMON, *flags]


def cuda_command(nvcc: str) -> list[str]:
    """Return the compiler call for Turing, Ampere and Hopper, with PTX for everything later."""
    targets = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in (75, 80, 90)]
    return [nvcc, *COMMON, "-x", "cu", "-t0", "-Xcompiler=-fPIC", *targets, "-gencode=arch=compute_90,code=compute_90"]


COMMANDS = {"cpu": cpu_command()}
if platform.machine() == "x86_64":
    COMMANDS["cpu_avx2"] = cpu_command("-mavx2", "-mfma")
    COMMANDS["cpu_avx512"] = cpu_command("-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mfma")
if (nvcc := shutil.which("nvcc")) and os.environ.get("QUORUM_BUILD_CUDA") != "0":
    COMMANDS["cuda"] = cuda_command(nvcc)


class BuildLibraries(build_ext):
    """Run each library's own command in place of the Python extension compiler."""

    def run(self) -> None:
        """Stop with one sentence where nothing can be compiled. On macOS `c++` exists even then."""
        try:
            subprocess.run([*COMPILER, "--version"], check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            sys.exit(NO_COMPILER)
        super().run()

    def get_ext_filename(self, fullname: str) -> str:
        """Name a library without the Python version tag."""
        return str(Path(*fullname.split("."))) + ".so"

    def build_extension(self, extension: Extension) -> None:
        """Compile one library."""
        output = Path(self.get_ext_fullpath(extension.name))
        output.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([*COMMANDS[extension.name.partition("libquorum_")[2]], SOURCE, "-o", output], check=True)


class BuildWheel(bdist_wheel):
    """A wheel for one platform and any Python, as the libraries do not link it."""

    def get_tag(self) -> tuple[str, str, str]:
        """Return the Python, ABI and platform tags."""
        return "py3", "none", super().get_tag()[2]


setup(
    ext_modules=[Extension(f"quorum.native.libquorum_{name}", [SOURCE], depends=HEADERS) for name in COMMANDS],
    cmdclass={"bdist_wheel": BuildWheel, "build_ext": BuildLibraries},
)
