"""A State changes as the same text changes a NumPy array."""

import __future__

import numpy as np
import pytest
from formulas import NUMPY, as_tuple

import normfuse as nf

DEVICES = pytest.mark.parametrize("device", ["cpu", "sim"])
HEAD = """
def blend(s: State[...], v: Tensor[...]):
    s += 0.25 * (v - s)

def f(x: Tensor[N, D], s: State[D], t: State[2, D]):
    """


@DEVICES
@pytest.mark.parametrize(
    "body",
    [
        "s += sum(x, 0); s *= 0.5; return x * s",
        "old = s * 1; s[...] = mean(x, 0, keepdims=True); return x * old, x * s, s",
        "s[:] = 2; t[...] = x[0]; return x",
        "alias, column = s, s[:, None]; alias -= 1; return x.T * column",
        "t[0] = s; t[-1] += max(x, 0); t[:, 1:3] *= 2; s[D - 1] = 7; return t[1] * x",
        "blend(s, x[1]); blend(t, x[:2]); blend(s, t[0]); return x + s",
        "s[...] = s[::-1]; t[...] = t[::-1] + s; return x",
        "s[1:] = s[:-1]; return x",
        "old = s * 1; s[...] = x[0]; return old * 2, old + x[1]",
        "old = t * 1; t[...] = 3; s += old[0]; return old",
        "old = s * 1; s[...] = x[0]; return old[::-1] + s",
        "old = t * 1; t *= 2; return old.T * 1, old + t",
        "old = t * 1; t[...] = x[:2]; return reshape(old, (-1,)) * 2, old + 1",
    ],
)
def test_an_update(body, device):
    numbers = np.random.default_rng(0)
    ours = [numbers.standard_normal(shape, np.float32) for shape in ((3, 6), (6,), (2, 6))]
    theirs = [array.astype(np.float64) for array in ours]
    scope = {**NUMPY, "D": 6}
    exec(compile(HEAD + body, "<text>", "exec", __future__.annotations.compiler_flag), scope)
    f = nf.parse(HEAD + body, device).f
    for _ in range(2):
        got, expected = as_tuple(f(*ours)), as_tuple(scope["f"](*theirs))
        for result, exact in zip([*got, *ours], [*expected, *theirs], strict=True):
            np.testing.assert_allclose(result, exact, 1e-5, 1e-5)


@DEVICES
@pytest.mark.parametrize("shape", [(1,), (5000,), (70, 130)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_states_that_feed_each_other_share_one_kernel(shape, order, device):
    text = "def f(a: State[...], b: State[...]):\n old = a * 1\n a[...] = b\n b[...] = 2 * old"
    f = nf.parse(text, device).f
    before = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    a, b = before[0].copy(), before[1].copy(order)
    assert f(a, b) is None
    np.testing.assert_array_equal([a, b], [before[1], 2 * before[0]])
    plan = f.explain(a, b)
    assert plan.forward_kernels == 1 and plan.workspace_bytes == 0


@DEVICES
def test_a_read_sees_the_rounded_value_and_passes_no_gradient(device):
    f = nf.parse("def f(x: Tensor[N], s: State[N]):\n s += x\n return x * s", device).f
    x, s = np.full(3, 1 + 2**-13, np.float32), np.ones(3, np.float16)
    y, pullback = nf.vjp(f, x, s)
    np.testing.assert_array_equal([y, s], [x * 2, [2, 2, 2]])
    s[...] = 9
    np.testing.assert_array_equal(pullback(np.ones_like(y))["x"], 2)


def test_a_plain_tensor_parameter_leaves_a_state_alone():
    f = nf.parse("def g(v: Tensor[N]):\n v += 1\n return v\ndef f(s: State[N]):\n return g(s)").f
    s = np.zeros(2, np.float32)
    np.testing.assert_array_equal([f(s), s], [[1, 1], [0, 0]])
