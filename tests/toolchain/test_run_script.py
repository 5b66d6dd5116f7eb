"""The version checks of ./run, with mocks of the tools."""

import shutil

import pytest
from toolchain_support import (
    SOURCE_DIRECTORY,
    get_output,
    make_environment,
    run_command,
    write_shell_script,
)


@pytest.fixture
def checkout(tmp_path):
    """A copy of ./run whose mock tools append their commands to commands.log."""
    shutil.copy(SOURCE_DIRECTORY / "run", tmp_path)
    shutil.copytree(SOURCE_DIRECTORY / "scripts", tmp_path / "scripts")
    for program in ("bin/apt-get", ".venv/bin/uv", ".venv/bin/cmake"):
        log_command = f'echo {program} "$@" >>"{tmp_path}/commands.log"'
        write_shell_script(tmp_path / program, log_command)
    write_shell_script(tmp_path / "bin/dpkg-query", "echo installed")
    (tmp_path / "commands.log").touch()
    return tmp_path


def test_gcc_12_is_rejected_before_anything_is_installed(checkout):
    write_shell_script(checkout / "bin/c++", "echo 12")
    write_shell_script(checkout / "bin/dpkg-query", "echo not-installed")
    write_shell_script(checkout / "bin/sudo", 'exec "$@"')

    result = run_command(
        checkout / "run", "demo", env=make_environment(checkout / "bin")
    )

    assert result.returncode == 1
    assert "c++ is version 12, but gemmd requires GCC 13" in result.stdout
    assert "export CXX=" in result.stdout
    assert (checkout / "commands.log").read_text() == ""


@pytest.mark.parametrize(
    ("cmake_script", "expect_install"),
    [
        ("exit 127", True),
        ("echo cmake version 3.25.1", True),
        ("echo cmake version 4.3.9", True),
        ("echo cmake version 4.4.0", False),
        ("echo cmake version 4.10.0", False),
    ],
)
def test_cmake_is_installed_only_if_older_than_4_4(
    checkout, cmake_script, expect_install
):
    write_shell_script(checkout / "bin/c++", "echo 13.3.0")
    write_shell_script(checkout / "bin/cmake", cmake_script)

    get_output(checkout / "run", "build", env=make_environment(checkout / "bin"))

    commands = (checkout / "commands.log").read_text()
    assert ("cmake~=4.4.0" in commands) == expect_install
    assert (".venv/bin/cmake --build" in commands) == expect_install
