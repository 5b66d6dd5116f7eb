"""Compares the Python client with the C++ client, which `gemmctl bench` drives.

Prints CSV, in which a ratio above 1 means that Python is faster. Runs of the two
clients are interleaved, and each compares every timed result with its first result.
"""

import argparse
import asyncio
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial

import gemmd
import numpy as np
from harness import measure_call, run_daemon

CALLER_COUNT = 1024


def measure_cpp_client(
    address: str, row_count: int, caller_count: int, pattern: str, seconds: float
) -> float:
    flags = (
        f"--weight w --trans-b -m {row_count} "
        f"--callers {caller_count} --seconds {seconds}"
    )
    command = ["gemmctl", "--server", address, "bench", *flags.split()]
    return float(re.search(pattern, subprocess.check_output(command, text=True))[1])


def measure_median_latency_us(
    client: gemmd.Client, a: np.ndarray, seconds: float
) -> float:
    expected = client.matmul(a, "w", trans_b=True).view(np.uint64)

    def verify_result(d: np.ndarray) -> None:
        assert (d.view(np.uint64) == expected).all()

    return (
        1e6
        * measure_call(
            lambda: client.matmul(a, "w", trans_b=True), seconds, verify_result
        )[0]
    )


async def measure_throughput(address: str, a: np.ndarray, seconds: float) -> float:
    async def run_caller(deadline: float) -> int:
        call_count = 0
        while time.perf_counter() < deadline:
            assert (await client.matmul(a, "w", trans_b=True)).tobytes() == expected
            call_count += 1
        return call_count

    async def run_load(seconds: float) -> float:
        start_time = time.perf_counter()
        call_counts = await asyncio.gather(
            *(run_caller(start_time + seconds) for _ in range(CALLER_COUNT))
        )
        return sum(call_counts) / (time.perf_counter() - start_time)

    async with gemmd.AsyncClient(address) as client:
        expected = (await client.matmul(a, "w", trans_b=True)).tobytes()
        await run_load(seconds / 4)  # Opens the other connections.
        return await run_load(seconds)


def measure_interleaved(
    measurements: list[Callable[[float], float]], flags: argparse.Namespace
) -> Iterator[float]:
    """Runs `measurements` alternately, and returns the median value of each."""
    samples = [
        [measure_client(flags.seconds) for measure_client in measurements]
        for _ in range(flags.turns)
    ]
    return map(statistics.median, zip(*samples, strict=True))


def run_workloads(
    address: str, client: gemmd.Client, flags: argparse.Namespace
) -> None:
    size = flags.size
    w = gemmd.convert(np.random.default_rng(0).standard_normal((size, size)), "bf16")
    client.put("w", w)
    print("workload,unit,python,cpp,ratio")
    for name, row_count in ("one_caller", 1), (f"rows_{size}", size):
        measurements = [
            partial(measure_median_latency_us, client, w[:row_count]),
            partial(measure_cpp_client, address, row_count, 1, r"p50: (\d+)"),
        ]
        python_value, cpp_value = measure_interleaved(measurements, flags)
        ratio = cpp_value / python_value
        print(f"{name},us,{python_value:.0f},{cpp_value:.0f},{ratio:.2f}", flush=True)
    measurements = [
        lambda seconds: asyncio.run(measure_throughput(address, w[:1], seconds)),
        partial(measure_cpp_client, address, 1, CALLER_COUNT, r"(\d+) calls/s"),
    ]
    python_value, cpp_value = measure_interleaved(measurements, flags)
    ratio = python_value / cpp_value
    print(f"pipelined,calls/s,{python_value:.0f},{cpp_value:.0f},{ratio:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=4096, help="n and k of the weight")
    parser.add_argument(
        "--seconds", type=float, default=0.3, help="duration of each run"
    )
    parser.add_argument("--turns", type=int, default=3, help="runs per client")
    flags = parser.parse_args()
    with run_daemon() as address, gemmd.Client(address) as client:
        run_workloads(address, client, flags)


if __name__ == "__main__":
    main()
