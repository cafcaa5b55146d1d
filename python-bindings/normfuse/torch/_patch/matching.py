"""Finds the formula that a module computes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations, product
from typing import Any

import torch
from torch import nn

from .kernels import AS_INPUT, AS_WEIGHT, UNROUNDED
from .samples import Formula, Mismatch, Samples, compare, settings_of, stand_in
from .watch import Watch, call_watched

_F32, _BF16 = torch.float32, torch.bfloat16
_WITH_STATISTICS = nn.modules.batchnorm._NormBase
_INSTANCE_NORM = nn.modules.instancenorm._InstanceNorm
_INSTANCE_METHODS = ("forward", "_apply_instance_norm", "_handle_no_batch_input")


class NotANorm(Mismatch):
    """Nothing suggests that the module is a norm, so the report leaves it out."""


def is_called_a_norm(kind: type) -> bool:
    return any("Norm" in base.__name__.replace("Normal", "") for base in kind.__mro__) or (
        kind.__name__.endswith("Normalization")
    )


def formula_of(prototype: Any) -> Formula:
    kind = type(prototype)
    if kind.forward is nn.LayerNorm.forward:
        return Formula("rows", tuple(prototype.normalized_shape))
    if kind.forward is nn.RMSNorm.forward:
        return Formula("rows", tuple(prototype.normalized_shape), bias=None, centred=False)
    if kind.forward is nn.GroupNorm.forward:
        return Formula("groups", (prototype.num_channels,))
    if kind.forward in (nn.BatchNorm1d.forward, nn.SyncBatchNorm.forward):
        return Formula("batch", (prototype.num_features,))
    if all(
        getattr(kind, name, None) is getattr(_INSTANCE_NORM, name) for name in _INSTANCE_METHODS
    ):
        return Formula("instances", (prototype.num_features,))

    watch = Watch()
    try:
        return _infer(prototype, watch)
    except Mismatch as why:
        if is_called_a_norm(kind) or watch.has_reduced:
            raise
        raise NotANorm from why


def _infer(prototype: Any, watch: Watch) -> Formula:
    tensors = [value for value in settings_of(prototype).values() if torch.is_tensor(value)]
    if tensors or list(prototype.buffers()) or isinstance(prototype, _WITH_STATISTICS):
        raise Mismatch("it has a forward of its own, and state beside its parameters")
    outlines = list(_outlines(prototype))

    norm, samples = stand_in(prototype), Samples()
    samples.fill(norm, outlines[0], _F32, _F32, None)
    x = samples.input(outlines[0].sample_shape(3), _F32)
    call_watched(norm, x, outlines[0], watch)

    # An attribute is preferred to a constant, so that a later change to it is followed.
    names = [name for name, value in settings_of(norm).items() if _may_be_eps(value)]
    sources: list[dict[str, Any]] = [{"eps_name": name} for name in names]
    if outlines[0].kind == "rows":
        constants = dict.fromkeys(filter(_may_be_eps, (*watch.numbers, 0.0)))
        sources += [{"eps_name": None, "eps": eps} for eps in constants]
    else:
        sources = [{"eps_name": "eps"}]
    for outline, source in product(outlines, sources):
        formula: Formula = replace(outline, **source)
        if _fits(prototype, formula):
            roundings = (UNROUNDED, AS_INPUT, AS_WEIGHT) if formula.kind == "rows" else (UNROUNDED,)
            variants = (replace(formula, rounding=rounding) for rounding in roundings)
            return min(variants, key=lambda variant: _error_in_bf16(prototype, variant))
    raise Mismatch("its results are those of none of the formulas")


def _may_be_eps(value: Any) -> bool:
    return type(value) is float and 0 <= value < 1


def _outlines(prototype: Any) -> Iterator[Formula]:
    """The formulas that the module's parameters allow, without their eps."""
    parameters = dict(prototype.named_parameters())
    shapes = {tuple(parameter.shape) for parameter in parameters.values()}
    if len(parameters) > 2 or len(shapes) > 1 or any(len(shape) != 1 for shape in shapes):
        raise Mismatch("its parameters are not a weight and a bias along one axis")

    if isinstance(prototype, nn.GroupNorm):
        weight, bias = (name if name in parameters else None for name in ("weight", "bias"))
        yield Formula("groups", (prototype.num_channels,), weight, bias, is_inferred=True)
        return
    declared = getattr(prototype, "normalized_shape", None)
    if not shapes and isinstance(declared, tuple) and len(declared) == 1:
        shapes = {tuple(declared)}
    plain = Formula("rows", next(iter(shapes), (24,)), has_any_width=not shapes, is_inferred=True)
    for names, centred in product(permutations(parameters), (False, True)):
        weight, bias = (*names, None, None)[:2]
        for plus_one in (False, True) if weight else (False,):
            yield replace(plain, weight=weight, bias=bias, centred=centred, plus_one=plus_one)


def _fits(prototype: Any, formula: Formula) -> bool:
    norm, samples = stand_in(prototype), Samples()
    samples.fill(norm, formula, _F32, _F32, None)
    own = formula.eps_of(norm)
    shapes = [formula.sample_shape(3), *([(2, 3, 40)] if formula.has_any_width else [])]
    try:
        for eps in (own, 0.3) if formula.eps_name else (own,):
            if formula.eps_name:
                setattr(norm, formula.eps_name, eps)
            # Only values about as small as its root show eps; the last shows one that is missed.
            scales = (1, 1e3, eps**0.5 or 1, 1e-9)
            for shape, scale, training in product(shapes, scales, (True, False)):
                norm.training = training
                x = samples.input(shape, _F32, scale)
                compare("result", formula.evaluate(norm, x), call_watched(norm, x, formula), [_F32])
    except Mismatch:
        return False
    return True


def _error_in_bf16(prototype: Any, formula: Formula) -> float:
    """The formulas differ in where they round, and the nearest keeps most of a model's bits."""
    total = 0.0
    for x_type, weight_type in ((_BF16, _BF16), (_BF16, _F32), (_F32, _BF16)):
        norm, samples = stand_in(prototype), Samples()
        samples.fill(norm, formula, weight_type, weight_type, None)
        x = samples.input(formula.sample_shape(3), x_type)
        try:
            y = call_watched(norm, x, formula)
        except Mismatch:
            continue  # These types will be left to the module.
        total += float((formula.evaluate(norm, x).to(y.dtype).double() - y).abs().sum())
    return total
