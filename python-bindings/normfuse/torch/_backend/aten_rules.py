"""ATen's operators in the language. A rule must also give PyTorch's gradient, at kinks too."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .values import TYPE_NAMES, Result, Rounded, Shape, Step, Value, Work, is_float, require

Rule = Callable[..., Value]
RULES: dict[str, Rule] = {}
"""By the operator's name. Each takes a Result, and then the operator's arguments."""


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def add(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return add


def _known(*numbers: object) -> None:
    is_known = all(number is None or type(number) in (int, float, bool) for number in numbers)
    require(is_known, "an argument that the language compiles in changes between calls")


def _on_floats(template: str) -> Rule:
    def rule(out: Result, *operands: Any) -> Step:
        require(len(operands) == template.count("{}"), "the language has no such form of it")
        require(any(map(is_float, operands)), "it is not on floats")
        return out(template, *operands)

    return rule


def _on_masks(template: str) -> Rule:
    def rule(out: Result, *operands: Any) -> Step:
        require(
            all(getattr(m, "dtype", None) == torch.bool for m in operands), "it is not on masks"
        )
        return out(template, *operands)

    return rule


for _name in "exp log sqrt rsqrt tanh sigmoid erf abs sin cos relu silu".split():  # noqa: SIM905
    RULES[_name] = _on_floats(_name + "({})")
for _name, _template in {
    "neg": "-{}",
    "reciprocal": "1.0 / {}",
    "mul": "{} * {}",
    "maximum": "maximum({}, {})",
    "minimum": "minimum({}, {})",
    "hardsigmoid": "clip({} + 3.0, 0.0, 6.0) / 6.0",
}.items():
    RULES[_name] = _on_floats(_template)
for _name, _template in {"not": "~{}", "and": "{} & {}", "or": "{} | {}", "xor": "{} ^ {}"}.items():
    RULES[f"logical_{_name}"] = RULES[f"bitwise_{_name}"] = _on_masks(_template)


def _comparison(sign: str) -> Rule:
    """Rounds both sides as PyTorch has. In a kernel's wider arithmetic they would not be equal."""

    def rule(out: Result, x: Any, y: Any) -> Step:
        floats = [side for side in (x, y) if is_float(side)]
        require(floats, "it is not on floats")
        deciding = [side for side in floats if side.shape] or floats
        name = TYPE_NAMES.get(torch.promote_types(deciding[0].dtype, deciding[-1].dtype))
        rounded = "{}" if name is None else f"cast({{}}, {name})"
        return out(f"{rounded} {sign} {rounded}", x, y)

    return rule


for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    RULES[_name] = _comparison(_sign)


def _scaled(sign: str) -> Rule:
    def rule(out: Result, x: Any, y: Any, alpha: Any = 1) -> Value:
        _known(alpha)
        if alpha == 1:
            return _on_floats(f"{{}} {sign} {{}}")(out, x, y)
        return _on_floats(f"{{}} {sign} {{}} * {{}}")(out, x, alpha, y)

    return rule


RULES["add"], RULES["sub"] = _scaled("+"), _scaled("-")
RULES["rsub"] = lambda out, x, y, alpha=1: RULES["sub"](out, y, x, alpha)


@_rule("div")
def _divide(out: Result, x: Any, y: Any, rounding_mode: str | None = None) -> Value:
    require(rounding_mode is None, "it rounds its quotient")
    return _on_floats("{} / {}")(out, x, y)


@_rule("addcmul")
def _add_product(out: Result, x: Value, y: Value, z: Value, value: Any = 1) -> Value:
    return _on_floats("{} + {} * {} * {}")(out, x, value, y, z)


@_rule("pow")
def _power(out: Result, x: Any, exponent: Any) -> Value:
    require(type(exponent) in (int, float) and exponent != 0, "its exponent is not a constant")
    if exponent in (0.5, -0.5):  # As PyTorch does, which matters at minus infinity.
        return RULES["sqrt" if exponent > 0 else "rsqrt"](out, x)
    whole = abs(exponent) < 64 and exponent == int(exponent)
    return _on_floats(f"{{}} ** {int(exponent)}" if whole else "{} ** {}")(
        out, x, *(() if whole else (exponent,))
    )


