"""The tape of a decoder layer: its size and names, and pinning, recomputing and budgets."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import normfuse as nf

DECODER = Path(__file__).parents[2] / "examples" / "decoder.fuse"
MIB = 1 << 20
MLP = """
def mlp(x: Tensor[M, K], w: Tensor[K, N], v: Tensor[N, K], s: State[K]):
    old = s * 1
    s += 1
    hidden = gelu(x @ w)
    big = hidden > 0.5
    y = where(big, hidden, 0.1 * hidden) @ v
    peak = max(y, -1, keepdims=True)
    return y * peak * old
"""


def layer_arguments(b=8, t=128, d=512, f=2048, heads=8, fill=np.zeros):
    shapes = [
        (b, t, d),
        (b, t, d),
        (4, d, d),
        (4, d, d),
        (d, f),
        (f,),
        (f, d),
        (d,),
        (3, d),
        (3, d),
    ]
    return [*(fill(shape).astype(np.float32) for shape in shapes), heads, 0.1, 7]


def small_layer(t=12):
    rng = np.random.default_rng(0)
    return layer_arguments(2, t, 16, 32, 2, lambda shape: 0.4 * rng.standard_normal(shape))


@pytest.fixture(scope="module")
def layer():
    return nf.load(DECODER).decoder_layer


def test_the_layer_keeps_its_products_under_their_names(layer):
    plan = layer.explain(*layer_arguments())
    sizes = {entry.label: entry.bytes for entry in plan.tape}
    assert len(sizes) == len(plan.tape) and sum(sizes.values()) == plan.tape_bytes <= 32 * MIB
    assert sizes["hidden"] == 8 * MIB
    assert all(sizes[name] == 2 * MIB for name in ("k", "v", "memory_k", "memory_v"))


def test_only_the_scores_are_redone(layer):
    plan = layer.explain(*layer_arguments())
    forward = sum(kernel.flops for kernel in plan.kernels if not kernel.is_backward)
    scores, smallest_product = 2 * (2 * 8 * 128 * 128 * 512), 2 * 8 * 128 * 512 * 512
    assert plan.flops - forward - 2 * forward < scores < smallest_product


def test_the_tape_is_linear_in_the_length(layer):
    short, long = (layer.explain(*layer_arguments(b=2, t=t)) for t in (256, 1024))
    assert long.tape_bytes == 4 * short.tape_bytes


def test_a_budget_is_met_with_little_to_spare(layer):
    assert (
        14 * MIB
        < layer.with_tape(budget=16 * MIB).explain(*layer_arguments()).tape_bytes
        <= 16 * MIB
    )


def assert_same_gradients(function, expected, arguments):
    (y, pullback), (want_y, want) = (nf.vjp(f, *arguments) for f in (function, expected))
    np.testing.assert_allclose(y, want_y, atol=1e-5)
    found = pullback(y)
    for name, gradient in want(y).items():
        np.testing.assert_allclose(
            found[name], gradient, atol=1e-5 * abs(gradient).max(), err_msg=name
        )


@pytest.mark.parametrize(("device", "budget"), [("cpu", 12000), ("cpu", 2560), ("sim", 2560)])
def test_a_budget_changes_no_gradient(layer, device, budget):
    limited = nf.load(DECODER, device).decoder_layer.with_tape(budget=budget)
    assert limited.explain(*small_layer()).tape_bytes <= budget
    assert_same_gradients(limited, layer, small_layer())


def mlp_arguments(rows=6):
    rng = np.random.default_rng(rows)
    return [rng.standard_normal(shape) for shape in ((rows, 8), (8, 16), (16, 8))]


@pytest.fixture(scope="module")
def mlp():
    return nf.parse(MLP).mlp


def gradients_of(function, rows=6):
    y, pullback = nf.vjp(function, *mlp_arguments(rows), np.ones(8))
    return pullback(y)


def test_each_size_gets_the_tape_that_its_budget_allows(mlp):
    limited = mlp.with_tape(budget=4096)
    limited(*mlp_arguments(), np.ones(8))
    # A forward program that one size compiled serves the next, which compiles the backward one.
    nf.vjp(limited, *mlp_arguments(5), np.ones(8))
    entries = []
    for rows in (6, 30, 100):
        plan = limited.explain(*mlp_arguments(rows), np.ones(8))
        assert plan.tape_bytes <= 4096
        entries.append(len(plan.tape))
        for name, want in gradients_of(mlp, rows).items():
            np.testing.assert_allclose(gradients_of(limited, rows)[name], want, rtol=1e-9)
    assert entries[0] > entries[1] > entries[2]


def test_a_recomputed_value_costs_its_product_again(mlp):
    lean = mlp.with_tape(recompute="hidden")
    usual, plan = (f.explain(*mlp_arguments(), np.ones(8)) for f in (mlp, lean))
    assert usual.tape_bytes - plan.tape_bytes == 6 * 16 * 8
    assert plan.flops >= usual.flops + 2 * 6 * 8 * 16
    for name, want in gradients_of(mlp).items():
        np.testing.assert_allclose(gradients_of(lean)[name], want, rtol=1e-9)


def test_attention_can_be_recomputed(layer):
    lean = layer.with_tape(recompute=["mixed", "q"])
    labels = [entry.label.split()[0] for entry in lean.explain(*small_layer()).tape]
    assert "k" in labels and "q" not in labels and "mixed" not in labels
    assert_same_gradients(lean, layer, small_layer())


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_pinned_values_can_be_read(mlp, device):
    pinning = nf.parse(MLP, device).mlp.with_tape(pin=["big", "y", "peak"])
    x, w, v = mlp_arguments()
    out, pullback = nf.vjp(pickle.loads(pickle.dumps(pinning)), x, w, v, np.ones(8))
    y, peak, big = map(pullback.pinned, ("y", "peak", "big"))
    np.testing.assert_array_equal(peak, y.max(-1, keepdims=True))
    np.testing.assert_allclose(y * peak, out)
    assert big.dtype == bool and big[x @ w > 0.7].all() and not big[x @ w < 0.6].any()
    for name, want in gradients_of(mlp).items():
        np.testing.assert_allclose(pullback(out)[name], want, rtol=1e-9)


def test_a_pinned_value_has_the_shape_that_the_source_gives_it(layer):
    arguments = small_layer()
    _, pullback = nf.vjp(layer.with_tape(pin=["k", "q"]), *arguments)
    want = (arguments[0] @ arguments[2][1]).reshape(2, 12, 2, 8).transpose(0, 2, 1, 3)
    for label in ("k", "k, pinned"):
        np.testing.assert_allclose(pullback.pinned(label), want, atol=1e-5)
    with pytest.raises(nf.Error, match="no pinned value 'q'; it has 'k', 'q for attended', 'q for"):
        pullback.pinned("q")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pin": "hiden"}, "is named 'hiden'; the names are: hidden, big, y, peak"),
        ({"pin": "y", "recompute": "y"}, "'y' cannot be both pinned and recomputed"),
        ({"recompute": "peak"}, "must be kept"),
        ({"budget": 10}, "budget of 10 bytes: its statistics and pinned values alone take 512"),
        ({"budget": -1}, "budget must be a number of bytes, not -1"),
        ({"pin": [3]}, r"pin must be the names of variables, not \[3\]"),
    ],
)
def test_a_demand_that_cannot_be_met_is_refused(mlp, options, message):
    with pytest.raises(nf.Error, match=message):
        gradients_of(mlp.with_tape(**options))


def test_a_product_on_a_gpu_copies_its_operand_straight_from_the_tape():
    arguments = [a.astype(np.float16) if np.ndim(a) else a for a in layer_arguments(b=1)]
    plan = nf.load(DECODER, "sim").decoder_layer.explain(*arguments)
    schedules = [kernel.schedule for kernel in plan.kernels if not kernel.is_backward]
    assert not any("by registers" in schedule for schedule in schedules)
    assert [entry.label.split()[0] for entry in plan.tape].count("mixed") == 2
