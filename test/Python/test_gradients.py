"""Gradients of every built-in and statement, against finite differences and PyTorch."""

import numpy as np
import pytest
from formulas import FORMULAS, NUMPY, Formula, as_tuple, widened

import normfuse as nf

DEVICES = pytest.mark.parametrize("device", ["cpu", "sim"])


def gradients_of(formula, device, arguments):
    """The gradients for random cotangents, and those cotangents; None for a mask."""
    results, pullback = nf.vjp(nf.parse(formula.source, device).f, **arguments)
    random = np.random.default_rng(1)
    cotangents = [
        None if r.dtype == bool else np.array(random.standard_normal(r.shape), r.dtype)
        for r in as_tuple(results)
    ]
    return pullback(*cotangents), cotangents


def weighted_sum(results, cotangents):
    return sum((r * c).sum() for r, c in zip(results, cotangents, strict=True) if c is not None)


def central_differences(loss, array, step=1e-6):
    slopes = np.zeros_like(array)
    for index in np.ndindex(array.shape):
        middle = array[index]
        array[index] = middle + step
        above = loss()
        array[index] = middle - step
        slopes[index] = (above - loss()) / (2 * step)
        array[index] = middle
    return slopes


@DEVICES
@pytest.mark.parametrize("formula", FORMULAS, ids=str)
def test_against_finite_differences(formula, device):
    arguments = formula.arguments()
    gradients, cotangents = gradients_of(formula, device, arguments)
    function, wide = formula.in_python(NUMPY), widened(arguments)

    def loss():
        return weighted_sum(function(**{k: np.copy(v)[()] for k, v in wide.items()}), cotangents)

    assert gradients.keys() == set(formula.names) - {"m", "a", "n", "flag"}
    for name, gradient in gradients.items():
        expected = central_differences(loss, wide[name])
        assert (gradient.shape, gradient.dtype) == (expected.shape, np.float32)
        scale = max(1, np.abs(expected).max())
        np.testing.assert_allclose(gradient, expected, 1e-5, 1e-5 * scale, err_msg=name)


@DEVICES
def test_a_gradient_passes_a_cast_and_not_a_stop(device):
    formula = Formula("cast(x, bf16) * 3 + stop_gradient(x * y) * w")
    arguments = formula.arguments()
    gradients, (dy,) = gradients_of(formula, device, arguments)
    np.testing.assert_array_equal(gradients["x"], dy * 3)
    np.testing.assert_array_equal(gradients["y"], 0)
    expected = (dy * arguments["x"] * arguments["y"]).sum(0)
    np.testing.assert_allclose(gradients["w"], expected, 1e-5, 1e-6)


def torch_builtins(torch):
    functional = torch.nn.functional
    same = (
        "exp log sqrt rsqrt tanh sigmoid erf abs sin cos where maximum minimum clip relu sum mean"
    )
    return {
        **{name: getattr(torch, name) for name in same.split()},
        **{name: getattr(functional, name) for name in ("leaky_relu", "silu", "gelu")},
        "max": torch.amax,
        "min": torch.amin,
        "var": lambda x, axis: torch.var(x, axis, correction=0),
        "softmax": torch.softmax,
        "log_softmax": torch.log_softmax,
        "rms_norm": lambda x: functional.rms_norm(x, x.shape[-1:], eps=1e-6),
        "layer_norm": lambda x: functional.layer_norm(x, x.shape[-1:]),
    }


def compare_with_pytorch(body, device, x, y):
    torch = pytest.importorskip("torch")
    formula = Formula(body)
    arguments = {name: {"x": x, "y": y}[name].astype(np.float32) for name in formula.names}
    gradients, cotangents = gradients_of(formula, device, arguments)
    tensors = {name: torch.tensor(array, requires_grad=True) for name, array in arguments.items()}
    results = formula.in_python(torch_builtins(torch))(**tensors)
    weighted_sum(results, map(torch.tensor, cotangents)).backward()
    for name, tensor in tensors.items():
        np.testing.assert_allclose(gradients[name], tensor.grad, 1e-5, 1e-5, err_msg=name)


@DEVICES
@pytest.mark.parametrize(
    "body",
    [
        "relu(x), leaky_relu(x, 0.25), abs(x)",
        "maximum(x, y)",
        "minimum(x, y), maximum(x, x)",
        "clip(x, -1, 1), clip(x, 0, 0), clip(x, 1, -1)",
        "clip(x, min=0), clip(x, max=1)",
        "clip(x, y, y + 1), clip(x, min=y), clip(x, max=y)",
        "max(x, -1), min(x, 0), max(x, (0, 1))",
        "where(x >= y, x, y * y)",
        "x**0, x**1, x**2, x**3, x**5",
        "abs(x) ** y",
        "sqrt(abs(x))",
        "sqrt(x)",
        "x**0.5",
        "log(x)",
        "y / x",
        "sqrt(sum(x * x, -1))",
        "var(x, -1), rms_norm(x), layer_norm(x), softmax(x, -1)",
    ],
)
def test_ties_and_kinks_are_pytorchs(body, device):
    x = np.array([[0, 1, 1, -1, -0.0], [0, 0, 0, 0, 0], [2, -1, 2, 2, 0.5]])
    y = np.array([[0, 1, 0, 2, 1], [0, 1, 2, -1, 0.5], [1, -1, 2, 3, 0]])
    compare_with_pytorch(body, device, x, y)


@DEVICES
@pytest.mark.parametrize(
    "body",
    [
        "relu(x)",
        "leaky_relu(x, 0.25)",
        "abs(x)",
        "maximum(x, y), minimum(x, y)",
        "clip(x, -1, 1)",
        "max(x, -1)",
        "where(x > 0, x, y)",
        "tanh(x), sigmoid(x), erf(x)",
        "softmax(x, -1)",
        "log_softmax(x, -1)",
        "rms_norm(x)",
    ],
)
def test_nan_and_infinity_are_pytorchs(body, device):
    x = np.array([[np.nan, 1, -2], [-np.inf, 2, 3], [1, 2, 3], [100, -100, 0.5]])
    y = np.array([[1, np.nan, 0], [0, np.inf, 1], [2, 2, 2], [0, 0, 0]])
    compare_with_pytorch(body, device, x, y)


@pytest.mark.parametrize("power", [-1, -2, -3, -4])
@DEVICES
def test_a_negative_power_overflows_only_where_its_gradient_does(power, device):
    kernel = nf.parse(f"def f(x: Tensor[N]):\n    return x ** {power}", device).f
    x = np.float32([0, 1e-7, -1e-7, 3])
    with np.errstate(divide="ignore"):
        exact = power * x.astype(np.float64) ** (power - 1)
    np.testing.assert_allclose(nf.vjp(kernel, x)[1](np.ones_like(x))["x"], exact, rtol=1e-6)
