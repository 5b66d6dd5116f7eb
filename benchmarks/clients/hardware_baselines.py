"""Measures this machine's transfer, file I/O and matmul times without gemmd."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from harness import measure_call

MEASUREMENT_SECONDS = 0.1  # Duration of each measurement.


def measure_tcp_exchange(byte_count: int, connection_count: int) -> float:
    """Times sending `byte_count` bytes and receiving one on each TCP connection."""

    def serve_connection(connection: socket.socket) -> None:
        buffer = bytearray(byte_count)
        with connection:
            while connection.recv_into(buffer, byte_count, socket.MSG_WAITALL):
                connection.send(b"!")

    def send_and_receive(connection: socket.socket) -> bytes:
        connection.sendall(data)
        return connection.recv(1)

    data = bytes(byte_count)
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        ThreadPoolExecutor(2 * connection_count) as executor,
    ):
        client_sockets = []
        for _ in range(connection_count):
            client_sockets.append(socket.create_connection(server.getsockname()))
            executor.submit(serve_connection, server.accept()[0])
        map_function = executor.map if connection_count > 1 else map
        seconds, _ = measure_call(
            lambda: list(map_function(send_and_receive, client_sockets)),
            MEASUREMENT_SECONDS,
        )
        for connection in client_sockets:
            connection.close()
    return seconds


def measure_operations_per_second(device: str) -> float:
    """Returns PyTorch's matmul FLOP/s, in bf16 on a GPU and in f32 on a CPU."""
    size, dtype = (1536, torch.float32) if device == "cpu" else (8192, torch.bfloat16)
    x = torch.randn(size, size, dtype=dtype, device=device)
    (x @ x)[0, 0].item()
    return (
        2 * size**3 / measure_call(lambda: (x @ x)[0, 0].item(), MEASUREMENT_SECONDS)[0]
    )


class HardwareBaselines:
    def __init__(self, directory: Path, devices: list[str]) -> None:
        self.path = directory / "write_baseline"
        connection_count = min(8, os.cpu_count())  # The client's default.
        self.round_trip_seconds = measure_tcp_exchange(1, 1)
        self.loopback_bytes_per_second = (
            connection_count << 24
        ) / measure_tcp_exchange(1 << 24, connection_count)
        self.operations_per_second = {
            device: measure_operations_per_second(device) for device in devices
        }

    def estimate_transfer_seconds(self, byte_count: int) -> float:
        return self.round_trip_seconds + byte_count / self.loopback_bytes_per_second

    def estimate_matmul_seconds(
        self, device: str, byte_count: int, operation_count: int
    ) -> float:
        return max(
            self.estimate_transfer_seconds(byte_count),
            operation_count / self.operations_per_second[device],
        )

    def measure_file_write(self, array: np.ndarray, sync: bool = False) -> float:
        """Returns the seconds to write `array` to a new file."""

        def call() -> None:
            self.path.unlink(missing_ok=True)
            with self.path.open("wb", buffering=0) as file:
                file.write(array.reshape(-1).view("u1"))
                if sync:
                    os.fsync(file.fileno())

        return measure_call(call, MEASUREMENT_SECONDS / 10)[0]

    def measure_file_read(self, path: Path) -> float:
        """Returns the seconds to read `path` from the page cache."""

        def call() -> None:
            with path.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass

        buffer = bytearray(1 << 20)
        return measure_call(call, MEASUREMENT_SECONDS / 10)[0]
