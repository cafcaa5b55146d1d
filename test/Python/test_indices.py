"""Int tensors: indexing by them, its gradient, and their range."""

import numpy as np
import pytest

import normfuse as nf

SOURCE = """
def embed(table: Tensor[V, D], tokens: Int[...]):
    return table[tokens]

def embed_norm(tokens: Int[B, T], table: Tensor[V, D], places: Tensor[L, D], g: Tensor[D]):
    return layer_norm(table[tokens] + places[:T], g)

def tied(table: Tensor[V, D], tokens: Int[B, T]):
    return tanh(table[tokens]) @ table.T

def residual(table: Tensor[V, D], tokens: Int[B, T], w: Tensor[D, D]):
    x = table[tokens]
    return x + x @ w

def inputs_only(table: Tensor[V, D], tokens: Int[B, T]):
    return table[tokens[:, :-1]]

def padded(x: Tensor[B, T], tokens: Int[B, T], big: int):
    return where((tokens != -100) & (tokens < big), x, tokens * 0.5), tokens == big
"""

INDEXED = [
    "x[i]",
    "x[:, i]",
    "x[..., i]",
    "x[1, :, i]",
    "x[:, 1, i]",
    "x[None, ::-1, i[1], 1:]",
    "x[i[0, 0]]",
    "x.T[i.T]",
    "(x * x)[i]",
    "x[i[0]][:, i[1]]",
    "x[i][..., :4] * x[i][..., 4:]",
    "(x[:3] * x[3:])[i[:1, :1]]",
]


def random(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def indices(limit, *shape, dtype=np.int64):
    return np.random.default_rng(limit).integers(-limit, limit, shape).astype(dtype)


def scattered(rows, tokens, dy):
    total = np.zeros((rows, dy.shape[-1]))
    np.add.at(total, tokens, dy.astype(np.float64))
    return total


@pytest.fixture(scope="module", params=["cpu", "sim"])
def module(request):
    return nf.parse(SOURCE, device=request.param)


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize("formula", INDEXED)
def test_indexing_means_what_it_does_in_numpy(formula, device):
    text = f"def f(x: Tensor[6, M, 8], i: Int[B, T]): return {formula}"
    x, i = random(6, 5, 8), indices(3, 2, 7, dtype=np.int32)
    y, pullback = nf.vjp(nf.parse(text, device=device).f, x, i)

    def exact(x):
        return eval(formula, {"x": x, "i": i})

    np.testing.assert_allclose(y, exact(x), rtol=1e-6)
    dy, wide = random(*y.shape), x.astype(np.float64)
    steps = np.eye(x.size).reshape(-1, *x.shape)  # Central differences are exact for squares.
    dx = [np.sum(dy * (exact(wide + step) - exact(wide - step))) / 2 for step in steps]
    np.testing.assert_allclose(pullback(dy)["x"].ravel(), dx, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("rows", "width", "shape", "dtype"),
    [
        (11, 64, (3, 50), np.float32),
        (300, 7, (2100,), np.float32),
        (5, 1, (9,), np.float64),
        (1, 16, (1,), np.float16),
        (4, 8, (0,), np.float32),
    ],
)
def test_repeated_indices_add_their_gradients(module, rows, width, shape, dtype):
    table, tokens = random(rows, width, dtype=dtype), indices(rows, *shape)
    y, pullback = nf.vjp(module.embed, table, tokens)
    np.testing.assert_array_equal(y, table[tokens])
    dy = random(*y.shape, dtype=dtype)
    want = scattered(rows, tokens, dy)
    np.testing.assert_allclose(pullback(dy)["table"], want, rtol=1e-5, atol=1e-5)
    total = np.ones((width, rows), np.float32).T
    pullback(np.asfortranarray(dy), into={"table": total})
    np.testing.assert_allclose(total, want + 1, rtol=1e-5, atol=1e-5)


def test_the_gradient_has_the_same_bits_on_any_number_of_threads():
    table, tokens, dy = random(2000, 256), indices(2000, 8192), random(8192, 256)
    embed, found = nf.parse(SOURCE).embed, []
    try:
        for threads in (1, 3):
            nf.set_num_threads(threads)
            found.append(nf.vjp(embed, table, tokens)[1](dy)["table"])
    finally:
        nf.set_num_threads(2)
    np.testing.assert_array_equal(*found)


def test_an_embedding_with_positions_and_a_norm_is_one_kernel(module):
    arguments = tokens, table, places, g = (
        indices(20, 3, 5),
        random(20, 64),
        random(9, 64),
        random(64),
    )
    h = table[tokens].astype(np.float64) + places[:5]
    want = (h - h.mean(-1, keepdims=True)) / np.sqrt(h.var(-1, keepdims=True) + 1e-5) * g
    np.testing.assert_allclose(module.embed_norm(*arguments), want, rtol=1e-5, atol=1e-5)
    plan = module.embed_norm.explain(*arguments)
    assert (plan.forward_kernels, plan.tape_bytes) == (1, 8 * tokens.size)


def test_a_table_that_a_product_shares_gets_both_gradients(module):
    table, tokens, dy = random(24, 32), indices(24, 2, 9), random(2, 9, 24)
    y, pullback = nf.vjp(module.tied, table, tokens)
    h = np.tanh(table[tokens].astype(np.float64))
    np.testing.assert_allclose(y, h @ table.T, rtol=1e-4, atol=1e-4)
    want = np.einsum("btv,btd->vd", dy, h) + scattered(24, tokens, dy @ table * (1 - h * h))
    np.testing.assert_allclose(pullback(dy)["table"], want, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("dtype", "bound"), [(np.float32, 1e-4), (np.float16, 5e-2)])
@pytest.mark.parametrize("length", [1, 70])
def test_rows_are_picked_in_a_prologue_and_an_epilogue(module, dtype, bound, length):
    table, w = random(24, 32, dtype=dtype), random(32, 32, dtype=dtype) / 4
    tokens, dy = indices(24, 2, length), random(2, length, 32, dtype=dtype)
    y, pullback = nf.vjp(module.residual, table, tokens, w)
    x, gradients = table[tokens].astype(np.float64), pullback(dy)
    for got, want in [
        (y, x + x @ w),
        (gradients["w"], np.einsum("bti,btj->ij", x, dy)),
        (gradients["table"], scattered(24, tokens, dy + dy.astype(np.float64) @ w.T)),
    ]:
        np.testing.assert_allclose(got, want, rtol=bound, atol=bound)


def test_integers_compare_exactly_and_count_as_floats_in_arithmetic(module):
    big = 2**53 + 1
    x, tokens = random(1, 5), np.array([[3, -100, big - 1, big, 0]])
    y, same = module.padded(x, tokens, big)
    np.testing.assert_allclose(y, np.where([[1, 0, 1, 0, 1]], x, tokens * 0.5))
    np.testing.assert_array_equal(same, tokens == big)


@pytest.mark.parametrize("stray", [6, -7, 2**40])
def test_a_stray_index_is_named_also_when_the_plan_is_ready(module, stray):
    table, tokens = random(6, 8), indices(6, 2, 4)
    module.embed(table, tokens)
    tokens[1, 2] = stray
    message = f":3:17: error: tokens holds the index {stray}, .* a length of 6"
    with pytest.raises(nf.Error, match=message):
        module.embed(table, tokens)


def test_only_the_indices_that_are_used_must_be_in_range(module):
    table, tokens = random(6, 8), indices(6, 2, 4)
    tokens[:, -1] = 99
    np.testing.assert_array_equal(module.inputs_only(table, tokens), table[tokens[:, :-1]])
    tokens[1, 2] = 98
    with pytest.raises(nf.Error, match="holds the index 98"):
        module.inputs_only(table, tokens)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x[i + 1]", "arithmetic on it gives floats"),
        ("x[i, i]", "only one Int tensor"),
        ("(x > 0)[i]", "expected floats to index"),
        ("i", "expected floats or a mask for the result"),
        ("cross_entropy(x, x)", "expected an Int tensor of labels"),
        ("cross_entropy(x, i)", r"logits of \[V, D\] cannot have labels of \[N\]"),
    ],
)
def test_misuse_in_the_source_is_explained(body, message):
    with pytest.raises(nf.Error, match=message):
        nf.parse(f"def f(x: Tensor[V, D], i: Int[N]): return {body}").f(random(3, 4), indices(3, 2))


