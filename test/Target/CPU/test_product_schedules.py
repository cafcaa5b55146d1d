"""Matrix products, through the whole compiler, against NumPy in float64."""

import ml_dtypes
import numpy as np
import pytest

import normfuse as nf

SOURCE = """
def plain(x: Tensor[..., K], w: Tensor[K, N]):
    return x @ w

def batched(x: Tensor[B, M, K], w: Tensor[B, K, N]):
    return x @ w

def bias_relu(x: Tensor[..., K], w: Tensor[K, N], b: Tensor[N]):
    return relu(x @ w + b)

def normed_gate(x: Tensor[..., K], gate: Tensor[K, N], up: Tensor[K, N]):
    h = layer_norm(x)
    return tanh(h @ gate) * (h @ up)
"""
BF16 = ml_dtypes.bfloat16
TYPES = [np.float32, np.float64, BF16, np.float16]
# Small blocks give small matrices every kind of edge, and a grain of 1 every thread.
SMALL = {"grain": 1, "block_depth": 32, "block_columns": 32, "region": 48}
SCHEDULES = {
    "usual": {},
    "small": SMALL,
    "packed": SMALL | {"few_rows": 0},
    "few": SMALL | {"few_rows": 64},
    "split": SMALL | {"split_depth": 1, "region": 256},
}
VIEWS = [
    lambda make, rows, width: make(rows, width),
    lambda make, rows, width: make(width, rows).T,
    lambda make, rows, width: make(rows, width + 5)[:, 3:-2],
    lambda make, rows, width: make(width + 1, rows + 2)[1:, 2:].T,
    lambda make, rows, width: make(rows, 2 * width)[:, ::2],
    lambda make, rows, width: make(rows, width)[::-1, ::-1],
    lambda make, rows, width: np.broadcast_to(make(width), (rows, width)),
]


@pytest.fixture(autouse=True)
def restore_threads():
    yield
    nf.set_num_threads(None)


def whole_numbers(random, dtype):
    """Their sums are exact in any order, so results can be compared for equality."""
    return lambda *shape: random.integers(-3, 4, shape).astype(dtype)


def wide(*arrays):
    return [array.astype(np.float64) for array in arrays]


def assert_rounds(got, wanted):
    np.testing.assert_array_equal(*wide(got, wanted.astype(got.dtype)))


def check_bias_relu(kernel, x, w, b, dy):
    y, pullback = nf.vjp(kernel, x, w, b)
    gradients = pullback(dy)
    x, w, b, dy = wide(x, w, b, dy)
    dpre = np.where(x @ w + b > 0, dy, 0)
    rows = list(range(x.ndim - 1))
    assert_rounds(y, np.maximum(x @ w + b, 0))
    assert_rounds(gradients["x"], dpre @ w.T)
    assert_rounds(gradients["w"], np.tensordot(x, dpre, (rows, rows)))
    assert_rounds(gradients["b"], dpre.sum(tuple(rows)))


@pytest.mark.parametrize("seed", range(20))
def test_any_size_view_type_schedule_and_threads(seed):
    random = np.random.default_rng(seed)
    make = whole_numbers(random, TYPES[seed % len(TYPES)])
    schedule = list(SCHEDULES.values())[seed % len(SCHEDULES)]
    m, k, n = map(int, random.choice([1, 2, 5, 16, 31, 33, 64, 77, 131], 3))
    x, w, dy = (
        VIEWS[random.integers(len(VIEWS))](make, *shape) for shape in [(m, k), (k, n), (m, n)]
    )
    nf.set_num_threads(int(random.integers(1, 9)))
    check_bias_relu(nf.parse(SOURCE, schedule=schedule).bias_relu, x, w, make(n), dy)


@pytest.mark.parametrize("multiplier", [0, 1, 2, 3])
@pytest.mark.parametrize("order", [0, 1])
def test_each_bf16_multiplier(multiplier, order):
    kernel = nf.parse(SOURCE, schedule=SMALL | {"multiplier": multiplier}).plain
    make = whole_numbers(np.random.default_rng(0), BF16)
    w = VIEWS[order](make, 101, 75)
    for rows in (3, 83):
        x = VIEWS[order](make, rows, 101)
        assert_rounds(kernel(x, w), np.matmul(*wide(x, w)))


@pytest.mark.parametrize("shape", [(0, 5, 7), (20, 0, 7), (20, 5, 0)])
def test_empty_sizes(shape):
    make, (m, k, n) = whole_numbers(np.random.default_rng(0), np.float32), shape
    check_bias_relu(nf.parse(SOURCE).bias_relu, make(m, k), make(k, n), make(n), make(m, n))


def test_leading_axes_that_do_not_merge():
    make = whole_numbers(np.random.default_rng(0), np.float32)
    x, dy = make(3, 41, 19)[:, :37], make(37, 3, 45).transpose(1, 0, 2)
    check_bias_relu(nf.parse(SOURCE, schedule=SMALL).bias_relu, x, make(19, 45), make(45), dy)


@pytest.mark.parametrize("batch", [1, 3, 4, 17])
def test_a_batch_on_any_threads(batch):
    kernel = nf.parse(SOURCE, schedule=SMALL).batched
    make = whole_numbers(np.random.default_rng(0), np.float32)
    x, w = make(batch, 29, 40), make(batch, 40, 70)
    for threads in (1, 2, 6, 8):
        nf.set_num_threads(threads)
        assert_rounds(kernel(x, w), x @ w)


@pytest.mark.parametrize(
    ("dtype", "tolerance", "multiplier"),
    [(np.float32, 1e-5, 0), (np.float64, 1e-12, 0), (BF16, 2e-2, 1), (BF16, 2e-2, 3)],
)
@pytest.mark.parametrize(("rows", "order"), [(5, 1), (61, 0), (61, 1)])
def test_a_norm_and_a_gate(dtype, tolerance, multiplier, rows, order):
    random = np.random.default_rng(0)

    def make(*shape):
        return (random.standard_normal(shape) / 8).astype(dtype)

    arguments = [VIEWS[order](make, *shape) for shape in [(rows, 71), (71, 50), (71, 50)]]
    x, gate, up = wide(*arguments)
    h = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    y = nf.parse(SOURCE, schedule=SMALL | {"multiplier": multiplier}).normed_gate(*arguments)
    np.testing.assert_allclose(*wide(y), np.tanh(h @ gate) * (h @ up), tolerance, tolerance)


def test_padding_does_not_spread_an_infinity():
    for rows in (3, 21):
        x, w = np.ones((rows, 19), np.float32), np.ones((19, 35), np.float32)
        x[-1, -1] = w[-1, -1] = np.inf
        for weight in (w, np.asfortranarray(w)):
            y = nf.parse(SOURCE).plain(x, weight)
            assert np.isposinf(y[-1]).all() and np.isposinf(y[:, -1]).all()
            assert (y[:-1, :-1] == 19).all()


def test_a_long_sum_is_accurate_and_the_same_each_time():
    x = np.full((300_000, 20), 0.1, np.float32)
    _, pullback = nf.vjp(nf.parse(SOURCE).bias_relu, x, x[:20], x[0])
    first, second = pullback(x), pullback(x)
    np.testing.assert_allclose(first["w"], len(x) * 0.01, rtol=2e-5)
    np.testing.assert_allclose(first["b"], len(x) * 0.1, rtol=2e-5)
    np.testing.assert_array_equal(first["w"], second["w"])
