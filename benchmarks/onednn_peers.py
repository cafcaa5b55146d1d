"""The norms and the products as oneDNN's primitives, with post-ops wherever it has them."""

from __future__ import annotations

from ctypes import c_float, c_int64
from typing import Any

import onednn as dnn
import torch
from harness import Entry, Unsupported
from torch import Tensor, empty_like


def _row_norm(
    program: dnn.Program, x: Tensor, parameters: list[Tensor], dy: Tensor | None
) -> list[Tensor]:
    """LayerNorm, or RMSNorm if there is no shift. Gives the result, and then the gradients."""
    is_rms = len(parameters) == 1
    flags = dnn.USE_SCALE | (dnn.RMS_NORM if is_rms else dnn.USE_SHIFT)
    options = c_float(1e-6 if is_rms else 1e-5), flags
    f32, y = dnn.TYPES[torch.float32], empty_like(x)
    mean, variance = torch.zeros(2, *x.shape[:-1])
    parameters = [parameter.float() for parameter in parameters]
    operands = {dnn.SRC: x} | dict(zip((dnn.SCALE, dnn.SHIFT), parameters, strict=False))
    if dy is not None:
        operands |= {dnn.VARIANCE: variance} | ({} if is_rms else {dnn.MEAN: mean})
    kind = dnn.FORWARD_INFERENCE if dy is None else dnn.FORWARD_TRAINING
    arguments: tuple[Any, ...] = kind, x, y, mean, f32, *options, None
    forward = program.describe("layer_normalization_forward", *arguments, suffix="_v2")
    program.append(forward, operands | {dnn.DST: y})
    if dy is None:
        return [y]
    gradients = [empty_like(tensor) for tensor in (x, *parameters)]
    arguments = dnn.BACKWARD, gradients[0], dy, x, mean, f32, f32, *options, forward, None
    backward = program.describe("layer_normalization_backward", *arguments, suffix="_v2")
    outputs = dict(zip((dnn.DIFF_SRC, dnn.DIFF_SCALE, dnn.DIFF_SHIFT), gradients, strict=False))
    program.append(backward, operands | outputs | {dnn.DIFF_DST: dy})
    return [y, *gradients]


def _image_norm_silu(
    program: dnn.Program, name: str, arguments: list[Tensor], dy: Tensor | None, is_fused: bool
) -> list[Tensor]:
    x, gamma, beta = arguments[0], arguments[1].float(), arguments[2].float()
    is_group = name == "group"
    options = *[c_int64(32)] * is_group, c_float(1e-5), dnn.USE_SCALE | dnn.USE_SHIFT
    mean, variance = torch.zeros((2, len(x), 32) if is_group else (2, len(gamma)))
    operands = {dnn.SRC: x, dnn.SCALE: gamma, dnn.SHIFT: beta}
    operands |= {dnn.MEAN: mean, dnn.VARIANCE: variance}
    y = empty_like(x)
    normed = y if dy is None else empty_like(x)
    kind = dnn.FORWARD_INFERENCE if is_fused else dnn.FORWARD_TRAINING
    fused = program.fusing(dnn.SWISH) if is_fused else None
    forward = program.describe(f"{name}_normalization_forward", kind, x, normed, *options, fused)
    program.append(forward, operands | {dnn.DST: normed})
    if is_fused:
        return [y]
    slopes = dnn.slopes(dnn.SWISH)
    silu = program.describe("eltwise_forward", kind, dnn.SWISH, normed, y, *slopes, None)
    program.append(silu, {dnn.SRC: normed, dnn.DST: y})
    if dy is None:
        return [y]
    dnormed, dx, dgamma, dbeta = map(empty_like, (x, x, gamma, beta))
    program.append(
        program.describe("eltwise_backward", dnn.SWISH, dnormed, dy, normed, *slopes, silu, None),
        {dnn.SRC: normed, dnn.DIFF_DST: dy, dnn.DIFF_SRC: dnormed},
    )
    layouts = dnn.BACKWARD, dx, dnormed, x
    backward = program.describe(f"{name}_normalization_backward", *layouts, *options, forward, None)
    outputs = {dnn.DIFF_SRC: dx, dnn.DIFF_SCALE: dgamma, dnn.DIFF_SHIFT: dbeta}
    program.append(backward, operands | outputs | {dnn.DIFF_DST: dnormed})
    return [y, dx, dgamma, dbeta]


