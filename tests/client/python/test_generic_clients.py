"""Clients that use only generated stubs or server reflection."""

import base64
import importlib
import json
import shutil
import struct
import subprocess
import sys

import grpc
import numpy as np
import pytest


def pack_floats(*values):
    return struct.pack(f"<{len(values)}f", *values)


def require_program(program):
    reason = f"needs {program}; ./run test-clients installs it"
    return pytest.mark.skipif(not shutil.which(program), reason=reason)


@pytest.fixture(scope="module")
def generated_modules(root, tmp_path_factory):
    """Returns the message and stub modules, generated as in docs/api.md."""
    output_directory = tmp_path_factory.mktemp("stubs")
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{root}/proto/gemmd/v1"]
    outputs = [
        f"--python_out={output_directory}",
        f"--grpc_python_out={output_directory}",
    ]
    subprocess.run([*protoc, *outputs, "gemmd.proto"], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(output_directory)
        return [importlib.import_module(x) for x in ("gemmd_pb2", "gemmd_pb2_grpc")]


def test_grpcio_works_with_default_settings(generated_modules, address):
    pb, stubs = generated_modules
    stub = stubs.GemmStub(grpc.insecure_channel(address))
    row = pack_floats(*range(1024))  # 1280 rows exceed gRPC's 4 MiB default.
    header = pb.PutWeightRequest(name="stub", dtype=pb.DTYPE_F32, dims=[1280, 1024])
    chunks = [pb.PutWeightRequest(data=256 * row)] * 5
    weight = pb.WeightRef(name="stub")

    put = stub.PutWeight(iter([header, *chunks])).weight
    listed = stub.ListWeights(pb.ListWeightsRequest(prefix="stub")).weights
    downloaded = b"".join(
        x.data for x in stub.GetWeight(pb.GetWeightRequest(weight=weight))
    )
    a = pb.Tensor(dtype=pb.DTYPE_F32, dims=[1, 1280], data=pack_floats(2, *[0] * 1279))
    response = stub.Matmul(pb.MatmulRequest(a=a, b=pb.Operand(weight=weight)))

    assert list(listed) == [put]
    assert downloaded == 1280 * row
    assert response.d.data == pack_floats(*range(0, 2048, 2))
    assert response.b_version == put.version


def test_grpcio_gets_a_range(generated_modules, address, client):
    pb, stubs = generated_modules
    stub = stubs.GemmStub(grpc.insecure_channel(address))
    values = np.arange(1 << 19, dtype=np.float32)
    client.put("ranged", values)
    data = values.tobytes()

    def get_range(**fields):
        request = pb.GetWeightRequest(weight={"name": "ranged"}, **fields)
        return b"".join(x.data for x in stub.GetWeight(request))

    assert get_range(offset=5) == data[5:]
    assert get_range(offset=3, max_bytes=1_500_000) == data[3:1_500_003]
    assert get_range(offset=1, max_bytes=2**63 - 1) == data[1:]
    assert get_range(offset=len(data)) == b""
    for fields, message in [
        ({"offset": -1}, "offset is -1.*2097152"),
        ({"offset": len(data) + 1}, "offset is 2097153"),
        ({"max_bytes": -2}, "max_bytes is -2"),
    ]:
        with pytest.raises(grpc.RpcError, match=f"(?s)INVALID_ARGUMENT.*{message}"):
            get_range(**fields)


def test_grpcio_stream_calls_fail_independently(generated_modules, address):
    pb, stubs = generated_modules
    stub = stubs.GemmStub(grpc.insecure_channel(address))
    x = pb.Tensor(dtype=pb.DTYPE_F32, dims=[2], data=pack_floats(3, 4))
    calls = [
        pb.StreamCall(id=7, matmul=pb.MatmulRequest(a=x, b=pb.Operand(tensor=x))),
        pb.StreamCall(id=8, matmul=pb.MatmulRequest(a=x)),
    ]
    messages = stub.MatmulStream(iter([pb.MatmulStreamRequest(calls=calls)]))
    replies = {reply.id: reply for message in messages for reply in message.replies}
    assert replies[7].matmul.d.data == pack_floats(25)
    assert replies[8].code == grpc.StatusCode.INVALID_ARGUMENT.value[0]


def test_b_matrices_selects_batch_range_of_weight(generated_modules, address, client):
    pb, stubs = generated_modules
    client.put("stack", np.arange(12, dtype="f4").reshape(2, 3, 2, 1))
    client.put("flat", np.ones((2, 1), "f4"))
    a = pb.Tensor(dtype=pb.DTYPE_F32, dims=[1, 2], data=pack_floats(1, 100))

    def run_matmul(b, first, count):
        matrices = {"first": first, "count": count}
        request = pb.MatmulRequest(a=a, b=b, b_matrices=matrices)
        d = stubs.GemmStub(grpc.insecure_channel(address)).Matmul(request).d
        return d.dims, d.data

    stack = {"weight": {"name": "stack"}}
    for b, first, count in [
        *((stack, *x) for x in [(-1, 1), (0, 0), (5, 2), (6, 1), (1, 2**63 - 1)]),
        ({"weight": {"name": "flat"}}, 0, 1),
        ({"tensor": a}, 0, 1),
    ] * 2:  # In the second iteration the weight is resident.
        with pytest.raises(grpc.RpcError, match=r"(?s)INVALID_ARGUMENT.*b_matrices"):
            run_matmul(b, first, count)
        if "tensor" in b:
            assert run_matmul(stack, 5, 1) == ([1, 1], pack_floats(1110))
            assert run_matmul(stack, 2, 2) == ([2, 1, 1], pack_floats(504, 706))


@require_program("grpcurl")
def test_grpcurl_runs_matmul_using_only_reflection(address):
    data = base64.b64encode(pack_floats(3, 4)).decode()
    x = {"dtype": "DTYPE_F32", "dims": [2], "data": data}
    request = json.dumps({"a": x, "b": {"tensor": x}})
    command = ["grpcurl", "-plaintext", "-d", request, address, "gemmd.v1.Gemm/Matmul"]
    reply = json.loads(subprocess.check_output(command))
    assert base64.b64decode(reply["d"]["data"]) == pack_floats(25)


@require_program("buf")
def test_buf_lint_passes(root):
    subprocess.run(["buf", "lint"], cwd=root / "proto", check=True)
