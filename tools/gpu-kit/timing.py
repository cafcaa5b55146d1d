"""Times calls by replaying a CUDA graph of them, on buffers that rotate past the L2 cache."""

from __future__ import annotations

import functools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from problem import Problem, as_tuple

Step = Callable[[], object]
CALLS_IN_A_GRAPH = 8
REPLAYS = 9
# Times are unsteady just after large tensors have been freed, as a capture does.
WARM_UP_SECONDS = 0.08


def count_buffers(least_bytes: int) -> int:
    """How many sets of tensors must take turns for each to have left the cache."""
    cache = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    return max(2, math.ceil(4 * int(cache) / least_bytes))


def microseconds(steps: Sequence[Step]) -> float:
    """The median time of a step. The current stream must be one that can be captured."""
    for step in steps:
        step()
    rounds = math.ceil(CALLS_IN_A_GRAPH / len(steps))
    graph, outputs = torch.cuda.CUDAGraph(), [None] * len(steps)
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        for _ in range(rounds):
            for index, step in enumerate(steps):
                # Held for a round, so that a peer's outputs rotate too.
                outputs[index] = step()  # type: ignore[call-overload]
    warm = time.monotonic() + WARM_UP_SECONDS
    while time.monotonic() < warm:
        graph.replay()
        torch.cuda.current_stream().synchronize()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(REPLAYS + 1)]
    for event in events:
        graph.replay()
        event.record()
    events[-1].synchronize()
    laps = [events[i].elapsed_time(events[i + 1]) for i in range(REPLAYS)]
    return float(statistics.median(laps)) * 1000 / (rounds * len(steps))


@functools.cache
def copy_time(least_bytes: int) -> float:
    """The faster of the driver's copy and an elementwise kernel, moving as many bytes."""
    pairs = [
        [torch.randn(least_bytes // 8, device="cuda") for _ in range(2)]
        for _ in range(count_buffers(least_bytes))
    ]
    return min(
        microseconds([functools.partial(target.copy_, source) for source, target in pairs]),
        microseconds(
            [functools.partial(torch.neg, source, out=target) for source, target in pairs]
        ),
    )


def cublas_times(problems: Sequence[Problem]) -> dict[str, float]:
    """The bare products of each direction, with nothing before or after them."""

    def forward(problem: Problem) -> list[Any]:
        return [problem.arguments[0] @ w for w in as_operands(problem)]

    def backward(problem: Problem) -> list[Any]:
        x, dy = problem.arguments[0], problem.cotangents[0]
        return [(dy @ w.T, x.T @ dy) for w in as_operands(problem)]

    def as_operands(problem: Problem) -> list[Any]:
        return [w.T if problem.case.are_weights_transposed else w for w in problem.weights()]

    return {
        step.__name__: microseconds([functools.partial(step, problem) for problem in problems])
        for step in (forward, backward)
    }


def peer_times(peer: str, problems: Sequence[Problem]) -> dict[str, float]:
    """`eager` or `compile`, forward with a tape and backward."""
    function = problems[0].reference
    if peer == "compile":
        import torch._functorch.config as aot_config

        aot_config.donated_buffer = False  # Else a backward pass cannot be run twice.
        torch.compiler.reset()
        function = torch.compile(function, dynamic=False)

    def backward_step(problem: Problem, leaves: list[Any]) -> Step:
        results = as_tuple(function(*leaves))
        return lambda: torch.autograd.grad(results, leaves, problem.cotangents, retain_graph=True)

    inputs = [[tensor.detach().requires_grad_() for tensor in p.arguments] for p in problems]
    return {
        "forward": microseconds([functools.partial(function, *leaves) for leaves in inputs]),
        "backward": microseconds(list(map(backward_step, problems, inputs))),
    }
