"""`patch`: finds a model's norms, proves a kernel for each, and swaps it in."""

from .patching import patch, unpatch
from .report import PatchReport

__all__ = ["PatchReport", "patch", "unpatch"]
