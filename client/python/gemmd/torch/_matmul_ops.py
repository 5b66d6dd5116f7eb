"""Maps ATen's matrix multiplications on views of a weight to gemmd::matmul.

Each handler takes its operator's arguments, and returns None if the daemon cannot
compute the result, for example for a view that covers only a part of K.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

import torch

from gemmd._errors import InvalidArgumentError

if TYPE_CHECKING:
    from gemmd.torch._remote_tensor import RemoteTensor

aten = torch.ops.aten


class _Selection(NamedTuple):
    """Relates a view B to its weight W: A @ B is a slice of A @ op(W)."""

    trans_b: bool
    first_column: int
    batch_index: int | None  # The selected matrix of a rank-3 weight.


def _is_remote(tensor: torch.Tensor | None) -> TypeGuard[RemoteTensor]:
    return hasattr(tensor, "stored_weight")


def _find_selection(b: RemoteTensor) -> _Selection | None:
    """Returns the selection for `b`, of shape [k, n] or [batch_count, k, n]."""
    shape = b.stored_weight.info.shape
    if len(shape) < 2 or b.dtype != b.storage_dtype or b.numel() == 0:
        return None
    row_count, column_count = shape[-2:]
    matrix_index, offset = divmod(b.storage_offset(), row_count * column_count)
    first_row, first_column = divmod(offset, column_count)
    batch_index = matrix_index if len(shape) == 3 else None
    if b.ndim == 3 and b.shape[0] > 1 and b.stride(0) != 0:
        if shape[:-2] != b.shape[:1] or b.stride(0) != row_count * column_count:
            return None
        batch_index = None

    def has_strides(*expected_strides: int) -> bool:
        dimensions = zip(b.shape[-2:], b.stride()[-2:], expected_strides, strict=True)
        return all(size == 1 or x == expected for size, x, expected in dimensions)

    k, n = b.shape[-2:]
    is_row_range = k == column_count and first_column == 0
    if is_row_range and first_row + n <= row_count and has_strides(1, column_count):
        return _Selection(True, first_row, batch_index)
    is_column_range = k == row_count and first_row == 0
    if (
        is_column_range
        and first_column + n <= column_count
        and has_strides(column_count, 1)
    ):
        return _Selection(False, first_column, batch_index)
    return None


def _multiply_by_weight(
    a: torch.Tensor, b: RemoteTensor, bias: RemoteTensor | None = None
) -> torch.Tensor | None:
    weight = b.stored_weight
    if a.shape[:-2] != b.shape[:-2] or a.shape[-1] != b.shape[-2]:
        raise InvalidArgumentError(
            f"cannot multiply shapes {list(a.shape)} and {list(b.shape)}; the second "
            f"is a view of the offloaded weight {weight.info.name!r}"
        )
    selection = _find_selection(b)
    if selection is None or not a.is_floating_point() or a.layout != torch.strided:
        return None
    if _is_remote(a):
        a = a.clone()
    is_one_matrix = selection.batch_index is not None
    output = torch.ops.gemmd.matmul.default(
        a.flatten(0, -2) if is_one_matrix else a,
        b.handle,
        None if bias is None else bias.handle,
        weight.info.shape,
        selection.trans_b,
    )
    if is_one_matrix:
        output = output[selection.batch_index].unflatten(0, a.shape[:-1])
    elif output.shape[-1] == b.shape[-1]:
        return output
    columns = output.narrow(-1, selection.first_column, b.shape[-1])
    return columns.clone(memory_format=torch.contiguous_format)


def _run_mm(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor | None:
    if a.ndim != b.ndim or a.ndim not in (2, 3):
        return None
    if _is_remote(b):
        return _multiply_by_weight(a, b)
    if not _is_remote(a):
        return None
    transposed_output = _multiply_by_weight(b.mT, a.mT)
    return None if transposed_output is None else transposed_output.mT.contiguous()


def _run_mv(matrix: torch.Tensor, vector: torch.Tensor) -> torch.Tensor | None:
    output = _run_mm(matrix, vector.unsqueeze(-1))
    return None if output is None else output.squeeze(-1)


def _can_fuse_bias(bias: RemoteTensor, b: RemoteTensor) -> bool:
    """Returns whether `bias` and `b` are whole weights that one RPC can use."""
    weight, stored_bias = b.stored_weight, bias.stored_weight
    return (
        bias.is_whole_weight()
        and b.numel() == weight.element_count
        and bias.shape == b.shape[1:]
        and len(weight.info.shape) == 2
        and stored_bias.client is weight.client
        and stored_bias.dtype
        in (torch.bfloat16, torch.float16, torch.float32, torch.float64)
        and (stored_bias.dtype != torch.float64 or weight.dtype == torch.float64)
    )


def _add_scaled(
    c: torch.Tensor, product: torch.Tensor | None, beta: float, alpha: float
) -> torch.Tensor | None:
    # With alpha == 0, ATen ignores NaN in the operands.
    if product is None or alpha == 0:
        return None
    product.mul_(alpha)
    return product if beta == 0 else product.add_(c, alpha=beta)


def _run_addmm(
    c: torch.Tensor,
    a: torch.Tensor,
    b: torch.Tensor,
    *,
    beta: float = 1,
    alpha: float = 1,
) -> torch.Tensor | None:
    is_linear = beta == alpha == 1 and a.ndim == b.ndim == 2
    if is_linear and _is_remote(c) and _is_remote(b) and _can_fuse_bias(c, b):
        return _multiply_by_weight(a, b, c)
    return _add_scaled(c, _run_mm(a, b), beta, alpha)


def _run_addmv(
    c: torch.Tensor,
    matrix: torch.Tensor,
    vector: torch.Tensor,
    *,
    beta: float = 1,
    alpha: float = 1,
) -> torch.Tensor | None:
    return _add_scaled(c, _run_mv(matrix, vector), beta, alpha)


def _run_grouped_mm(
    a: torch.Tensor, b: torch.Tensor, offs: torch.Tensor | None = None, *options: object
) -> torch.Tensor | None:
    """Multiplies row group i of `a` by b[i], as one batch padded to the largest group.

    `offs` holds the end row of each group. It has no values while tracing.
    """
    is_supported = type(offs) is torch.Tensor and a.ndim == 2 and b.ndim == 3
    if not is_supported or any(x is not None for x in options) or not _is_remote(b):
        return None
    assert offs is not None
    row_counts = offs.diff(prepend=offs.new_zeros(1)).tolist()
    groups = a[: sum(row_counts)].split(row_counts)
    padded_output = _run_mm(
        torch.nn.utils.rnn.pad_sequence(groups, batch_first=True), b
    )
    if padded_output is None:
        return None
    outputs = [x[:count] for x, count in zip(padded_output, row_counts, strict=True)]
    return torch.cat([*outputs, a.new_zeros(len(a) - sum(row_counts), b.shape[-1])])


MATMUL_HANDLERS: dict[Any, Callable[..., torch.Tensor | None]] = {
    aten.mm.default: _run_mm,
    aten.bmm.default: _run_mm,
    aten.mv.default: _run_mv,
    aten.addmm.default: _run_addmm,
    aten.baddbmm.default: _run_addmm,
    aten.addmv.default: _run_addmv,
    aten._grouped_mm.default: _run_grouped_mm,
}
