"""Triton's own clients against gemmd, in one process with gemmd's."""

import asyncio
import queue
import shutil
import subprocess

import gemmd
import grpc
import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

RANDOM = np.random.default_rng(9)


def generate_array(shape, dtype="f2"):
    return RANDOM.normal(0, 4, shape).astype(dtype)


def make_input(name, array):
    infer_input = triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
    return infer_input.set_data_from_numpy(array)


def assert_bitwise_equal(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


@pytest.fixture(scope="module")
def server(address):
    with triton.InferenceServerClient(address) as server:
        yield server


@pytest.fixture(scope="module")
def layer(client):
    return client.put("triton/layer", generate_array((48, 200)))


def open_stream(address, **options):
    """Returns a client, and the queue of its stream's (result, error) pairs."""
    server, replies = triton.InferenceServerClient(address), queue.Queue()
    server.start_stream(lambda result, error: replies.put((result, error)), **options)
    return server, replies


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, "f2", "f4", "f8", "i1"])
@pytest.mark.parametrize("shape", [(0, 70), (70,), (5, 70), (2, 3, 70)])
def test_weight_is_a_linear_layer_bitwise_equal_to_native_api(
    server, client, dtype, shape
):
    x = generate_array(shape, dtype)
    version = client.put("triton/w", generate_array((33, 70), dtype)).version
    result = server.infer("triton/w", [make_input("x", x)], request_id="r1")
    assert_bitwise_equal(
        result.as_numpy("y"), client.matmul(x, "triton/w", trans_b=True)
    )
    assert result.get_response().id == "r1"
    assert result.get_response().model_version == version


def test_parameters_select_the_operation(server, client, layer):
    def infer(x, **parameters):
        return server.infer(layer.name, [make_input("x", x)], parameters=parameters)

    x = generate_array((3, 48))
    y = infer(x, trans_b=False, meant_for_another_server=1).as_numpy("y")
    assert_bitwise_equal(y, client.matmul(x, layer.name))

    x = generate_array((3, 200), "f4")
    client.put("triton/bias", generate_array(48))
    options = {"round_a": True, "bias": "triton/bias"}
    result = infer(x, top_k=5, **options)
    scores, indices = client.top_k(x, layer.name, 5, trans_b=True, **options)
    assert_bitwise_equal(result.as_numpy("y"), scores)
    assert_bitwise_equal(result.as_numpy("indices"), indices)


@pytest.mark.parametrize(
    ("dtype", "parameters"),
    [
        ("f2", {"activation": "relu"}),
        ("f2", {"activation": "gelu_tanh", "out_dtype": "f32"}),
        ("f2", {"alpha": 0.25}),
        ("f2", {"alpha": -2}),
        ("f2", {"trans_a": True}),
        ("f4", {"split_k": 2}),
        ("f4", {"precision": "tf32"}),
        ("i1", {"scale_a": "triton/scale", "out_dtype": "f32"}),
        ("i1", {"scale_b": "triton/scale", "out_dtype": "f32"}),
    ],
)
def test_native_options_apply_as_parameters(server, client, dtype, parameters):
    x = generate_array((1100, 1100), dtype)
    client.put("triton/square", generate_array((1100, 1100), dtype))
    client.put("triton/scale", generate_array(1100, "f4"))
    inputs = [make_input("x", x)]

    y = server.infer("triton/square", inputs, parameters=parameters).as_numpy("y")

    expected = client.matmul(x, "triton/square", trans_b=True, **parameters)
    assert_bitwise_equal(y, expected)
    assert y.tobytes() != client.matmul(x, "triton/square", trans_b=True).tobytes()


@pytest.mark.parametrize(
    ("parameters", "expected_message"),
    [
        ({"activation": "swish"}, "activation is .*swish.*expected the string none"),
        ({"activation": 1}, "activation is"),
        ({"alpha": "twice"}, "alpha is .*twice.*expected a number"),
        ({"trans_a": 1}, "trans_a is .*expected a bool"),
        ({"scale_b": 0.5}, "scale_b is .*expected the name of a weight"),
        ({"out_dtype": "half"}, "out_dtype is .*half"),
        ({"beta": 1.0}, "beta cannot be set"),
        ({"c": "triton/bias"}, "c cannot be set"),
        ({"b_matrices": 1}, "b_matrices cannot be set"),
        ({"transB": False}, "transB.* is spelled trans_b"),
    ],
)
def test_native_options_that_cannot_apply_are_rejected(
    server, layer, parameters, expected_message
):
    inputs = [make_input("x", generate_array((1, 200)))]
    with pytest.raises(InferenceServerException, match=expected_message):
        server.infer(layer.name, inputs, parameters=parameters)


