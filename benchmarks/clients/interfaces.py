"""The client interfaces of gemmd. `label` is the CSV's `interface` value.

Each measure_* method returns the median duration in seconds and the last result, or
None if the interface does not support the call.
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import gemmd
import grpc
import numpy as np
import safetensors
import tritonclient.grpc as triton
from cases import DTYPE_NAMES, DTYPES, MatmulCase
from google.protobuf.message import Message
from harness import measure_call
from tritonclient.utils import np_to_triton_dtype

if TYPE_CHECKING:
    from bench_features import OperandFileCache

sys.path.append(str(Path(__file__).parents[2] / "proto/gemmd/v1"))
pb, services = grpc.protos_and_services("gemmd.proto")

MAX_MESSAGE_BYTES = 500 << 20  # Just below the daemon's default message limit.
CHUNK_BYTES = 1 << 20

Measurement = tuple[float, object]


def fits_in_message(case: MatmulCase) -> bool:
    return (
        sum(x.nbytes for x in case.get_inline_operands().values()) < MAX_MESSAGE_BYTES
    )


def make_proto_options(case: MatmulCase) -> dict[str, object]:
    enums = {"activation", "precision"}
    return {
        name: f"{name}_{value}".upper() if name in enums else value
        for name, value in case.options.items()
    }


class PythonInterface:
    label = "python"

    def __init__(self, address: str, ca_file: Path | None, _: object) -> None:
        self.client = gemmd.Client(address, ca_file=ca_file)

    def measure_matmul(self, case: MatmulCase, time_limit: float) -> Measurement | None:
        arguments = {"b": "b", **case.get_inline_operands(), **case.options}
        return measure_call(lambda: self.client.run(**arguments).d, time_limit)

    def measure_put(
        self, name: str, array: np.ndarray, time_limit: float
    ) -> Measurement:
        return measure_call(lambda: self.client.put(name, array), time_limit)

    def measure_get(self, name: str, time_limit: float) -> Measurement:
        return measure_call(lambda: self.client.get(name), time_limit)


class StubInterface:
    """grpcio with the generated stubs, including conversion from and to arrays."""

    label = "stock"

    def __init__(self, address: str, ca_file: Path | None, _: object) -> None:
        options = [("grpc.max_receive_message_length", -1)]
        if ca_file:
            credentials = grpc.ssl_channel_credentials(ca_file.read_bytes())
            channel = grpc.secure_channel(address, credentials, options)
        else:
            channel = grpc.insecure_channel(address, options)
        self.stub = services.GemmStub(channel)

    @staticmethod
    def encode_spec(array: np.ndarray) -> dict[str, object]:
        return {
            "dtype": f"DTYPE_{DTYPE_NAMES[array.dtype].upper()}",
            "dims": array.shape,
        }

    @staticmethod
    def decode_array(spec: Message, data: bytes) -> np.ndarray:
        dtype = DTYPES[pb.Dtype.Name(spec.dtype).removeprefix("DTYPE_").lower()]
        return np.frombuffer(data, dtype).reshape(spec.dims)

    def measure_matmul(self, case: MatmulCase, time_limit: float) -> Measurement | None:
        def call() -> np.ndarray:
            fields = {"b": {"weight": {"name": "b"}}, **make_proto_options(case)}
            for name, x in case.get_inline_operands().items():
                tensor = {**self.encode_spec(x), "data": x.tobytes()}
                fields[name] = tensor if name in ("a", "c") else {"tensor": tensor}
            d = self.stub.Matmul(pb.MatmulRequest(**fields)).d
            return self.decode_array(d, d.data)

        return measure_call(call, time_limit) if fits_in_message(case) else None

    def measure_put(
        self, name: str, array: np.ndarray, time_limit: float
    ) -> Measurement:
        def generate_messages() -> Iterator[Message]:
            yield pb.PutWeightRequest(name=name, **self.encode_spec(array))
            data = array.reshape(-1).view("u1")
            for offset in range(0, data.size, CHUNK_BYTES):
                yield pb.PutWeightRequest(
                    data=data[offset : offset + CHUNK_BYTES].tobytes()
                )

        return measure_call(
            lambda: self.stub.PutWeight(generate_messages()), time_limit
        )

    def measure_get(self, name: str, time_limit: float) -> Measurement:
        def call() -> np.ndarray:
            request = pb.GetWeightRequest(weight={"name": name})
            replies = list(self.stub.GetWeight(request))
            return self.decode_array(
                replies[0].weight, b"".join(x.data for x in replies)
            )

        return measure_call(call, time_limit)


class InferenceInterface:
    """tritonclient, on the Open Inference Protocol, which has no weight RPCs."""

    label = "inference"

    def __init__(self, address: str, ca_file: Path | None, _: object) -> None:
        self.client = triton.InferenceServerClient(
            address, ssl=bool(ca_file), root_certificates=ca_file
        )

    def measure_matmul(self, case: MatmulCase, time_limit: float) -> Measurement | None:
        def call() -> np.ndarray:
            inputs = [
                triton.InferInput(
                    name if case.is_b_inline else "x",
                    x.shape,
                    np_to_triton_dtype(x.dtype),
                ).set_data_from_numpy(x)
                for name, x in case.get_inline_operands().items()
            ]
            model = "matmul" if case.is_b_inline else "b"
            parameters = {"trans_b": False, **case.options}
            return self.client.infer(model, inputs, parameters=parameters).as_numpy("y")

        is_supported = case.options.keys() <= {"trans_b", "round_a", "top_k"}
        if (
            is_supported
            and DTYPE_NAMES[case.a.dtype] != "f8_e4m3"
            and fits_in_message(case)
        ):
            return measure_call(call, time_limit)
        return None

    def measure_put(self, *_: object) -> None:
        return None

    measure_get = measure_put


class SubprocessInterface:
    """Runs a program that reads its operands from files and writes a result file."""

    def __init__(
        self, address: str, ca_file: Path | None, files: "OperandFileCache"
    ) -> None:
        self.environment = [f"GEMMD_SERVER={address}", f"GEMMD_CA_FILE={ca_file or ''}"]
        self.files, self.output_path = files, files.directory / "out.safetensors"

    def run_command(self, *arguments: object) -> bytes:
        self.output_path.unlink(missing_ok=True)
        return subprocess.check_output(["env", *self.environment, *map(str, arguments)])

    def get_operand_arguments(self, case: MatmulCase) -> dict[str, str | Path]:
        return {"b": "@b"} | {
            name: self.files[x] for name, x in case.get_inline_operands().items()
        }

    def read_result(self) -> np.ndarray | None:
        if not self.output_path.exists():
            return None
        with safetensors.safe_open(self.output_path, "numpy") as file:
            tensor = file.get_slice(file.keys()[0])
            dtype, shape = DTYPES[tensor.get_dtype().lower()], tensor.get_shape()
        data = np.memmap(self.output_path, mode="r")
        return data[-np.prod(shape) * dtype.itemsize :].view(dtype).reshape(shape)


class CppInterface(SubprocessInterface):
    label = "cpp"

    def measure_command(self, time_limit: float, *arguments: object) -> Measurement:
        return float(
            self.run_command("time_call", time_limit, self.output_path, *arguments)
        ), self.read_result()

    def measure_matmul(self, case: MatmulCase, time_limit: float) -> Measurement | None:
        if not case.a.flags.c_contiguous:
            return None
        operands = [
            self.get_operand_arguments(case).get(x, "") for x in ("a", "b", "c", "bias")
        ]
        options = pb.MatmulRequest(**make_proto_options(case))
        return self.measure_command(time_limit, "matmul", options, *operands)

    def measure_put(
        self, name: str, array: np.ndarray, time_limit: float
    ) -> Measurement:
        return self.measure_command(time_limit, "put", name, self.files[array])

    def measure_get(self, name: str, time_limit: float) -> Measurement:
        return self.measure_command(time_limit, "get", name)


class GemmctlInterface(SubprocessInterface):
    """Measures the whole process, including its startup."""

    label = "gemmctl"

    def measure_command(self, time_limit: float, *arguments: object) -> Measurement:
        return measure_call(
            lambda: self.run_command("gemmctl", *arguments), time_limit
        )[0], self.read_result()

    def measure_matmul(self, case: MatmulCase, time_limit: float) -> Measurement | None:
        values = (
            self.get_operand_arguments(case)
            | case.options
            | {"output": self.output_path}
        )
        if "top_k" in values:
            values["indices"] = self.files.directory / "indices.npy"
        positional_operands = values.pop("a"), values.pop("b")
        flags = (f"--{name.replace('_', '-')}={x}" for name, x in values.items())
        return self.measure_command(time_limit, "matmul", *positional_operands, *flags)

    def measure_put(
        self, name: str, array: np.ndarray, time_limit: float
    ) -> Measurement:
        return self.measure_command(
            time_limit, "weights", "put", name, self.files[array]
        )

    def measure_get(self, name: str, time_limit: float) -> Measurement:
        return self.measure_command(
            time_limit, "weights", "get", name, "-o", self.output_path
        )


INTERFACES = (
    PythonInterface,
    CppInterface,
    GemmctlInterface,
    StubInterface,
    InferenceInterface,
)
