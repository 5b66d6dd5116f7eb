"""An operation on an offloaded parameter is correct, or raises and names it."""

import copy
import io
import pickle
import random

import gemmd
import numpy as np
import pytest

torch = pytest.importorskip("torch")
F = torch.nn.functional


def make_integers(*shape):
    """Small integers make every result exact."""
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randint(-3, 4, shape, generator=generator).float()


def make_layer():
    layer = torch.nn.Linear(8, 6).requires_grad_(False)
    layer.weight.copy_(make_integers(6, 8))
    layer.bias.copy_(make_integers(6))
    return layer


@pytest.fixture
def layer(client, prefix):
    return gemmd.torch.offload(make_layer(), client, prefix)


@pytest.fixture
def compute_layer(admin_client, compute_client, prefix):
    """Has no local values, and cannot download them."""
    gemmd.torch.offload(make_layer(), admin_client, prefix)
    return gemmd.torch.offload(make_layer().to("meta"), compute_client, prefix)


X = make_integers(5, 8)
X_BATCH = make_integers(3, 5, 8)
Y = make_integers(5, 6)

MATMUL_OPERATIONS = {
    "linear": lambda w, b: F.linear(X, w, b),
    "linear_keywords": lambda w, b: F.linear(input=X_BATCH, weight=w, bias=b),
    "linear_no_bias": lambda w, b: F.linear(X, w),
    "linear_local_bias": lambda w, b: F.linear(X, w, Y[0]),
    "linear_vector": lambda w, b: F.linear(X[0], w, b),
    "linear_empty": lambda w, b: F.linear(X_BATCH[:0], w, b),
    "linear_strided": lambda w, b: F.linear(X_BATCH.transpose(0, 1), w, b),
    "linear_row_range": lambda w, b: F.linear(X, w[2:5], b[2:5]),
    "linear_chunk": lambda w, b: F.linear(X, w.chunk(3)[1]),
    "matmul": lambda w, b: Y @ w,
    "matmul_transposed": lambda w, b: X @ w.T,
    "matmul_data": lambda w, b: X @ w.data.t(),
    "matmul_batched": lambda w, b: X_BATCH.transpose(0, 1) @ w.mT,
    "matmul_left": lambda w, b: w @ X.T,
    "matmul_left_batched": lambda w, b: w @ X_BATCH.mT,
    "matmul_column_range": lambda w, b: Y @ w[:, 3:7],
    "matmul_bf16": lambda w, b: X.bfloat16() @ w.bfloat16().T,
    "mv": lambda w, b: w @ X[0],
    "mv_transposed": lambda w, b: Y[0] @ w,
    "addmm": lambda w, b: torch.addmm(Y, X, w.T, beta=2, alpha=-3),
    "addmm_beta_zero": lambda w, b: torch.addmm(Y * torch.nan, X, w.T, beta=0),
    "addmv": lambda w, b: torch.addmv(b, w, X[0], alpha=2),
    "baddbmm": lambda w, b: torch.baddbmm(b, X_BATCH, w.T.expand(3, 8, 6)),
    "einsum": lambda w, b: torch.einsum("bmk,nk->bmn", X_BATCH, w),
    "bias_values": lambda w, b: torch.cat([b, b.double() * 2]),
    "zeros_like": lambda w, b: torch.zeros_like(w),
    "new_ones": lambda w, b: w.new_ones(3),
}
READ_OPERATIONS = {
    "sum": lambda w, b: w.sum(0),
    "index": lambda w, b: w[torch.tensor([4, 1])],
    "item": lambda w, b: torch.tensor(w[2, 3].item()),
    "format": lambda w, b: torch.tensor(float(f"{w[2, 3]:.1f}")),
    "sparse_mm": lambda w, b: X.to_sparse() @ w.T,
    "tolist": lambda w, b: torch.tensor(w.T.tolist()),
    "numpy": lambda w, b: torch.tensor(np.asarray(w[1:])),
    "dlpack": lambda w, b: torch.from_dlpack(w),
    "reshape": lambda w, b: w.T.reshape(4, 12),
    "view_dtype": lambda w, b: w.view(torch.int16)[1:] + 0,
    "to_integer": lambda w, b: w.long(),
    "embedding": lambda w, b: F.embedding(torch.tensor([5, 0]), w),
    "both_remote": lambda w, b: w @ w.T,
    "partial_k": lambda w, b: X[:, :4] @ w[:, 2:6].T,
    "reshaped_matmul": lambda w, b: X @ w.view(8, 6),
    "mm_out": lambda w, b: torch.mm(X, w.T, out=torch.empty(5, 6)),
    "copy_source": lambda w, b: torch.empty(6, 8).copy_(w),
    "mutated_clone": lambda w, b: w.clone().add_(1) + w,
}
WRITE_OPERATIONS = {
    "add_": lambda x: x.add_(1),
    "data_mul_": lambda x: x.data.mul_(2),
    "data_assignment": lambda x: setattr(x, "data", torch.ones(x.shape)),
    "setitem": lambda x: x.__setitem__(0, 7),
    "view_zero_": lambda x: x.view(-1)[1:].zero_(),
    "dtype_view_zero_": lambda x: x.view(torch.int32).zero_(),
    "chunk_zero_": lambda x: x.unsafe_chunk(2)[0].zero_(),
    "copy_": lambda x: x.copy_(torch.ones(x.shape)),
    "out": lambda x: torch.neg(torch.ones(x.shape), out=x),
    "foreach": lambda x: torch._foreach_add_([x], 1),
    "init": torch.nn.init.normal_,
    "set_": lambda x: torch.empty(0).set_(x).zero_(),
    "apply_": lambda x: x.apply_(abs),
    "unsqueeze_": lambda x: x.unsqueeze_(0),
}
parametrize_grad_modes = pytest.mark.parametrize(
    "grad_mode", [torch.enable_grad, torch.inference_mode]
)


