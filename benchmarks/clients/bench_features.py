"""Times each feature through each interface, verifies the results, and prints CSV.

The first device without TLS runs every feature through every interface, and huge
inputs from Python and gemmctl. The other daemons run the basic features through every
interface, and the rest from Python.

floor_us is a lower bound: the larger of the loopback TCP time for the same bytes and
PyTorch's matmul time, plus the time to write any file that the call must write.
"""

import argparse
import contextlib
import json
import re
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import gemmd
import numpy as np
from cases import DTYPE_NAMES, MatmulCase, make_array, make_case_factories
from hardware_baselines import HardwareBaselines
from harness import run_daemon
from interfaces import INTERFACES, GemmctlInterface

N, K = 2900, 3100
ROW_COUNTS = {"large": 5003, "huge": 170_003}  # 31 MB and 1.05 GB of bf16.
BASIC_FEATURES = {"bf16", "b_sent", "put", "get"}
HUGE_FEATURES = {"bf16", "few_rows_b_sent", "put", "get"}


class OperandFileCache(dict):
    """Maps an array to a .npy or safetensors file, which is written on first use."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def __getitem__(self, x: np.ndarray) -> Path:
        if id(x) not in self:
            self[id(x)] = x, self.save_array(x, self.directory / f"operand{len(self)}")
        return self.get(id(x))[1]

    @staticmethod
    def save_array(x: np.ndarray, path: Path) -> Path:
        with path.open("wb") as file:
            if DTYPE_NAMES[x.dtype] == "f8_e4m3":
                spec = {"dtype": "F8_E4M3", "shape": x.shape}
                header = json.dumps({"x": spec | {"data_offsets": [0, x.nbytes]}})
                file.write(struct.pack("<Q", len(header)) + header.encode())
                x.tofile(file)
            else:
                np.save(file, x)
        return path

    def clear(self) -> None:
        for _, path in self.values():
            path.unlink()
        super().clear()


@dataclass
class Server:
    device: str
    tls: bool
    interfaces: list


class FeatureBenchmark:
    def __init__(
        self,
        flags: argparse.Namespace,
        directory: Path,
        exit_stack: contextlib.ExitStack,
    ) -> None:
        self.flags, self.directory = flags, directory
        self.files = OperandFileCache(directory)
        self.baselines = HardwareBaselines(directory, flags.devices)
        cert, key = directory / "cert.pem", directory / "key.pem"
        openssl_command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "
            f"-subj /CN=bench -addext subjectAltName=IP:127.0.0.1 -out {cert}"
        )
        subprocess.run([*openssl_command.split(), "-keyout", key], check=True)
        self.servers = []
        for device in flags.devices:
            for ca_file in None, cert:
                arguments = [f"--device={device}", "--weight-cache-bytes=4GiB"]
                arguments += (
                    [f"--tls-cert={cert}", f"--tls-key={key}"] if ca_file else []
                )
                address = exit_stack.enter_context(run_daemon(*arguments))
                interfaces = [
                    interface_type(address, ca_file, self.files)
                    for interface_type in INTERFACES
                ]
                self.servers.append(Server(device, bool(ca_file), interfaces))

    def select_targets(self, feature: str, size: str) -> Iterator[tuple]:
        """Yields (label, server, interface) for each combination to measure."""
        for server in self.servers:
            for interface in server.interfaces:
                name = interface.label
                label = f"{feature},{size},{server.device},{server.tls:d},{name}"
                if size == "huge":
                    is_selected = server is self.servers[0] and name in (
                        "python",
                        "gemmctl",
                    )
                else:
                    is_selected = server is self.servers[0] or name == "python"
                    is_selected |= feature in BASIC_FEATURES
                if (is_selected or self.flags.all) and re.search(
                    self.flags.only, label
                ):
                    yield label, server, interface

    def measure_matmul(
        self,
        feature: str,
        size: str,
        make_case: Callable[[], MatmulCase],
        time_limit: float,
    ) -> None:
        targets = list(self.select_targets(feature, size))
        case = make_case() if targets else None
        for server in {id(x): x for _, x, _ in targets}.values():
            if not case.is_b_inline:
                server.interfaces[0].client.put("b", case.b)
        for label, server, interface in targets:
            if measurement := interface.measure_matmul(case, time_limit):
                seconds, d = measurement
                case.verify_result(d)
                byte_count = d.nbytes + sum(
                    x.nbytes for x in case.get_inline_operands().values()
                )
                lower_bound = self.baselines.estimate_matmul_seconds(
                    server.device, byte_count, case.count_operations()
                )
                if isinstance(interface, GemmctlInterface):
                    lower_bound += self.baselines.measure_file_write(d)
                print_csv_row(label, byte_count, seconds, lower_bound)

    def measure_put_and_get(
        self, size: str, shape: tuple[int, ...], time_limit: float
    ) -> None:
        targets = list(self.select_targets("put", size))
        w = make_array(shape) if targets else None
        fsync_seconds = (
            self.baselines.measure_file_write(w, sync=True) if targets else None
        )
        for label, server, interface in targets:
            if measurement := interface.measure_put("w", w, time_limit):
                print_csv_row(
                    label,
                    w.nbytes,
                    measurement[0],
                    self.baselines.estimate_transfer_seconds(w.nbytes) + fsync_seconds,
                )
                seconds, downloaded = interface.measure_get("w", time_limit)
                assert np.array_equal(downloaded.view("u2")[::7], w.view("u2")[::7])
                lower_bound = self.baselines.estimate_transfer_seconds(w.nbytes)
                if isinstance(interface, GemmctlInterface):
                    lower_bound += self.baselines.measure_file_write(w)
                print_csv_row(
                    label.replace("put", "get"), w.nbytes, seconds, lower_bound
                )
                server.interfaces[0].client.delete("w")

    def measure_startup(self, device: str, size: str, shape: tuple[int, ...]) -> None:
        """Times daemon startup with --load, and the first call on that weight."""
        label = f"start,{size},{device},0,python"
        if not re.search(self.flags.only, label):
            return
        case = MatmulCase(
            make_array((1, shape[1])), make_array(shape), {"trans_b": True}
        )
        lower_bound = self.baselines.measure_file_read(self.files[case.b])
        start_time = time.perf_counter()
        with (
            run_daemon(
                f"--device={device}", f"--load=b={self.files[case.b]}"
            ) as address,
            gemmd.Client(address) as client,
        ):
            ready_time = time.perf_counter()
            d = client.matmul(case.a, "b", trans_b=True)
            loaded_time = time.perf_counter()
        case.verify_result(d)
        print_csv_row(label, case.b.nbytes, ready_time - start_time, lower_bound)
        print_csv_row(
            label.replace("start", "cold_load"),
            case.b.nbytes,
            loaded_time - ready_time,
            lower_bound,
        )

    def measure_all(self) -> None:
        scaled = {
            size: (int(m * self.flags.scale), N, K) for size, m in ROW_COUNTS.items()
        }
        for size, (m, n, k) in ({"tiny": (3, 37, 53)} | scaled).items():
            time_limit = self.flags.seconds / (4 if size == "tiny" else 1)
            for feature, make_case in make_case_factories(m, n, k).items():
                if size != "huge" or feature in HUGE_FEATURES:
                    self.measure_matmul(feature, size, make_case, time_limit)
                    self.files.clear()
            self.measure_put_and_get(size, (m, k), time_limit)
            for device in self.flags.devices if size != "large" else []:
                self.measure_startup(device, size, (m, k))
            self.files.clear()


def print_csv_row(
    label: str, byte_count: int, seconds: float, lower_bound: float
) -> None:
    columns = f"{1e6 * seconds:.0f},{1e6 * lower_bound:.0f},{seconds / lower_bound:.1f}"
    print(f"{label},{byte_count},{columns}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", nargs="+", default=["cuda:0", "cpu"])
    parser.add_argument(
        "--all", action="store_true", help="run every case on every daemon"
    )
    parser.add_argument(
        "--only", default="", help="regular expression for the first 5 CSV columns"
    )
    parser.add_argument(
        "--scale",
        type=float,
        default=1,
        help="row count factor of the large and huge inputs",
    )
    parser.add_argument(
        "--seconds", type=float, default=0.04, help="duration of each measurement"
    )
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.ExitStack() as exit_stack,
    ):
        benchmark = FeatureBenchmark(parser.parse_args(), Path(directory), exit_stack)
        print("feature,size,device,tls,interface,bytes,us,floor_us,times_floor")
        benchmark.measure_all()


if __name__ == "__main__":
    main()
