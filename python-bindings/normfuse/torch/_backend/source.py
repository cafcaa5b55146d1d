"""Writes a region as a function of the language. No name from the model is in the text."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..._ops.shapes import typical
from .regions import Region
from .sizes import Sizes
from .translation import fresh
from .values import (
    FLOATS,
    TYPE_NAMES,
    Input,
    Rounded,
    Ruler,
    Seed,
    Shape,
    Step,
    example_of,
    parts_of,
    require,
)


def _order_of(tensor: Any) -> list[int]:
    """The axes from the slowest in memory. Those that do not move keep their places."""
    strides = [typical(stride) for stride in tensor.stride()]
    moving = [i for i, size in enumerate(tensor.shape) if typical(size) > 1 and strides[i]]
    ranked = iter(sorted(moving, key=lambda axis: -strides[axis]))
    return [next(ranked) if axis in moving else axis for axis in range(tensor.ndim)]


def _have_one_shape(a: Any, b: Any) -> bool:
    pairs = zip(a.shape, b.shape, strict=False)
    return bool(a.ndim == b.ndim) and all(statically_known_true(m == n) for m, n in pairs)


def _literal(value: Any) -> str:
    if value is None:
        return "None"
    require(type(value) in (bool, int, float) and not math.isnan(value), "a constant is no number")
    text = repr(float(value)).replace("inf", 'float("inf")')
    return f"({text})" if text.startswith("-") else text


class Function:
    """Views stay with PyTorch where others read them, so that they still share memory."""

    def __init__(self, region: Region, symbols: Mapping[Any, Any]) -> None:
        self._members = members = region.members
        outside = set()
        for node in reversed(members):
            if any(u not in members or (u in outside and members[u].is_view) for u in node.users):
                outside.add(node)
        self.results = [n for n in members if n in outside and not members[n].is_view]
        self.views = [n for n in members if n in outside and members[n].is_view]
        require(self.results, "nothing reads its results")
        self.ways_back: dict[Any, list[tuple[str, Any]]] = {}
        """The methods and arguments that turn each result into its node's tensor."""

        inputs = [x for m in members.values() for x in m.inputs if x.node not in members]
        states = {each.node for each in inputs if each.is_state}
        nodes = list(dict.fromkeys(each.node for each in inputs))
        tensors = [node for node in nodes if isinstance(example_of(node), torch.Tensor)]
        floats = [node for node in tensors if example_of(node).dtype in FLOATS]
        require(floats, "it reads no floats")
        first = max(floats, key=self._fitness)
        nodes.insert(0, nodes.pop(nodes.index(first)))
        self._first = example_of(first)
        self._sizes = Sizes([size for node in tensors for size in example_of(node).shape], symbols)
        self._names: dict[Any, str] = {node: f"a{i}" for i, node in enumerate(nodes)}
        self._wide = next((n for n in floats if example_of(n).dtype == torch.float64), None)
        self._lines: list[str] = []
        self._seeds: list[Seed] = []

        parameters = [f"{self._names[n]}: {self._annotation(n, n in states)}" for n in nodes]
        for node, translation in members.items():
            for part in parts_of(translation.value):
                self._define(part)
            self._names[node] = self._text(translation.value)
        returned = ", ".join(self._result(node) for node in self.results)
        parameters += [f"{self._names[seed]}: Seed" for seed in self._seeds]
        parameters += [f"of_{name}: Bool[{name}]" for name in self._sizes.extra]
        body = "".join(f"    {line}\n" for line in [*self._lines, f"return ({returned},)"])
        self.text = f"def fused({', '.join(parameters)}):\n{body}"
        self.arguments = [*nodes, *self._seeds, *map(Ruler, self._sizes.extra.values())]

    def _fitness(self, node: Any) -> tuple[Any, ...]:
        """The first tensor sets the storage type, and the order of each result of its shape."""
        tensor, results = example_of(node), [example_of(result) for result in self.results]
        alike = [result for result in results if _have_one_shape(result, tensor)]
        agreeing = sum(_order_of(result) == _order_of(tensor) for result in alike)
        return agreeing == len(alike), agreeing, tensor.dtype == results[0].dtype, tensor.ndim

    def _annotation(self, node: Any, is_state: bool) -> str:
        tensor = example_of(node)
        if not isinstance(tensor, torch.Tensor):
            return "float"
        kind = (
            "Tensor" if tensor.dtype in FLOATS else "Bool" if tensor.dtype == torch.bool else "Int"
        )
        sizes = ", ".join(map(self._sizes.of, tensor.shape)) or "()"
        return f"{'State' if is_state else kind}[{sizes}]"

    def _define(self, part: object) -> None:
        if isinstance(part, Seed):
            self._names[part] = f"seed{len(self._seeds)}"
            self._seeds.append(part)
        elif isinstance(part, Step):
            text = part.template.format(*map(self._text, part.operands))
            self._names[part] = text if text.isidentifier() else self._assign(text)

    def _assign(self, text: str) -> str:
        self._lines.append(f"v{len(self._lines)} = {text}")
        return f"v{len(self._lines) - 1}"

    def _text(self, part: Any) -> str:
        if isinstance(part, Input):
            return self._names[part.node]
        if isinstance(part, Step | Seed):
            return self._names[part]
        if isinstance(part, Shape):
            return self._sizes.shape(part.sizes)
        if isinstance(part, Rounded):
            return self._in_type(self._text(part.value), part.value.dtype, part.dtype)
        return _literal(part)

    def _in_type(self, text: str, own: Any, wanted: Any) -> str:
        if wanted == torch.bool or own == wanted == self._first.dtype:
            return text
        return f"cast({text}, {TYPE_NAMES.get(wanted) or self._names[self._wide] + '.dtype'})"

    def _result(self, node: Any) -> str:
        tensor, text = example_of(node), self._names[node]
        if self._members[node].is_recorded and tensor.dtype in FLOATS and not tensor.requires_grad:
            text = f"stop_gradient({text})"
        order = _order_of(tensor)
        natural = _order_of(self._first) if _have_one_shape(tensor, self._first) else sorted(order)
        way_back = self.ways_back[node] = []
        if order != natural:
            text = f"transpose({text}, {tuple(order)})"
            if _have_one_shape(
                fresh(tensor).permute(order), self._first
            ):  # It would take that order.
                text += "[None]"
                way_back.append(("squeeze", 0))
            way_back.append(("permute", [order.index(axis) for axis in range(len(order))]))
        return self._in_type(text, tensor.dtype, tensor.dtype)