def assert_matches_local_layer(operation, layer):
    local_layer = make_layer()
    actual = operation(layer.weight, layer.bias)
    assert type(actual) is torch.Tensor
    expected = operation(local_layer.weight, local_layer.bias)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@parametrize_grad_modes
@pytest.mark.parametrize("operation", MATMUL_OPERATIONS.values(), ids=MATMUL_OPERATIONS)
def test_matmul_runs_without_download(compute_layer, operation, grad_mode):
    with grad_mode():
        assert_matches_local_layer(operation, compute_layer)


@parametrize_grad_modes
@pytest.mark.parametrize("operation", READ_OPERATIONS.values(), ids=READ_OPERATIONS)
def test_read_returns_stored_values(layer, operation, grad_mode):
    with grad_mode():
        assert_matches_local_layer(operation, layer)


@parametrize_grad_modes
@pytest.mark.parametrize("name", ["weight", "bias"])
@pytest.mark.parametrize("operation", WRITE_OPERATIONS.values(), ids=WRITE_OPERATIONS)
def test_write_raises_and_names_weight(layer, prefix, operation, name, grad_mode):
    with grad_mode(), pytest.raises(gemmd.FailedPreconditionError, match=prefix + name):
        operation(getattr(layer, name))
    assert torch.equal(getattr(layer, name), getattr(make_layer(), name))


def test_matmul_is_correct_for_random_strided_views(client, prefix):
    generator = random.Random(0)
    local_model = torch.nn.ModuleDict({"experts": torch.nn.Module()})
    local_model.experts.weight = torch.nn.Parameter(make_integers(3, 4, 4))
    model = gemmd.torch.offload(copy.deepcopy(local_model), client, prefix)
    assert isinstance(model.experts.weight, gemmd.torch.RemoteTensor)
    for _ in range(400):
        shape = [generator.choice([1, 2, 4, 4]) for _ in range(2)]
        strides = generator.choice([[1, 4], [4, 1], [4, 1], [0, 1], [1, 1], [2, 4]])
        if generator.random() < 0.5:
            shape = [generator.randint(1, 3), *shape]
            strides = [generator.choice([0, 4, 16]), *strides]
        last_index = sum((n - 1) * s for n, s in zip(shape, strides, strict=True))
        offset = generator.choice([0, 1, 4, 16, 18, 24])
        if offset + last_index >= 48:
            continue
        a = make_integers(*shape[:-2], 2, shape[-2])
        actual, expected = (
            a @ x.experts.weight.as_strided(shape, strides, offset)
            for x in (model, local_model)
        )
        assert torch.equal(actual, expected), (shape, strides, offset)


def test_local_alias_of_remote_storage_raises_and_names_weight(layer, prefix):
    alias = torch.zeros(6, 8)
    alias.data = layer.weight.data
    with pytest.raises(RuntimeError, match=prefix + "weight"):
        alias.sum()


def test_numpy_array_is_read_only(layer):
    with pytest.raises(ValueError, match="read-only"):
        layer.bias.numpy()[0] = 1


def test_denied_download_names_weight(compute_layer, prefix):
    assert prefix + "weight" in repr(compute_layer.weight)
    with pytest.raises(gemmd.PermissionDeniedError, match=prefix + "weight"):
        compute_layer.weight.sum()


