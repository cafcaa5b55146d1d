"""Turns a kernel's call into one of an operator, for whatever is tracing it."""

from __future__ import annotations

import operator
from numbers import Integral, Real
from typing import Any

import torch

from .. import _core
from .._core import Error
from .._module import Kernel, find_kernel
from .._torch import DTYPES
from . import operators
from .form import RUN_TIME, Form, TensorSlot, parse
from .shapes import Shapes

_TENSORS = ("Tensor", "State", "Cache", "Bool", "Int")
_SCALARS = (type(None), bool, int, float, torch.SymInt, torch.SymFloat, torch.SymBool)


def _slot_of(kernel: Kernel, position: int, argument: Any, first: Any) -> Any:
    name, kind = kernel._names[position], kernel._kinds[position]
    if argument is None:
        return None
    if kind not in _TENSORS:
        return RUN_TIME if kind in ("float", "Seed", "Index") else argument
    if not isinstance(argument, torch.Tensor):
        raise Error(f"{name} must be a torch.Tensor to be traced, not {type(argument).__name__}")
    if argument.dtype not in DTYPES or argument.layout != torch.strided or argument.is_nested:
        raise Error(f"{name} is not a dense tensor of a type that a kernel takes")
    if argument.device.type not in ("cpu", "cuda"):
        raise Error(f"{name} is neither on the CPU nor on a CUDA device")
    if argument.device != first.device:
        raise Error(f"{name} is on {argument.device}, but the first tensor is on {first.device}")
    return TensorSlot(argument.dtype, argument.ndim)


def _plain_scalar(name: str, kind: str, value: Any) -> Any:
    """A number as a schema takes it. A symbolic one stays so, unless the compiler needs it."""
    is_bool = isinstance(value, bool | torch.SymBool) or type(value).__name__ in ("bool", "bool_")
    if kind in _TENSORS or value is None:
        return value
    if is_bool and kind == "bool":
        return bool(value)
    if not is_bool and kind != "bool":
        if isinstance(value, torch.SymInt):
            return int(value) if kind == "int" else value
        if kind == "float" and isinstance(value, Real | torch.SymFloat):
            return value if isinstance(value, torch.SymFloat) else float(value)
        if isinstance(value, Integral):
            number = operator.index(value)
            return number - 2**64 if kind == "Seed" and 2**63 <= number < 2**64 else number
    raise Error(f"{name} must be {kind}, not {type(value).__name__}")


class _Call:
    def __init__(self, kernel: Kernel, given: tuple[Any, ...]) -> None:
        arguments = [*map(_plain_scalar, kernel._names, kernel._kinds, given)]
        self.tensors = [tensor for tensor in arguments if isinstance(tensor, torch.Tensor)]
        if not self.tensors:
            raise Error(f"{kernel.__name__} needs at least one torch.Tensor to be traced")
        slots = [_slot_of(kernel, *each, self.tensors[0]) for each in enumerate(arguments)]
        gradients = sum(
            1 << i
            for i, (kind, tensor) in enumerate(zip(kernel._kinds, arguments, strict=True))
            if kind in ("Tensor", "Cache") and tensor is not None and tensor.requires_grad
        )
        self.text = str(Form(kernel, gradients if torch.is_grad_enabled() else 0, tuple(slots)))
        self.form = form = parse(self.text)
        for i in form.tensor_positions:
            if form.gradients and kernel._kinds[i] == "Cache":
                raise Error(
                    f"{kernel._names[i]} is a Cache, whose gradient PyTorch's autograd cannot "
                    "carry between steps; use nf.vjp, or call under torch.no_grad()"
                )
        self.scalars = [arguments[i] for i in form.scalar_positions]
        self.strides = [stride for tensor in self.tensors for stride in tensor.stride()]
        sizes = operators.sizes_of(self.tensors)
        self.shapes = Shapes(form, sizes, self.strides, self.scalars, self.tensors[0].device)
        self.states = [self.tensors[i] for i in operators.chosen(form, self.shapes.outline.updated)]

    def as_operator(self) -> tuple[Any, tuple[Any, ...]]:
        updated = self.shapes.outline.updated
        rest = self.scalars, self.strides, updated
        if self.form.gradients or not updated:
            return operators.forward, (self.text, self.tensors, *rest, self.shapes.tape_bytes())
        # A Cache is too large to copy at every step.
        others = [self.tensors[i] for i in operators.chosen(self.form, ~updated)]
        return operators.update, (self.text, others, *rest, self.states, self.shapes.results())


def trace(kernel: Kernel, arguments: tuple[Any, ...]) -> Any:
    if torch.autograd.forward_ad._current_level >= 0:
        raise Error("a normfuse kernel has no forward-mode derivative")
    call = _Call(kernel, arguments)
    outline = call.shapes.outline
    function, inputs = call.as_operator()
    if function is operators.update:
        with torch.no_grad():
            function(*inputs)
        results = inputs[-1]
    else:
        found = function(*inputs)
        results = found[: len(outline.results)]
        for state, value in zip(call.states, found[len(results) : -1], strict=True):
            state.detach().copy_(value)
    return tuple(results) if outline.returns_tuple and results else results[0] if results else None


def as_operator(kernel: Kernel, /, *args: Any, **kwargs: Any) -> tuple[Any, tuple[Any, ...]]:
    """The operator and arguments that stand for this call in a graph, as `opcheck` takes them."""
    if not isinstance(kernel, Kernel):
        raise Error(f"kernel must be a normfuse kernel, not {type(kernel).__name__}")
    return _Call(kernel, kernel._bind(args, kwargs)).as_operator()


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def call_kernel(key: str, /, *args: Any, **kwargs: Any) -> Any:
    """A node of Dynamo's graph. With real tensors it is the usual call, and no operator's."""
    return find_kernel(key)(*args, **kwargs)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _call_between_graphs(kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return _core.Kernel.__call__(kernel, *args, **kwargs)


def call_from_dynamo(kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Dynamo reads this function's code. It would take a NumPy array for a tensor."""
    for argument in (*args, *kwargs.values()):
        if not isinstance(argument, (torch.Tensor, *_SCALARS)):
            return _call_between_graphs(kernel, args, kwargs)
    return call_kernel(kernel._key, *args, **kwargs)
