"""gemmd.torch.offload on torch.nn modules: validation, attachment and tied weights."""

import copy
import logging
import weakref

import gemmd
import pytest

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture(autouse=True)
def seed_generator():
    torch.manual_seed(0)


def make_mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.Linear(16, 3))


def make_tied_model():
    model = nn.Sequential(nn.Embedding(10, 8), nn.Linear(8, 10, bias=False))
    model[1].weight = model[0].weight
    return model


def list_remote_names(model):
    parameters = model.named_parameters()
    return [name for name, x in parameters if isinstance(x, gemmd.torch.RemoteTensor)]


def test_offload_keeps_modules_and_hooks_and_frees_weights(client, prefix):
    model, x = make_mlp(), torch.randn(4, 8)
    model[0].register_forward_hook(lambda module, args, output: output.square())
    model[2].register_forward_pre_hook(lambda module, args: 2 * args[0])
    expected, modules = model(x).detach(), list(model.modules())
    local_weight = weakref.ref(model[0].weight)
    assert gemmd.torch.offload(model, client, prefix) is model
    assert list(model.modules()) == modules
    assert local_weight() is None
    torch.testing.assert_close(model(x), expected)


def test_offload_logs_byte_counts(client, prefix, caplog):
    with caplog.at_level(logging.INFO, "gemmd.torch"):
        gemmd.torch.offload(make_mlp(), client, prefix)
    # The matrices have 176 elements, the biases 19 and the LayerNorm 32.
    assert caplog.messages == [
        f"offloaded {4 * 195} bytes under the prefix {prefix!r}; "
        f"{4 * 51} bytes remain local"
    ]


@pytest.mark.parametrize("dtype", [None, "bf16"])
@pytest.mark.parametrize("name", ["2.weight", "2.bias"])
def test_different_values_under_used_prefix_are_rejected(client, prefix, name, dtype):
    model = make_mlp()
    gemmd.torch.offload(copy.deepcopy(model), client, prefix, dtype=dtype)
    gemmd.torch.offload(copy.deepcopy(model), client, prefix)
    client.delete(prefix + "0.weight")
    model.get_parameter(name).data[0] += 0.1
    with pytest.raises(gemmd.InvalidArgumentError, match=f"{prefix}{name}.*values"):
        gemmd.torch.offload(model, client, prefix, dtype=dtype)
    assert list_remote_names(model) == []
    assert client.list(prefix + "0.weight") == []


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_different_stored_dtype_is_rejected(client, prefix, device):
    model = make_mlp()
    gemmd.torch.offload(copy.deepcopy(model), client, prefix, dtype="bf16")
    with pytest.raises(
        gemmd.InvalidArgumentError, match=r"0.weight.*bfloat16.*float32"
    ):
        gemmd.torch.offload(model.to(device), client, prefix, dtype="f32")


@pytest.mark.parametrize(
    ("stored_values", "expected_message"),
    [(torch.zeros(4, 16), "has shape"), (torch.zeros(3, 16).char(), "stored as int8")],
)
def test_incompatible_weight_is_rejected(
    client, prefix, stored_values, expected_message
):
    client.put(prefix + "2.weight", stored_values)
    with pytest.raises(gemmd.InvalidArgumentError, match=expected_message):
        gemmd.torch.offload(make_mlp(), client, prefix)


