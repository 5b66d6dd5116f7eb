"""Converts NumPy arrays and PyTorch tensors to and from gemmd._core's buffers."""

from __future__ import annotations

import functools
import sys
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from gemmd import _core
from gemmd._errors import InvalidArgumentError

Array: TypeAlias = Any
"""A NumPy array, a CPU PyTorch tensor, or any argument of numpy.asarray."""

DType: TypeAlias = Any
"""A name such as "bf16", or a NumPy or PyTorch dtype."""

# In the order of gemmd::DType. PyTorch and NumPy use the same name for each.
_DTYPE_BY_NAME: dict[str, np.dtype[Any]] = {
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f16": np.dtype(np.float16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    "fp8": np.dtype(ml_dtypes.float8_e4m3fn),
    "int8": np.dtype(np.int8),
    "int32": np.dtype(np.int32),
}
DTYPES = tuple(_DTYPE_BY_NAME.values())
_INDEX_BY_DTYPE = {dtype: index for index, dtype in enumerate(DTYPES)}
_DTYPE_BY_TORCH_NAME = {f"torch.{dtype.name}": dtype for dtype in DTYPES}


def is_torch_tensor(value: object) -> bool:
    """Returns whether `value` is a PyTorch tensor, without importing PyTorch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _make_unsupported_dtype_error(field: str, dtype: DType) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{field} is {dtype}; convert it to one of {', '.join(_DTYPE_BY_NAME)}"
    )


def get_dtype_index(field: str, dtype: DType) -> int:
    """Returns the index of `dtype` in DTYPES. `field` names it in an error."""
    resolved_dtype = _DTYPE_BY_NAME.get(
        str(dtype), _DTYPE_BY_TORCH_NAME.get(str(dtype), dtype)
    )
    try:
        return _INDEX_BY_DTYPE[np.dtype(resolved_dtype).newbyteorder("=")]
    except (KeyError, TypeError):
        raise _make_unsupported_dtype_error(field, dtype) from None


@functools.cache
def get_torch_dtypes(dtype: np.dtype[Any]) -> tuple[DType, DType]:
    """Returns the PyTorch dtype for `dtype`, and the integer dtype of equal size."""
    torch = sys.modules["torch"]
    return getattr(torch, dtype.name), getattr(torch, f"int{8 * dtype.itemsize}")


def view_as_numpy(field: str, value: Array) -> npt.NDArray[Any]:
    """Returns `value` as an ndarray, which shares its memory where possible."""
    if type(value) is np.ndarray or not is_torch_tensor(value):
        return np.asarray(value)
    if not value.is_cpu or value.layout != sys.modules["torch"].strided:
        raise InvalidArgumentError(
            f"{field} is a {value.layout} tensor on {value.device}; "
            "expected a strided tensor on the CPU"
        )
    dtype = _DTYPE_BY_TORCH_NAME.get(str(value.dtype))
    if dtype is None:
        raise _make_unsupported_dtype_error(field, value.dtype)
    _, integer_dtype = get_torch_dtypes(dtype)
    # numpy() rejects bf16 and fp8, and an integer view is detached from autograd.
    array: npt.NDArray[Any] = (
        value.resolve_conj().resolve_neg().view(integer_dtype).numpy()
    )
    return array.view(dtype)


def view_as_torch(array: npt.NDArray[Any]) -> Array:
    """Returns a tensor that shares the memory of `array`."""
    dtype, _ = get_torch_dtypes(array.dtype)
    return sys.modules["torch"].from_numpy(array.view(f"i{array.itemsize}")).view(dtype)


def has_internal_overlap(array: npt.NDArray[Any]) -> bool:
    """Returns whether two elements of `array` share memory, as after expand()."""
    if array.flags.forc:
        return False
    # Elements that differ first along some axis overlap exactly if, for that axis,
    # the subarray at index 0 overlaps the subarrays after it.
    for _ in range(array.ndim):
        if np.shares_memory(array[:1], array[1:]):
            return True
        array = array[0]
    return False


def commit_torch_output(out: Array, staging_array: npt.NDArray[Any] | None) -> None:
    """Copies `staging_array`, if any, to `out`, and notifies autograd of the write."""
    torch = sys.modules["torch"]
    if staging_array is not None:
        with (
            torch.inference_mode()
        ):  # `out` may require grad or be an inference tensor.
            out.copy_(view_as_torch(staging_array))
    torch.autograd.graph.increment_version(out)


def pack_array(field: str, value: Array) -> tuple[npt.NDArray[Any], int]:
    """Returns a C-contiguous, native-endian array and its dtype index.

    Copies `value` only if it has another layout.
    """
    array = value if type(value) is np.ndarray else view_as_numpy(field, value)
    index = _INDEX_BY_DTYPE.get(array.dtype)
    if index is not None and array.flags.c_contiguous:
        return array, index
    index = get_dtype_index(field, array.dtype)
    return np.asarray(array, DTYPES[index], order="C"), index


def unpack_tensor(tensor: _core.Tensor, like: Array = None) -> Array:
    """Returns a view of `tensor`: a PyTorch tensor if `like` is one, else NumPy's."""
    index, shape = tensor.spec
    buffer: Any = tensor
    array: npt.NDArray[Any] = np.ndarray(shape, DTYPES[index], buffer)
    return (
        array
        if type(like) is np.ndarray or not is_torch_tensor(like)
        else view_as_torch(array)
    )


def pack_converted_array(
    field: str, value: Array, dtype: DType
) -> tuple[npt.NDArray[Any], int]:
    """Like `pack_array`, but first rounds the elements to `dtype` as `convert` does."""
    index = get_dtype_index("dtype", dtype)
    return unpack_tensor(
        _core.convert_array(field, pack_array(field, value), index)
    ), index


def convert(array: Array, dtype: DType) -> Array:
    """Returns `array` as `dtype`, each element rounded once, to nearest even.

    A value outside the range of `dtype` is an InvalidArgumentError.
    """
    rounded, _ = pack_converted_array("array", array, dtype)
    return view_as_torch(rounded) if is_torch_tensor(array) else rounded
