"""Tests the chart's rendered objects and its validation of values."""

import base64

import pytest
from chart import CHART, MAIN_VALUES, find_object, get_pod_spec, render_chart
from processes import run_command


def test_chart_passes_helm_lint():
    assert "0 chart(s) failed" in run_command("helm", "lint", "--strict", CHART)


def test_gpu_is_requested_unless_device_is_cpu():
    (gpu,) = get_pod_spec(render_chart({}))["containers"]
    (cpu,) = get_pod_spec(render_chart({"device": "cpu"}))["containers"]
    assert "--device=cuda:0" in gpu["args"]
    assert gpu["resources"]["limits"] == {"memory": "6144Mi", "nvidia.com/gpu": 1}
    assert {"--device=cpu", "--weight-cache-bytes=2048MiB"} <= set(cpu["args"])
    assert cpu["resources"]["limits"] == {"memory": "8192Mi"}


@pytest.mark.parametrize(
    ("values", "expected_flags", "expected_limit"),
    [
        ({}, [], "6144Mi"),
        ({"callMemoryMiB": 512}, ["--memory-bytes=512MiB"], "3072Mi"),
        ({"device": "cpu"}, ["--memory-bytes=2048MiB"], "8192Mi"),
    ],
)
def test_staging_size_is_left_to_daemon_on_gpu_unless_set(
    values, expected_flags, expected_limit
):
    (container,) = get_pod_spec(render_chart(values))["containers"]
    flags = [arg for arg in container["args"] if arg.startswith("--memory-bytes")]
    assert flags == expected_flags
    assert container["resources"]["limits"]["memory"] == expected_limit


def test_explicit_memory_limit_keeps_gpu_limit():
    (container,) = get_pod_spec(render_chart(MAIN_VALUES["gitops"]))["containers"]
    assert container["resources"]["limits"] == {"memory": "20Gi", "nvidia.com/gpu": 1}


def test_grace_period_exceeds_drain_time():
    spec = get_pod_spec(
        render_chart({"drainDelaySeconds": 100, "drainTimeoutSeconds": 200})
    )
    assert spec["terminationGracePeriodSeconds"] > 300


def test_autoscaling_omits_replica_count():
    objects = render_chart(MAIN_VALUES["autoscaling"])
    assert "replicas" not in find_object(objects, "Deployment")["spec"]
    assert find_object(objects, "HorizontalPodAutoscaler")["spec"]["maxReplicas"] == 4


def test_existing_secrets_make_output_deterministic():
    assert render_chart(MAIN_VALUES["gitops"]) == render_chart(MAIN_VALUES["gitops"])


def test_certificate_is_valid_for_both_services():
    secret = find_object(
        render_chart({"tls": {"extraDnsNames": ["a.example"]}}), "Secret", "gemmd-tls"
    )
    pem = base64.b64decode(secret["data"]["tls.crt"]).decode()
    for host in ("gemmd", "gemmd-headless.test.svc.cluster.local", "a.example"):
        output = run_command("openssl", "x509", "-noout", "-checkhost", host, stdin=pem)
        assert "does match" in output


def test_empty_client_list_denies_grpc_ingress():
    policy = find_object(
        render_chart({"networkPolicy": {"clients": []}}), "NetworkPolicy"
    )
    assert [rule["ports"] for rule in policy["spec"]["ingress"]] == [
        [{"port": "metrics"}]
    ]


def test_service_monitor_selects_only_metrics_service():
    objects = render_chart(MAIN_VALUES["gitops"])
    monitor = find_object(objects, "ServiceMonitor")
    selector = monitor["spec"]["selector"]["matchLabels"].items()
    (service,) = (
        item
        for item in objects
        if item["kind"] == "Service" and selector <= item["metadata"]["labels"].items()
    )
    ports = [port["name"] for port in service["spec"]["ports"]]
    assert monitor["spec"]["endpoints"][0]["port"] in ports
    assert monitor["metadata"]["labels"]["release"] == "prometheus"


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        ({"replicas": 2}, "would hold different weights"),
        ({"autoscaling": {"enabled": True}}, "would hold different weights"),
        ({"replicas": 2, "weights": {"existingClaim": "x"}}, "cannot share"),
        ({"weights": {"accessMode": "ReadOnlyMany"}}, "would stay empty"),
        ({"extraArgs": ["--weights-dir=/tmp"]}, "must not set --weights-dir"),
        ({"extraArgs": ["--memory-bytes", "8GiB"]}, "must not set --memory-bytes"),
        ({"callMemoryMiB": 1}, "callMemoryMiB"),
        ({"device": "auto"}, "device"),
        ({"replicaCount": 2}, "replicaCount"),
    ],
)
def test_invalid_values_fail_with_cause(values, expected_message):
    with pytest.raises(RuntimeError, match=f"(?s)Error: .*{expected_message}"):
        render_chart(values)
