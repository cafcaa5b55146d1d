"""Dropout's mask is the documented one in every layout and fusion, forward and backward."""

import numpy as np
import pytest
from dropout_model import dropout, is_kept
from formulas import NUMPY, as_tuple
from gradient_check import assert_gradients

import normfuse as nf

DEVICES = ["cpu", "sim"]
SOURCE = """
def drop(x: Tensor[...], p: float, seed: Seed = -5):
    return dropout(x, p, seed)

def add_norm(x: Tensor[N, D], branch: Tensor[N, D], g: Tensor[D], p: float, seed: Seed):
    return layer_norm(x + drop(branch, p, seed), g)

def dense(x: Tensor[M, K], w: Tensor[K, N], b: Tensor[N], p: float, seed: Seed):
    return dropout(relu(x @ w + b), p, seed)

def projected(x: Tensor[M, K], w: Tensor[K, N], p: float, seed: Seed):
    return dropout(x @ w, p, seed)

def last_rows(x: Tensor[N, D], seed: Seed):
    return dropout(x, 0.5, seed)[-2:, -100:]

def halved(x: Tensor[N], p: float, seed: Seed | None = None):
    return x if seed is None else dropout(x, p / 2, seed)
"""
MODULES = {device: nf.parse(SOURCE, device=device) for device in DEVICES}
drop = MODULES["cpu"].drop


def noise(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape)


def mask(shape: tuple[int, ...], p: float, seed: int) -> np.ndarray:
    return drop(np.ones(shape, np.float32), p, seed) != 0


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_mask_is_the_documented_one(device: str, dtype: type) -> None:
    for p, seed in [(0.1, 0), (0.5, -(2**63)), (0.9, 2**64 - 1), (0.3, 2**53 + 1)]:
        got = MODULES[device].drop(np.ones((7, 131), dtype), p, seed)
        np.testing.assert_array_equal(got.ravel() != 0, is_kept(np.arange(got.size), p, seed))
        np.testing.assert_allclose(got.max(), 1 / (1 - p), rtol=2 * np.finfo(dtype).eps)


@pytest.mark.parametrize("device", DEVICES)
def test_the_layout_changes_no_mask(device: str) -> None:
    channels_last = noise(2, 5, 6, 24).transpose(0, 3, 1, 2)
    for x in [channels_last, noise(40, 33).T, noise(9, 50)[::-2, 3::2], noise(), noise(0, 3)]:
        np.testing.assert_allclose(MODULES[device].drop(x, 0.4, 3), dropout(x, 0.4, 3))


@pytest.mark.parametrize("device", DEVICES)
def test_indices_go_past_32_bits(device: str) -> None:
    for rows, width in [(2**16, 2**16), (2**16 + 1, 2**16), (3, 2**31 + 25), (2**20, 2**20 + 1)]:
        got = MODULES[device].last_rows(np.broadcast_to(np.float32(1), (rows, width)), 11)
        indices = np.arange(rows - 2, rows)[:, None] * width + np.arange(width - 100, width)
        np.testing.assert_array_equal(got != 0, is_kept(indices, 0.5, 11))


VIEWS = [
    "layer_norm(x + dropout(y, p, s), w)",
    "dropout(x.T, p, s).T + dropout(y, p, s + 1)",
    "dropout(x, p, s)[1:, ::-1] * dropout(y[1:], p, s)",
    "dropout(x, p, s)[:, ::2] * dropout(y, p, 7)[:, 1::2]",
    "dropout(x * y, p, s)[:, :12] * dropout(x, p, s)[:, 12:]",
    "rms_norm(dropout(concat((x[:, 12:], -y[:, :12]), 1), p, s))",
    "concat((dropout(x, p, s), dropout(y[:2], p, s)), 0)",
    "reshape(rms_norm(reshape(dropout(x, p, s), (6, 4, 6))), (6, 24)) + y",
    "dropout(reshape(x.T, (8, 18)), p, s) + reshape(dropout(y, p, s), (8, 18))",
    "x * dropout(w, p, s) + dropout(mean(y, 1, keepdims=True), p, s - 1)",
    "sum(dropout(x, p, s), 0) * dropout(sum(y), p, -s)",
    "dropout(dropout(softmax(x, 0), p, s), p, 3 * (s + 6364136223846793005) + x.shape[0])",
]
PRODUCTS = [
    "dropout(relu(x @ y.T + w[:6]), p, s)",
    "dropout(x, p, s) @ dropout(y.T, p, s + 1)",
    "dropout(x.T, p, s).T @ dropout(y, p, s + 1).T",
    "dropout(relu(x.T @ y), p, s) @ x.T",
    "dropout((x.T @ y).T, p, s)[:, :12] * dropout(x.T @ y, p, s)[:, 12:]",
    "dropout(reshape(x, (2, 3, 24)) @ y.T, p, s)",
    "dropout(rms_norm(x, w), p, s) @ y.T",
    "dropout(x[:1], p, s) @ dropout(y, p, s).T",
]


