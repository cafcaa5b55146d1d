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


def given_stored_result(problem: Problem, exact: dict[str, list[Any]], stored: Any) -> list[Any]:
    """Attention's exact gradients, where each row's sum of `dy * y` takes `y` as it was stored.

    PyTorch's kernels take it so too. In a row of few keys, that one rounding can outweigh the rest.
    """
    q, k = (tensor.double() for tensor in problem.arguments[:2])
    excess = problem.cotangents[0].double() * (stored.double() - exact["forward"][0])
    shift = excess.sum(-1, keepdim=True) * q.shape[-1] ** -0.5
    values = k.clone().requires_grad_()
    mean_keys = problem.reference(q, k, values)
    (weighted_queries,) = torch.autograd.grad(mean_keys, values, shift * q)
    dq, dk, dv = exact["backward"]
    return [dq - shift * mean_keys.detach(), dk - weighted_queries, dv]


def error_of(got: Any, exact: Any, has_uneven_rows: bool) -> float:
    """The first rows of causal attention average few values, so they and their errors are large."""
    scale = exact.abs() + exact.square().mean().sqrt()
    if has_uneven_rows:
        scale += exact.square().mean(-1, keepdim=True).sqrt()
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
        wanted = exact[direction]
        if direction == "backward" and case.is_attention:
            wanted = given_stored_result(problem, exact, *launches["forward"].outputs.values())
        outputs = zip(written.items(), first, wanted, strict=True)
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
