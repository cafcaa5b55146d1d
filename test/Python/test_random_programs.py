"""Random programs against NumPy.

To search further than CI does, set NORMFUSE_SEEDS to a range such as `1000:5000`.
"""

import itertools
import os

import pytest
from gradient_check import assert_gradients
from random_programs import Program

import normfuse as nf

SEEDS = range(*map(int, os.environ.get("NORMFUSE_SEEDS", "0:40").split(":")))


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program(seed, device):
    assert_agrees(Program(seed), device)


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_a_random_program_with_products(seed, device):
    drawn = (Program(seed + 10**6 * n, 1000, with_products=True) for n in itertools.count())
    assert_agrees(next(p for p in drawn if "@" in p.source and p.most_values() < 50_000), device)


def assert_agrees(program, device):
    print(program.source, {name: (a.shape, a.strides) for name, a in program.arguments.items()})
    function = nf.parse(program.source, device=device).f
    assert_gradients(function, program.in_numpy, program.arguments)
