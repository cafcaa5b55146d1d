"""The streaming norm. Its work is done by the C++ layer."""

from __future__ import annotations

import os
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

from . import _core
from ._core import Error
from ._optimizers import Adam, Optimizer

FilePath = str | bytes | os.PathLike[str]


class Spread(NamedTuple):
    """Of the finite values; NaN if there are none."""

    min: float
    mean: float
    max: float
    deviation: float


class Diagnostics(NamedTuple):
    gamma: Spread
    beta: Spread
    var: Spread
    units_at_floor: int
    healed_inputs: int
    healed_state: int
    skipped_updates: int
    seen: int
    steps: int
    device: str


def as_array(value: Any) -> Any:
    """NumPy is imported only once a state is asked for."""
    import numpy

    return numpy.asarray(value)


def encode_path(path: FilePath) -> bytes:
    if not isinstance(path, str | bytes | os.PathLike):
        raise Error(f"path must be a str or a Path, not {type(path).__name__}")
    return os.fsencode(path)


def _whole_number(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or not -(2**62) < int(value) < 2**62:
        raise Error(f"{name} must be an int of a usual size, not {value!r}")
    return int(value)


def _number(name: str, value: Any) -> float:
    if not isinstance(value, float | Real):
        raise Error(f"{name} must be a number, not {value!r}")
    return float(value)


def _rule_of(optimizer: Any) -> _core.Rule:
    if not isinstance(optimizer, Optimizer):
        kind = type(optimizer)
        raise Error(f"optimizer must be nf.SGD or nf.Adam, not {kind.__module__}.{kind.__name__}")
    return optimizer._rule()


def _tensors_of(state: Any) -> dict[str, Any]:
    if not isinstance(state, Mapping):
        raise Error(f"a state must be a dict, not {type(state).__name__}")
    tensors = {}
    for name, value in state.items():
        try:
            tensors[str(name)] = value if _core.is_tensor(value) else as_array(value)
        except (TypeError, ValueError) as error:
            raise Error(f"the state's {name} is not a tensor: {error}") from None
    return tensors


class StreamNorm(_core.StreamNorm):
    """Batch norm for samples that come one at a time.

    Each of `width` units has a mean and a variance over about the last `window` samples, and a
    learned gamma and beta. The layer keeps its own moments, and reads the options of `optimizer`,
    by default `Adam(lr=1e-3)`, at each step.
    """

    def __init__(
        self,
        width: int,
        window: int,
        optimizer: Optimizer | None = None,
        dtype: str = "f32",
        device: str = "cpu",
        *,
        min_derivative: float = 1e-3,
    ) -> None:
        self._optimizer = Adam(lr=1e-3) if optimizer is None else optimizer
        width, window = _whole_number("width", width), _whole_number("window", window)
        super().__init__(width, window, _rule_of(self.optimizer), str(dtype), str(device))
        self.min_derivative = min_derivative

    @property
    def optimizer(self) -> Optimizer:
        """One with other moments starts them afresh."""
        return self._optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer) -> None:
        self._set_rule(_rule_of(optimizer))
        self._optimizer = optimizer

    @property
    def lr(self) -> float:
        """That of the optimizer, and so of all else that shares it."""
        return self.optimizer.lr

    @lr.setter
    def lr(self, lr: float) -> None:
        self.optimizer.lr = lr

    def _follow_optimizer(self) -> None:
        self._set_rule(_rule_of(self.optimizer))

    def step(self, scale: float = 1.0) -> None:
        """One optimizer step on `scale` times the sums, which it then clears."""
        self._follow_optimizer()
        self._step(_number("scale", scale))

    def gradients(self) -> dict[str, Any]:
        """Copies of the pending sums, under "gamma" and "beta"."""
        return self._gradients(as_array(0.0))

    def diagnostics(self) -> Diagnostics:
        """Figures for a log. On a card, this waits for the layer's work."""
        gamma, beta, var, *counts = self._diagnostics()
        return Diagnostics(Spread(*gamma), Spread(*beta), Spread(*var), *counts)

    def state_dict(self) -> dict[str, Any]:
        """Copies, in NumPy, of all that a resumed run needs apart from the optimizer's options."""
        return self._state_dict(as_array(0.0))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Takes the window too, and clears the sums; or raises and changes nothing."""
        self._follow_optimizer()
        self._load_state_dict(_tensors_of(state))

    def save(self, path: FilePath) -> None:
        """Replaces the safetensors file in one step, or not at all."""
        _core.save_checkpoint(encode_path(path), {"": self}, {}, {})

    def load(self, path: FilePath, name: str = "") -> None:
        """As `load_state_dict`. `name` is the layer's, in a file of `nf.save_checkpoint`."""
        self._follow_optimizer()
        _core.Checkpoint(encode_path(path)).restore({str(name): self}, {})

    def blend(
        self, other: StreamNorm | Mapping[str, Any] | FilePath, weight: float, name: str = ""
    ) -> None:
        """Moves mean, var, gamma and beta by the share `weight` of the way to those of a layer, a
        state or a checkpoint.
        """
        if isinstance(other, StreamNorm):
            other = other.state_dict()
        elif isinstance(other, str | bytes | os.PathLike):
            other = _core.read_state_dict(encode_path(other), str(name), as_array(0.0))
        self._blend(_tensors_of(other), _number("weight", weight))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a layer that has loaded this one's state."""
        options = (self.width, self.window, self.optimizer, self.dtype, self.device)
        return type(self), options, (self.state_dict(), self.frozen, self.min_derivative)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        tensors, self.frozen, self.min_derivative = state
        self.load_state_dict(tensors)

    def __repr__(self) -> str:
        options = f"dtype={self.dtype!r}, device={self.device!r}"
        return f"StreamNorm({self.width}, {self.window}, {options})"
