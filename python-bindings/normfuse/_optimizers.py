"""Optimizers that update tensors in place, with one kernel for each."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar

from ._core import Error, Rule
from ._module import Module, parse


@cache
def _kernels(device: str | None) -> Module:
    text = Path(__file__).with_name("optimizers.fuse").read_text("utf-8")
    return parse(text, device, filename="normfuse.optimizers")


def _checked(name: str, value: Any, limit: float = math.inf) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < limit:
        bound = "finite" if limit == math.inf else f"below {limit:g}"
        raise Error(f"{name} must be a number that is at least 0 and {bound}, not {value!r}")
    return float(value)


def _clamp(name: str, value: Any) -> float:
    return math.inf if value is None or value == math.inf else _checked(name, value)


def _by_name(what: str, tensors: Any) -> dict[str, Any]:
    if isinstance(tensors, Mapping):
        return {str(name): tensor for name, tensor in tensors.items()}
    if hasattr(tensors, "__dlpack__"):
        return {"0": tensors}
    if not isinstance(tensors, Iterable):
        raise Error(f"{what} must be a tensor, or a list or dict of them")
    return {str(position): tensor for position, tensor in enumerate(tensors)}


def _without_autograd(tensor: Any) -> Any:
    return tensor.detach() if getattr(tensor, "requires_grad", False) else tensor


def _zeros_for(weight: Any, device: str | None) -> Any:
    return _kernels(device).new_moment(weight)


@dataclass
class Moments:
    """What an optimizer remembers of one tensor."""

    steps: int
    tensors: dict[str, Any]


class Optimizer(ABC):
    """`step` keeps each tensor's moments under its name. A layer that keeps its own uses
    `new_moments` and `update`.
    """

    kind: ClassVar[str]

    def __init__(
        self,
        lr: float,
        weight_decay: float,
        max_step: float | None,
        max_weight: float | None,
        device: str | None,
    ) -> None:
        self.lr, self.weight_decay = lr, weight_decay
        self.max_step, self.max_weight = max_step, max_weight
        self.device = device
        self._moments: dict[str, Moments] = {}
        self._common(1.0, True)
        self._own()
        _kernels(device)

    @abstractmethod
    def _moment_names(self) -> tuple[str, ...]: ...

    @abstractmethod
    def _own(self) -> tuple[Any, ...]:
        """The checked options that only this kind has."""

    @abstractmethod
    def _launch(self, tensors: tuple[Any, ...], moments: Moments, numbers: Any) -> None: ...

    @abstractmethod
    def _rule(self) -> Rule:
        """The checked options, for a layer that takes its steps in C++."""

    def _common(self, scale: float, decay: bool) -> tuple[float, ...]:
        return (
            _checked("lr", self.lr),
            scale,
            _checked("weight_decay", self.weight_decay) if decay else 0.0,
            _clamp("max_step", self.max_step),
            _clamp("max_weight", self.max_weight),
        )

    def new_moments(self, weight: Any) -> Moments:
        """Zeros, beside `weight`, of f32 or of its f64."""
        weight = _without_autograd(weight)
        return Moments(0, {name: _zeros_for(weight, self.device) for name in self._moment_names()})

    def update(
        self, weight: Any, gradient: Any, moments: Moments, scale: float = 1.0, decay: bool = True
    ) -> None:
        """One step of one tensor, on `scale * gradient`."""
        numbers = (*self._common(scale, decay), *self._own())
        self._launch((_without_autograd(weight), _without_autograd(gradient)), moments, numbers)
        moments.steps += 1

    def step(
        self,
        weights: Any,
        gradients: Any = None,
        *,
        scale: float = 1.0,
        no_decay: Collection[str | int] | str | int = (),
    ) -> None:
        """Updates a tensor, or a list or dict of them. One whose gradient is None is skipped.

        Left out, the gradients are the tensors' `.grad`. `no_decay` has names or positions.
        """
        named = _by_name("weights", weights)
        if not named:
            raise Error("there are no weights; a generator, as of `parameters()`, lasts one step")
        if gradients is None and not all(hasattr(weight, "grad") for weight in named.values()):
            raise Error("gradients must be given for tensors that have no .grad")
        found = (
            {name: weight.grad for name, weight in named.items()}
            if gradients is None
            else _by_name("gradients", gradients)
        )
        exempt = set(map(str, [no_decay] if isinstance(no_decay, str | int) else no_decay))
        if missing := [name for name in named if name not in found]:
            raise Error(f"weight {missing[0]} has no gradient; give None to skip it")
        if unknown := sorted(exempt - set(named)):
            raise Error(f"no_decay has {unknown[0]}, which is not one of the weights")
        if not isinstance(gradients, Mapping) and len(found) > len(named):
            raise Error(f"there are {len(found)} gradients for {len(named)} weights")

        stepped = {name: weight for name, weight in named.items() if found[name] is not None}
        for name, weight in stepped.items():
            self._check_tensors(name, weight, found[name])
        for name, weight in stepped.items():
            try:
                if name not in self._moments:
                    self._moments[name] = self.new_moments(weight)
                self.update(weight, found[name], self._moments[name], scale, name not in exempt)
            except Error as error:
                raise Error(f"weight {name}: {error}") from None

    def _check_tensors(self, name: str, weight: Any, gradient: Any) -> None:
        """Before any tensor moves, so that the usual mistake leaves no step half done."""
        moments = self._moments[name].tensors if name in self._moments else {}
        shape = tuple(getattr(weight, "shape", ()))
        for what, tensor in {"value": weight, "gradient": gradient, **moments}.items():
            if "float" not in str(kind := getattr(tensor, "dtype", type(tensor).__name__)):
                raise Error(f"weight {name}: its {what} must be a tensor of floats, not {kind}")
            if (other := tuple(getattr(tensor, "shape", shape))) != shape:
                raise Error(f"weight {name} has the shape {shape}, but its {what} has {other}")

    def reset(self) -> None:
        """Forgets the moments and the step counts."""
        self._moments.clear()

    def state_dict(self) -> dict[str, Any]:
        """Copies of the moments and step counts, all tensors, named as `adam.first.NAME`."""
        state = {}
        for name, moments in self._moments.items() if self._moment_names() else ():
            for part, tensor in moments.tensors.items():
                state[f"{self.kind}.{part}.{name}"] = _kernels(self.device).copy_moment(tensor)
            if moments.tensors:
                like = next(iter(moments.tensors.values()))
                count = _kernels(self.device).new_count(like, moments.steps)
                state[f"{self.kind}.steps.{name}"] = count
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Replaces the whole state with copies of `state`'s, or raises and changes nothing."""
        if not isinstance(state, Mapping):
            raise Error(f"a state must be a dict, not {type(state).__name__}")
        parts: dict[str, dict[str, Any]] = {}
        for key, tensor in state.items():
            kind, part, name = (*str(key).split(".", 2), "", "")[:3]
            if kind != self.kind or part not in (*self._moment_names(), "steps"):
                raise Error(f"{key!r} is not part of the state of this {type(self).__name__}")
            parts.setdefault(name, {})[part] = tensor
        loaded = {}
        for name, tensors in parts.items():
            if missing := {*self._moment_names(), "steps"} - set(tensors):
                raise Error(f"the state lacks {self.kind}.{min(missing)}.{name}")
            count = tensors.pop("steps")
            if getattr(count, "ndim", 0) != 0 or not hasattr(count, "__float__"):
                raise Error(f"{self.kind}.steps.{name} must be one number")
            steps = int(_checked(f"{self.kind}.steps.{name}", float(count)))
            copy = _kernels(self.device).copy_moment
            loaded[name] = Moments(steps, {part: copy(given) for part, given in tensors.items()})
        self._moments = loaded


