"""Finds in a `forward`'s source where a norm's result goes to an activation and nowhere else.

Each such place becomes `call_pair(activation, norm, x)`, which means `activation(norm(x))` whatever
the two are by then. So the new `forward` is equal to the old on every path, also those that no
sample would take.
"""

from __future__ import annotations

import ast
import copy
import linecache
import warnings
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

PAIR_METHOD = "_normfuse_pair"
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension)
_FRAME_READERS = frozenset(("locals", "vars", "eval", "exec"))


class Site(NamedTuple):
    """Two dotted names, as in `self.norm1` and `F.silu`."""

    norm: str
    activation: str


def sites_in(forward: Any) -> list[Site]:
    """Every place where one call's result only feeds another, if the source is at hand."""
    found: dict[Site, None] = {}

    def note(site: Site) -> bool:
        found[site] = None
        return False

    if (parsed := _parse(forward)) is not None:
        _Rewriter(parsed[1], forward.__code__, note).run()
    return list(found)


def resolve(name: str, module: Any, forward: Any) -> Any:
    """What a site's name stands for now, or None."""
    first, *rest = name.split(".")
    value = module if first == forward.__code__.co_varnames[0] else forward.__globals__.get(first)
    for attribute in rest:
        value = getattr(value, attribute, None)
    return value


def rewrite(forward: Any, sites: frozenset[Site]) -> Any:
    if (parsed := _parse(forward)) is None:
        return forward
    tree, definition = parsed
    _Rewriter(definition, forward.__code__, sites.__contains__).run()
    code = _compiled(ast.fix_missing_locations(tree), forward.__code__)
    assert code is not None
    new = FunctionType(code, forward.__globals__, None, forward.__defaults__, forward.__closure__)
    for name in ("__kwdefaults__", "__annotations__", "__doc__", "__qualname__"):
        setattr(new, name, getattr(forward, name))
    vars(new).update(vars(forward))
    return new


def _parse(forward: Any) -> tuple[ast.Module, ast.FunctionDef] | None:
    if type(forward) is not FunctionType or forward.__code__.co_argcount == 0:
        return None
    code = forward.__code__
    text = "".join(linecache.getlines(code.co_filename, forward.__globals__))
    if not _is_source_of(text, code):
        return None
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            lines = [decorator.lineno for decorator in node.decorator_list]
            if min(lines, default=node.lineno) == code.co_firstlineno:
                return tree, node
    return None


@lru_cache(maxsize=64)
def _is_source_of(text: str, code: CodeType) -> bool:
    """The file may have changed since it was imported."""
    try:
        return _compiled(text, code) == code
    except (SyntaxError, ValueError):
        return False


def _compiled(source: str | ast.Module, like: CodeType) -> CodeType | None:
    """The whole file is compiled, as a function's code depends on its class and on the imports."""

    def within(code: CodeType) -> Iterator[CodeType]:
        yield code
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from within(constant)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The import has given them already.
        whole = compile(source, like.co_filename, "exec", dont_inherit=True)
    place = (like.co_name, like.co_firstlineno)
    return next((c for c in within(whole) if (c.co_name, c.co_firstlineno) == place), None)


