"""Measures the size above which gemmd is faster than the local CPU, and prints CSV.

The matmul is f32, [m, n] by [n, n], from host arrays to a host array. The CPU time is
the faster of NumPy and PyTorch, for each core count in --cores. The local GPU time is
PyTorch's, with the same operands copied and resident as for gemmd.
"""

import argparse
import os
from collections.abc import Callable, Iterator
from functools import partial

import gemmd
import numpy as np
import torch
from cases import MatmulCase, make_array
from harness import measure_call, run_daemon
from threadpoolctl import threadpool_limits

# The row count m (None for m = n), whether B is inline, and the values of n.
SERIES = [
    (1, False, [256, 512, 1024, 2048, 4096, 8192]),
    (64, False, [128, 256, 512, 1024, 2048, 4096]),
    (None, True, [128, 256, 512, 1024, 2048, 4096]),
]


def measure_cases(
    cases: list[MatmulCase],
    make_call: Callable[[MatmulCase], Callable],
    flags: argparse.Namespace,
) -> list[int]:
    """Returns the median duration of each case in microseconds.

    BLAS worker threads spin after a call and slow down other work. Therefore each
    implementation runs all cases before the next, and those without BLAS run first.
    """
    durations_us = []
    for case in cases:
        call = make_call(case)
        call()  # Loads the weight.
        seconds, d = measure_call(call, flags.seconds)
        case.verify_result(np.asarray(d))
        durations_us.append(round(1e6 * seconds))
    return durations_us


def measure_columns(
    cases: list[MatmulCase], client: gemmd.Client, flags: argparse.Namespace
) -> Iterator[list[int]]:
    def make_gemmd_call(case: MatmulCase) -> Callable[[], np.ndarray]:
        b = case.b if case.is_b_inline else client.put("b", case.b)
        return lambda: client.matmul(case.a, b)

    def make_torch_call(device: str, case: MatmulCase) -> Callable[[], torch.Tensor]:
        a, b = torch.from_numpy(case.a), torch.from_numpy(case.b)
        b = b if case.is_b_inline else b.to(device)
        return lambda: (a.to(device) @ b.to(device)).cpu()

    def make_numpy_call(case: MatmulCase) -> Callable[[], np.ndarray]:
        return lambda: case.a @ case.b

    yield measure_cases(cases, make_gemmd_call, flags)
    yield measure_cases(cases, partial(make_torch_call, flags.device), flags)
    for core_count in flags.cores:
        torch.set_num_threads(core_count)
        with threadpool_limits(core_count):
            call_factories = partial(make_torch_call, "cpu"), make_numpy_call
            columns = [
                measure_cases(cases, factory, flags) for factory in call_factories
            ]
        yield list(map(min, *columns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--cores", type=int, nargs="+", default=[1, 4, os.cpu_count()])
    parser.add_argument(
        "--seconds", type=float, default=0.02, help="duration of each measurement"
    )
    flags = parser.parse_args()
    torch.ones(64, 64, device=flags.device).matrix_power(2)  # Loads cuBLAS.
    cases = [
        MatmulCase(
            make_array((row_count or n, n), "f32"),
            make_array((n, n), "f32"),
            is_b_inline=is_b_inline,
        )
        for row_count, is_b_inline, sizes in SERIES
        for n in sizes
    ]
    with (
        run_daemon(f"--device={flags.device}", "--weight-cache-bytes=2GiB") as address,
        gemmd.Client(address) as client,
    ):
        columns = list(measure_columns(cases, client, flags))
    print("m,n,b,gemmd_us,local_gpu_us", *(f"cpu{x}_us" for x in flags.cores), sep=",")
    for case, *durations_us in zip(cases, *columns, strict=True):
        print(
            *case.a.shape,
            "sent" if case.is_b_inline else "resident",
            *durations_us,
            sep=",",
        )


if __name__ == "__main__":
    main()
