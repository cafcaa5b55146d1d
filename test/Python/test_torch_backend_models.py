"""Small, randomly initialised models of transformers and diffusers, through the backend."""

import copy

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from normfuse.torch import graph_reports, patch  # noqa: E402

LLAMA = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 16}
SETTINGS = {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2},
    "t5": {"d_model": 32, "d_ff": 48, "num_layers": 1, "num_heads": 2, "d_kv": 8},
    "llama": {**LLAMA, "num_attention_heads": 2, "num_key_value_heads": 1},
}


@pytest.fixture(autouse=True)
def _fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def model_of(name, **settings):
    return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name, **settings))


def assert_same_steps(model, batches, other=None):
    """Gives the names of the operations that were left to PyTorch."""
    other = other or copy.deepcopy(model)
    compiled = torch.compile(other, backend="normfuse", fullgraph=True)

    def step(call, owner, batch):
        torch.manual_seed(1)  # For dropout.
        found = call(**batch)
        y = found if isinstance(found, torch.Tensor) else found.last_hidden_state
        loss = (y * torch.randn(y.shape)).mean()
        return y, torch.autograd.grad(loss, [*owner.parameters()]), owner.state_dict()

    for batch in batches:
        found, wanted = step(compiled, other, batch), step(model, model, batch)
        torch.testing.assert_close(found, wanted, rtol=1e-4, atol=5e-5)
    return {each.operation for each in graph_reports()[-1].left}


@pytest.mark.parametrize("name", SETTINGS)
def test_language_models_at_two_sizes(name):
    model = model_of(name, vocab_size=50, use_cache=False, **SETTINGS[name]).train(name == "t5")
    keys = ["input_ids", "decoder_input_ids"][: 1 + (name == "t5")]
    batches = [dict.fromkeys(keys, torch.randint(50, sizes)) for sizes in [(2, 7), (3, 5)]]
    left = assert_same_steps(model, batches)
    assert "embedding" in left and not left & {"linear", "addmm", "layer_norm", "rsqrt", "tanh"}


def test_a_resnet():
    model = model_of("resnet", embedding_size=8, hidden_sizes=[16], depths=[2]).train()
    left = assert_same_steps(model, [{"pixel_values": torch.randn(3, 3, 24, 24)}] * 2)
    assert "conv2d" in left and not left & {"batch_norm", "relu", "iadd"}


@pytest.mark.parametrize("is_patched", [False, True])
def test_a_vae(is_patched):
    vae = pytest.importorskip("diffusers.models.autoencoders.vae")
    model = vae.Decoder(4, 3, ("UpDecoderBlock2D",), (8,), layers_per_block=0, norm_num_groups=2)
    other = copy.deepcopy(model)
    if is_patched:
        patch(other)
    left = assert_same_steps(model, [{"sample": torch.randn(2, 4, 5, 5)}], other)
    assert not left & {"group_norm", "silu", "scaled_dot_product_attention"}
