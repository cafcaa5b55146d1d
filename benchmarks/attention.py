"""Times attention on the CPU beside PyTorch's scaled_dot_product_attention; prints Markdown."""

from __future__ import annotations

import argparse
import re
import statistics
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from cpu import keep_freed_memory, print_header, print_row, time_in_turns
from torch import Tensor
from torch.nn import functional
from workloads import DTYPES, TOLERANCES, error_of

import normfuse

GROUPS = {
    "f32": """
        causal:2x8x8x512x512x64xf32 causal:8x8x8x128x128x64xf32:strided
        full:8x8x8x128x128x64xf32:strided full:2x8x8x1024x77x40xf32 full:1x4x4x1024x1024x80xf32
        causal:1x1x1x4096x4096x64xf32 causal:1x8x2x1024x1024x128xf32 masked:2x8x8x512x512x64xf32
        biased:2x8x8x512x512x64xf32
    """,
    "bf16": """
        causal:2x8x8x512x512x64xbf16 full:1x4x4x1024x1024x64xbf16 causal:1x8x2x1024x1024x128xbf16
        causal:2x8x8x512x512x64xf16
    """,
    "decoding": """
        full:1x8x8x1x128x64xf32 full:1x8x8x1x2048x64xf32 full:8x8x8x1x512x64xf32:strided
        full:1x32x8x1x4096x128xf32 full:1x32x8x1x4096x128xbf16 full:1x8x1x1x8192x128xbf16
        full:1x8x8x4x2048x64xf32
    """,
}
FUNCTIONS = ["full", "causal", "masked", "biased"]
STRIDED = ":strided"
# With so few queries, only the forward pass is timed.
MOST_DECODED = 16
Attention = Callable[..., Tensor]
Step = Callable[[], Sequence[Tensor]]


class Workload(NamedTuple):
    function: str
    sizes: tuple[int, ...]
    dtype: str
    is_strided: bool

    @classmethod
    def parse(cls, text: str) -> Workload:
        """Reads `causal:BxHxGxTxSxExf32`; with `:strided`, heads lie side by side in each row."""
        function, tensor = text.removesuffix(STRIDED).split(":")
        *sizes, dtype = tensor.split("x")
        if function not in FUNCTIONS or dtype not in DTYPES or len(sizes) != 6:
            raise ValueError(text)
        # PyTorch aligns the first query with the first key, not the last with the last.
        if function == "causal" and sizes[3] != sizes[4]:
            raise ValueError(text)
        return cls(function, tuple(map(int, sizes)), dtype, text.endswith(STRIDED))

    def __str__(self) -> str:
        tensor = "x".join(map(str, (*self.sizes, self.dtype)))
        return f"{self.function}:{tensor}{STRIDED * self.is_strided}"

    def flops(self, mode: str) -> int:
        """Of two products forward and five backward, over the scores that exist."""
        batch, heads, _, queries, keys, width = self.sizes
        scores = queries * (queries + 1) // 2 if self.function == "causal" else queries * keys
        return 2 * batch * heads * scores * width * (2 if mode == "forward" else 7)

    def tensor(self, heads: int, length: int) -> Tensor:
        batch, *_, width = self.sizes
        tensor = torch.randn(batch, length, heads, width).to(DTYPES[self.dtype]).transpose(1, 2)
        return tensor if self.is_strided else tensor.contiguous()

    def arguments(self) -> list[Tensor]:
        torch.manual_seed(0)
        _, heads, groups, queries, keys, _ = self.sizes
        tensors = [
            self.tensor(heads, queries),
            self.tensor(groups, keys),
            self.tensor(groups, keys),
        ]
        if self.function == "masked":
            tensors.append(torch.rand(queries, keys) < 0.8)
        if self.function == "biased":
            tensors.append(torch.randn(queries, keys).to(DTYPES[self.dtype]))
        return tensors


def infer(function: Attention, arguments: list[Tensor]) -> list[Tensor]:
    return [function(*arguments)]


def train(function: Attention, arguments: list[Tensor], seed: Tensor) -> list[Tensor]:
    leaves = [argument.detach().requires_grad_() for argument in arguments[:3]]
    result = function(*leaves, *arguments[3:])
    return [result, *torch.autograd.grad(result, leaves, seed)]


def steps_for(workload: Workload) -> dict[str, dict[str, Step]]:
    """By mode and contender. Exits unless each agrees with float64."""
    _, heads, groups, queries, *_ = workload.sizes
    arguments, seed = workload.arguments(), workload.tensor(heads, queries)
    peer = partial(
        functional.scaled_dot_product_attention,
        is_causal=workload.function == "causal",
        enable_gqa=heads != groups,
    )
    module = normfuse.load(Path(__file__).with_name("attention.fuse"))
    contenders = {"normfuse": getattr(module, workload.function), "PyTorch": peer}
    wide = [a.double() if a.is_floating_point() else a for a in arguments]

    steps: dict[str, dict[str, Step]] = {}
    steps["forward"] = {name: partial(infer, f, arguments) for name, f in contenders.items()}
    exact = infer(peer, wide)
    if queries > MOST_DECODED:
        steps["training"] = {n: partial(train, f, arguments, seed) for n, f in contenders.items()}
        exact = [tensor.detach() for tensor in train(peer, wide, seed.double())]
    for of_mode in steps.values():
        for name, step in of_mode.items():
            found = step()
            error = error_of(found, exact[: len(found)])
            # The weights are rounded too, and PyTorch sums some gradients in the storage type.
            if not error <= TOLERANCES[workload.dtype] * (2 if name == "normfuse" else 8):
                sys.exit(f"{workload}: {name} has a relative error of {error:.2g}")
    return steps


def report(workloads: list[Workload], rounds: int) -> None:
    print_header("Workload", "Mode", "normfuse, µs", "PyTorch, µs", "GFLOP/s", "Speed-up")
    speed_ups = []
    for workload in workloads:
        for mode, steps in steps_for(workload).items():
            own, peer = time_in_turns(steps, rounds).values()
            speed_ups.append(peer / own)
            cells = (f"{t * 1e6:.{int(t < 1e-4)}f}" for t in (own, peer))
            rate = workload.flops(mode) / own / 1e9
            print_row(f"`{workload}`", mode, *cells, f"{rate:.0f}", f"{speed_ups[-1]:.2f}")
    print(f"\nThe geometric mean of the speed-ups is {statistics.geometric_mean(speed_ups):.2f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", type=Workload.parse, help="as full:BxHxGxTxSxExf32")
    parser.add_argument("--groups", nargs="+", choices=list(GROUPS), default=list(GROUPS))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    groups = [[Workload.parse(text) for text in GROUPS[name].split()] for name in options.groups]

    keep_freed_memory()
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{models[0]}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}")
    for workloads in [options.workloads] if options.workloads else groups:
        report(workloads, options.rounds)


if __name__ == "__main__":
    main()