def test_native_option_on_a_tensor_is_rejected(address, layer):
    request = service_pb2.ModelInferRequest(model_name=layer.name)
    request.outputs.add(name="y").parameters["activation"].string_param = "relu"
    with grpc.insecure_channel(address) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        with pytest.raises(grpc.RpcError, match="set activation on the request"):
            stub.ModelInfer(request)


def test_returns_only_the_requested_outputs(server, layer):
    result = server.infer(
        layer.name,
        [make_input("x", generate_array((1, 200)))],
        model_version="1",
        outputs=[triton.InferRequestedOutput("indices")],
        parameters={"top_k": 2},
        priority=1,
    )
    assert [output.name for output in result.get_response().outputs] == ["indices"]
    assert result.as_numpy("indices").shape == (1, 2)


def test_the_model_matmul_takes_both_operands_in_any_order(server, client):
    a, b = generate_array((900, 1500), "f4"), generate_array((1500, 7), "f4")
    y = server.infer("matmul", [make_input("b", b), make_input("a", a)]).as_numpy("y")
    assert_bitwise_equal(y, client.matmul(a, b))


@pytest.mark.parametrize(
    ("dtype", "field"),
    [("f4", "fp32_contents"), ("f8", "fp64_contents"), ("i1", "int_contents")],
)
def test_typed_contents_are_bitwise_equal_to_raw_contents(
    address, client, dtype, field
):
    a, b = generate_array((2, 9), dtype), generate_array((9, 4), dtype)
    request = service_pb2.ModelInferRequest(model_name="matmul")
    for name, array in {"a": a, "b": b}.items():
        request.inputs.add(
            name=name,
            datatype=np_to_triton_dtype(array.dtype),
            shape=array.shape,
            contents={field: array.ravel().tolist()},
        )
    with grpc.insecure_channel(address) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        [y] = stub.ModelInfer(request).raw_output_contents
        assert y == client.matmul(a, b).tobytes()
        getattr(request.inputs[1].contents, field).pop()
        with pytest.raises(grpc.RpcError, match=r"b has \d+ bytes, but"):
            stub.ModelInfer(request)


def test_weights_are_described_as_models(server, layer):
    assert server.is_server_live()
    assert server.is_server_ready()
    assert server.get_server_metadata().version == gemmd.__version__
    assert server.is_model_ready(layer.name, layer.version)
    assert not server.is_model_ready("absent")
    model = server.get_model_metadata(layer.name)
    assert model.versions == [layer.version]
    assert [(t.name, t.datatype, t.shape) for t in [*model.inputs, *model.outputs]] == [
        ("x", "FP16", [-1, 200]),
        ("y", "FP16", [-1, 48]),
    ]
    assert server.get_model_config(layer.name).config.max_batch_size > 0
    index = {m.name: m.state for m in server.get_model_repository_index().models}
    assert index["matmul"] == index[layer.name] == "READY"


def test_index_can_exclude_models_that_are_not_ready(address, client, layer):
    client.put("triton/fp8", generate_array((2, 2), ml_dtypes.float8_e4m3fn))
    with grpc.insecure_channel(address) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        for ready in (False, True):
            index = stub.RepositoryIndex(
                service_pb2.RepositoryIndexRequest(ready=ready)
            )
            names = {model.name for model in index.models}
            assert layer.name in names
            assert ("triton/fp8" in names) != ready


