"""What a race leaves behind, and its JSON file."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

OWN = "normfuse"
EAGER, COMPILED, ONEDNN = "eager", "torch.compile", "oneDNN"
ONNX, OPENBLAS = "ONNX Runtime", "OpenBLAS"
COPY, PEAK = "copy", "peak"


@dataclass
class Row:
    case: str
    mode: str
    seconds: dict[str, float] = field(default_factory=dict)
    # The contenders that count towards the speed-up.
    peers: list[str] = field(default_factory=list)
    bytes: int = 0
    flops: int = 0
    # Further columns of the table.
    facts: dict[str, str] = field(default_factory=dict)
    # Why a peer has no time.
    absent: dict[str, str] = field(default_factory=dict)
    # The error of each peer whose result is wrong.
    wrong: dict[str, str] = field(default_factory=dict)
    # What normfuse got wrong. Nothing is then timed.
    failure: str = ""

    @property
    def speed_up(self) -> float | None:
        """Over the fastest peer."""
        times = [self.seconds[name] for name in self.peers if name in self.seconds]
        return min(times) / self.seconds[OWN] if times else None

    @property
    def share(self) -> float | None:
        """Of the tighter limit."""
        limits = [self.seconds[name] for name in (COPY, PEAK) if name in self.seconds]
        return max(limits) / self.seconds[OWN] if limits else None

    @property
    def is_lost(self) -> bool:
        return bool(self.failure) or (self.speed_up or 1) < 1


@dataclass
class Results:
    suite: str
    machine: str
    cache_bytes: int
    versions: dict[str, str]
    missing: dict[str, str]
    rows: list[Row] = field(default_factory=list)

    def update(self, rows: list[Row]) -> None:
        self.rows = list({(row.case, row.mode): row for row in self.rows + rows}.values())

    def save(self, path: Path) -> None:
        rows = [asdict(row) | {"speed_up": row.speed_up, "share": row.share} for row in self.rows]
        path.write_text(json.dumps(vars(self) | {"rows": rows}, indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> Results:
        fields = json.loads(path.read_text())
        for row in fields["rows"]:
            del row["speed_up"], row["share"]
        return cls(**fields | {"rows": [Row(**row) for row in fields["rows"]]})
