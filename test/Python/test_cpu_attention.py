"""The edges of the CPU's schedule for attention, against NumPy in float64."""

import ml_dtypes
import numpy as np
import pytest

import normfuse as nf

SOURCE = """
def full(q: Tensor[B, H, T, E], k: Tensor[B, G, S, E], v: Tensor[B, G, S, F]):
    return attention(q, k, v)

def causal(q: Tensor[B, H, T, E], k: Tensor[B, G, S, E], v: Tensor[B, G, S, F]):
    return attention(q, k, v, causal=True)

def masked(q: Tensor[B, H, T, E], k: Tensor[B, G, S, E], v: Tensor[B, G, S, F], mask: Bool[T, S]):
    return attention(q, k, v, mask=mask, causal=True)

def biased(q: Tensor[B, H, T, E], k: Tensor[B, G, S, E], v: Tensor[B, G, S, F], mask: Tensor[T, S]):
    return attention(q, k, v, mask=mask)
"""
BF16 = ml_dtypes.bfloat16
TOLERANCES = {np.float32: 1e-5, np.float64: 1e-13, BF16: 2e-2, np.float16: 3e-3}
# Small blocks give small tensors every kind of edge, and a grain of 1 every thread.
SMALL = {"grain": 1, "block_columns": 16, "region": 64}
SCHEDULES = [
    {},
    SMALL,
    SMALL | {"few_rows": 0, "unroll": 1},
    SMALL | {"few_rows": 64},
    {"grain": 1},
]
VIEWS = [
    lambda x: x,
    lambda x: np.ascontiguousarray(x.swapaxes(-1, -2)).swapaxes(-1, -2),
    lambda x: np.ascontiguousarray(x.swapaxes(0, -2)).swapaxes(0, -2),
    lambda x: np.repeat(x, 2, -1)[..., ::2],
    lambda x: x[..., ::-1, ::-1],
    lambda x: np.broadcast_to(x[..., :1], x.shape),
]


@pytest.fixture(autouse=True)
def restore_threads():
    yield
    nf.set_num_threads(None)


def tensors(random, dtype, batch, heads, groups, queries, keys, width, value_width):
    """q, k, v and a cotangent."""
    shapes = [
        (batch, heads, queries, width),
        (batch, groups, keys, width),
        (batch, groups, keys, value_width),
        (batch, heads, queries, value_width),
    ]
    return [random.standard_normal(shape).astype(dtype) for shape in shapes]


