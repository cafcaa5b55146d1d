"""The kernels that patched modules call."""

from __future__ import annotations

from functools import cache

from ..._module import Module, parse

# The values of the kernels' `int` parameters.
NO_ACTIVATION, SILU, RELU = range(3)
UNROUNDED, AS_INPUT, AS_WEIGHT, AS_F32 = range(4)

_SOURCE = f'''
def rounded(y: Tensor[...], x: Tensor[...], w: Tensor[D] | None, to: int):
    if to == {AS_INPUT}:
        return cast(y, x.dtype)
    if to == {AS_WEIGHT} and w is not None:
        return cast(y, w.dtype)
    return cast(y, f32) if to == {AS_F32} else y


def activated(y: Tensor[...], activation: int):
    if activation == {SILU}:
        return silu(y)
    return relu(y) if activation == {RELU} else y


def along_channels(v: Tensor[C], rank: int):
    return reshape(v, (C,) + (1,) * (rank - 2))


def affine(unit: Tensor[N, C, ...], w: Tensor[C], b: Tensor[C]):
    return unit * along_channels(w, unit.ndim) + along_channels(b, unit.ndim)


def rows(
    x: Tensor[..., D], w: Tensor[D] | None, b: Tensor[D] | None, eps: float,
    centred: bool, plus_one: bool, rounding: int, result: int,
):
    y = rounded(layer_norm(x, eps=eps) if centred else rms_norm(x, eps=eps), x, w, rounding)
    if w is not None:
        y = y * (1 + w if plus_one else w)
    return rounded(y if b is None else y + b, x, w, result)


def groups(
    x: Tensor[N, C, ...], w: Tensor[C] | None, b: Tensor[C] | None, eps: float,
    count: int, activation: int, result: int,
):
    return rounded(activated(group_norm(x, count, w, b, eps), activation), x, w, result)


def batch(
    x: Tensor[N, C, ...], w: Tensor[C] | None, b: Tensor[C] | None, eps: float,
    running_mean: State[C] | None, running_var: State[C] | None, momentum: float,
    activation: int, result: int,
):
    y = batch_norm(x, running_mean, running_var, w, b, True, momentum, eps)
    return rounded(activated(y, activation), x, w, result)


def instances(
    x: Tensor[N, C, ...], w: Tensor[C] | None, b: Tensor[C] | None, eps: float,
    running_mean: State[C] | None, running_var: State[C] | None, momentum: float,
    activation: int, result: int,
):
    if running_mean is not None and running_var is not None:
        flat = reshape(x, (N, C, -1))
        unbiased = mean(var(flat, -1), 0) * flat.shape[2] / (flat.shape[2] - 1)
        running_mean += momentum * (mean(mean(flat, -1), 0) - running_mean)
        running_var += momentum * (unbiased - running_var)
    return rounded(activated(instance_norm(x, w, b, eps), activation), x, w, result)


def given(
    x: Tensor[N, C, ...], w: Tensor[C] | None, b: Tensor[C] | None, eps: float,
    centre: Tensor[C], variance: Tensor[C], activation: int, result: int,
):
    """Normalises by statistics that come from elsewhere."""
    y = batch_norm(x, centre, variance, w, b, eps=eps)
    return rounded(activated(y, activation), x, w, result)


# A batch norm that is cut where the ranks exchange their sums.


def wide(v: Tensor[...], is_double: bool):
    return v if is_double else cast(v, f32)


def moments(x: Tensor[N, C, ...], is_double: bool):
    axes = (0, *range(2, x.ndim))
    return wide(mean(x, axes), is_double), wide(var(x, axes), is_double)


def merge(
    means: Tensor[R, C], variances: Tensor[R, C], counts: Tensor[R],
    running_mean: State[C] | None, running_var: State[C] | None, momentum: float,
):
    """Adds the spread of the ranks' means to their variances, so nothing cancels."""
    total = sum(counts)
    shares = counts[:, None] / maximum(total, 1)
    centre = sum(shares * means, 0)
    variance = sum(shares * (variances + (means - centre) ** 2), 0)
    if running_mean is not None and running_var is not None:
        rate = where(total > 0, momentum, 0)
        running_mean += rate * (centre - running_mean)
        running_var += rate * (variance * total / maximum(total - 1, 1) - running_var)
    return centre, variance, total


def unit_and_cotangent(
    x: Tensor[N, C, ...], w: Tensor[C] | None, b: Tensor[C] | None, eps: float,
    centre: Tensor[C], variance: Tensor[C], activation: int, dy: Tensor[N, C, ...],
):
    unit = batch_norm(x, centre, variance, eps=eps)
    y = batch_norm(x, centre, variance, w, b, eps=eps)
    if activation == {SILU}:
        return unit, dy * sigmoid(y) * (1 + y * (1 - sigmoid(y)))
    return unit, where(y <= 0, 0, dy) if activation == {RELU} else dy


def gradient_sums(
    x: Tensor[N, C, ...], w: Tensor[C] | None, b: Tensor[C] | None, eps: float,
    centre: Tensor[C], variance: Tensor[C], activation: int, dy: Tensor[N, C, ...],
    is_double: bool,
):
    unit, d = unit_and_cotangent(x, w, b, eps, centre, variance, activation, dy)
    axes = (0, *range(2, x.ndim))
    return wide(sum(d * unit, axes), is_double), wide(sum(d, axes), is_double)


def input_gradient(
    x: Tensor[N, C, ...], w: Tensor[C] | None, b: Tensor[C] | None, eps: float,
    centre: Tensor[C], variance: Tensor[C], activation: int, dy: Tensor[N, C, ...],
    sums: Tensor[2, C], total: Tensor[()],
):
    unit, d = unit_and_cotangent(x, w, b, eps, centre, variance, activation, dy)
    scale = rsqrt(variance + eps) if w is None else w * rsqrt(variance + eps)
    explained = affine(unit, sums[0] / total, sums[1] / total)
    return (d - explained) * along_channels(scale, x.ndim)
'''


@cache
def load(device: str | None, is_for_proofs: bool) -> Module:
    """A kernel compiles in only the first few sizes it meets, so proofs use a copy of their own."""
    return parse(_SOURCE, device, filename="normfuse.torch")
