from pathlib import Path

import pytest

import normfuse as nf

SOURCE = '''
def rms(x: Tensor[..., D], w: Tensor[D] | None = None, eps: float = 1e-6):
    """Scales each row."""
    return rms_norm(x, w, eps)

def add_rms(x: Tensor[N, D], residual: Tensor[N, D], w: Tensor[D]):
    h = x + residual
    y = rms_norm(h, w)
    return y, h

def with_peak(x: Tensor[N, D]):
    peak = stop_gradient(max(x, -1))
    return x * x, peak

def scale(x: Tensor[...], by: float, power: int = 1, negate: bool = False):
    y = by * x**power
    return -y if negate else y

def masked(x: Tensor[N], keep: Bool[N]):
    return where(keep, x, 0)

def narrow(x: Tensor[N]):
    return cast(x, bf16)
'''


@pytest.fixture(scope="session")
def build():
    """The folder that the package was built in. Only that build's tool shares its cache."""
    return Path(nf.__file__).parents[2]


@pytest.fixture(scope="session")
def source():
    return SOURCE


@pytest.fixture(scope="session")
def norms():
    return nf.parse(SOURCE)
