"""Client for gemmd, a daemon that multiplies matrices on a shared GPU.

with gemmd.Client("127.0.0.1:50051") as client:
    client.put("proj", w)
    y = client.matmul(x, "proj", trans_b=True)
"""

import importlib

from gemmd._arrays import convert
from gemmd._async_client import AsyncClient
from gemmd._client import Client
from gemmd._core import VERSION as __version__
from gemmd._errors import (
    AlreadyExistsError,
    CancelledError,
    DataLossError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
)
from gemmd._types import (
    DaemonStatus,
    MatmulOptions,
    MemoryUse,
    Result,
    WeightInfo,
    WeightRef,
)

__all__ = [
    "AlreadyExistsError",
    "AsyncClient",
    "CancelledError",
    "Client",
    "DaemonStatus",
    "DataLossError",
    "DeadlineExceededError",
    "Error",
    "FailedPreconditionError",
    "InvalidArgumentError",
    "MatmulOptions",
    "MemoryUse",
    "NotFoundError",
    "PermissionDeniedError",
    "ResourceExhaustedError",
    "Result",
    "UnauthenticatedError",
    "UnavailableError",
    "WeightInfo",
    "WeightRef",
    "__version__",
    "convert",
]


def __getattr__(name: str) -> object:
    """Imports gemmd.torch on first access, so that PyTorch is optional."""
    if name == "torch":
        return importlib.import_module("gemmd.torch")
    raise AttributeError(f"module 'gemmd' has no attribute {name!r}")
