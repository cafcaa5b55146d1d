"""The functions of kernels.fuse in PyTorch: the truth in float64, and otherwise the peer."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F


def rms(x: Any, w: Any) -> Any:
    return F.rms_norm(x, x.shape[-1:], w, 1e-6)


def layer(x: Any, gamma: Any, beta: Any) -> Any:
    return F.layer_norm(x, x.shape[-1:], gamma, beta, 1e-5)


def add_rms(x: Any, residual: Any, w: Any) -> Any:
    h = x + residual
    return rms(h, w), h


def gated_rms(x: Any, z: Any, w: Any) -> Any:
    return rms(x, w) * F.silu(z)


def row_softmax(x: Any) -> Any:
    return torch.softmax(x, -1)


def dynamic_tanh(x: Any, alpha: Any, gamma: Any, beta: Any) -> Any:
    return gamma * torch.tanh(alpha * x) + beta


def group_silu(x: Any, gamma: Any, beta: Any) -> Any:
    return F.silu(F.group_norm(x, 32, gamma, beta, 1e-5))


def batch(x: Any, gamma: Any, beta: Any) -> Any:
    return F.batch_norm(x, None, None, gamma, beta, training=True, eps=1e-5)


def over_channels(x: Any, gamma: Any, beta: Any) -> Any:
    return layer(x.movedim(1, -1), gamma, beta).movedim(-1, 1)


def adaptive(x: Any, scale: Any, shift: Any) -> Any:
    return F.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + scale[:, None]) + shift[:, None]


def rotary(x: Any, w: Any, cosine: Any, sine: Any) -> Any:
    y = rms(x, w)
    first, second = y.chunk(2, -1)
    return y * cosine + torch.cat((-second, first), -1) * sine


def product(x: Any, w: Any) -> Any:
    return F.linear(x, w)


def linear_relu(x: Any, w: Any, b: Any) -> Any:
    return F.relu(torch.addmm(b, x, w))


def linear_gelu(x: Any, w: Any, b: Any) -> Any:
    return F.gelu(F.linear(x, w, b), approximate="tanh")


def rms_linear(x: Any, g: Any, w: Any) -> Any:
    return F.linear(rms(x, g), w)


def gated(x: Any, gate: Any, up: Any) -> Any:
    return F.silu(F.linear(x, gate)) * F.linear(x, up)


def attend(q: Any, k: Any, v: Any, is_causal: bool = False) -> Any:
    is_grouped = q.shape[1] != k.shape[1]
    return F.scaled_dot_product_attention(q, k, v, is_causal=is_causal, enable_gqa=is_grouped)


def attend_causally(q: Any, k: Any, v: Any) -> Any:
    """PyTorch aligns the first query with the first key, so the cases have as many of each."""
    return attend(q, k, v, is_causal=True)


def stream_statistics(x: Any) -> list[tuple[Any, Any, int]]:
    """The mean, the variance and the count after each sample, from the states of cases.py."""
    mean, variance, seen, steps = torch.zeros_like(x[0]), torch.ones_like(x[0]), 8, []
    for sample in x.detach():
        seen = min(seen + 1, 16)
        mean = mean + (sample - mean) / seen
        variance = variance + ((sample - mean) ** 2 - variance) / seen
        steps.append((mean, variance, seen))
    return steps


def stream(x: Any, gamma: Any, beta: Any) -> Any:
    means, variances, _ = zip(*stream_statistics(x), strict=True)
    return (x - torch.stack(means)) * torch.stack(variances).add(1e-10).rsqrt() * gamma + beta


stream_one_count = stream


def near_a_kink(function: str, *arguments: Any) -> Any:
    """The results whose gradient a rounding could flip, if the function has any."""
    if function != "linear_relu":
        return None
    x, w, b = (argument.double() for argument in arguments)
    return torch.addmm(b, x, w).abs() < 0.01
