"""The f64 interpreter agrees with the kernels that the other tests hold to NumPy."""

import subprocess

import numpy as np
import pytest
from formulas import FORMULAS


@pytest.mark.parametrize("formula", FORMULAS, ids=str)
def test_both_directions_in_f64(build, formula, tmp_path):
    (tmp_path / "f.fuse").write_text(formula.source)
    words = []
    for name, value in formula.arguments(np.float64).items():
        if isinstance(value, np.ndarray | np.generic):
            np.save(tmp_path / name, value)
            value = f"{name}.npy"
        words.append(f"{name}={value}")
    done = subprocess.run(
        [build / "bin/normfuse", "check", "f.fuse", "f", *words],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
