"""Products, as plain:MxKxNxf32; with :transposed, a weight lies in memory as [N, K]."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import onednn_peers
import onnx_peers
import torch
from harness import Entry, Options, Race, Unsupported
from native import limit_by_arithmetic
from results import ONEDNN, ONNX, OPENBLAS
from torch import Tensor
from torch.nn import functional
from workloads import DTYPES, FORWARD, TRAINING, Function, Problem, Workload, bytes_of, kernel_of

import normfuse

CASES = [
    *("plain:256x256x256xf32", "plain:1024x1024x1024xf32", "plain:2048x2048x2048xf32:transposed"),
    *("plain:8192x128x512xf32", "plain:16384x512x64xf32", "plain:128x8192x128xf32"),
    # GPT-2's feed-forward block, a token of Llama 3 8B, and 16 of Llama 3.2 1B.
    *("plain:128x768x3072xf32", "plain:512x768x3072xf32:transposed"),
    *("plain:1x4096x4096xf32", "plain:1x4096x4096xf32:transposed"),
    *("plain:16x2048x2048xf32", "plain:16x2048x2048xf32:transposed"),
    *("plain:1024x1024x1024xbf16", "plain:8192x128x512xbf16", "plain:512x768x3072xbf16:transposed"),
    *("plain:1x4096x4096xbf16:transposed", "plain:16x2048x2048xbf16:transposed"),
    *("bias_relu:8192x128x512xf32", "bias_gelu:512x768x3072xf32:transposed"),
    "rms_product:16x2048x2048xf32:transposed",
    # SmolLM2 135M.
    *("gated:512x576x1536xf32:transposed", "gated:512x576x1536xbf16:transposed"),
]
# The mode in which every contender has packed its weights beforehand.
CONSTANT = "constant"
# With so few rows, nothing is trained.
MOST_DECODED = 32
# The functions of products.fuse: each argument's axes, and the same work in PyTorch.
FORMULAS: dict[str, tuple[list[str], Function]] = {
    "plain": (["MK", "KN"], lambda x, w: x @ w),
    "bias_relu": (["MK", "KN", "N"], lambda x, w, b: torch.addmm(b, x, w).relu_()),
    "bias_gelu": (
        ["MK", "KN", "N"],
        lambda x, w, b: functional.gelu(torch.addmm(b, x, w), approximate="tanh"),
    ),
    "rms_product": (
        ["MK", "K", "KN"],
        lambda x, g, w: functional.rms_norm(x, g.shape, g, 1e-6) @ w,
    ),
    "gated": (["MK", "KN", "KN"], lambda x, gate, up: functional.silu(x @ gate) * (x @ up)),
}


def parse(text: str) -> Workload:
    return Workload.parse(text, dict.fromkeys(FORMULAS, (3,)), ["transposed"])


def problem_of(workload: Workload) -> Problem:
    torch.manual_seed(0)
    operands, eager = FORMULAS[workload.function]
    lengths = dict(zip("MKN", workload.sizes, strict=True))

    def tensor(axes: str) -> Tensor:
        values = torch.randn([lengths[axis] for axis in axes])
        if axes == "KN":
            values /= math.sqrt(lengths["K"])
            values = values.T.contiguous().T if "transposed" in workload.flags else values
        return values.to(DTYPES[workload.dtype])

    kernel = kernel_of("products.fuse", workload.function)
    arguments = [tensor(axes).requires_grad_() for axes in operands]
    # A library rounds between operators.
    return Problem(workload, kernel, eager, arguments, [tensor("MN")], (1, 4))


def by_openblas(problem: Problem, seeds: list[Tensor] | None) -> Entry:
    if (problem.workload.function, problem.workload.dtype) != ("plain", "f32"):
        raise Unsupported("only plain products in f32")
    x, w = (argument.numpy() for argument in problem.frozen)
    pairs = [(x, w), (seeds[0].numpy(), w.T), (x.T, seeds[0].numpy())] if seeds else [(x, w)]
    products = [(a, b, np.empty((len(a), b.shape[1]), np.float32)) for a, b in pairs]
    return Entry(lambda: [np.matmul(a, b, out=c) for a, b, c in products], pool=OPENBLAS)


def with_constant_weights(problem: Problem, options: Options) -> Race:
    race = Race(problem.workload, CONSTANT, problem.reference(is_trained=False), options)
    race.row.bytes = bytes_of(problem.arguments) + bytes_of(problem.seeds)
    x, *weights = problem.frozen
    race.own(Entry(partial(problem.kernel, x, *map(normfuse.constant, weights))))
    return race


def races(case: str, options: Options) -> Iterator[Race]:
    workload = parse(case)
    problem, function = problem_of(workload), workload.function
    # At ReLU's kink, one rounding changes a gradient by more than any tolerance.
    is_trained = workload.sizes[0] > MOST_DECODED and function != "bias_relu"
    entered = list(problem.races(options, [FORWARD] + [TRAINING] * is_trained))
    if CONSTANT in options.modes:
        entered.append(with_constant_weights(problem, options))

    x, *weights = arguments = problem.frozen
    flipped = [
        w.T.contiguous().T if w.dim() == 2 and w.is_contiguous() else w.contiguous()
        for w in weights
    ]
    flops = 2 * math.prod(workload.sizes) * FORMULAS[function][0].count("KN")
    for race in entered:
        is_constant = race.row.mode == CONSTANT
        seeds = problem.seeds if race.row.mode == TRAINING else None
        race.peer(ONEDNN, partial(onednn_peers.product, function, arguments, seeds, is_constant))
        if race.row.mode == FORWARD:
            race.peer(ONEDNN, partial(onednn_peers.product, function, [x, *flipped], None, False))
        if not seeds:
            like = problem.seeds
            race.peer(ONNX, partial(onnx_peers.product, function, arguments, like, is_constant))
        if not is_constant:
            race.peer(OPENBLAS, partial(by_openblas, problem, seeds))
        if workload.sizes[0] <= MOST_DECODED:
            race.limit_by_copy()
        limit_by_arithmetic(race, flops * (3 if seeds else 1), workload.dtype)
        yield race
