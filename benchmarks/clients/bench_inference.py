"""Benchmarks gemmd and Triton sequentially with perf_analyzer, and prints CSV.

gemmd and perf_analyzer are found on PATH. For each workload, short runs select
Triton's best settings and each server's best call mode. A longer run with those
follows, and the best of all runs is reported.

perf_analyzer 2.60 retains a copy of each response, and runs out of memory at 64 rows.
Use the version in tritonclient 2.41.1.
"""

import argparse
import contextlib
import functools
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import tritonclient.grpc as triton
from harness import run_daemon, run_process
from tritonclient.utils import InferenceServerException

# Instance count, and the dynamic batcher's maximum queue delay in microseconds.
TRITON_SETTINGS = [(1, 0), (4, 300), (8, 0), (8, 300), (8, 1000), (12, 300)]

ASYNC_FLAGS = ["--async", "--max-threads=8"]
STREAMING_FLAGS = [["--async", "--streaming", f"--max-threads={n}"] for n in (8, 16)]
CALL_MODES = [ASYNC_FLAGS, ["--sync"], *STREAMING_FLAGS]

# Reduces perf_analyzer's overhead. Each thread polls a dedicated connection, and glibc
# reuses freed message memory instead of faulting in new pages for each message.
ANALYZER_ENVIRONMENT = {
    "TRITON_CLIENT_GRPC_CHANNEL_MAX_SHARE_COUNT": "1",
    "GRPC_POLL_STRATEGY": "poll",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
}

# Name, row count and caller count.
WORKLOADS = [("one_caller", 1, 1), ("rows_1", 1, 128), ("rows_64", 64, 16)]

MODEL_CONFIG_TEMPLATE = """
backend: "python"
max_batch_size: 1024
input {{ name: "x" data_type: TYPE_FP16 dims: {size} }}
output {{ name: "y" data_type: TYPE_FP16 dims: {size} }}
instance_group {{ count: {instances} kind: KIND_CPU }}
dynamic_batching {{ max_queue_delay_microseconds: {delay} }}
parameters {{ key: "weight" value {{ string_value: "{weight}" }} }}
parameters {{ key: "device" value {{ string_value: "{device}" }} }}
"""


@contextlib.contextmanager
def serve_gemmd(
    args: argparse.Namespace, directory: Path
) -> Iterator[tuple[str, list[str]]]:
    """Yields the address and the models."""
    with run_daemon(
        f"--device={args.device}", f"--load=w={directory}/w.npy"
    ) as address:
        yield address, ["w"]


def write_triton_model(
    args: argparse.Namespace, directory: Path, instance_count: int, delay_us: int
) -> str:
    model = directory / f"models/instances_{instance_count}_delay_{delay_us}"
    (model / "1").mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("triton_model.py"), model / "1/model.py")
    (model / "config.pbtxt").write_text(
        MODEL_CONFIG_TEMPLATE.format(
            size=args.size,
            instances=instance_count,
            delay=delay_us,
            weight=directory / "w.npy",
            device=args.device,
        )
    )
    return model.name


def install_triton_backend(triton_directory: Path, directory: Path) -> dict[str, str]:
    """Returns an environment in which Triton models can import from sys.path."""
    version = sysconfig.get_python_version()
    for source_directory in (
        triton_directory / "backends/python",
        triton_directory / "python_backend_stubs" / version,
    ):
        shutil.copytree(
            source_directory, directory / "backends/python", dirs_exist_ok=True
        )
    # The backend ignores PYTHONPATH, and uses the python3 on PATH.
    venv.create(directory / "venv", symlinks=True)
    packages = directory / f"venv/lib/python{version}/site-packages"
    (packages / "parent_environment.pth").write_text("\n".join(sys.path[1:]))
    libraries = [
        str(triton_directory.parents[1] / "nvidia_pytriton.libs"),
        sysconfig.get_config_var("LIBDIR"),
        os.environ.get("LD_LIBRARY_PATH"),
    ]
    return os.environ | {
        "LD_LIBRARY_PATH": ":".join(filter(None, libraries)),
        "OMP_NUM_THREADS": "1",  # Prevents core oversubscription.
        "PATH": f"{directory}/venv/bin:{os.environ['PATH']}",
    }


@contextlib.contextmanager
def serve_triton(
    args: argparse.Namespace, directory: Path
) -> Iterator[tuple[str, list[str]]]:
    """Yields the address and the models."""
    models = [
        write_triton_model(args, directory, *settings) for settings in TRITON_SETTINGS
    ]
    with socket.create_server(("127.0.0.1", 0)) as port_probe:
        port = port_probe.getsockname()[1]
    triton_directory = args.triton / "pytriton/tritonserver"
    environment = install_triton_backend(triton_directory, directory)
    command = [
        triton_directory / "bin/tritonserver",
        f"--model-repository={directory}/models",
        f"--backend-directory={directory}/backends",
        "--grpc-address=127.0.0.1",
        f"--grpc-port={port}",
        "--grpc-infer-allocation-pool-size=256",
        "--allow-http=false",
        "--allow-metrics=false",
        "--log-info=false",
    ]
    with run_process(command, env=environment, stdout=sys.stderr) as process:
        while not is_ready(f"127.0.0.1:{port}"):
            if process.poll() is not None:
                sys.exit(f"Triton exited with status {process.returncode}")
            time.sleep(0.5)
        yield f"127.0.0.1:{port}", models


