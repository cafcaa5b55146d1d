"""Norms over the last axis, through the whole compiler, against NumPy in float64."""

import ml_dtypes
import numpy as np
import pytest

import normfuse as nf
from normfuse import _core

SOURCE = """
def rms(x: Tensor[..., D], w: Tensor[D]):
    return rms_norm(x, w)

def layer(x: Tensor[..., D], w: Tensor[D]):
    return layer_norm(x, w, w)

def weighted_softmax(x: Tensor[..., D], w: Tensor[D]):
    return softmax(x, -1) * w

def squash(x: Tensor[..., D], w: Tensor[D]):
    return tanh(x) * w
"""
# A grain of 1 gives even a small call to every thread.
NORMS = nf.parse(SOURCE, device="cpu", schedule={"grain": 1})
TOLERANCES = {np.float64: 1e-12, np.float32: 1e-5, np.float16: 1e-3, ml_dtypes.bfloat16: 8e-3}
WIDTHS = [1, 2, 7, 16, 31, 33, 64, 100, 129, 768, 2047, 2049, 4096, 9000, 40001]


def mean(x):
    return x.mean(-1, keepdims=True)


def rms(x, w, dy):
    scale = (mean(x * x) + 1e-6) ** -0.5
    unit, g = x * scale, dy * w
    return unit * w, scale * (g - unit * mean(g * unit)), dy * unit


def layer(x, w, dy):
    scale = (x.var(-1, keepdims=True) + 1e-5) ** -0.5
    unit, g = (x - mean(x)) * scale, dy * w
    return unit * w + w, scale * (g - mean(g) - unit * mean(g * unit)), dy * unit + dy


def weighted_softmax(x, w, dy):
    p, g = np.exp(x) / np.exp(x).sum(-1, keepdims=True), dy * w
    return p * w, p * (g - (g * p).sum(-1, keepdims=True)), dy * p


def squash(x, w, dy):
    return np.tanh(x) * w, dy * w / np.cosh(x) ** 2, dy * np.tanh(x)


VIEWS = {
    "dense": lambda make, rows, width: make(rows, width),
    "misaligned": lambda make, rows, width: make(rows * width + 1)[1:].reshape(rows, width),
    "padded": lambda make, rows, width: make(rows, width + 5)[:, 3:-2],
    "stepped": lambda make, rows, width: make(rows, 2 * width)[:, ::2],
    "reversed": lambda make, rows, width: make(rows, width)[::-1, ::-1],
    "transposed": lambda make, rows, width: make(width, rows).T,
    "repeated": lambda make, rows, width: np.broadcast_to(make(width), (rows, width)),
}


@pytest.fixture(autouse=True)
def restore_threads():
    yield
    nf.set_num_threads(None)


def noise_maker(random, dtype):
    return lambda *shape: random.standard_normal(shape).astype(dtype)


def both_directions(kernel, x, w, dy):
    y, pullback = nf.vjp(kernel, x, w)
    gradients = pullback(dy)
    return y, gradients["x"], gradients["w"]


def check(kernel, reference, x, w, dy):
    y, dx, dw = reference(*(array.astype(np.float64) for array in (x, w, dy)))
    tolerance, tiny = TOLERANCES[x.dtype.type], float(ml_dtypes.finfo(x.dtype).smallest_normal)
    for got, wanted in zip(both_directions(kernel, x, w, dy), (y, dx, dw.sum(0)), strict=True):
        assert got.dtype == x.dtype
        # With one or two columns, a norm's dx is what is left of terms that cancel.
        scale = np.abs(wanted).max() if x.shape[1] > 2 else max(np.abs(wanted).max(), 1e3)
        np.testing.assert_allclose(
            got.astype(np.float64), wanted, rtol=0, atol=tolerance * (scale + tiny)
        )


@pytest.mark.parametrize("seed", range(56))
def test_any_width_view_type_and_threads(seed):
    random = np.random.default_rng(seed)
    reference = (rms, layer, weighted_softmax, squash)[seed % 4]
    views = list(VIEWS.values())
    make = noise_maker(random, list(TOLERANCES)[random.integers(4)])
    rows, width = int(random.choice([1, 3, 17, 70])), int(random.choice(WIDTHS))
    x = views[seed % len(views)](make, rows, width)
    dy = views[random.integers(len(views))](make, rows, width)
    nf.set_num_threads(int(random.integers(1, 6)))
    check(getattr(NORMS, reference.__name__), reference, x, make(width), dy)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("reference", [layer, squash])
def test_streamed_results(reference, dtype):
    kernel = getattr(nf.parse(SOURCE, schedule={"stream": 1, "grain": 1}), reference.__name__)
    make = noise_maker(np.random.default_rng(0), dtype)
    for rows, width in [(3, 1056), (90, 1056), (90, 1057)]:
        check(kernel, reference, make(rows, width), make(width), make(rows, width))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_length_of_a_last_pack_of_halves_with_avx2(dtype):
    module = _core.Module.parse(b"def f(s: State[...], x: Tensor[...]):\n    s += x\n", b"f", 1)
    add = _core.Kernel(module.for_cpu("x86-64-v3"), "f", None)
    for length in range(1, 70):
        memory, x = np.ones(80, dtype), np.arange(length).astype(dtype)
        add(memory[3 : 3 + length], x)
        assert memory.tolist() == [1] * 3 + [*range(1, length + 1)] + [1] * (77 - length)


def test_a_weights_gradient_over_very_many_rows():
    x = np.full((1_000_000, 4), 0.1, np.float32)
    dw = both_directions(NORMS.squash, x, x[0], x)[2]
    np.testing.assert_allclose(dw, len(x) * 0.1 * np.tanh(0.1), rtol=5e-6)


@pytest.mark.parametrize("name", ["rms", "layer", "weighted_softmax"])
@pytest.mark.parametrize("width", [50, 5000])
def test_a_row_has_the_same_bits_in_any_batch_on_any_threads(name, width):
    kernel = getattr(NORMS, name)
    make = noise_maker(np.random.default_rng(0), np.float32)
    x, w, dy = make(67, width), make(width), make(67, width)
    alone = both_directions(kernel, x[40:41], w, dy[40:41])
    np.testing.assert_array_equal(kernel(x[40], w), alone[0][0])
    for threads in (1, 2, 5):
        nf.set_num_threads(threads)
        y, dx, dw = both_directions(kernel, x, w, dy)
        np.testing.assert_array_equal(y[40:41], alone[0])
        np.testing.assert_array_equal(dx[40:41], alone[1])
        np.testing.assert_array_equal(dw, both_directions(kernel, x, w, dy)[2])
