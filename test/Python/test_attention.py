"""What attention means, named or written out, and that its scores are never stored."""

import __future__

import ml_dtypes
import numpy as np
import pytest
from formulas import NUMPY, as_tuple
from gradient_check import assert_gradients

import normfuse as nf

HEADS = "q: Tensor[B, H, T, E], k: Tensor[B, H, S, E], v: Tensor[B, H, S, W]"
GROUPED = "q: Tensor[B, H, T, E], gk: Tensor[B, G, S, E], gv: Tensor[B, G, S, W]"
SOURCE = f"""
def cross({HEADS}):
    return attention(q, k, v)

def causal({HEADS}):
    return attention(q, k, v, causal=True, scale=0.3)

def more_queries({HEADS}):
    return attention(k, q, v[:, :, :T], causal=True)

def grouped({GROUPED}):
    return attention(q, gk, gv, causal=True)

def one_head({GROUPED}):
    return attention(q, gk[:, :1], gv[:, :1])

def one_query({GROUPED}):
    return attention(q[:, :, -1:], gk, gv, causal=True)

def padded({GROUPED}, lengths: Tensor[B, S]):
    return attention(q, gk, gv, mask=lengths[:, None, None, :] > 0, causal=True)

def biased({GROUPED}, bias: Tensor[H, T, S]):
    return attention(q, gk, gv, mask=2 * bias)

def itself(q: Tensor[B, H, T, E]):
    return q + attention(q, q, q, causal=True)

def twice({HEADS}):
    return attention(attention(q, k, k), k, v)

def two_values({HEADS}):
    return attention(q, k, v, causal=True), attention(q, k, k, causal=True)

def two_masks({HEADS}):
    return attention(q, k, v, causal=True) - 0.5 * attention(q, k, v)

def rotate(x: Tensor[B, H, T, E]):
    return concat((x[..., E // 2 :] * 0.5, -x[..., : E // 2]), -1)

def rotary({HEADS}):
    return attention(rotate(q), rotate(k), v, causal=True)

def packed(x: Tensor[B, T, E], w: Tensor[E, 3 * E]):
    qkv = transpose(reshape(x @ w, (B, T, 3, 2, E // 2)), (2, 0, 3, 1, 4))
    mixed = attention(qkv[0], qkv[1], qkv[2], causal=True)
    return reshape(transpose(mixed, (0, 2, 1, 3)), (B, T, E))

def pixels(image: Tensor[B, H, T, E]):
    x = reshape(image, (B, 1, H * T, E))
    return image * reshape(attention(x, x, x), (B, H, T, E))

def written({HEADS}):
    return softmax(q @ transpose(k, (0, 1, 3, 2)) * 0.3, -1) @ v

def capped({HEADS}):
    scores = 3 * tanh(q @ transpose(k, (0, 1, 3, 2)) / 3)
    weights = exp(scores - max(scores, -1, keepdims=True))
    return weights / sum(weights, -1, keepdims=True) * sigmoid(scores) @ v

def plain_matrices(a: Tensor[T, E], b: Tensor[E, S], c: Tensor[S, W]):
    return relu(softmax(a @ b, -1) @ c)

def with_weights({HEADS}):
    weights = softmax(q @ transpose(k, (0, 1, 3, 2)), -1)
    return weights @ v, weights

def squared({HEADS}):
    weights = softmax(q @ transpose(k, (0, 1, 3, 2)), -1)
    return weights * (2 * weights) @ v, weights * weights @ k

def tempered({HEADS}, heat: Tensor[H]):
    return softmax(q @ transpose(k, (0, 1, 3, 2)) * heat[:, None, None], -1) @ v

def key_biased({GROUPED}, lengths: Tensor[B, S]):
    return attention(q, gk, gv, mask=lengths[:, None, None, :], causal=True)
"""
AXES = {"q": "BHTE", "k": "BHSE", "v": "BHSW", "gk": "BGSE", "gv": "BGSW", "image": "BHTE"}
AXES |= {"lengths": "BS", "bias": "HTS", "x": "BTE", "w": "EP", "heat": "H"}
AXES |= {"a": "TE", "b": "ES", "c": "SW"}
SIZES = {"B": 2, "H": 4, "G": 2, "T": 5, "S": 9, "E": 8, "W": 6, "P": 24}


