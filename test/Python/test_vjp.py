"""Gradients through nf.vjp, against central differences of the formula in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import normfuse as nf

x, residual, dy, dh = np.random.default_rng(0).standard_normal((4, 3, 5))
w = np.linspace(-1, 2, 5)


def rms(x, w, eps=1e-6):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * w


def gradient(loss, at):
    steps = 1e-6 * np.eye(at.size).reshape(-1, *at.shape)
    return np.reshape([(loss(at + s) - loss(at - s)) / 2e-6 for s in steps], at.shape)


def assert_near(got, want):
    assert_allclose(got, want, atol=1e-7)


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_every_float_tensor_gets_a_gradient(source, device):
    (_, h), pullback = nf.vjp(nf.parse(source, device).add_rms, x, residual, w=w)
    found = pullback(dy, dh)
    assert list(found) == ["x", "residual", "w"]
    assert_near(found["x"], gradient(lambda h: (rms(h, w) * dy + h * dh).sum(), h))
    assert_array_equal(found["residual"], found["x"])
    assert_near(found["w"], gradient(lambda w: (rms(h, w) * dy).sum(), w))


def test_each_pullback_remembers_its_own_floats(norms):
    pullbacks = {eps: nf.vjp(norms.rms, x, w, eps)[1] for eps in (0.5, 4.0)}
    for eps, pullback in pullbacks.items():
        assert_near(pullback(dy)["x"], gradient(lambda x, e=eps: (rms(x, w, e) * dy).sum(), x))
    scalings = [nf.vjp(norms.scale, x, by)[1] for by in (2.0, 3.0)]
    assert_array_equal([pullback(dy)["x"] for pullback in scalings], [2 * dy, 3 * dy])


def test_a_result_may_go_unused(norms):
    _, pullback = nf.vjp(norms.add_rms, x, residual, w)
    found = pullback(None, dh)
    assert_array_equal(found["x"], dh)
    assert not found["w"].any()
    assert not any(value.any() for value in pullback(None, None).values())


def test_a_constant_result_needs_no_cotangent(norms):
    (_, peak), pullback = nf.vjp(norms.with_peak, x)
    for cotangents in [(dy,), (dy, None), (dy, peak), ((dy, peak),)]:
        assert_near(pullback(*cotangents)["x"], 2 * x * dy)


def test_masks_and_none_have_no_gradient(norms):
    assert list(nf.vjp(norms.rms, x)[1](dy)) == ["x"]
    found = nf.vjp(norms.masked, w, w > 0)[1](w)
    assert list(found) == ["x"]
    assert_array_equal(found["x"], np.maximum(w, 0))


def test_wrt_chooses_the_gradients(norms):
    found = nf.vjp(norms.rms, x, w, wrt="w")[1](dy)
    assert list(found) == ["w"]
    assert_near(found["w"], (rms(x, 1) * dy).sum(0))
    assert nf.vjp(norms.rms, x, w, wrt=[])[1](dy) == {}


def test_into_adds_to_a_view(norms):
    _, pullback = nf.vjp(norms.rms, x, w)
    totals = np.ones((5, 2))
    for _ in range(2):
        found = pullback(dy, into={"w": totals[::-1, 0]})
    assert_near(found["w"], 1 + 2 * (rms(x, 1) * dy).sum(0))
    assert np.shares_memory(found["w"], totals) and (totals[:, 1] == 1).all()


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize(
    "body", ["x / 3", "mean(x, 0)", "mean(x.T, 1)", "mean(x[::-1], 0)", "mean(reshape(x, -1)) * 5"]
)
def test_a_gradient_is_not_rounded_on_its_way_into_a_wider_buffer(body, device):
    f = nf.parse(f"def f(x: Tensor[N, D]): return {body}", device).f
    y, pullback = nf.vjp(f, x.astype(np.float16))
    found = pullback(np.ones_like(y), into={"x": np.zeros(x.shape, np.float32)})
    assert_allclose(found["x"], 1 / 3, rtol=1e-6)


def test_a_pullback_keeps_temporary_arguments_alive(norms):
    _, pullback = nf.vjp(norms.rms, x + 0, w + 0)
    litter = [np.full_like(array, np.nan) for array in (x, w) * 4]
    assert_near(pullback(dy)["x"], gradient(lambda x: (rms(x, w) * dy).sum(), x))
    assert litter


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p(), r"each result \(out\), but was given 0"),
        (lambda p: p(dy, dy), "but was given 2"),
        (lambda p: p(dy.T), "the cotangent of out is 5x3xf64"),
        (lambda p: p(1.0), "the cotangent of out must be a plain tensor"),
        (lambda p: p(dy, into=w), "into must map"),
        (lambda p: p(dy, into={"eps": w}), "into names 'eps'"),
        (lambda p: p(dy, into={"w": None}), "the buffer for the gradient of w must be"),
        (lambda p: p(dy, into={"w": np.zeros(4)}), "the buffer for the gradient of w is 4xf64"),
        (lambda p: p(dy, into={"w": np.broadcast_to(np.zeros(5), 5)}), "of w is read-only"),
        (lambda p: p(dy, into={"x": dy}), "the gradient of x overlaps the cotangent"),
        (lambda p: nf.vjp(print, x), "must be a normfuse kernel"),
    ],
)
def test_a_mistake_is_named(norms, call, message):
    with pytest.raises(nf.Error, match=message):
        call(nf.vjp(norms.rms, x, w)[1])


@pytest.mark.parametrize(
    ("wrt", "message"), [("v", "names 'v'"), (3, "names 3"), ("eps", "eps is not a float")]
)
def test_wrt_must_name_float_tensors(norms, wrt, message):
    with pytest.raises(nf.Error, match=message):
        nf.vjp(norms.rms, x, w, wrt=wrt)
