"""Draws the README's chart from the benchmarks' CSV. Needs Matplotlib.

Usage: chart.py KERNELS.csv SERVICE.csv CHART.svg
"""

import csv
import math
import statistics
import sys
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt

# The other rows are secondary metrics or, like top_k, have a different baseline.
SERVICE_WORKLOADS = {
    "one_caller",
    "unary_128",
    "pipelined",
    "many_weights",
    "rows_64",
    "rows_4096",
    "both_inline",
    "mixed",
    "after_idle",
    "mixed_paced",
    "unary_128_one_connection",
    "idle_connections",
    "poisson_max_rate",
}


def read_rows(path: str) -> list[dict[str, str]]:
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def save_figure(figure: plt.Figure, path: str) -> None:
    """Writes an SVG file that is identical for identical data."""
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "gemmd"})
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def compute_mean_ratios(path: str, group_column: str) -> dict[str, float]:
    """Returns the geometric mean ratio for each value of `group_column`."""
    groups = defaultdict(list)
    for row in read_rows(path):
        groups[row[group_column]].append(float(row["ratio"]))
    return {name: statistics.geometric_mean(group) for name, group in groups.items()}


def draw_ratio_bars(axes: plt.Axes, title: str, ratios: dict[str, float]) -> None:
    bars = axes.barh(list(ratios), list(ratios.values()), color="#3b6ea5")
    axes.bar_label(bars, fmt="%.2fx", padding=3, bbox={"fc": "w", "lw": 0, "pad": 0})
    axes.axvline(1, color="black", linewidth=0.8, zorder=0)
    axes.set(title=title, xlabel="Speedup over the baseline")
    axes.margins(x=0.18)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    kernels_csv, service_csv, output_path = sys.argv[1:]
    service_ratios = {
        row["workload"]: float(row["ratio"])
        for row in read_rows(service_csv)
        if row["workload"] in SERVICE_WORKLOADS and math.isfinite(float(row["ratio"]))
    }
    figure, (service_axes, kernel_axes) = plt.subplots(
        1, 2, figsize=(10, 3.4), layout="constrained"
    )
    draw_ratio_bars(
        service_axes, "Service, against plain gRPC + cuBLAS", service_ratios
    )
    draw_ratio_bars(
        kernel_axes,
        "Kernels, against cuBLASLt",
        compute_mean_ratios(kernels_csv, "group"),
    )
    save_figure(figure, output_path)


if __name__ == "__main__":
    main()
