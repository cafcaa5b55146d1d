"""The optimizers against torch.optim."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file

import normfuse as nf

DEVICES = pytest.mark.parametrize("device", ["cpu", "sim"])
KINDS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "nesterov": True}),
    ("Adam", {"lr": 0.01}),
    ("Adam", {"lr": 0.01, "betas": (0.0, 0.99999), "eps": 1e-3, "weight_decay": 0.1}),
    ("AdamW", {"lr": 0.01}),
    ("AdamW", {"lr": 0.01, "weight_decay": 2.0}),
]


def noise(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


@DEVICES
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-13)])
@pytest.mark.parametrize(("kind", "options"), KINDS)
def test_steps_are_pytorchs(kind, options, dtype, tolerance, device):
    torch = pytest.importorskip("torch")
    weights = list(noise(2, 5, 37, dtype=dtype))
    theirs = [torch.tensor(weight, dtype=torch.float64) for weight in weights]
    ours, peer = getattr(nf, kind)(**options, device=device), getattr(torch.optim, kind)
    peer = peer(theirs, **options)
    for step, (first, second) in enumerate(noise(12, 2, 5, 37, dtype=dtype, seed=1)):
        gradients = [first, second if step % 3 else None]
        ours.lr = peer.param_groups[0]["lr"] = options["lr"] / (1 + step)
        ours.step(weights, gradients, scale=0.5)
        for tensor, gradient in zip(theirs, gradients, strict=True):
            tensor.grad = None if gradient is None else 0.5 * torch.tensor(gradient).double()
        peer.step()
        if step == 0:
            compilations = nf.stats().compilations
    assert_allclose(weights, np.array([t.numpy() for t in theirs]), tolerance, tolerance)
    assert nf.stats().compilations <= compilations + 2  # The second tensor is aligned otherwise.


def test_a_pytorch_model_with_half_weights_gets_f32_moments():
    torch = pytest.importorskip("torch")
    weight = torch.nn.Parameter(torch.ones(4, 8, dtype=torch.bfloat16))
    bias = torch.nn.Parameter(torch.ones(8))
    optimizer = nf.AdamW(lr=0.25, weight_decay=1.0)
    loss = (weight * weight + bias).sum()
    loss.backward(retain_graph=True)
    optimizer.step({"w": weight, "b": bias}, no_decay=["b"])
    assert weight.unique().tolist() == [0.5]
    assert bias.unique().tolist() == pytest.approx([0.75])
    assert optimizer.state_dict()["adam.second.w"].dtype == torch.float32
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@DEVICES
@pytest.mark.parametrize(("kind", "options"), KINDS[1::2])
def test_a_bad_gradient_keeps_its_weight_and_moments(kind, options, device):
    optimizer, weight = getattr(nf, kind)(**options, device=device), noise(4)
    optimizer.step(weight, noise(4, seed=1))
    before = {"w": weight.copy(), **optimizer.state_dict()}
    optimizer.step(weight, np.array([np.nan, np.inf, -np.inf, 1], np.float32))
    for name, now in {"w": weight, **optimizer.state_dict()}.items():
        if ".steps." not in name:
            assert_array_equal(now == before[name], [True, True, True, False], name)


@DEVICES
def test_clamps_and_a_zero_eps(device):
    weight = np.array([0, 0, 0, 0.9], np.float32)
    gradient = np.array([100, -100, 0.0625, -100], np.float32)
    nf.SGD(1.0, max_step=0.125, max_weight=1, device=device).step(weight, gradient)
    assert_array_equal(weight, [-0.125, 0.125, -0.0625, 1])
    nf.SGD(1e9, device=device).step(weight, gradient)
    assert_array_equal(abs(weight), 1e6)

    weight = np.zeros(4, np.float32)
    nf.Adam(0.5, eps=0, device=device).step(weight, np.array([0, 1e-30, 1e30, -3], np.float32))
    assert_allclose(weight, [0, 0, 0, 0.5], 1e-6)


@DEVICES
def test_a_step_is_one_kernel_that_touches_each_tensor_once(device):
    kernels = nf.load(Path(nf.__file__).with_name("optimizers.fuse"), device)
    w, g, m, v = noise(4, 64, 256)
    adam = kernels.adam.explain(w, g, m, v, *[0.5] * 10, True, np.ones((), np.float32), 0)
    sgd = kernels.sgd.explain(w, g, m, *[0.5] * 6, False)
    assert (adam.forward_kernels, adam.workspace_bytes, sgd.forward_kernels) == (1, 0, 1)
    assert (adam.bytes_moved // w.nbytes, sgd.bytes_moved // w.nbytes) == (7, 5)


@pytest.mark.parametrize(("kind", "options"), KINDS[1::2])
def test_a_saved_state_resumes_bit_for_bit(kind, options, tmp_path):
    first, second = (getattr(nf, kind)(**options) for _ in range(2))
    weight, gradients = noise(3, 5), noise(6, 3, 5, seed=1)
    for gradient in gradients[:3]:
        first.step({"layer.w": weight}, {"layer.w": gradient})
    state, resumed = first.state_dict(), weight.copy()
    for gradient in gradients[3:]:
        first.step({"layer.w": weight}, {"layer.w": gradient})
    save_file(state, tmp_path / "state.safetensors")
    second.load_state_dict(load_file(tmp_path / "state.safetensors"))
    with pytest.raises(nf.Error, match="the state lacks"):
        second.load_state_dict(dict(list(state.items())[1:]))
    with pytest.raises(nf.Error, match="'other' is not part of the state"):
        second.load_state_dict({"other": weight})
    for gradient in gradients[3:]:
        second.step({"layer.w": resumed}, {"layer.w": gradient})
    assert_array_equal(resumed, weight)
    second.reset()
    assert not second.state_dict()


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda w: nf.SGD(-1), "lr must be a number that is at least 0"),
        (lambda w: nf.SGD(1, max_step=np.nan), "max_step must be"),
        (lambda w: nf.Adam(1, betas=(0.9, 1)), "betas must be .* below 1"),
        (lambda w: nf.Adam(1, betas=0.9), "betas must be two numbers"),
        (lambda w: nf.Adam(1, device="tpu"), "unknown device"),
        (lambda w: nf.SGD(1).step(w), "gradients must be given"),
        (lambda w: nf.SGD(1).step({"a": w}, {"b": w}), "weight a has no gradient"),
        (lambda w: nf.SGD(1).step([w], [w, w]), "2 gradients for 1 weights"),
        (lambda w: nf.SGD(1).step([w, w], [w + 1, w[:2]]), r"weight 1 has the shape \(4,\)"),
        (lambda w: nf.SGD(1).step(w, w + 1, no_decay=["b"]), "no_decay has b"),
        (lambda w: nf.SGD(1).step(w, w), "weight 0: w overlaps gradient"),
    ],
)
def test_a_mistake_moves_nothing(mistake, words):
    weight = noise(4)
    with pytest.raises(nf.Error, match=words):
        mistake(weight)
    assert_array_equal(weight, noise(4))


@DEVICES
def test_adam_with_no_memory_takes_steps_of_the_learning_rate(device):
    w, optimizer = np.zeros(1, np.float32), nf.Adam(0.1, (0, 0), device=device)
    for gradient in (10, 1e-3):
        optimizer.step(w, np.full(1, gradient, np.float32))
    assert_allclose(w, -0.2, rtol=1e-4)


def test_a_step_never_makes_a_weight_nan():
    w, optimizer = np.array([np.inf, 1], np.float32), nf.AdamW(0.1, weight_decay=0, max_weight=None)
    moments = {"adam.first.0": np.zeros_like(w), "adam.second.0": np.array([0, -1], np.float32)}
    optimizer.load_state_dict({**moments, "adam.steps.0": 1})
    optimizer.step(w, np.zeros_like(w), no_decay=0)
    assert_array_equal(w, [np.inf, 1])


def test_a_mistaken_step_moves_no_weight():
    weights, optimizer = list(np.ones((2, 3))), nf.SGD(0.1)
    with pytest.raises(nf.Error, match="weight 1: its gradient must be a tensor of floats"):
        optimizer.step(weights, [np.ones(3), np.ones(3, np.int32)])
    with pytest.raises(nf.Error, match="no weights"):
        optimizer.step(iter([]), [])
    assert_array_equal(weights, 1)


def test_sgd_loads_its_own_state_after_its_momentum_is_dropped():
    optimizer = nf.SGD(0.1, 0.9)
    optimizer.step(np.ones(3), np.ones(3))
    optimizer.momentum = 0
    optimizer.load_state_dict(optimizer.state_dict())
    assert not optimizer.state_dict()
