"""The streaming norm as a module."""

from __future__ import annotations

from typing import Any

import torch

from .. import _stream
from .._core import Error
from .._optimizers import Optimizer
from .._torch import _refuse_transforms, refuse_second_derivative

_DTYPES = {torch.float32: "f32", torch.float64: "f64"}
_HALVES = (torch.float16, torch.bfloat16)
_UNITS = ("mean", "var", "seen", "gamma", "beta")


class _Normalize(torch.autograd.Function):  # type: ignore[misc]
    """Each call saves its own tensors, so any number may come before a backward pass."""

    @staticmethod
    def forward(ctx: Any, layer: _stream.StreamNorm, frozen: bool, x: Any, *units: Any) -> Any:
        y, *saved = layer._forward_with(x, units, frozen)
        ctx.layer = layer
        ctx.save_for_backward(*saved)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Any) -> tuple[Any, ...]:
        refuse_second_derivative("a StreamNorm")
        normalized, scale = ctx.saved_tensors
        dgamma, dbeta = dy.new_zeros(dy.shape[-1]), dy.new_zeros(dy.shape[-1])
        dx = ctx.layer._backward_with(dy, normalized, scale, dgamma, dbeta)
        return None, None, dx, None, None, None, dgamma, dbeta


class StreamNorm(torch.nn.Module):  # type: ignore[misc]
    """`nf.StreamNorm` under autograd, for any of PyTorch's optimizers. `eval()` freezes it.

    `gamma` and `beta` are parameters; `mean`, `var` and `seen` are buffers. With `device="sim"`
    they are on the CPU, and the kernels run in the simulator.
    """

    def __init__(self, width: int, window: int, device: Any = None, dtype: Any = None) -> None:
        super().__init__()
        # The layer says what is wrong with these.
        self._layer: _stream.StreamNorm | None = _stream.StreamNorm(width, window)
        self._made_for = ("f32", "cpu", self._layer.window)
        self.width, self.window = self._layer.width, self._layer.window
        self._is_simulated = device == "sim"
        where = {"device": "cpu" if self._is_simulated else device, "dtype": dtype}
        self.gamma = torch.nn.Parameter(torch.ones(width, **where))
        self.beta = torch.nn.Parameter(torch.zeros(width, **where))
        for name in ("mean", "var", "seen"):
            self.register_buffer(name, torch.zeros(width, **where))

    def forward(self, x: Any) -> Any:
        """`x` is (width,), or (T, width) for T samples in order."""
        _refuse_transforms()
        if not isinstance(x, torch.Tensor):
            raise Error(f"x must be a torch.Tensor, not {type(x).__name__}")
        if x.dtype in _HALVES and self.mean.dtype in _DTYPES:
            return self.forward(x.to(self.mean.dtype)).to(x.dtype)
        units = (self.mean, self.var, self.seen, self.gamma, self.beta)
        return _Normalize.apply(self._current_layer(), not self.training, x, *units)

    def reset_parameters(self) -> None:
        """Makes the statistics, gamma and beta those of a new module."""
        with torch.no_grad():
            for name in _UNITS:
                getattr(self, name).fill_(name == "gamma")

    def diagnostics(self) -> _stream.Diagnostics:
        """The counts are those since the module was made, copied, or moved."""
        layer = self._current_layer()
        self._copy_into(layer)
        return layer.diagnostics()

    def to_layer(self, optimizer: Optimizer | None = None) -> _stream.StreamNorm:
        """A new `nf.StreamNorm` with this module's statistics, parameters and mode."""
        own = self._current_layer()
        layer = _stream.StreamNorm(self.width, self.window, optimizer, own.dtype, own.device)
        self._copy_into(layer)
        layer.frozen = not self.training
        return layer

    @classmethod
    def from_layer(cls, layer: _stream.StreamNorm) -> StreamNorm:
        """A new module with the layer's statistics, parameters and mode."""
        state = {name: torch.from_numpy(array) for name, array in layer.state_dict().items()}
        module = cls(layer.width, layer.window, layer.device, state["mean"].dtype)
        module.load_state_dict({name: state[name].expand(layer.width) for name in _UNITS})
        module.train(not layer.frozen)
        return module

    def extra_repr(self) -> str:
        return f"{self.width}, window={self.window}"

    def __getstate__(self) -> dict[str, Any]:
        """A copy may be loaded where this device is missing."""
        return {**super().__getstate__(), "_layer": None}

    def _copy_into(self, layer: _stream.StreamNorm) -> None:
        units = {name: getattr(self, name).detach() for name in _UNITS}
        # Averaging models, for one, leaves a count that is not whole.
        seen = units["seen"][0].nan_to_num(0).clamp(0, max(self.window, 0)).round()
        layer.load_state_dict({**layer.state_dict(), **units, "seen": seen})

    def _current_layer(self) -> _stream.StreamNorm:
        """Follows the tensors through `.to()`."""
        mean = self.mean
        if mean.dtype not in _DTYPES:
            raise Error(f"a StreamNorm must be of float32 or float64, not {mean.dtype}")
        device = "sim" if self._is_simulated and mean.is_cpu else str(mean.device)
        wanted = (_DTYPES[mean.dtype], device, self.window)
        if self._layer is None or self._made_for != wanted:
            self._layer = _stream.StreamNorm(self.width, self.window, None, wanted[0], device)
            self._made_for = wanted
        return self._layer
