"""Renders the Helm chart and looks up objects in the result."""

import json

import yaml
from processes import ROOT, run_command

CHART = ROOT / "deploy" / "helm"

SHARED = {"accessMode": "ReadWriteMany"}
MAIN_VALUES = {
    "default": {},
    "cpu": {"device": "cpu"},
    "replicas": {"replicas": 3, "weights": SHARED | {"storageClass": "nfs"}},
    "read-only": {
        "replicas": 2,
        "weights": {
            "accessMode": "ReadOnlyMany",
            "existingClaim": "models",
            "load": ["gpt2/=/data/gpt2"],
        },
    },
    "autoscaling": {"autoscaling": {"enabled": True}, "weights": SHARED},
    "gitops": {
        "tls": {"existingSecret": "cert", "clientCaSecret": "clients"},
        "tokens": {"existingSecret": "tokens"},
        "monitoring": {"enabled": True, "labels": {"release": "prometheus"}},
        "image": {"tag": "1.10", "pullSecrets": [{"name": "registry"}]},
        "service": {"type": "LoadBalancer", "annotations": {"a": "b: c"}},
        "resources": {"limits": {"memory": "20Gi"}},
        "runtimeClassName": "nvidia",
        "nodeSelector": {"pool": "gpu"},
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "podAnnotations": {"note": "{{ text }}"},
        "extraArgs": ["--lanes=2"],
    },
}


def parse_manifests(text):
    return [item for item in yaml.safe_load_all(text) if item]


def render_chart(values, namespace="test"):
    command = ["helm", "template", "gemmd", CHART, "-n", namespace, "-f", "-"]
    return parse_manifests(run_command(*command, stdin=json.dumps(values)))


def find_object(objects, kind, name="gemmd"):
    (match,) = (
        o for o in objects if (o["kind"], o["metadata"]["name"]) == (kind, name)
    )
    return match


def get_pod_spec(objects):
    return find_object(objects, "Deployment")["spec"]["template"]["spec"]
