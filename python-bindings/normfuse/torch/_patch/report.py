"""What `patch` did."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field

_NAMES_SHOWN = 3


@dataclass(repr=False)
class PatchReport:
    """By the names of `named_modules`: each swapped norm's formula, and why others were left."""

    changed: dict[str, str] = field(default_factory=dict)
    left: dict[str, str] = field(default_factory=dict)
    classes: dict[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        lines = [f"normfuse patched {len(self.changed)} of {len(self.classes)} norms"]
        for entries, verb in ((self.changed, "->"), (self.left, "is left:")):
            groups = defaultdict(list)
            for name, outcome in entries.items():
                groups[self.classes[name], outcome].append(name or "(the model)")
            for (kind, outcome), names in groups.items():
                lines += [f"{len(names):5} {kind} {verb} {outcome}", f"        {_abridged(names)}"]
        return "\n".join(lines)


def _abridged(names: list[str]) -> str:
    alike = defaultdict(list)
    for name in names:
        alike[re.sub(r"\b\d+\b", "*", name)].append(name)
    patterns = [pattern if len(same) > 1 else same[0] for pattern, same in alike.items()]
    return ", ".join(patterns[:_NAMES_SHOWN] + ["..."] * (len(patterns) > _NAMES_SHOWN))
