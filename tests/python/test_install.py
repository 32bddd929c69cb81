"""The installed C and C++ library, used as the docs say."""

import os
import platform
import shlex
import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest
import selfgate

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples/installed"
SILU = "-0.269 0.000 0.731\n"


def run(*command, **environment):
    return subprocess.check_output(command, text=True, env=os.environ | environment)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", ROOT / "build/main", "--prefix", folder, "--component", "Unspecified")
    return folder


def test_find_package(prefix, tmp_path):
    run("cmake", "-S", EXAMPLES, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    assert run(tmp_path / "swiglu") == "7.311 35.232 -8.068 -9.536\n"
    assert run(tmp_path / "silu") == SILU


def test_pkg_config(prefix, tmp_path):
    (folder,) = prefix.rglob("pkgconfig")
    flags = shlex.split(
        run("pkg-config", "--cflags", "--libs", "selfgate", PKG_CONFIG_PATH=str(folder))
    )
    run(
        "cc",
        "-std=c99",
        "-pedantic",
        "-Werror",
        EXAMPLES / "silu.c",
        *flags,
        "-o",
        tmp_path / "silu",
    )
    assert run(tmp_path / "silu", LD_LIBRARY_PATH=str(folder.parent)) == SILU


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Arm has one instruction set")
def test_instruction_sets_share_no_code():
    """The linker would keep one copy of a shared function, perhaps one that needs AVX-512."""
    objects = list((ROOT / "build/main/CMakeFiles/selfgate_avx512.dir").rglob("*.o"))
    functions = [line for line in run("nm", *objects).splitlines() if line[16:19] in (" W ", " T ")]
    assert functions
    assert [line for line in functions if "avx512" not in line] == []


def test_the_header_and_the_package_have_one_version():
    assert selfgate.__version__ == version("selfgate")
