"""Holds the code that a patched norm will run to the module's own, forward and backward."""

from __future__ import annotations

from itertools import product
from typing import Any

import torch

from .kernels import NO_ACTIVATION, RELU, SILU
from .plan import Plan
from .runners import RUNNERS
from .samples import Mismatch, Samples, compare, stand_in
from .sharing import Alone
from .watch import call_original

_ACTIVATIONS = {NO_ACTIVATION: torch.clone, SILU: torch.nn.functional.silu, RELU: torch.relu}


def prove(plan: Plan, device: Any) -> None:
    """Raises Mismatch. Nothing of the model's is touched: both sides run on stand-ins."""
    formula, prototype = plan.formula, plan.prototype
    trials = [
        Plan(formula, prototype, plan.activations, sharing, plan.device, is_for_proofs=True)
        for sharing in ((None,) if plan.sharing is None else (None, Alone()))
    ]

    names = (formula.weight, formula.bias, "running_mean")
    tensors = [getattr(prototype, name, None) if name else None for name in names]
    own = tuple(None if tensor is None else tensor.dtype for tensor in tensors)
    # Only f32 is fine enough to show a small mistake.
    for types in dict.fromkeys((tuple(kind and torch.float32 for kind in own), own)):
        x_type = next(filter(None, types), torch.float32)
        scales = [1.0]
        if x_type == torch.float32:
            scales += [1e3, formula.eps_of(prototype) ** 0.5 or 1]
        for trial, activation, scale, training in product(
            trials, (NO_ACTIVATION, *plan.activations), scales, (True, False)
        ):
            _prove_case(trial, device, x_type, types, activation, scale, training)


def _rank_for(plan: Plan) -> int:
    if plan.formula.kind == "rows":
        return len(plan.formula.shape) + 2
    ranks = {"BatchNorm1d": 3, "InstanceNorm1d": 3, "BatchNorm3d": 5, "InstanceNorm3d": 5}
    bases = (base.__name__ for base in type(plan.prototype).__mro__)
    return next((ranks[name] for name in bases if name in ranks), 4)


def _prove_case(
    plan: Plan,
    device: Any,
    x_type: Any,
    types: tuple[Any, ...],
    activation: int,
    scale: float,
    training: bool,
) -> None:
    def fresh() -> tuple[Any, Any, Samples]:
        norm, samples = stand_in(plan.prototype), Samples(device)
        norm.training = training
        samples.fill(norm, plan.formula, *types)
        norm.requires_grad_()
        x = samples.input(plan.formula.sample_shape(_rank_for(plan)), x_type, scale)
        return norm, x.requires_grad_(), samples

    original, x, samples = fresh()
    normalised = call_original(original, x)
    wanted = _ACTIVATIONS[activation](normalised)
    # At the kink of a ReLU, one rounding decides the gradient.
    dy = samples.normal(x.shape, wanted.dtype) * (normalised.detach().abs() > 0.05)

    patched, same_x, _ = fresh()
    patched._normfuse = plan
    got = RUNNERS[plan.formula.kind](patched, same_x, activation)
    if got is None or got.dtype != wanted.dtype:
        raise Mismatch(f"no kernel gives its result for {x_type}")

    precisions = [x_type, *filter(None, types)]
    compare("result", got, wanted, precisions, floor=1)
    theirs, ours = _gradients(original, x, wanted, dy), _gradients(patched, same_x, got, dy)
    for name, gradient in theirs.items():
        floor = 1 / scale if name == "the input" else (x.numel() / gradient.numel()) ** 0.5
        compare(f"gradient of {name}", ours[name], gradient, precisions, floor)
    for name, buffer in original.named_buffers():
        compare(name, getattr(patched, name), buffer, precisions, max(scale, 1))


def _gradients(norm: Any, x: Any, y: Any, dy: Any) -> dict[str, Any]:
    if not y.requires_grad:
        raise Mismatch("it passes no gradient")
    inputs = {"the input": x, **dict(norm.named_parameters())}
    gradients = torch.autograd.grad(y, list(inputs.values()), dy, materialize_grads=True)
    return dict(zip(inputs, gradients, strict=True))
