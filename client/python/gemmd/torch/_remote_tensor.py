"""A tensor subclass whose storage is a weight on the daemon."""

# PyTorch's dispatch protocols take and return values of any type.
# ruff: noqa: ANN401

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, Self, SupportsIndex

import torch
from torch._guards import CompileContext
from torch.utils._pytree import tree_leaves, tree_map_only

from gemmd._errors import FailedPreconditionError
from gemmd.torch._matmul_ops import MATMUL_HANDLERS
from gemmd.torch._stored_weight import StoredWeight

aten = torch.ops.aten

# Their outputs alias their input, although their schemas do not declare it.
_UNDECLARED_VIEW_OPS = {
    aten._unsafe_view.default,
    aten.unsafe_split.Tensor,
    aten.unsafe_split_with_sizes.default,
}


def _find_mutated_args(
    func: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Iterator[Any]:
    if (
        func._opname == "set_"
    ):  # Its destination becomes a writable alias of its source.
        yield from args
    for index, argument in enumerate(func._schema.arguments):
        if argument.alias_info is not None and argument.alias_info.is_write:
            value = args[index] if index < len(args) else kwargs.get(argument.name)
            yield from tree_leaves(value)


class RemoteTensor(torch.Tensor):
    """A read-only CPU tensor that is a strided view of a pinned weight.

    Matrix multiplications run on the daemon. Views and floating-point casts are lazy.
    A write raises FailedPreconditionError. Every other operation downloads the values
    and returns ordinary tensors.
    """

    stored_weight: StoredWeight
    handle: torch.Tensor  # stored_weight.handle, or a fake tensor while tracing.
    storage_dtype: torch.dtype  # Differs from dtype only after view(dtype).

    @staticmethod
    def __new__(
        cls: type[RemoteTensor],
        stored_weight: StoredWeight,
        handle: torch.Tensor,
        storage_dtype: torch.dtype,
        layout: torch.Tensor,
    ) -> RemoteTensor:
        """`layout` is a meta tensor with the dtype, shape, strides and offset."""
        # Inference tensors lack the version counter that views of a parameter share.
        with torch.inference_mode(False):
            self: RemoteTensor = torch.Tensor._make_wrapper_subclass(
                cls,
                layout.shape,
                strides=layout.stride(),
                storage_offset=layout.storage_offset(),
                dtype=layout.dtype,
                device="cpu",
            )
        # The wrapper's data pointer is null. Code that bypasses dispatch, such as
        # `local.data = remote`, would dereference it.
        torch._C._set_storage_data_ptr_access_error_msg(
            torch._C._storage_address(self),
            f"the offloaded weight {stored_weight.info.name!r} has no local memory; "
            "call clone() to download it",
        )
        self.stored_weight, self.handle = stored_weight, handle
        self.storage_dtype = storage_dtype
        return self

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        context = self.stored_weight, self.storage_dtype, self.dtype
        return ["handle"], (*context, self.storage_offset())

    @staticmethod
    def __tensor_unflatten__(
        inner_tensors: dict[str, torch.Tensor],
        context: Any,
        outer_size: Sequence[int],
        outer_stride: Sequence[int],
    ) -> RemoteTensor:
        stored_weight, storage_dtype, dtype, offset = context
        storage = torch.empty(
            stored_weight.element_count, dtype=storage_dtype, device="meta"
        )
        layout = storage.view(dtype).as_strided(outer_size, outer_stride, offset)
        return RemoteTensor(
            stored_weight, inner_tensors["handle"], storage_dtype, layout
        )

    @classmethod
    def __torch_function__(
        cls,
        func: Any,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        """Its presence disables PyTorch's fused attention paths, which read weights."""
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            if (
                func is not torch.nn.functional.linear
                or not args
                or args[0].ndim in (0, 2)
                or args[0].is_nested
            ):
                return func(*args, **kwargs)
            # linear() fuses the bias only for some ranks and strides. Flattening to
            # rank 2 makes a row's rounding independent of both.
            *batch_shape, k = args[0].shape
            rows = args[0].reshape(math.prod(batch_shape), k)
            output = func(rows, *args[1:], **kwargs)
            return output.view((*batch_shape, *output.shape[1:]))

    @classmethod
    def __torch_dispatch__(
        cls,
        func: Any,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in MATMUL_HANDLERS:
            if (output := MATMUL_HANDLERS[func](*args, **kwargs)) is not None:
                return output
        elif func is aten.copy_.default and isinstance(args[0], cls):
            args[0]._require_equal_values(args[1], "copy_")
            return args[0]
        # Composite operators arrive here in inference mode.
        elif (output := func.decompose(*args, **kwargs)) is not NotImplemented:
            return output
        elif func._schema.is_mutable:
            for tensor in _find_mutated_args(func, args, kwargs):
                if isinstance(tensor, cls):
                    tensor._reject_write(str(func))
        elif args and isinstance(args[0], cls):
            output = args[0]._run_without_values(func, args[1:], kwargs)
            if output is not None:
                return output
        args, kwargs = tree_map_only(cls, cls._read_values, (args, kwargs))
        return func(*args, **kwargs)

    def is_whole_weight(self) -> bool:
        """Returns whether this view has the shape and element order of its weight."""
        return bool(
            self.shape == self.stored_weight.info.shape
            and self.dtype == self.storage_dtype
            and self.is_contiguous()
        )

    def _run_without_values(
        self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """Returns func(self, *args, **kwargs), or None if that needs the values."""
        device = kwargs.get("device")
        if func.is_view or func in _UNDECLARED_VIEW_OPS:
            layouts = func(self._make_layout(), *args, **kwargs)
            return tree_map_only(torch.Tensor, self._make_view, layouts)
        if func is aten._to_copy.default:
            if device == torch.device("meta"):
                return func(self._make_layout(), **kwargs)
            if device in (None, self.device) and not kwargs.get("pin_memory"):
                return self._cast_lazily(
                    func(self._make_layout(), **kwargs | {"device": "meta"})
                )
        name = func._opname
        if name.endswith("_like") or name.startswith("new_"):
            # Module.to_empty() allocates the parameters that a meta model still
            # lacks, and must not replace this one with uninitialized memory.
            is_to_empty = name == "empty_like" and device == self.device
            if (
                is_to_empty
                and isinstance(self, torch.nn.Parameter)
                and kwargs.get("dtype") is None
            ):
                return self._make_view(self._make_layout())
            if not any(isinstance(x, torch.Tensor) for x in args):
                return func(
                    self._make_layout(),
                    *args,
                    **kwargs | {"device": device or self.device},
                )
        return None

    def _make_layout(self) -> torch.Tensor:
        element_count = self.stored_weight.element_count
        storage = torch.empty(element_count, dtype=self.storage_dtype, device="meta")
        return self._apply_view(storage)

    def _apply_view(self, storage: torch.Tensor) -> torch.Tensor:
        if self.dtype != self.storage_dtype:
            storage = storage.view(-1).view(self.dtype)
        return storage.as_strided(self.shape, self.stride(), self.storage_offset())

    def _make_view(self, layout: torch.Tensor) -> RemoteTensor:
        if layout.is_neg() or layout.is_conj():
            raise FailedPreconditionError(
                f"the offloaded weight {self.stored_weight.info.name!r} has no negated "
                "or conjugated views; call clone() first"
            )
        return RemoteTensor(self.stored_weight, self.handle, self.storage_dtype, layout)

    def _cast_lazily(self, layout: torch.Tensor) -> RemoteTensor | None:
        """Returns a view with the dtype of `layout`, or None if a copy is needed."""
        dtypes = (torch.bfloat16, torch.float16, torch.float32, torch.float64)
        if (
            layout.dtype not in dtypes
            or layout.stride() != self.stride()
            or self.dtype != self.storage_dtype
        ):
            return None
        # A view converts directly from the stored dtype, which would undo an earlier
        # narrowing cast. Each float dtype is exact in every larger one.
        stored_dtype = self.stored_weight.dtype
        is_exact = (
            self.dtype == stored_dtype or self.dtype.itemsize > stored_dtype.itemsize
        )
        if not is_exact and layout.dtype != self.dtype:
            return None
        _, (stored_weight, _, _, offset) = self.__tensor_flatten__()
        context = stored_weight, layout.dtype, layout.dtype, offset
        return self.__tensor_unflatten__(
            {"handle": self.handle}, context, self.shape, self.stride()
        )

    def _is_traced(self) -> bool:
        return type(self.handle) is not torch.Tensor

    def _read_values(self) -> torch.Tensor:
        """Returns an ordinary tensor, which the caller must not modify."""
        weight, dtype = self.stored_weight, self.storage_dtype
        if self._is_traced():
            return self._apply_view(
                torch.ops.gemmd.copy_values(self.handle, weight.info.shape, dtype)
            )
        return self._apply_view(weight.read_values(dtype))

    def _export_values(self) -> torch.Tensor:
        """Returns a local copy whose memory lives as long as this object."""
        self._exported_values = self.stored_weight.export_values(self.storage_dtype)
        return self._apply_view(self._exported_values)

    def _reject_write(self, operation: str) -> NoReturn:
        raise FailedPreconditionError(
            f"{operation} would modify the offloaded weight "
            f"{self.stored_weight.info.name!r}, which is read-only; modify the model "
            "before offload(), or replace the parameter with a clone()"
        )

    def _require_equal_values(self, source: torch.Tensor, operation: str) -> None:
        """Accepts a write of the stored values, as from load_state_dict()."""
        if (
            not self.is_whole_weight()
            or source.shape != self.shape
            or not source.is_floating_point()
            or source.is_meta
        ):
            self._reject_write(operation)
        if isinstance(source, RemoteTensor):
            is_same_version = (
                source.stored_weight.info.version == self.stored_weight.info.version
            )
            if (
                is_same_version
                and source.is_whole_weight()
                and source.dtype == self.dtype
            ):
                return
        if not self.stored_weight.verify_values(source):
            self._reject_write(operation)

    # The remaining methods access storage without calling __torch_dispatch__.

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, source: torch.Tensor) -> None:
        if isinstance(source, RemoteTensor):
            torch._C.TensorBase.data.__set__(self, source)
            self.stored_weight, self.handle = source.stored_weight, source.handle
            self.storage_dtype = source.storage_dtype
        elif (source.dtype, source.device) == (self.dtype, self.device):
            self._require_equal_values(source, "assignment to .data")
        else:
            self._reject_write("assignment to .data")

    def apply_(self, *args: object) -> NoReturn:
        self._reject_write("an elementwise callback")

    map_ = map2_ = apply_

    def share_memory_(self) -> Self:
        return self

    def data_ptr(self) -> int:
        return int(self._export_values().data_ptr())

    const_data_ptr = data_ptr

    def untyped_storage(self) -> torch.UntypedStorage:
        # The compiler uses storages only as keys for alias analysis.
        if self._is_traced() or CompileContext.try_get() is not None:
            return super().untyped_storage()
        return self._export_values().untyped_storage()

    def tolist(self) -> Any:
        return self._read_values().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        array = self._read_values().numpy()
        array.flags.writeable = False
        return array

    def __dlpack__(self, **options: Any) -> Any:
        return self._read_values().clone().__dlpack__(**options)

    def __deepcopy__(self, memo: dict[int, Any]) -> RemoteTensor:
        duplicate = self._make_view(self._make_layout())
        memo[id(self)] = duplicate.requires_grad_(self.requires_grad)
        for name, value in vars(self).items():
            if name not in vars(duplicate) and name != "_exported_values":
                setattr(duplicate, name, copy.deepcopy(value, memo))
        return duplicate

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Pickles the values as an ordinary tensor, which loads without gemmd."""
        values = self._read_values().clone()
        if isinstance(self, torch.nn.Parameter):
            values = torch.nn.Parameter(values, self.requires_grad)
        return values.__reduce_ex__(protocol)

    def __format__(self, format_spec: str) -> str:
        return format(self.item() if self.ndim == 0 else str(self), format_spec)

    def __repr__(self) -> str:
        name = self.stored_weight.info.name
        return f"RemoteTensor({name!r}, shape={list(self.shape)}, dtype={self.dtype})"


def make_remote_parameter(
    weight: StoredWeight, dtype: torch.dtype
) -> torch.nn.Parameter:
    """Returns a frozen parameter that presents all of `weight` as `dtype`."""
    layout = torch.empty(weight.info.shape, dtype=dtype, device="meta")
    tensor = RemoteTensor(weight, weight.handle, dtype, layout)
    return torch.nn.Parameter(tensor, requires_grad=False)
