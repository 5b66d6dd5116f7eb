"""Prints bench_top_k's CSV, with the time of PyTorch's matmul and topk appended.

Usage: top_k_torch.py PATH/TO/bench_top_k
"""

import csv
import statistics
import subprocess
import sys

import torch


def measure_torch_microseconds(row: dict[str, str]) -> float:
    """Returns the median time of matmul and topk for one row of the CSV."""

    def make_random_matrix(row_count_column: str) -> torch.Tensor:
        shape = int(row[row_count_column]), int(row["dimensions"])
        return torch.randn(shape, device="cuda", dtype=torch.bfloat16)

    queries, table = make_random_matrix("queries"), make_random_matrix("table_rows")
    start_event, end_event = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    iteration_count, samples_us = 4, []
    for _ in range(9):
        start_event.record()
        for _ in range(iteration_count):
            torch.topk(queries @ table.T, int(row["k"]))
        end_event.record()
        end_event.synchronize()
        samples_us.append(start_event.elapsed_time(end_event) * 1e3 / iteration_count)
    return statistics.median(samples_us)


def main() -> None:
    lines = subprocess.check_output([sys.argv[1]], text=True).splitlines()
    print(f"{lines[0]},torch_us,ratio")
    for line, row in zip(lines[1:], csv.DictReader(lines), strict=True):
        torch_us = measure_torch_microseconds(row)
        print(f"{line},{torch_us:.1f},{torch_us / float(row['top_k_us']):.2f}")


if __name__ == "__main__":
    main()
