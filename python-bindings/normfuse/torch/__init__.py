"""normfuse inside PyTorch models. Importing this imports PyTorch."""

from .._ops import as_operator
from ._backend import GraphReport, backend, graph_reports
from ._patch import PatchReport, patch, unpatch
from ._stream_norm import StreamNorm

__all__ = [
    "GraphReport",
    "PatchReport",
    "StreamNorm",
    "as_operator",
    "backend",
    "graph_reports",
    "patch",
    "unpatch",
]