def is_ready(address: str) -> bool:
    with (
        contextlib.suppress(InferenceServerException),
        triton.InferenceServerClient(address) as client,
    ):
        return client.is_server_ready()
    return False


def verify_model(address: str, model: str, weight: np.ndarray) -> None:
    """Verifies the output for both row counts, which perf_analyzer does not do."""
    for _, row_count, _ in WORKLOADS[1:]:
        x = (
            np.random.default_rng(row_count)
            .normal(size=(row_count, len(weight)))
            .astype("f2")
        )
        tensor = triton.InferInput("x", x.shape, "FP16")
        tensor.set_data_from_numpy(x)
        with triton.InferenceServerClient(address) as client:
            y = client.infer(model, [tensor]).as_numpy("y")
        expected = x.astype("f8") @ weight.astype("f8").T
        np.testing.assert_allclose(y, expected, rtol=2**-9, atol=2**-9)


def read_report_value(report: Iterable[str], label: str) -> float:
    for line in report:
        if line.strip().startswith(f"{label}:"):
            return float(line.split(":")[1].split()[0])
    sys.exit(f"perf_analyzer exited without reporting {label}")


def measure_throughput(
    address: str,
    workload: tuple[str, int, int],
    model: str,
    call_mode: list[str],
    window_ms: int = 200,
) -> float:
    """Returns calls per second; for one caller, the inverse of the median latency."""
    name, row_count, caller_count = workload
    command = [
        *("timeout", "15", "perf_analyzer"),
        *("-i", "grpc", "-u", address, "-m", model, "-b", str(row_count), *call_mode),
        f"--concurrency-range={caller_count}",
        f"--measurement-interval={window_ms}",
        "--stability-percentage=999",  # Reports after three windows.
    ]
    options = {"env": os.environ | ANALYZER_ENVIRONMENT, "stdout": subprocess.PIPE}
    # perf_analyzer can hang at exit on a call that it never sent, so it is killed.
    with run_process(command, text=True, **options) as analyzer:
        rate = read_report_value(analyzer.stdout, "Throughput") / row_count
        median = read_report_value(analyzer.stdout, "p50 latency")
    print(name, model, *call_mode, f"{rate:.0f}/s {median:.0f} us", file=sys.stderr)
    return rate if caller_count > 1 else 1e6 / median


def measure_best_throughput(
    address: str, models: list[str], workload: tuple[str, int, int]
) -> float:
    measure_workload = functools.partial(measure_throughput, address, workload)
    rates = {model: measure_workload(model, CALL_MODES[0]) for model in models}
    model = max(rates, key=rates.get)
    candidates = [
        (rates[model], CALL_MODES[0]),
        *((measure_workload(model, x), x) for x in CALL_MODES[1:]),
    ]
    rate, call_mode = max(candidates)
    return max(rate, measure_workload(model, call_mode, window_ms=500))


def measure_server(
    serve: Callable, args: argparse.Namespace, directory: Path, weight: np.ndarray
) -> list[float]:
    with serve(args, directory) as (address, models):
        for model in models:
            verify_model(address, model, weight)
        return [
            measure_best_throughput(address, models, workload) for workload in WORKLOADS
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "triton",
        type=lambda path: Path(path).resolve(),
        help="the directory in which nvidia-pytriton is installed",
    )
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--size", type=int, default=4096, help="n and k")
    args = parser.parse_args()

    if not np.__version__.startswith("1."):
        sys.exit("Triton 2.51 needs NumPy 1; add its directory to PYTHONPATH")
    shape = (args.size, args.size)
    weight = np.random.default_rng(0).normal(0, args.size**-0.5, shape).astype("f2")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        np.save(directory / "w.npy", weight)
        gemmd_rates = measure_server(serve_gemmd, args, directory, weight)
        triton_rates = measure_server(serve_triton, args, directory, weight)
    print("workload,unit,ours,peer,ratio")
    for (name, _, caller_count), gemmd_rate, triton_rate in zip(
        WORKLOADS, gemmd_rates, triton_rates, strict=True
    ):
        unit, *values = (
            ("calls/s", gemmd_rate, triton_rate)
            if caller_count > 1
            else ("us", 1e6 / gemmd_rate, 1e6 / triton_rate)
        )
        print(
            name, unit, *map(round, values), f"{gemmd_rate / triton_rate:.2f}", sep=","
        )


if __name__ == "__main__":
    main()
