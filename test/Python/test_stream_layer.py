"""nf.StreamNorm against a model in NumPy."""

import copy
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from stream_model import (
    DEVICES,
    WIDTH,
    Model,
    assert_same_state,
    assert_trains_alike,
    new_layer,
    samples,
    train,
    trained,
)

import normfuse as nf


@DEVICES
@pytest.mark.parametrize("activation", [None, "tanh", "sigmoid", "prelu"])
@pytest.mark.parametrize("shape", [(12,), (4, 5)], ids=["samples", "blocks"])
def test_adam_through_each_activation(shape, activation, device):
    layer = new_layer(device)
    assert_trains_alike(layer, Model(), samples(*shape), activation=activation)
    assert layer.device == device


@DEVICES
@pytest.mark.parametrize("momentum", [0, 0.9])
def test_sgd_in_mini_batches_with_no_weight_decay(momentum, device):
    layer = new_layer(device, nf.SGD(0.05, momentum, weight_decay=0.5))
    assert_trains_alike(layer, Model(0.05, momentum), samples(12), batch=4)


@DEVICES
def test_single_precision(device):
    layer, model, xs = new_layer(device, dtype="f32"), Model(), samples(30, dtype=np.float32)
    assert layer(xs[:5]).dtype == np.float32
    model(xs[:5])
    assert_trains_alike(layer, model, xs[5:], tolerance=2e-5)


@DEVICES
@pytest.mark.parametrize(("dtype", "kind"), [("f32", np.float32), ("f64", np.float64)])
def test_a_block_has_the_bits_of_its_samples_in_order(dtype, kind, device):
    whole, parts = new_layer(device, dtype=dtype), new_layer(device, dtype=dtype)
    xs, dys = samples(2, 20, dtype=kind)
    expected = [(parts(x), parts.backward(dy)) for x, dy in zip(xs, dys, strict=True)]
    assert_array_equal(np.stack([whole(xs), whole.backward(dys)], 1), expected)
    assert_array_equal(list(whole.gradients().values()), list(parts.gradients().values()))
    assert_same_state(whole, parts)


@DEVICES
def test_any_strides_and_any_number_of_samples(device):
    layer, model, big = new_layer(device), Model(), np.tile(samples(6), 2)
    strided = [big[0, ::2], big[::-2, :WIDTH], np.asfortranarray(big[:, 1 : WIDTH + 1])]
    for x in (*strided, big[:1, :WIDTH], np.broadcast_to(0.5, (3, WIDTH))):
        assert_allclose([layer(x), layer.backward(x)], [model(x), model.backward(x)], atol=1e-9)
    assert layer(samples(0)).shape == layer.backward(samples(0)).shape == (0, WIDTH)
    assert_same_state(layer, model, 1e-9)


@pytest.mark.parametrize("width", [1, WIDTH, 3000])
@pytest.mark.parametrize("leading", [(), (9,)])
def test_each_call_is_one_launch(leading, width):
    layer, x = nf.StreamNorm(width, 8, device="sim"), np.ones((*leading, width), np.float32)
    for call in (lambda: layer(x), lambda: layer.backward(x, "tanh"), layer.step):
        before = nf.sim.launches()
        call()
        assert nf.sim.launches() == before + 1


@DEVICES
def test_the_floor_of_a_saturated_units_derivative(device):
    layer, x = new_layer(device, min_derivative=0.25), np.ones(WIDTH)
    layer(x)
    assert_array_equal(layer.backward(x, "tanh"), 2 * 0.25)
    assert_array_equal(layer.backward(x, "sigmoid", min_derivative=0.125), 0.125)


@DEVICES
def test_wild_inputs_are_healed_and_counted(device):
    layer, xs = new_layer(device), samples(3, 4)
    xs[0, 1, 0], xs[0, 2, 0], xs[1, 0, 2], xs[..., 3] = np.nan, np.inf, -1e30, 0.25
    assert_trains_alike(layer, Model(), xs)
    found = layer.diagnostics()
    assert (found.healed_inputs, found.healed_state, found.units_at_floor) == (3, 0, 1)


def test_counts_stay_exact_past_the_last_whole_f32():
    layer, block = nf.StreamNorm(1, 8), np.full((2**20 + 1, 1), np.nan, np.float32)
    for _ in range(17):
        layer(block)
    assert layer.diagnostics().healed_inputs == 17 * len(block) > 2**24


