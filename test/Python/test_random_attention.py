"""Random work before, inside and after attention, in random layouts and with random tapes."""

import __future__

import os
import random

import numpy as np
import pytest
from formulas import NUMPY, as_tuple
from gradient_check import assert_gradients
from test_attention import attention

import normfuse as nf

SEEDS = range(*map(int, os.environ.get("NORMFUSE_SEEDS", "0:12").split(":")))
AXES = {"q": "BHTE", "k": "BGSE", "v": "BGSE", "w": "EE", "g": "E", "b": "TS", "c": "S", "h": "H"}
BEFORE = [
    "{}",
    "{} @ w",
    "rms_norm({}, g)",
    "tanh({} @ w + g)",
    "{}[:, :, ::-1]",
    "concat(({0}[..., 1:], {0}[..., :1] * 2), -1)",
    "{0} - mean({0}, 2, keepdims=True)",
]
MASKS = ["None", "b", "c", "b > -0.5", "c[None, None, None] * h[:, None, None]", "tanh(b) + c"]
SCORES = ["s", "s * h[:, None, None]", "tanh(s) * 2 + b", "s + c", "s * s - s", "s / (2 + b * b)"]
WEIGHTS = ["p", "p * b", "where(b > 0, p, 0)", "p * 2 * tanh(s)", "p + 1", "p * p"]
AFTER = [
    "y",
    "y, y",
    "y * q + g",
    "y @ w",
    "layer_norm(y + q, g)",
    "transpose(y, (0, 1, 3, 2))",
    "reshape(transpose(y, (0, 2, 1, 3)), (B, T, H * E)) * 2, y",
    "sum(y * y)",
    "y[:, :, -1], sin(y)",
    "attention(y, y, q, causal=True)",
    "reshape(y, (B, H * T * E))",
]


def program(pick):
    """Its body, and whether k and v have fewer heads than q."""
    lines = [f"{name}2 = {pick(BEFORE).format(name)}" for name in "qkv"]
    is_named = pick([True, False])
    if is_named:
        lines += [f"y = attention(q2, k2, v2, mask={pick(MASKS)}, causal={pick([True, False])})"]
    else:
        lines += ["s = q2 @ transpose(k2, (0, 1, 3, 2)) * 0.2", f"p = softmax({pick(SCORES)}, -1)"]
        lines += [f"y = ({pick(WEIGHTS)}) @ v2"]
    return [*lines, f"return {pick(AFTER)}"], is_named and pick([True, False])


@pytest.mark.parametrize("seed", SEEDS)
def test_results_and_gradients(seed):
    pick, numbers = random.Random(seed).choice, np.random.default_rng(seed)
    lines, is_grouped = program(pick)
    sizes = {"B": pick([1, 2]), "H": pick([2, 4]), "T": pick([1, 3, 18]), "S": pick([1, 5, 35])}
    sizes |= {"E": pick([3, 8]), "G": pick([1, 2]) if is_grouped else sizes["H"]}
    axes = {name: own if is_grouped else own.replace("G", "H") for name, own in AXES.items()}
    parameters = ", ".join(f"{name}: Tensor[{', '.join(own)}]" for name, own in axes.items())
    source = f"def f({parameters}):\n    " + "\n    ".join(lines)
    arguments = {
        name: np.asarray(numbers.standard_normal([sizes[a] for a in own]), order=pick("CCCF"))
        for name, own in axes.items()
    }
    scope = NUMPY | sizes | {"attention": attention}
    exec(compile(source, "", "exec", __future__.annotations.compiler_flag), scope)
    function = nf.parse(source, "sim" if seed % 4 == 3 else "cpu").f
    tape = pick([{}, {}, {"recompute": "y"}, {"pin": "y"}, {"budget": 1 << 15}])
    print(source, sizes, tape)
    assert_gradients(
        function.with_tape(**tape), lambda given: as_tuple(scope["f"](**given)), arguments
    )
