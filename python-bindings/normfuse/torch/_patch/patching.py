"""Swaps a model's norms for fused kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from ..._core import Error
from .classes import assign, is_patched, original_class
from .flow import PAIR_METHOD, Site, resolve, sites_in
from .kernels import NO_ACTIVATION, RELU, SILU, load
from .matching import NotANorm, formula_of, is_called_a_norm
from .plan import Plan
from .proof import prove
from .report import PatchReport
from .runners import activation_of, call_pair
from .samples import Mismatch, settings_of, stand_in
from .sharing import Sharing

_BATCH_NORM = nn.modules.batchnorm._BatchNorm
_TAKE_ACTIVATIONS = (nn.GroupNorm, nn.modules.batchnorm._NormBase)
_ACTIVATION_NAMES = {SILU: "silu", RELU: "relu"}
_IN_SEQUENCE = Site("", "")


def patch(model: Any, *, device: str | None = None, share_statistics: Any = False) -> PatchReport:
    """Makes the model's norms run fused kernels, in place, and says which.

    Each swap is first proven on samples, forward and backward. `device` is as in `nf.parse`.
    With `share_statistics`, which is True or a process group, batch norms train on the statistics
    of all its ranks. After an error the model is as it was.
    """
    modules = _modules_of(model)
    planner = _Planner(None if device is None else str(device), _sharing(share_statistics))
    pairs = list(_pairs_in(modules))
    activations = defaultdict(set)
    for _, _, norm, activation in pairs:
        activations[id(norm)].add(activation)

    report, plans = PatchReport(), {}
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
    ):
        for name, module in modules.items():
            try:
                plan = planner.plan(module, tuple(sorted(activations[id(module)])))
            except NotANorm:
                continue
            except Mismatch as why:
                if share_statistics is not False and isinstance(module, _BATCH_NORM):
                    raise Error(f"{name or 'the model'} cannot share statistics: {why}") from None
                report.left[name] = str(why)
            else:
                plans[id(module)], report.changed[name] = plan, _describe(plan)
            report.classes[name] = original_class(module).__name__

    sites = defaultdict(set)
    for parent, site, norm, _ in pairs:
        if id(norm) in plans:
            sites[id(parent)].add(site)
    for module in modules.values():
        if id(module) in plans:
            vars(module)["_normfuse"] = plans[id(module)]
            assign(module, plans[id(module)].formula.kind)
        elif id(module) in sites:
            assign(module, frozenset(sites[id(module)]))
        else:
            _restore(module)
    return report


def unpatch(model: Any) -> None:
    """Undoes `patch`, also on a copy of a patched model."""
    for module in _modules_of(model).values():
        _restore(module)


def _restore(module: Any) -> None:
    if not is_patched(module):
        return
    assign(module, None)
    vars(module).pop("_normfuse", None)
    if "forward" in vars(module):
        # A wrapper on the instance still holds the patched forward, which reads these.
        vars(module).update({"_normfuse": None, PAIR_METHOD: call_pair})


def _modules_of(model: Any) -> dict[str, Any]:
    if not isinstance(model, nn.Module):
        raise Error(f"model must be a torch.nn.Module, not {type(model).__name__}")
    return dict(model.named_modules())


def _sharing(argument: Any) -> Sharing | None:
    if isinstance(argument, bool):
        return Sharing() if argument else None
    if torch.distributed.is_available() and isinstance(argument, torch.distributed.ProcessGroup):
        return Sharing(argument)
    raise Error(f"share_statistics must be a bool or a process group, not {argument!r}")


def _describe(plan: Plan) -> str:
    fused = " or ".join(_ACTIVATION_NAMES[activation] for activation in plan.activations)
    shared = "" if plan.sharing is None else ", with shared statistics"
    return str(plan.formula) + (f" + {fused}" if fused else "") + shared


def _pairs_in(modules: dict[str, Any]) -> Iterator[tuple[Any, Site, Any, int]]:
    """Each parent, place, norm and activation where the norm's result goes nowhere else."""
    cached_sites = cache(sites_in)
    for parent in modules.values():
        if "forward" in vars(parent) or isinstance(parent, torch.jit.ScriptModule):
            continue
        if not any(isinstance(child, _TAKE_ACTIVATIONS) for child in parent.children()):
            continue
        forward = original_class(parent).forward
        if forward is nn.Sequential.forward:
            found = [(_IN_SEQUENCE, *neighbours) for neighbours in pairwise(parent)]
        else:
            found = [
                (
                    site,
                    resolve(site.norm, parent, forward),
                    resolve(site.activation, parent, forward),
                )
                for site in cached_sites(forward)
            ]
        for site, norm, after in found:
            if isinstance(norm, _TAKE_ACTIVATIONS) and activation_of(after) != NO_ACTIVATION:
                yield parent, site, norm, activation_of(after)


