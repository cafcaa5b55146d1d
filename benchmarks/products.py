"""Times matrix products on the CPU beside oneDNN and OpenBLAS; prints Markdown."""

from __future__ import annotations

import argparse
import math
import os
import re
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

# OpenBLAS's idle threads would otherwise spin for 0.1 s, well into the next contender's turn.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")

import numpy as np
import torch
from cpu import keep_freed_memory, print_header, print_row, time_in_turns
from torch import Tensor
from torch.nn import functional
from workloads import DTYPES, TOLERANCES, error_of

import normfuse

GROUPS = {
    "f32": """
        plain:256x256x256xf32 plain:1024x1024x1024xf32 plain:2048x2048x2048xf32:transposed
        plain:8192x128x512xf32 plain:16384x512x64xf32 plain:128x768x3072xf32
        plain:512x768x3072xf32:transposed plain:128x8192x128xf32 plain:1x4096x4096xf32
        plain:1x4096x4096xf32:transposed plain:16x2048x2048xf32 plain:16x2048x2048xf32:transposed
    """,
    "bf16": """
        plain:1024x1024x1024xbf16 plain:8192x128x512xbf16 plain:512x768x3072xbf16:transposed
        plain:1x4096x4096xbf16:transposed plain:16x2048x2048xbf16:transposed
    """,
    "fused": """
        bias_relu:8192x128x512xf32 bias_gelu:512x768x3072xf32:transposed
        rms_product:16x2048x2048xf32:transposed gated:512x576x1536xf32:transposed
        gated:512x576x1536xbf16:transposed
    """,
}
TRANSPOSED = ":transposed"
PEERS = ["oneDNN", "OpenBLAS"]
PREPACKED = "oneDNN, packed beforehand"
CONSTANT = "normfuse, constant weights"
PAUSE_SECONDS = 0.02
Step = Callable[[], Tensor]
# activation(x @ weight + bias)
Linear = Callable[[Tensor, Tensor, Tensor | None, str], Tensor]
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "relu": torch.relu_,
    "gelu": partial(functional.gelu, approximate="tanh"),
    "swish": partial(functional.silu, inplace=True),
}


class Formula(NamedTuple):
    """A function of products.fuse: each argument's axes, and the same work for a library."""

    axes: list[str]
    compute: Callable[..., Tensor]


FORMULAS = {
    "plain": Formula(["MK", "KN"], lambda linear, x, w: linear(x, w, None, "none")),
    "bias_relu": Formula(["MK", "KN", "N"], lambda linear, x, w, b: linear(x, w, b, "relu")),
    "bias_gelu": Formula(["MK", "KN", "N"], lambda linear, x, w, b: linear(x, w, b, "gelu")),
    "rms_product": Formula(
        ["MK", "K", "KN"],
        lambda linear, x, g, w: linear(functional.rms_norm(x, g.shape, g, 1e-6), w, None, "none"),
    ),
    "gated": Formula(
        ["MK", "KN", "KN"],
        lambda linear, x, gate, up: linear(x, gate, None, "swish").mul_(
            linear(x, up, None, "none")
        ),
    ),
}


class Workload(NamedTuple):
    function: str
    sizes: tuple[int, ...]
    dtype: str
    is_transposed: bool

    @classmethod
    def parse(cls, text: str) -> Workload:
        """Reads `plain:MxKxNxf32`; with `:transposed`, a weight lies in memory as `[N, K]`."""
        function, tensor = text.removesuffix(TRANSPOSED).split(":")
        m, k, n, dtype = tensor.split("x")
        if function not in FORMULAS or dtype not in DTYPES:
            raise ValueError(text)
        return cls(function, (int(m), int(k), int(n)), dtype, text.endswith(TRANSPOSED))

    def __str__(self) -> str:
        tensor = "x".join(map(str, (*self.sizes, self.dtype)))
        return f"{self.function}:{tensor}{TRANSPOSED * self.is_transposed}"

    def flops(self) -> int:
        return 2 * math.prod(self.sizes) * FORMULAS[self.function].axes.count("KN")

    def arguments(self) -> list[Tensor]:
        torch.manual_seed(0)
        lengths = dict(zip("MKN", self.sizes, strict=True))
        tensors = []
        for axes in FORMULAS[self.function].axes:
            tensor = torch.randn([lengths[axis] for axis in axes])
            if axes == "KN":
                tensor /= math.sqrt(lengths["K"])
                tensor = tensor.T.contiguous().T if self.is_transposed else tensor
            tensors.append(tensor.to(DTYPES[self.dtype]))
        return tensors


