"""Counts what normfuse's GPU kernels do beside Triton's, with no card.

Both run in the simulator, and the same ptxas assembles both, for sm_90a. Triton's results must
agree with normfuse's on the CPU. It needs Triton, ptxas and `scripts/build`.
"""

from __future__ import annotations

import argparse
import ctypes
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import native
import report
import torch
import triton
import triton_peers as peers
from torch import Tensor
from triton.backends.compiler import GPUTarget

import normfuse as nf

HERE = Path(__file__).parent
TOOL = HERE.parent / "build/bin/normfuse"
MULTIPROCESSORS, SECTOR_BYTES = 132, 32
POINTERS = {torch.bfloat16: "*bf16", torch.float32: "*fp32"}
TOLERANCE = 0.01
HEADER = ["Work", "Compiler", "Kernels", "MiB moved", "Sector use", "Bank conflicts"]
HEADER += ["Instructions, thousands", "Registers", "Spilled bytes"]


@dataclass
class Counts:
    """Of the kernels of one pass."""

    kernels: int = 0
    moved: int = 0
    sectors: int = 0
    conflicts: int = 0
    instructions: int = 0
    registers: int = 0
    spilled: int = 0

    def add(self, assembly: str, moved: int, sectors: int, conflicts: int, steps: int) -> None:
        self.kernels += 1
        self.moved += moved
        self.sectors += sectors
        self.conflicts += conflicts
        self.instructions += steps
        self.registers = max(self.registers, int(re.findall(r"Used (\d+) registers", assembly)[0]))
        self.spilled += int(re.findall(r"(\d+) bytes spill stores", assembly)[0])

    def cells(self) -> list[str]:
        return [
            f"{self.kernels}",
            f"{self.moved / 2**20:.1f}",
            f"{self.moved / (self.sectors * SECTOR_BYTES):.0%}",
            f"{self.conflicts:,}",
            f"{self.instructions / 1000:,.0f}",
            f"{self.registers}",
            f"{self.spilled}",
        ]