@pytest.mark.parametrize("dtype", ["int8", "int32", torch.int8, "fp8"])
def test_dtype_that_needs_scales_is_rejected(client, prefix, dtype):
    with pytest.raises(gemmd.InvalidArgumentError, match="does not quantize"):
        gemmd.torch.offload(make_mlp(), client, prefix, dtype=dtype)
    assert client.list(prefix) == []


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f32", "f64"])
@pytest.mark.parametrize("model_dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_stored_dtype_is_independent_of_model_dtype(client, prefix, model_dtype, dtype):
    layer, x = nn.Linear(8, 3, dtype=model_dtype), torch.ones(2, 8, dtype=model_dtype)
    layer.weight.data.mul_(16).round_()
    layer.bias.data.mul_(16).round_()
    expected = layer(x)
    gemmd.torch.offload(layer, client, prefix, dtype=dtype)
    torch.testing.assert_close(layer(x), expected, rtol=0, atol=0)


def test_second_offload_with_different_dtype_is_rejected(client, prefix):
    model = gemmd.torch.offload(make_mlp(), client, prefix)
    with pytest.raises(gemmd.InvalidArgumentError, match=r"stored as torch\.float32"):
        gemmd.torch.offload(model, client, prefix, dtype="bf16")


def test_missing_weight_of_meta_model_is_reported(client, prefix):
    with pytest.raises(gemmd.NotFoundError, match=prefix + "0.weight"):
        gemmd.torch.offload(make_mlp().to("meta"), client, prefix)


def test_meta_model_loads_local_tensors_after_offload(
    admin_client, compute_client, prefix, caplog
):
    local_model, x = make_mlp(), torch.randn(4, 8)
    for name, tensor in local_model.state_dict().items():
        admin_client.put(prefix + name, tensor)
    model = gemmd.torch.offload(make_mlp().to("meta"), compute_client, prefix)
    assert "1.weight, 1.bias" in caplog.text
    model.to_empty(device="cpu").load_state_dict(local_model.state_dict())
    assert list_remote_names(model) == ["0.weight", "0.bias", "2.weight", "2.bias"]
    torch.testing.assert_close(model(x), local_model(x))


@pytest.mark.parametrize("stored_name", ["0.weight", "1.weight"])
def test_tied_weight_attaches_under_either_name(
    admin_client, compute_client, prefix, stored_name
):
    model, token_ids = make_tied_model(), torch.tensor([3, 9])
    expected = model(token_ids)
    admin_client.put(prefix + stored_name, model[0].weight)
    with torch.device("meta"):
        meta_model = make_tied_model()
    for attached_model, client in (model, compute_client), (meta_model, admin_client):
        gemmd.torch.offload(attached_model, client, prefix)
        assert attached_model[0].weight is attached_model[1].weight
        assert list_remote_names(attached_model) == ["0.weight"]
        torch.testing.assert_close(attached_model(token_ids), expected)
    assert len(admin_client.list(prefix)) == 1


def test_offload_is_idempotent_and_works_in_inference_mode(client, prefix):
    model, x = make_mlp(), torch.randn(4, 8)
    expected = model(x)
    with torch.inference_mode():
        for _ in range(2):
            gemmd.torch.offload(model, client, prefix)
    torch.testing.assert_close(model(x), expected)


@pytest.mark.parametrize(
    "grad_mode", [torch.enable_grad, torch.no_grad, torch.inference_mode]
)
def test_transformer_matches_local_model(
    admin_client, compute_client, prefix, grad_mode
):
    """Without gradients, the local encoder takes the fused fast path."""
    model = nn.Transformer(8, 2, 1, 1, 16, batch_first=True).eval()
    source, target = torch.randn(2, 5, 8), torch.randn(2, 3, 8)
    padding_mask = torch.arange(5) >= torch.tensor([[5], [3]])
    masks = {
        "src_key_padding_mask": padding_mask,
        "memory_key_padding_mask": padding_mask,
    }
    gemmd.torch.offload(copy.deepcopy(model), admin_client, prefix)
    remote_model = gemmd.torch.offload(copy.deepcopy(model), compute_client, prefix)
    assert "encoder.layers.0.self_attn.in_proj_weight" in list_remote_names(
        remote_model
    )
    with grad_mode():
        expected = model(source, target, **masks)
        torch.testing.assert_close(remote_model(source, target, **masks), expected)


def test_compute_role_requires_only_weights_of_plain_linear_layers(
    admin_client, compute_client, prefix
):
    model, x = nn.TransformerEncoderLayer(8, 2, 16).eval(), torch.randn(5, 8)
    expected = model(x)
    with pytest.raises(gemmd.PermissionDeniedError):
        gemmd.torch.offload(model, compute_client, prefix)
    names = ["linear1.weight", "linear1.bias", "linear2.weight", "linear2.bias"]
    for name in names:
        admin_client.put(prefix + name, model.get_parameter(name))
    gemmd.torch.offload(model, compute_client, prefix)
    assert list_remote_names(model) == names
    torch.testing.assert_close(model(x), expected)


def test_layers_that_compute_their_weight_stay_local(client, prefix):
    class AbsoluteLinear(nn.Linear):
        def forward(self, x):
            return nn.functional.linear(x, self.weight.abs())

    normalized_layer = nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))
    model = nn.Sequential(AbsoluteLinear(8, 8), normalized_layer, nn.LazyLinear(3))
    assert list_remote_names(gemmd.torch.offload(model, client, prefix)) == []