@_rule("gelu")
def _gelu(out: Result, x: Value, approximate: str = "none") -> Step:
    return out('gelu({}, "tanh")' if approximate == "tanh" else "gelu({})", x)


@_rule("hardswish")
def _hard_swish(out: Result, x: Value) -> Step:
    return out("{} * {}", x, RULES["hardsigmoid"](out, x))


@_rule("glu")
def _gated(out: Result, x: Value, dim: int = -1) -> Step:
    axis = dim % len(x.shape)
    half = out.shape[axis]
    _known(half)
    before = ":, " * axis
    return out(f"{{}}[{before}:{half}] * sigmoid({{}}[{before}{half}:])", x, x)


@_rule("leaky_relu")
def _leaky_relu(out: Result, x: Value, negative_slope: Any = 0.01) -> Step:
    return out("leaky_relu({}, {})", x, negative_slope)


@_rule("clamp", "clamp_min")
def _clamp(out: Result, x: Value, min: Any = None, max: Any = None) -> Step:
    _known(min, max)
    require(is_float(x), "it is not on floats")
    return out("clip({}, {}, {})", x, min, max)


RULES["clamp_max"] = lambda out, x, max: _clamp(out, x, None, max)
RULES["hardtanh"] = lambda out, x, min_val=-1, max_val=1: _clamp(out, x, min_val, max_val)


@_rule("where")
def _where(out: Result, condition: Value, x: Value, y: Value) -> Step:
    require(out.dtype != torch.bool, "it is not on floats")
    return out("where({}, {}, {})", condition, x, y)


RULES["masked_fill"] = lambda out, x, mask, value: _where(out, mask, value, x)


@_rule("scalar_tensor")
def _number(out: Result, value: Any, **options: Any) -> Step:
    require(out.dtype != torch.bool, "it is not on floats")
    return out("{}", value, work=Work.NONE)


@_rule("_to_copy", "clone")
def _convert(out: Result, x: Value, **options: Any) -> Step:
    if out.dtype == x.dtype:
        return out("{}", x)
    require(out.dtype in TYPE_NAMES, "the language has no cast to its type")
    if x.dtype == torch.bool:
        return out("where({}, 1.0, 0.0)", x)
    return out(f"cast({{}}, {TYPE_NAMES[out.dtype]})", x)


def _axes(x: Value, dim: int | Sequence[int] | None) -> tuple[int, ...]:
    require(is_float(x) and x.shape, "it is not on floats with axes")
    listed = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    return tuple(sorted(axis % len(x.shape) for axis in listed))


def _reduction(name: str) -> Rule:
    def rule(
        out: Result, x: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None
    ) -> Step:
        require(dtype in (None, x.dtype, torch.float32), "it rounds its input first")
        return out(f"{name}({{}}, {_axes(x, dim)}, keepdims={bool(keepdim)})", x)

    return rule