def test_shape_mismatch_names_weight(layer, prefix):
    with pytest.raises(gemmd.InvalidArgumentError, match=prefix + "weight"):
        layer(Y)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_module_cast_keeps_weight_offloaded(compute_layer, dtype):
    compute_layer.to("cpu").to(dtype).share_memory()
    compute_layer.weight.data = compute_layer.weight.data.to(dtype)
    assert isinstance(compute_layer.weight, torch.nn.Parameter)
    assert compute_layer.weight.dtype == dtype
    torch.testing.assert_close(compute_layer(X.to(dtype)), make_layer()(X).to(dtype))
    assert compute_layer.to("meta").weight.is_meta


def test_narrowing_cast_is_not_undone(client, prefix):
    layer = torch.nn.Linear(8, 6)
    expected = layer.weight.detach().bfloat16().float()
    gemmd.torch.offload(layer, client, prefix)
    assert torch.equal(layer.weight.bfloat16().float(), expected)


def test_autocast_keeps_weight_offloaded(compute_layer):
    with torch.autocast("cpu"):
        torch.testing.assert_close(compute_layer(X), make_layer()(X))


def test_gradients_match_local_layer(compute_layer):
    def compute_gradients(layer):
        x = X_BATCH.clone().requires_grad_()
        layer.requires_grad_()(x).square().sum().backward()
        return x.grad, layer.weight.grad, layer.bias.grad

    expected = compute_gradients(make_layer())
    torch.testing.assert_close(compute_gradients(compute_layer), expected)
    with pytest.raises(gemmd.FailedPreconditionError, match="weight"):
        torch.optim.SGD(compute_layer.parameters()).step()


def test_deepcopy_shares_stored_weight(compute_layer):
    duplicate = copy.deepcopy(compute_layer)
    assert isinstance(duplicate.weight, torch.nn.Parameter)
    assert torch.equal(duplicate.half()(X.half()).float(), compute_layer(X))
    assert compute_layer.weight.dtype == torch.float32


def test_pickle_contains_plain_parameters(layer):
    restored_layer = pickle.loads(pickle.dumps(layer))
    assert type(restored_layer.weight) is torch.nn.Parameter
    assert torch.equal(restored_layer(X), make_layer()(X))


def test_state_dict_serializes_completely(layer):
    safetensors = pytest.importorskip("safetensors.torch")
    expected = dict(make_layer().state_dict())
    file = io.BytesIO()
    torch.save(layer.state_dict(), file)
    file.seek(0)
    torch.testing.assert_close(dict(torch.load(file, weights_only=True)), expected)
    serialized_bytes = safetensors.save(layer.state_dict())
    torch.testing.assert_close(safetensors.load(serialized_bytes), expected)


def test_load_state_dict_accepts_only_stored_values(compute_layer, prefix):
    state_dict = make_layer().state_dict()
    compute_layer.load_state_dict(state_dict)
    compute_layer.load_state_dict(compute_layer.state_dict())
    state_dict["weight"][0, 0] += 1
    with pytest.raises(RuntimeError, match=prefix + "weight"):
        compute_layer.load_state_dict(state_dict)
    compute_layer.load_state_dict(state_dict, assign=True)
    assert torch.equal(compute_layer(X), F.linear(X, **state_dict))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_bias_of_meta_layer_is_bitwise_identical(client, prefix, dtype):
    bias = torch.tensor([-0.0, 0.0, 1 / 3, -torch.inf], dtype=dtype)
    weight_info = client.put(prefix + "weight", torch.ones(4, 2, dtype=dtype))
    layer = gemmd.torch.RemoteLinear(
        client, weight_info, client.put(prefix + "bias", bias)
    )
    assert torch.equal(layer.bias.clone().view(torch.int8), bias.view(torch.int8))


def test_replaced_weight_stays_pinned(layer, client, prefix):
    client.put(prefix + "weight", torch.zeros(6, 8))
    client.put(prefix + "bias", torch.zeros(6))
    assert torch.equal(layer(X), make_layer()(X))
    assert torch.equal(layer.weight, make_layer().weight)


def test_deleted_weight_raises_and_names_weight(layer, client, prefix):
    client.delete(prefix + "weight")
    for operation in (lambda: layer(X), layer.weight.sum):
        with pytest.raises(gemmd.Error, match=prefix + "weight"):
            operation()


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_compile_traces_without_graph_break(compute_layer, backend):
    def run_layer(x):
        return compute_layer(x).relu() + x @ compute_layer.weight.T + compute_layer.bias

    torch.compiler.reset()
    compiled = torch.compile(run_layer, backend=backend, fullgraph=True)
    for x in X_BATCH, X_BATCH[:2]:
        assert torch.equal(compiled(x), run_layer(x))
