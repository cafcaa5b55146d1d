"""oneDNN's C API, on the memory of PyTorch's tensors. The constants are those of its headers."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Sequence
from ctypes import byref, c_int, c_int64, c_size_t, c_void_p
from typing import Any, NamedTuple

import torch
from harness import Unsupported
from machine import ONEDNN_FOLDER
from torch import Tensor

TYPES = {torch.float16: 1, torch.bfloat16: 2, torch.float32: 3}
FORWARD_TRAINING, FORWARD_INFERENCE, BACKWARD = 64, 96, 128
USE_SCALE, USE_SHIFT, RMS_NORM = 0x2, 0x4, 0x20
RELU, GELU_TANH, SWISH, ADD, MULTIPLY, SOFTMAX = 0x20, 0x2B, 0x2C, 0x1FFF0, 0x1FFF1, 0x30000
SRC, SRC_1, DST, WEIGHTS, BIAS, MEAN, VARIANCE, SCALE, SHIFT = 1, 2, 17, 33, 41, 49, 50, 51, 52
DIFF_SRC, DIFF_DST, DIFF_SCALE, DIFF_SHIFT, POST_OP = 129, 145, 255, 256, 32768
_CPU, _IN_ORDER, _ANY_FORMAT, _UNIMPLEMENTED, _QUERY_WEIGHTS = 1, 1, 1, 3, 131
_Dims = c_int64 * 12


class _Argument(ctypes.Structure):
    _fields_ = (("role", c_int), ("memory", c_void_p))


class Packed(NamedTuple):
    """Memory in a layout of oneDNN's choice."""

    layout: c_void_p
    storage: Tensor


@functools.cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(ONEDNN_FOLDER / "libdnnl.so"))
    loaded.dnnl_version.restype = ctypes.POINTER(c_int)
    loaded.dnnl_primitive_desc_query_md.restype = c_void_p
    loaded.dnnl_memory_desc_get_size.restype = c_size_t
    return loaded


def version() -> str:
    return ".".join(map(str, library().dnnl_version()[:3]))


def call(name: str, *arguments: Any) -> None:
    status = getattr(library(), f"dnnl_{name}")(*arguments)
    if status == _UNIMPLEMENTED:
        raise Unsupported("no primitive for this type or layout")
    if status:
        raise RuntimeError(f"dnnl_{name} failed with status {status}")


def _destroy(objects: list[tuple[str, c_void_p]]) -> None:
    for kind, handle in reversed(objects):
        call(f"{kind}_destroy", handle)


class Program:
    """Primitives that run in order, on memory that is allocated once."""

    def __init__(self) -> None:
        self.results: Sequence[Tensor] = ()
        self._objects: list[tuple[str, c_void_p]] = []
        self._steps: list[tuple[Any, ...]] = []
        self._tensors: list[Tensor] = []
        self._execute = library().dnnl_primitive_execute
        weakref.finalize(self, _destroy, self._objects)
        self.engine = self._create("engine", "engine_create", _CPU, c_size_t(0))
        self._stream = self._create("stream", "stream_create", self.engine, _IN_ORDER)

    def __call__(self) -> Sequence[Tensor]:
        # On OpenMP a primitive has finished when the call returns.
        for step in self._steps:
            if status := self._execute(*step):
                raise RuntimeError(f"dnnl_primitive_execute failed with status {status}")
        return self.results

    def layout(self, tensor: Tensor, is_free: bool = False) -> c_void_p:
        how, order = ("tag", _ANY_FORMAT) if is_free else ("strides", _Dims(*tensor.stride()))
        shape = tensor.dim(), _Dims(*tensor.shape), TYPES[tensor.dtype]
        return self._create("memory_desc", f"memory_desc_create_with_{how}", *shape, order)

    def fusing(self, activation: int | None, factor: Tensor | None = None) -> c_void_p:
        """The attributes of a primitive that goes on to an activation, and then to a factor."""
        after = self._create("post_ops", "post_ops_create")
        if activation is not None:
            call("post_ops_append_eltwise", after, activation, *slopes(activation))
        if factor is not None:
            call("post_ops_append_binary", after, MULTIPLY, self.layout(factor))
        attributes = self._create("primitive_attr", "primitive_attr_create")
        call("primitive_attr_set_post_ops", attributes, after)
        return attributes

    def describe(self, primitive: str, *arguments: Any, suffix: str = "") -> c_void_p:
        """A tensor among the arguments stands for its layout."""
        given = (self.layout(a) if isinstance(a, Tensor) else a for a in arguments)
        name = f"{primitive}_primitive_desc_create{suffix}"
        return self._create("primitive_desc", name, self.engine, *given)

    def append(self, description: c_void_p, operands: dict[int, Tensor | Packed]) -> None:
        primitive = self._create("primitive", "primitive_create", description)
        bound = [_Argument(role, self._memory(operand)) for role, operand in operands.items()]
        self._steps.append((primitive, self._stream, len(bound), (_Argument * len(bound))(*bound)))

    def pack(self, weight: Tensor, product: c_void_p) -> Packed:
        """Copies the weight, now, to the layout that the product chose."""
        layout = c_void_p(library().dnnl_primitive_desc_query_md(product, _QUERY_WEIGHTS, 0))
        size = library().dnnl_memory_desc_get_size(layout)
        packed = Packed(layout, torch.zeros(size, dtype=torch.uint8))
        ends = self.layout(weight), self.engine, layout, self.engine
        reorder = self._create("primitive_desc", "reorder_primitive_desc_create", *ends, None)
        self.append(reorder, {SRC: weight, DST: packed})
        call("primitive_execute", *self._steps.pop())
        return packed

    def _memory(self, operand: Tensor | Packed) -> c_void_p:
        layout, tensor = operand if isinstance(operand, Packed) else (self.layout(operand), operand)
        self._tensors.append(tensor)
        address = c_void_p(tensor.data_ptr())
        return self._create("memory", "memory_create", layout, self.engine, address)

    def _create(self, kind: str, function: str, *arguments: Any) -> c_void_p:
        handle = c_void_p()
        call(function, byref(handle), *arguments)
        self._objects.append((kind, handle))
        return handle


def slopes(activation: int) -> tuple[ctypes.c_float, ctypes.c_float]:
    """Its alpha and beta."""
    return ctypes.c_float(activation == SWISH), ctypes.c_float(0)
