"""Names the sizes of one function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch

from .values import Left, require


def _expression(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


class Sizes:
    def __init__(self, declared: Sequence[Any], symbols: Mapping[Any, Any]) -> None:
        """`declared` has the parameters' sizes, and `symbols` the graph's node for each symbol."""
        self._symbols = symbols
        self._names: dict[Any, Any] = {}
        self.extra: dict[str, Any] = {}
        """The node of each symbol that is the size of no parameter."""
        expressions = [_expression(size) for size in declared]
        for expression in expressions:
            if expression.is_Symbol:
                self._name(expression)
        for expression in expressions:
            if self._spell(expression) is None:
                self._name(expression)

    def of(self, size: Any) -> str:
        text = self._spell(_expression(size))
        if text is None:
            raise Left("the language cannot write one of its sizes")
        return text

    def shape(self, sizes: Sequence[Any]) -> str:
        texts = [self._spell(_expression(size)) or "-1" for size in sizes]
        require(texts.count("-1") <= 1, "the language cannot write one of its shapes")
        return f"({', '.join(texts)}{',' if len(texts) == 1 else ''})"

    def _name(self, expression: Any) -> Any:
        return self._names.setdefault(expression, sympy.Symbol(f"N{len(self._names)}"))

    def _spell(self, expression: Any) -> str | None:
        if expression.is_Integer or expression in self._names:
            return str(self._names.get(expression, expression))
        if expression.is_Symbol and expression in self._symbols:
            name = str(self._name(expression))
            self.extra[name] = self._symbols[expression]
            return name
        if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
            terms, sign = [expression.base] * int(expression.exp), " * "
        elif expression.is_Add or expression.is_Mul:
            terms, sign = list(expression.args), " + " if expression.is_Add else " * "
        else:
            return None
        texts = [self._spell(term) for term in terms]
        return None if None in texts else f"({sign.join(map(str, texts))})"