def poisoned(device):
    layer = trained(device)
    state = layer.state_dict()
    state["mean"][0], state["var"][1], state["var"][2] = np.nan, np.inf, -1
    state["gamma"][3], state["beta"][4] = np.nan, np.inf
    state["adam.first.beta"][5], state["adam.second.gamma"][6] = np.nan, -1
    layer.load_state_dict(state)
    return layer


@DEVICES
def test_poisoned_state_heals_once(device):
    layer, healthy, xs = poisoned(device), trained(device), samples(2, 3, seed=3)
    state = healthy.state_dict()
    state["mean"][0], state["var"][1:3], state["gamma"][3], state["beta"][4] = xs[0, 0, 0], 0, 1, 0
    state["adam.first.beta"][5] = state["adam.second.gamma"][6] = 0
    healthy.load_state_dict({**state, "healed_state": 7})
    assert_trains_alike(layer, healthy, xs, tolerance=0)


@DEVICES
def test_a_frozen_layer_is_a_pure_function(device):
    layer, model, xs = new_layer(device), Model(), samples(3, seed=2)
    assert_trains_alike(layer, model, samples(5))
    layer.frozen = model.frozen = True
    assert_trains_alike(layer, model, xs)

    layer = poisoned(device)
    layer.frozen, before, xs[0, 7] = True, layer.state_dict(), np.nan
    assert_array_equal(layer(xs), [layer(x) for x in xs])
    assert np.isfinite(layer(xs)).all()
    assert_same_state(layer, before)


@DEVICES
@pytest.mark.parametrize("window", [1, 0])
def test_a_short_window_is_the_identity_and_learns_nothing(window, device):
    layer, (x, dy) = new_layer(device, window=window), samples(2)
    before, x[0] = layer.state_dict(), np.inf
    assert_array_equal([layer(x), layer.backward(dy)], [x, dy])
    assert_array_equal(layer.backward(dy, "prelu"), np.where(x >= 0, dy, 0.01 * dy))
    layer.step()
    assert_same_state(layer, before)


@DEVICES
def test_clamps(device):
    layer = new_layer(device, nf.SGD(1.0, max_step=0.75, max_weight=1.25))
    for expected in (-0.75, -1.25):
        train(layer, samples(1), batch=2)
        layer.backward(np.full(WIDTH, 100.0))
        layer.step()
        assert_array_equal(layer.state_dict()["beta"], expected)


@DEVICES
def test_a_unit_with_either_gradient_not_finite_keeps_its_parameters_and_moments(device):
    layer, dy = trained(device, nf.SGD(0.1, 0.5)), np.ones(WIDTH)
    layer.frozen, before = True, layer.state_dict()
    dy[:2] = np.nan, 1e305
    layer(np.full(WIDTH, 1e6))
    layer.backward(dy)
    assert np.isfinite(layer.gradients()["beta"][1])
    layer.step()
    for name in ("gamma", "beta", "sgd.velocity.gamma", "sgd.velocity.beta"):
        assert_array_equal(layer.state_dict()[name] == before[name], np.arange(WIDTH) < 2)
    assert layer.diagnostics().skipped_updates == 2


@DEVICES
def test_with_no_eps_a_zero_moment_gives_no_step(device):
    layer = new_layer(device, nf.Adam(0.1, eps=0))
    train(layer, samples(1))
    assert_array_equal(layer.state_dict()["gamma"], 1)
    assert_allclose(abs(layer.state_dict()["beta"]), 0.1)


@DEVICES
def test_zero_grad_and_reset_optimizer(device):
    layer, model = new_layer(device), Model()
    assert_trains_alike(layer, model, samples(5), batch=2)
    layer.reset_optimizer()
    model.first, model.second, model.steps = 0, 0, 0
    assert_trains_alike(layer, model, samples(3), batch=2)
    layer.zero_grad()
    model.sums *= 0
    assert_trains_alike(layer, model, samples(2))


@DEVICES
def test_a_new_learning_rate_compiles_nothing(device):
    layer, model = new_layer(device), Model()
    assert_trains_alike(layer, model, samples(3))
    before = nf.stats().compilations
    layer.optimizer.lr = model.lr = 0.5
    assert_trains_alike(layer, model, samples(1))
    layer.lr = model.lr = 0.125
    assert_trains_alike(layer, model, samples(1))
    assert nf.stats().compilations == before


