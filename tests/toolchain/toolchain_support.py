"""Runs build tools, and creates mocks of them."""

import os
import subprocess
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).resolve().parents[2]


def run_command(*command, **options):
    """Returns the CompletedProcess, with stderr merged into stdout."""
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def get_output(*command, **options):
    """Asserts that the command succeeds, and returns its output."""
    result = run_command(*command, **options)
    assert result.returncode == 0, result.stdout
    return result.stdout


def write_shell_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def make_environment(program_directory):
    """Returns an environment that selects no compiler and searches
    `program_directory` first."""
    overrides = ("CXX", "CUDA", "GEMMD_", "NVCC_")
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(overrides)
    }
    return {**environment, "PATH": f"{program_directory}:{os.environ['PATH']}"}
