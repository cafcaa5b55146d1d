"""Sources, and the kernels of their functions."""

from __future__ import annotations

import hashlib
import inspect
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any
from weakref import WeakValueDictionary

from . import _core
from ._core import Error, Explanation

_MAX_SOURCE_BYTES = 1 << 20


class NoSuchFunction(Error, AttributeError):
    """Also an AttributeError, so that hasattr works on a module."""


@dataclass(frozen=True)
class Source:
    """All that is needed to make a module again, as after pickling."""

    text: bytes
    filename: str
    first_line: int = 1
    device: str | None = None
    schedule: Mapping[str, int] = field(default_factory=dict)
    precision: str = "f32"
    tape: tuple[tuple[str, ...], tuple[str, ...], int | None] | None = None
    is_guarded: bool = False

    @cached_property
    def digest(self) -> str:
        """The same, in any process, for sources whose kernels do the same."""
        options = self.device, sorted(self.schedule.items()), self.precision, self.tape
        return hashlib.sha256(repr((self.text, options, self.is_guarded)).encode()).hexdigest()[:24]


class Kernel(_core.Kernel):
    """A function of a source. Calling it compiles what the arguments need, and runs it."""

    def __init__(self, module: _core.Module, name: str, docstring: str, source: Source) -> None:
        super().__init__(module, name, source.device)
        self.__name__ = self.__qualname__ = name
        self.__doc__ = docstring or None
        self._source, self._compiled = source, module
        self._key = f"{name}@{source.digest}"
        self._kinds = tuple(_core.parameter_kinds(self))
        self._names = tuple(name for name, _, _ in self._parameters(...))
        _KERNELS[id(self)] = self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # Only torch.compile and subclasses come here: see keep_native_call below.
        if "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            from ._ops import call_from_dynamo

            return call_from_dynamo(self, args, kwargs)
        return super().__call__(*args, **kwargs)

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """What the call and its backward pass would do. Nothing runs.

        The gradients are those of the tensors that require one, or else of all float tensors.
        """
        arguments = self._bind(args, kwargs)
        return self._explain(arguments, self._gradients(arguments))

    def tune(
        self,
        /,
        *args: Any,
        seconds: float = 30,
        backward: bool = True,
        progress: bool = True,
        **kwargs: Any,
    ) -> list[_core.TunedPass]:
        """Searches for the call's fastest schedules, which the disk cache keeps for calls like it.

        No argument changes. The gradients are those of `explain`. Progress goes to standard error.
        """
        if not isinstance(seconds, int | float):
            raise Error(f"seconds must be a number, not {seconds!r}")

        def show(step: str, spent: float) -> None:
            if progress:
                print(f"[{spent:5.1f} of {seconds:.0f} s] {step}", file=sys.stderr)

        arguments = self._bind(args, kwargs)
        wanted = self._gradients(arguments) if backward else 0
        names = [name for position, name in enumerate(self._names) if wanted >> position & 1]
        return _core.tune(self._compiled, self, arguments, seconds, names, show)

    def forget_tuning(self) -> int:
        """Removes the function's tuned schedules from the disk cache, and says how many."""
        return _core.forget_tuning(self._compiled, self.__name__)

    def _gradients(self, arguments: tuple[Any, ...]) -> int:
        possible = self._differentiable(arguments)
        flags = (getattr(argument, "requires_grad", False) for argument in arguments)
        required = sum(1 << position for position, flag in enumerate(flags) if flag is True)
        return required & possible or possible

    def with_tape(
        self,
        *,
        pin: str | Iterable[str] = (),
        recompute: str | Iterable[str] = (),
        budget: int | None = None,
    ) -> Kernel:
        """The same function with another tape, compiled anew.

        The variables in `pin` are kept, for `Pullback.pinned` to read, and those in `recompute`
        are not. Products are redone, the cheapest first, until the tape has at most `budget` bytes.
        """
        if budget is not None and not (type(budget) is int and 0 <= budget < 2**63):
            raise Error(f"budget must be a number of bytes, not {budget!r}")
        tape = _names("pin", pin), _names("recompute", recompute), budget
        kernel: Kernel = getattr(Module(replace(self._source, tape=tape)), self.__name__)
        return kernel

    def guarded(self) -> Kernel:
        """The same function, compiled anew, which on a card checks the first call of each program.

        After a wrong result or a refused launch the card is switched off, with one warning, and
        the host does the work.
        """
        kernel: Kernel = getattr(Module(replace(self._source, is_guarded=True)), self.__name__)
        return kernel

    @property
    def __signature__(self) -> inspect.Signature:
        parameters, has_default = [], False
        kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
        for name, annotation, default in self._parameters(inspect.Parameter.empty):
            if default is not inspect.Parameter.empty:
                has_default = True
            elif has_default:
                kind = inspect.Parameter.KEYWORD_ONLY
            parameters.append(inspect.Parameter(name, kind, default=default, annotation=annotation))
        return inspect.Signature(parameters)

    def __repr__(self) -> str:
        parameters = (
            f"{name}: {annotation}" + ("" if default is ... else f" = {default}")
            for name, annotation, default in self._parameters(...)
        )
        return f"<normfuse kernel {self.__name__}({', '.join(parameters)})>"

    def __deepcopy__(self, memo: object) -> Kernel:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (Module(self._source), self.__name__)


