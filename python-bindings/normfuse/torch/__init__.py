"""normfuse inside PyTorch models. Importing this imports PyTorch."""

from ._stream_norm import StreamNorm

__all__ = ["StreamNorm"]
