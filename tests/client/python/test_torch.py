"""PyTorch tensors as operands and as `out`."""

import gemmd
import numpy as np
import pytest

torch = pytest.importorskip("torch")

A = torch.arange(6.0).reshape(2, 3)
B = torch.arange(12.0).reshape(3, 4) - 5


def make_conjugate_imaginary_view(values):
    return torch.complex(torch.zeros_like(values), -values).conj().imag


def make_inference_view(values):
    with torch.inference_mode():
        return values.T.contiguous().T


# Each function returns a new tensor with the values of its argument.
TENSOR_FACTORIES = {
    "contiguous": torch.clone,
    "transposed": lambda x: x.T.contiguous().T,
    "negated": lambda x: torch._neg_view(-x),
    "negated_transposed": lambda x: torch._neg_view(-x.T.contiguous()).T,
    "conjugate_imaginary": make_conjugate_imaginary_view,
    "requires_grad": lambda x: x.clone().requires_grad_(),
    "negated_requires_grad": lambda x: torch._neg_view((-x).requires_grad_()),
    "inference": make_inference_view,
}
parametrize_tensor_factories = pytest.mark.parametrize(
    "make_tensor", TENSOR_FACTORIES.values(), ids=TENSOR_FACTORIES
)


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float16, torch.float64, torch.float8_e4m3fn]
)
def test_tensor_input_returns_tensor(client, dtype):
    a = torch.arange(6.0, requires_grad=True).reshape(3, 2).T
    d = client.matmul(a.to(dtype), torch.eye(3).to(dtype))
    assert d.dtype == (dtype if dtype.itemsize > 1 else torch.bfloat16)
    assert torch.equal(d.float(), a)


@parametrize_tensor_factories
def test_inputs_are_read_with_their_logical_values(client, make_tensor):
    a, b, c = map(make_tensor, (A, B, A @ B))
    assert torch.equal(client.matmul(a, b, c=c, beta=2), 3 * A @ B)
    assert client.put("logical", b) == client.put("logical", B)


@parametrize_tensor_factories
def test_out_is_written(client, make_tensor):
    out = make_tensor(torch.ones(2, 4))
    assert client.matmul(A, B, out=out) is out
    assert torch.equal(out, A @ B)
    client.matmul(A, B, c=out, beta=1, out=out)
    assert torch.equal(out, 2 * A @ B)


def test_out_may_be_a_strided_bf16_tensor(client):
    out = torch.zeros(4, 2, dtype=torch.bfloat16).T
    client.matmul(A.bfloat16(), B.bfloat16(), out=out)
    assert torch.equal(out.float(), A @ B)


def test_out_may_be_a_negated_scalar(client):
    out = make_conjugate_imaginary_view(torch.tensor(0.0))
    assert client.matmul(A[1], A[1], out=out).item() == 50


def test_write_to_out_invalidates_saved_tensors(client):
    out = torch.ones(2, 4)
    loss = (torch.ones(2, 4, requires_grad=True) * out).sum()
    client.matmul(A, B, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    "out",
    [
        torch.zeros(4).expand(2, 4),
        torch.zeros(2, 1).expand(2, 4),
        torch.zeros(5).unfold(0, 4, 1),
        np.lib.stride_tricks.as_strided(np.zeros(8, "f4"), (2, 4), (8, 4)),
    ],
)
def test_out_with_internal_overlap_is_rejected(client, out):
    with pytest.raises(gemmd.InvalidArgumentError, match="elements share memory"):
        client.matmul(A, B, out=out)


@pytest.mark.parametrize("field", ["b", "out"])
@pytest.mark.parametrize(
    ("tensor", "expected_message"),
    [
        (torch.ones(2, device="meta"), "is .* on meta"),
        (torch.ones(2).to_sparse(), "is a torch.sparse_coo"),
        (torch.ones(2).long(), "is torch.int64; convert it"),
        (torch.ones(2).cfloat().conj(), "is torch.complex64; convert it"),
    ],
)
def test_unsupported_tensor_is_rejected(client, field, tensor, expected_message):
    with pytest.raises(gemmd.InvalidArgumentError, match=f"{field} {expected_message}"):
        client.matmul(**{"a": torch.eye(2), "b": torch.ones(2), field: tensor})
