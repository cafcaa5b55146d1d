"""The edges of attention's GPU schedule: its tiles, routes and splits, on the simulator."""

import functools
import zlib

import ml_dtypes
import numpy as np
import pytest

import normfuse as nf

HEADS = "q: Tensor[B, H, T, E], k: Tensor[B, G, S, E], v: Tensor[B, G, S, F]"
SOURCE = f"""
def plain({HEADS}):
    return attention(q, k, v)

def causal({HEADS}):
    return attention(q, k, v, causal=True)

def shown({HEADS}, mask: Bool[H, T, S]):
    return attention(q, k, v, mask=mask, causal=True)

def biased({HEADS}, mask: Tensor[T, S]):
    return attention(q, k, v, mask=mask)

def padded({HEADS}, mask: Tensor[S]):
    return attention(q, k, v, mask=mask)
"""
TYPES = {"bf16": ml_dtypes.bfloat16, "f16": np.float16, "f64": np.float64}
BOUNDS = {"bf16": 2**-5, "f16": 2**-8, "tf32": 2**-7, "f32": 2e-5, "f64": 1e-12}


@functools.cache
def kernels(precision="f32", **schedule):
    return nf.parse(SOURCE, device="sim", schedule=schedule, precision=precision)


def exact(function, q, k, v, dy, mask=None):
    """The result, and the gradients of q, k and v."""
    q, k, v, dy = (x.astype(np.float64) for x in (q, k, v, dy))
    (batch, heads, rows, width), (_, groups, columns, _) = q.shape, k.shape
    k, v = (np.repeat(x, heads // groups, 1) for x in (k, v))
    scores = q @ k.swapaxes(-1, -2) / width**0.5
    if function in ("biased", "padded"):
        scores = scores + mask.astype(np.float64)
    if function == "shown":
        scores = np.where(mask, scores, -np.inf)
    if function in ("causal", "shown"):
        scores = np.where(np.tri(rows, columns, columns - rows, bool), scores, -np.inf)
    p = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    p /= np.maximum(p.sum(-1, keepdims=True), 1e-300)
    dp = dy @ v.swapaxes(-1, -2)
    ds = p * (dp - (p * dp).sum(-1, keepdims=True)) / width**0.5

    def by_group(x):
        return x.reshape(batch, groups, heads // groups, *x.shape[2:]).sum(2)

    dk, dv = by_group(ds.swapaxes(-1, -2) @ q), by_group(p.swapaxes(-1, -2) @ dy)
    return {"y": p @ v, "q": ds @ k, "k": dk, "v": dv}


def noise(precision, rows, columns, width, value_width=None, heads=(1, 1), batch=1):
    """q, k, v and the result's cotangent."""
    rng = np.random.default_rng(zlib.crc32(repr((rows, columns, width)).encode()))
    value_width = value_width or width
    shapes = [(heads[0], rows, width), (heads[1], columns, width)]
    shapes += [(heads[1], columns, value_width), (heads[0], rows, value_width)]
    dtype = TYPES.get(precision, np.float32)
    return [rng.standard_normal((batch, *shape)).astype(dtype) for shape in shapes]


def assert_close(got, want, precision, name):
    assert got.shape == want.shape
    if want.size:
        scale = np.abs(want) + max(np.sqrt(np.mean(want**2)), 0.1)
        assert (np.abs(got.astype(np.float64) - want) / scale).max() <= BOUNDS[precision], name


def check(function, precision, tensors, mask=None, wrt="qkv", **schedule):
    """Compares both directions with NumPy's, and gives the schedules of the chains."""
    kernel = getattr(kernels("tf32" if precision == "tf32" else "f32", **schedule), function)
    arguments = tensors[:3] + ([] if mask is None else [mask])
    want = exact(function, *tensors, mask)
    y, pullback = nf.vjp(kernel, *arguments, wrt=list(wrt))
    for name, got in {"y": y, **pullback(tensors[3])}.items():
        assert_close(got, want[name], precision, name)
    return kernel, arguments


def schedules(kernel, arguments):
    """Of the forward chain and the backward one."""
    plan = kernel.explain(*arguments)
    return [each.schedule for each in plan.kernels if "by steps of" in each.schedule]


UNITS = [
    ("bf16", {"wgmma": 1}, "wgmma; 128 rows"),
    ("f16", {"wgmma": 0, "tile": 128}, "mma.sync; 128 rows"),
    ("bf16", {"wgmma": 0, "tile": 64, "stages": 2}, "mma.sync; 64 rows"),
    ("f16", {"tile": 16}, "mma.sync; 16 rows"),
    ("tf32", {"tile": 64}, "mma.sync; 64 rows"),
    ("f32", {"tile": 64}, "fma; 64 rows"),
    ("f32", {"tile": 4}, "fma; 4 rows"),
    ("f64", {"tile": 64}, "fma; 32 rows"),
]


@pytest.mark.parametrize(("precision", "schedule", "start"), UNITS)
def test_tiles_cross_the_diagonal_and_every_edge(precision, schedule, start):
    for rows, columns in [(135, 290), (150, 33), (64, 128), (3, 5), (0, 9), (9, 0)]:
        tensors = noise(precision, rows, columns, 40, 24, heads=(2, 1))
        call = check("causal", precision, tensors, splits=1, **schedule)
        if rows == 135:
            assert schedules(*call)[0].startswith(start)


@pytest.mark.parametrize(
    ("precision", "width", "value_width", "schedule", "mark"),
    [
        ("bf16", 1, 1, {}, "mma.sync"),
        ("f16", 7, 20, {}, "mma.sync"),
        ("f32", 3, 6, {}, "fma"),
        ("bf16", 128, 128, {"wgmma": 1}, "wgmma"),
        ("f16", 80, 136, {"wgmma": 1}, "wgmma"),
        ("bf16", 256, 256, {}, "mma.sync"),
        ("bf16", 1024, 300, {}, "scores in chunks, width cut in 4"),
        ("f64", 1000, 70, {}, "scores in chunks, width cut in 16"),
    ],
)
def test_widths(precision, width, value_width, schedule, mark):
    call = check("plain", precision, noise(precision, 21, 70, width, value_width), **schedule)
    assert mark in schedules(*call)[1]


def amid_nans(x, order=(0, 1, 2, 3), before=0, after=8, step=1):
    """The same values with their axes in another order in memory, and NaNs all around them."""
    shape = [x.shape[axis] for axis in order]
    whole = np.full([*(size + 2 for size in shape[:3]), before + shape[3] + after], np.nan, x.dtype)
    inside = whole[1:-1, 1:-1, 1:-1, before : before + shape[3]].transpose(np.argsort(order))
    inside = inside[:, :, ::step, ::step]
    inside[...] = x
    return inside


@pytest.mark.parametrize("precision", ["bf16", "f32"])
@pytest.mark.parametrize(
    "layout", [{"order": (0, 2, 1, 3)}, {"before": 1}, {"order": (0, 1, 3, 2)}, {"step": -1}]
)
def test_layouts_leak_nothing_from_beyond_their_edges(precision, layout):
    tensors = noise(precision, 19, 70, 24, heads=(4, 2), batch=2)
    check("causal", precision, [amid_nans(x, **layout) for x in tensors])


def test_a_cotangent_with_no_strides():
    *arguments, dy = noise("f16", 70, 70, 32, heads=(3, 3), batch=3)
    check("causal", "f16", [*arguments, np.broadcast_to(dy[0, 0, 0, 0], dy.shape)])


@pytest.mark.parametrize(
    ("precision", "schedule"), [("f16", {"wgmma": 1}), ("bf16", {}), ("f32", {})]
)
def test_masks(precision, schedule):
    rng = np.random.default_rng(0)
    tensors = noise(precision, 70, 141, 32, heads=(2, 1))
    shown = rng.random((2, 141, 70)).swapaxes(1, 2) < 0.7
    shown[:, 5], shown[:, 6, :70] = False, False
    check("shown", precision, tensors, shown, **schedule)
    padding = rng.standard_normal(141).astype(np.float32)
    padding[:66] = -np.inf
    check("padded", precision, tensors, padding, **schedule)


@pytest.mark.parametrize("schedule", [{"wgmma": 1}, {"wgmma": 0, "tile": 128}])
def test_aligned_masks_arrive_in_tiles(schedule):
    rng = np.random.default_rng(0)
    tensors = noise("f16", 75, 176, 32, heads=(2, 1))
    bias = rng.standard_normal((75, 176)).astype(np.float32)
    for function, mask in [("shown", rng.random((2, 75, 176)) < 0.7), ("biased", bias)]:
        kernel, arguments = check(function, "f16", tensors, mask, **schedule)
        assert "ld.global" not in kernel.explain(*arguments).forward_ptx


@pytest.mark.parametrize("wrt", ["q", "k", "v"])
def test_one_gradient_alone(wrt):
    check("causal", "bf16", noise("bf16", 40, 75, 16), wrt=wrt)


@pytest.mark.parametrize("precision", ["bf16", "f32"])
def test_blocks_share_a_long_cache(precision):
    tensors = noise(precision, 1, 1300, 32, heads=(4, 2))
    shown = np.broadcast_to(np.arange(1300) > 600, (4, 1, 1300))
    assert schedules(*check("shown", precision, tensors, shown))[0].endswith("split columns")
    check("causal", precision, noise(precision, 70, 50, 16), wrt="q", splits=3)


def test_a_growing_cache_compiles_a_few_programs():
    q, k, v, _ = noise("f16", 1, 2100, 16, heads=(2, 1))
    kernel, before = nf.parse(SOURCE, device="sim").causal, nf.stats().compilations
    for length in [*range(1, 20), 63, 64, 65, 255, 256, 512, 513, 1024, 2100]:
        cache = k[:, :, :length], v[:, :, :length]
        assert_close(kernel(q, *cache), exact("causal", q, *cache, q)["y"], "f16", length)
    assert nf.stats().compilations - before <= 4


@pytest.mark.parametrize(("precision", "schedule"), [("f16", {"wgmma": 1}), ("f32", {})])
def test_gradients_are_added_to_buffers(precision, schedule):
    *arguments, dy = noise(precision, 37, 150, 40, heads=(2, 1))
    want = exact("causal", *arguments, dy)
    totals = {name: np.ones(x.shape, np.float32) for name, x in zip("qkv", arguments, strict=True)}
    nf.vjp(kernels(**schedule).causal, *arguments)[1](dy, into=totals)
    for name, total in totals.items():
        assert_close(total, want[name] + 1, precision, name)