class _Rewriter:
    def __init__(
        self, definition: ast.FunctionDef, code: CodeType, accepts: Callable[[Site], bool]
    ) -> None:
        self._definition, self._accepts = definition, accepts
        self._self = code.co_varnames[0]
        self._locals = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
        # No other code can read these.
        self._private = set(code.co_varnames) - set(code.co_cellvars)
        self._names = [node for node in ast.walk(definition) if isinstance(node, ast.Name)]

    def run(self) -> None:
        for name in self._names:
            rebinds_self = name.id == self._self and not isinstance(name.ctx, ast.Load)
            if rebinds_self or name.id in _FRAME_READERS:
                return
        self._visit(self._definition)

    def _visit(self, node: ast.AST) -> None:
        for field in ("body", "orelse"):
            if isinstance(block := getattr(node, field, None), list):
                self._join_statements(block)
        for child in ast.iter_child_nodes(node):
            is_scope = isinstance(child, _SCOPES) or hasattr(child, "generators")
            if not is_scope:
                self._visit(child)
        if isinstance(node, ast.Call) and node.args:
            self._join_calls(node, node.args[0])

    def _join_calls(self, outer: ast.Call, inner: ast.expr) -> None:
        if (site := self._site(outer, inner)) is not None and self._accepts(site):
            assert isinstance(inner, ast.Call)
            outer.args = [outer.func, inner.func, inner.args[0]]
            outer.func = ast.Attribute(ast.Name(self._self, ast.Load()), PAIR_METHOD, ast.Load())

    def _join_statements(self, block: list[ast.stmt]) -> None:
        """Turns `h = norm(x); h = act(h)` into `h = act(norm(x))`."""
        for index in reversed(range(1, len(block))):
            name = self._consumed_by(block[index], block[index - 1])
            if name is not None and (joined := self._sunk([block[index - 1]], block[index], name)):
                block[index - 1 : index + 1] = joined

    def _consumed_by(self, statement: ast.stmt, previous: ast.stmt) -> str | None:
        """The variable that a statement passes to a call, if nothing else reads that value."""
        if not isinstance(statement, ast.Assign | ast.Return):
            return None
        call = statement.value
        if not (isinstance(call, ast.Call) and call.args and isinstance(call.args[0], ast.Name)):
            return None
        name = call.args[0].id
        is_overwritten = _assigned_by(statement) == name
        # After an `if`, a loop's next round could read the value again.
        mentions = sum(other.id == name for other in self._names)
        is_read_once = mentions == 2 and _assigned_by(previous) == name
        has_finally = any(getattr(node, "finalbody", None) for node in ast.walk(self._definition))
        is_last = isinstance(statement, ast.Return) and not has_finally
        return (
            name if name in self._private and (is_overwritten or is_read_once or is_last) else None
        )

    def _sunk(self, block: list[ast.stmt], use: Any, name: str) -> list[ast.stmt] | None:
        """The block and then `use`, joined with the norms that end its branches, if any do."""
        last = block[-1] if block else None
        if isinstance(last, ast.If):
            body, orelse = self._sunk(last.body, use, name), self._sunk(last.orelse, use, name)
            if body is None and orelse is None:
                return None
            last.body = body or [*last.body, copy.deepcopy(use)]
            last.orelse = orelse or [*last.orelse, copy.deepcopy(use)]
            return block
        if not isinstance(last, ast.Assign) or _assigned_by(last) != name:
            return None
        if (site := self._site(use.value, last.value)) is None or not self._accepts(site):
            return None
        joined = copy.deepcopy(use)
        joined.value.args = [last.value]
        return [*block[:-1], joined]

    def _site(self, outer: ast.Call, inner: ast.expr) -> Site | None:
        if not isinstance(inner, ast.Call) or inner.keywords:
            return None
        if len(outer.args) != 1 or len(inner.args) != 1 or isinstance(inner.args[0], ast.Starred):
            return None
        norm, activation = self._dotted(inner.func), self._dotted(outer.func)
        if norm is None or activation is None or not norm.startswith(f"{self._self}."):
            return None
        # A function's `inplace` changes no value.
        is_function = not activation.startswith(f"{self._self}.")
        for keyword in outer.keywords:
            if not (
                is_function and keyword.arg == "inplace" and type(keyword.value) is ast.Constant
            ):
                return None
        return Site(norm, activation)

    def _dotted(self, node: ast.expr) -> str | None:
        if isinstance(node, ast.Attribute):
            owner = self._dotted(node.value)
            return owner and f"{owner}.{node.attr}"
        if isinstance(node, ast.Name) and (node.id == self._self or node.id not in self._locals):
            return node.id
        return None


def _assigned_by(statement: ast.stmt) -> str | None:
    if isinstance(statement, ast.Assign) and len(statement.targets) == 1:
        target = statement.targets[0]
        return target.id if isinstance(target, ast.Name) else None
    return None