class _Planner:
    """Proves each distinct norm once: a model has many norms, and few that differ."""

    def __init__(self, device: str | None, sharing: Sharing | None) -> None:
        load(device, False)  # A wrong name is an error even for a model with no norms.
        self._card = device if device is not None and device.startswith("cuda") else None
        if self._card is not None and not torch.cuda.is_available():
            raise Error(f'device is "{device}", but PyTorch finds no card')
        self._device, self._sharing, self._own_groups = device, sharing, Sharing()
        self._outcomes: dict[tuple[Any, ...], Plan | Mismatch] = {}

    def plan(self, module: Any, activations: tuple[int, ...]) -> Plan:
        kind = original_class(module)
        if (obstacle := _obstacle_in(module, kind)) is not None:
            if is_patched(module) and "_normfuse" in vars(module):
                earlier: Plan = module._normfuse
                if self._sharing is None or earlier.formula.kind != "batch" or earlier.sharing:
                    return earlier
            raise Mismatch(obstacle) if is_called_a_norm(kind) else NotANorm
        tensors = {**module._parameters, **module._buffers}
        place = next((t.device for t in tensors.values() if t is not None and t.is_cuda), "cpu")
        sharing = self._sharing_for(module)
        key = (
            *(kind, activations, place, sharing),
            *((name, _key_of(value)) for name, value in settings_of(module).items()),
            *((name, t is not None and (t.shape, t.dtype)) for name, t in tensors.items()),
        )
        if key not in self._outcomes:
            try:
                prototype = stand_in(module, kind)
                plan = Plan(formula_of(prototype), prototype, activations, sharing, self._device)
                prove(plan, self._card or place)
                self._outcomes[key] = plan
            except Mismatch as why:
                self._outcomes[key] = why
        if isinstance(outcome := self._outcomes[key], Mismatch):
            raise outcome
        return outcome

    def _sharing_for(self, module: Any) -> Sharing | None:
        if not isinstance(module, _BATCH_NORM):
            return None
        # Only `unpatch` ends sharing, since a model that lost it would train on unnoticed.
        earlier = module._normfuse.sharing if is_patched(module) else None
        own = self._own_groups if isinstance(module, nn.SyncBatchNorm) else None
        return self._sharing or earlier or own


def _key_of(value: Any) -> Any:
    is_plain = isinstance(value, bool | int | float | str | None)
    if isinstance(value, tuple):
        return tuple(map(_key_of, value))
    return (type(value), value) if is_plain else id(value)


def _obstacle_in(module: Any, kind: Any) -> str | None:
    if isinstance(module, torch.jit.ScriptModule):
        return "it is TorchScript"
    if nn.utils.parametrize.is_parametrized(module):
        return "its weights are parametrized"
    if any(child is not None for child in module._modules.values()):
        return "it is made of other modules, which are patched one by one"
    if "forward" in vars(module):
        return "the instance has a forward of its own; patch before wrapping it"
    if not hasattr(kind.forward, "__code__"):
        return "its forward is not a Python function"
    tensors = (*module._parameters.values(), *module._buffers.values())
    if any(map(nn.parameter.is_lazy, tensors)):
        return "it is lazy and has no sizes yet; call the model once first"
    if any(torch.is_tensor(value) for value in settings_of(module).values()):
        return "it has tensors that are not parameters or buffers; patch before wrapping it"
    if any(tensor is not None and tensor.numel() == 0 for tensor in tensors):
        return "it has empty parameters; patch before sharding it"
    return None
