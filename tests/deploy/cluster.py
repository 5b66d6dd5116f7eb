"""A Kubernetes control plane on loopback. The tests simulate the kubelet."""

import contextlib
import json
import os
import secrets

from chart import CHART
from processes import find_free_port, run_command, start_process, wait_until

CONTROLLERS = "deployment,replicaset,serviceaccount,persistentvolume-binder"


class Cluster:
    def __init__(self, kubeconfig):
        self.env = os.environ | {
            "KUBECONFIG": str(kubeconfig),
            "KUBECACHEDIR": str(kubeconfig.parent / "cache"),
        }

    def run_kubectl(self, *arguments, stdin=""):
        return run_command("kubectl", *arguments, stdin=stdin, env=self.env)

    def run_helm(self, *arguments, stdin=""):
        return run_command("helm", *arguments, stdin=stdin, env=self.env)

    def get_objects(self, namespace, *resource):
        return json.loads(
            self.run_kubectl("get", "-n", namespace, *resource, "-o", "json")
        )

    def apply_objects(self, objects, *flags):
        object_list = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.run_kubectl("apply", *flags, "-f", "-", stdin=json.dumps(object_list))

    def create_object(self, api_version, kind, name, **fields):
        header = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}
        self.apply_objects([header | fields])

    def set_status(self, status, *resource):
        patch = json.dumps({"status": status})
        self.run_kubectl("patch", *resource, "--subresource=status", "-p", patch)

    def add_restricted_namespace(self, name):
        self.create_object("v1", "Namespace", name)
        modes = ("enforce", "warn")
        labels = (f"pod-security.kubernetes.io/{mode}=restricted" for mode in modes)
        self.run_kubectl("label", "namespace", name, *labels)

    def install_chart(self, namespace, values):
        """Installs or upgrades the release "gemmd", and returns Helm's notes."""
        command = ["upgrade", "--install", "gemmd", CHART, "-n", namespace, "-f", "-"]
        return self.run_helm(*command, stdin=json.dumps(values))


def write_kubeconfig(directory, port, token):
    server = {
        "server": f"https://127.0.0.1:{port}",
        "certificate-authority": str(directory / "apiserver.crt"),
    }
    config = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
    }
    path = directory / "kubeconfig"
    path.touch(0o600)
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "Config"} | config))
    return path


@contextlib.contextmanager
def start_control_plane(directory):
    etcd_url, peer_url = (f"http://127.0.0.1:{find_free_port()}" for _ in range(2))
    port, token, key = find_free_port(), secrets.token_hex(), directory / "accounts.key"
    (directory / "tokens").write_text(f"{token},test,test,system:masters\n")
    run_command("openssl", "genrsa", "-out", key)
    kubeconfig = write_kubeconfig(directory, port, token)
    cluster = Cluster(kubeconfig)

    with contextlib.ExitStack() as stack:

        def start_component(program, *flags):
            log = directory / f"{program}.log"
            stack.enter_context(start_process(program, *flags, log=log, cwd=directory))

        start_component(
            "etcd",
            f"--listen-client-urls={etcd_url}",
            f"--advertise-client-urls={etcd_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
        )
        start_component(
            "kube-apiserver",
            f"--etcd-servers={etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={port}",
            f"--cert-dir={directory}",
            "--token-auth-file=tokens",
            "--authorization-mode=RBAC",
            "--service-account-issuer=test",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--endpoint-reconciler-type=none",
        )
        wait_until(lambda: cluster.run_kubectl("get", "--raw=/readyz"))
        common_flags = (
            f"--kubeconfig={kubeconfig}",
            "--secure-port=0",
            "--leader-elect=false",
        )
        start_component(
            "kube-controller-manager", f"--controllers={CONTROLLERS}", *common_flags
        )
        start_component("kube-scheduler", *common_flags)
        yield cluster
