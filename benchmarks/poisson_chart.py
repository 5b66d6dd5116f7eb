"""Plots latency against offered load from bench_service's CSV. Needs Matplotlib.

Usage: poisson_chart.py SERVICE.csv CHART.svg
"""

import math
import re
import sys

import matplotlib.pyplot as plt
from chart import read_rows, save_figure

MIX_TITLES = {"one_row": "One-row calls", "mixed": "1 to 256 rows"}
# The label and the color of each CSV column.
SERVERS = {"ours": ("gemmd", "#3b6ea5"), "peer": ("Baseline", "#c0602b")}
QUANTILE_STYLES = {"p50": "o-", "p99": "^--"}
P99_LIMIT_US = 1000

Rows = dict[str, dict[str, str]]


def get_curve(rows: Rows, mix: str, quantile: str, column: str) -> dict[int, float]:
    """Returns the latency in microseconds by rate, without overloaded rates."""
    return {
        int(match[1]): float(row[column])
        for name, row in rows.items()
        if (match := re.fullmatch(rf"poisson_{mix}_rate_(\d+)_{quantile}", name))
        and math.isfinite(float(row[column]))
    }


def draw_curves(axes: plt.Axes, rows: Rows, mix: str) -> None:
    for column, (server, color) in SERVERS.items():
        for quantile, style in QUANTILE_STYLES.items():
            curve = get_curve(rows, mix, quantile, column)
            axes.plot(
                list(curve),
                list(curve.values()),
                style,
                color=color,
                markersize=4,
                label=f"{server} {quantile}",
            )
    axes.set(
        title=MIX_TITLES[mix],
        xlabel="Offered load (calls/s)",
        xscale="log",
        yscale="log",
    )
    axes.xaxis.set_minor_formatter(plt.NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)


def draw_max_rates(axes: plt.Axes, row: dict[str, str]) -> None:
    """Marks each server's highest rate whose p99 is under P99_LIMIT_US."""
    axes.axhline(P99_LIMIT_US, color="black", linewidth=0.8, zorder=0)
    for column, (server, color) in SERVERS.items():
        if (rate := float(row[column])) > 0:
            label = f"{server}: p99 under 1 ms at {rate:,.0f}/s"
            axes.axvline(rate, color=color, linestyle=":", label=label)


def main() -> None:
    service_csv, output_path = sys.argv[1:]
    rows = {row["workload"]: row for row in read_rows(service_csv)}
    if "poisson_max_rate" not in rows:
        sys.exit(
            f"{service_csv} has no poisson_max_rate row; "
            "run bench_service --workloads poisson"
        )
    figure, (one_row_axes, mixed_axes) = plt.subplots(
        1, 2, figsize=(10, 4.2), layout="constrained", sharey=True
    )
    draw_curves(one_row_axes, rows, "one_row")
    draw_curves(mixed_axes, rows, "mixed")
    draw_max_rates(one_row_axes, rows["poisson_max_rate"])
    one_row_axes.set_ylabel("Latency from the scheduled arrival (us)")
    figure.legend(
        *one_row_axes.get_legend_handles_labels(),
        loc="outside lower center",
        ncols=3,
        frameon=False,
    )
    save_figure(figure, output_path)


if __name__ == "__main__":
    main()
