"""What `torch.compile(..., options={...})` may set."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from ..._core import Error


@dataclass(frozen=True)
class Options:
    products: bool | None = None
    """Whether to take matrix products and attention. By default, only on the CPU."""
    dropout: bool = False
    """Whether to take dropout, whose masks are then not PyTorch's."""
    simulate: bool = False
    """Whether kernels on CPU tensors run their PTX in the simulator."""
    verbose: bool = False
    """Whether to print each graph's report."""

    @staticmethod
    def of(given: Mapping[str, Any] | None) -> Options:
        known = [field.name for field in fields(Options)]
        for name, value in (given or {}).items():
            if name not in known:
                raise Error(f"the backend has no option {name!r}; it has {', '.join(known)}")
            if type(value) is not bool:
                raise Error(f"the option {name} must be True or False, not {value!r}")
        return Options(**given or {})

    def takes_products(self, device: Any) -> bool:
        return device.type == "cpu" if self.products is None else self.products
