"""One node of Dynamo's graph as an expression.

The node runs on fake tensors, and the ATen operators that it dispatches are put into the language.
So every spelling of an operation comes to the same rule, with autocast's casts written out.
"""

from __future__ import annotations

import inspect
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols, statically_known_true
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from ..._torch import type_name
from . import layer_rules
from .aten_rules import RULES, Rule
from .options import Options
from .values import (
    FLOATS,
    Input,
    Left,
    Result,
    Step,
    Value,
    Work,
    example_of,
    is_float,
    parts_of,
    require,
    storage_of,
)

_MAX_RANK = 8
_SYMBOLIC = torch.SymInt, torch.SymFloat
_OWN_MODULES = (
    "torch",
    "_operator",
    "torch.nn.functional",
    "torch.functional",
    "torch._tensor",
    "torch._ops.aten",
)


@dataclass
class Translation:
    value: Value
    inputs: list[Input]
    is_view: bool
    overwritten: Any
    """The node whose tensor the operation changes in place, and returns."""
    is_recorded: bool = field(default_factory=torch.is_grad_enabled)

    def count(self, *kinds: Work) -> int:
        return sum(isinstance(part, Step) and part.work in kinds for part in parts_of(self.value))


def is_pytorchs_own(node: Any) -> bool:
    """Whether all that the node does, it does through its arguments and its result."""
    if not node.op.startswith("call_") or example_of(node) is None:
        return False
    if node.op == "call_method":
        return isinstance(example_of(node.args[0]), torch.Tensor | torch.Size)
    module = getattr(node.target, "__module__", None) or ""
    is_native = module.startswith("torch._C._") and module != "torch._C._autograd"
    return module in _OWN_MODULES or is_native or node.target is getattr


def fresh(tensor: Any) -> Any:
    """A fake tensor like it, which can be changed with no effect on Dynamo's."""
    return torch.empty_strided(
        tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device
    )


def _apply(rule: Rule, *args: Any, **kwargs: Any) -> Value:
    try:
        inspect.signature(rule).bind(*args, **kwargs)
    except TypeError:
        raise Left("the language has no such form of it") from None
    return rule(*args, **kwargs)


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, values: dict[Any, Value]) -> None:
        super().__init__()
        self.values = values
        """By tensor, or by the expression of a symbolic number."""
        self.written: list[int | None] = []

    def value_of(self, argument: Any) -> Any:
        if isinstance(argument, torch.Tensor):
            require(argument in self.values, "it uses a tensor that no rule gives")
            return self.values[argument]
        if isinstance(argument, _SYMBOLIC):
            return self.values.get(argument.node.expr, argument)
        return argument

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim" or op._opname.startswith(("sym_", "is_")):
            return op(*args, **kwargs)
        is_in_place = op._opname.endswith("_")
        rule = RULES.get(op._opname.removesuffix("_")) if op.namespace == "aten" else None
        if rule is None or torch.Tag.inplace_view in op.tags:
            raise Left(f"the language has no {op._opname}")
        require(is_in_place or not op._schema.is_mutable, "it writes to `out`")
        require(torch.is_grad_enabled(), "it hides a step from autograd")
        operands, named = tree_map(self.value_of, (args, kwargs))
        found = op(*args, **kwargs)
        first = found[0] if isinstance(found, tuple) else found
        value = _apply(rule, Result(first), *operands, **named)
        if is_in_place:
            self.written.append(storage_of(first))
            stale = [tensor for tensor in self.values if storage_of(tensor) == self.written[-1]]
            for tensor in stale:
                del self.values[tensor]
        self.values[first] = value
        return found


def _check_tensor(tensor: Any, device: Any) -> None:
    require(storage_of(tensor) is not None and not tensor.is_nested, "a tensor is not a plain one")
    require(tensor.device == device, "its tensors are on two devices")
    require(tensor.ndim <= _MAX_RANK, f"a tensor has more than {_MAX_RANK} axes")
    require(not has_free_unbacked_symbols(tensor), "a size depends on the data")
    require(not any(type(size) is int and size == 0 for size in tensor.shape), "a tensor is empty")
    require(not tensor.is_neg() and not tensor.is_conj(), "a tensor is lazily negated")