for _name, _own in {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min"}.items():
    RULES[_name] = _reduction(_own)


@_rule("var")
def _variance(
    out: Result, x: Value, dim: Any = None, correction: Any = None, keepdim: bool = False
) -> Value:
    _known(correction)
    biased = _reduction("var")(out, x, dim, keepdim)
    if correction == 0:
        return biased
    lost, count = 1 if correction is None else correction, 1
    for axis in _axes(x, dim):
        count *= x.shape[axis]
    require(type(count) is int and count > lost, "its count changes between calls, or is too small")
    return out("{} * {}", biased, count / (count - lost))


def root(out: Result, square: Value) -> Step:
    """A length or a deviation of zero passes no gradient; sqrt alone would give NaN."""
    return out("where({} == 0, 0.0, sqrt(where({} == 0, 1.0, {})))", square, square, square)


@_rule("std")
def _deviation(
    out: Result, x: Value, dim: Any = None, correction: Any = None, keepdim: bool = False
) -> Step:
    return root(out, _variance(out, x, dim, correction, keepdim))


@_rule("linalg_vector_norm")
def _length(
    out: Result, x: Value, ord: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Step:
    _known(ord)
    require(ord == 2, "it is not a plain length")
    squares = Step("{} * {}", (x, x), x.shape, x.dtype, Work.NONE)
    return root(out, RULES["sum"](out, squares, dim, keepdim, dtype))


for _name in "softmax", "log_softmax":
    RULES["_" + _name] = lambda out, x, dim, half_to_float, name=_name: out(
        f"{name}({{}}, {_axes(x, dim)[0]})", x, work=Work.SOFTMAX
    )


@_rule("native_layer_norm")
def _layer_norm(out: Result, x: Value, shape: Any, weight: Any, bias: Any, eps: float) -> Step:
    template = f"layer_norm({{}}, {{}}, {{}}, {{}}, axis={-len(shape)})"
    return out(template, x, weight, bias, eps, work=Work.NORM)


@_rule("_fused_rms_norm")
def _rms_norm(out: Result, x: Value, shape: Any, weight: Any, eps: float | None) -> Step:
    if eps is None:
        eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps
    return out(f"rms_norm({{}}, {{}}, {{}}, axis={-len(shape)})", x, weight, eps, work=Work.NORM)


@_rule("addmm")
def _add_matrix_product(
    out: Result, bias: Value, x: Value, w: Value, beta: Any = 1, alpha: Any = 1
) -> Step:
    _known(alpha, beta)
    require(beta == 1 and alpha == 1, "it scales its terms")
    return out("{} + {}", product(out, x, w), bias)


def product(out: Result, x: Value, y: Value) -> Step:
    require(is_float(x) and is_float(y), "it is not on floats")
    return out("{} @ {}", Rounded(x, out.dtype), Rounded(y, out.dtype), work=Work.PRODUCT)


RULES["mm"] = RULES["bmm"] = product


@_rule("view", "_unsafe_view", "squeeze", "unsqueeze")
def _reshape(out: Result, x: Value, *how: Any) -> Step:
    require(out.dtype == x.dtype, "it reads bits as another type")
    return out("reshape({}, {})", x, Shape(out.shape), work=Work.NONE)


@_rule("permute")
def _permute(out: Result, x: Value, axes: Sequence[int]) -> Step:
    require(x.shape, "it has no axes")
    order = tuple(axis % len(x.shape) for axis in axes)
    return out(f"transpose({{}}, {order})", x, work=Work.NONE)


@_rule("transpose", "t")
def _swap_axes(out: Result, x: Value, first: int = 0, second: int = -1) -> Value:
    require(x.shape, "it has no axes")
    axes = list(range(len(x.shape)))
    axes[first], axes[second] = axes[second], axes[first]
    return _permute(out, x, axes)


def _index(out: Result, x: Value, dim: int, text: str) -> Step:
    return out(f"{{}}[{':, ' * (dim % len(x.shape))}{text}]", x, work=Work.NONE)


@_rule("slice")
def _slice(
    out: Result, x: Value, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Step:
    _known(start, end, step)
    bounds = start or "", "" if end in (None, sys.maxsize) else end, "" if step == 1 else step
    return _index(out, x, dim, ":".join(map(str, bounds)).removesuffix(":"))


@_rule("select")
def _select(out: Result, x: Value, dim: int, index: Any) -> Step:
    _known(index)
    return _index(out, x, dim, str(index))


RULES["alias"] = lambda out, x: out("{}", x, work=Work.NONE)
RULES["detach"] = lambda out, x: out(
    "stop_gradient({})" if is_float(x) else "{}", x, work=Work.NONE
)


def _joining(name: str) -> Rule:
    def rule(out: Result, tensors: Sequence[Value], dim: int = 0) -> Step:
        require(all(map(is_float, tensors)), "it is not on floats")
        return out(f"{name}([{', '.join(['{}'] * len(tensors))}], {dim})", *tensors)

    return rule


RULES["cat"], RULES["stack"] = _joining("concat"), _joining("stack")
