"""Matrix products: what fuses with them, what their tape keeps, and how they round."""

import __future__

import pickle

import ml_dtypes
import numpy as np
import pytest
from formulas import NUMPY, as_tuple
from gradient_check import assert_gradients

import normfuse as nf

SOURCE = """
def dense(x: Tensor[M, K], w: Tensor[K, N], b: Tensor[N]):
    return relu(x @ w + b)

def dense_gelu(x: Tensor[M, K], v: Tensor[N, K], b: Tensor[N]):
    return gelu(x @ v.T + b)

def mlp(x: Tensor[M, K], w: Tensor[K, N], b: Tensor[N], v: Tensor[N, K]):
    h = relu(x @ w + b)
    return x + h @ v

def normed(x: Tensor[M, K], g: Tensor[K], v: Tensor[N, K]):
    return rms_norm(x, g) @ v.T

def centred(x: Tensor[M, K], g: Tensor[K], w: Tensor[K, N], b: Tensor[N]):
    return layer_norm(x, g) @ w + b

def then_norm(x: Tensor[M, K], w: Tensor[K, N], b: Tensor[N], r: Tensor[M, N]):
    return layer_norm(r + relu(x @ w), b)

def gated(x: Tensor[M, K], g: Tensor[K], w: Tensor[K, N], u: Tensor[K, N], v: Tensor[N, K]):
    h = rms_norm(x, g)
    return x + (silu(h @ w) * (h @ u)) @ v

def gated_halves(x: Tensor[M, K], w: Tensor[K, N]):
    h = x @ w
    return silu(h[:, : N // 2]) * h[:, N // 2 :]

def rectified_halves(x: Tensor[M, K], w: Tensor[K, N]):
    h = relu(x @ w)
    return h[:, : N // 2] + h[:, N // 2 :]

def transposed(x: Tensor[M, K], w: Tensor[K, N]):
    return relu(x @ w).T

def per_sample(t: Tensor[B, M, K], w: Tensor[K, N], s: Tensor[B, N]):
    return relu(t @ w + s[:, None])

def heads(t: Tensor[B, M, K], w: Tensor[K, N], v: Tensor[N, K]):
    q = transpose(reshape(t @ w, (B, M, 2, N // 2)), (0, 2, 1, 3))
    mixed = softmax(q @ transpose(q, (0, 1, 3, 2)) / N, -1) @ q
    return reshape(transpose(mixed, (0, 2, 1, 3)), (B, M, N)) @ v
"""
AXES = {"x": "MK", "t": "BMK", "w": "KN", "u": "KN", "v": "NK"}
AXES |= {"b": "N", "g": "K", "r": "MN", "s": "BN"}
# The most kernels, forward and backward, where the sizes are small.
KERNELS = {
    "dense": (1, 2),
    "dense_gelu": (1, 2),
    "mlp": (2, 4),
    "normed": (1, 4),
    "centred": (1, 4),
    "then_norm": (2, 4),
    "gated": (2, 7),
    "gated_halves": (1, 3),
}
DEVICES = ["cpu", "sim"]


@pytest.fixture(scope="module", params=DEVICES)
def layers(request):
    return nf.parse(SOURCE, device=request.param)


def arguments_of(function, dtype=np.float32, make=None, **sizes):
    sizes = {"B": 2, "M": 19, "K": 24, "N": 70} | sizes
    numbers = np.random.default_rng(0)

    def draw(name):
        shape = [sizes[axis] for axis in AXES[name]]
        if make:
            return make(shape, dtype)
        return (numbers.standard_normal(shape) * (0.2 if name in "wuv" else 1)).astype(dtype)

    return {name: draw(name) for name in function.__signature__.parameters}, sizes


def plan_of(function, dtype=np.float32, **sizes):
    return function.explain(**arguments_of(function, dtype, np.empty, **sizes)[0])


def in_numpy(name, sizes):
    scope = NUMPY | sizes
    exec(compile(SOURCE, "<layers>", "exec", __future__.annotations.compiler_flag), scope)
    return lambda arguments: as_tuple(scope[name](**arguments))