def exact(name, q, k, v, dy, mask=None):
    """The result, and the gradients of q, k and v."""
    (batch, heads, queries, width), (_, groups, keys, _) = q.shape, k.shape
    q, dy = (x.astype(np.float64) for x in (q, dy))
    k, v = (np.repeat(x.astype(np.float64), heads // groups, 1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) / np.sqrt(width)
    if name == "biased":
        scores += mask.astype(np.float64)
    if name == "masked":
        scores = np.where(mask, scores, -np.inf)
    if name in ("causal", "masked"):
        scores = np.where(np.tri(queries, keys, keys - queries, bool), scores, -np.inf)
    p = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    p /= np.maximum(p.sum(-1, keepdims=True), 1)
    y = p @ v
    ds = p * (dy @ v.swapaxes(2, 3) - (dy * y).sum(-1, keepdims=True)) / np.sqrt(width)
    dk, dv = (
        x.reshape(batch, groups, heads // groups, *x.shape[2:]).sum(2)
        for x in (ds.swapaxes(2, 3) @ q, p.swapaxes(2, 3) @ dy)
    )
    return y, ds @ k, dk, dv


def assert_close(got, wanted):
    scale = np.abs(wanted).max(initial=1)
    tolerance = TOLERANCES[got.dtype.type] * scale
    np.testing.assert_allclose(got.astype(np.float64), wanted, rtol=0, atol=tolerance)


def check(module, name, q, k, v, dy, *mask):
    y, pullback = nf.vjp(getattr(module, name), q, k, v, *mask, wrt=["q", "k", "v"])
    gradients = pullback(dy)
    found = [y, gradients["q"], gradients["k"], gradients["v"]]
    for got, wanted in zip(found, exact(name, q, k, v, dy, *mask), strict=True):
        assert_close(got, wanted)
    return found


@pytest.mark.parametrize("seed", range(20))
def test_any_size_view_type_schedule_and_threads(seed):
    random = np.random.default_rng(seed)
    dtype = list(TOLERANCES)[seed % len(TOLERANCES)]
    name = ["full", "causal", "masked", "biased"][(seed + seed // 4) % 4]
    batch, groups, per_group = random.integers(1, 4, 3)
    lengths = random.choice([1, 2, 7, 31, 32, 33, 64, 65, 131], 2)
    widths = random.choice([1, 3, 16, 40, 64, 81, 136], 2)
    arguments = tensors(random, dtype, batch, groups * per_group, groups, *lengths, *widths)
    if name == "masked":
        arguments.append(random.random(lengths) < 0.7)
    if name == "biased":
        arguments.append(random.standard_normal(lengths).astype(dtype))
    nf.set_num_threads(int(random.integers(1, 9)))
    module = nf.parse(SOURCE, schedule=SCHEDULES[seed % len(SCHEDULES)])
    check(module, name, *(VIEWS[random.integers(len(VIEWS))](x) for x in arguments))


@pytest.mark.parametrize("multiplier", [0, 1])
def test_each_bf16_multiplier_with_odd_sizes(multiplier):
    module = nf.parse(SOURCE, schedule={"multiplier": multiplier, "block_columns": 64})
    for queries, keys in [(33, 33), (71, 130), (99, 65)]:
        arguments = tensors(np.random.default_rng(0), BF16, 2, 4, 2, queries, keys, 37, 49)
        check(module, "causal", *arguments)


def test_the_widest_heads():
    arguments = tensors(np.random.default_rng(0), np.float32, 1, 1, 1, 70, 70, 1024, 1000)
    check(nf.parse(SOURCE), "causal", *arguments)


def test_threads_that_share_a_head_give_the_same_bits_each_time():
    module = nf.parse(SOURCE, schedule=SMALL)
    arguments = tensors(np.random.default_rng(0), np.float32, 1, 3, 3, 200, 200, 16, 16)
    results = []
    for threads in (1, 2, 5, 16):
        nf.set_num_threads(threads)
        first, second = (check(module, "causal", *arguments) for _ in range(2))
        np.testing.assert_array_equal(first, second)
        results.append(first[:2])
    # What is summed over the keys does not depend on the threads.
    np.testing.assert_array_equal(results[1:], results[:-1])


@pytest.mark.parametrize(("dtype", "heads"), [(np.float32, 2), (np.float64, 6), (BF16, 80)])
def test_decoding_reads_only_the_filled_part_of_a_cache(dtype, heads):
    kernel = nf.parse(SOURCE, schedule={"grain": 1}).causal
    q, k, v, dy = tensors(np.random.default_rng(0), dtype, 1, heads, 2, 1, 700, 40, 24)
    nf.set_num_threads(5)
    for length in (2, 15, 16, 17, 127, 128, 129, 699):
        keys, values = k.copy(), v.copy()
        keys[:, :, length:] = values[:, :, length:] = np.nan
        filled = (q, keys[:, :, :length], values[:, :, :length])
        assert_close(kernel(*filled), exact("causal", *filled, dy)[0])


@pytest.mark.parametrize("queries", [2, 40])
def test_scores_that_keep_growing_or_come_late(queries):
    random = np.random.default_rng(0)
    arguments = tensors(random, np.float64, 1, 1, 1, queries, 300, 8, 8)
    bias = np.tile(np.arange(300.0) / 4, (queries, 1))
    bias[0, :290] = -np.inf
    nf.set_num_threads(3)
    check(nf.parse(SOURCE, schedule=SMALL), "biased", *arguments, bias)


@pytest.mark.parametrize("queries", [3, 40])
def test_a_nan_stays_in_its_row_and_its_head(queries):
    q, k, v, _ = tensors(np.random.default_rng(0), np.float32, 1, 3, 3, queries, 77, 8, 8)
    q[0, 0, -1, 0] = k[0, 1, -1, 0] = np.nan
    wanted = np.zeros(q.shape, bool)
    wanted[0, :2, -1] = True
    np.testing.assert_array_equal(np.isnan(nf.parse(SOURCE).causal(q, k, v)), wanted)


@pytest.mark.parametrize("wanted", ["q", "k", "v"])
@pytest.mark.parametrize("queries", [3, 45])
def test_one_gradient_alone(wanted, queries):
    *arguments, dy = tensors(np.random.default_rng(0), np.float32, 1, 4, 2, queries, 99, 20, 36)
    nf.set_num_threads(3)
    _, pullback = nf.vjp(nf.parse(SOURCE, schedule=SMALL).causal, *arguments, wrt=[wanted])
    assert_close(pullback(dy)[wanted], exact("causal", *arguments, dy)["yqkv".index(wanted)])
