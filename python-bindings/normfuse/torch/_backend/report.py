"""What the backend did with each graph."""

from __future__ import annotations

import logging
import sys
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_REPORTS: deque[GraphReport] = deque(maxlen=256)
_LOG = logging.getLogger("normfuse.torch")


class FusedCall(NamedTuple):
    operations: tuple[str, ...]
    source: str


class LeftOperation(NamedTuple):
    operation: str
    reason: str
    node: str
    """Its name in Dynamo's graph."""


@dataclass
class GraphReport:
    """Views and arithmetic on sizes cost nothing, and are not listed."""

    fused: list[FusedCall] = field(default_factory=list)
    left: list[LeftOperation] = field(default_factory=list)

    def __str__(self) -> str:
        taken = sum(len(call.operations) for call in self.fused)
        calls = Counter(", ".join(call.operations) for call in self.fused)
        left = Counter(f"{each.operation}: {each.reason}" for each in self.left)
        lines = [
            f"normfuse runs {_counted(taken, 'operation')} in {_counted(len(self.fused), 'call')}"
        ]
        lines += [f"  {count:4} x {text}" for text, count in calls.most_common()]
        lines += [f"PyTorch runs {len(self.left)}"]
        lines += [f"  {count:4} x {text}" for text, count in left.most_common()]
        return "\n".join(lines)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def name_of(node: Any) -> str:
    target = node.target
    return target if isinstance(target, str) else str(getattr(target, "__name__", target))


def publish(report: GraphReport, is_verbose: bool) -> None:
    _REPORTS.append(report)
    _LOG.info("%s", report)
    if is_verbose:
        print(report, file=sys.stderr)


def graph_reports() -> list[GraphReport]:
    """Those of the last 256 graphs that the backend compiled in this process, oldest first."""
    return list(_REPORTS)
