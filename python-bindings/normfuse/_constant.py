"""Weights that never change."""

from __future__ import annotations

import copy
from typing import Any

from ._core import Constant, Error, is_tensor


def constant(tensor: Any, /) -> Constant:
    """A frozen copy of `tensor`, to pass in its place. A CPU product packs it only once.

    It has no gradient, and later changes to `tensor` do not reach it.
    """
    if isinstance(tensor, Constant):
        return tensor
    if not is_tensor(tensor):
        raise Error(f"a constant must be a plain tensor, not {type(tensor).__name__}")
    if getattr(tensor, "requires_grad", False):
        raise Error("a constant has no gradient, but this tensor requires one; pass it detached")
    # PyTorch's deep copy of a view takes all the memory behind it.
    return Constant(tensor.clone() if hasattr(tensor, "clone") else copy.deepcopy(tensor))
