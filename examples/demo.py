"""Starts a daemon, runs a matmul with gemmctl, verifies it and benchmarks it.

Usage: demo.py BINARY_DIRECTORY
"""

import re
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Callable
from pathlib import Path

import numpy as np

MATRIX_SIZE = 1024


def verify_matmul(run_gemmctl: Callable[[str], None], directory: Path) -> None:
    random = np.random.default_rng(0)
    x = random.standard_normal((256, MATRIX_SIZE), dtype=np.float32)
    w = random.standard_normal((MATRIX_SIZE, MATRIX_SIZE), dtype=np.float32)
    np.save(directory / "w.npy", w)
    np.save(directory / "x.npy", x)
    np.save(directory / "row.npy", x[7:8])
    run_gemmctl("weights put demo w.npy")
    run_gemmctl("matmul x.npy @demo -o y.npy")
    run_gemmctl("matmul row.npy @demo -o row_output.npy")

    y, expected = np.load(directory / "y.npy"), x.astype(np.float64) @ w
    error = np.linalg.norm(y - expected) / np.linalg.norm(expected)
    is_batch_invariant = (
        np.load(directory / "row_output.npy").tobytes() == y[7].tobytes()
    )
    print(f"\nRelative error against float64: {error:.1e}")
    print(f"Row bitwise identical in batches of 1 and {len(x)}: {is_batch_invariant}")
    if not (error < 1e-6 and is_batch_invariant):
        sys.exit("The relative error exceeds 1e-6, or the row is not batch invariant.")


def print_kernel_durations(address: str) -> None:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{address}/metrics") as response:
        metrics = response.read().decode()
    pattern = r'kernel_duration_seconds_{}{{.*kernel="(\w+)".*}} (\S+)'
    print("\nKernels, as /metrics reports them:")
    for (kernel, seconds), (_, count) in zip(
        re.findall(pattern.format("sum"), metrics),
        re.findall(pattern.format("count"), metrics),
        strict=True,
    ):
        mean_us = 1e6 * float(seconds) / float(count)
        print(f"  {kernel:20} {count:>7} launches, {mean_us:8.1f} us each")


def run_demo(binary_directory: Path, directory: Path, ready_line: str) -> None:
    print(ready_line, end="")
    addresses = dict(re.findall(r"(\w+)=(\S+)", ready_line))

    def run_gemmctl(arguments: str) -> None:
        print(f"\n$ gemmctl {arguments}", flush=True)
        command = [str(binary_directory / "gemmctl"), *arguments.split()]
        # Inherited GEMMD_* variables could hold another daemon's TLS settings or token.
        env = {"GEMMD_SERVER": addresses["grpc"]}
        subprocess.run(command, cwd=directory, env=env, check=True)

    verify_matmul(run_gemmctl, directory)
    run_gemmctl("bench --weight demo --callers 1 --seconds 1")
    run_gemmctl("bench --weight demo --callers 128 --seconds 1")
    print_kernel_durations(addresses["metrics"])


def main() -> None:
    binary_directory = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as directory:
        command = [
            str(binary_directory / "gemmd"),
            f"--weights-dir={directory}/weights",
        ]
        command += ["--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as daemon:
            try:
                assert daemon.stdout is not None
                if not (ready_line := daemon.stdout.readline()):
                    sys.exit("The daemon did not start.")
                run_demo(binary_directory, Path(directory), ready_line)
            finally:
                daemon.terminate()


if __name__ == "__main__":
    main()
