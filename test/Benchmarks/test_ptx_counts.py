"""The comparison with Triton runs both compilers' kernels, and checks Triton's results."""

import importlib
import shutil
from pathlib import Path

import pytest

pytest.importorskip("triton")
pytestmark = pytest.mark.skipif(not shutil.which("ptxas"), reason="there is no ptxas")


@pytest.fixture
def ptx(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    return importlib.import_module("ptx")


def test_both_compilers_move_the_bytes_of_a_norm(ptx, capsys):
    assert ptx.main(["layer:512x512"]) == 0
    rows = [line.strip("|").split("|") for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[1].strip() for row in rows] == ["normfuse", "Triton"] * 2
    assert [int(row[2]) for row in rows] == [1, 1, 2, 2]
    assert all(1 <= float(row[3]) < 3 for row in rows)


def test_a_wrong_peer_is_not_counted(ptx):
    x, w = ptx.noise(4, 8), ptx.noise(8)
    with pytest.raises(RuntimeError, match="disagree on rms"):
        ptx.Work("norms.fuse", "rms", {"x": x, "w": w}).check(x)
