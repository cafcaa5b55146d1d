"""Results as Markdown and as a plot."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import sweep
from results import COPY, OWN, PEAK, Results, Row


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    scale, unit = (
        (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 9.995e-4 else (1e6, "µs")
    )
    return f"{seconds * scale:.3g} {unit}"


def table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    """Leaves out the empty columns."""
    columns = [column for column in zip(header, *lines, strict=True) if any(column[1:])]
    first, *rest = (f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))
    return "\n".join([first, "|" + "---|" * len(columns), *rest])


def times(rows: list[Row]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row.seconds))
    names.sort(key=lambda name: name in (COPY, PEAK))
    facts = list(dict.fromkeys(name for row in rows for name in row.facts))

    def line(row: Row) -> list[str]:
        return [
            f"`{row.case}`",
            row.mode,
            *(duration(row.seconds.get(name)) for name in names),
            f"{row.flops / row.seconds[OWN] / 1e9:.0f}" if row.flops else "",
            f"{row.speed_up:.2f}" if row.speed_up else "",
            f"{row.share:.0%}" if row.share else "",
            *(row.facts.get(name, "") for name in facts),
        ]

    header = ["Workload", "Mode", *names, "GFLOP/s", "Speed-up", "Of the limit", *facts]
    return table(header, map(line, rows))


def summary(rows: list[Row]) -> list[str]:
    lines = []
    for mode in dict.fromkeys(row.mode for row in rows):
        if ratios := [row.speed_up for row in rows if row.mode == mode and row.speed_up]:
            lost, mean = sum(ratio < 1 for ratio in ratios), statistics.geometric_mean(ratios)
            lines.append([mode, str(len(ratios)), str(lost), f"{mean:.2f}", f"{min(ratios):.2f}"])
    header = ["Mode", "Cases", "Lost", "Geometric mean of the speed-ups", "Worst"]
    return [table(header, lines)] if lines else []


def cliffs(results: Results) -> list[str]:
    steep, pairs = sweep.steep(results), len(sweep.growths(results))
    parts = [
        f"Out of cache, ten times the rows cost more than {sweep.MOST_GROWTH} times the time in "
        f"{len(steep)} of {pairs} pairs."
    ]
    if steep:
        lines = (
            [f"`{a.case}`", a.mode, duration(a.seconds[OWN]), duration(b.seconds[OWN]), f"{by:.1f}"]
            for by, a, b in steep
        )
        parts.append(table(["Workload", "Mode", "Time", "Ten times the rows", "Growth"], lines))
    return parts


def markdown(results: Results) -> str:
    timed = [row for row in results.rows if row.seconds]
    versions = dict.fromkeys(results.versions.values())
    parts = [f"## {results.suite}", ", ".join([results.machine, *versions]) + "."]
    if timed and results.suite != "sweep":
        parts.append(times(timed))
    parts += summary(timed)
    if lost := sorted((row for row in timed if row.is_lost), key=lambda row: row.speed_up or 0):
        parts += ["Behind a peer, the worst first:", times(lost)]
    if timed and results.suite == "sweep":
        parts += cliffs(results)
    absent = Counter(item for row in results.rows for item in row.absent.items())
    notes = [f"FAILED: `{r.case}` {r.mode}: {r.failure}." for r in results.rows if r.failure]
    for row in results.rows:
        notes += [f"`{row.case}` {row.mode}: {n} has {error}." for n, error in row.wrong.items()]
    notes += [f"{peer} is missing: {reason}." for peer, reason in results.missing.items()]
    notes += [
        f"{peer} is left out of {n} of the races: {reason}." for (peer, reason), n in absent.items()
    ]
    if notes:
        parts.append("\n".join(f"- {note}" for note in notes))
    return "\n\n".join(parts) + "\n"


def plot(results: Results, path: Path) -> None:
    """Raises ImportError without Matplotlib."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter

    rows, is_sweep = [row for row in results.rows if row.seconds], results.suite == "sweep"
    figure = Figure((10, 6 if is_sweep else 1.6 + 0.2 * len(rows)), layout="constrained")
    axes = figure.subplots()
    if is_sweep:
        for mode in dict.fromkeys(row.mode for row in rows):
            shown = [row for row in rows if row.mode == mode and row.speed_up]
            widths = [sweep.parse(row.case).sizes[1] for row in shown]
            axes.scatter([row.speed_up or 0 for row in shown], widths, s=9, label=mode)
        axes.set_yscale("log", base=2)
        axes.set_ylabel("Width")
    else:
        for name in dict.fromkeys(n for row in rows for n in row.seconds if n != OWN):
            places = [index for index, row in enumerate(rows) if name in row.seconds]
            ratios = [rows[index].seconds[name] / rows[index].seconds[OWN] for index in places]
            axes.scatter(ratios, places, label=name, marker="|" if name in (COPY, PEAK) else "o")
        labels = [f"{row.case} {row.mode} ({duration(row.seconds[OWN])})" for row in rows]
        axes.set_yticks(range(len(rows)), labels, fontsize=8)
        axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.axvline(1, color="black", linewidth=1, label=OWN)
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel("Time, as a multiple of normfuse's")
    axes.set_title(f"{results.suite}: {results.machine}", fontsize=10)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=8, fontsize=8, frameon=False)
    figure.savefig(path, dpi=110)
