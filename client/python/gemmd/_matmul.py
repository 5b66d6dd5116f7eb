"""Builds a native matmul call from keyword arguments, and unpacks its result."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gemmd import _core
from gemmd._arrays import (
    Array,
    commit_torch_output,
    get_dtype_index,
    has_internal_overlap,
    is_torch_tensor,
    pack_array,
    pack_converted_array,
    unpack_tensor,
    view_as_numpy,
)
from gemmd._errors import InvalidArgumentError
from gemmd._types import MatmulOptions, Operand, Result, WeightRef

_WEIGHT_TYPES = str, WeightRef


def pack_weight_ref(weight: str | WeightRef) -> tuple[str, str]:
    """Returns the name, and the version to pin or ""."""
    return (weight, "") if isinstance(weight, str) else (weight.name, weight.version)


def _pack_operand(field: str, value: Operand) -> _core._Operand:
    if isinstance(value, _WEIGHT_TYPES):
        return pack_weight_ref(value)
    if type(value) in (int, float):
        return pack_converted_array(field, np.float64(value), "f32")
    return pack_array(field, value)


def _pack_matrix(
    field: str, value: Array, options: dict[str, Any]
) -> _core._TypedArray:
    """Packs A or B. A column-major matrix of 1 MiB or more is sent transposed.

    That avoids a copy. A smaller one is copied, so errors show the caller's shapes.
    """
    array = value if type(value) is np.ndarray else view_as_numpy(field, value)
    if array.nbytes >= 2**20 and array.ndim == 2 and array.flags.fnc:
        flag = f"trans_{field}"
        array, options[flag] = array.T, not options.get(flag)
    return pack_array(field, array)


def _make_enum_parser(*choices: str) -> Callable[[str, str], int]:
    def parse_enum(field: str, value: str) -> int:
        if value in choices:
            return choices.index(value)
        raise InvalidArgumentError(
            f"{field} is {value!r}; use one of {', '.join(choices)}"
        )

    return parse_enum


def _parse_count(field: str, value: int) -> int:
    if abs(operator.index(value)) < 2**31:
        return operator.index(value)
    raise InvalidArgumentError(f"{field} is {value}, which exceeds the limit of 1024")


# The MatmulOptions that _core.PendingMatmul takes as integers.
_INTEGER_OPTION_PARSERS: dict[str, Callable[[str, Any], int]] = {
    "out_dtype": get_dtype_index,
    "split_k": _parse_count,
    # In the order of gemmd::Activation and gemmd::Precision.
    "activation": _make_enum_parser("none", "relu", "gelu", "gelu_tanh", "silu"),
    "precision": _make_enum_parser("full", "tf32"),
}
_TENSOR_OPTION_PACKERS = {
    "c": pack_array,
    "bias": _pack_operand,
    "scale_a": _pack_operand,
    "scale_b": _pack_operand,
}
_OPTION_NAMES = MatmulOptions.__annotations__


class PendingMatmul:
    """One matmul call. Run `native`, then take each output at most once."""

    __slots__ = ("_a", "_has_indices", "_out", "_staging_array", "native")

    def __init__(
        self, a: Array, b: Operand, top_k: int | None, keywords: MatmulOptions
    ) -> None:
        options: Any = keywords  # Owned by this call; _pack_matrix may modify it.
        self._a, self._out, self._has_indices = a, options.get("out"), top_k is not None
        inputs: list[Any] = [
            _pack_matrix("a", a, options),
            pack_weight_ref(b)
            if isinstance(b, _WEIGHT_TYPES)
            else _pack_matrix("b", b, options),
        ]
        self.native = native = _core.PendingMatmul(
            inputs[0], inputs[1], options.get("timeout")
        )
        for name, value in options.items():
            if name not in _OPTION_NAMES:
                raise TypeError(
                    f"{name} is not a matmul option; use {', '.join(_OPTION_NAMES)}"
                )
            if value is None or name in ("out", "timeout"):
                continue
            if name in _TENSOR_OPTION_PACKERS:
                inputs.append(_TENSOR_OPTION_PACKERS[name](name, value))
                native.set_tensor(name, inputs[-1])
            elif name in _INTEGER_OPTION_PARSERS:
                native.set_option(name, _INTEGER_OPTION_PARSERS[name](name, value))
            else:
                native.set_option(name, value)
        if top_k is not None:
            native.set_option("top_k", _parse_count("k", top_k))
        if self._out is not None:
            destination = self._pack_output(inputs)
            native.set_tensor("out", destination)
            if options.get("out_dtype") is None:
                native.set_option("out_dtype", destination[1])

    def _pack_output(self, inputs: list[Any]) -> _core._TypedArray:
        """Returns the memory of `out`, or a staging array for `take_output` to copy.

        An `out` that is strided, byte-swapped, negated or aliases an input is staged.
        """
        out = view_as_numpy("out", self._out)
        is_tensor = is_torch_tensor(self._out)
        if (
            not (is_tensor or isinstance(self._out, np.ndarray))
            or not out.flags.writeable
        ):
            raise InvalidArgumentError(
                "out must be a writable NumPy array or PyTorch tensor"
            )
        if has_internal_overlap(out):
            raise InvalidArgumentError(
                f"out has shape {out.shape} and byte strides {out.strides}, so several "
                "elements share memory; pass a contiguous array"
            )
        destination, index = pack_array("out", out)
        arrays = (x[0] for x in inputs if not isinstance(x[0], str))
        if any(np.may_share_memory(destination, array) for array in arrays):
            destination = np.empty_like(destination)
        # view_as_numpy() copies a tensor whose negative or conjugate bit is set.
        is_copy = is_tensor and out.ctypes.data != self._out.data_ptr()
        self._staging_array = destination if is_copy or destination is not out else None
        return destination, index

    def take_output(self) -> Array:
        """Returns D, or raises the call's error."""
        tensor = self.native.take_d()
        if self._out is None:
            d = unpack_tensor(tensor, self._a)
            return d if d.ndim else d[()]
        if is_torch_tensor(self._out):
            commit_torch_output(self._out, self._staging_array)
        elif self._staging_array is not None:
            np.asarray(self._out)[...] = self._staging_array
        return self._out

    def take_indices(self) -> Array:
        """Returns the column indices that `top_k` selected."""
        return unpack_tensor(self.native.take_indices(), self._a)

    def take_result(self) -> Result:
        """Returns the outputs and the response's metadata."""
        versions, queue_seconds, device_seconds, batch_size = self.native.get_metadata()
        named_versions = zip(("b", "bias", "scale_a", "scale_b"), versions, strict=True)
        return Result(
            self.take_output(),
            self.take_indices() if self._has_indices else None,
            {field: version for field, version in named_versions if version},
            queue_seconds,
            device_seconds,
            batch_size,
        )
