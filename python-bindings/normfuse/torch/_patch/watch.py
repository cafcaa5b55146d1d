"""Runs a stand-in, and stops it at anything that a sample's values could not vouch for."""

from __future__ import annotations

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .samples import Formula, Mismatch, settings_of

_REDUCTIONS = frozenset(
    ("mean", "sum", "var", "std", "var_mean", "norm", "layer_norm", "rms_norm", "group_norm")
)
# All are smooth, so a difference from a formula shows on any sample. A clamp's would not.
_ALLOWED = _REDUCTIONS | {
    *("add", "sub", "subtract", "mul", "multiply", "div", "truediv", "neg", "reciprocal"),
    *("radd", "rsub", "rmul", "rdiv", "rtruediv", "iadd", "isub", "imul", "idiv", "itruediv"),
    *("pow", "square", "sqrt", "rsqrt"),
    *("to", "type", "type_as", "float", "double", "contiguous", "clone", "view", "reshape"),
    *("dtype", "device", "is_cuda", "is_floating_point", "ndim", "dim", "shape", "size"),
    *("set_grad_enabled", "promote_types"),
}


def _refuse_sizes(*_: Any) -> Any:
    raise Mismatch("it reads the sizes of its input, so no sample stands for the others")


class _Sizes(tuple[int, ...]):
    """Only the last size may be read, as a sample has the true one."""

    __iter__ = __eq__ = __ne__ = __contains__ = __hash__ = _refuse_sizes

    def __getitem__(self, index: Any) -> Any:
        return super().__getitem__(index) if index in (-1, slice(-1, None)) else _refuse_sizes()


class Watch(TorchFunctionMode):  # type: ignore[misc]
    """`numbers` collects the floats that were arguments; one of them is eps."""

    def __init__(self) -> None:
        super().__init__()
        self.numbers: list[float] = []
        self.has_reduced = False

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        named = function.__self__ if function.__name__ == "__get__" else function
        name = getattr(named, "__name__", str(named)).strip("_")
        if name not in _ALLOWED or kwargs.get("rounding_mode"):
            raise Mismatch(f"it calls {name}, which none of the formulas has")
        self.has_reduced |= name in _REDUCTIONS
        self.numbers += [value for value in (*args, *kwargs.values()) if type(value) is float]
        result = function(*args, **kwargs)
        if name in ("shape", "size") and args[0].dim() > 1:
            if isinstance(result, tuple):
                return _Sizes(result)
            if (*args[1:], *kwargs.values()) != (-1,):
                _refuse_sizes()
        return result


def call_original(norm: Any, x: Any) -> Any:
    """The `forward` of a stand-in, which sets off no hook and no collective."""
    try:
        if type(norm).forward is torch.nn.SyncBatchNorm.forward:
            return torch.nn.BatchNorm1d.forward(norm, x)
        return norm.forward(x)
    except Mismatch:
        raise
    except Exception as error:
        text = str(error).partition("\n")[0]
        raise Mismatch(f"on a sample it raises {type(error).__name__}: {text}") from None


def call_watched(norm: Any, x: Any, formula: Formula, watch: Watch | None = None) -> Any:
    if not formula.is_inferred:
        return call_original(norm, x)
    before, given = _state_of(norm), [x, *norm._parameters.values()]
    copies = [None if tensor is None else tensor.clone() for tensor in given]
    with watch or Watch():
        y = call_original(norm, x)
    if not isinstance(y, torch.Tensor) or y.shape != x.shape:
        raise Mismatch("its result is not a tensor of the input's shape")
    if list(map(id, _state_of(norm))) != list(map(id, before)):
        raise Mismatch("it changes its attributes when it is called")
    if not all(a is None or torch.equal(a, b) for a, b in zip(given, copies, strict=True)):
        raise Mismatch("it writes to its input or its weights")
    return y


def _state_of(norm: Any) -> list[Any]:
    """The attributes, and the items of those that are containers."""
    state: list[Any] = []
    for value in settings_of(norm).values():
        state.append(value)
        if isinstance(value, list | set | dict):
            state += value.values() if isinstance(value, dict) else value
    return state
