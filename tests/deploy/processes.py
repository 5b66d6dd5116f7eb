"""Subprocess, polling and HTTP helpers for the deployment tests."""

import contextlib
import os
import signal
import socket
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run_command(*command, stdin="", **options):
    """Returns the command's output, or raises a RuntimeError that includes it."""
    result = subprocess.run(
        command, input=stdin, capture_output=True, text=True, check=False, **options
    )
    if result.returncode != 0:
        raise RuntimeError(
            f"{command}:\n{result.stdout[-8000:]}{result.stderr[-8000:]}"
        )
    return result.stdout


@contextlib.contextmanager
def start_process(*command, log, **options):
    """Runs a program, with its output in the file `log`, until the block ends."""
    with (
        log.open("w") as file,
        subprocess.Popen(
            command, stdout=file, stderr=file, process_group=0, **options
        ) as process,
    ):
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, timeout_seconds=60):
    """Polls `condition` until it returns a truthy value, and returns that value."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            if result := condition():
                return result
        except (OSError, RuntimeError) as error:
            result = error
        assert time.monotonic() < deadline, (
            f"timed out after {timeout_seconds} s; last result: {result}"
        )
        time.sleep(0.1)


def send_http_get(port, path):
    """Returns the status and the body of an HTTP request to loopback."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{port}{path}", timeout=10) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
