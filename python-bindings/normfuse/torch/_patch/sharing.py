"""A batch norm over the samples of all ranks: one collective each way, between fused kernels."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist

from ..._torch import refuse_second_derivative

_NO_GROUP = "this rank alone"


class Sharing:
    """With which ranks a norm shares. No group means the module's own, or else all ranks."""

    def __init__(self, group: Any = None) -> None:
        self.group = group

    def group_of(self, norm: Any) -> Any:
        if self.group is None and isinstance(norm, torch.nn.SyncBatchNorm):
            return norm.process_group
        return self.group

    def applies(self, norm: Any) -> bool:
        return bool(
            dist.is_available()
            and dist.is_initialized()
            and dist.get_world_size(self.group_of(norm)) > 1
        )


class Alone(Sharing):
    """The same kernels with no collective, for a proof."""

    def group_of(self, norm: Any) -> Any:
        return _NO_GROUP

    def applies(self, norm: Any) -> bool:
        return True


def shared_batch_norm(
    kernels: Any,
    group: Any,
    x: Any,
    w: Any,
    b: Any,
    eps: float,
    running_mean: Any,
    running_var: Any,
    momentum: float,
    activation: int,
    result: int,
) -> Any:
    channels, is_double = x.size(1), x.dtype is torch.float64
    if x.numel() == 0:
        own = x.new_zeros(2 * channels + 1, dtype=torch.float64 if is_double else torch.float32)
    else:
        mean, var = kernels.moments(x.detach(), is_double)
        own = torch.cat((mean, var, mean.new_full((1,), x.numel() // channels)))

    ranks = _gather(own, group)
    means, variances, counts = ranks[:, :channels], ranks[:, channels:-1], ranks[:, -1]
    merged = kernels.merge(means, variances, counts, running_mean, running_var, momentum)
    return _Normalize.apply(x, w, b, *merged, kernels, group, eps, activation, result)


def _gather(own: Any, group: Any) -> Any:
    if group is _NO_GROUP:
        return own[None]
    rows = [torch.empty_like(own) for _ in range(dist.get_world_size(group))]
    dist.all_gather(rows, own, group=group)
    return torch.stack(rows)


class _Normalize(torch.autograd.Function):  # type: ignore[misc]
    """Its gradient for x includes the paths through the statistics of all ranks."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Any,
        w: Any,
        b: Any,
        mean: Any,
        var: Any,
        total: Any,
        kernels: Any,
        group: Any,
        eps: float,
        activation: int,
        result: int,
    ) -> Any:
        ctx.save_for_backward(x, w, b, mean, var, total)
        ctx.kernels, ctx.group, ctx.eps, ctx.activation = kernels, group, eps, activation
        return kernels.given(x, w, b, eps, mean, var, activation, result)

    @staticmethod
    def backward(ctx: Any, dy: Any) -> tuple[Any, ...]:
        refuse_second_derivative("a shared batch norm")
        x, w, b, mean, var, total = ctx.saved_tensors
        arguments = (x, w, b, ctx.eps, mean, var, ctx.activation, dy)
        # These are this rank's alone, as DDP and FSDP average the gradients of parameters.
        dw, db = ctx.kernels.gradient_sums(*arguments, x.dtype is torch.float64)
        dx = None
        if ctx.needs_input_grad[0]:
            sums = torch.stack((dw, db))
            if ctx.group is not _NO_GROUP:
                dist.all_reduce(sums, group=ctx.group)
            dx = ctx.kernels.input_gradient(*arguments, sums, total)
        dw, db = None if w is None else dw.to(w.dtype), None if b is None else db.to(b.dtype)
        return (dx, dw, db) + (None,) * 8