def _is_shaped_as(value: Value, tensor: Any) -> bool:
    return (value.dtype, len(value.shape)) == (tensor.dtype, tensor.ndim) and all(
        statically_known_true(a == b) for a, b in zip(value.shape, tensor.shape, strict=True)
    )


def _inputs_of(node: Any, device: Any) -> dict[Any, Input]:
    inputs = {}
    for source in node.all_input_nodes:
        example = example_of(source)
        require(example is not None, "Dynamo does not know an argument")
        if isinstance(example, torch.Tensor):
            _check_tensor(example, device)
            inputs[source] = Input(source, tuple(example.shape), example.dtype)
        elif isinstance(example, _SYMBOLIC):
            inputs[source] = Input(source)
    return inputs


def _record(node: Any, inputs: dict[Any, Input]) -> tuple[Value, Any]:
    """The node's value, and the input that it overwrites."""
    tensors = {n: fresh(example_of(n)) for n, each in inputs.items() if each.dtype is not None}
    recorder = _Recorder(
        {tensors[n] if n in tensors else example_of(n).node.expr: inputs[n] for n in inputs}
    )
    args, kwargs = torch.fx.node.map_arg(
        (node.args, node.kwargs), lambda n: tensors[n] if n in tensors else example_of(n)
    )
    with torch.enable_grad(), recorder:
        if node.op == "call_method":
            found = getattr(args[0], node.target)(*args[1:], **kwargs)
        else:
            found = node.target(*args, **kwargs)
    written = [n for n, tensor in tensors.items() if storage_of(tensor) in recorder.written]
    require(all(tensors[n] is found for n in written), "it changes an argument in place")
    return recorder.value_of(found), written[0] if written else None


def _whole(node: Any, inputs: dict[Any, Input], options: Options) -> Value | None:
    args, kwargs = torch.fx.node.map_arg(
        (node.args, node.kwargs), lambda n: inputs.get(n) or example_of(n)
    )
    result = Result(example_of(node))
    if node.target in layer_rules.LAYERS:
        return _apply(layer_rules.LAYERS[node.target], result, *args, **kwargs)
    if node.target is torch.nn.functional.dropout:
        given = inspect.signature(node.target).bind(*args, **kwargs)
        given.apply_defaults()
        x, p, training, is_in_place = given.args
        if training and p != 0:
            require(options.dropout and not is_in_place, "it draws PyTorch's random numbers")
            return layer_rules.dropout(result, x, p)
    return None


def translate(node: Any, options: Options) -> Translation:
    """Raises Left if the language cannot say it."""
    example = example_of(node)
    require(is_pytorchs_own(node), "it may have side effects")
    require(isinstance(example, torch.Tensor), "it does not give one tensor")
    require(example.device.type in ("cpu", "cuda"), f"it is on {example.device.type}")
    _check_tensor(example, example.device)
    require(example.dtype in (*FLOATS, torch.bool), f"it gives {type_name(example.dtype)}")
    # These change a flag of the tensor, or cut it off from autograd, with no operator.
    require(node.target not in ("requires_grad_", "detach_"), "it changes an argument in place")
    require(node.target is not getattr or node.args[1] in ("T", "mT"), "it reads an attribute")

    inputs = _inputs_of(node, example.device)
    value, overwritten = _whole(node, inputs, options), None
    if value is None:
        value, overwritten = _record(node, inputs)
    require(_is_shaped_as(value, example), "it gives another type here than it gave Dynamo")

    parts = list(parts_of(value))
    used = [part for part in parts if isinstance(part, Input)]
    tensors = [each for each in used if each.dtype is not None]
    require(tensors, "it reads no tensor")
    require(not any(isinstance(part, _SYMBOLIC) for part in parts), "it computes a number")
    is_view = overwritten is None and any(
        storage_of(example_of(each.node)) == storage_of(example) for each in tensors
    )
    translation = Translation(value, used, is_view, overwritten)
    if not translation.count(Work.LOSS):
        require(all(is_float(x) or x.dtype == torch.bool for x in tensors), "it reads integers")
    if example.dtype == torch.float64:
        require(any(x.dtype == torch.float64 for x in tensors), "the language has no cast to f64")
    if translation.count(Work.PRODUCT):
        require(options.takes_products(example.device), "the option `products` is off")
    return translation
