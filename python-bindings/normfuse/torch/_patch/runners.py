"""What a patched module runs. This is on every call's path, and Dynamo traces it.

Each function of a norm gives None for an input that its kernel cannot take, before it has changed
anything. The module's own `forward` then runs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.modules import module as _hooks

from ..._core import Error
from .kernels import NO_ACTIVATION, RELU, SILU
from .plan import CHANNELS_LAST, CONTIGUOUS, STRIDED, Plan, route_of
from .samples import Kind
from .sharing import shared_batch_norm

_Tensor, _Parameter = torch.Tensor, torch.nn.Parameter
_F32_EPS, _F64_EPS = torch.finfo(torch.float32).eps, torch.finfo(torch.float64).eps


def _prepare(norm: Any, plan: Plan, x: Any, statistic: Any) -> tuple[Any, Any, Any, int] | None:
    """The kernel's `x`, `w`, `b` and `result`."""
    if (type(x) is not _Tensor and type(x) is not _Parameter) or x.is_nested:
        return None
    # Module.__getattr__ takes as long as the rest of this function.
    own, weight, bias = norm._parameters, plan.weight, plan.bias
    w = None if weight is None else own[weight] if weight in own else getattr(norm, weight)
    b = None if bias is None else own[bias] if bias in own else getattr(norm, bias)
    rank = x.dim()
    if x.is_contiguous():
        layout = CONTIGUOUS
    else:
        steps = x.stride()
        is_last = rank > 3 and steps[1] == 1 and steps[0] >= steps[2] >= steps[-2] >= steps[-1]
        layout = CHANNELS_LAST if is_last else STRIDED
    route = route_of(
        plan,
        x.dtype,
        None if w is None else w.dtype,
        None if b is None else b.dtype,
        None if statistic is None else statistic.dtype,
        rank,
        layout,
        x.device,
    )
    if route is None:
        return None
    return x.contiguous() if route[1] else x, w, b, route[0]


def _rows(norm: Any, x: Any, activation: int) -> Any:
    plan = norm._normfuse
    prepared = _prepare(norm, plan, x, None)
    if prepared is None:
        return None
    x, w, b, result = prepared
    eps = plan.eps if plan.eps_name is None else getattr(norm, plan.eps_name)
    if eps is None:
        eps = _F64_EPS if x.dtype is torch.float64 else _F32_EPS
    shape = plan.checked_shape
    if shape is not None:
        if x.shape[-len(shape) :] != shape:
            return None
        if len(shape) > 1:
            flat = x.flatten(-len(shape))
            w, b = None if w is None else w.flatten(), None if b is None else b.flatten()
            y = plan.kernel(flat, w, b, eps, plan.centred, plan.plus_one, plan.rounding, result)
            return y.reshape(x.shape)
    return plan.kernel(x, w, b, eps, plan.centred, plan.plus_one, plan.rounding, result)


def _groups(norm: Any, x: Any, activation: int) -> Any:
    plan = norm._normfuse
    prepared = _prepare(norm, plan, x, None)
    if prepared is None or x.numel() == 0:
        return None
    x, w, b, result = prepared
    return plan.kernel(x, w, b, norm.eps, norm.num_groups, activation, result)


def _running_statistics(norm: Any) -> tuple[Any, Any]:
    own = norm._buffers
    if "running_mean" in own and "running_var" in own:
        return own["running_mean"], own["running_var"]
    return norm.running_mean, norm.running_var


def _batch(norm: Any, x: Any, activation: int) -> Any:
    plan = norm._normfuse
    mean, var = _running_statistics(norm)
    is_shared = plan.sharing is not None and norm.training and plan.sharing.applies(norm)
    prepared = _prepare(norm, plan, x, mean)
    if prepared is None:
        if is_shared:
            norm._check_input_dim(x)
            raise Error(
                f"a {type(norm).__name__} cannot share the statistics of a {type(x).__name__} of "
                f"{x.dtype} on {x.device}; it needs a dense tensor that goes with its weights"
            )
        return None
    x, w, b, result = prepared
    # PyTorch has its own answers to an empty batch, and to one value for each channel.
    if not is_shared and x.numel() <= (x.size(1) if norm.training or mean is None else 0):
        return None
    if not norm.training and mean is not None:
        return plan.kernels.given(x, w, b, norm.eps, mean, var, activation, result)

    momentum = norm.momentum
    if not norm.training or not norm.track_running_stats:
        mean = var = None
    elif (batches := norm.num_batches_tracked) is not None:
        batches.add_(1)
        if momentum is None:
            momentum = 1.0 / float(batches)
    if momentum is None:
        momentum = 0.0
    if is_shared:
        group = plan.sharing.group_of(norm)
        arguments = (x, w, b, norm.eps, mean, var, momentum, activation, result)
        return shared_batch_norm(plan.kernels, group, *arguments)
    return plan.kernel(x, w, b, norm.eps, mean, var, momentum, activation, result)


def _instances(norm: Any, x: Any, activation: int) -> Any:
    if isinstance(x, _Tensor) and x.dim() == norm._get_no_batch_dim():
        y = _instances(norm, x.unsqueeze(0), activation)
        return None if y is None else y.squeeze(0)
    plan = norm._normfuse
    mean, var = _running_statistics(norm)
    prepared = _prepare(norm, plan, x, mean)
    if prepared is None or x.size(1) != norm.num_features or x.numel() <= x.size(0) * x.size(1):
        return None
    x, w, b, result = prepared
    if not norm.training and norm.track_running_stats:
        if mean is None:
            return None
        return plan.kernels.given(x, w, b, norm.eps, mean, var, activation, result)
    momentum = 0.0 if norm.momentum is None else norm.momentum
    return plan.kernel(x, w, b, norm.eps, mean, var, momentum, activation, result)


RUNNERS: dict[Kind, Callable[[Any, Any, int], Any]] = {
    "rows": _rows,
    "groups": _groups,
    "batch": _batch,
    "instances": _instances,
}


def activation_of(function: Any) -> int:
    kind = type(function)
    if kind is torch.nn.SiLU or function is torch.nn.functional.silu:
        return SILU
    if kind is torch.nn.ReLU or function is torch.nn.functional.relu or function is torch.relu:
        return RELU
    return NO_ACTIVATION


def _is_watched(module: Any) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in module.__dict__
    )


def call_pair(after: Any, norm: Any, x: Any, **options: Any) -> Any:
    """`after(norm(x))` for any two callables; one kernel if nothing could tell the difference."""
    activation = activation_of(after)
    if (
        activation != NO_ACTIVATION
        and hasattr(type(norm), "_normfuse_run")
        and activation in norm._normfuse.activations
        and not _is_watched(norm)
        and not (isinstance(after, torch.nn.Module) and _is_watched(after))
        and not _hooks._global_forward_hooks
        and not _hooks._global_forward_pre_hooks
        and not _hooks._global_backward_hooks
        and not _hooks._global_backward_pre_hooks
    ):
        y = norm._normfuse_run(x, activation)
        if y is not None:
            return y
    return after(norm(x), **options)


def run_in_sequence(self: Any, input: Any) -> Any:
    """`Sequential.forward`, which holds back each patched norm until it sees what follows."""
    norm = None
    for module in self:
        if norm is not None:
            if activation_of(module) != NO_ACTIVATION:
                input, norm = call_pair(module, norm, input), None
                continue
            input, norm = norm(input), None
        if hasattr(type(module), "_normfuse_run"):
            norm = module
        else:
            input = module(input)
    return input if norm is None else norm(input)
