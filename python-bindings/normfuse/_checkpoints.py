"""One safetensors file for a whole model: its streaming norms, tensors and optimizers."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping
from typing import Any

from . import _core
from ._core import Error
from ._optimizers import Optimizer
from ._stream import FilePath, StreamNorm, as_array, encode_path

# In a file, an optimizer with no moments is still told from one that was left out.
_OPTIMIZER_MARK, _OPTIMIZER_VERSION = "optimizer_version", 1
# The moments for each weight tell the kind: 0 for plain SGD, 1 with momentum, 2 for Adam.
_MOMENTS_MARK = "optimizer_moments"


class _Parts:
    def __init__(self, parts: Mapping[str, Any]) -> None:
        if not isinstance(parts, Mapping) or not all(isinstance(name, str) for name in parts):
            raise Error("parts must be a dict from names to layers, tensors and optimizers")
        self.layers = {n: part for n, part in parts.items() if isinstance(part, StreamNorm)}
        self.optimizers = {n: part for n, part in parts.items() if isinstance(part, Optimizer)}
        self.tensors = {n: part for n, part in parts.items() if _core.is_tensor(part)}
        for name, part in parts.items():
            if name not in self.layers | self.optimizers | self.tensors:
                raise Error(
                    f"{name} must be an nf.StreamNorm, a tensor or an optimizer, "
                    f"not {type(part).__module__}.{type(part).__name__}"
                )
        # What is made beside the tensors has their library and device.
        self.like = next(iter(self.tensors.values())) if self.tensors else as_array(0.0)


def save_checkpoint(path: FilePath, parts: Mapping[str, Any]) -> None:
    """Replaces the file, in one step or not at all, with named layers, tensors and optimizers."""
    found = _Parts(parts)
    marks = {}
    for name, optimizer in found.optimizers.items():
        marks[f"{name}.{_OPTIMIZER_MARK}"] = as_array(_OPTIMIZER_VERSION)
        marks[f"{name}.{_MOMENTS_MARK}"] = as_array(len(optimizer._moment_names()))
        for key, tensor in optimizer.state_dict().items():
            if found.tensors.setdefault(f"{name}.{key}", tensor) is not tensor:
                raise Error(f"{name}.{key} is both a tensor and part of the optimizer {name}")
    _core.save_checkpoint(encode_path(path), found.layers, found.tensors, marks)


def load_checkpoint(path: FilePath, parts: Mapping[str, Any]) -> None:
    """Restores each of the parts in place, or raises and changes none. The file may hold more."""
    found = _Parts(parts)
    file = _core.Checkpoint(encode_path(path))
    loaded = {
        name: _loaded_copy(optimizer, file, name, found.like)
        for name, optimizer in found.optimizers.items()
    }
    for layer in found.layers.values():
        layer._follow_optimizer()
    file.restore(found.layers, found.tensors)
    for name, other in loaded.items():
        found.optimizers[name]._moments = other._moments if other else {}
    for name in (name for name, other in loaded.items() if not other):
        message = f"the checkpoint's {name} is another kind of optimizer, so this one starts afresh"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _loaded_copy(
    optimizer: Optimizer, file: _core.Checkpoint, name: str, like: Any
) -> Optimizer | None:
    """None if the file has the moments of another kind."""
    version = file.read(f"{name}.{_OPTIMIZER_MARK}", as_array(0.0)).tolist()
    if version != _OPTIMIZER_VERSION:
        raise Error(
            f"the checkpoint's {name} is of version {version}, "
            f"and this normfuse reads {_OPTIMIZER_VERSION}"
        )
    moments = file.read(f"{name}.{_MOMENTS_MARK}", as_array(0.0)).tolist()
    if moments != len(optimizer._moment_names()):
        return None
    start = f"{name}.{optimizer.kind}."
    keys = [key.removeprefix(f"{name}.") for key in file.names() if key.startswith(start)]
    other = copy.copy(optimizer)
    other.load_state_dict({key: file.read(f"{name}.{key}", like) for key in keys})
    return other
