"""Tells the native call path which library a tensor is of, and how that library makes one."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from ._core import Error

_ML_DTYPES = {"bf16": "bfloat16", "f8e4m3": "float8_e4m3fn", "f8e5m2": "float8_e5m2"}


class _NumPy:
    is_torch = False
    is_numpy = True  # The types of _ML_DTYPES travel as unsigned integers.

    def __init__(self) -> None:
        self._asarray = sys.modules["numpy"].asarray

    def adopt(self, memory: object, disguised_type: str) -> Any:
        array = self._asarray(memory)
        if not disguised_type:
            return array
        try:
            import ml_dtypes
        except ImportError:
            raise Error(
                f"NumPy needs the package ml_dtypes for a result of {disguised_type}"
            ) from None
        return array.view(getattr(ml_dtypes, _ML_DTYPES[disguised_type]))

    def bfloat16_bits(self, array: Any) -> Any:
        return array.view("uint16") if array.dtype.name == "bfloat16" else None


class _DLPack:
    """Results go through the library's `from_dlpack`, or stay bare DLPack objects without one."""

    is_torch = False
    is_numpy = False

    def __init__(self, from_dlpack: Callable[[object], Any] | None) -> None:
        self._from_dlpack = from_dlpack

    def adopt(self, memory: object, disguised_type: str) -> Any:
        return self._from_dlpack(memory) if self._from_dlpack else memory

    def bfloat16_bits(self, array: Any) -> None:
        return None

    def export_in_place(self, tensor: Any) -> object:
        try:
            return tensor.__dlpack__(max_version=(1, 0), copy=False)
        except (TypeError, BufferError):
            return None


_numpy = cache(_NumPy)
_dlpack = cache(_DLPack)


def _is_subclass(kind: type, module: str, name: str) -> bool:
    """Imports nothing: a library that is not loaded has no tensors."""
    return issubclass(kind, getattr(sys.modules.get(module), name, ()))


def adapter_of(tensor: object) -> object:
    """The same object for all tensors of a library; None for what is not a plain tensor."""
    kind = type(tensor)
    if _is_subclass(kind, "torch", "Tensor"):
        from . import _torch

        return _torch.adapter_of(kind)
    if _is_subclass(kind, "numpy", "ndarray"):
        return None if _is_subclass(kind, "numpy.ma", "MaskedArray") else _numpy()
    if not hasattr(kind, "__dlpack__"):
        return None
    if get_namespace := getattr(tensor, "__array_namespace__", None):
        return _dlpack(getattr(get_namespace(), "from_dlpack", None))
    package = sys.modules.get(kind.__module__.partition(".")[0])
    return _dlpack(getattr(package, "from_dlpack", None))


def trace(kernel: object, arguments: tuple[Any, ...], tensor: object) -> Any:
    """For a call with a `tensor` of no library: its results, or else NotImplemented."""
    if _is_subclass(type(tensor), "torch", "Tensor"):
        from . import _torch

        if _torch.is_traced(tensor):
            return _torch.trace(kernel, arguments, is_needed=True)
    return NotImplemented


def version_of(tensor: Any) -> int | None:
    """Changes when the tensor is written to, if its library keeps count."""
    if _is_subclass(type(tensor), "torch", "Tensor") and not tensor.is_inference():
        return int(tensor._version)
    return None


# By storage, since all views of a tensor share its version.
_appends: WeakKeyDictionary[Any, int] = WeakKeyDictionary()


def count_append(cache: Any) -> None:
    storage = cache.untyped_storage()
    _appends[storage] = _appends.get(storage, 0) + 1


def other_writes_to(cache: Any) -> int | None:
    """Grows when a Cache is written to by anything but an append."""
    version = version_of(cache)
    return None if version is None else version - _appends.get(cache.untyped_storage(), 0)
