"""Replaces the parameters of a model with tensors that are stored on the daemon."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterable

import torch

from gemmd._arrays import (
    DTYPES,
    DType,
    get_dtype_index,
    get_torch_dtypes,
    view_as_torch,
)
from gemmd._client import Client
from gemmd._errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
)
from gemmd._types import WeightInfo
from gemmd.torch._model_tensors import FLOAT_DTYPES, ModelTensor, list_model_tensors
from gemmd.torch._remote_tensor import RemoteTensor, make_remote_parameter
from gemmd.torch._stored_weight import StoredWeight, Usage

_LOGGER = logging.getLogger("gemmd.torch")


def _parse_dtype(dtype: DType | None) -> torch.dtype | None:
    if dtype is None:
        return None
    torch_dtype, _ = get_torch_dtypes(DTYPES[get_dtype_index("dtype", dtype)])
    if torch_dtype not in FLOAT_DTYPES or torch_dtype.itemsize == 1:
        raise InvalidArgumentError(
            f"dtype is {dtype}, but offload() does not quantize, and without scales "
            "small weights would round to zero; use bf16, f16, f32 or f64"
        )
    return torch_dtype


def _find_weight(client: Client, prefix: str, entry: ModelTensor) -> WeightInfo | None:
    """Returns the weight under any name of `entry`, after validating its metadata."""
    for name in entry.names:
        try:
            info = client.describe(prefix + name)
        except NotFoundError:
            continue
        if info.shape != tuple(entry.tensor.shape):
            raise InvalidArgumentError(
                f"the weight {info.name!r} has shape {list(info.shape)}, but the "
                f"model's tensor has {list(entry.tensor.shape)}; use another prefix"
            )
        if get_torch_dtypes(info.dtype)[0] not in FLOAT_DTYPES:
            raise InvalidArgumentError(
                f"the weight {info.name!r} is stored as {info.dtype}, expected a "
                "floating-point dtype; use another prefix"
            )
        return info
    return None


def _validate_dtype(weight: StoredWeight, dtype: torch.dtype | None) -> None:
    name = weight.info.name
    if weight.usage is not Usage.BIAS and dtype not in (None, weight.dtype):
        raise InvalidArgumentError(
            f"the weight {name!r} is stored as {weight.dtype}, but dtype is {dtype}; "
            "use another prefix, or omit dtype"
        )


def _validate_values(weight: StoredWeight, tensor: torch.Tensor) -> None:
    name = weight.info.name
    if not tensor.is_meta and not weight.verify_values(tensor):
        raise InvalidArgumentError(
            f"the weight {name!r} (version {weight.info.version}) has different "
            "values than the model's parameter; use another prefix"
        )


def _attach_weights(
    client: Client, prefix: str, entries: list[ModelTensor], dtype: torch.dtype | None
) -> list[StoredWeight | None]:
    """Returns the weight of each entry, or None for an entry that stays local."""
    weights: list[StoredWeight | None] = []
    # Validating before the first put keeps a second model out of a used prefix.
    for entry in entries:
        weight = None
        if (info := _find_weight(client, prefix, entry)) is not None:
            weight = StoredWeight(client, info, entry.get_usage() or Usage.MATRIX)
            _validate_dtype(weight, dtype)
            _validate_values(weight, entry.tensor)
        weights.append(weight)
    for entry, weight in zip(entries, weights, strict=True):
        if (
            weight is None
            and entry.tensor.is_meta
            and (entry.is_required() or not any(weights))
        ):
            names = " or ".join(repr(prefix + name) for name in entry.names)
            raise NotFoundError(
                f"no weight is named {names}, "
                "and the parameter is on the meta device; put it, or correct the prefix"
            )
    return [
        weight or _put_weight(client, prefix, entry, dtype)
        for entry, weight in zip(entries, weights, strict=True)
    ]


def _put_weight(
    client: Client, prefix: str, entry: ModelTensor, dtype: torch.dtype | None
) -> StoredWeight | None:
    if entry.tensor.is_meta:
        return None
    usage = entry.get_usage() or Usage.MATRIX
    try:
        info = client.put(
            prefix + entry.names[0],
            entry.tensor.cpu(),
            dtype=None if usage is Usage.BIAS else dtype,
            overwrite=False,
        )
    except (PermissionDeniedError, FailedPreconditionError):
        if entry.is_required():
            raise
        return None
    weight = StoredWeight(client, info, usage)
    if usage is not Usage.MATRIX:
        weight.verify_values(entry.tensor)  # Fills the cache without a download.
    return weight


def _download_tensor(
    client: Client, prefix: str, entry: ModelTensor
) -> torch.Tensor | None:
    """Returns local values for a meta tensor, if they are stored and readable."""
    tensor = entry.tensor
    if (
        tensor.is_meta
        and tensor.is_floating_point()
        and (info := _find_weight(client, prefix, entry))
    ):
        with contextlib.suppress(PermissionDeniedError):
            values = view_as_torch(client.get(info)).to(tensor.dtype)
            if isinstance(tensor, torch.nn.Parameter):
                return torch.nn.Parameter(values, tensor.requires_grad)
            return values
    return None


def _count_bytes(tensors: Iterable[torch.Tensor]) -> int:
    initialized = (x for x in tensors if not torch.nn.parameter.is_lazy(x))
    return sum(x.numel() * x.element_size() for x in initialized)


def _log_summary(model: torch.nn.Module, prefix: str, moved_bytes: int) -> None:
    tensors = dict(model.named_parameters()) | dict(model.named_buffers())
    local_tensors = (
        x
        for x in tensors.values()
        if not isinstance(x, RemoteTensor) or x.stored_weight.usage is not Usage.MATRIX
    )
    _LOGGER.info(
        "offloaded %d bytes under the prefix %r; %d bytes remain local",
        moved_bytes,
        prefix,
        _count_bytes(local_tensors),
    )
    if meta_names := [name for name, x in tensors.items() if x.is_meta]:
        _LOGGER.warning(
            "%d tensors remain on the meta device, because they are not stored under "
            "%r or reading them requires the admin role; assign their values: %s",
            len(meta_names),
            prefix,
            ", ".join(meta_names),
        )


def offload(
    model: torch.nn.Module, client: Client, prefix: str, *, dtype: DType | None = None
) -> torch.nn.Module:
    """Replaces the matmul parameters of `model` with `RemoteTensor`s. Returns `model`.

    These are the weights and biases of `Linear`, `MultiheadAttention` and Transformers'
    `Conv1D`, and rank-3 expert weights. A parameter is stored under `prefix` plus its
    name in `model.state_dict()`. A missing weight is put, as `dtype` if it is a matrix.
    An existing one is pinned, which requires only the compute role. Parameters may be
    on the "meta" device; other meta tensors are then downloaded if they are stored.

    Raises InvalidArgumentError if an existing weight differs in shape, in values, or
    from `dtype`. After any error, `model` is unchanged.
    """
    torch_dtype = _parse_dtype(dtype)
    entries = list_model_tensors(model)
    for entry in entries:
        if isinstance(entry.tensor, RemoteTensor):
            _validate_dtype(entry.tensor.stored_weight, torch_dtype)
    remote_entries = [entry for entry in entries if entry.get_usage()]
    weights = _attach_weights(client, prefix, remote_entries, torch_dtype)
    replacements = [
        (entry, make_remote_parameter(weight, entry.tensor.dtype))
        for entry, weight in zip(remote_entries, weights, strict=True)
        if weight is not None
    ]
    moved_bytes = _count_bytes(tensor for _, tensor in replacements)
    for entry in entries:
        if (
            not entry.get_usage()
            and (values := _download_tensor(client, prefix, entry)) is not None
        ):
            replacements.append((entry, values))
    for entry, tensor in replacements:
        entry.replace_tensor(tensor)
    _log_summary(model, prefix, moved_bytes)
    return model
