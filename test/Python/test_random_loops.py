"""Random loops: states that feed one another, in any order, with work of any shape around them."""

import random

import pytest
from loop_model import assert_means_what_python_means

HEADER = """
def f(x: Tensor[T, 3, D], g: Tensor[T], w: Tensor[D], a: State[3, D], b: State[3, D], c: State[D],
      r: State[3, 1], n: State[()]):
    ys = []
"""
# By shape: the states that have it, and what a step can compute of that shape from its inputs.
FULL, COLUMN, ROW, NUMBER = "abcrn", "cn", "rn", "n"
INPUTS = {
    FULL: ["rows", "rows * w", "rows[::-1]"],
    COLUMN: ["w", "rows[1]", "mean(rows, 0)"],
    ROW: ["rows[:, :1]", "mean(rows, 1)[:, None]"],
    NUMBER: ["gate", "mean(rows)"],
}
SHAPES = {"a": FULL, "b": FULL, "c": COLUMN, "r": ROW, "n": NUMBER}
OPERATIONS = ["({} + {}) / 2", "tanh({} - {})", "{} * {}", "maximum({}, 0.5 * {})"]


def expression(rng, shape, depth):
    if depth == 0:
        return rng.choice([*shape, *shape, *INPUTS[shape], "gate"])
    parts = (expression(rng, shape, rng.randrange(depth)) for _ in range(2))
    return rng.choice(OPERATIONS).format(*parts)


def program(rng):
    output = f"rows * {expression(rng, FULL, 2)}"
    output = rng.choice(["{}", "{}", "sum({}, 0)", "mean({}, 1)", "softmax({}, 1)"]).format(output)
    steps = [f"ys += [{output}]"]
    for state in rng.choices("abcrn", k=rng.randint(1, 4)):
        steps.append(f"{state}[...] = 0.5 * {state} + 0.5 * {expression(rng, SHAPES[state], 2)}")
    rng.shuffle(steps)
    along = rng.choice(["x", "x[::-1]", "tanh(x + w)", "x * c"])
    result = rng.choice(["{}", "{}", "sum({}, 0)", "{} * n", "{}[::-1] * {}"]).replace(
        "{}", "stack(ys)"
    )
    lines = [f"for rows, gate in zip({along}, g):", *(f"    {step}" for step in steps)]
    return HEADER + "".join(f"    {line}\n" for line in (*lines, f"return {result}"))


@pytest.mark.parametrize(("device", "seed"), [("cpu" if i % 3 else "sim", i) for i in range(30)])
def test_a_random_loop_means_what_python_means(device, seed):
    rng = random.Random(seed)
    steps, width = rng.choice([1, 2, 9, 17]), rng.choice([1, 5, 32, 75])
    assert_means_what_python_means(program(rng), device, T=steps, D=width)