def test_invalid_requests_report_code_and_cause(server, layer):
    x = make_input("x", generate_array((1, 200)))
    shared = triton.InferInput("x", (1, 200), "FP16").set_shared_memory("region", 400)
    classes = triton.InferRequestedOutput("y", class_count=3)
    cases = [
        ("NOT_FOUND.*absent", {"model_name": "absent"}),
        ("FAILED_PRECONDITION.*version", {"model_version": "2"}),
        (
            "INVALID.*one input, named x",
            {"inputs": [make_input("in", generate_array(200))]},
        ),
        ("INVALID.*two inputs", {"model_name": "matmul"}),
        ("INVALID.*INT64", {"inputs": [make_input("x", generate_array(200, "i8"))]}),
        ("INVALID.*199", {"inputs": [make_input("x", generate_array(199))]}),
        ("INVALID.*top_k", {"parameters": {"top_k": "3"}}),
        ("INVALID.*top_k", {"parameters": {"top_k": 2**32 + 1}}),
        ("INVALID.*indices", {"outputs": [triton.InferRequestedOutput("indices")]}),
        ("UNIMPLEMENTED.*shared_memory", {"inputs": [shared]}),
        ("UNIMPLEMENTED.*classification", {"outputs": [classes]}),
        ("DEADLINE_EXCEEDED", {"timeout": 1}),
    ]
    for pattern, change in cases:
        with pytest.raises(InferenceServerException, match=pattern):
            server.infer(**{"model_name": layer.name, "inputs": [x]} | change)
    with pytest.raises(InferenceServerException, match=r"UNIMPLEMENTED.*ModelLoad"):
        server.load_model(layer.name)


def test_asynchronous_calls_get_their_own_rows(address, client, layer):
    x = generate_array((100, 200))

    async def infer_each_row():
        async with tritonclient.grpc.aio.InferenceServerClient(address) as server:
            calls = [server.infer(layer.name, [make_input("x", row)]) for row in x]
            return [result.as_numpy("y") for result in await asyncio.gather(*calls)]

    rows = np.stack(asyncio.run(infer_each_row()))
    assert_bitwise_equal(rows, client.matmul(x, layer.name, trans_b=True))


def test_stream_responds_in_order_and_continues_after_error(address, client, layer):
    client.put("triton/cold", generate_array((1000, 200)))
    models = ["triton/cold", layer.name, "absent"] * 30
    xs = [generate_array((400 if i % 3 == 0 else 1, 200)) for i in range(len(models))]
    server, replies = open_stream(address)
    with server:
        for model, x in zip(models, xs, strict=True):
            server.async_stream_infer(model, [make_input("x", x)])
        for model, x in zip(models, xs, strict=True):
            result, error = replies.get(timeout=60)
            if model == "absent":
                assert "NOT_FOUND" in error.message()
            else:
                expected = client.matmul(x, model, trans_b=True)
                assert_bitwise_equal(result.as_numpy("y"), expected)


def test_stream_ends_on_error_when_header_is_set(address):
    server, replies = open_stream(address, headers={"triton_grpc_error": "true"})
    with server:
        server.async_stream_infer("absent", [make_input("x", generate_array(1))])
        assert replies.get(timeout=60)[1].status() == "StatusCode.NOT_FOUND"


def test_open_stream_does_not_delay_shutdown(start_daemon):
    with start_daemon("--drain-timeout=600") as daemon:
        server, replies = open_stream(daemon.address)
        with server:
            server.async_stream_infer(
                "matmul", [make_input(n, generate_array(2)) for n in "ab"]
            )
            assert replies.get(timeout=60)[1] is None
            daemon.process.terminate()
            assert "stopping" in replies.get(timeout=60)[1].message()
        assert daemon.process.wait(timeout=60) == 0


def test_tls_and_tokens_apply(secure):
    inputs = [make_input(name, np.ones(3, "f4")) for name in "ab"]
    with triton.InferenceServerClient(
        secure.address,
        ssl=True,
        root_certificates=secure.tls["ca_file"],
        private_key=secure.tls["key_file"],
        certificate_chain=secure.tls["cert_file"],
    ) as server:
        with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
            server.infer("matmul", inputs)
        headers = {"authorization": f"Bearer {secure.compute}"}
        assert server.infer("matmul", inputs, headers=headers).as_numpy("y") == 3


@pytest.mark.skipif(
    not shutil.which("perf_analyzer"),
    reason="perf_analyzer is not installed; ./run test-clients does that",
)
@pytest.mark.parametrize("calling", ["--sync", "--async", "--streaming"])
def test_perf_analyzer_needs_only_the_address(address, layer, calling):
    command = ["perf_analyzer", "-i", "grpc", "-u", address, "-m", layer.name, "-b4"]
    windows = ["--measurement-mode=count_windows", "--stability-percentage=999"]
    with subprocess.Popen(
        ["timeout", "120", *command, calling, *windows],
        stdout=subprocess.PIPE,
        text=True,
    ) as analyzer:
        report = next(line for line in analyzer.stdout if "Request count" in line)
        analyzer.terminate()  # At exit, it can wait forever for an unsent call.
    assert int(report.split()[-1]) >= 50  # Of each window.
