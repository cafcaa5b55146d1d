"""The backend of `torch.compile`: kernels for what the language can say, PyTorch for the rest."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._guards import detect_fake_mode

from ..._core import Error
from .options import Options
from .report import GraphReport, graph_reports, publish
from .rewriting import Rewriter

__all__ = ["GraphReport", "backend", "graph_reports"]


def backend(
    module: Any,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="normfuse")` calls with each graph."""
    if mode is not None:
        raise Error(f"the backend has no mode {mode!r}; modes are Inductor's")
    chosen, report = Options.of(options), GraphReport()
    with detect_fake_mode(example_inputs) or torch._subclasses.FakeTensorMode():
        rewritten = Rewriter(module, chosen, report).run()
    publish(report, chosen.verbose)
    forward: Callable[..., Any] = rewritten.forward
    return forward


# An installed package has an entry point, whose loading must not find the name taken.
if "normfuse" not in torch.compiler.list_backends(()):
    torch._dynamo.register_backend(backend, name="normfuse")
