"""CMake's selection of the C++ runtime and of nvcc's host compiler."""

import os
import re
import shutil
from pathlib import Path

import pytest
from toolchain_support import (
    SOURCE_DIRECTORY,
    get_output,
    make_environment,
    run_command,
    write_shell_script,
)

CUDA_PROJECT = Path(__file__).parent / "cuda_project"


def find_nvcc_executable():
    """Returns the toolkit's ELF executable. The nvcc on the PATH may be a script
    that selects a host compiler."""
    commands = get_output("nvcc", "--dryrun", "-E", "-x", "cu", os.devnull)
    directory = Path(re.search(r"_HERE_=(.*)", commands)[1])
    return next(
        path
        for path in directory.glob("nvcc*")
        if path.read_bytes().startswith(b"\x7fELF")
    )


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_cuda_program_builds_and_loads_the_cxx_compilers_libstdcxx(tmp_path):
    write_shell_script(tmp_path / "bin/nvcc", f'exec "{find_nvcc_executable()}" "$@"')
    environment = make_environment(tmp_path / "bin")
    environment["CXX"] = os.environ.get("CXX", "c++")
    build_directory, prefix = tmp_path / "build", tmp_path / "prefix"

    get_output("cmake", CUDA_PROJECT, "-B", build_directory, env=environment)
    get_output("cmake", "--build", build_directory, env=environment)
    get_output("cmake", "--install", build_directory, "--prefix", prefix)

    for program in (build_directory / "print_version", prefix / "bin/print_version"):
        # Without ld.so.cache, only the RPATH and the system directories are searched.
        headers = get_output("readelf", "--program-headers", program)
        loader = re.search(r"interpreter: (.*)\]", headers)[1]
        output = get_output(loader, "--inhibit-cache", program)
        assert re.fullmatch(r"nvcc \d\d\n", output)


def test_configure_fails_if_nvcc_accepts_no_host_compiler(tmp_path):
    write_shell_script(tmp_path / "bin/nvcc", "echo unsupported-version >&2; exit 1")
    environment = make_environment(tmp_path / "bin")
    environment["CXX"] = os.environ.get("CXX", "c++")

    result = run_command(
        "cmake", SOURCE_DIRECTORY, "-B", tmp_path / "build", env=environment
    )

    assert result.returncode != 0
    for expected_text in ("unsupported-version", "CUDAHOSTCXX", "-DGEMMD_CUDA=OFF"):
        assert expected_text in result.stdout
