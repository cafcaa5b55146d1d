"""Index parameters, and the states and caches that are written at one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import normfuse as nf

SOURCE = """
def row(x: Tensor[N, D], pos: Index):
    return x[pos]

def placed(x: Tensor[T, D], table: Tensor[L, D], pos: Index = 0):
    return where(pos > 0, x + table[pos:pos + T], x)

def window(x: Tensor[T, D], seen: State[L, D], pos: Index):
    seen[pos:pos + T] = x
    return sum(seen[max(pos - 2, 0):pos + T], 0)

def swap(x: Tensor[D], seen: State[L, D], pos: Index):
    old = seen[pos] * 2
    seen[pos] = x
    return old

def squares(x: Tensor[T, D], w: Tensor[D], seen: Cache[L, D], pos: Index):
    seen[pos:pos + T] = x * w
    return sum(seen[:pos + T] ** 2, 0)

def too_far(x: Tensor[D], seen: Cache[L, D], pos: Index, end: Index):
    seen[pos] = x
    return sum(seen[:end], 0)
"""
x = np.random.default_rng(0).standard_normal((6, 8)).astype(np.float32)
w = x[0] + 3


@pytest.fixture(scope="module", params=["cpu", "sim"])
def module(request):
    return nf.parse(SOURCE, request.param)


def test_a_new_position_compiles_nothing(module):
    for pos in range(6):
        y, pullback = nf.vjp(module.row, x, np.int64(pos))
        assert_array_equal(y, x[pos])
        assert_array_equal(pullback(w)["x"], np.outer(np.arange(6) == pos, w))
        assert_array_equal(module.placed(x[:1], x, pos), x[:1] + x[pos] * (pos > 0))
        if pos == 0:
            compilations = nf.stats().compilations
    assert nf.stats().compilations == compilations


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.row(x, 6), ":3:14: error: index 6 is out of range for a length of 6"),
        (lambda m: m.row(x, -1), "pos is -1, but an Index cannot be negative"),
        (lambda m: m.row(x, 1.0), "pos must be Index, not float"),
        (lambda m: m.row(x, 2**63 - 1), ":3:14: error: index .* is out of range"),
        (lambda m: m.placed(x[:2], x, 5), ":6:37: error: the bound .* is 7, .* a length of 6"),
        (lambda m: m.too_far(w, x.copy(), 2, 4), "'seen' up to 4, but its rows so far end at 3"),
    ],
)
def test_a_position_out_of_range_is_named(module, call, message):
    with pytest.raises(nf.Error, match=message):
        call(module)


def test_a_state_takes_only_the_new_rows_and_is_read_in_place(module):
    seen = np.full((1000, 8), np.nan, np.float16)
    stored = x.astype(np.float16)
    for pos, end in (0, 3), (3, 4), (4, 6):
        want = stored[max(pos - 2, 0) : end].sum(0, np.float32)
        assert_allclose(module.window(x[pos:end], seen, pos), want, atol=1e-6)
    assert_array_equal(seen[:6], stored)
    assert np.isnan(seen[6:]).all()
    assert module.window.explain(x, seen, 0).bytes_moved < seen.nbytes / 4


def test_a_state_that_is_read_first_gives_its_old_rows(module):
    seen = x.copy()
    assert_array_equal(module.swap(w, seen, 2), 2 * x[2])
    assert_array_equal(seen, np.where(np.arange(6)[:, None] == 2, w, x))


def steps_over(module, seen):
    spans = (0, 2), (2, 3), (3, 6)
    return [nf.vjp(module.squares, x[a:b], w, seen, a, wrt=["x", "w"])[1] for a, b in spans]


def test_a_cache_carries_gradients_to_earlier_steps(module):
    seen = np.full((9, 8), np.nan, np.float32)
    first, second, last = steps_over(module, seen)
    into = {"seen": np.zeros_like(seen), "w": np.zeros_like(w)}
    dx = [step(dy, into=into)["x"] for step, dy in [(last, x[1]), (second, None), (first, x[2])]]
    arriving = x[1] + np.outer(np.arange(6) < 2, x[2])
    assert_allclose(np.concatenate(dx[::-1]), 2 * arriving * x * w * w, rtol=1e-5)
    assert_allclose(into["w"], (2 * arriving * x * x * w).sum(0), rtol=1e-5)
    assert not into["seen"].any()


def test_a_gradient_that_would_be_wrong_is_refused(module):
    seen = np.zeros((9, 8), np.float32)
    first, second, _ = steps_over(module, seen)
    with pytest.raises(nf.Error, match=r"seen is a Cache, .* must go into a buffer"):
        second(w)
    module.squares(x[:1], w, seen, 2)
    with pytest.raises(nf.Error, match="needs rows of seen that a later call has overwritten"):
        second(w, into={"seen": np.zeros_like(seen)})
    dx = first(w, into={"seen": np.zeros_like(seen)})["x"]
    assert_allclose(dx, 2 * x[:2] * w**3, rtol=1e-5)


@pytest.mark.parametrize(
    ("write", "is_refused"),
    [
        (lambda module, both: module.squares(x[:1, 4:], w[4:], both[:, 0, 4:], 1), True),
        (lambda module, both: module.swap(w, both[:, 0], 1), True),
        (lambda module, both: module.squares(x[:1, 4:], w[4:], both[:, 0, 4:], 2), False),
        (lambda module, both: module.squares(x[:1], w, both[:, 1], 1), False),
    ],
    ids=["a part", "as a State", "later rows of a part", "an interleaved neighbour"],
)
def test_rows_are_watched_through_other_views(module, write, is_refused):
    both, into = np.zeros((9, 2, 8), np.float32), {"seen": np.zeros((9, 8), np.float32)}
    _, pullback = nf.vjp(module.squares, x[:2], w, both[:, 0], 0)
    write(module, both)
    if is_refused:
        with pytest.raises(nf.Error, match="a later call has overwritten"):
            pullback(w, into=into)
    else:
        assert_allclose(pullback(w, into=into)["x"], 2 * x[:2] * w**3, rtol=1e-5)


def test_pytorch_takes_a_cache_through_vjp_but_not_through_autograd(module):
    torch = pytest.importorskip("torch")
    rows, scale, seen = torch.tensor(x), torch.tensor(w, requires_grad=True), torch.zeros(9, 8)
    with pytest.raises(nf.Error, match=r"seen is a Cache, .* use nf.vjp"):
        module.squares(rows, scale, seen, 0)
    _, pullback = nf.vjp(module.squares, rows[:2], scale, seen, 0)
    with torch.no_grad():
        module.squares(rows[2:], scale, seen, 2)
    dx = pullback(torch.ones(8), into={"seen": torch.zeros(9, 8)})["x"]
    assert_allclose(dx, 2 * x[:2] * w * w, rtol=1e-5)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = c[:pos]; c[pos] = x; return y", "'c' is read before it is appended to"),
        ("c[pos] = x; return c * 2", "read only through a slice of its rows so far"),
        ("c[pos] = x; c[pos + 1] = x; return x", "'c' is appended to a second time"),
        ("c[pos, :2] = 1; return x", "a part of one axis, and all of the others"),
        ("c[...] = 0; return x", "a part of one axis, and all of the others"),
        ("return x", "nothing is appended to the Cache 'c'"),
        ("return x if pos else -x", "an Index is known only at run time"),
    ],
)
def test_misuse_in_the_source_is_explained(body, message):
    with pytest.raises(nf.Error, match=message):
        nf.parse(f"def f(x: Tensor[D], c: Cache[L, D], pos: Index): {body}").f(w, x.copy(), 1)


@pytest.mark.parametrize(
    ("write", "is_refused"),
    [
        (lambda module, rows: module.squares(x[:1, :4], w[:4], rows[2:].reshape(-1, 4), 3), True),
        (lambda module, rows: module.squares(x[:1], w, rows, 3), True),
        (lambda module, rows: module.squares(x[:1], w, rows[::-1], 6), True),
        (lambda module, rows: module.squares(x[:1], w, rows, 4), False),
        (lambda module, rows: module.squares(x[:1], w, rows[4:], 0), False),
    ],
    ids=["reshaped", "from around", "reversed", "later rows from around", "a later part"],
)
def test_a_view_with_other_row_numbers_is_translated(module, write, is_refused):
    rows, into = np.zeros((9, 8), np.float32), {"seen": np.zeros((7, 8), np.float32)}
    _, pullback = nf.vjp(module.squares, x[:2], w, rows[2:], 0)
    write(module, rows)
    if is_refused:
        with pytest.raises(nf.Error, match="a later call has overwritten"):
            pullback(w, into=into)
    else:
        assert_allclose(pullback(w, into=into)["x"], 2 * x[:2] * w**3, rtol=1e-5)


def test_a_write_by_pytorch_is_told_from_an_append(module):
    torch = pytest.importorskip("torch")
    rows, scale, (seen, neighbour) = torch.tensor(x), torch.tensor(w), torch.zeros(2, 9, 8)
    _, pullback = nf.vjp(module.squares, rows[:2], scale, seen, 0)
    module.squares(rows[:1], scale, seen, 2)
    module.squares(rows[:1], scale, neighbour, 0)
    assert_allclose(pullback(scale, into={"seen": 0 * seen})["x"], 2 * x[:2] * w**3, rtol=1e-5)
    seen.zero_()
    with pytest.raises(nf.Error, match="a Cache of squares was changed"):
        pullback(scale, into={"seen": 0 * seen})
