"""The forward meaning of every built-in and statement, against NumPy."""

import dataclasses

import numpy as np
import pytest
from formulas import FORMULAS, NUMPY, Formula, as_tuple, widened

import normfuse as nf

DEVICES = pytest.mark.parametrize("device", ["cpu", "sim"])


def compare(formula, device, arguments, tolerance):
    got = as_tuple(nf.parse(formula.source, device).f(**arguments))
    with np.errstate(all="ignore"):
        expected = formula.in_python(NUMPY)(**widened(arguments))
    assert len(got) == len(expected)
    for index, (result, exact) in enumerate(zip(got, map(np.asarray, expected), strict=True)):
        assert (result.shape, result.dtype == bool) == (exact.shape, exact.dtype == bool), index
        np.testing.assert_allclose(result, exact, tolerance, tolerance, err_msg=f"result {index}")


@DEVICES
@pytest.mark.parametrize("formula", FORMULAS, ids=str)
def test_a_formula_means_what_it_does_in_numpy(formula, device):
    compare(formula, device, formula.arguments(), 1e-5)


@DEVICES
def test_one_f64_tensor_makes_all_arithmetic_f64(device):
    formula = Formula("layer_norm(x * 0.1 + a, w) / D + gelu(x) * log(p) ** 2")
    arguments = formula.arguments(np.float64)
    compare(formula, device, {**arguments, "w": arguments["w"].astype(np.float16)}, 1e-13)


@DEVICES
@pytest.mark.parametrize(
    "body",
    [
        "relu(x), leaky_relu(x), abs(x), clip(x, -1, 1), maximum(x, 0), minimum(0, x), isfinite(x)",
        "exp(x), log(x), sqrt(x), rsqrt(x), tanh(x), sigmoid(x), erf(x), sin(x), x**2, x**-1",
        "max(x, -1), min(x, -1), sum(x, -1), max(x, 0), x == x, x != x, x < 1, x >= 1",
    ],
)
def test_nan_and_infinity(body, device):
    x = np.array([[np.nan, 1, -2], [np.inf, 0, 3], [-np.inf, -0.0, 4], [1, 2, np.nan]], np.float32)
    compare(Formula(body), device, {"x": x}, 1e-5)


@DEVICES
@pytest.mark.parametrize("sizes", [{"N": 0, "D": 4}, {"N": 3, "D": 0}, {"N": 1, "D": 1}], ids=str)
def test_empty_and_single_axes(sizes, device):
    formula = Formula("x * w, sum(x, 0), sum(x, 1), x[1:, ::-2], concat((x, x), 1), x.T")
    formula = dataclasses.replace(formula, sizes=sizes)
    compare(formula, device, formula.arguments(), 1e-6)


@DEVICES
def test_a_cast_rounds_to_even_and_names_its_results_type(device):
    f = nf.parse(
        "def f(x: Tensor[N], w: Tensor[N]):\n"
        "    return cast(x, f16), cast(x, w.dtype)[::-1], cast(x, f16) * 1, cast(x, bf16) + 0, w",
        device,
    ).f
    x = np.array([1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1 + 3 * 2**-8, 7e4, 2**-25], np.float32)
    half = np.array([1, 1 + 2**-9, 1 + 2**-8, 1 + 3 * 2**-8, np.inf, 0], np.float16)
    brain = np.array([1, 1, 1, 1 + 2**-6, 70144, 2**-25], np.float32)
    expected = half, half[::-1], half.astype(np.float32), brain, half.astype(np.float32)
    for result, exact in zip(f(x, half), expected, strict=True):
        np.testing.assert_array_equal(result, exact, strict=True)


@DEVICES
def test_a_result_is_rounded_once_to_the_first_float_tensors_type(device):
    source = "def f(m: Bool[N], v: Tensor[N] | None, x: Tensor[N]):\n return where(m, x + 1 - 1, 0)"
    x = np.full(3, 2**-14, np.float16)  # Lost in a sum with 1 in f16.
    result = nf.parse(source, device).f(np.ones(3, bool), None, x)
    np.testing.assert_array_equal(result, x, strict=True)


def test_a_result_of_the_first_tensors_shape_has_its_order():
    f = nf.parse("def f(x: Tensor[N, C, L], y: Tensor[N, C, L]):\n return y + x, x[:, 1:]").f
    x = np.ones((2, 5, 3), np.float32).transpose(0, 2, 1)
    same, other = f(x, np.ascontiguousarray(x))
    assert same.strides == x.strides
    assert other.flags.c_contiguous


def test_a_size_that_the_source_reads_is_compiled_in_anew():
    f = nf.parse(
        "def f(w: Tensor[K]):\n"
        "    total = 0\n"
        "    for i in range(K):\n"
        "        total += w[i] * i\n"
        "    return total if K > 2 else -total"
    ).f
    assert [f(np.ones(count, np.float32)) for count in (2, 4, 3, 2)] == [-1, 6, 3, -1]


def test_sizes_follow_from_arithmetic_in_annotations():
    f = nf.parse(
        "def f(qkv: Tensor[N, 3 * D], w: Tensor[heads, E + 1], heads: int):\n"
        "    return qkv[:, D : 2 * D] * E"
    ).f
    qkv = np.arange(12, dtype=np.float32).reshape(2, 6)
    np.testing.assert_array_equal(f(qkv, np.ones((2, 5), np.float32), 2), qkv[:, 2:4] * 4)


@pytest.mark.parametrize(
    ("expression", "shape", "message"),
    [
        ("reshape(x, (N, 4, -1))", (2, 6), r":2:9: error: cannot reshape \[2, 6\] to \[2, 4, -1\]"),
        ("x[:, : D // 2] * x[:, D // 2 :]", (2, 5), r":2:24: .* \[2, \d\] against \[2, \d\]"),
        ("x[3]", (3, 4), ":2:11: error: index 3 is out of range for a length of 3"),
        ("x[:, -5]", (3, 4), "index -5 is out of range for a length of 4"),
        ("max(x, 0)", (0, 4), r"'max' has no value over an empty axis of \[0, 4\]"),
        ("x * (D // N)", (0, 4), "division by zero"),
        ("x[:, D - 3 :]", (1, 2), "the index D - 3 is -1, and must not be negative"),
        ("x[:, 1:] @ x.T[2:]", (2, 5), r":2:18: error: cannot multiply \[2, 4\] by \[3, 2\]"),
    ],
)
def test_what_depends_on_the_sizes_is_refused_at_the_call(expression, shape, message):
    f = nf.parse(f"def f(x: Tensor[N, D]):\n return {expression}").f
    with pytest.raises(nf.Error, match=message):
        f(np.ones(shape, np.float32))


def test_a_check_holds_for_later_calls_too():
    f = nf.parse("def f(x: Tensor[N, D]):\n return x[3]").f
    assert f(np.ones((5, 4), np.float32)).shape == (4,)
    with pytest.raises(nf.Error, match="index 3 is out of range for a length of 2"):
        f(np.ones((2, 4), np.float32))