def test_another_kind_of_optimizer_starts_afresh():
    layer, model = new_layer(), Model()
    assert_trains_alike(layer, model, samples(3))
    layer.optimizer, model.momentum, model.first = nf.SGD(0.01, 0.5), 0.5, 0
    assert_trains_alike(layer, model, samples(3))


@DEVICES
def test_diagnostics(device):
    layer = poisoned(device)
    found, state = layer.diagnostics(), layer.state_dict()
    for name in ("gamma", "beta", "var"):
        finite = state[name][np.isfinite(state[name])]
        assert_allclose(
            getattr(found, name), [finite.min(), finite.mean(), finite.max(), finite.std()]
        )
    assert (found.units_at_floor, found.seen, found.steps, found.device) == (2, 5, 5, device)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_a_copy_goes_its_own_way(clone):
    layer = trained()
    assert_trains_alike(clone(layer), layer, samples(3), tolerance=0)


def test_threads_take_turns():
    layer, block = nf.StreamNorm(1024, 2**20), np.ones((64, 1024), np.float32)

    def work(_):
        layer(block)
        return layer.diagnostics().seen

    with ThreadPoolExecutor(4) as pool:
        assert all(seen % 64 == 0 for seen in pool.map(work, range(100)))
    assert layer.diagnostics().seen == 6400


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda _: nf.StreamNorm(0, 4), "width must be from 1"),
        (lambda _: nf.StreamNorm(2.5, 4), "width must be an int"),
        (lambda _: nf.StreamNorm(4, 2**24 + 1), "window must be at most"),
        (lambda _: nf.StreamNorm(4, 4, dtype="f16"), "f32 or f64, not f16"),
        (lambda _: nf.StreamNorm(4, 4, device="tpu"), "unknown device"),
        (lambda _: nf.StreamNorm(4, 4, device="cuda:99"), "not available"),
        (lambda _: nf.StreamNorm(4, 4, "adam"), "optimizer must be"),
        (lambda _: nf.StreamNorm(4, 4, min_derivative=-1), "min_derivative"),
        (lambda _: new_layer().backward(samples()), "needs a forward call"),
        (lambda layer: layer(samples()[1:]), "x is 36xf64, but the layer takes 37xf64 or Tx37xf64"),
        (lambda layer: layer(samples(dtype=np.float32)), "x is 37xf32"),
        (lambda layer: layer(samples(2, 2)), "x is 2x2x37xf64"),
        (lambda layer: layer([0.0] * WIDTH), "x must be a plain tensor, not list"),
        (lambda layer: layer(None), "x must be a plain tensor"),
        (lambda layer: layer.backward(samples(2)), "dy is 2x37xf64, but must be 37xf64"),
        (lambda layer: layer.backward(samples(), "relu"), "activation must be .* not 'relu'"),
        (lambda layer: layer.step(float("nan")), "scale must be finite"),
        (lambda layer: layer.step("1"), "scale must be a number"),
        (lambda layer: (setattr(layer, "lr", -1), layer.step()), "lr must be"),
    ],
)
def test_a_mistake_changes_nothing(mistake, words):
    layer = trained()
    with pytest.raises(nf.Error, match=words):
        mistake(layer)
    assert_same_state(layer, trained())


def test_the_layer_needs_no_pytorch():
    script = "import sys, normfuse as nf; nf.StreamNorm(4, 4).step(); exit('torch' in sys.modules)"
    environment = {**os.environ, "PYTHONPATH": str(Path(nf.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_adam_skips_and_counts_a_whole_unit_if_one_square_overflows():
    layer = nf.StreamNorm(1, 10)
    layer(np.array([[0], [2], [1.001]], np.float32))
    layer.backward(np.array([[0], [0], [1e20]], np.float32))
    layer.step()
    assert (layer.state_dict()["gamma"], layer.diagnostics().skipped_updates) == (1, 1)


def test_a_new_optimizer_is_in_the_state_at_once():
    layer = trained()
    layer.optimizer = nf.SGD(0.1)
    assert "sgd.steps" in layer.state_dict()
    with pytest.raises(nf.Error, match="optimizer must be"):
        layer.optimizer = "adam"
    assert layer.optimizer.lr == 0.1
