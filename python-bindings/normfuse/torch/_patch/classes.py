"""Gives a module another `forward` by making it an instance of a subclass with the same name.

Unlike a `forward` on the instance, that makes no reference cycle and is right in any copy.
"""

from __future__ import annotations

import sys
from functools import cache, update_wrapper
from typing import Any

import torch

from .flow import PAIR_METHOD, Site, rewrite
from .kernels import NO_ACTIVATION
from .runners import RUNNERS, call_pair, run_in_sequence
from .samples import Kind

# The kind of a norm, or the places where a parent calls a norm and its activation.
Role = Kind | frozenset[Site]


def original_class(module: Any) -> Any:
    own = _own_class(module)
    return vars(own).get("_normfuse_base", own)


def is_patched(module: Any) -> bool:
    return original_class(module) is not _own_class(module)


def assign(module: Any, role: Role | None) -> None:
    """With None, the module gets its original class back."""
    base, present = original_class(module), type(module)
    wanted = base if role is None else _subclass(base, role)
    if _own_class(module) is wanted:
        return
    if _own_class(module) is not present:
        wanted = type(present.__name__, (*present.__bases__[:-1], wanted), dict(vars(present)))
    module.__class__ = wanted


def _own_class(module: Any) -> Any:
    """fully_shard and parametrize make subclasses too, and count on theirs being the outermost."""
    kind = type(module)
    fsdp = sys.modules.get("torch.distributed.fsdp")
    is_sharded = fsdp is not None and getattr(fsdp, "FSDPModule", None) is kind.__bases__[0]
    is_parametrized = torch.nn.utils.parametrize.is_parametrized(module)
    return kind.__bases__[-1] if is_sharded or is_parametrized else kind


@cache
def _subclass(base: Any, role: Role) -> Any:
    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        return _blank, (base, role), self.__getstate__()

    members = {name: getattr(base, name) for name in ("__module__", "__qualname__", "__doc__")}
    members |= {"_normfuse_base": base, "__reduce_ex__": reduce}
    if isinstance(role, str):
        members |= _norm_members(base, role)
    elif base.forward is torch.nn.Sequential.forward:
        members |= {"forward": run_in_sequence}
    else:
        members |= {"forward": rewrite(base.forward, role), PAIR_METHOD: staticmethod(call_pair)}
    return type(base)(base.__name__, (base,), members)


def _norm_members(base: Any, kind: Kind) -> dict[str, Any]:
    run, original, code = RUNNERS[kind], base.forward, base.forward.__code__
    keyword = code.co_varnames[1] if code.co_argcount > 1 else None

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self._normfuse is None:
            y = None
        elif len(args) == 1 and not kwargs:
            y = run(self, args[0], NO_ACTIVATION)
        elif not args and len(kwargs) == 1 and keyword in kwargs:
            y = run(self, kwargs[keyword], NO_ACTIVATION)
        else:
            y = None
        return original(self, *args, **kwargs) if y is None else y

    def initialize(self: Any, *args: Any, **kwargs: Any) -> None:
        """`type(norm)(...)` makes a norm that nothing has been proven of, so it is the original."""
        self.__class__ = base
        base.__init__(self, *args, **kwargs)

    update_wrapper(forward, original, assigned=("__doc__", "__annotations__"), updated=())
    update_wrapper(initialize, base.__init__, assigned=(), updated=())
    return {"forward": forward, "_normfuse_run": run, "__init__": initialize}


def _blank(base: Any, role: Role) -> Any:
    """Pickles name this function."""
    return object.__new__(_subclass(base, role))
