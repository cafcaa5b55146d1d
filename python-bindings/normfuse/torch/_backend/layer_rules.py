"""Functions that are taken whole, since their ATen operators differ by device or hide the idea."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

from .aten_rules import Rule, product, root
from .values import Input, Result, Rounded, Seed, Step, Value, Work, is_float, require


def _linear(out: Result, input: Value, weight: Value, bias: Value | None = None) -> Step:
    turned = Step("{}.T", (weight,), weight.shape[::-1], weight.dtype, Work.NONE)
    plain = product(out, input, turned)
    return plain if bias is None else out("{} + {}", plain, bias)


def _attention(
    out: Result,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: Any = 0.0,
    is_causal: Any = False,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Step:
    require(type(dropout_p) in (int, float) and not dropout_p, "it draws PyTorch's random numbers")
    require(all(len(x.shape) == 4 for x in (query, key, value)), "its tensors have not four axes")
    # PyTorch lines up the first query with the first key, and the language the last.
    is_square = statically_known_true(query.shape[2] == key.shape[2])
    require(is_causal is False or (is_causal is True and is_square), "it is causal but not square")
    operands = (Rounded(x, out.dtype) for x in (query, key, value))
    template = f"attention({{}}, {{}}, {{}}, {{}}, causal={is_causal}, scale={{}})"
    return out(template, *operands, attn_mask, scale, work=Work.PRODUCT)


def _batch_norm(
    out: Result,
    input: Value,
    running_mean: Input | None,
    running_var: Input | None,
    weight: Value | None = None,
    bias: Value | None = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> Step:
    require(type(training) is bool and momentum is not None, "its mode is not a constant")
    for statistic in running_mean, running_var:
        if statistic is not None:
            statistic.is_state = training
    template = f"batch_norm({{}}, {{}}, {{}}, {{}}, {{}}, {training}, {{}}, {{}})"
    operands = input, running_mean, running_var, weight, bias, momentum, eps
    return out(template, *operands, work=Work.NORM)


def _group_norm(
    out: Result,
    input: Value,
    num_groups: Any,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: Any = 1e-5,
) -> Step:
    require(type(num_groups) is int, "its number of groups changes between calls")
    template = f"group_norm({{}}, {num_groups}, {{}}, {{}}, {{}})"
    return out(template, input, weight, bias, eps, work=Work.NORM)


def _instance_norm(
    out: Result,
    input: Value,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    weight: Value | None = None,
    bias: Value | None = None,
    use_input_stats: bool = True,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> Step:
    require(running_mean is None and running_var is None, "it keeps running statistics")
    return out("instance_norm({}, {}, {}, {})", input, weight, bias, eps, work=Work.NORM)


def _normalize(
    result: Result, input: Value, p: Any = 2.0, dim: Any = 1, eps: Any = 1e-12, out: Any = None
) -> Step:
    require(type(p) in (int, float) and p == 2 and type(dim) is int, "it is not a plain length")
    require(out is None and is_float(input), "it writes to `out`")
    energy = result(f"sum({{}} * {{}}, {dim}, keepdims=True)", input, input)
    return result("{} / clip({}, {})", input, root(result, energy), eps, work=Work.NORM)


def _cross_entropy(
    out: Result,
    input: Value,
    target: Value,
    weight: Value | None = None,
    size_average: Any = None,
    ignore_index: Any = -100,
    reduce: Any = None,
    reduction: str = "mean",
    label_smoothing: Any = 0.0,
) -> Step:
    is_plain = weight is None and size_average is None and reduce is None and not label_smoothing
    require(is_plain and type(ignore_index) is int, "it weights or smooths its classes")
    require(len(input.shape) == 2 and target.dtype == torch.int64, "it has no row for each label")
    require(reduction in ("mean", "sum", "none"), "its reduction is unknown")
    template = f'cross_entropy({{}}, {{}}, {ignore_index}, "{reduction}")'
    return out(template, input, target, work=Work.LOSS)


def dropout(out: Result, input: Value, p: Any = 0.5, training: bool = True) -> Step:
    return out("dropout({}, {}, {})", input, p, Seed())


def _matmul(out: Result, input: Value, other: Value) -> Step:
    return product(out, input, other)


LAYERS: dict[Any, Rule] = {
    functional.linear: _linear,
    functional.scaled_dot_product_attention: _attention,
    functional.batch_norm: _batch_norm,
    functional.group_norm: _group_norm,
    functional.instance_norm: _instance_norm,
    functional.normalize: _normalize,
    functional.cross_entropy: _cross_entropy,
    **dict.fromkeys((torch.matmul, operator.matmul, "matmul"), _matmul),
}
"""By the target of a node, which for a method is its name."""
