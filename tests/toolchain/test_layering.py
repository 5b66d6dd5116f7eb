"""An #include against the direction of the dependencies fails to compile."""

import json
import shlex
from pathlib import Path

import pytest
from toolchain_support import SOURCE_DIRECTORY, get_output, run_command


@pytest.fixture(scope="module")
def compile_commands(tmp_path_factory):
    """Maps each source directory to the compile command of one of its files."""
    build_directory = tmp_path_factory.mktemp("build")
    flags = ["-DGEMMD_CUDA=OFF", "-DGEMMD_TESTS=OFF"]
    flags += ["-DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON"]
    get_output("cmake", SOURCE_DIRECTORY, "-B", build_directory, *flags)
    entries = json.loads((build_directory / "compile_commands.json").read_text())
    return {Path(x["file"]).parent: shlex.split(x["command"]) for x in entries}


def preprocess_include(compile_commands, source_directory, header_directory):
    """Includes a header of `header_directory` with the compiler flags of
    `source_directory`. Returns the header's path and the CompletedProcess."""
    header = min((SOURCE_DIRECTORY / header_directory).glob("*.h"))
    header = header.relative_to(SOURCE_DIRECTORY)
    command = compile_commands[SOURCE_DIRECTORY / source_directory]
    command = [*command[: command.index("-o")], "-M", "-x", "c++", "-"]
    # The generated protobuf headers do not exist, and the test does not need them.
    source = f'#if !__has_include("{header}")\n#include "{header}"\n#endif\n'
    return header, run_command(*command, input=source, cwd="/")


# Each pair is (dependent, dependency).
DEPENDENCIES = [
    ("common/tensor", "common/base"),
    ("common/formats", "common/tensor"),
    ("common/rpc", "common/tensor"),
    ("client/cpp", "common/rpc"),
    ("client/cli", "client/cpp"),
    ("kernels", "common/tensor"),
    ("kernels/cpu", "kernels"),
    ("server/device", "kernels/cpu"),
    ("server/scheduler", "server/device"),
    ("server/scheduler", "server/memory"),
    ("server/weights/cache", "server/weights/store"),
    ("server/engine", "server/scheduler"),
    ("server/engine", "server/weights"),
    ("server/services", "server/engine"),
    ("server/services", "server/transport"),
    ("server/services/gemm", "server/services"),
    ("server", "server/services/gemm"),
]

# Each pair is (source directory, header directory).
FORBIDDEN_INCLUDES = [
    *((dependency, dependent) for dependent, dependency in DEPENDENCIES),
    ("client/cpp", "kernels"),
    ("client/cpp", "server/auth"),
    ("server/engine", "common/rpc"),
    ("server/engine", "server/transport"),
    ("server", "client/cpp"),
    ("server", "tests/support"),
]


@pytest.mark.parametrize(("source_directory", "header_directory"), DEPENDENCIES)
def test_header_of_a_dependency_is_found(
    compile_commands, source_directory, header_directory
):
    _, result = preprocess_include(compile_commands, source_directory, header_directory)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(("source_directory", "header_directory"), FORBIDDEN_INCLUDES)
def test_include_against_the_layering_fails(
    compile_commands, source_directory, header_directory
):
    header, result = preprocess_include(
        compile_commands, source_directory, header_directory
    )
    assert result.returncode != 0
    assert str(header) in result.stdout
