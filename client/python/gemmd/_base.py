"""Connection options, common to Client and AsyncClient."""

from __future__ import annotations

import os
from typing import TypeAlias

from gemmd import _core

_Path: TypeAlias = str | os.PathLike[str] | None


class BaseClient:
    """Owns the native client, which connects on the first call."""

    def __init__(
        self,
        server: str | None = None,
        *,
        tls: bool | None = None,
        ca_file: _Path = None,
        cert_file: _Path = None,
        key_file: _Path = None,
        token: str | None = None,
        token_file: _Path = None,
        timeout: float = 300.0,
        connections: int = 0,
    ) -> None:
        """Options that are None are read from GEMMD_SERVER, GEMMD_TLS and so on.

        Args:
            server: HOST:PORT, or any gRPC target. The default is 127.0.0.1:50051.
            tls: Enables TLS with the system's CA certificates. ca_file, cert_file
                and key_file each imply it.
            ca_file: PEM file of the trusted CA certificates.
            cert_file: Client certificate for mutual TLS.
            key_file: Private key of cert_file.
            token: A bearer token.
            token_file: File that contains the token; reloaded when it changes.
            timeout: Default timeout of a call in seconds, including retries.
            connections: Maximum connection count per address. 0 selects the default.
        """
        string_options = {
            "server": server,
            "ca_file": ca_file,
            "cert_file": cert_file,
            "key_file": key_file,
            "token": token,
            "token_file": token_file,
        }
        self._native = _core.Client(
            {
                name: None if value is None else os.fspath(value)
                for name, value in string_options.items()
            },
            tls,
            timeout,
            connections,
        )
