"""The decode step of examples/decoder.fuse against the whole layer, as PyTorch computes it."""

from itertools import pairwise
from pathlib import Path

import pytest

import normfuse as nf

torch = pytest.importorskip("torch")
F = torch.nn.functional

EXAMPLE = Path(__file__).parents[2] / "examples" / "decoder.fuse"
BATCH, WIDTH, HEADS = 2, 32, 2
OPTIONS = {"heads": HEADS, "p": 0.0, "seed": 0}


def problem(length):
    generator = torch.Generator().manual_seed(length)
    shapes = {
        "x": (BATCH, length, WIDTH),
        "memory": (BATCH, 5, WIDTH),
        "self_w": (4, WIDTH, WIDTH),
        "cross_w": (4, WIDTH, WIDTH),
        "w1": (WIDTH, 48),
        "b1": (48,),
        "w2": (48, WIDTH),
        "b2": (WIDTH,),
        "gamma": (3, WIDTH),
        "beta": (3, WIDTH),
    }
    tensors = {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    return {name: tensor / 5 if "w" in name else tensor for name, tensor in tensors.items()}


def whole_layer(x, memory, self_w, cross_w, w1, b1, w2, b2, gamma, beta):
    def attend(x, source, w, causal):
        q, k, v = (
            t.unflatten(2, (HEADS, -1)).transpose(1, 2)
            for t in (x @ w[0], source @ w[1], source @ w[2])
        )
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=causal)
        return mixed.transpose(1, 2).flatten(2) @ w[3]

    x = F.layer_norm(x + attend(x, x, self_w, True), [WIDTH], gamma[0], beta[0])
    x = F.layer_norm(x + attend(x, memory, cross_w, False), [WIDTH], gamma[1], beta[1])
    return F.layer_norm(x + (x @ w1 + b1).relu() @ w2 + b2, [WIDTH], gamma[2], beta[2])


def caches(room, value):
    shape = BATCH, HEADS, room, WIDTH // HEADS
    return {name: torch.full(shape, value) for name in ("keys", "values")}


def assert_close(got, want):
    torch.testing.assert_close(got.double(), want, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("device", "length"), [("cpu", 40), ("sim", 7)])
def test_steps_give_the_whole_sequences_results_and_gradients(device, length):
    decoder, tensors = nf.load(EXAMPLE, device), problem(length)
    exact = {name: tensor.double().requires_grad_() for name, tensor in tensors.items()}
    want, dy = whole_layer(**exact), tensors["x"].flip(1)
    want.backward(dy.double())
    assert_close(decoder.decoder_layer(**tensors, **OPTIONS), want)

    before = nf.stats().compilations
    x, cache, steps = tensors.pop("x"), caches(length + 3, torch.nan), []
    for pos, end in pairwise([0, *range(4, length + 1)]):
        arguments = {**tensors, **cache, **OPTIONS, "pos": pos}
        y, pullback = nf.vjp(decoder.decode_step, x[:, pos:end].contiguous(), **arguments)
        assert_close(y, want[:, pos:end])
        steps.append((slice(pos, end), pullback))

    totals = {name: torch.zeros_like(tensor) for name, tensor in (tensors | cache).items()}
    for rows, pullback in reversed(steps):
        dx = pullback(dy[:, rows].contiguous(), into=totals)["x"]
        assert_close(dx, exact["x"].grad[:, rows])
    for name in tensors:
        assert_close(totals[name], exact[name].grad)
    assert nf.stats().compilations - before <= 6


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_a_step_neither_copies_the_cache_nor_keeps_it(device):
    step, tensors = nf.load(EXAMPLE, device).decode_step, problem(1)
    small, large, later = (
        step.explain(**tensors, **caches(room, 0.0), **OPTIONS, pos=pos)
        for room, pos in [(64, 8), (4096, 8), (4096, 9)]
    )
    assert (large.bytes_moved, large.workspace_bytes) == (small.bytes_moved, small.workspace_bytes)
    assert later.tape_bytes == small.tape_bytes


def test_the_other_axes_of_a_cache_may_be_differences():
    put = nf.parse("""
def put(x: Tensor[T, D], cache: Cache[L, D - 1], at: Index):
    cache[at:at + T] = x[:, 1:]
""").put
    cache = torch.zeros(3, 2)
    put(torch.tensor([[1.0, 2, 3]]), cache, 1)
    assert cache.tolist() == [[0, 0], [2, 3], [0, 0]]
