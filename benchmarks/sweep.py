"""Cliffs beside eager, as rms:1000x257xbf16 with any of :columns, :serial and :avx2."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import machine
import norms
import torch
from harness import Options, Race, Reference
from results import EAGER, OWN, Results, Row
from torch import Tensor
from workloads import DTYPES, Function, Problem, Workload

import normfuse
from normfuse._module import Source

FUNCTIONS = ["rms", "layer", "row_softmax"]
FLAGS = ["columns", "serial", "avx2"]
PRIMES = [2, 3, 5, 7, 13, 97, 251, 769, 1021, 4093, 12289, 65521, 262139]
ROWS = [10**power for power in range(7)]
# A tensor of more rows repeats so many, which keeps the check in float64 short.
PERIOD = 1000
MOST_GROWTH = 11


def points(is_full: bool) -> list[str]:
    """Every shape, each with some settings, dealt so that all settings come up equally often."""
    flags = FLAGS if machine.has_avx512() else FLAGS[:-1]
    subsets = [s for size in range(len(flags) + 1) for s in itertools.combinations(flags, size)]
    settings = list(itertools.product(FUNCTIONS, DTYPES, subsets))
    random.Random(0).shuffle(settings)
    deck = itertools.cycle(settings)

    def deal(shapes: list[tuple[int, int]], hands: int) -> list[Workload]:
        dealt = itertools.islice(deck, hands)
        return [Workload(f, shape, dtype, s) for f, dtype, s in dealt for shape in shapes]

    powers = range(19) if is_full else (0, 4, 5, 6, 7, 8, 10, 12, 14, 16, 18)
    widths = {2**power + offset for power in powers for offset in (-1, 0, 1)} | set(PRIMES)
    workloads = []
    for width, rows in itertools.product(sorted(widths - {0, 2**18 + 1}), ROWS):
        if rows * width <= (2**24 if is_full else 3 * 2**20):
            workloads += deal([(rows, width)], 12 if is_full else 3)
    # Pairs whose smaller tensors already overflow the cache, in any type.
    for rows in (1000, 10_000, 100_000):
        width = machine.cache_bytes() // (4 * rows) + 1
        workloads += deal([(rows, width), (10 * rows, width)], 6 if is_full else 1)
    return list(map(str, workloads))


CASES, FULL_CASES = points(is_full=False), points(is_full=True)


def parse(text: str) -> Workload:
    return Workload.parse(text, dict.fromkeys(FUNCTIONS, (2,)), FLAGS)


def environment(case: str) -> dict[str, str]:
    """PyTorch chooses its instructions once in a process."""
    limits = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
    return limits if "avx2" in parse(case).flags else {}


def kernel_for_avx2(function: str) -> Function:
    if torch.backends.cpu.get_cpu_capability() != "AVX2":
        raise RuntimeError("PyTorch is not held to AVX2")
    source = Source(Path(__file__).with_name("norms.fuse").read_bytes(), "norms.fuse", 1)
    module = normfuse._core.Module.parse(source.text, b"norms.fuse", 1).for_cpu("x86-64-v3")
    return normfuse.Kernel(module, function, "", source)


def problem_of(workload: Workload) -> tuple[Problem, Reference]:
    rows, width = workload.sizes
    copies = rows // PERIOD if rows % PERIOD == 0 else 1
    block = norms.problem_of(workload._replace(sizes=(rows // copies, width)))
    # The parameters' gradients grow with the copies, and must fit f16.
    scale = 1 if copies <= 100 else 2**-4
    block.seeds[0].mul_(scale)
    floor = torch.finfo(DTYPES[workload.dtype]).tiny
    if width < 4:
        floor = scale
        # So few random elements are often all alike or all small, which no precision survives.
        x = block.arguments[0].detach()
        x.abs_().add_(1)[:, 1::2].neg_()
    reference = block.reference(is_trained=True)
    exact = [t.expand(copies, *t.shape) if t.dim() == 2 else t * copies for t in reference.tensors]

    def whole(tensor: Tensor) -> Tensor:
        if "columns" in workload.flags:
            return tensor.detach().T.repeat(1, copies).T
        return tensor.detach().repeat(copies, 1)

    problem = block._replace(
        workload=workload,
        kernel=kernel_for_avx2(workload.function) if "avx2" in workload.flags else block.kernel,
        arguments=[whole(block.arguments[0]).requires_grad_(), *block.arguments[1:]],
        seeds=[whole(block.seeds[0])],
    )
    # Eager sums a million rows in the storage type. Its time is to be beaten all the same.
    return problem, replace(reference, tensors=exact, floor=floor, peer_tolerance=math.inf)


def races(case: str, options: Options) -> Iterator[Race]:
    workload, threads = parse(case), torch.get_num_threads()
    problem, reference = problem_of(workload)
    # normfuse follows PyTorch's count.
    torch.set_num_threads(1 if "serial" in workload.flags else threads)
    try:
        only_eager = replace(options, peers=options.peers & {EAGER})
        yield from problem.races(only_eager, reference=reference)
    finally:
        torch.set_num_threads(threads)


def growths(results: Results) -> list[tuple[float, Row, Row]]:
    """What ten times the rows cost, from each point that is out of cache; the worst first."""
    timed = {(parse(row.case), row.mode): row for row in results.rows if row.seconds}
    found = []
    for (workload, mode), row in timed.items():
        rows, width = workload.sizes
        larger = timed.get((workload._replace(sizes=(10 * rows, width)), mode))
        # The argument and the result: training moves more bytes, but goes over them twice.
        if larger and 2 * rows * width * DTYPES[workload.dtype].itemsize >= results.cache_bytes:
            found.append((larger.seconds[OWN] / row.seconds[OWN], row, larger))
    return sorted(found, key=lambda growth: -growth[0])


def steep(results: Results) -> list[tuple[float, Row, Row]]:
    return [growth for growth in growths(results) if growth[0] > MOST_GROWTH]
