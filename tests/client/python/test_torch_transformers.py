"""gemmd.torch.offload on Transformers models and PEFT adapters."""

import copy
import os
import subprocess
import sys

import gemmd
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TOKEN_IDS = torch.tensor([[1, 5, 9, 13, 2, 7], [4, 4, 8, 30, 3, 11]])
COMMON_OPTIONS = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 2}
ATTENTION_OPTIONS = {"num_attention_heads": 2, "intermediate_size": 24}
CONFIG_OPTIONS = {
    "gpt2": {"num_attention_heads": 2, "bos_token_id": 0, "eos_token_id": 0},
    "llama": ATTENTION_OPTIONS,
    "mamba": {"state_size": 4},
    "mixtral": ATTENTION_OPTIONS | {"num_key_value_heads": 2, "num_local_experts": 4},
    "wavlm": ATTENTION_OPTIONS
    | {
        "conv_dim": (8, 8),
        "conv_stride": (2, 2),
        "conv_kernel": (3, 3),
        "num_conv_pos_embeddings": 4,
        "num_conv_pos_embedding_groups": 2,
    },
}


def make_model(model_type, **options):
    config = transformers.AutoConfig.for_model(
        model_type, **COMMON_OPTIONS, **CONFIG_OPTIONS[model_type], **options
    )
    is_audio = model_type == "wavlm"
    factory = transformers.AutoModel if is_audio else transformers.AutoModelForCausalLM
    torch.manual_seed(0)
    model = factory.from_config(config).eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)  # Biases start as zeros.
    return model


@torch.no_grad()
def run_model(model):
    if model.config.model_type == "wavlm":
        return model(torch.arange(128.0).sin().view(2, 64))[0]
    return model(TOKEN_IDS)[0]


def assert_linear_layers_are_offloaded(model):
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear | transformers.pytorch_utils.Conv1D):
            assert isinstance(module.weight, gemmd.torch.RemoteTensor), name


@pytest.mark.parametrize("model_type", CONFIG_OPTIONS)
def test_model_runs_without_downloads(admin_client, compute_client, prefix, model_type):
    model = make_model(model_type)
    expected = run_model(model)
    gemmd.torch.offload(make_model(model_type), admin_client, prefix)
    gemmd.torch.offload(model, compute_client, prefix)
    assert_linear_layers_are_offloaded(model)
    torch.testing.assert_close(run_model(model), expected)
    with torch.inference_mode():
        torch.testing.assert_close(run_model(copy.deepcopy(model)), expected)


@pytest.mark.parametrize("implementation", ["eager", "grouped_mm", "batched_mm"])
def test_experts_attach_to_meta_parameters(client, prefix, implementation):
    model = make_model("mixtral")
    model.set_experts_implementation(implementation)
    expected = run_model(model)
    for name, tensor in model.state_dict().items():
        client.put(prefix + name, tensor)
    experts = model.model.layers[0].mlp.experts.to("meta")
    gemmd.torch.offload(model, client, prefix)
    assert isinstance(experts.gate_up_proj, gemmd.torch.RemoteTensor)
    torch.testing.assert_close(run_model(model), expected)


@pytest.mark.parametrize("model_type", CONFIG_OPTIONS)
def test_save_pretrained_is_complete(client, prefix, tmp_path, model_type):
    model = gemmd.torch.offload(make_model(model_type), client, prefix)
    model.save_pretrained(tmp_path)
    actual = type(model).from_pretrained(tmp_path).state_dict()
    expected = make_model(model_type).state_dict()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("is_tied_by_identity", [True, False])
def test_meta_model_attaches_to_loaded_checkpoint(
    start_daemon, tmp_path, is_tied_by_identity
):
    local_model = make_model("gpt2")
    local_model.save_pretrained(tmp_path)
    model = make_model("gpt2").to("meta")
    if is_tied_by_identity:
        model.tie_weights()
    with (
        start_daemon(f"--load=gpt2/={tmp_path / 'model.safetensors'}") as daemon,
        gemmd.Client(daemon.address) as client,
    ):
        gemmd.torch.offload(model, client, "gpt2/")
        assert_linear_layers_are_offloaded(model)
        torch.testing.assert_close(run_model(model), run_model(local_model))


def add_lora_adapter(model):
    peft = pytest.importorskip("peft")
    torch.manual_seed(1)
    config = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    return peft.get_peft_model(model, config).eval()


@pytest.mark.parametrize("safe_merge", [False, True])
@pytest.mark.parametrize("is_adapter_offloaded", [False, True])
def test_lora_runs_and_merge_raises(client, prefix, is_adapter_offloaded, safe_merge):
    expected = run_model(add_lora_adapter(make_model("llama")))
    if is_adapter_offloaded:
        model = gemmd.torch.offload(
            add_lora_adapter(make_model("llama")), client, prefix
        )
    else:
        model = add_lora_adapter(
            gemmd.torch.offload(make_model("llama"), client, prefix)
        )
    torch.testing.assert_close(run_model(model), expected)
    with pytest.raises(gemmd.FailedPreconditionError, match=f"{prefix}.*q_proj"):
        model.merge_and_unload(safe_merge=safe_merge)


@pytest.mark.parametrize(
    "checkpoint_path",
    [
        pytest.param(os.environ["GEMMD_TEST_GPT2"], id="pretrained")
        if "GEMMD_TEST_GPT2" in os.environ
        else pytest.param(None, id="random_weights", marks=pytest.mark.slow)
    ],
)
def test_full_size_gpt2_matches_local_model(client, prefix, checkpoint_path):
    """GEMMD_TEST_GPT2 is the path of openai-community/gpt2's model.safetensors."""
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).eval()
    if checkpoint_path:
        state_dict = pytest.importorskip("safetensors.torch").load_file(checkpoint_path)
        names = model.transformer.state_dict()
        model.transformer.load_state_dict({name: state_dict[name] for name in names})
    prompt = torch.tensor([[464, 3139, 286, 4881, 318]])  # The capital of France is
    options = {
        "max_new_tokens": 8,
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    expected = model.generate(prompt, **options)

    gemmd.torch.offload(model, client, prefix)
    actual = model.generate(prompt, **options)

    assert_linear_layers_are_offloaded(model)
    assert len(client.list(prefix)) == 12 * 8 + 1
    assert torch.equal(actual.sequences, expected.sequences)
    torch.testing.assert_close(actual.logits, expected.logits, rtol=1e-5, atol=1e-4)


@pytest.mark.slow
def test_minilm_example_matches_local_model(root, address):
    example = root / "examples/minilm.py"
    subprocess.run([sys.executable, example, "--server", address], check=True)
