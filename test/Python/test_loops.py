"""Loops along a tensor, held to the same text run by Python on PyTorch's float64."""

import numpy as np
import pytest
from loop_model import arguments_for, assert_means_what_python_means, parameters_of

import normfuse as nf

SOURCES = {
    "average": """
def f(x: Tensor[T, D], w: Tensor[D], h: State[D]):
    ys = []
    for row in x:
        h += 0.25 * (row - h)
        ys += [(row - h) * w]
    return stack(ys)
""",
    "old_value_and_delay": """
def f(x: Tensor[T, D], h: State[D], last: State[D]):
    ys = []
    for row in x:
        ys += [row * h + last]
        h[...] = tanh(h + last)
        last[...] = row
    return stack(ys, 1)
""",
    "coupled": """
def f(x: Tensor[T, D], k: Tensor[D], place: State[D], speed: State[D]):
    ys = []
    for push in x:
        speed[...] = 0.5 * speed - 0.1 * k * place + push
        place += 0.1 * speed
        ys += [place * push + speed * k]
    return stack(ys)
""",
    "swapped": """
def f(x: Tensor[T, D], a: State[D], b: State[D]):
    for row in x:
        old = a * 1
        a[...] = b + row
        b[...] = old
    return x * a
""",
    "shared_count": """
def f(x: Tensor[T, D], h: State[D], n: State[1]):
    ys = []
    for row in x:
        n[...] = abs(n) + 1
        h += (row - h) / n
        ys += [row * h]
    return stack(ys)
""",
    "reduced_input": """
def f(x: Tensor[T, D], w: Tensor[D], power: State[()]):
    ys = []
    for row in x:
        power[...] = 0.9 * abs(power) + 0.1 * mean(row * row)
        ys += [row * rsqrt(power + 1) * w]
    return stack(ys)
""",
    "reduced_output": """
def f(x: Tensor[T, D], h: State[D]):
    ys = []
    for row in x:
        h[...] = maximum(0.5 * h, row)
        ys += [sum(h * row)]
    return stack(ys)
""",
    "product": """
def f(x: Tensor[T, D], w: Tensor[D, 5], h: State[5]):
    ys = []
    for row in x:
        z = row @ w
        h[...] = 0.5 * h + z
        ys += [(z * h) @ w.T]
    return stack(ys)
""",
    "zipped_views": """
def f(x: Tensor[T, D], g: Tensor[T], h: State[D]):
    ys, zs = [], []
    for row, gate in zip(x[::-1], g):
        h[...] = where(gate > 0, h + row, 0.5 * h)
        ys += [concat((h * gate, row[::-1]))]
        zs += [gate * h[0]]
    return stack(ys)[::-1] * stack(zs)[:, None]
""",
    "inner_axis": """
def f(x: Tensor[3, T, D], h: State[3, D], w: Tensor[D]):
    ys = []
    for rows in transpose(x, (1, 0, 2)):
        h[...] = 0.7 * h + rows * w
        ys += [rows * h * w]
    return stack(ys, 1)
""",
    "state_of_fewer_axes": """
def f(x: Tensor[T, 3, D], h: State[D], peak: State[3, 1]):
    ys = []
    for rows in x:
        h[...] = 0.5 * h + rows[1]
        peak[...] = maximum(peak, rows[:, :1])
        ys += [rows * h - peak]
    return stack(ys)
""",
    "reshaped_state": """
def f(x: Tensor[T, 2, D], h: State[2 * D]):
    ys = []
    for rows in x:
        h[...] = reshape(0.5 * reshape(h, (2, D)) + rows, (2 * D,))
        ys += [h[:D] * rows[0] - h[D:]]
    return stack(ys)
""",
    "two_loops": """
def f(x: Tensor[T, D], h: State[D]):
    for row in x:
        h[...] = 0.5 * h + row
    ys = []
    for row in x:
        for i in range(2):
            h[...] = 0.25 * h - row * i
        ys += [h * row]
    return stack(ys)
""",
    "no_state": """
def f(x: Tensor[T, D], w: Tensor[D]):
    ys = []
    for row in x:
        ys += [softmax(row * w, -1)]
    return stack(ys)
""",
    "scalars": """
def f(x: Tensor[T], total: State[()]):
    ys = []
    for value in x:
        total += value
        ys += [total * value]
    return stack(ys)
""",
}


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize(
    ("device", "steps", "width"), [("cpu", 21, 83), ("cpu", 1, 16), ("sim", 11, 70), ("sim", 1, 3)]
)
def test_a_loop_means_what_python_means(name, device, steps, width):
    assert_means_what_python_means(SOURCES[name], device, T=steps, D=width)


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize("name", ["average", "old_value_and_delay", "coupled", "shared_count"])
def test_a_recurrence_is_one_launch_each_way_and_keeps_only_its_start(name, device):
    _, parameters = parameters_of(SOURCES[name], {"T": 500, "D": 256})
    plan = nf.parse(SOURCES[name], device).f.explain(*arguments_for(parameters).values())
    assert (plan.forward_kernels, plan.backward_kernels, plan.workspace_bytes) == (1, 1, 0)
    assert plan.tape_bytes <= 2 * 256 * 4


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize(("steps", "width"), [(0, 5), (4, 0), (9, 1100), (130, 1100)])
def test_a_shared_count_moves_once_at_any_size(device, steps, width):
    x = np.random.default_rng(0).uniform(-1, 1, (steps, width)).astype(np.float32)
    h, n = np.zeros(width, np.float32), np.zeros(1, np.float32)
    assert nf.parse(SOURCES["shared_count"], device).f(x, h, n).shape == x.shape
    assert n[0] == steps
    np.testing.assert_allclose(h, x.sum(0) / max(steps, 1), atol=1e-5)