def by_openblas(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    y = torch.from_numpy(np.matmul(x.numpy(), weight.numpy()))
    return ACTIVATIONS[activation](y if bias is None else y.add_(bias))


def by_onednn(prepare: Callable[[Tensor], Tensor]) -> Linear:
    """With the bias and activation fused. Each weight, as `[N, K]`, is prepared once, untimed."""
    prepared: dict[int, Tensor] = {}

    def linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> Tensor:
        if id(weight) not in prepared:
            prepared[id(weight)] = prepare(weight.T)
        algorithm = "tanh" if activation == "gelu" else ""
        y: Tensor = torch.ops.mkldnn._linear_pointwise(
            x, prepared[id(weight)], bias, activation, [], algorithm
        )
        return y

    return linear


def steps_for(workload: Workload) -> dict[tuple[str, int], Step]:
    """By contender and way of calling it. Exits unless each agrees with float64."""
    arguments = workload.arguments()
    compute = FORMULAS[workload.function].compute
    pack = partial(torch.ops.mkldnn._reorder_linear_weight, batch_size=workload.sizes[0])
    libraries = {
        ("oneDNN", 0): by_onednn(lambda weight: weight.contiguous()),
        ("oneDNN", 1): by_onednn(lambda weight: weight.T.contiguous().T),
        (PREPACKED, 0): by_onednn(lambda weight: pack(weight.contiguous())),
    }
    if workload.dtype == "f32":
        libraries["OpenBLAS", 0] = by_openblas
    kernel = getattr(normfuse.load(Path(__file__).with_name("products.fuse")), workload.function)
    steps: dict[tuple[str, int], Step] = {("normfuse", 0): partial(kernel, *arguments)}
    steps[CONSTANT, 0] = partial(kernel, arguments[0], *map(normfuse.constant, arguments[1:]))
    steps |= {key: partial(compute, linear, *arguments) for key, linear in libraries.items()}

    exact = compute(by_openblas, *(argument.double() for argument in arguments))
    for (name, _), step in steps.items():
        error = error_of([step()], [exact])
        # A library rounds between operators.
        if not error <= TOLERANCES[workload.dtype] * (1 if name in ("normfuse", CONSTANT) else 4):
            sys.exit(f"{workload}: {name} has a relative error of {error:.2g}")
    return steps


def report(workloads: list[Workload], rounds: int) -> None:
    names = ["normfuse", *PEERS, CONSTANT, PREPACKED]
    print_header("Workload", *names, "Speed-up")
    speed_ups = []
    for workload in workloads:
        rates: dict[str, float] = {}
        for (name, _), seconds in time_in_turns(steps_for(workload), rounds, PAUSE_SECONDS).items():
            rates[name] = max(rates.get(name, 0), workload.flops() / seconds / 1e9)
        speed_ups.append(rates["normfuse"] / max(rates.get(peer, 0) for peer in PEERS))
        cells = (f"{rates[name]:.0f}" if name in rates else "" for name in names)
        print_row(f"`{workload}`", *cells, f"{speed_ups[-1]:.2f}")
    print(f"\nThe geometric mean of the speed-ups is {statistics.geometric_mean(speed_ups):.2f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", type=Workload.parse, help="as plain:MxKxNxf32")
    parser.add_argument("--groups", nargs="+", choices=list(GROUPS), default=list(GROUPS))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    groups = [[Workload.parse(text) for text in GROUPS[name].split()] for name in options.groups]

    blas = np.show_config(mode="dicts")["Build Dependencies"]["blas"]
    if "openblas" not in blas["name"] or not torch.backends.mkldnn.is_available():
        sys.exit("this needs NumPy with OpenBLAS and PyTorch with oneDNN, as on PyPI")
    keep_freed_memory()
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{models[0]}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}, ", end="")
    print(f"OpenBLAS {blas['version']}. Figures are in GFLOP/s.")
    for workloads in [options.workloads] if options.workloads else groups:
        report(workloads, options.rounds)


if __name__ == "__main__":
    main()
