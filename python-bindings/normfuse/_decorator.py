"""Cuts a decorated function out of its Python file, with the kernels and constants it uses."""

from __future__ import annotations

import ast
import contextlib
import inspect
import math
import re
from collections.abc import Callable
from numbers import Integral, Real
from types import FunctionType
from typing import Any, overload

from ._core import Error
from ._module import Kernel, Module, Source

# On a decorated kernel: the lines that define it and all that it uses, by name.
_DEFINITIONS = "_definitions"
_LIBRARY = "normfuse.library"
Definition = ast.FunctionDef | ast.AsyncFunctionDef


@overload
def kernel(
    function: Callable[..., Any],
    /,
    *,
    device: str | None = None,
    gradient: Kernel | None = None,
    precision: str = "f32",
) -> Kernel: ...
@overload
def kernel(
    *, device: str | None = None, gradient: Kernel | None = None, precision: str = "f32"
) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(
    function: Any = None,
    /,
    *,
    device: str | None = None,
    gradient: Kernel | None = None,
    precision: str = "f32",
) -> Any:
    """Compiles a `def` from its source text; Python never runs it.

    Size names are not Python variables, so quote the annotations, or start the file with
    `from __future__ import annotations`. The body may use earlier kernels and numeric constants.
    `gradient` is a decorated kernel that replaces the derived gradient, as `@custom_gradient` does.
    `device` and `precision` are as in `parse`.
    """
    if function is None:
        return lambda function: kernel(
            function, device=device, gradient=gradient, precision=precision
        )
    if not isinstance(function, FunctionType) or function.__name__ == "<lambda>":
        raise Error(f"nf.kernel must stand directly above a def, not {function!r}")
    try:
        lines, first_line = inspect.getsourcelines(function)
    except OSError:
        raise Error(
            f"the source of {function.__name__} cannot be found; pass its text to nf.parse"
        ) from None

    indent = lines[0][: len(lines[0]) - len(lines[0].lstrip())]
    # Under an `if`, indented lines parse as they are, so their columns stay those of the file.
    tree = ast.parse("if 1:\n" + "".join(lines) if indent else "\n" + "".join(lines))
    node = next(n for n in ast.walk(tree) if isinstance(n, Definition))
    decorator_lines = node.lineno - 2
    _write_out_defaults(function, node, lines)
    own = "".join(lines[decorator_lines:]).rstrip() + "\n"

    name = function.__name__
    used = _definitions_used_by(function, node, gradient)
    if gradient is not None:
        own = f"{indent}@custom_gradient({gradient.__name__})\n{own}"
        decorator_lines -= 1
    text = own + "".join(indent + line for name in used for line in used[name])
    where = function.__code__.co_filename, first_line + decorator_lines
    made: Kernel = getattr(Module(Source(text.encode(), *where, device, precision=precision)), name)
    own_lines = [line.removeprefix(indent) for line in own.splitlines(keepends=True)]
    vars(made).update({_DEFINITIONS: used | {name: own_lines}, "__module__": function.__module__})
    return made


def _write_out_defaults(function: FunctionType, node: Definition, lines: list[str]) -> None:
    """Python has evaluated them already, in a scope that may be gone."""
    parameters = inspect.signature(function).parameters.values()
    values = [p.default for p in parameters if p.default is not p.empty]
    written = [*node.args.defaults, *filter(None, node.args.kw_defaults)]
    for expression, value in reversed(list(zip(written, values, strict=True))):
        if isinstance(expression, ast.Constant) or not (literal := _literal_of(value)):
            continue
        first, last = expression.lineno - 2, (expression.end_lineno or 0) - 2
        before = lines[first].encode()[: expression.col_offset].decode()
        after = lines[last].encode()[expression.end_col_offset :].decode()
        lines[first : last + 1] = [""] * (last + 1 - first)
        lines[first] = before + literal + "\n" * (last - first) + after


def _definitions_used_by(
    function: FunctionType, node: Definition, gradient: Kernel | None
) -> dict[str, list[str]]:
    scope = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has no value yet.
            scope[name] = cell.cell_contents

    names = [n.id for line in node.body for n in ast.walk(line) if isinstance(n, ast.Name)]
    hidden = {function.__name__, *function.__code__.co_varnames, *_size_names(node)}
    found: dict[str, list[str]] = {}
    values = [(name, scope.get(name)) for name in dict.fromkeys(names) if name not in hidden]
    if gradient is not None:
        if not isinstance(gradient, Kernel):
            raise Error(f"gradient must be a decorated kernel, not {type(gradient).__name__}")
        values.append((gradient.__name__, gradient))
    for name, value in values:
        for defined, lines in _define(name, value).items():
            if found.setdefault(defined, lines) != lines or defined == function.__name__:
                raise Error(
                    f"{function.__name__} and the kernels it calls use the name {defined} for two "
                    "different things; rename one"
                )
    return found


def _size_names(node: ast.AST) -> set[str]:
    """These are local, even if the file has a variable called N or D."""
    annotations = (n.annotation for n in ast.walk(node) if isinstance(n, ast.arg) and n.annotation)
    return {name for a in annotations for name in re.findall(r"[^\W\d]\w*", ast.unparse(a))}


def _define(name: str, value: object) -> dict[str, list[str]]:
    if isinstance(value, Kernel):
        if value._source.filename == _LIBRARY:
            return {name: [f"from {_LIBRARY} import {value.__name__} as {name}\n"]}
        if not hasattr(value, _DEFINITIONS):
            raise Error(
                f"{name} is from nf.load or nf.parse; a def can only call decorated kernels"
            )
        definitions = dict(getattr(value, _DEFINITIONS))
        lines = list(definitions.pop(value.__name__))
        header = 1 if lines[0].startswith("@") else 0
        lines[header] = f"def {name}{lines[header][lines[header].index('(') :]}"
        return definitions | {name: lines}
    literal = _literal_of(value)
    return {name: [f"{name} = {literal}\n"]} if literal else {}


def _literal_of(value: object) -> str | None:
    if isinstance(value, bool):
        return str(value)
    if isinstance(value, Integral):
        return str(int(value))
    if isinstance(value, Real) and not math.isnan(value):
        return repr(float(value)).replace("inf", "1e999")
    return None