@pytest.mark.parametrize("name", list(nf.parse(SOURCE)))
def test_results_and_gradients(layers, name):
    arguments, sizes = arguments_of(getattr(layers, name), np.float64)
    assert_gradients(getattr(layers, name), in_numpy(name, sizes), arguments)


@pytest.mark.parametrize("sizes", [{"M": 1}, {"K": 1}, {"N": 1}, {"M": 1, "N": 1}], ids=str)
def test_sizes_of_one(layers, sizes):
    arguments, sizes = arguments_of(layers.dense, np.float64, **sizes)
    fresh = pickle.loads(pickle.dumps(layers))  # So that these sizes are compiled in.
    assert_gradients(fresh.dense, in_numpy("dense", sizes), arguments)


@pytest.mark.parametrize(
    ("m", "k", "n", "in_registers"),
    [(256, 4096, 256, 2), (65536, 256, 512, 2), (4096, 4096, 4096, 0)],
)
def test_a_card_stores_an_operand_that_many_tiles_would_compute(m, k, n, in_registers):
    layers = nf.parse(SOURCE, device="sim", schedule={"tile": 128})
    plan = plan_of(layers.dense, np.float16, M=m, K=k, N=n)
    products = [kernel.schedule for kernel in plan.kernels if "wgmma" in kernel.schedule]
    assert len(products) == 3
    assert sum("registers" in schedule for schedule in products) == in_registers


def test_one_column_is_one_kernel(layers):
    fresh = pickle.loads(pickle.dumps(layers))
    assert plan_of(fresh.dense, M=512, K=1024, N=1).forward_kernels == 1


@pytest.mark.parametrize(("dy", "v"), [(300, 300), (1e-4, 1e-5)])
def test_a_bias_gradient_has_the_range_of_f32_whatever_else_is_wanted(layers, dy, v):
    x, w, weight, seed = (np.full((8, 8), value, np.float16) for value in (0, 0, v, dy))
    for wrt in ("b", ["w", "b"]):
        _, pullback = nf.vjp(layers.mlp, x, w, np.ones(8, np.float32), weight, wrt=wrt)
        want = 64 * float(seed[0, 0]) * float(weight[0, 0])
        np.testing.assert_allclose(pullback(seed)["b"], want, rtol=1e-6)


def test_each_layer_of_a_residual_stream_moves_the_same_bytes():
    f = nf.parse("""
def f(x: Tensor[M, D], w: Tensor[8, D, D]):
    for i in range(8):
        x = x + relu(rms_norm(x) @ w[i])
    return x
""").f
    x, w = np.empty((64, 32), np.float32), np.empty((8, 32, 32), np.float32)
    moved = [kernel.bytes_moved for kernel in f.explain(x, w).kernels if not kernel.is_backward]
    assert len(moved) == 8 and len(set(moved[1:-1])) == 1


def test_two_readers_of_a_tensor_stay_apart_if_a_product_comes_between():
    f = nf.parse("""
def f(x: Tensor[N, D], y: Tensor[N, D], w: Tensor[N, D]):
    t = sum(exp(x), 1)
    return y * (t @ w), y * t[:, None]
""").f
    x, y, w = np.random.default_rng(0).random((3, 30, 40))
    t = np.exp(x).sum(1)
    np.testing.assert_allclose(f(x, y, w), (y * (t @ w), y * t[:, None]))


