"""The part of a traced call that never changes. Operators take it as a string."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import torch

from .. import _core
from .._module import Kernel, find_kernel
from .._torch import DTYPES, empty_on_cpu, type_name

RUN_TIME = "?"
_LITERALS = {"None": None, "True": True, "False": False}
_NAMES = {type_name(dtype): dtype for dtype in DTYPES}
_A_TENSOR = empty_on_cpu((0,), (1,), torch.float32)


class TensorSlot(NamedTuple):
    dtype: Any
    rank: int

    def __str__(self) -> str:
        return f"{type_name(self.dtype)}:{self.rank}"


@dataclass(frozen=True, eq=False)
class Form:
    kernel: Kernel
    gradients: int
    """A bit for each parameter."""
    slots: tuple[Any, ...]
    """By parameter: a TensorSlot, RUN_TIME for a scalar, or a compile-time value."""

    def __str__(self) -> str:
        return " ".join(map(str, (self.kernel._key, self.gradients, *self.slots)))

    @cached_property
    def tensor_positions(self) -> list[int]:
        return [i for i, slot in enumerate(self.slots) if isinstance(slot, TensorSlot)]

    @cached_property
    def scalar_positions(self) -> list[int]:
        return [i for i, slot in enumerate(self.slots) if slot is RUN_TIME]

    def arguments(self, tensors: Iterable[Any], scalars: Iterable[Any]) -> tuple[Any, ...]:
        found = list(self.slots)
        for position, tensor in zip(self.tensor_positions, tensors, strict=True):
            found[position] = tensor
        for position, scalar in zip(self.scalar_positions, scalars, strict=True):
            found[position] = scalar
        return tuple(found)

    def by_tensor(self, by_axis: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
        """Cuts up the sizes or strides of all tensors, which operators take as one list."""
        end = 0
        for position in self.tensor_positions:
            start, end = end, end + self.slots[position].rank
            yield tuple(by_axis[start:end])


@cache
def parse(text: str) -> Form:
    def slot_of(word: str) -> Any:
        if ":" in word:
            dtype, _, rank = word.partition(":")
            return TensorSlot(_NAMES[dtype], int(rank))
        return RUN_TIME if word == RUN_TIME else _LITERALS[word] if word in _LITERALS else int(word)

    key, gradients, *words = text.split()
    return Form(find_kernel(key), int(gradients), tuple(map(slot_of, words)))


@lru_cache(4096)
def record_of(
    form: Form,
    sizes: tuple[int, ...],
    strides: tuple[int, ...],
    scalars: tuple[Any, ...],
    card: int | None,
) -> _core.Record:
    """Checks and compiles the forward call, and runs nothing."""
    layouts = zip(
        form.tensor_positions, form.by_tensor(sizes), form.by_tensor(strides), strict=True
    )
    tensors = [
        _core.Placeholder(_A_TENSOR, DTYPES.index(form.slots[i].dtype), [*shape], [*steps], card)
        for i, shape, steps in layouts
    ]
    return _core.prepare(form.kernel, form.arguments(tensors, scalars), form.gradients)