def test_an_int_takes_only_integers_of_32_or_64_bits(module):
    with pytest.raises(nf.Error, match=r"tokens: expected Int\[...\], found a tensor of f32"):
        module.embed(random(6, 8), random(3))
    with pytest.raises(nf.Error, match=r"tokens holds uint8, .* int32 or int64"):
        module.embed(random(6, 8), np.zeros(3, np.uint8))
    with pytest.raises(nf.Error, match="tokens is not a float tensor"):
        nf.vjp(module.embed, random(6, 8), indices(6, 3), wrt="tokens")


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_attention_takes_a_bias_and_keys_that_indices_pick(device):
    torch = pytest.importorskip("torch")
    text = """
def f(q: Tensor[B, H, T, E], k: Tensor[B, H, T, E], bias: Tensor[H, R], i: Int[T, T]):
    return attention(q, k[:, :, i[0]], k, mask=bias[:, i])
"""
    arrays, i = (
        (random(1, 2, 20, 16), random(1, 2, 20, 16)[..., ::-1].copy(), random(2, 9)),
        indices(9, 20, 20),
    )
    y, pullback = nf.vjp(nf.parse(text, device).f, *arrays, i)
    exact = q, k, bias = [torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in arrays]
    want = torch.nn.functional.scaled_dot_product_attention(q, k[:, :, i[0]], k, bias[:, i])
    want.backward(q.detach())
    np.testing.assert_allclose(y, want.detach(), rtol=1e-4, atol=1e-4)
    for got, tensor in zip(pullback(arrays[0]).values(), exact, strict=True):
        np.testing.assert_allclose(got, tensor.grad, rtol=1e-4, atol=1e-4)
