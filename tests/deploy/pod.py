"""Runs the daemon with the arguments, volumes and probes of the chart's pod."""

import base64
import contextlib
import os

from chart import find_object, get_pod_spec
from processes import (
    find_free_port,
    run_command,
    send_http_get,
    start_process,
    wait_until,
)


class Pod:
    """Maps volumes to directories under `root`, and ports to free loopback ports."""

    def __init__(self, objects, root):
        self.objects, self.root, self.process = objects, root, None
        self.spec = get_pod_spec(objects)
        (self.container,) = self.spec["containers"]
        self.ports = {
            port["name"]: find_free_port() for port in self.container["ports"]
        }
        self.args = self.container["args"]
        for port in self.container["ports"]:
            local_address = f"127.0.0.1:{self.ports[port['name']]}"
            self._replace_in_args(f"0.0.0.0:{port['containerPort']}", local_address)
        volumes = {volume["name"]: volume for volume in self.spec["volumes"]}
        for mount in self.container["volumeMounts"]:
            self._mount_volume(volumes[mount["name"]], mount["mountPath"])
        (root / "ca.crt").write_bytes(self.read_secret("gemmd-tls")["ca.crt"])

    def _replace_in_args(self, old, new):
        self.args = [arg.replace(f"={old}", f"={new}") for arg in self.args]

    def _mount_volume(self, volume, path):
        directory = self.root / volume["name"]
        directory.mkdir(exist_ok=True)
        self._replace_in_args(f"{path}/", f"{directory}/")
        if "secret" in volume:
            for name, data in self.read_secret(volume["secret"]["secretName"]).items():
                (directory / name).write_bytes(data)
                (directory / name).chmod(volume["secret"]["defaultMode"])

    def read_secret(self, name):
        data = find_object(self.objects, "Secret", name)["data"]
        return {key: base64.b64decode(value) for key, value in data.items()}

    def run_probe(self, name):
        request = self.container[name]["httpGet"]
        return send_http_get(self.ports[request["port"]], request["path"])[0] == 200

    @contextlib.contextmanager
    def start_daemon(self):
        env = {item["name"]: item["value"] for item in self.container.get("env", [])}
        env["PATH"] = os.environ["PATH"]
        log = self.root / "gemmd.log"
        with start_process("gemmd", *self.args, log=log, env=env) as self.process:
            wait_until(lambda: self.process.poll() or self.run_probe("startupProbe"))
            assert self.process.poll() is None, log.read_text()
            yield self

    def make_client_command(self, token):
        """Returns a gemmctl command prefix that authenticates with `token`."""
        token_file = self.root / f"{token}.token"
        token_file.write_bytes(self.read_secret("gemmd-tokens").get(token, b"x" * 40))
        return [
            "gemmctl",
            f"--server=127.0.0.1:{self.ports['grpc']}",
            f"--ca-file={self.root / 'ca.crt'}",
            f"--token-file={token_file}",
        ]

    def run_gemmctl(self, token, *arguments):
        return run_command(*self.make_client_command(token), *arguments, cwd=self.root)

    def scrape_metrics(self):
        return send_http_get(self.ports["metrics"], "/metrics")[1]