def attention(q, k, v, mask=None, causal=False, scale=None):
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal:
        rows, columns = scores.shape[-2:]
        scores = np.where(np.tri(rows, columns, columns - rows, bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e30))
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-30) @ v


@pytest.fixture(scope="module", params=["cpu", "sim"])
def module(request):
    return nf.parse(SOURCE, device=request.param)


def arguments_of(function, sizes=SIZES, dtype=np.float64):
    rng = np.random.default_rng(0)
    return {
        name: rng.standard_normal([sizes[axis] for axis in AXES[name]]).astype(dtype)
        for name in function.__signature__.parameters
    }


def in_numpy(name):
    scope = NUMPY | SIZES | {"attention": attention}
    exec(compile(SOURCE, "", "exec", __future__.annotations.compiler_flag), scope)
    return lambda arguments: as_tuple(scope[name](**arguments))


NAMES = [name for name in nf.parse(SOURCE) if name != "rotate"]


@pytest.mark.parametrize("name", NAMES)
def test_results_and_gradients(module, name):
    function = getattr(module, name)
    assert_gradients(function, in_numpy(name), arguments_of(function))


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"with_weights", "squared", "biased"}))
def test_memory_grows_linearly_with_the_length(name):
    function = getattr(nf.parse(SOURCE), name)

    def explain(length):
        sizes = SIZES | {"B": 1, "T": length, "S": length}
        return function.explain(**arguments_of(function, sizes, np.float32))

    short, long = explain(2048), explain(4096)
    assert long.tape_bytes <= 2 * short.tape_bytes
    assert long.workspace_bytes <= 2.1 * short.workspace_bytes


def test_only_the_gradient_of_a_whole_mask_stores_the_scores():
    function = nf.parse(SOURCE).biased
    remarks = function.explain(**arguments_of(function)).remarks
    assert [r.endswith("(backward)") for r in remarks if "these scores are stored" in r] == [True]


@pytest.mark.parametrize("name", ["cross", "causal", "grouped", "written", "capped"])
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_takes_one_kernel_forward_and_two_backward(name, dtype):
    function = getattr(nf.parse(SOURCE), name)
    plan = function.explain(**arguments_of(function, SIZES | {"B": 8, "T": 70, "S": 70}, dtype))
    assert (plan.forward_kernels, plan.backward_kernels) == (1, 2)


@pytest.mark.parametrize("wanted", ["q", "gk", "gv"])
def test_one_gradient_alone_can_be_added_to_a_buffer(module, wanted):
    arguments = arguments_of(module.grouped)
    y, pullback = nf.vjp(module.grouped, **arguments)
    want = pullback(y)[wanted] + 1
    total = np.ones_like(want)
    nf.vjp(module.grouped, **arguments, wrt=wanted)[1](y, into={wanted: total})
    np.testing.assert_allclose(total, want, rtol=1e-12, atol=1e-12)


MASKED = f"""
def added({HEADS}, mask: Tensor[T, S]):
    return attention(q, k, v, mask)

def written({HEADS}, mask: Tensor[T, S]):
    return softmax(q @ transpose(k, (0, 1, 3, 2)) + mask, -1) @ v

def dropped({HEADS}, p: float, seed: Seed):
    return dropout(softmax(q @ transpose(k, (0, 1, 3, 2)), -1), p, seed) @ v

def dropped_and_stored({HEADS}, p: float, seed: Seed):
    weights = dropout(softmax(q @ transpose(k, (0, 1, 3, 2)), -1), p, seed)
    return weights @ v, weights
"""


@pytest.fixture(scope="module", params=["cpu", "sim"])
def masked(request):
    return nf.parse(MASKED, device=request.param)


