"""The chart against a real API server, controller manager and scheduler."""

import re

import pytest
from chart import (
    MAIN_VALUES,
    SHARED,
    find_object,
    get_pod_spec,
    parse_manifests,
    render_chart,
)
from cluster import start_control_plane
from pod import Pod
from processes import run_command, wait_until

STRICT_DRY_RUN_FLAGS = (
    "--server-side",
    "--dry-run=server",
    "--validate=strict",
    "--warnings-as-errors",
)


def register_operator_crd(cluster, kind):
    """Registers a schemaless stub of a Prometheus Operator CRD."""
    plural, group = f"{kind.lower()}s", "monitoring.coreos.com"
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
    }
    api = "apiextensions.k8s.io/v1"
    cluster.create_object(
        api, "CustomResourceDefinition", f"{plural}.{group}", spec=spec
    )
    wait_until(lambda: cluster.run_kubectl("get", plural, "-o", "json"))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with start_control_plane(tmp_path_factory.mktemp("cluster")) as cluster:
        register_operator_crd(cluster, "ServiceMonitor")
        register_operator_crd(cluster, "PrometheusRule")
        yield cluster


@pytest.fixture
def namespace(cluster, tmp_path):
    name = tmp_path.name.replace("_", "-")
    cluster.add_restricted_namespace(name)
    return name


@pytest.mark.parametrize("values", MAIN_VALUES.values(), ids=MAIN_VALUES)
def test_api_server_accepts_restricted_pods(cluster, namespace, values):
    cluster.apply_objects(render_chart(values, namespace), *STRICT_DRY_RUN_FLAGS)


def test_api_server_rejects_privileged_and_unknown_fields(cluster, namespace):
    for field, expected_message in (
        ("hostPID", "PodSecurity"),
        ("misspelt", "misspelt"),
    ):
        objects = render_chart({}, namespace)
        get_pod_spec(objects)[field] = True
        with pytest.raises(RuntimeError, match=expected_message):
            cluster.apply_objects(objects, *STRICT_DRY_RUN_FLAGS)


def test_upgrade_keeps_secrets_and_uninstall_keeps_claim(cluster, namespace):
    def read_secrets():
        response = cluster.get_objects(
            namespace, "secrets", "gemmd-tls", "gemmd-tokens"
        )
        return [secret["data"] for secret in response["items"]]

    cluster.install_chart(namespace, {})
    original_secrets = read_secrets()
    claim = cluster.get_objects(namespace, "pvc", "gemmd-weights")["metadata"]["uid"]

    cluster.install_chart(namespace, {"image": {"tag": "next"}})
    assert read_secrets() == original_secrets

    cluster.run_helm("uninstall", "gemmd", "-n", namespace)
    cluster.install_chart(namespace, {})
    metadata = cluster.get_objects(namespace, "pvc", "gemmd-weights")["metadata"]
    assert (metadata["uid"], metadata.get("deletionTimestamp")) == (claim, None)


def test_access_mode_must_match_existing_claim(cluster, namespace):
    cluster.apply_objects(
        [
            find_object(
                render_chart({}, namespace), "PersistentVolumeClaim", "gemmd-weights"
            )
        ]
    )
    weights = SHARED | {"existingClaim": "gemmd-weights"}
    with pytest.raises(RuntimeError, match="has \\[ReadWriteOnce\\]"):
        cluster.install_chart(namespace, {"replicas": 2, "weights": weights})


def add_gpu_node(cluster, gpu_count):
    cluster.create_object("v1", "Node", "gpu")
    capacity = {
        "cpu": "64",
        "memory": "512Gi",
        "pods": "99",
        "nvidia.com/gpu": str(gpu_count),
    }
    cluster.set_status({"capacity": capacity, "allocatable": capacity}, "node/gpu")
    taints = "node.kubernetes.io/not-ready-", "nvidia.com/gpu=present:NoSchedule"
    cluster.run_kubectl("taint", "node", "gpu", *taints)
    volume = {"accessModes": ["ReadWriteMany"], "capacity": {"storage": "1Ti"}}
    cluster.create_object(
        "v1",
        "PersistentVolume",
        "shared",
        spec=volume | {"hostPath": {"path": "/none"}},
    )


def simulate_kubelet(cluster, namespace):
    """Starts scheduled pods, removes deleted ones, and returns (image, phase) pairs."""
    states = []
    for pod in cluster.get_objects(namespace, "pods")["items"]:
        pod_reference = "-n", namespace, f"pod/{pod['metadata']['name']}"
        if "deletionTimestamp" in pod["metadata"]:
            cluster.run_kubectl("delete", *pod_reference, "--force")
        elif "nodeName" in pod["spec"] and pod["status"]["phase"] == "Pending":
            ready = [{"type": "Ready", "status": "True"}]
            cluster.set_status(
                {"phase": "Running", "conditions": ready}, *pod_reference
            )
        states.append((pod["spec"]["containers"][0]["image"], pod["status"]["phase"]))
    return states


def test_rollout_completes_without_unallocated_gpu(cluster, namespace):
    add_gpu_node(cluster, gpu_count=2)
    for tag in ("old", "new"):
        cluster.install_chart(
            namespace, {"replicas": 2, "weights": SHARED, "image": {"tag": tag}}
        )
        expected = [(f"gemmd:{tag}", "Running")] * 2
        wait_until(
            lambda expected=expected: simulate_kubelet(cluster, namespace) == expected
        )
    status = cluster.run_kubectl(
        "rollout", "status", "-n", namespace, "deploy/gemmd", "--timeout=30s"
    )
    assert "successfully rolled out" in status


def test_install_notes_commands_succeed(cluster, namespace, tmp_path):
    notes = cluster.install_chart(namespace, {"device": "cpu"})
    objects = parse_manifests(
        cluster.run_helm("get", "manifest", "gemmd", "-n", namespace)
    )
    # rollout and port-forward need a kubelet, so the daemon's port is used directly.
    lines = re.findall(r"(?m)^  (?!.*(?:rollout|port-forward))(.*)$", notes)
    (tmp_path / "user").mkdir()
    with Pod(objects, tmp_path).start_daemon() as pod:
        script = "\n".join(lines).replace(":50051", f":{pod.ports['grpc']}")
        output = run_command(
            "bash", "-e", stdin=script, env=cluster.env, cwd=tmp_path / "user"
        )
    assert "calls/s" in output
