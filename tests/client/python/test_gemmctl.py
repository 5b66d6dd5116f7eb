"""Tests of gemmctl on files written by NumPy and safetensors."""

import resource
import signal
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file

A = np.arange(6, dtype=np.float32).reshape(2, 3)
W = np.arange(12, dtype=np.float32).reshape(4, 3)


@pytest.fixture
def gemmctl(address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", np.asfortranarray(A).astype(">f4"))
    np.save("w.npy", W)

    def run_gemmctl(arguments, status=0, **options):
        command = ["gemmctl", "--server", address, *arguments.split()]
        completed = subprocess.run(command, capture_output=True, text=True, **options)
        assert completed.returncode == status, completed.stderr
        return completed.stderr if status else completed.stdout

    return run_gemmctl


def test_matmul_reads_files_and_applies_epilogue(gemmctl):
    np.save("c.npy", np.ones((2, 4), np.float32))
    epilogue = "--alpha -1 -c c.npy --beta 20 --activation relu"
    gemmctl(f"matmul a.npy w.npy --trans-b --split-k 2 {epilogue} -o d.npy")
    assert_array_equal(np.load("d.npy"), np.maximum(20 - A @ W.T, 0), strict=True)


def test_weight_put_top_k_get_and_delete(gemmctl):
    put_output = gemmctl("weights put ctl w.npy --dtype f16")
    assert put_output.startswith("ctl\tf16[4, 3]\t")
    assert gemmctl("weights list --prefix ctl") == put_output
    gemmctl("matmul a.npy @ctl --trans-b --round-a --top-k 2 -o d.npy --indices i.npy")
    assert np.load("i.npy").tolist() == [[3, 2], [3, 2]]
    gemmctl("weights get ctl -o w.safetensors")
    assert_array_equal(load_file("w.safetensors")["ctl"], W.astype("f2"), strict=True)
    gemmctl("weights delete ctl")
    assert "NOT_FOUND" in gemmctl("weights get ctl -o w.npy", status=1)
    assert_array_equal(np.load("w.npy"), W)


def test_checkpoint_replaces_versions_only_with_overwrite_flag(gemmctl, client):
    save_file({"w": W, "steps": np.arange(3)}, "old.safetensors")
    save_file({"w": 2 * W}, "new.safetensors")
    for _ in range(2):
        assert "skipped 1" in gemmctl("weights put --prefix m/ old.safetensors")
    assert "--overwrite" in gemmctl("weights put --prefix m/ new.safetensors", status=1)
    assert_array_equal(client.get("m/w"), W)
    gemmctl("weights put --prefix m/ new.safetensors --overwrite")
    assert_array_equal(client.get("m/w"), 2 * W)


def test_checkpoint_without_loadable_tensor_fails_and_escapes_names(gemmctl):
    save_file({"\x1b[2J": np.arange(3)}, "ids.safetensors")
    errors = gemmctl("weights put --prefix ids/ ids.safetensors", status=1)
    assert "skipped \\x1b[2J: its type is I64" in errors
    assert "no vector or matrix" in errors


def test_named_put_rejects_file_of_quantized_checkpoint(gemmctl, client, tmp_path):
    save_file({"layer.weight": W.astype(np.int8)}, "shard.safetensors")
    (tmp_path / "config.json").write_text('{"quantization_config": {"bits": 8}}')
    errors = gemmctl("weights put quantized shard.safetensors --dtype bf16", status=1)
    assert "quantization_config" in errors
    assert client.list("quantized") == []


def test_dtype_is_rejected_if_it_would_drop_a_scale_operand(gemmctl, client):
    save_file({"w": W.astype(np.int8), "w_scale": W[:, 0].copy()}, "scaled.safetensors")
    command = "weights put --prefix scaled/ scaled.safetensors"
    assert '"w_scale"' in gemmctl(f"{command} --dtype bf16", status=1)
    assert client.list("scaled/") == []
    gemmctl(command)
    assert len(client.list("scaled/")) == 2


def test_value_outside_dtype_range_is_rejected(gemmctl, client):
    np.save("big.npy", W * 10_000)
    save_file({"w": W * 10_000}, "big.safetensors")
    for arguments, source in [
        ("weights put big big.npy", "big.npy"),
        ("weights put --prefix big/ big.safetensors", '"w" of big.safetensors'),
        ("matmul a.npy big.npy --trans-b -o d.npy", "big.npy"),
    ]:
        message = f"{source}: the value 70000 at [2, 1] is outside the range of f16"
        assert message in gemmctl(f"{arguments} --dtype f16", status=1)
    assert client.list("big") == []


def test_output_replaces_input_file_atomically(gemmctl, tmp_path):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (130, 130))

    arguments = "matmul a.npy w.npy --trans-b -o w.npy"
    assert "cannot write" in gemmctl(arguments, status=1, preexec_fn=limit_file_size)
    assert_array_equal(np.load("w.npy"), W)
    gemmctl(arguments)
    assert_array_equal(np.load("w.npy"), A @ W.T)
    assert list(tmp_path.glob("*.part")) == []


def test_status_prints_device(gemmctl, client):
    assert f"device: {client.status().device}" in gemmctl("status")


def test_bench_prints_report_and_deletes_its_weight(gemmctl, client):
    report = gemmctl("bench -n 64 -k 64 --callers 8 --seconds 0.05")
    assert "calls/s" in report
    assert "p99: " in report
    assert client.list("gemmctl-bench") == []


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("matmul a.npy w.npy -o d.npy", 1, "k = 3"),
        ("matmul a.npy missing.npy -o d.npy", 1, "missing.npy"),
        ("matmul a.npy w.npy --pin 1 -o d.npy", 1, "--pin needs a weight"),
        ("matmul a.npy w.npy --top-k 1 -o d.npy", 2, "--indices"),
        ("matmul a.npy w.npy --activation tanh -o d.npy", 2, "gelu_tanh"),
        ("matmul a.npy w.npy --top-k 1 -o d.npy --indices d.npy", 1, "two files"),
        ("matmul a.npy w.npy --top-k 1 -o d.npy --indices ./d.npy", 1, "two files"),
        ("matmul a.npy w.npy -o d.csv", 2, ".npy or .safetensors"),
        ("weights get w -o missing/w.npy", 2, "directory of missing/w.npy"),
        ("weights put w.npy", 1, "NAME FILE"),
        ("bench --callers 0", 2, "--callers"),
    ],
)
def test_invalid_arguments_produce_specific_error(gemmctl, arguments, status, message):
    assert message in gemmctl(arguments, status)
