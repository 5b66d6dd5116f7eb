"""Weight methods, credentials, threads, asyncio, signals and fork."""

import asyncio
import inspect
import itertools
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import gemmd
import numpy as np
import pytest
from numpy.testing import assert_array_equal

IDENTITY = np.eye(3, dtype=np.float32)


def run_python(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.fixture
def suspended_daemon(start_daemon):
    """A daemon that SIGSTOP has suspended, so that no call completes."""
    with start_daemon() as daemon:
        daemon.process.send_signal(signal.SIGSTOP)
        yield daemon


def test_put_list_get_and_delete_weight(client):
    w = np.arange(700_000, dtype=np.float32).reshape(1000, 700)
    info = client.put("lifecycle/größe", w)
    assert (info.dtype, info.shape) == (w.dtype, w.shape)
    assert client.list("lifecycle/") == [info] == [client.describe(info.name)]
    assert_array_equal(client.get(info.name), w, strict=True)
    client.delete(info.name)
    with pytest.raises(gemmd.NotFoundError):
        client.get(info.name)


def test_version_pinning_and_overwrite_protection(client):
    old, new = client.put("pinned", IDENTITY), client.put("pinned", 2 * IDENTITY)
    assert_array_equal(client.matmul(IDENTITY, old), IDENTITY)
    assert client.run(IDENTITY, "pinned").versions == {"b": new.version}
    with pytest.raises(gemmd.FailedPreconditionError):
        client.matmul(IDENTITY, gemmd.WeightRef("pinned", "0" * 32))
    with pytest.raises(gemmd.AlreadyExistsError):
        client.put("pinned", IDENTITY, overwrite=False)


def test_client_is_thread_safe(client):
    with ThreadPoolExecutor(16) as pool:
        results = pool.map(lambda i: client.matmul([float(i)], [2.0]), range(500))
        assert list(results) == list(range(0, 1000, 2))


def test_closed_client_raises_failed_precondition(address):
    with gemmd.Client(address) as client:
        assert client.status().version == gemmd.__version__
    with pytest.raises(gemmd.FailedPreconditionError, match="closed"):
        client.status()


def test_unavailable_error_includes_address():
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistening_socket.getsockname()[1]}"
        with pytest.raises(gemmd.UnavailableError, match=address):
            gemmd.Client(address).matmul(IDENTITY, IDENTITY)


def test_tls_and_token_are_read_from_environment(secure, monkeypatch):
    settings = {"server": secure.address, "token": secure.compute, **secure.tls}
    for name, value in settings.items():
        monkeypatch.setenv(f"GEMMD_{name.upper()}", str(value))
    assert_array_equal(gemmd.Client().matmul(IDENTITY, IDENTITY), IDENTITY)
    with pytest.raises(gemmd.PermissionDeniedError):
        gemmd.Client().put("w", IDENTITY)
    with pytest.raises(gemmd.UnauthenticatedError):
        gemmd.Client(token="x" * 32).matmul(IDENTITY, IDENTITY)


def test_token_file_is_reloaded(secure, tmp_path):
    token_file = tmp_path / "token"
    token_file.write_text("x" * 32)
    client = gemmd.Client(secure.address, token_file=token_file, **secure.tls)
    with pytest.raises(gemmd.UnauthenticatedError):
        client.put("w", IDENTITY)
    token_file.write_text(secure.admin + "\n")
    assert client.put("w", IDENTITY).shape == IDENTITY.shape


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ca_file": "no-such.pem"}, "no-such.pem"),
        ({"ca_file": __file__}, "not a PEM file"),
        ({"cert_file": "cert.pem"}, "needs both"),
        ({"token": "two\nlines"}, "line break"),
        ({"connections": -1}, "connections is -1"),
    ],
)
def test_invalid_client_option_is_reported(address, options, message):
    with pytest.raises(gemmd.Error, match=message):
        gemmd.Client(address, **options)


@pytest.mark.parametrize("call", ["matmul([1.0], [1.0])", "list()"])
def test_sigint_cancels_blocking_call(suspended_daemon, call):
    script = f"""
import gemmd, os, signal, sys, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
client = gemmd.Client(sys.argv[1])
try:
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    client.{call}
except KeyboardInterrupt:
    print("stopped")
"""
    assert run_python(script, suspended_daemon.address) == "stopped\n"


def test_forked_child_is_rejected_only_after_parent_creates_client(address):
    script = """
import gemmd, os, sys
def run_in_child(make_client):
    if os.fork() == 0:
        try:
            print(make_client().matmul([2.0], [3.0]))
        except gemmd.FailedPreconditionError as error:
            print("spawn" in str(error))
        sys.exit()
    assert os.wait()[1] == 0
run_in_child(lambda: gemmd.Client(sys.argv[1]))
client = gemmd.Client(sys.argv[1])
client.matmul([1.0], [1.0])
run_in_child(lambda: client)
run_in_child(lambda: gemmd.Client(sys.argv[1]))
print(client.matmul([2.0], [4.0]))
"""
    assert run_python(script, address).split() == ["6.0", "True", "True", "8.0"]


