"""Holds a compiled function to a NumPy one, and its gradients to that one's finite differences."""

import numpy as np
from formulas import as_tuple

import normfuse as nf

# Among thousands of maxima, the first step can cross from one element to another.
STEPS = (1e-6, 1e-8)


def assert_near(got, want, tolerance, label):
    assert got.shape == np.shape(want), label
    scale = max(np.sqrt(np.mean(np.square(want))), 0.1)
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale, err_msg=label)


def assert_gradients(function, in_numpy, arguments, *scalars):
    """`arguments` are f64 arrays by name. The f32 gradients are held to the f64 ones."""
    numbers = np.random.default_rng(1)
    want = in_numpy(arguments)
    cotangents = [np.asarray(numbers.standard_normal(np.shape(result))) for result in want]

    def run(dtype, tolerance):
        given = [values.astype(dtype, order="K", copy=False) for values in arguments.values()]
        results, pullback = nf.vjp(function, *given, *scalars)
        for index, (got, expected) in enumerate(zip(as_tuple(results), want, strict=True)):
            assert_near(got, expected, tolerance, f"result {index} in {dtype.__name__}")
        return pullback(*(cotangent.astype(dtype) for cotangent in cotangents))

    def slope_along(name, direction, step):
        above = in_numpy(arguments | {name: arguments[name] + step * direction})
        below = in_numpy(arguments | {name: arguments[name] - step * direction})
        terms = zip(cotangents, above, below, strict=True)
        return sum(np.sum(g * (a - b)) for g, a, b in terms) / (2 * step)

    wide, narrow = run(np.float64, 1e-9), run(np.float32, 1e-4)
    assert list(wide) == list(arguments)
    for name, gradient in wide.items():
        direction = numbers.standard_normal(gradient.shape)
        slope, bound = np.sum(gradient * direction), 1e-5 * (np.linalg.norm(gradient) + 1)
        errors = (abs(slope - slope_along(name, direction, step)) for step in STEPS)
        assert any(error < bound for error in errors), f"gradient of {name}"
        assert_near(narrow[name], gradient, 2e-3, f"gradient of {name} in float32")
