"""Formulas, and the stand-ins and samples on which modules are held to them."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import torch

from .kernels import AS_INPUT, AS_WEIGHT, UNROUNDED

Kind = Literal["rows", "groups", "batch", "instances"]

_MODULE_STATE = frozenset(vars(torch.nn.Module())) | {"_normfuse", "_compiled_call_impl"}
# Of the largest magnitude. Half-precision modules round at several steps, and kernels at one.
_TOLERANCES = {torch.float16: 8e-3, torch.bfloat16: 6e-2}
_F32_TOLERANCE = 2e-5


class Mismatch(Exception):
    """Why a module is not a formula. The text goes into the report."""


@dataclass(frozen=True)
class Formula:
    kind: Kind
    shape: tuple[int, ...]  # The last axes for "rows", and otherwise the channels.
    weight: str | None = "weight"
    bias: str | None = "bias"
    eps_name: str | None = "eps"
    eps: float = 0.0  # If no attribute holds it.
    centred: bool = True
    plus_one: bool = False
    rounding: int = UNROUNDED  # Before the weight is applied.
    has_any_width: bool = False
    is_inferred: bool = False  # From behaviour, as the `forward` is not PyTorch's.

    def __str__(self) -> str:
        if self.kind != "rows":
            return self.kind.removesuffix("s") + "_norm"
        name = "layer_norm" if self.centred else "rms_norm"
        return f"{name} * (1 + weight)" if self.plus_one else name

    def sample_shape(self, rank: int) -> tuple[int, ...]:
        if self.kind == "rows":
            return (3, 2, 2, 2, 2, 2)[: rank - len(self.shape)] + self.shape
        return (3, *self.shape, 5, 3, 2, 2, 2)[:rank]

    def eps_of(self, norm: Any) -> float:
        eps = self.eps if self.eps_name is None else getattr(norm, self.eps_name)
        return float(torch.finfo(torch.float32).eps if eps is None else eps)

    def evaluate(self, norm: Any, x: Any) -> Any:
        """An inferred formula in PyTorch's f64, which needs no compilation."""
        w: Any = getattr(norm, self.weight) if self.weight else None
        b: Any = getattr(norm, self.bias) if self.bias else None
        y, shape = x.double(), [-1]
        if self.kind == "groups":
            y, shape = y.reshape(len(x), norm.num_groups, -1), [-1] + [1] * (x.dim() - 2)
        if self.centred:
            y = y - y.mean(-1, keepdim=True)
        y = (y / (y.square().mean(-1, keepdim=True) + self.eps_of(norm)).sqrt()).reshape(x.shape)
        if self.rounding == AS_INPUT or (self.rounding == AS_WEIGHT and w is not None):
            y = y.to(x.dtype if self.rounding == AS_INPUT else w.dtype).double()
        if w is not None:
            y = y * (w.double() + self.plus_one).reshape(shape)
        return y if b is None else y + b.double().reshape(shape)


def settings_of(module: Any) -> dict[str, Any]:
    """The attributes that a module's own class gave it."""
    return {name: value for name, value in vars(module).items() if name not in _MODULE_STATE}


def stand_in(module: Any, kind: type | None = None) -> Any:
    """A module with the same settings, no hooks, and tensors that have only their shapes."""
    twin: Any = object.__new__(kind or type(module))
    torch.nn.Module.__init__(twin)
    for name, value in settings_of(module).items():
        vars(twin)[name] = copy.copy(value) if isinstance(value, list | dict | set) else value
    if isinstance(twin, torch.nn.SyncBatchNorm):
        twin.process_group = None
    for own, theirs in ((twin._parameters, module._parameters), (twin._buffers, module._buffers)):
        for name, tensor in theirs.items():
            own[name] = None if tensor is None else _outline(tensor)
    return twin


def _outline(tensor: Any) -> Any:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")


class Samples:
    """Random tensors from a generator of their own, so the program's numbers stay as they were."""

    def __init__(self, device: Any = "cpu") -> None:
        self._device = device
        self._generator = torch.Generator("cpu").manual_seed(0)

    def normal(self, shape: Iterable[int], dtype: Any, centre: float = 0, scale: float = 1) -> Any:
        values = torch.randn(
            tuple(shape), generator=self._generator, dtype=torch.float32, device="cpu"
        )
        return (values * scale + centre).to(self._device, dtype)

    def input(self, shape: Iterable[int], dtype: Any, scale: float = 1) -> Any:
        """Its mean is not zero, which tells a LayerNorm from an RMSNorm."""
        return self.normal(shape, dtype, 0.7 * scale, scale)

    def fill(self, norm: Any, formula: Formula, weight: Any, bias: Any, statistics: Any) -> None:
        """Gives a stand-in tensors of these types. A model's own ones and zeros would hide much."""
        for name, dtype in ((formula.weight, weight), (formula.bias, bias)):
            if name is not None:
                vars(norm).pop(name, None)
                norm._parameters[name] = dtype and self.normal(formula.shape, dtype, 0.5)
        if formula.kind in ("batch", "instances"):
            mean = statistics and self.normal(formula.shape, statistics)
            var = statistics and self.normal(formula.shape, statistics).abs() + 0.5
            batches = torch.full((), 2, device=self._device)
            norm._buffers.update(running_mean=mean, running_var=var, num_batches_tracked=batches)
            for name in norm._buffers:
                vars(norm).pop(name, None)


def compare(what: str, got: Any, wanted: Any, types: Iterable[Any], floor: float = 0) -> None:
    """`floor` is the size of terms that cancel in `wanted`."""
    if got.shape != wanted.shape:
        raise Mismatch(f"the {what} has another shape")
    tolerance = max(_TOLERANCES.get(kind, _F32_TOLERANCE) for kind in types)
    wanted = wanted.detach().double()
    size = max(float(wanted.abs().max()), floor)
    error = float((got.detach().double() - wanted).abs().max())
    if not (math.isfinite(size) and error <= tolerance * size):
        raise Mismatch(f"the {what} differs by {error:.2g} in {size:.2g}")
