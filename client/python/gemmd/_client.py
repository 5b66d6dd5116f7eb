"""The blocking client."""

from __future__ import annotations

import builtins
from typing import Self, Unpack

from gemmd._arrays import (
    DTYPES,
    Array,
    DType,
    pack_array,
    pack_converted_array,
    unpack_tensor,
)
from gemmd._base import BaseClient
from gemmd._core import Call
from gemmd._matmul import PendingMatmul, pack_weight_ref
from gemmd._types import (
    DaemonStatus,
    MatmulOptions,
    MemoryUse,
    Operand,
    Result,
    WeightInfo,
    WeightRef,
)


def _make_weight_info(
    name: str, version: str, spec: tuple[int, tuple[int, ...]]
) -> WeightInfo:
    return WeightInfo(name, version, dtype=DTYPES[spec[0]], shape=spec[1])


class Client(BaseClient):
    """A thread-safe client of gemmd.

    A call releases the GIL, is cancelled by Ctrl-C, and is retried while the daemon is
    unavailable or overloaded. A failure raises a subclass of `gemmd.Error`.
    """

    def matmul(self, a: Array, b: Operand, **options: Unpack[MatmulOptions]) -> Array:
        """Returns activation(alpha * op(a) @ op(b) + beta * c + bias).

        `b` is an array or names a weight. Shapes follow `numpy.matmul`, and the
        result is a PyTorch tensor if `a` is one. `MatmulOptions` lists the options.
        """
        matmul = PendingMatmul(a, b, None, options)
        self._native.run_matmul(matmul.native)
        return matmul.take_output()

    def top_k(
        self, a: Array, b: Operand, k: int, **options: Unpack[MatmulOptions]
    ) -> tuple[Array, Array]:
        """Returns the `k` largest values in each row of D, and their column indices.

        Values are in descending order, ties by lower index, and NaN sorts last.
        """
        matmul = PendingMatmul(a, b, k, options)
        self._native.run_matmul(matmul.native)
        return matmul.take_output(), matmul.take_indices()

    def run(
        self,
        a: Array,
        b: Operand,
        top_k: int | None = None,
        **options: Unpack[MatmulOptions],
    ) -> Result:
        """Like `matmul` or `top_k`, but also returns weight versions and timings."""
        matmul = PendingMatmul(a, b, top_k, options)
        self._native.run_matmul(matmul.native)
        return matmul.take_result()

    def put(
        self,
        name: str,
        array: Array,
        *,
        dtype: DType | None = None,
        overwrite: bool = True,
        timeout: float | None = None,
    ) -> WeightInfo:
        """Stores a weight, rounded as by `gemmd.convert` if `dtype` is given.

        Without `overwrite`, another version under `name` is an AlreadyExistsError.
        """
        field = f"the array for {name!r}"
        typed_array = (
            pack_array(field, array)
            if dtype is None
            else pack_converted_array(field, array, dtype)
        )
        return _make_weight_info(
            *self._native.put_weight(
                self._create_call(timeout), name, typed_array, overwrite
            )
        )

    def get(self, weight: str | WeightRef, *, timeout: float | None = None) -> Array:
        """Returns a weight as a NumPy array."""
        return unpack_tensor(
            self._native.get_weight(self._create_call(timeout), pack_weight_ref(weight))
        )

    def describe(
        self, weight: str | WeightRef, *, timeout: float | None = None
    ) -> WeightInfo:
        """Returns a weight's dtype, shape and version."""
        return _make_weight_info(
            *self._native.describe_weight(
                self._create_call(timeout), pack_weight_ref(weight)
            )
        )

    def list(
        self, prefix: str = "", *, timeout: float | None = None
    ) -> builtins.list[WeightInfo]:
        """Returns the weights whose names start with `prefix`, sorted by name."""
        return [
            _make_weight_info(*fields)
            for fields in self._native.list_weights(self._create_call(timeout), prefix)
        ]

    def delete(self, name: str, *, timeout: float | None = None) -> None:
        """Deletes a weight."""
        self._native.delete_weight(self._create_call(timeout), name)

    def status(self, *, timeout: float | None = None) -> DaemonStatus:
        """Returns the status of the daemon that serves this call."""
        call = self._create_call(timeout)
        version, device, libraries, limits, pools = self._native.get_status(call)
        memory = {pool: MemoryUse(*usage) for pool, usage in pools.items()}
        return DaemonStatus(version, device, libraries, limits, memory)

    def _create_call(self, timeout: float | None) -> Call:
        return Call(timeout)

    def close(self) -> None:
        """Disconnects after the in-flight calls of other threads complete."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