@pytest.mark.parametrize(
    ("body", "device"),
    [(body, device) for body in (*VIEWS, *PRODUCTS) for device in DEVICES],
)
def test_both_directions_through_views_and_products(body: str, device: str) -> None:
    scalars = {"p": 0.3, "s": 2**63 + 12345}
    header = "def f(x: Tensor[N, 24], y: Tensor[N, 24], w: Tensor[24], p: float, s: Seed):"
    kernel = nf.parse(f"{header} return {body}", device=device).f
    assert_gradients(
        kernel,
        lambda arrays: as_tuple(eval(body, NUMPY | {"dropout": dropout} | scalars | arrays)),
        {"x": noise(6, 24), "y": noise(6, 24, seed=1), "w": noise(24, seed=2)},
        *scalars.values(),
    )


def test_sizes_survive_the_probes_of_a_large_stack_frame() -> None:
    """A branch on `p` comes before the first use of the stack, on which the mask is kept."""
    kernel = nf.parse("""
def f(q: Tensor[N, E], k: Tensor[1, 1, E, E], v: Tensor[1, 1, E, 24], s: Seed, p: float):
    x = reshape(attention(reshape(q, (1, 1, N, E)), k, v), (N, 24))
    return rms_norm(dropout(x, p, 3 * s + 1), None, 0.1, False, 0)
""").f

    def in_numpy(arrays):
        weights = np.exp(arrays["q"] @ arrays["k"][0, 0].T / np.sqrt(2))
        x = dropout(weights / weights.sum(-1, keepdims=True) @ arrays["v"][0, 0], 0.5, 3 * 5 + 1)
        return (x / np.sqrt(np.mean(x * x) + 0.1),)

    arrays = {"q": noise(2, 2), "k": noise(1, 1, 2, 2, seed=1), "v": noise(1, 1, 2, 24, seed=2)}
    assert_gradients(kernel, in_numpy, arrays, 5, 0.5)


def test_seeds_in_a_loop_wrap_around() -> None:
    kernel = nf.parse("""
def f(x: Tensor[N], seed: Seed, layer: Seed, step: int):
    for i in range(2000):
        seed = seed * 3 + i
    seed -= layer
    return dropout(x, 0.5, seed + step), dropout(x, 0.5, step)
""").f
    x, seed = noise(200), 2**64 - 3
    first, second = kernel(x, seed, -9, 4)
    for i in range(2000):
        seed = seed * 3 + i
    np.testing.assert_array_equal(first, dropout(x, 0.5, seed + 9 + 4))
    np.testing.assert_array_equal(second, dropout(x, 0.5, 4))


def test_new_numbers_compile_nothing_and_each_pullback_keeps_its_own() -> None:
    x = np.ones(300)
    nf.vjp(drop, x, 0.5, 0)[1](x)
    before = nf.stats().compilations
    calls = [(0.2, 1), (0.7, np.uint64(2**64 - 1)), (0.2, np.int32(-4)), (0.4,)]
    for y, pullback in [nf.vjp(drop, x, *numbers) for numbers in calls]:
        np.testing.assert_array_equal(pullback(x)["x"], y)
    assert nf.stats().compilations == before
    np.testing.assert_allclose(drop(x, 0.4), dropout(x, 0.4, -5))


def test_autograd_gives_the_backward_call_its_seed() -> None:
    torch = pytest.importorskip("torch")
    x = torch.ones(300, requires_grad=True)
    for y in [drop(x, 0.5, seed) for seed in (1, 2**63 + 1)]:
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


