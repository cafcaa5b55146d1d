"""The built-in stream_norm, held to a model that takes one sample at a time."""

import numpy as np
import pytest

import normfuse as nf

TEMPLATE = """
def block(x: Tensor[..., D], gamma: Tensor[D], beta: Tensor[D], m: State[D], v: State[D],
          seen: State[{count}], window: float, frozen: bool = False):
    return stream_norm(x, m, v, seen, gamma, beta, window, frozen)

def looped(x: Tensor[T, D], gamma: Tensor[D], beta: Tensor[D], m: State[D], v: State[D],
           seen: State[{count}], window: float, frozen: bool = False):
    ys = []
    for sample in x:
        ys += [stream_norm(sample, m, v, seen, gamma, beta, window, frozen)]
    return stack(ys)

def fused(x: Tensor[..., D], gamma: Tensor[D], beta: Tensor[D], m: State[D], v: State[D],
          seen: State[{count}], window: float):
    return silu(stream_norm(tanh(x + beta), m, v, seen, gamma, beta, window)) + x

def parts(x: Tensor[T, D], gamma: Tensor[D], beta: Tensor[D], m: State[D], v: State[D],
          seen: State[{count}], window: float):
    return stream_norm(x, m, v, seen, gamma, beta, window, stats=True)
"""
WIDTH = 37


def finite_or(values, otherwise):
    return np.where(np.isfinite(values), values, otherwise)


def model(x, gamma, beta, mean, var, seen, window, frozen=False):
    """The results with stats=True. Updates the states."""
    if window <= 1:
        return x, x, np.zeros_like(x), np.ones_like(x)
    steps = []
    for sample in np.clip(finite_or(x, 0), -1e6, 1e6):
        m, v = finite_or(mean, sample), np.maximum(finite_or(var, 0), 0)
        if not frozen:
            seen[...] = np.minimum(seen + 1, window)
            mean[...] = m = m + (sample - m) / seen
            var[...] = v = v + ((sample - m) ** 2 - v) / seen
        deviation, weight = np.maximum(np.sqrt(v + 1e-10), 1e-4), finite_or(gamma, 1)
        nx = (sample - m) / deviation
        steps.append((weight * nx + finite_or(beta, 0), sample, nx, weight / deviation))
    return tuple(np.array(steps).swapaxes(0, 1))


def poisoned(count, steps=19, dtype=np.float64, width=WIDTH):
    rng = np.random.default_rng(0)
    x, (gamma, beta, mean, var) = rng.normal(size=(steps, width)), rng.uniform(0.5, 2, (4, width))
    x[0, :3] = x[-1, 3:6] = np.nan, np.inf, -1e30
    gamma[6], beta[7], mean[8], var[9:12] = np.nan, np.inf, np.nan, (np.inf, -1, np.nan)
    seen = np.full({"()": (), "1": 1, "D": width}[count], 3.0)
    return [a.astype(dtype) for a in (x, gamma, beta, mean, var, seen)]


def module_for(count, device="cpu"):
    return nf.parse(TEMPLATE.format(count=count), device)


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize(
    ("function", "count", "steps", "window", "frozen"),
    [
        ("block", "D", 19, 8, False),
        ("block", "1", 19, 8, False),
        ("block", "()", 1, 8, False),
        ("block", "D", 1, 8, False),
        ("block", "1", 19, 1, False),
        ("block", "1", 19, 8, True),
        ("looped", "()", 19, 8, False),
    ],
)
def test_results_states_and_gradients_through_poison(
    device, function, count, steps, window, frozen
):
    arrays, exact = poisoned(count, steps), poisoned(count, steps)
    want, _, nx, scale = model(*exact, window, frozen)
    y, pullback = nf.vjp(getattr(module_for(count, device), function), *arrays, window, frozen)
    dy = np.random.default_rng(1).normal(size=y.shape)
    found = pullback(dy)
    pairs = [(y, want), *zip(arrays, exact, strict=True), (found["x"], dy * scale)]
    pairs += [(found["gamma"], (dy * nx).sum(0)), (found["beta"], dy.sum(0) * (window > 1))]
    for got, expected in pairs:
        np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("window", [0, 8])
def test_the_parts_that_a_written_backward_pass_needs(window):
    found = module_for("D").parts(*poisoned("D"), window)
    np.testing.assert_allclose(found, model(*poisoned("D"), window), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize("count", ["1", "D"])
def test_a_block_has_the_bits_of_its_samples(device, count):
    block = module_for(count, device).block
    (x, *together), (_, *apart) = (poisoned(count, dtype=np.float32) for _ in range(2))
    np.testing.assert_array_equal(block(x, *together, 8), [block(row, *apart, 8) for row in x])
    for a, b in zip(together, apart, strict=True):
        np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize(("count", "width"), [("1", 1024), ("D", 8192)])
@pytest.mark.parametrize("steps", [1, 300])
def test_it_is_one_launch_with_its_neighbours(device, count, width, steps):
    arrays = poisoned(count, steps, np.float32, width)
    plan = module_for(count, device).fused.explain(*arrays, 8)
    assert (plan.forward_kernels, plan.backward_kernels, plan.workspace_bytes) == (1, 1, 0)
    assert plan.tape_bytes <= 3 * 4 * width


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("stream_norm(x, w, v, n, w, w, 4)", "expected a State"),
        ("stream_norm(x, m, m, n, w, w, 4)", "'m' is passed twice"),
        ("stream_norm(x.T, m, v, n, w, w, 4)", "one value for each unit"),
        ("stream_norm(x[None], m, v, n, w, w, 4)", "one value for each unit"),
        ("stream_norm(x, m, v, n, w, w, w)", "expected a number"),
        ("stream_norm(x, m, v, n, w, w, 2**25)", "cannot count past"),
        ("stream_norm(x, m, v, half, w, w, 4)", "'half' has too few digits"),
    ],
)
def test_mistakes_are_named(call, message):
    source = "def f(x: Tensor[T, D], w: Tensor[D], m: State[D], v: State[D], n: State[D],\n"
    source += f"      half: State[1]):\n    return {call}\n"
    with pytest.raises(nf.Error, match=f":3:.*{message}"):
        nf.parse(source).f(
            np.ones((3, 4), np.float32), *np.ones((4, 4), np.float32), np.ones(1, np.float16)
        )
