"""The example of the streaming norm, as a user runs it."""

import re
import runpy
from pathlib import Path

EXAMPLE = str(Path(__file__).parents[2] / "examples/drift.py")


def test_the_layer_brings_the_error_near_the_noise(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [EXAMPLE, "--samples=3000"])
    runpy.run_path(EXAMPLE, run_name="__main__")
    without, with_layer = map(float, re.findall(r"layer: +(\S+)", capsys.readouterr().out))
    assert 0.09 < with_layer < 0.2 and without > 3 * with_layer
