"""Kernels as PyTorch operators. It is imported when a call is first traced."""

from .tracing import as_operator, call_from_dynamo, trace

__all__ = ["as_operator", "call_from_dynamo", "trace"]
