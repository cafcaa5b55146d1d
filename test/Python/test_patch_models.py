"""Small, randomly initialised models of transformers and diffusers."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from patched_models import assert_same_step, left_to_pytorch, twins  # noqa: E402

DECODER = {
    **{"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2},
    **{"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16},
}
LANGUAGE_MODELS = {
    "gpt2": ({"vocab_size": 50, "n_embd": 32, "n_layer": 2, "n_head": 2}, 5, "layer_norm"),
    "t5": ({"vocab_size": 50, "d_model": 32, "d_ff": 48, "num_layers": 2}, 12, "rms_norm"),
    "llama": (DECODER, 5, "rms_norm"),
    "gemma": (DECODER, 5, "rms_norm * (1 + weight)"),
    "qwen3": (DECODER, 9, "rms_norm"),
}


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def model_of(name, **settings):
    return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name, **settings))


def hidden_states(model, x):
    torch.manual_seed(0)  # For dropout.
    is_t5 = model.config.is_encoder_decoder
    return model(x, **({"decoder_input_ids": x} if is_t5 else {})).last_hidden_state


@pytest.mark.parametrize("name", LANGUAGE_MODELS)
def test_language_models(name):
    settings, count, formula = LANGUAGE_MODELS[name]
    original, patched, report = twins(model_of(name, **settings))
    assert list(report.changed.values()) == [formula] * count and not report.left
    tokens = torch.randint(50, (2, 7))
    assert_same_step(original, patched, tokens, hidden_states)
    assert set(left_to_pytorch(hidden_states, patched, tokens)) <= {"silu", "relu"}


@pytest.mark.parametrize("name", ["t5", "llama", "gemma"])
def test_each_norm_rounds_where_it_did_and_keeps_its_type(name):
    model = model_of(name, **LANGUAGE_MODELS[name][0])
    original, patched, _ = twins(model.encoder.final_layer_norm if name == "t5" else model.norm)
    f32, bf16 = torch.float32, torch.bfloat16
    for x_type, weight_type in ((bf16, f32), (f32, bf16), (bf16, bf16)):
        x = torch.randn(64, 32).to(x_type)
        with torch.no_grad():
            wanted, got = original.to(weight_type)(x), patched.to(weight_type)(x)
            assert not left_to_pytorch(patched, x)
        assert got.dtype == wanted.dtype
        assert torch.isclose(got, wanted, rtol=1e-5, atol=0).float().mean() > 0.99


def test_resnet():
    settings = {"embedding_size": 8, "hidden_sizes": [32, 32], "depths": [1, 1]}
    original, patched, report = twins(model_of("resnet", **settings))
    assert sorted(report.changed.values()) == ["batch_norm"] * 4 + ["batch_norm + relu"] * 5
    images = torch.randn(4, 3, 32, 32)
    for training in (True, False):
        assert_same_step(original.train(training), patched.train(training), images, hidden_states)
    # Those after the residual sums.
    assert left_to_pytorch(patched, images) == ["relu"] * 2


def test_a_vae():
    diffusers = pytest.importorskip("diffusers")
    model = diffusers.AutoencoderKL(block_out_channels=[8], norm_num_groups=2)
    original, patched, report = twins(model)
    unfused = [name for name, formula in report.changed.items() if formula != "group_norm + silu"]
    assert unfused == [
        f"{half}.mid_block.attentions.0.group_norm" for half in ("encoder", "decoder")
    ]
    images = torch.randn(2, 3, 8, 8)
    assert_same_step(original, patched, images, lambda model, x: model(x).sample)
    assert not left_to_pytorch(patched, images)


@pytest.mark.parametrize("mode", ["default", "scale_shift"])
def test_a_block_whose_activation_also_serves_the_time_embedding(mode):
    resnet = pytest.importorskip("diffusers.models.resnet")
    block = resnet.ResnetBlock2D(in_channels=8, temb_channels=4, groups=2, time_embedding_norm=mode)
    original, patched, _ = twins(block)
    x, time = torch.randn(2, 8, 4, 4), torch.randn(2, 4)
    assert_same_step(original, patched, x, lambda model, x: model(x, time))
    assert left_to_pytorch(patched, x, time) == ["silu"] * (1 if mode == "default" else 2)
