"""What a patched norm holds: its formula, its kernels, and the result that each input is due."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from .kernels import AS_F32, AS_WEIGHT, UNROUNDED, load
from .samples import Formula, Mismatch, Samples, compare, stand_in
from .sharing import Sharing
from .watch import call_watched

CONTIGUOUS, CHANNELS_LAST, STRIDED = range(3)

# The kernel's `result`, and whether the input must first be made contiguous.
Route = tuple[int, bool]

_DEVICES = ("cpu", "cuda")
_is_transforming = torch._C._are_functorch_transforms_active
_is_autocasting = torch._C._is_any_autocast_enabled


class Plan:
    """Norms with equal settings share one."""

    def __init__(
        self,
        formula: Formula,
        prototype: Any,
        activations: tuple[int, ...],
        sharing: Sharing | None,
        device: str | None,
        is_for_proofs: bool = False,
    ) -> None:
        self.formula, self.prototype = formula, prototype
        self.activations, self.sharing, self.device = activations, sharing, device
        self.kernels = load(device, is_for_proofs)
        self.kernel = getattr(self.kernels, formula.kind)
        self.routes: dict[tuple[Any, ...], Route | None] = {}

        # Copied out, to save each call the lookups.
        self.weight, self.bias = formula.weight, formula.bias
        self.eps, self.eps_name = formula.eps, formula.eps_name
        self.centred, self.plus_one = formula.centred, formula.plus_one
        self.rounding = formula.rounding
        # The kernel itself holds the last axis to the weight's size.
        is_implied = len(formula.shape) == 1 and formula.weight in dict(
            prototype.named_parameters()
        )
        self.checked_shape = None if is_implied or formula.has_any_width else formula.shape

    def __deepcopy__(self, memo: object) -> Plan:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (self.formula, self.prototype, self.activations, self.sharing, self.device)


def route_of(plan: Plan, *case: Any) -> Route | None:
    """`case` is as in `_ask_the_original`, up to the device."""
    if _is_transforming():
        return None
    if _is_autocasting() and case[-1].type in _DEVICES:
        case += (torch.is_autocast_enabled(case[-1].type),)
    try:
        return plan.routes[case]
    except KeyError:
        return plan.routes.setdefault(case, _ask_the_original(plan, *case))


# This is torch.compiler.assume_constant_result, which takes seconds to import.
vars(route_of)["_dynamo_marked_constant"] = True


def _ask_the_original(
    plan: Plan,
    x_type: Any,
    weight_type: Any,
    bias_type: Any,
    statistics_type: Any,
    rank: int,
    layout: int,
    device: Any,
    is_autocasting: bool = False,
) -> Route | None:
    """The result's type and layout depend on all of these, in ways that only PyTorch knows."""
    floats = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
    types = [kind for kind in (x_type, weight_type, bias_type, statistics_type) if kind is not None]
    formula = plan.formula
    lowest = len(formula.shape) if formula.kind == "rows" else 2
    if device.type not in _DEVICES or not lowest <= rank <= 7 or set(types) - set(floats):
        return None

    with (
        _disable_current_modes(),
        torch.no_grad(),
        torch.autocast(device.type, enabled=is_autocasting),
    ):
        samples = Samples(device)
        norm = stand_in(plan.prototype)
        samples.fill(norm, formula, weight_type, bias_type, statistics_type)
        x = _laid_out(samples.input(formula.sample_shape(rank), x_type), layout)
        try:
            y = call_watched(norm, x, formula)
            if formula.is_inferred:
                compare("result", formula.evaluate(norm, x), y, types)
        except Mismatch:
            return None

    results = {torch.float32: AS_F32, weight_type: AS_WEIGHT, x_type: UNROUNDED}
    if y.dtype not in results or not (y.is_contiguous() or y.dim_order() == x.dim_order()):
        return None
    return results[y.dtype], layout != CONTIGUOUS and y.is_contiguous()


def _laid_out(x: Any, layout: int) -> Any:
    if layout == CONTIGUOUS:
        return x
    if x.dim() == 1:
        return x.repeat_interleave(2)[::2]
    if layout == CHANNELS_LAST:
        return x.movedim(1, -1).contiguous().movedim(-1, 1)
    return x.transpose(0, 1).contiguous().transpose(0, 1)