@pytest.fixture
def heads():
    return list(arguments_of(nf.parse(SOURCE).cross, dtype=np.float32).values())


def test_a_query_with_no_key_gives_zeros_where_a_softmax_gives_nan(masked, heads):
    mask = np.zeros((5, 9), np.float32)
    mask[2] = -np.inf
    y, pullback = nf.vjp(masked.added, *heads, mask, wrt=["q", "k", "v"])
    gradients = pullback(np.ones_like(y))
    assert not y[:, :, 2].any() and not gradients["q"][:, :, 2].any()
    assert all(np.isfinite(gradient).all() for gradient in gradients.values())
    assert (np.isnan(masked.written(*heads, mask)).all((0, 1, 3)) == np.isinf(mask[:, 0])).all()


def test_a_row_under_the_lowest_float_is_a_mean_in_both_directions(masked, heads):
    mask = np.full((5, 9), np.finfo(np.float32).min, np.float32)
    y, pullback = nf.vjp(masked.added, *heads, mask, wrt="v")
    np.testing.assert_allclose(y, np.broadcast_to(heads[2].mean(2)[:, :, None], y.shape), atol=1e-6)
    np.testing.assert_allclose(pullback(np.ones_like(y))["v"], 5 / 9, rtol=1e-6)


def test_a_nan_in_a_query_stays_in_its_row(masked, heads):
    heads[0][0, 1, 3, 0] = np.nan
    is_nan = np.isnan(masked.added(*heads, np.zeros((5, 9), np.float32)))
    assert is_nan[0, 1, 3].all() and is_nan.sum() == SIZES["W"]


def test_dropout_of_the_weights_joins_the_chain(masked, heads):
    y, pullback = nf.vjp(masked.dropped, *heads, 0.3, 5)
    (want, weights), stored = nf.vjp(masked.dropped_and_stored, *heads, 0.3, 5)
    assert 0.2 < (weights == 0).mean() < 0.4
    np.testing.assert_allclose(y, want, atol=1e-5)
    for got, expected in zip(pullback(y).values(), stored(y, None).values(), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4)
    assert masked.dropped.explain(*heads, 0.3, 5).forward_kernels == 1


@pytest.mark.parametrize("empty", "BTS")
def test_an_empty_axis(module, empty):
    arguments = arguments_of(module.causal, SIZES | {empty: 0}, np.float32)
    y, pullback = nf.vjp(module.causal, **arguments)
    assert y.shape == attention(**arguments).shape and not y.any()
    assert not any(gradient.any() for gradient in pullback(np.ones_like(y)).values())


def test_a_head_past_the_widest_chain_is_still_right(module):
    arguments = arguments_of(module.cross, SIZES | {"B": 1, "H": 1, "E": 1025}, np.float32)
    np.testing.assert_allclose(module.cross(**arguments), attention(**arguments), atol=1e-5)


def test_new_lengths_compile_little():
    function, before = nf.parse(SOURCE).grouped, nf.stats().compilations
    for length in range(2, 40):
        function(**arguments_of(function, SIZES | {"T": length, "S": length + 3}, np.float32))
    assert nf.stats().compilations - before <= 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("attention(q[0], k, v)", r"2:22: error: expected a tensor \[batch, heads, length, width"),
        ("attention(q, v, v)", "2:25: error: q and k differ in their width"),
        ("attention(q, k, q)", "2:28: error: k and v differ in their length"),
        ("attention(q, k, v, True)", "expected a mask or None"),
        ("attention(q, k, v, mask=q)", "cannot broadcast"),
        ("attention(q, k, v, scale=q)", "expected a number or None"),
    ],
)
def test_a_mistake_is_found_in_the_source(call, message):
    with pytest.raises(nf.Error, match=message):
        nf.parse(f"def f({HEADS}):\n    return {call}")


def test_heads_must_share_equally(module):
    with pytest.raises(nf.Error, match="4 heads cannot share 3 equally"):
        module.grouped(**arguments_of(module.grouped, SIZES | {"G": 3}))