@pytest.mark.parametrize("empty", "MKN")
def test_empty_sizes(layers, empty):
    arguments, sizes = arguments_of(layers.dense, **{empty: 0})
    (want,) = in_numpy("dense", sizes)(arguments)
    y, pullback = nf.vjp(layers.dense, *arguments.values())
    gradients = pullback(np.ones_like(y))
    np.testing.assert_array_equal(y, want)
    np.testing.assert_array_equal(gradients["b"], (want > 0).sum(0))
    assert not gradients["x"].any() and not gradients["w"].any()


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_counts(layers, name):
    plan = plan_of(getattr(layers, name))
    assert plan.forward_kernels <= KERNELS[name][0] and plan.backward_kernels <= KERNELS[name][1]


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_a_large_relu_layer_keeps_a_bit_an_element_and_no_needless_temporary(layers, dtype):
    m, k, n = 8192, 1024, 4096
    plan = plan_of(layers.dense, dtype, M=m, K=k, N=n)
    assert (plan.forward_kernels, plan.tape_bytes) == (1, m * n // 8)
    # With wgmma, it is faster to store the masked cotangent than to mask it for each of 16 tiles.
    stored = 2 * m * n if "wgmma" in plan.kernels[0].schedule else 0
    assert plan.backward_kernels <= 3 and stored <= plan.workspace_bytes < stored + m * n


def test_the_cost_of_a_relu_layer(layers):
    arguments, _ = arguments_of(layers.dense, M=64, K=32, N=128)
    assert layers.dense.explain(**arguments).kernels[0].flops == 2 * 64 * 32 * 128 + 2 * 64 * 128


@pytest.mark.parametrize(
    ("dtype", "bits"), [(np.float32, 32), (ml_dtypes.bfloat16, 16), (np.float16, 17)]
)
def test_a_relu_that_a_product_keeps_needs_no_mask(layers, dtype, bits):
    assert plan_of(layers.mlp, dtype, M=64, N=256).tape_bytes == 64 * 256 * bits // 8


def test_a_costly_prologue_is_declined_with_its_reason(layers):
    plan = plan_of(layers.dense_gelu, M=4096, K=4096, N=4096)
    assert "computing it again for each tile would cost more" in str(plan)
    assert plan.backward_kernels == 3


def test_gradients_are_added_to_wider_buffers_with_no_more_kernels(layers):
    arguments, _ = arguments_of(layers.dense, ml_dtypes.bfloat16)
    y, pullback = nf.vjp(layers.dense, *arguments.values())
    totals = {name: np.full(arguments[name].shape, 1000, np.float32) for name in "wb"}
    pullback(np.ones_like(y), into=totals)
    mask = (y > 0).astype(np.float64)
    np.testing.assert_allclose(totals["b"], 1000 + mask.sum(0), rtol=1e-6)
    np.testing.assert_allclose(totals["w"], 1000 + arguments["x"].T.astype(float) @ mask, rtol=1e-6)


def rounded(values, dtype):
    return values.astype(dtype).astype(np.float64)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("expression", "left", "right"),
    [
        ("cast(x, bf16) @ w", ml_dtypes.bfloat16, ml_dtypes.bfloat16),
        ("x @ cast(w.T, f16).T", np.float16, np.float16),
        ("cast(x, f16) @ cast(w, bf16)", np.float16, ml_dtypes.bfloat16),
        ("x @ cast(w, f8e4m3)", ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fn),
    ],
)
def test_a_cast_decides_how_operands_round(device, expression, left, right):
    f = nf.parse(f"def f(x: Tensor[M, K], w: Tensor[K, N]):\n return {expression}", device).f
    (x, w), _ = (given.values() for given in arguments_of(f))
    y = f(x, w)
    assert y.dtype == np.float32
    np.testing.assert_allclose(y, rounded(x, left) @ rounded(w, right), atol=1e-5)


def test_a_wider_weight_is_rounded_to_the_storage_type(layers):
    x, w, b = arguments_of(layers.dense)[0].values()
    x = x.astype(np.float16)
    np.testing.assert_array_equal(layers.dense(x, w, b), layers.dense(x, w.astype(x.dtype), b))


