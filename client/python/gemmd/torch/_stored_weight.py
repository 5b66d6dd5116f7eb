"""One pinned version of a weight, and the PyTorch operators that access it."""

from __future__ import annotations

import contextlib
import enum
import itertools
import math
import weakref
from collections.abc import Iterator
from typing import Self

import torch

from gemmd import _core
from gemmd._arrays import (
    get_torch_dtypes,
    pack_array,
    pack_converted_array,
    view_as_torch,
)
from gemmd._client import Client
from gemmd._errors import Error
from gemmd._types import WeightInfo

_HANDLE_COUNTER = itertools.count()
_WEIGHT_BY_HANDLE: weakref.WeakValueDictionary[int, StoredWeight] = (
    weakref.WeakValueDictionary()
)


class Usage(enum.Enum):
    """How a model uses a weight. All but MATRIX cache their values in this process."""

    MATRIX = enum.auto()
    TIED_MATRIX = enum.auto()  # Also read by a local module, such as an embedding.
    BIAS = enum.auto()


class StoredWeight:
    """The immutable storage that all views and copies of a RemoteTensor share."""

    def __init__(self, client: Client, info: WeightInfo, usage: Usage) -> None:
        self.client, self.info, self.usage = client, info, usage
        self.dtype, _ = get_torch_dtypes(info.dtype)
        self.element_count = math.prod(info.shape)
        # An operator's arguments must be tensors or scalars, so it takes this ID.
        with torch.inference_mode(False):
            self.handle = torch.tensor(next(_HANDLE_COUNTER), device="cpu")
        _WEIGHT_BY_HANDLE[int(self.handle)] = self
        self._cached_values: dict[torch.dtype, torch.Tensor] = {}
        self._exported_values: weakref.WeakValueDictionary[
            torch.dtype, torch.Tensor
        ] = weakref.WeakValueDictionary()

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def verify_values(self, values: torch.Tensor) -> bool:
        """Returns whether `values`, rounded to the stored dtype, have this version."""
        field = f"the tensor for {self.info.name!r}"
        typed_array = pack_array(field, values.cpu())
        if typed_array[0].dtype != self.info.dtype:
            typed_array = pack_converted_array(field, typed_array[0], self.info.dtype)
        if _core.compute_weight_version(typed_array) != self.info.version:
            return False
        if self.usage is not Usage.MATRIX:
            self._cached_values[self.dtype] = view_as_torch(typed_array[0].copy())
        return True

    def read_values(self, dtype: torch.dtype) -> torch.Tensor:
        """Returns the values as `dtype`. The caller must not modify the result."""
        if self.usage is Usage.MATRIX:
            return self._download_values().to(dtype)
        if self.dtype not in self._cached_values:
            self._cached_values[self.dtype] = self._download_values()
        if dtype not in self._cached_values:
            self._cached_values[dtype] = self._cached_values[self.dtype].to(dtype)
        return self._cached_values[dtype]

    def export_values(self, dtype: torch.dtype) -> torch.Tensor:
        """Returns a copy for raw pointer access, shared while a caller references it.

        Serializers detect tied parameters by comparing their addresses.
        """
        values = self._exported_values.get(dtype)
        if values is None:
            values = self._exported_values[dtype] = self.read_values(dtype).clone()
        return values

    def run_matmul(
        self, a: torch.Tensor, trans_b: bool, bias: StoredWeight | None
    ) -> torch.Tensor:
        """Returns a @ op(weight) + bias, in the dtype of `a`."""
        # round_a converts f32 to every stored dtype except f64.
        is_sent_directly = self.dtype in (a.dtype, torch.float64)
        with self._annotate_errors("multiply by"):
            output = self.client.matmul(
                a.to(self.dtype if is_sent_directly else torch.float32),
                self.info,
                trans_b=trans_b,
                bias=None if bias is None else bias.info,
                round_a=True,
            )
        return output.to(a.dtype)

    def _download_values(self) -> torch.Tensor:
        with self._annotate_errors("read the values of"):
            if self.usage is not Usage.BIAS:
                return view_as_torch(self.client.get(self.info))
            # A bias is its layer's output for a zero input. Models add biases
            # outside of linear(), and inference must not require the admin role.
            # alpha=-1 makes the other addend -0.0, which preserves signed zeros.
            dtype = torch.float64 if self.dtype == torch.float64 else torch.float32
            zeros = torch.zeros(1, self.element_count, dtype=dtype, device="cpu")
            output = self.client.matmul(zeros[0, :1], zeros, alpha=-1, bias=self.info)
            return output.to(self.dtype)

    @contextlib.contextmanager
    def _annotate_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except Error as error:
            raise type(error)(
                f"cannot {action} the offloaded weight {self.info.name!r}: {error}"
            ) from None


def _run_matmul(
    a: torch.Tensor,
    handle: torch.Tensor,
    bias_handle: torch.Tensor | None,
    shape: list[int],
    trans_b: bool,
) -> torch.Tensor:
    bias = None if bias_handle is None else _WEIGHT_BY_HANDLE[int(bias_handle)]
    return _WEIGHT_BY_HANDLE[int(handle)].run_matmul(a, trans_b, bias)


def _infer_matmul_output(
    a: torch.Tensor,
    handle: torch.Tensor,
    bias_handle: torch.Tensor | None,
    shape: list[int],
    trans_b: bool,
) -> torch.Tensor:
    batch_shape = shape[:-2] or a.shape[:-2]
    return a.new_empty(*batch_shape, a.shape[-2], shape[-2 if trans_b else -1])


def _copy_values(
    handle: torch.Tensor, shape: list[int], dtype: torch.dtype
) -> torch.Tensor:
    # Compiled code may reuse an operator's output buffer, so it cannot be the cache.
    return _WEIGHT_BY_HANDLE[int(handle)].read_values(dtype).clone()


def _infer_values(
    handle: torch.Tensor, shape: list[int], dtype: torch.dtype
) -> torch.Tensor:
    return handle.new_empty(shape, dtype=dtype)


# As operators, the RPCs can be traced with fake tensors. `shape` is the weight's.
_LIBRARY = torch.library.Library("gemmd", "DEF")
_LIBRARY.define(
    "matmul(Tensor a, Tensor handle, Tensor? bias_handle, int[] shape, bool trans_b)"
    " -> Tensor"
)
_LIBRARY.define("copy_values(Tensor handle, int[] shape, ScalarType dtype) -> Tensor")
_LIBRARY.impl("matmul", _run_matmul, "CompositeExplicitAutograd")
_LIBRARY.impl("copy_values", _copy_values, "CompositeExplicitAutograd")
torch.library.register_fake("gemmd::matmul", _infer_matmul_output, lib=_LIBRARY)
torch.library.register_fake("gemmd::copy_values", _infer_values, lib=_LIBRARY)
