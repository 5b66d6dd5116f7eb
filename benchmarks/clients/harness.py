"""Shared functions of the client benchmarks. Executables are found on PATH."""

import contextlib
import os
import re
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")

# Handles SIGTERM like SIGINT, so that `timeout` and `kill` also stop the servers.
signal.signal(signal.SIGTERM, signal.default_int_handler)


@contextlib.contextmanager
def run_process(
    command: Sequence[str | Path], **options: object
) -> Iterator[subprocess.Popen]:
    """Yields a process, and kills its process group on exit."""
    with subprocess.Popen(command, process_group=0, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def run_daemon(*flags: str, weights_directory: Path | None = None) -> Iterator[str]:
    """Yields the address of a gemmd on loopback, by default without weights."""
    with tempfile.TemporaryDirectory() as empty_directory:
        listen_flags = ["--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0"]
        command = [
            "gemmd",
            *listen_flags,
            f"--weights-dir={weights_directory or empty_directory}",
            *flags,
        ]
        with run_process(command, stdout=subprocess.PIPE, text=True) as process:
            yield re.search(r"grpc=(\S+)", process.stdout.readline())[1]


def measure_call(
    call: Callable[[], Result],
    time_limit: float,
    verify_result: Callable[[Result], None] | None = None,
) -> tuple[float, Result]:
    """Returns the median duration of `call` in seconds, and its last result.

    Repeats `call` for `time_limit` seconds. A second, warm call always runs, unless
    the first exceeded 10 * `time_limit`. `verify_result` receives each result and
    is not timed.
    """
    durations, loop_start = [], time.perf_counter()
    while True:
        call_start = time.perf_counter()
        result = call()
        call_end = time.perf_counter()
        durations.append(call_end - call_start)
        if verify_result:
            verify_result(result)
        if call_end - loop_start > (time_limit if durations[1:] else 10 * time_limit):
            return statistics.median_low(durations), result
        del result