_core.keep_native_call(Kernel)
_KERNELS: WeakValueDictionary[int, Kernel] = WeakValueDictionary()


@cache
def find_kernel(key: str) -> Kernel:
    """The kernel that a traced graph names. It is kept from then on, as the graph may be."""
    for reference in _KERNELS.valuerefs():
        if (kernel := reference()) is not None and kernel._key == key:
            return kernel
    raise Error(
        f"a graph calls the kernel {key}, which this process lacks; load its source first, "
        "with the options that it was traced with"
    )


class Module:
    """The functions of one source, as attributes. Iterating gives their names."""

    def __init__(self, source: Source) -> None:
        if source.device is not None:
            device = str(source.device)  # It may be a torch.device.
            _core.require_device_name(device)
            source = replace(source, device=device)
        if source.precision not in ("f32", "tf32"):
            raise Error(f'precision must be "f32" or "tf32", not {source.precision!r}')
        compiled = _core.Module.parse(source.text, os.fsencode(source.filename), source.first_line)
        if source.schedule:
            compiled = compiled.tuned(dict(source.schedule))
        if source.precision == "tf32":
            compiled = compiled.with_tf32()
        if source.tape:
            compiled = compiled.with_tape(*source.tape)
        if source.is_guarded:
            compiled = compiled.guarded()
        self.__source, self.__compiled = source, compiled
        for name, docstring in compiled.docstrings().items():
            vars(self)[name] = Kernel(compiled, name, docstring, source)

    def __getattr__(self, name: str) -> Kernel:
        if not name.startswith("_"):
            try:
                self.__compiled.require(name)
            except Error as error:
                raise NoSuchFunction(str(error)) from None
        raise NoSuchFunction(f"there is no function {name!r}")

    def __iter__(self) -> Iterator[str]:
        return iter(self.__compiled.docstrings())

    def __repr__(self) -> str:
        return f"<normfuse module {self.__source.filename}: {', '.join(self)}>"

    def __deepcopy__(self, memo: object) -> Module:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Module, (self.__source,)


def _names(argument: str, names: str | Iterable[str]) -> tuple[str, ...]:
    found = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    if not all(isinstance(name, str) and name.isidentifier() for name in found):
        raise Error(f"{argument} must be the names of variables, not {names!r}")
    return found


def _checked(schedule: Mapping[str, int] | None) -> dict[str, int]:
    if schedule is not None and not (
        isinstance(schedule, Mapping)
        and all(type(k) is str and type(v) is int and abs(v) < 2**63 for k, v in schedule.items())
    ):
        raise Error(f"schedule must map names to 64-bit ints, not {schedule!r}")
    return dict(schedule or {})


def parse(
    text: str,
    device: str | None = None,
    *,
    filename: str = "<string>",
    schedule: Mapping[str, int] | None = None,
    precision: str = "f32",
) -> Module:
    """Parses and checks a source.

    `device` is "cpu", "cuda", "cuda:N" or "sim"; left out, each call follows its tensors.
    `schedule` overrides choices of the schedule, by the names in the target's manual page.
    With `precision="tf32"`, a GPU's f32 products round their operands to 11 bits, for tensor cores.
    """
    if not isinstance(text, str):
        raise Error(f"text must be a str, not {type(text).__name__}")
    encoded = text.encode(errors="surrogatepass")
    return Module(Source(encoded, filename, 1, device, _checked(schedule), precision))


def load(
    path: str | os.PathLike[str],
    device: str | None = None,
    *,
    schedule: Mapping[str, int] | None = None,
    precision: str = "f32",
) -> Module:
    """As `parse`, for a file."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise Error(f"path must be a str or a path, not {type(path).__name__}")
    name = os.fsdecode(path)
    try:
        with open(name, "rb") as file:
            text = file.read(_MAX_SOURCE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {name}: {getattr(error, 'strerror', error)}") from None
    if len(text) > _MAX_SOURCE_BYTES:
        raise Error(f"cannot read {name}: it has more than {_MAX_SOURCE_BYTES} bytes")
    return Module(Source(text, name, 1, device, _checked(schedule), precision))
