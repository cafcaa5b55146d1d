"""Gradients without a framework."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ._core import Error, Record
from ._libraries import other_writes_to, version_of
from ._module import Kernel


class Pullback:
    """The backward pass of one call. It may be called any number of times."""

    def __init__(
        self,
        kernel: Kernel,
        record: Record,
        saved: tuple[Any, ...],
        gradients: int,
        caches: Sequence[Any] = (),
    ) -> None:
        self._kernel, self._record, self._saved, self._gradients = kernel, record, saved, gradients
        self._results = record.result_names
        # Later steps append to a Cache, and the record itself watches its rows.
        fixed = [t for t in saved if not any(t is cache for cache in caches)] if caches else saved
        self._versions = [(t, version) for t in fixed if (version := version_of(t)) is not None]
        self._caches = [(c, writes) for c in caches if (writes := other_writes_to(c)) is not None]

    def __call__(self, *cotangents: Any, into: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Takes the gradient of each result, or None, and gives those of the parameters by name.

        A gradient that `into` names is added to that buffer, which is then its entry.
        It must name each Cache.
        """
        names = self._kernel._names
        into = {} if into is None else into
        if not isinstance(into, (dict, Mapping)):
            raise Error(f"into must map parameters' names to buffers, not be {type(into).__name__}")
        for name in into:
            if name not in names or not self._gradients >> names.index(name) & 1:
                raise Error(f"into names {name!r}, whose gradient this call does not compute")
            if into[name] is None:
                raise Error(f"the buffer for the gradient of {name} must be a tensor, not None")
        for tensor, version in self._versions:
            if tensor._version != version:
                raise Error(f"an argument of {self._kernel.__name__} was changed after the call")
        if any((other_writes_to(cache) or 0) > writes for cache, writes in self._caches):
            raise Error(f"a Cache of {self._kernel.__name__} was changed after the call")

        buffers = tuple(into.get(name) for name in names) if into else ()
        found = self._record.backward(self._saved, self._pad(cotangents), buffers)
        return {name: value for name, value in zip(names, found, strict=True) if value is not None}

    def pinned(self, name: str) -> Any:
        """A copy of a variable that `Kernel.with_tape` pinned, by its label in `explain`."""
        if not isinstance(name, str):
            raise Error(f"name must be a str, not {type(name).__name__}")
        return self._record.pinned(self._saved, name)

    def _pad(self, cotangents: tuple[Any, ...]) -> tuple[Any, ...]:
        """Results at the end that have no gradient need no cotangent."""
        if len(cotangents) == 1 and isinstance(cotangents[0], tuple):
            cotangents = cotangents[0]
        results = self._results
        if len(cotangents) == len(results):
            return cotangents
        missing = range(len(cotangents), len(results))
        if len(cotangents) > len(results) or not set(missing) <= set(self._record.constant_results):
            raise Error(
                f"the pullback of {self._kernel.__name__} takes a cotangent or None for each "
                f"result ({', '.join(results)}), but was given {len(cotangents)}"
            )
        return cotangents + (None,) * len(missing)


def vjp(
    kernel: Kernel, /, *args: Any, wrt: str | Iterable[str] | None = None, **kwargs: Any
) -> tuple[Any, Pullback]:
    """Calls `kernel`, and gives its results and their pullback.

    `wrt` names the parameters that get gradients; by default, all float tensors. The pullback
    reads the arguments in place, so leave them unchanged. Nothing here joins PyTorch's autograd.
    """
    if not isinstance(kernel, Kernel):
        raise Error(f"kernel must be a normfuse kernel, not {type(kernel).__name__}")
    arguments = kernel._bind(args, kwargs)
    if wrt is None:
        gradients = kernel._differentiable(arguments)
    else:
        gradients = 0
        for name in wrt if isinstance(wrt, Iterable) and not isinstance(wrt, str) else [wrt]:
            if name not in kernel._names:
                raise Error(f"wrt names {name!r}, which is no parameter of {kernel.__name__}")
            gradients |= 1 << kernel._names.index(name)
    results, saved, record = kernel._forward(arguments, gradients)
    caches = record.caches
    for position in caches:
        gradients |= 1 << position
    return results, Pullback(kernel, record, saved, gradients, [arguments[i] for i in caches])
