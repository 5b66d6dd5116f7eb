"""Builds the Dockerfile with buildah, on base images created by mmdebstrap."""

import contextlib
import json
import os
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from processes import (
    ROOT,
    find_free_port,
    run_command,
    send_http_get,
    start_process,
    wait_until,
)

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0, reason="building an image requires root"
)

APT_SOURCES = [
    *Path("/etc/apt").glob("sources.list"),
    *Path("/etc/apt/sources.list.d").glob("*"),
]
CA_BUNDLE_PATH = "/etc/ssl/certs/ca-certificates.crt"

# With its tests enabled, the image's build is also the check that every source
# file compiles with the oldest supported toolchain. No test here uses a GPU, so
# nvcc checks the device code without generating it.
OLDEST_TOOLCHAIN_BUILD_ARGUMENTS = {
    "CONDA_PACKAGES": "gxx=13 libcublas-dev",
    "CMAKE_FLAGS": "-DGEMMD_BENCHMARKS=ON -DCMAKE_COMPILE_WARNING_AS_ERROR=ON "
    "-DCMAKE_CUDA_FLAGS=-fdevice-syntax-only",
}


class Buildah:
    def __init__(self, directory):
        self.directory = directory
        self.command = ["buildah", "--storage-driver=vfs"]
        self.command += [
            f"--root={directory / 'root'}",
            f"--runroot={directory / 'run'}",
        ]

    def __call__(self, *arguments):
        return run_command(*self.command, *arguments).strip()

    def create_base_image(self, name, *flags, files=()):
        archive = self.directory / f"{name}.tar"
        suite = run_command("bash", "-c", ". /etc/os-release; printf $VERSION_CODENAME")
        run_command("mmdebstrap", *flags, suite, archive, *APT_SOURCES)
        container = self("from", "scratch")
        self("add", container, archive, "/")
        for source, destination in files:
            self("copy", container, source, destination)
        self("config", f"--env=MAMBA_SSL_VERIFY={CA_BUNDLE_PATH}", container)
        self("commit", "--rm", container, name)


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    """Builds the image "gemmd", which runs the C++ tests with its libraries."""
    buildah = Buildah(tmp_path_factory.mktemp("image"))
    files = [
        (os.path.realpath(shutil.which("micromamba")), "/usr/bin/micromamba"),
        (CA_BUNDLE_PATH, CA_BUNDLE_PATH),
    ]
    buildah.create_base_image("builder", "--variant=essential", files=files)
    buildah.create_base_image("runtime", "--variant=extract", "--include=libc6")
    build_arguments = {
        "BUILD_IMAGE": "localhost/builder",
        "RUNTIME_IMAGE": "localhost/runtime",
        "CUDA": os.environ.get("GEMMD_IMAGE_CUDA", "ON"),
        "TESTS": os.environ.get("GEMMD_IMAGE_TESTS", "ON"),
    }
    if build_arguments["TESTS"] == "ON":
        build_arguments |= OLDEST_TOOLCHAIN_BUILD_ARGUMENTS
    flags = [f"--build-arg={name}={value}" for name, value in build_arguments.items()]
    buildah("bud", "--isolation=chroot", "--pull=never", "--tag=gemmd", *flags, ROOT)
    yield buildah
    shutil.rmtree(buildah.directory)


def test_image_is_under_250_mb_and_contains_two_programs(buildah):
    image_root = Path(buildah("mount", buildah("from", "gemmd")))
    megabytes = int(
        run_command("du", "-s", "--block-size=MB", image_root).partition("MB")[0]
    )
    print(f"Image size: {megabytes} MB")
    assert megabytes < 250
    assert sorted(os.listdir(image_root / "opt/gemmd/bin")) == ["gemmctl", "gemmd"]


class Container:
    """Runs a program as a container runtime does: as PID 1, on a root file system
    that is read-only except for /data."""

    LAUNCH_SCRIPT = """
        mkdir -p "$0/dev" "$0/proc" && mount --bind "$0" "$0" &&
        mount --bind "$0/data" "$0/data" && mount --rbind /dev "$0/dev" &&
        mount -o remount,bind,ro "$0" &&
        exec unshare --pid --fork --mount-proc --root="$0" -S 65532 -G 65532 "$@"
    """

    def __init__(self, buildah):
        self.config = json.loads(buildah("inspect", "gemmd"))["OCIv1"]["config"]
        self.root = Path(buildah("mount", buildah("from", "gemmd")))
        self.env = dict(line.split("=", 1) for line in self.config["Env"])
        self.env["PATH"] += os.pathsep + os.environ["PATH"]  # For LAUNCH_SCRIPT.
        self.launcher = [
            "unshare",
            "--mount",
            "sh",
            "-c",
            self.LAUNCH_SCRIPT,
            self.root,
        ]
        self.grpc_port, self.metrics_port = find_free_port(), find_free_port()
        self.gemmctl = [
            *self.launcher,
            "gemmctl",
            f"--server=127.0.0.1:{self.grpc_port}",
        ]

    @contextlib.contextmanager
    def run_daemon(self, *flags, log):
        command = [*self.launcher, *self.config["Entrypoint"], "--device=cpu", *flags]
        command += [f"--listen=127.0.0.1:{self.grpc_port}"]
        command += [f"--metrics-listen=127.0.0.1:{self.metrics_port}"]
        with start_process(*command, log=log, env=self.env) as parent:
            wait_until(
                lambda: (
                    parent.poll()
                    or send_http_get(self.metrics_port, "/readyz")[0] == 200
                )
            )
            assert parent.poll() is None, log.read_text()
            yield parent


def test_image_serves_matmul_as_non_root_with_read_only_root(buildah, tmp_path):
    container = Container(buildah)
    assert container.config["User"] == "65532:65532"
    a = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.save(container.root / "a.npy", a)
    with container.run_daemon(log=tmp_path / "log"):
        run_command(
            *container.gemmctl, "weights", "put", "w", "/a.npy", env=container.env
        )
        matmul_arguments = "matmul", "/a.npy", "@w", "--trans-b", "-o", "/data/d.npy"
        run_command(*container.gemmctl, *matmul_arguments, env=container.env)
    np.testing.assert_array_equal(np.load(container.root / "data/d.npy"), a @ a.T)


def test_daemon_as_pid_1_drains_under_load_and_exits_on_sigterm(buildah, tmp_path):
    container, log = Container(buildah), tmp_path / "bench.log"
    bench_arguments = "bench", "--send-b", "-n", "64", "-k", "64", "--seconds", "1"
    with (
        container.run_daemon("--drain-delay=3", log=tmp_path / "log") as parent,
        start_process(
            *container.gemmctl, *bench_arguments, log=log, env=container.env
        ) as bench,
    ):
        daemon_pid = int(
            Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text()
        )
        assert re.search(
            r"NSpid:.*\t1\n", Path(f"/proc/{daemon_pid}/status").read_text()
        )
        success_count_pattern = r'calls_total{code="OK"} [1-9]\d'
        wait_until(
            lambda: re.search(
                success_count_pattern,
                send_http_get(container.metrics_port, "/metrics")[1],
            )
        )
        os.kill(daemon_pid, signal.SIGTERM)
        wait_until(lambda: send_http_get(container.metrics_port, "/readyz")[0] == 503)
        assert bench.wait(60) == 0, log.read_text()
        assert parent.wait(60) == 0
