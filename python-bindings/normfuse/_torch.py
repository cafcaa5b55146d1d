"""PyTorch's side of a call. It is imported when the first PyTorch tensor is seen."""

from __future__ import annotations

import sys
import warnings
from types import SimpleNamespace
from typing import Any

import torch
import torch._subclasses.functional_tensor
import torch.utils.dlpack

from . import _core
from ._core import Error
from ._libraries import count_append

# In the order of the runtime's own.
DTYPES = (
    torch.float32,
    torch.float16,
    torch.bfloat16,
    torch.float64,
    torch.bool,
    torch.float8_e4m3fn,
    torch.float8_e5m2,
    torch.int8,
    torch.int32,
    torch.int64,
)


class NormfuseKernel(torch.autograd.Function):  # type: ignore[misc]
    """Its inputs are a kernel, and then one argument for each parameter."""

    forward = staticmethod(_core.autograd_forward)
    backward = staticmethod(_core.autograd_backward)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise Error("a normfuse kernel has no forward-mode derivative")


# The engine calls this method, which otherwise looks up `backward` in Python at every step.
NormfuseKernel._backward_cls.apply = _core.autograd_backward_method


def _is_making_graph() -> bool:
    proxy = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return bool(proxy and proxy.get_proxy_mode())


def is_traced(tensor: Any) -> bool:
    """Whether it is a tracer's stand-in, with no elements."""
    kinds = torch._subclasses.FakeTensor, torch._subclasses.functional_tensor.FunctionalTensor
    return isinstance(tensor, kinds)


def trace(kernel: Any, arguments: tuple[Any, ...], is_needed: bool = False) -> Any:
    """Calls the kernel as an operator if a tracer must see it. Otherwise gives NotImplemented."""
    if torch._C._are_functorch_transforms_active():
        raise Error("a normfuse kernel cannot run under torch.func's transforms")
    is_fake = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
    if not (is_needed or is_fake or _is_making_graph()):
        return NotImplemented
    from . import _ops

    return _ops.trace(kernel, arguments)


def _refuse_transforms() -> None:
    if _is_making_graph():
        raise Error("a StreamNorm cannot be traced into an FX graph")
    if torch._C._are_functorch_transforms_active():
        raise Error("a normfuse kernel cannot run under torch.func's transforms")


def refuse_second_derivative(what: str) -> None:
    """For a backward pass. Raising later, as once_differentiable does, would miss a penalty."""
    if torch.is_grad_enabled():
        raise Error(f"{what} has no second derivative; leave out create_graph=True")


def type_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def restride(tensor: Any, strides: tuple[int, ...]) -> Any:
    """A hook on saved tensors, as in offloading, may give one back with other strides."""
    distinct = tensor[tuple(slice(None) if stride else slice(1) for stride in strides)]
    copy = tensor.new_empty_strided(distinct.shape, strides).copy_(distinct)
    return copy.as_strided(tensor.shape, strides)


def _widen(cotangent: Any) -> Any:
    warnings.warn(
        f"a gradient reached a normfuse kernel already rounded to {cotangent.dtype}, where small "
        "values are zero. To train through an 8-bit cast, return the scaled-back value from the "
        "kernel, or give nf.vjp a wider cotangent",
        RuntimeWarning,
        stacklevel=2,
    )
    return cotangent.float()


def _empty_on_cpu(sizes: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Any:
    return torch.empty_strided(sizes, strides, dtype=dtype, device="cpu")


# Inductor's own allocation skips the dispatcher, which is most of the public function's time.
empty_on_cpu = getattr(torch._C._dynamo.guards, "_empty_strided_cpu", _empty_on_cpu)


class _Devices(dict[int, Any]):
    def __missing__(self, ordinal: int) -> Any:
        return self.setdefault(ordinal, torch.device("cuda", ordinal))


# What TorchLibrary.cpp uses.
_ADAPTER = SimpleNamespace(
    is_torch=True,
    exchange=getattr(torch.Tensor, "__dlpack_c_exchange_api__", None),
    to_dlpack=torch.utils.dlpack.to_dlpack,
    current_stream=lambda ordinal: torch.cuda.current_stream(ordinal).cuda_stream,
    dtypes=DTYPES,
    devices=_Devices(),
    empty_strided=torch.empty_strided,
    empty_on_cpu=empty_on_cpu,
    mark_changed=torch.autograd.graph.increment_version,
    count_append=count_append,
    widen=_widen,
    materialize=lambda zeros: torch.zeros(zeros.shape, dtype=zeros.dtype, device=zeros.device),
    restride=restride,
    get_num_threads=torch.get_num_threads,
    is_neg=torch.Tensor.is_neg,
    is_grad_enabled=torch.is_grad_enabled,
    is_tracing=getattr(torch._C, "_is_tracing", lambda: False),  # Of torch.jit, which is retired.
    count_modes=torch._C._len_torch_dispatch_stack,
    forward_ad=torch.autograd.forward_ad,
    is_transforming=torch._C._are_functorch_transforms_active,
    trace=trace,
    # Function.apply adds only the support of those transforms.
    apply=super(torch.autograd.Function, NormfuseKernel).apply,
)


def adapter_of(kind: Any) -> object:
    """A subclass with its own dispatch, such as DTensor, has no elements at its address."""
    return _ADAPTER if kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__ else None
