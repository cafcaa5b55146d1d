"""The examples' layer, as decoder_layer:BxTxDxHxFxf32: batch, length, width, heads, hidden."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from harness import Entry, Options, Race, Reference
from native import limit_by_arithmetic
from results import COMPILED, EAGER, OWN
from torch import Tensor
from torch.nn import functional
from workloads import FORWARD, TRAINING, Function, Problem, Workload, compiled

import normfuse

CASES = ["decoder_layer:8x128x512x8x2048xf32"]
SOURCE = Path(__file__).parents[1] / "examples/decoder.fuse"
DROPOUT, BUDGET_MIB = 0.1, 16


def parse(text: str) -> Workload:
    workload = Workload.parse(text, {"decoder_layer": (5,)}, [])
    if workload.dtype != "f32" or workload.sizes[2] % workload.sizes[3]:
        raise ValueError("it needs f32, and a width that is a multiple of the heads")
    return workload


def attend(x: Tensor, source: Tensor, w: Tensor, heads: int, is_causal: bool) -> Tensor:
    *projections, output = w.unbind()
    q, k, v = (
        (tokens @ weights).unflatten(-1, (heads, -1)).transpose(1, 2)
        for tokens, weights in zip((x, source, source), projections, strict=True)
    )
    mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal)
    return mixed.transpose(1, 2).flatten(2) @ output


def eager(*tensors: Tensor, heads: int, p: float) -> Tensor:
    x, memory, self_w, cross_w, w1, b1, w2, b2, gamma, beta = tensors

    def add_norm(x: Tensor, branch: Tensor, index: int) -> Tensor:
        total = x + functional.dropout(branch, p)
        return functional.layer_norm(total, x.shape[-1:], gamma[index], beta[index])

    x = add_norm(x, attend(x, x, self_w, heads, True), 0)
    x = add_norm(x, attend(x, memory, cross_w, heads, False), 1)
    return add_norm(x, functional.linear(functional.linear(x, w1.T, b1).relu(), w2.T, b2), 2)


def problem_of(workload: Workload) -> Problem:
    """With no dropout, whose masks differ between the contenders."""
    torch.manual_seed(0)
    batch, length, width, heads, hidden = workload.sizes
    square = 4, width, width
    weights = [square, square, (width, hidden), (hidden,), (hidden, width), (width,)]
    x, memory, seed = (torch.randn(batch, length, width) for _ in range(3))
    tensors = [x, memory, *(torch.randn(shape) / width**0.5 for shape in weights)]
    tensors += [torch.randn(3, width), torch.randn(3, width)]
    kernel = partial(normfuse.load(SOURCE).decoder_layer, heads=heads, p=0.0, seed=7)
    arguments = [tensor.requires_grad_() for tensor in tensors]
    return Problem(
        workload, kernel, partial(eager, heads=heads, p=0.0), arguments, [seed], (10, 10)
    )


def reference_of(problem: Problem, mode: str) -> Reference:
    reference = problem.reference(mode == TRAINING)
    # At ReLU's kink, one rounding changes a whole element of a gradient.
    return (
        replace(reference, tolerance=1e-2, peer_tolerance=1e-2) if mode == TRAINING else reference
    )


def kept_by_eager(problem: Problem) -> int:
    """The bytes that autograd keeps, the arguments aside."""
    saved: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        problem.step(partial(problem.eager, p=DROPOUT), TRAINING)()
    given = {tensor.untyped_storage().data_ptr() for tensor in problem.arguments}
    return sum(size for address, size in saved.items() if address not in given)


def race_of(problem: Problem, mode: str, options: Options) -> Race:
    def entry(layer: Function) -> Entry:
        timed = problem.step(partial(layer, p=DROPOUT), mode)
        return Entry(timed, checked=problem.step(layer, mode))

    batch, length, width, heads, hidden = problem.workload.sizes
    race = Race(problem.workload, mode, reference_of(problem, mode), options)
    kernel = normfuse.load(SOURCE).decoder_layer
    kernels = {OWN: kernel}
    if mode == TRAINING:
        kernels[f"within {BUDGET_MIB} MiB"] = kernel.with_tape(budget=BUDGET_MIB << 20)
        scalars = heads, DROPOUT, 7
        kept = {n: k.explain(*problem.arguments, *scalars).tape_bytes for n, k in kernels.items()}
        for name, size in (kept | {EAGER: kept_by_eager(problem)}).items():
            race.row.facts[f"Kept, {name}"] = f"{size / 2**20:.1f} MiB"
    for name, each in kernels.items():
        race.own(entry(partial(each, heads=heads, p=0.0, seed=7)), name)
    race.peer(EAGER, lambda: entry(problem.eager))
    race.peer(COMPILED, lambda: entry(partial(compiled(eager), heads=heads, p=0.0)))

    weights, scores = 8 * width + 2 * hidden, length + (length + 1) // 2
    terms = weights + 2 * scores if mode == FORWARD else 3 * weights + 7 * scores
    limit_by_arithmetic(race, 2 * batch * length * width * terms, "f32")
    return race


def races(case: str, options: Options) -> Iterator[Race]:
    problem = problem_of(parse(case))
    return (race_of(problem, m, options) for m in (FORWARD, TRAINING) if m in options.modes)
