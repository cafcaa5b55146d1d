"""A Triton kernel for each family of GPU kernels, in the usual style. Sizes are compiled in."""

# mypy: allow-untyped-decorators

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def rows_forward(
    x: tensor, gamma: tensor, beta: tensor, y: tensor, means: tensor, scales: tensor,
    width: constexpr, centres: constexpr,
) -> None:  # fmt: skip
    row, columns = tl.program_id(0), tl.arange(0, width)
    values = tl.load(x + row * width + columns).to(tl.float32)
    if centres:
        mean = tl.sum(values) / width
        tl.store(means + row, mean)
        values -= mean
    scale = tl.rsqrt(tl.sum(values * values) / width + 1e-5)
    tl.store(scales + row, scale)
    values *= scale * tl.load(gamma + columns).to(tl.float32)
    if centres:
        values += tl.load(beta + columns).to(tl.float32)
    tl.store(y + row * width + columns, values)


@triton.jit
def rows_backward(
    x: tensor, gamma: tensor, dy: tensor, means: tensor, scales: tensor,
    dx: tensor, partials: tensor,
    rows: constexpr, width: constexpr, centres: constexpr,
) -> None:  # fmt: skip
    columns, workers = tl.arange(0, width), tl.num_programs(0)
    weight = tl.load(gamma + columns).to(tl.float32)
    dgamma, dbeta = tl.zeros((width,), tl.float32), tl.zeros((width,), tl.float32)
    for row in range(tl.program_id(0), rows, workers):
        normal = tl.load(x + row * width + columns).to(tl.float32)
        incoming = tl.load(dy + row * width + columns).to(tl.float32)
        scale = tl.load(scales + row)
        if centres:
            normal -= tl.load(means + row)
        normal *= scale
        weighted = incoming * weight
        gradient = weighted - normal * (tl.sum(weighted * normal) / width)
        if centres:
            gradient -= tl.sum(weighted) / width
            dbeta += incoming
        dgamma += incoming * normal
        tl.store(dx + row * width + columns, gradient * scale)
    own = partials + tl.program_id(0) * (1 + centres) * width + columns
    tl.store(own, dgamma)
    if centres:
        tl.store(own + width, dbeta)


@triton.jit
def sum_columns(
    partials: tensor, sums: tensor,
    rows: constexpr, width: constexpr, side: constexpr,
) -> None:  # fmt: skip
    columns = tl.program_id(0) * side + tl.arange(0, side)
    total = tl.zeros((side, side), tl.float32)
    for first in range(0, rows, side):
        down = first + tl.arange(0, side)[:, None]
        total += tl.load(partials + down * width + columns[None, :], down < rows, 0.0)
    tl.store(sums + columns, tl.sum(total, 0))


@triton.jit
def group_norm_silu(
    x: tensor, gamma: tensor, beta: tensor, y: tensor,
    groups: constexpr, channels: constexpr, pixels: constexpr,
) -> None:  # fmt: skip
    """A block holds the `channels` of one group."""
    own = tl.arange(0, channels)[:, None]
    places = (tl.program_id(0) * channels + own) * pixels + tl.arange(0, pixels)[None, :]
    values = tl.load(x + places).to(tl.float32)
    values -= tl.sum(values) / (channels * pixels)
    values *= tl.rsqrt(tl.sum(values * values) / (channels * pixels) + 1e-5)
    channel = tl.program_id(0) % groups * channels + own
    values = values * tl.load(gamma + channel).to(tl.float32) + tl.load(beta + channel)
    tl.store(y + places, values * tl.sigmoid(values))


@triton.jit
def dynamic_tanh(
    x: tensor, alpha: tensor, gamma: tensor, beta: tensor, y: tensor,
    width: constexpr,
) -> None:  # fmt: skip
    columns = tl.arange(0, width)
    places = tl.program_id(0) * width + columns
    doubled = 2 * tl.load(alpha).to(tl.float32) * tl.load(x + places).to(tl.float32)
    squashed = 2 * tl.sigmoid(doubled) - 1
    tl.store(y + places, tl.load(gamma + columns) * squashed + tl.load(beta + columns))


@triton.jit
def bias_relu(
    x: tensor, w: tensor, b: tensor, y: tensor,
    depth: constexpr, width: constexpr, tile: constexpr,
) -> None:  # fmt: skip
    across: constexpr = width // tile[1]
    rows = tl.program_id(0) // across * tile[0] + tl.arange(0, tile[0])[:, None]
    columns = tl.program_id(0) % across * tile[1] + tl.arange(0, tile[1])[None, :]
    total = tl.zeros((tile[0], tile[1]), tl.float32)
    for first in range(0, depth, tile[2]):
        step = first + tl.arange(0, tile[2])
        left = tl.load(x + rows * depth + step[None, :])
        total = tl.dot(left, tl.load(w + step[:, None] * width + columns), total)
    tl.store(y + rows * width + columns, tl.maximum(total + tl.load(b + columns), 0.0))


@triton.jit
def full_attention(
    q: tensor, k: tensor, v: tensor, y: tensor,
    length: constexpr, width: constexpr, tile: constexpr,
) -> None:  # fmt: skip
    lines = tl.arange(0, tile)[:, None] * width + tl.arange(0, width)[None, :]
    own = tl.program_id(0) * tile * width + lines
    head = tl.program_id(0) // (length // tile) * length * width
    queries, sums = tl.load(q + own), tl.zeros((tile, width), tl.float32)
    largest, total = tl.full((tile,), -float("inf"), tl.float32), tl.zeros((tile,), tl.float32)
    for first in range(0, length, tile):
        step = head + first * width + lines
        scores = tl.dot(queries, tl.load(k + step).T) * (1.4426950408889634 * width**-0.5)
        shift = tl.maximum(largest, tl.max(scores, 1))
        weights, factor = tl.exp2(scores - shift[:, None]), tl.exp2(largest - shift)
        sums = tl.dot(weights.to(queries.dtype), tl.load(v + step), sums * factor[:, None])
        largest, total = shift, total * factor + tl.sum(weights, 1)
    tl.store(y + own, sums / total[:, None])
