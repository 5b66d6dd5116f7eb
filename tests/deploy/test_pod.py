"""Tests the daemon with the rendered pod's arguments and volumes."""

import re
import signal

import numpy as np
import pytest
from chart import render_chart
from pod import Pod
from processes import start_process, wait_until

A = np.arange(12, dtype=np.float32).reshape(3, 4)
W = np.arange(20, dtype=np.float32).reshape(4, 5)


def create_cpu_pod(root, **values):
    np.save(root / "a.npy", A)
    np.save(root / "w.npy", W)
    return Pod(render_chart({"device": "cpu", "drainDelaySeconds": 3} | values), root)


def run_matmul(pod, token, weight):
    pod.run_gemmctl(token, "matmul", "a.npy", f"@{weight}", "-o", "d.npy")
    return np.load(pod.root / "d.npy")


def test_probes_succeed_and_token_roles_are_enforced(tmp_path):
    with create_cpu_pod(tmp_path).start_daemon() as pod:
        assert pod.run_probe("readinessProbe")
        assert pod.run_probe("livenessProbe")
        pod.run_gemmctl("admin", "weights", "put", "w", "w.npy")
        np.testing.assert_array_equal(run_matmul(pod, "compute", "w"), A @ W)
        with pytest.raises(RuntimeError, match="PERMISSION_DENIED"):
            pod.run_gemmctl("compute", "weights", "delete", "w")
        with pytest.raises(RuntimeError, match="UNAUTHENTICATED"):
            run_matmul(pod, "unknown", "w")


def test_replacement_pod_serves_stored_weights_and_checkpoints(tmp_path):
    with create_cpu_pod(tmp_path).start_daemon() as pod:
        pod.run_gemmctl("admin", "weights", "put", "w", "w.npy")
        pod.run_gemmctl("admin", "weights", "get", "w", "-o", "weights/w.safetensors")
    for secret in tmp_path.glob("t*/*"):
        secret.unlink()

    with create_cpu_pod(
        tmp_path, weights={"load": ["old/=/data/w.safetensors"]}
    ).start_daemon() as pod:
        (loaded,) = re.findall(r"old/\S+", pod.run_gemmctl("admin", "weights", "list"))
        for weight in ("w", loaded):
            np.testing.assert_array_equal(run_matmul(pod, "compute", weight), A @ W)


def test_drain_under_load_completes_within_grace_period(tmp_path):
    with create_cpu_pod(tmp_path).start_daemon() as pod:
        bench_args = "bench", "--send-b", "-n", "256", "-k", "256", "--seconds", "2"
        log = tmp_path / "bench.log"
        with start_process(
            *pod.make_client_command("compute"), *bench_args, log=log
        ) as bench:
            wait_until(
                lambda: re.search(
                    r'calls_total{code="OK"} [1-9]\d', pod.scrape_metrics()
                )
            )
            pod.process.send_signal(signal.SIGTERM)
            wait_until(lambda: not pod.run_probe("readinessProbe"))
            assert pod.run_probe("livenessProbe")
            assert bench.wait(60) == 0, log.read_text()
        assert pod.process.wait(pod.spec["terminationGracePeriodSeconds"]) == 0
