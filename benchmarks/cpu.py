"""Times normfuse on the CPU beside PyTorch eager, torch.compile and a copy; prints Markdown."""

from __future__ import annotations

import argparse
import ctypes
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

import torch
from workloads import TOLERANCES, Workload, error_of, results_of, train

WORKLOADS = """
    rms:4096x4096xf32 rms:4096x4096xbf16 rms:1x4096xf32 layer:8192x768xf32 layer:8192x768xf16
    layer:128x768xf32 add_rms:4096x2048xbf16 gated_rms:32768x128xf32 dynamic_tanh:4096x2048xf32
    row_softmax:4096x2048xf32 group_norm_silu:2x320x64x64xf32
    group_norm_silu:2x320x64x64xbf16:channels_last batch_norm_silu:32x64x56x56xf32
    batch_norm_silu:32x64x56x56xf32:channels_last channel_layer:16x96x56x56xf32
"""
PEERS = ["eager", "torch.compile"]
Step = Callable[[], object]
Key = TypeVar("Key")


def keep_freed_memory() -> None:
    """Otherwise page faults on fresh results cost every contender more than its kernel."""
    trim_threshold, most_mappings = -1, -4
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(most_mappings, 0)
    mallopt(trim_threshold, 2**31 - 1)


def time_in_turns(steps: Mapping[Key, Step], rounds: int, pause: float = 0) -> dict[Key, float]:
    """Each step's lowest median over the rounds, in seconds. A pause lets idle threads park."""
    medians: dict[Key, list[float]] = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            time.sleep(pause)
            step()
            clock = [time.perf_counter()]
            while len(clock) < 4 or clock[-1] - clock[0] < 0.05:
                step()
                clock.append(time.perf_counter())
            medians[name].append(statistics.median(map(float.__sub__, clock[1:], clock)))
    return {name: min(times) for name, times in medians.items()}


def copy_moving(total_bytes: int) -> Step:
    source = torch.ones(total_bytes // 8)
    return partial(torch.empty_like(source).copy_, source)


def steps_for(workload: Workload, peers: list[str]) -> dict[str, dict[str, Step]]:
    """By mode and contender. Exits unless every contender agrees with float64."""
    arguments = workload.arguments()
    frozen = [argument.detach() for argument in arguments]
    eager = workload.contender("eager")
    seeds = [torch.randn_like(frozen[0]) for _ in results_of(eager, frozen)]
    wide = [argument.double().requires_grad_() for argument in frozen]
    exact = [t.detach() for t in train(eager, wide, [seed.double() for seed in seeds])]

    steps: dict[str, dict[str, Step]] = {"forward": {}, "training": {}}
    for name in ["normfuse", *peers]:
        function = workload.contender(name)
        found = (*results_of(function, frozen), *train(function, arguments, seeds))
        error = error_of(found, exact[: len(seeds)] + exact)
        # PyTorch rounds between operators, and sums some gradients in the storage type.
        if not error <= TOLERANCES[workload.dtype] * (1 if name == "normfuse" else 50):
            sys.exit(f"{workload}: {name} has a relative error of {error:.2g}")
        steps["forward"][name] = partial(function, *frozen)
        steps["training"][name] = partial(train, function, arguments, seeds)

    read, written = (sum(t.nbytes for t in tensors) for tensors in (arguments, seeds))
    steps["forward"]["copy"] = copy_moving(read + written)
    steps["training"]["copy"] = copy_moving(3 * read + 2 * written)
    return steps


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))


def report_runs(workloads: list[Workload], peers: list[str], rounds: int) -> None:
    columns = (f"{name}, µs" for name in ["normfuse", *peers, "copy"])
    print_header("Workload", "Mode", *columns, "Speed-up", "Of a copy")
    speed_ups = []
    for workload in workloads:
        torch.compiler.reset()
        for mode, steps in steps_for(workload, peers).items():
            times = time_in_turns(steps, rounds)
            speed_ups.append(min(times[peer] for peer in peers) / times["normfuse"])
            cells = (f"{t * 1e6:.{int(t < 1e-4)}f}" for t in times.values())
            share = times["copy"] / times["normfuse"]
            print_row(f"`{workload}`", mode, *cells, f"{speed_ups[-1]:.2f}", f"{share:.0%}")
    print(f"\nThe geometric mean of the speed-ups is {statistics.geometric_mean(speed_ups):.2f}.")


def first_step_seconds(workload: Workload, name: str, cache: str) -> float:
    os.environ.update(NORMFUSE_CACHE_DIR=cache, TORCHINDUCTOR_CACHE_DIR=cache)
    arguments = workload.arguments()
    eager = workload.contender("eager")
    seeds = [torch.ones_like(arguments[0]) for _ in results_of(eager, arguments)]
    train(eager, arguments, seeds)  # Starts PyTorch's threads and its autograd engine.
    function = workload.contender(name)
    start = time.perf_counter()
    train(function, arguments, seeds)
    return time.perf_counter() - start


def report_compiles(workloads: list[Workload], peers: list[str]) -> None:
    """Each function's last workload, in a new process with an empty cache."""
    names = [name for name in ["normfuse", *peers] if name != "eager"]
    print_header("Workload", *(f"{name}, s" for name in names))
    for workload in {workload.function: workload for workload in workloads}.values():
        cells = []
        for name in names:
            process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            with tempfile.TemporaryDirectory() as cache, process:
                seconds = process.submit(first_step_seconds, workload, name, cache).result()
            cells.append(f"{seconds:.2f}")
        print_row(f"`{workload}`", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", type=Workload.parse, help="as rms:4096x768xf32")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--only", choices=["runs", "compiles"], help="one of the two tables")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    workloads = options.workloads or [Workload.parse(text) for text in WORKLOADS.split()]

    if "torch.compile" in options.peers:
        from torch._inductor.cpu_vec_isa import pick_vec_isa

        if not pick_vec_isa():
            sys.exit("torch.compile cannot vectorise here; pass --peers eager")
    keep_freed_memory()
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{models[0]}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}")
    if options.only != "compiles":
        report_runs(workloads, options.peers, options.rounds)
    if options.only != "runs":
        report_compiles(workloads, options.peers)


if __name__ == "__main__":
    main()
