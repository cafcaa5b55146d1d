"""normfuse inside PyTorch models. Importing this imports PyTorch."""

from .._ops import as_operator
from ._patch import patch, unpatch
from ._patch_report import PatchReport
from ._stream_norm import StreamNorm

__all__ = ["PatchReport", "StreamNorm", "patch", "unpatch", "as_operator"]
