"""Fixtures that start the gemmd binary on the PATH."""

import contextlib
import itertools
import os
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import gemmd
import pytest

PREFIX_COUNTER = itertools.count()


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parents[3]


@pytest.fixture(scope="session")
def start_daemon(tmp_path_factory):
    @contextlib.contextmanager
    def run_daemon(*flags, memory="512MiB"):
        command = [
            "gemmd",
            "--listen=127.0.0.1:0",
            "--metrics-listen=127.0.0.1:0",
            f"--device={os.environ.get('GEMMD_TEST_DEVICE', 'cpu')}",
            f"--weights-dir={tmp_path_factory.mktemp('weights')}",
            f"--memory-bytes={memory}",
            "--weight-cache-bytes=512MiB",
            *flags,
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                address = re.search(r"grpc=(\S+)", process.stdout.readline())[1]
                yield SimpleNamespace(address=address, process=process)
            finally:
                process.kill()

    return run_daemon


@pytest.fixture(scope="session")
def address(start_daemon):
    with start_daemon() as daemon:
        yield daemon.address


@pytest.fixture(scope="session")
def client(address):
    with gemmd.Client(address) as client:
        yield client


@pytest.fixture(scope="session")
def secure(start_daemon, tmp_path_factory):
    """A daemon with mutual TLS and tokens. One certificate is CA, server and client."""
    directory = tmp_path_factory.mktemp("secrets")
    cert, key, tokens = (
        directory / "cert.pem",
        directory / "key.pem",
        directory / "tokens",
    )
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "
        "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*request.split(), "-out", cert, "-keyout", key], check=True)
    admin, compute = "a" * 32, "c" * 32
    tokens.write_text(f"ops admin {admin}\napp compute {compute}\n")
    with start_daemon(
        f"--tls-cert={cert}",
        f"--tls-key={key}",
        f"--tls-client-ca={cert}",
        f"--token-file={tokens}",
    ) as daemon:
        tls = {"ca_file": cert, "cert_file": cert, "key_file": key}
        yield SimpleNamespace(
            address=daemon.address, tls=tls, admin=admin, compute=compute
        )


@pytest.fixture(scope="session")
def admin_client(secure):
    with gemmd.Client(secure.address, token=secure.admin, **secure.tls) as client:
        yield client


@pytest.fixture(scope="session")
def compute_client(secure):
    """Its role cannot get weights, so a test fails if it downloads one."""
    with gemmd.Client(secure.address, token=secure.compute, **secure.tls) as client:
        yield client


@pytest.fixture
def prefix():
    """A weight name prefix that no other test uses."""
    return f"test{next(PREFIX_COUNTER)}/"
