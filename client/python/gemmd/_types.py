"""Parameter and result types of the client methods."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

import numpy as np

from gemmd._arrays import Array, DType


@dataclass(frozen=True)
class WeightRef:
    """Names a weight, and pins it unless `version` is empty."""

    name: str
    version: str = ""


@dataclass(frozen=True, kw_only=True)
class WeightInfo(WeightRef):
    """Describes one version of a weight. As an operand, it pins that version."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]


Operand: TypeAlias = Array | str | WeightRef
"""An inline array, or a reference to a weight."""


class MatmulOptions(TypedDict, total=False):
    """The keywords of D = activation(alpha * op(A) * op(B) + beta * C + bias)."""

    trans_a: bool
    """A is [..., k, m]."""
    trans_b: bool
    """B is [..., n, k], as in torch.nn.Linear."""
    alpha: float
    beta: float | None
    """Required with `c`."""
    c: Array | None
    bias: Operand | None
    """One value for each column."""
    activation: Literal["none", "relu", "gelu", "gelu_tanh", "silu"] | None
    scale_a: Operand | None
    """For fp8 and int8: one factor, or one for each row of D."""
    scale_b: Operand | None
    """For fp8 and int8: one factor, or one for each column of D."""
    out_dtype: DType | None
    precision: Literal["full", "tf32"]
    split_k: int
    """The split-K partition count, which affects the rounding of D."""
    round_a: bool
    """Allows the daemon to round an f32 A to the narrower type of B."""
    out: Array | None
    """Receives D, and is returned. Its dtype is the default `out_dtype`."""
    timeout: float | None
    """In seconds, including retries."""


@dataclass(frozen=True)
class Result:
    """The output of a matmul, with its weight versions and timings."""

    d: Array
    indices: Array | None
    """With `top_k`, the column index of each score in `d`."""
    versions: dict[str, str]
    """The version of each operand that was a weight, by parameter name."""
    queue_seconds: float
    device_seconds: float
    batch_size: int


class MemoryUse(NamedTuple):
    """The usage of one memory pool of the daemon."""

    used_bytes: int
    budget_bytes: int


@dataclass(frozen=True)
class DaemonStatus:
    """A daemon's version, device, limits and memory usage."""

    version: str
    device: str
    libraries: dict[str, str]
    limits: dict[str, int]
    memory: dict[str, MemoryUse]