def _softmax(program: dnn.Program, x: Tensor, dy: Tensor | None) -> list[Tensor]:
    y, dx, axis = empty_like(x), empty_like(x), x.dim() - 1
    kind = dnn.FORWARD_INFERENCE if dy is None else dnn.FORWARD_TRAINING
    forward = program.describe("softmax_forward", kind, dnn.SOFTMAX, x, y, axis, None)
    program.append(forward, {dnn.SRC: x, dnn.DST: y})
    if dy is None:
        return [y]
    backward = program.describe("softmax_backward", dnn.SOFTMAX, dx, dy, y, axis, forward, None)
    program.append(backward, {dnn.DST: y, dnn.DIFF_DST: dy, dnn.DIFF_SRC: dx})
    return [y, dx]


def _add(program: dnn.Program, a: Tensor, b: Tensor, total: Tensor) -> Tensor:
    description = program.describe("binary", dnn.ADD, a, b, total, None)
    program.append(description, {dnn.SRC: a, dnn.SRC_1: b, dnn.DST: total})
    return total


def norm(
    function: str, arguments: list[Tensor], seeds: list[Tensor] | None, is_fused: bool = False
) -> Entry:
    """With seeds, it trains. `is_fused` makes an image norm's SiLU a post-op."""
    program, x, dy = dnn.Program(), arguments[0], seeds[0] if seeds else None
    if function in ("rms", "layer"):
        program.results = _row_norm(program, x, arguments[1:], dy)
    elif function == "add_rms":
        h = _add(program, x, arguments[1], empty_like(x))
        y, *gradients = _row_norm(program, h, arguments[2:], dy)
        if seeds:
            gradients.insert(0, _add(program, gradients[0], seeds[1], gradients[0]))
        program.results = [y, h, *gradients]
    elif function == "row_softmax":
        program.results = _softmax(program, x, dy)
    elif function in ("group_norm_silu", "batch_norm_silu"):
        program.results = _image_norm_silu(program, function.split("_")[0], arguments, dy, is_fused)
    else:
        raise Unsupported("no such primitive")
    return Entry(program)


def _linear(
    program: dnn.Program,
    x: Tensor,
    weight: Tensor,
    *,
    is_packed: bool = False,
    bias: Tensor | None = None,
    activation: int | None = None,
    factor: Tensor | None = None,
) -> Tensor:
    y = x.new_empty(len(x), weight.shape[1])
    bias = None if bias is None else bias[None]
    layout, fused = program.layout(weight, is_free=is_packed), program.fusing(activation, factor)
    product = program.describe("matmul", x, layout, bias, y, fused)
    packed = program.pack(weight, product) if is_packed else weight
    operands = {dnn.SRC: x, dnn.WEIGHTS: packed, dnn.BIAS: bias, dnn.DST: y}
    operands[dnn.POST_OP * (1 + (activation is not None)) | dnn.SRC_1] = factor
    program.append(product, {role: t for role, t in operands.items() if t is not None})
    return y


def product(
    function: str, arguments: list[Tensor], seeds: list[Tensor] | None, is_packed: bool
) -> Entry:
    program, (x, first, *rest) = dnn.Program(), arguments
    if seeds and function != "plain":
        raise Unsupported("no fused backward pass")
    if function == "plain":
        y = _linear(program, x, first, is_packed=is_packed)
    elif function == "rms_product":
        y = _linear(program, _row_norm(program, x, [first], None)[0], rest[0], is_packed=is_packed)
    elif function == "gated":
        up = _linear(program, x, rest[0], is_packed=is_packed)
        y = _linear(program, x, first, is_packed=is_packed, activation=dnn.SWISH, factor=up)
    else:
        activation = {"bias_relu": dnn.RELU, "bias_gelu": dnn.GELU_TANH}[function]
        y = _linear(program, x, first, is_packed=is_packed, bias=rest[0], activation=activation)
    program.results = [y]
    if seeds:
        dy = seeds[0]
        dw = _linear(program, x.T, dy) if first.is_contiguous() else _linear(program, dy.T, x).T
        program.results = [y, _linear(program, dy, first.T), dw]
    return Entry(program)