def test_tf32_rounds_operands_on_a_card_alone():
    arguments, sizes = arguments_of(nf.parse(SOURCE).dense, M=64, K=64, N=64)
    (want,) = in_numpy("dense", sizes)({k: v.astype(float) for k, v in arguments.items()})

    def error(device, precision):
        module = pickle.loads(pickle.dumps(nf.parse(SOURCE, device, precision=precision)))
        return np.abs(module.dense(**arguments) - want).max()

    assert max(error("cpu", "tf32"), error("sim", "f32")) < 1e-5 < error("sim", "tf32") < 1e-2
    with pytest.raises(nf.Error, match='precision must be "f32" or "tf32", not \'half\''):
        nf.parse(SOURCE, precision="half")


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("x @ w", r":2:11: error: cannot multiply \[M, K\] by \[N, K\][\s\S]*write 'w.T'"),
        ("x @ w[None]", r"swap two with transpose\(w, \(0, 2, 1\)\)"),
        ("x @ 2", "expected a vector or a matrix beside '@'"),
        ("x[:, None] @ w[..., None]", "the axes before the last two are a batch"),
    ],
)
def test_a_mistake_is_named(expression, message):
    with pytest.raises(nf.Error, match=message):
        nf.parse(f"def f(x: Tensor[M, K], w: Tensor[N, K]):\n return {expression}")


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.float64])
@pytest.mark.parametrize("name", ["dense", "dense_gelu", "gated_halves", "per_sample", "mlp"])
def test_a_constant_is_packed_once_and_gives_the_same_bits(name, dtype):
    function = getattr(nf.parse(SOURCE), name)
    arguments, _ = arguments_of(function, dtype, M=70, K=1100, N=530)
    weight = "w" if "w" in arguments else "v"
    frozen = nf.constant(arguments[weight])
    want = function(**arguments)
    arguments[weight][:] = 0
    sizes = []
    for _ in range(3):
        np.testing.assert_array_equal(function(**arguments | {weight: frozen}), want)
        sizes.append(frozen.packed_bytes)
    assert arguments[weight].nbytes <= sizes[0] == sizes[-1] < 3 * arguments[weight].nbytes


@pytest.mark.parametrize("rows", [1, 2, 5, 16, 33])
def test_a_constant_serves_few_rows(layers, rows, request):
    x, w, b = arguments_of(layers.dense, M=rows, K=1100, N=530)[0].values()
    frozen = nf.constant(w)
    exact = np.maximum(x.astype(np.float64) @ w + b, 0)
    np.testing.assert_allclose(layers.dense(x, frozen, b), exact, atol=1e-5 * exact.max())
    is_on_cpu = request.node.callspec.params["layers"] == "cpu"
    assert (frozen.packed_bytes > 0) == (is_on_cpu and rows > 1)


def test_constants_of_one_shape_keep_their_own_values(layers):
    x, w, b = arguments_of(layers.dense, M=64)[0].values()
    for scale in (1, 2, 3):
        frozen = pickle.loads(pickle.dumps(nf.constant(w * scale)))
        np.testing.assert_array_equal(layers.dense(x, frozen, b), layers.dense(x, w * scale, b))


def test_a_constant_has_no_gradient(layers):
    x, w, b = arguments_of(layers.dense, M=64)[0].values()
    y, pullback = nf.vjp(layers.dense, x, nf.constant(w), b)
    gradients, want = pullback(y), nf.vjp(layers.dense, x, w, b)[1](y)
    assert list(gradients) == ["x", "b"]
    np.testing.assert_array_equal(gradients["x"], want["x"])
    with pytest.raises(nf.Error, match="w is a constant, so it has no gradient"):
        nf.vjp(layers.dense, x, nf.constant(w), b, wrt="w")
    with pytest.raises(nf.Error, match="a constant must be a plain tensor, not list"):
        nf.constant([1.0])


def test_a_constant_in_pytorch():
    torch = pytest.importorskip("torch")
    dense = nf.parse(SOURCE).dense
    x, w, b = map(torch.from_numpy, arguments_of(dense, M=64)[0].values())
    (got,) = torch.autograd.grad(dense(x.requires_grad_(), nf.constant(w), b).sum(), x)
    torch.testing.assert_close(got, torch.autograd.grad((x @ w + b).relu().sum(), x)[0])
    with pytest.raises(nf.Error, match="this tensor requires one"):
        nf.constant(x)