def assemble(ptx: str, kernel: str) -> str:
    """What ptxas says of one kernel."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.ptx").write_text(ptx)
        command = ["ptxas", "-v", "--gpu-name=sm_90a", f"--entry={kernel}", "in.ptx"]
        return subprocess.check_output(command, cwd=folder, stderr=subprocess.STDOUT, text=True)


@dataclass
class TritonPass:
    counts: Counts = field(default_factory=Counts)

    def launch(
        self, kernel: Any, blocks: int, warps: int, *tensors: Tensor, **constants: Any
    ) -> None:
        types = [POINTERS[tensor.dtype] for tensor in tensors] + ["constexpr"] * len(constants)
        aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(tensors))}
        signature = dict(zip(kernel.arg_names, types, strict=True))
        compiled = triton.compile(
            triton.compiler.ASTSource(kernel, signature, constants, aligned),
            GPUTarget("cuda", 90, 32),
            {"num_warps": warps, "num_stages": 3, "ptx_version": 87, "enable_fp_fusion": True},
        )
        ptx, name = compiled.asm["ptx"], compiled.metadata.name
        # Triton appends parameters for scratch memory, which these kernels leave null.
        count = len(re.findall(rf"\.param [^\n]*\b{name}_param_\d+", ptx))
        found = (ctypes.c_uint64 * 4)()
        simulate = native.library().simulateKernel
        simulate.restype = ctypes.c_bool
        if not simulate(
            ptx.encode(),
            name.encode(),
            (ctypes.c_uint * 3)(blocks, 32 * warps, compiled.metadata.shared),
            (ctypes.c_void_p * count)(*(tensor.data_ptr() for tensor in tensors)),
            (ctypes.c_size_t * count)(*(tensor.nbytes for tensor in tensors)),
            count,
            found,
        ):
            raise RuntimeError(f"Triton's {name} failed in the simulator")
        self.counts.add(assemble(ptx, name), *found)


def noise(*shape: int) -> Tensor:
    return torch.randn(shape).bfloat16()


@dataclass
class Work:
    """A function of one of the .fuse files here, on bf16 tensors."""

    file: str
    function: str
    arguments: dict[str, Tensor]

    def run_tool(self, command: str, *options: str) -> str:
        types = [f"{n}={'x'.join(map(str, t.shape))}xbf16" for n, t in self.arguments.items()]
        words = [str(TOOL), command, str(HERE / self.file), self.function, *types, *options]
        return subprocess.check_output(words, text=True)

    def own_counts(self) -> dict[str, Counts]:
        ptx = self.run_tool("compile", "--backward", "--target=sm_90a", "--emit=ptx")
        modules = [f".version{text}" for text in ptx.split(".version")[1:]]
        passes: dict[str, Counts] = {}
        for line in self.run_tool("bench", "--device=sim").splitlines()[2:]:
            name, _, _, read, written, sectors, _, conflicts, steps = line.split()
            module = next(text for text in modules if f".entry {name}(" in text)
            numbers = int(read) + int(written), int(sectors), int(conflicts), int(steps)
            direction = "backward" if "_backward_" in name else "forward"
            passes.setdefault(direction, Counts()).add(assemble(module, name), *numbers)
        return passes

    def check(self, *found: Tensor, dy: Tensor | None = None) -> None:
        """`found` is the result, and with `dy` then every gradient."""
        kernel = getattr(nf.load(HERE / self.file), self.function)
        y, pullback = nf.vjp(kernel, *(tensor.float() for tensor in self.arguments.values()))
        wanted = [y, *(pullback(dy.float()).values() if dy is not None else ())]
        for got, want in zip(found, wanted, strict=True):
            if not (got.float() - want).norm() <= TOLERANCE * want.norm():
                raise RuntimeError(f"Triton and normfuse disagree on {self.function}")


Outcome = tuple[Work, list[TritonPass]]


def rows_of(function: str, rows: int, width: int) -> Outcome:
    centres = function == "layer"
    x, dy, gamma, beta = noise(rows, width), noise(rows, width), noise(width), noise(width)
    weights = {"gamma": gamma, "beta": beta} if centres else {"w": gamma}
    y, dx, sums = torch.empty_like(x), torch.empty_like(x), noise(len(weights) * width)
    tape, partials = torch.empty(2, rows), torch.empty(MULTIPROCESSORS, len(sums))
    forward, backward, warps = TritonPass(), TritonPass(), 4 if width <= 2048 else 8
    shape = {"width": width, "centres": centres}
    forward.launch(peers.rows_forward, rows, warps, x, gamma, beta, y, *tape, **shape)
    given = x, gamma, dy, *tape, dx, partials
    backward.launch(peers.rows_backward, MULTIPROCESSORS, warps, *given, rows=rows, **shape)
    shape = {"rows": MULTIPROCESSORS, "width": len(sums), "side": 32}
    backward.launch(peers.sum_columns, len(sums) // 32, 4, partials, sums, **shape)
    work = Work("norms.fuse", function, {"x": x, **weights})
    work.check(y, dx, *sums.split(width), dy=dy)
    return work, [forward, backward]


def forward_only(work: Work, y: Tensor, kernel: Any, *grid: int, **constants: Any) -> Outcome:
    forward = TritonPass()
    blocks, warps = grid
    forward.launch(kernel, blocks, warps, *work.arguments.values(), y, **constants)
    work.check(y)
    return work, [forward]


def groups_of(function: str, batch: int, channels: int, height: int, width: int) -> Outcome:
    x = noise(batch, channels, height, width)
    work = Work("norms.fuse", function, {"x": x, "gamma": noise(channels), "beta": noise(channels)})
    shape = {"groups": 32, "channels": channels // 32, "pixels": height * width}
    return forward_only(work, torch.empty_like(x), peers.group_norm_silu, 32 * batch, 8, **shape)


def map_of(function: str, rows: int, width: int) -> Outcome:
    x, weights = noise(rows, width), {"gamma": noise(width), "beta": noise(width)}
    work = Work("norms.fuse", function, {"x": x, "alpha": noise(1), **weights})
    return forward_only(work, torch.empty_like(x), peers.dynamic_tanh, rows, 8, width=width)


def product_of(function: str, rows: int, depth: int, width: int) -> Outcome:
    given = {"x": noise(rows, depth), "w": noise(depth, width), "b": noise(width)}
    work, tiles = Work("products.fuse", function, given), rows // 128 * (width // 256)
    shape = {"depth": depth, "width": width, "tile": (128, 256, 64)}
    return forward_only(work, noise(rows, width), peers.bias_relu, tiles, 8, **shape)


def attention_of(function: str, heads: int, length: int, width: int) -> Outcome:
    given = {name: noise(1, heads, length, width) for name in "qkv"}
    work, y = Work("attention.fuse", function, given), noise(1, heads, length, width)
    shape = {"length": length, "width": width, "tile": 128}
    return forward_only(work, y, peers.full_attention, heads * length // 128, 8, **shape)


FAMILIES: dict[str, Callable[..., Outcome]] = {
    "rms": rows_of,
    "layer": rows_of,
    "group_norm_silu": groups_of,
    "dynamic_tanh": map_of,
    "bias_relu": product_of,
    "full": attention_of,
}
CASES = ["rms:4096x1024", "rms:2048x4096", "layer:4096x1024", "layer:2048x4096"]
CASES += ["group_norm_silu:16x256x32x32", "dynamic_tanh:1024x4096"]
CASES += ["bias_relu:1536x1152x2048", "full:32x512x128"]


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=f"such as {', '.join(CASES)}")
    lines = []
    for case in parser.parse_args(argv).cases:
        function, _, sizes = case.partition(":")
        if function not in FAMILIES or not re.fullmatch(r"\d+(x\d+)+", sizes):
            parser.error(f"'{case}' is not like any of {', '.join(CASES)}")
        print(case, file=sys.stderr)
        torch.manual_seed(0)
        work, theirs = FAMILIES[function](function, *map(int, sizes.split("x")))
        # Some of Triton's kernels have no backward pass.
        for (direction, counts), peer in zip(work.own_counts().items(), theirs, strict=False):
            lines.append([f"`{case}` {direction}", "normfuse", *counts.cells()])
            lines.append(["", "Triton", *peer.counts.cells()])
    print(report.table(HEADER, lines))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
