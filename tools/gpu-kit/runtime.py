"""The C ABI of libnormfuse_runtime.so, on PyTorch's tensors."""

from __future__ import annotations

import ctypes
import gzip
import itertools
import tempfile
from collections.abc import Callable, Sequence
from ctypes import (
    POINTER,
    byref,
    c_char_p,
    c_double,
    c_int32,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any

import torch

FOLDER = Path(__file__).resolve().parent
# In the order of the C ABI's element types.
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "f64": torch.float64}
_TENSOR = 1

_library = ctypes.CDLL(str(FOLDER / "libnormfuse_runtime.so"))
for _name in ("nf_last_error", "nf_device_target", "nf_plan_output", "nf_plan_schedule"):
    getattr(_library, _name).restype = c_char_p
for _name in ("nf_plan_tape_bytes", "nf_plan_workspace_bytes"):
    getattr(_library, _name).restype = c_size_t


class Error(Exception):
    """A failure that the runtime reported."""


class _Argument(ctypes.Structure):
    _fields_ = (
        *((name, c_int32) for name in ("kind", "dtype", "rank", "is_read_only")),
        ("data", c_void_p),
        ("sizes", c_int64 * 8),
        ("strides", c_int64 * 8),
        ("real", c_double),
        ("integer", c_int64),
    )


class _Call(ctypes.Structure):
    _fields_ = (
        ("arguments", POINTER(_Argument)),
        ("argument_count", c_size_t),
        ("gradients", c_uint64),
        ("outputs", POINTER(_Argument)),
        ("output_count", c_size_t),
        ("forward", c_void_p),
        ("cotangents", POINTER(_Argument)),
        ("cotangent_count", c_size_t),
        ("accumulated", c_uint64),
    )


class _Resources(ctypes.Structure):
    _fields_ = (
        ("stream", c_void_p),
        ("tape", c_void_p),
        ("tape_bytes", c_size_t),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
    )


def _check(status: int) -> None:
    if status:
        raise Error(_library.nf_last_error().decode(errors="replace"))


def _make(function: Callable[..., int], *arguments: object) -> c_void_p:
    """Handles live until the process ends."""
    handle = c_void_p()
    _check(function(*arguments, byref(handle)))
    return handle


def _list_of(tensors: Sequence[Any]) -> tuple[Any, int]:
    arguments = (_Argument * len(tensors))()
    for argument, tensor in zip(arguments, tensors, strict=True):
        argument.kind, argument.rank, argument.data = _TENSOR, tensor.ndim, tensor.data_ptr()
        argument.dtype = list(DTYPES.values()).index(tensor.dtype)
        argument.sizes[: tensor.ndim] = tensor.shape
        argument.strides[: tensor.ndim] = tensor.stride()
    return arguments, len(tensors)


class Device:
    """`cuda` or `cuda:N`; `sim:sm_80` or `sim:sm_90a` for a simulated card."""

    def __init__(self, name: str) -> None:
        self.is_card = not name.startswith("sim")
        if self.is_card:
            self.handle = _make(_library.nf_device_open, name.encode())
        else:
            major = 8 if name == "sim:sm_80" else 9
            self.handle = _make(_library.nf_device_simulate, major, 0, 4, c_uint64(1))
        self.memory = torch.device(name if self.is_card else "cpu")
        self.target: str = _library.nf_device_target(self.handle).decode()


def load(bundle: str, name: str) -> c_void_p:
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, Path(bundle).stem)
        plain.write_bytes(gzip.decompress((FOLDER / bundle).read_bytes()))
        handle = _make(_library.nf_bundle_load, bytes(plain))
    function = _make(_library.nf_bundle_function, handle, name.encode())
    _library.nf_bundle_free(handle)
    return function


class Launch:
    """One direction of one call, with its memory. Calling it runs it on the current stream.

    `allocate(sizes, strides, dtype)` makes each output. The first `gradients` arguments get one.
    With `forward`, it is a backward call.
    """

    def __init__(
        self,
        function: c_void_p,
        device: Device,
        arguments: Sequence[Any],
        allocate: Callable[[list[int], list[int], Any], Any],
        gradients: int,
        *,
        forward: Launch | None = None,
        cotangents: Sequence[Any] = (),
    ) -> None:
        self._function, self._device, self._inputs = function, device, (arguments, cotangents)
        self._call = call = _Call(*_list_of(arguments), 2**gradients - 1)
        call.cotangents, call.cotangent_count = _list_of(cotangents)
        call.forward = forward._plan if forward else None

        self.outputs: dict[str, Any] = {}
        plan, output = self._prepare(), _Argument()
        while name := _library.nf_plan_output(
            plan, c_size_t(len(self.outputs)), None, byref(output)
        ):
            dtype, rank = list(DTYPES.values())[output.dtype], output.rank
            self.outputs[name.decode()] = allocate(
                output.sizes[:rank], output.strides[:rank], dtype
            )
        call.outputs, call.output_count = _list_of(list(self.outputs.values()))
        # Outputs at odd addresses may need another program.
        self._plan: c_void_p = self._prepare()

        def scratch(size: int) -> Any:
            return torch.full((size,), 0xFF, dtype=torch.uint8, device=device.memory)

        self._tape: Any = (
            forward._tape if forward else scratch(_library.nf_plan_tape_bytes(self._plan))
        )
        self._workspace = scratch(_library.nf_plan_workspace_bytes(self._plan))

    def _prepare(self) -> c_void_p:
        return _make(_library.nf_prepare, self._function, self._device.handle, byref(self._call))

    @property
    def schedules(self) -> list[str]:
        texts = (_library.nf_plan_schedule(self._plan, c_size_t(n)) for n in itertools.count())
        return [text.decode() for text in itertools.takewhile(lambda t: t is not None, texts)]

    def __call__(self) -> None:
        device, tape, workspace = self._device, self._tape, self._workspace
        stream = torch.cuda.current_stream(device.memory).cuda_stream if device.is_card else None
        memory = _Resources(
            stream, tape.data_ptr(), len(tape), workspace.data_ptr(), len(workspace)
        )
        _check(_library.nf_run(self._function, device.handle, byref(self._call), byref(memory)))
