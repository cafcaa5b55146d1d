"""Holds results and gradients to PyTorch's in float64."""

from __future__ import annotations

from typing import Any

import references
import torch
from cases import Case
from problem import Problem, as_tuple, has_clean_margins
from runtime import Launch

# On the largest |got - exact| / (|exact| + rms(exact)): a few roundings of the type.
BOUNDS = {"f64": 1e-12, "f32": 2e-5, "f16": 2**-9, "bf16": 2**-6, "tf32": 2**-8}


def bound_of(case: Case) -> float:
    """A 16-bit product rounds its operands as well as its result, and attention its weights."""
    rounds_again = case.has_products and case.dtype in ("f16", "bf16")
    rounds_again |= case.is_attention and case.is_tf32
    return BOUNDS[case.precision] * (2 if rounds_again else 1)


def exact_outputs(problem: Problem) -> dict[str, list[Any]]:
    arguments = [tensor.double().requires_grad_() for tensor in problem.arguments]
    results = as_tuple(problem.reference(*arguments))
    gradients = torch.autograd.grad(results, arguments, [c.double() for c in problem.cotangents])
    values = [result.detach() for result in results]
    if problem.states:
        mean, variance, seen = references.stream_statistics(arguments[0])[-1]
        values += [mean, variance, torch.full_like(problem.states[2], seen, dtype=torch.float64)]
    return {"inference": values, "forward": values, "backward": list(gradients)}


def error_of(got: Any, exact: Any, has_uneven_rows: bool) -> float:
    """The first rows of causal attention average few values, so they and their errors are large.

    One head's row can cancel and still have those errors, so its fellows in other heads count too.
    """
    scale = exact.abs() + exact.square().mean().sqrt()
    if has_uneven_rows:
        squares = exact.square().mean(-1, keepdim=True)
        scale += squares.maximum(squares.mean((0, 1))).sqrt()
    return float(((got.double() - exact).abs() / scale.clamp_min(1e-30)).max())


def check(
    launches: dict[str, Launch], exact: dict[str, list[Any]], problem: Problem
) -> dict[str, Any]:
    """Runs each launch twice, and gives the largest error and a list of faults."""
    case = problem.case
    faults, errors, bound = [], [0.0], bound_of(case)
    for direction, launch in launches.items():
        written = dict(launch.outputs)
        if direction != "backward":
            written |= zip(case.states, problem.states, strict=True)
        problem.reset_states()
        launch()
        first = [tensor.clone() for tensor in written.values()]
        problem.reset_states()
        launch()
        outputs = zip(written.items(), first, exact[direction], strict=True)
        for (name, got), before, want in outputs:
            if not (error := error_of(got, want, case.is_attention)) <= bound:
                faults.append(f"{direction} {name}: error {error:.2g}, bound {bound:.2g}")
                continue
            errors.append(error)
            if not torch.equal(got, before):
                faults.append(f"{direction} {name}: a second run gave other bits")
            if not has_clean_margins(got):
                faults.append(f"{direction} {name}: memory beside it was written")
    return {"error": max(errors), "faults": faults}