def test_it_fuses_and_the_tape_keeps_no_mask() -> None:
    x, w, b = (np.ones(shape, np.float32) for shape in [(64, 256), (256, 256), 256])
    for kernel, tensors, tape_bytes in [
        (drop, [x], 0),
        (MODULES["cpu"].add_norm, [x, x, b], 8 * 64),
        (MODULES["cpu"].projected, [x, w], 0),
        (MODULES["cpu"].dense, [x, w, b], 64 * 256 // 8),
    ]:
        plan = kernel.explain(*tensors, 0.1, 7)
        assert (plan.forward_kernels, plan.tape_bytes) == (1, tape_bytes)
        assert plan.backward_kernels <= 2


@pytest.mark.parametrize("device", DEVICES)
def test_the_ends_of_the_range(device: str) -> None:
    kernel, x = MODULES[device].drop, noise(500).astype(np.float32)
    assert kernel(x, 0, 1).tobytes() == x.tobytes()
    y, pullback = nf.vjp(kernel, x, 1, 1)
    assert not y.any() and not pullback(x)["x"].any()
    assert np.isnan(kernel(x * np.nan, 0.5, 1)).all()
    np.testing.assert_array_equal(np.isnan(kernel(x * np.inf, 0.5, 1)), ~mask((500,), 0.5, 1))


def test_the_scale_is_accurate_near_one() -> None:
    assert drop(np.ones(10**5, np.float32), 0.9999, 1).max() == pytest.approx(1e4, rel=2e-7)


@pytest.mark.parametrize("p", [-1e-300, 1.0000000001, np.nan, np.inf])
def test_a_bad_probability_is_refused_by_a_plan_that_has_run(p: float) -> None:
    x = np.ones(4, np.float32)
    MODULES["cpu"].add_norm(x[None], x[None], x, 0.5, 1)
    with pytest.raises(nf.Error, match=f":3:23: error: .* from 0 to 1, but p is {p}"):
        MODULES["cpu"].add_norm(x[None], x[None], x, p, 1)


@pytest.mark.parametrize("device", DEVICES)
def test_a_computed_probability_out_of_range_gives_nan(device: str) -> None:
    halved, x = MODULES[device].halved, noise(50)
    np.testing.assert_allclose(halved(x, 1.5, 2), dropout(x, 0.75, 2))
    np.testing.assert_array_equal(halved(x, 3), x)
    for p in (-0.1, 2.1, np.nan):
        assert np.isnan(halved(x, p, 2)).all()


@pytest.mark.parametrize("seed", [2**64, -(2**63) - 1, 1.0, True, None, np.ones(1, int)])
def test_a_bad_seed_is_refused(seed: object) -> None:
    with pytest.raises(nf.Error, match=r"seed (must be Seed|does not fit in 64 bits)"):
        drop(np.ones(3), 0.5, seed)


@pytest.mark.parametrize("p", [0.02, 0.1, 0.5, 0.9])
def test_masks_look_independent(p: float) -> None:
    """Every score is a standard normal number if they are."""

    def standardised(seed: int) -> np.ndarray:
        return (mask((512, 1024), p, seed) - (1 - p)) / np.sqrt(p * (1 - p))

    def score(values: np.ndarray) -> float:
        return values.sum() / np.sqrt(values.size)

    scores = []
    for seed in (0, 1, 2**32):
        a = standardised(seed)
        flat = a.ravel()
        scores += [score(a), score(a[1:, 1:] * a[:-1, 1:] * a[1:, :-1])]
        scores += [score(flat[lag:] * flat[:-lag]) for lag in [3, 5, *2 ** np.arange(19)]]
        for other in (seed + 1, seed + 2, seed + 2**32, seed + 2**63):
            b = standardised(other).ravel()
            scores += [score(flat * b), score(flat[1:] * b[:-1]), score(flat[:-1] * b[1:])]
        for axis, count in enumerate(a.shape):
            totals = a.sum(axis) / np.sqrt(count)
            scores.append(score(totals**2 - 1) / np.sqrt(2))
    assert np.max(np.abs(scores)) < 4.5
    assert 0.75 < np.std(scores) < 1.25