class SGD(Optimizer):
    """As torch.optim.SGD, with no dampening."""

    kind = "sgd"

    def __init__(
        self,
        lr: float,
        momentum: float = 0.0,
        *,
        nesterov: bool = False,
        weight_decay: float = 0.0,
        max_step: float | None = None,
        max_weight: float | None = 1e6,
        device: str | None = None,
    ) -> None:
        self.momentum, self.nesterov = momentum, nesterov
        super().__init__(lr, weight_decay, max_step, max_weight, device)

    def _moment_names(self) -> tuple[str, ...]:
        return ("velocity",) if self.momentum else ()

    def _own(self) -> tuple[Any, ...]:
        return _checked("momentum", self.momentum), bool(self.nesterov)

    def _rule(self) -> Rule:
        lr, _, _, max_step, max_weight = self._common(1.0, False)
        momentum, nesterov = self._own()
        return Rule.sgd(lr, momentum, nesterov, max_step, max_weight)

    def _launch(self, tensors: tuple[Any, ...], moments: Moments, numbers: Any) -> None:
        if self.momentum and not moments.tensors:  # The momentum was 0 until now.
            moments.tensors = self.new_moments(tensors[0]).tensors
        velocity = moments.tensors["velocity"] if self.momentum else None
        _kernels(self.device).sgd(*tensors, velocity, *numbers)


class Adam(Optimizer):
    """As torch.optim.Adam, where weight decay is added to the gradient."""

    kind = "adam"
    _is_decoupled: ClassVar[bool] = False

    def __init__(
        self,
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        *,
        weight_decay: float | None = None,
        max_step: float | None = None,
        max_weight: float | None = 1e6,
        device: str | None = None,
    ) -> None:
        self.betas, self.eps = betas, eps
        if weight_decay is None:
            weight_decay = 0.01 if self._is_decoupled else 0.0
        super().__init__(lr, weight_decay, max_step, max_weight, device)

    def _moment_names(self) -> tuple[str, ...]:
        return "first", "second"

    def _betas(self) -> list[float]:
        if not isinstance(self.betas, Collection) or len(self.betas) != 2:
            raise Error(f"betas must be two numbers, not {self.betas!r}")
        return [_checked("each of betas", beta, 1) for beta in self.betas]

    def _rule(self) -> Rule:
        lr, _, _, max_step, max_weight = self._common(1.0, False)
        beta1, beta2 = self._betas()
        return Rule.adam(lr, beta1, beta2, _checked("eps", self.eps), max_step, max_weight)

    def _own(self) -> tuple[Any, ...]:
        betas = self._betas()
        speeds = (-math.log(beta) if beta else math.inf for beta in betas)
        return *(1 - beta for beta in betas), *speeds, _checked("eps", self.eps), self._is_decoupled

    def _launch(self, tensors: tuple[Any, ...], moments: Moments, numbers: Any) -> None:
        first, second = moments.tensors["first"], moments.tensors["second"]
        _kernels(self.device).adam(*tensors, first, second, *numbers, None, moments.steps + 1)


class AdamW(Adam):
    """As torch.optim.AdamW, where weight decay, 0.01 by default, shrinks the weight itself."""

    _is_decoupled = True