def test_forked_async_client_is_rejected_without_affecting_parent(address):
    script = """
import asyncio, gemmd, os, sys
client, loop = gemmd.AsyncClient(sys.argv[1]), asyncio.new_event_loop()
loop.run_until_complete(client.status())
loop.run_until_complete(client.matmul([1.0], [1.0]))
async def run_in_child():
    for call in client.status(), client.matmul([1.0], [1.0]):
        try:
            await call
        except gemmd.FailedPreconditionError as error:
            print("spawn" in str(error), flush=True)
    await client.close()
if os.fork() == 0:
    asyncio.run(run_in_child())
    os._exit(0)
os.wait()
print(loop.run_until_complete(client.matmul([2.0], [4.0])))
"""
    assert run_python(script, address).split() == ["True", "True", "8.0"]


def test_async_close_is_safe_with_concurrent_tasks(address):
    async def main():
        client = gemmd.AsyncClient(address)
        await client.matmul([1.0], [1.0])
        calls = client.close(), client.close(), client.status()
        return await asyncio.gather(*calls, return_exceptions=True)

    first, second, status = asyncio.run(main())
    assert first is second is None
    assert isinstance(status, gemmd.FailedPreconditionError)


def test_garbage_collected_async_client_disconnects(address):
    async def main():
        client = gemmd.AsyncClient(address)
        await client.matmul([1.0], [1.0])
        native = client._native
        del client
        with pytest.raises(gemmd.FailedPreconditionError, match="closed"):
            native.get_status(gemmd._core.Call(None))

    asyncio.run(main())


@pytest.mark.parametrize(
    "order", [", ".join(x) for x in itertools.permutations(["gemmd", "grpc", "torch"])]
)
def test_coexists_with_grpcio_and_torch_in_any_import_order(address, order):
    pytest.importorskip("torch")
    script = f"""
import sys, {order}
check = grpc.insecure_channel(sys.argv[1]).unary_unary("/grpc.health.v1.Health/Check")
x = gemmd.Client(sys.argv[1]).matmul(torch.ones(2), torch.ones(2))
print(check(b"").hex(), x)
"""
    assert run_python(script, address) == "0801 tensor(2.)\n"


def test_interpreter_exits_with_calls_in_daemon_threads(address):
    script = """
import gemmd, sys, threading
client, barrier = gemmd.Client(sys.argv[1]), threading.Barrier(9)
def run_calls():
    client.matmul([1.0], [1.0])
    barrier.wait()
    while True:
        client.matmul([1.0], [1.0])
for _ in range(8):
    threading.Thread(target=run_calls, daemon=True).start()
barrier.wait()
print("done")
"""
    assert run_python(script, address) == "done\n"


def test_import_does_not_import_torch():
    assert run_python("import gemmd, sys; print('torch' in sys.modules)") == "False\n"


def test_concurrent_async_calls_return_their_own_results(address):
    client = gemmd.AsyncClient(address)

    async def run_calls():
        info = await client.put("async", IDENTITY)
        assert await client.list("async") == [info]
        calls = [client.matmul(i * IDENTITY[0], "async") for i in range(2000)]
        calls.append(client.matmul(IDENTITY, "missing"))
        *results, error = await asyncio.gather(*calls, return_exceptions=True)
        assert [d[0] for d in results] == list(range(2000))
        assert isinstance(error, gemmd.NotFoundError)

    asyncio.run(run_calls())
    _, indices = asyncio.run(client.top_k(IDENTITY, "async", k=1))
    assert indices.tolist() == [[0], [1], [2]]
    asyncio.run(client.close())


def test_async_timeout_cancellation_and_close(suspended_daemon):
    async def main():
        async with gemmd.AsyncClient(suspended_daemon.address) as client:
            in_flight_call = asyncio.create_task(client.matmul(IDENTITY, IDENTITY))
            with pytest.raises(gemmd.DeadlineExceededError):
                await client.matmul(IDENTITY, IDENTITY, timeout=0.01)
            for call in client.matmul(IDENTITY, IDENTITY), client.list():
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(call, 0.01)
        with pytest.raises(gemmd.CancelledError):
            await in_flight_call

    asyncio.run(main())


def test_async_methods_match_blocking_signatures():
    for name, method in inspect.getmembers(gemmd.Client, inspect.isfunction):
        if not name.startswith("_"):
            async_method = getattr(gemmd.AsyncClient, name)
            assert inspect.iscoroutinefunction(async_method)
            assert inspect.signature(async_method) == inspect.signature(method)


def test_async_client_uses_credentials_and_fails_after_close(secure):
    async def main():
        client = gemmd.AsyncClient(secure.address, token=secure.compute, **secure.tls)
        assert await client.matmul([2.0], [3.0]) == 6
        with pytest.raises(gemmd.PermissionDeniedError):
            await client.put("refused", IDENTITY, timeout=60)
        await client.close()
        for call in client.matmul(IDENTITY, IDENTITY), client.status():
            with pytest.raises(gemmd.FailedPreconditionError, match="closed"):
                await call

    asyncio.run(main())


def test_close_cancels_all_in_flight_async_calls(suspended_daemon):
    async def main():
        async with gemmd.AsyncClient(suspended_daemon.address) as client:
            calls = [
                asyncio.create_task(client.matmul(IDENTITY, IDENTITY))
                for _ in range(500)
            ]
        return await asyncio.gather(*calls, return_exceptions=True)

    assert {type(x) for x in asyncio.run(main())} == {gemmd.CancelledError}
