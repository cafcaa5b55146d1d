"""Attention, as causal:BxHxGxTxSxExf32; with :strided, heads lie side by side in each row."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import onnx_peers
import torch
from harness import Options, Race
from native import limit_by_arithmetic
from results import ONNX
from torch import Tensor
from torch.nn import functional
from workloads import DTYPES, FORWARD, TRAINING, Problem, Workload, kernel_of

CASES = [
    *("causal:2x8x8x512x512x64xf32", "causal:8x8x8x128x128x64xf32:strided"),
    *("full:8x8x8x128x128x64xf32:strided", "causal:1x1x1x4096x4096x64xf32"),
    # Stable Diffusion's cross-attention and self-attention, and Llama 3's grouped heads.
    *("full:2x8x8x1024x77x40xf32", "full:1x4x4x1024x1024x80xf32", "causal:1x8x2x1024x1024x128xf32"),
    *("masked:2x8x8x512x512x64xf32", "biased:2x8x8x512x512x64xf32"),
    *("causal:2x8x8x512x512x64xbf16", "full:1x4x4x1024x1024x64xbf16"),
    *("causal:1x8x2x1024x1024x128xbf16", "causal:2x8x8x512x512x64xf16"),
    # Decoding.
    *("full:1x8x8x1x128x64xf32", "full:1x8x8x1x2048x64xf32", "full:8x8x8x1x512x64xf32:strided"),
    *("full:1x32x8x1x4096x128xf32", "full:1x32x8x1x4096x128xbf16", "full:1x8x1x1x8192x128xbf16"),
    "full:1x8x8x4x2048x64xf32",
]
FUNCTIONS = ["full", "causal", "masked", "biased"]
# With so few queries, only the forward pass is timed.
MOST_DECODED = 16


def parse(text: str) -> Workload:
    workload = Workload.parse(text, dict.fromkeys(FUNCTIONS, (6,)), ["strided"])
    _, heads, groups, queries, keys, _ = workload.sizes
    if heads % groups:
        raise ValueError("the heads must be a multiple of the heads of keys")
    # PyTorch aligns the first query with the first key, not the last with the last.
    if workload.function == "causal" and queries != keys:
        raise ValueError("it needs as many queries as keys")
    return workload


def problem_of(workload: Workload) -> Problem:
    torch.manual_seed(0)
    batch, heads, groups, queries, keys, width = workload.sizes
    dtype, is_causal = DTYPES[workload.dtype], workload.function == "causal"

    def tensor(heads: int, length: int) -> Tensor:
        values = torch.randn(batch, length, heads, width).to(dtype).transpose(1, 2)
        return values if "strided" in workload.flags else values.contiguous()

    def eager(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
        return functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=is_causal, enable_gqa=heads != groups
        )

    shapes = (heads, queries), (groups, keys), (groups, keys)
    arguments = [tensor(*shape).requires_grad_() for shape in shapes]
    if workload.function == "masked":
        arguments.append(torch.rand(queries, keys) < 0.8)
    if workload.function == "biased":
        arguments.append(torch.randn(queries, keys).to(dtype))
    kernel = kernel_of("attention.fuse", workload.function)
    # The weights are rounded too, and PyTorch sums some gradients in the storage type.
    return Problem(workload, kernel, eager, arguments, [tensor(heads, queries)], (2, 8))


def races(case: str, options: Options) -> Iterator[Race]:
    workload = parse(case)
    batch, heads, _, queries, keys, width = workload.sizes
    problem, is_causal = problem_of(workload), workload.function == "causal"
    scores = batch * heads * (queries * (queries + 1) // 2 if is_causal else queries * keys)
    for race in problem.races(options, [FORWARD] + [TRAINING] * (queries > MOST_DECODED)):
        if race.row.mode == FORWARD:
            form = problem.seeds[0], is_causal, "strided" in workload.flags
            race.peer(ONNX, partial(onnx_peers.attention, problem.frozen, *form))
        if queries <= MOST_DECODED:
            race.limit_by_copy()
        # Two products forward and five backward, over the scores that exist.
        products = 2 if race.row.mode == FORWARD else 7
        limit_by_arithmetic(race, 2 * scores * width * products, workload.dtype)
        yield race