def test_a_new_length_compiles_next_to_nothing():
    f = nf.parse(SOURCES["average"]).f
    w, h = np.ones((2, 40), np.float32)
    before = nf.stats().compilations
    for steps in range(40):
        f(np.ones((steps, 40), np.float32), w, h)
    assert nf.stats().compilations - before <= 4


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_a_narrow_state_is_rounded_at_every_step(device):
    source = "def f(x: Tensor[T, D], h: State[D]):\n    for row in x:\n        h += row\n"
    x, h = np.ones((8, 3), np.float16), np.full(3, 2048, np.float16)
    nf.parse(source, device).f(x, h)
    assert (h == 2048).all()


def test_a_sum_over_many_steps_loses_nothing_and_keeps_infinity():
    steps = 1 << 20
    x, (w, h) = np.zeros((steps, 2), np.float32), np.ones((2, 2), np.float32)
    source = SOURCES["average"].replace("h += 0.25 * (row - h)", "h[...] = minimum(h, row + 1)")
    _, pullback = nf.vjp(nf.parse(source).f, x, w, h)
    dy = np.full((steps, 2), 0.1, np.float32)
    dy[5, 1] = np.inf
    np.testing.assert_allclose(pullback(dy)["w"], [-0.1 * steps, -np.inf], rtol=1e-6)


def test_a_written_gradient_holds_for_each_step():
    source = """
def doubled(dy: Tensor[D], row: Tensor[D], w: Tensor[D]):
    return 2 * dy, dy * row

@custom_gradient(doubled)
def scale(row: Tensor[D], w: Tensor[D]):
    return row * w

def f(x: Tensor[T, D], w: Tensor[D], h: State[D]):
    ys = []
    for row in x:
        y = scale(row + h, w)
        h[...] = y
        ys += [y]
    return stack(ys)
"""
    x, w, h = np.ones((3, 2), np.float32), np.full(2, 3, np.float32), np.zeros(2, np.float32)
    y, pullback = nf.vjp(nf.parse(source).f, x, w, h)
    gradients = pullback(x)
    assert y[:, 0].tolist() == [3, 12, 39]
    assert (gradients["x"] == 2).all() and (gradients["w"] == 1 + 4 + 13).all()


def test_tuples_zip_and_stack_at_compile_time():
    source = """
def f(x: Tensor[N], y: Tensor[N]):
    parts = []
    for value, factor in zip((x, y), range(2, 4)):
        parts += [value * factor]
    return stack(parts, -1)
"""
    x, y = np.arange(8, dtype=np.float32).reshape(2, 4)
    np.testing.assert_array_equal(nf.parse(source).f(x, y), np.stack([2 * x, 3 * y], -1))


@pytest.mark.parametrize(
    ("body", "line", "message"),
    [
        ("t = 0\nfor r in x:\n t += r\nreturn x", 4, "only a State can be"),
        ("y = h * 1\nfor r in x:\n y = r\nreturn y", 5, "no value after a loop"),
        ("ys = []\nfor r in x:\n ys += [r + len(ys)]\nreturn x", 4, "until its loop ends"),
        ("ys = []\nfor r in x:\n ys += [r]\n ys += [r]\nreturn x", 5, "add one value"),
        ("ys = []\nfor r in x:\n ys += [r]\nreturn ys[0]", 5, "only stack"),
        ("ys = [h]\nfor r in x:\n ys += [r]\nreturn x", 4, "only a State can be"),
        ("for r in x:\n h = r\nreturn x", 3, "does not update the State"),
        ("for r in x:\n return r", 3, "'return' cannot be in a loop"),
        ("for r in x:\n for v in r:\n  h += v", 3, "another such loop"),
        ("for r, v in zip(x, h):\n h += r", 2, "cannot zip"),
        ("for v in h:\n h += v", 2, "also updates it"),
        ("for v in h:\n v += 1", 3, "a view of 'h' cannot be updated"),
        ("v = h[0]\nfor r in x:\n h += v", 4, "from before its update"),
        ("for r in x:\n h += r[i]", 3, "an Int index cannot be in a loop"),
        ("for r in x:\n h += r * sum(h)", 3, "must be elementwise"),
        ("for r in x:\n h[...] = h[::-1] + r", 3, "must be elementwise"),
    ],
)
def test_what_a_loop_cannot_mean_is_refused_at_its_place(body, line, message):
    source = "def f(x: Tensor[T, D], h: State[D], i: Int[D]):\n"
    source += "".join(f" {text}\n" for text in body.split("\n"))
    with pytest.raises(nf.Error, match=rf":{line}:\d+: error: .*{message}"):
        nf.parse(source).f(np.ones((3, 4), np.float32), np.ones(4, np.float32), np.arange(4))
