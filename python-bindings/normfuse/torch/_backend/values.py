"""Expressions of the language, as the backend holds them before they are text."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

import torch

from ..._torch import type_name

TYPE_NAMES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
FLOATS = (*TYPE_NAMES, torch.float64)


class Left(Exception):
    """PyTorch keeps the operation. The message says why."""


class Work(Enum):
    NONE = auto()
    """An input, a number or a view."""
    SIMPLE = auto()
    """One pass over memory in PyTorch too."""
    NORM = auto()
    SOFTMAX = auto()
    LOSS = auto()
    PRODUCT = auto()


@dataclass(eq=False)
class Input:
    """A node of the graph, as one operation reads it."""

    node: Any
    shape: tuple[Any, ...] = ()
    dtype: Any = None
    """None for a number."""
    is_state: bool = False


@dataclass(eq=False)
class Step:
    template: str
    """Has a `{}` for each operand."""
    operands: tuple[Any, ...]
    shape: tuple[Any, ...]
    dtype: Any
    work: Work


Value = Input | Step


class Shape(NamedTuple):
    sizes: tuple[Any, ...]


class Rounded(NamedTuple):
    """An operand of a product, which the language would otherwise round to the storage type."""

    value: Value
    dtype: Any


@dataclass(eq=False)
class Seed:
    """Drawn anew for each call."""


class Ruler(NamedTuple):
    """A mask that is passed only for its length, which is the value of a node."""

    node: Any


def parts_of(root: object) -> Iterator[object]:
    """All that an expression is made of, each once, and operands first."""
    seen: set[int] = set()

    def visit(part: object) -> Iterator[object]:
        if id(part) not in seen:
            seen.add(id(part))
            if isinstance(part, Step | Rounded):
                for operand in part.operands if isinstance(part, Step) else (part.value,):
                    yield from visit(operand)
            yield part

    return visit(root)


class Result:
    """Makes the step that stands for a tensor of PyTorch's."""

    def __init__(self, tensor: Any) -> None:
        self.shape, self.dtype = tuple(tensor.shape), tensor.dtype

    def __call__(self, template: str, *operands: Any, work: Work = Work.SIMPLE) -> Step:
        if self.dtype not in (*FLOATS, torch.bool):
            raise Left(f"it gives {type_name(self.dtype)}")
        return Step(template, operands, self.shape, self.dtype, work)


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Left(reason)


def is_float(value: object) -> bool:
    return isinstance(value, Input | Step) and value.dtype in FLOATS


def example_of(node: Any) -> Any:
    """The fake tensor, or the number, that Dynamo saw there."""
    return node.meta.get("example_value")


def storage_of(tensor: Any) -> int | None:
    is_dense = isinstance(tensor, torch._subclasses.FakeTensor) and tensor.layout == torch.strided
    return int(tensor.untyped_storage()._cdata) if is_dense else None
