"""The shapes of a call's results, tape and gradients, in the tracer's own symbolic sizes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from types import CodeType
from typing import Any

import torch
from torch.fx.experimental import symbolic_shapes

from .. import _core
from .._torch import DTYPES
from .form import Form, record_of

_FUNCTIONS = {"floordiv": operator.floordiv, "min": torch.sym_min, "max": torch.sym_max}
_TYPICAL_SIZE = 1024


@dataclass(frozen=True)
class Outline:
    """What the compiler says of a call. A string is a formula in its own symbols."""

    declared: dict[int, list[str]]
    """By parameter: a tensor's sizes, or an Index."""
    orders: dict[int, list[int]]
    """By parameter: its axes, from the slowest in memory."""
    results: list[tuple[int, list[str], list[str]]]
    """The type, sizes and strides of each."""
    tape: list[str]
    """The bytes of each entry."""
    fixed: list[str]
    """The symbols for whose present values alone this holds."""
    tape_bytes: int
    tape_alignment: int
    kept: int
    updated: int
    returns_tuple: bool
    constant_results: list[int]


@lru_cache(4096)
def _outline_of(form: Form, record: _core.Record) -> Outline:
    fields = _core.outline(form.kernel._compiled, record)
    return Outline(**fields, constant_results=record.constant_results)


@cache
def _code_of(formula: str) -> CodeType:
    return compile(formula, "<size>", "eval")


def typical(number: Any) -> Any:
    """A value to compile for. It adds no guard, since each real call is checked again."""
    if isinstance(number, torch.SymFloat):
        return 0.0
    if not isinstance(number, torch.SymInt):
        return number
    if hasattr(symbolic_shapes, "optimization_hint"):
        return symbolic_shapes.optimization_hint(number, _TYPICAL_SIZE)
    return symbolic_shapes.hint_int(number, _TYPICAL_SIZE)


def card_of(device: Any) -> int | None:
    return None if device.type == "cpu" else device.index or 0


class Shapes:
    def __init__(
        self,
        form: Form,
        sizes: Sequence[Any],
        strides: Sequence[Any],
        scalars: Sequence[Any],
        device: Any,
    ) -> None:
        values = [tuple(map(typical, numbers)) for numbers in (sizes, strides, scalars)]
        self.outline = _outline_of(form, record_of(form, *values, card_of(device)))
        self._form, self._device = form, device
        self._given = form.arguments(form.by_tensor(sizes), ([scalar] for scalar in scalars))
        self._symbols: dict[str, Any] = {}
        self._solve()
        for symbol in self.outline.fixed:
            self._symbols[symbol] = int(self._symbols[symbol])

    def results(self) -> list[Any]:
        return [
            self._empty([*map(self._value, sizes)], [*map(self._value, strides)], DTYPES[dtype])
            for dtype, sizes, strides in self.outline.results
        ]

    def gradient(self, position: int) -> Any:
        sizes = self._given[position]
        strides, stride = list(sizes), 1
        for axis in reversed(self.outline.orders[position]):
            strides[axis], stride = stride, stride * sizes[axis]
        return self._empty(sizes, strides, self._form.slots[position].dtype)

    def tape_bytes(self) -> Any:
        source = self._form.kernel._source
        has_budget = source.tape is not None and source.tape[2] is not None
        if self._form.gradients and (has_budget or source.is_guarded):
            # Which entries such a tape has turns on the sizes.
            for value in self._symbols.values():
                int(value)
            return self.outline.tape_bytes
        total, step = 0, self.outline.tape_alignment
        for entry in self.outline.tape:
            total = (total + step - 1) // step * step + self._value(entry)
        return total

    def _empty(self, sizes: Sequence[Any], strides: Sequence[Any], dtype: Any) -> Any:
        return torch.empty_strided(sizes, strides, dtype=dtype, device=self._device)

    def _value(self, formula: str, **others: int) -> Any:
        return eval(_code_of(formula), {**_FUNCTIONS, **self._symbols, **others})

    def _solve(self) -> None:
        """The language has every name follow from some size that is linear in it."""
        equations = [
            equation
            for position, formulas in self.outline.declared.items()
            for equation in zip(formulas, self._given[position], strict=True)
        ]
        for formula, actual in equations:
            if formula.isidentifier():
                self._symbols.setdefault(formula, actual)
        equations.sort(key=lambda equation: "(" in equation[0])
        while True:
            for formula, actual in equations:
                unknown = {*_code_of(formula).co_names} - {*_FUNCTIONS, *self._symbols}
                if len(unknown) == 1 and self._solve_for(unknown.pop(), formula, actual):
                    break
            else:
                return

    def _solve_for(self, symbol: str, formula: str, actual: Any) -> bool:
        at_0, at_1, at_far = (self._value(formula, **{symbol: n}) for n in (0, 1, _TYPICAL_SIZE))
        slope = at_1 - at_0
        if not typical(slope) or typical(at_far - at_0 - slope * _TYPICAL_SIZE):
            return False
        self._symbols[symbol] = (actual - at_0) // slope
        return True
