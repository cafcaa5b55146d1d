"""Random mixes of arithmetic, views, changes in place and mode switches, through the backend."""

import os
import random

import pytest

torch = pytest.importorskip("torch")

from normfuse.torch import graph_reports  # noqa: E402

# Every tensor is 4 x 4, so any two meet. `cumsum` and `flip` stand for what the language lacks.
NEW = [
    "{a} + {b}",
    "{a} * {b}.tanh()",
    "{a} - {b}.mean(0, keepdim=True)",
    "torch.sigmoid({a}) * {b}[1]",
    "{a}.sin() @ {b}",
    "F.layer_norm({a}, (4,), {b}[0], eps=0.1)",
    "{a}.softmax(0)",
    "{a} + var",
    "torch.cat(({a}[:, 1:], {b}[:, :1]), 1)",
    "torch.where({a} > 0.123, {b}, 0.5)",
    "{a}.clone()",
    "{a}.cumsum(0)",
    "{a}.flip(1)",
]
# At most once: PyTorch's own saves the statistics, and a later kernel's update would show.
TRAINING = "F.batch_norm({a}.contiguous(), mean, var, training=True, eps=0.1)"
VIEWS = ["{a}.t()", "{a}.contiguous()", "{a}.reshape(16).view(4, 4)", "{a}.detach()", "{a}[:]"]
CHANGES = ["{a}.add_({b} + 1)", "{a}.mul_(0.5)", "F.relu({a}, True)", "{a}.tanh_()"]
EFFECTS = ["{a}[1] = {b}[2] * 2", "{a}[:2].add_(1)", "mean.mul_(0.5)", "{a} += {b}.cos()"]


def program(seed):
    rng, names, lines = random.Random(seed), ["x", "y", "z"], []
    for step in range(rng.randrange(6, 16)):
        a, b = (rng.choice(names[-3:] if rng.random() < 0.7 else names) for _ in "ab")
        kind = rng.choices([NEW, VIEWS, CHANGES, EFFECTS], [12, 4, 3, 1])[0]
        may_train = kind is NEW and not any("batch_norm" in line for line in lines)
        line = rng.choice([*kind, TRAINING] if may_train else kind).format(a=a, b=b)
        if kind is not EFFECTS:
            names.append(f"v{step}")
            line = f"v{step} = {line}"
        lines.append(f"with torch.no_grad(): {line}" if rng.random() < 0.06 else line)
    lines.append(f"return {names[-1]}, {', '.join(rng.sample(names, 2))}")
    return "def step(x, y, z, mean, var):\n" + "".join(f"    {line}\n" for line in lines)


def outcome(function):
    torch.manual_seed(0)
    x, y, z, weights = torch.randn(4, 4, 4, dtype=torch.float64).unbind()
    mean, var = torch.randn(4, dtype=torch.float64), torch.rand(4, dtype=torch.float64) + 1
    inputs = x.clone().requires_grad_(), y.clone().t().requires_grad_(), z.clone(), mean, var
    results = function(*inputs)
    total = sum((result * weights).sum() for result in (*results, inputs[0]))
    gradients = torch.autograd.grad(total, inputs[:2], allow_unused=True, materialize_grads=True)
    tensors = [*inputs, *results]
    memory = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    forms = [
        (t.requires_grad, t.stride(), memory.index(m)) for t, m in zip(tensors, memory, strict=True)
    ]
    return tensors, gradients, forms


def test_random_graphs():
    first, count = map(int, os.environ.get("NORMFUSE_SEEDS", "100:60").split(":"))
    calls = 0
    for seed in range(first, first + count):
        text, scope = program(seed), {"torch": torch, "F": torch.nn.functional}
        exec(text, scope)
        torch.compiler.reset()
        try:
            # Many programs change a leaf, or a value that autograd has saved.
            wanted = outcome(scope["step"])
        except RuntimeError:
            continue
        found = outcome(torch.compile(scope["step"], backend="normfuse", fullgraph=True))
        torch.testing.assert_close(found, wanted, msg=lambda m, s=seed, t=text: f"{s}\n{t}{m}")
        calls += len(graph_reports()[-1].fused)
    assert calls > count / 3
