"""A patched model is one graph to torch.compile, with the kernels in it."""

import pytest

torch = pytest.importorskip("torch")

from patched_models import assert_same_step, twins  # noqa: E402
from torch import nn  # noqa: E402


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(5))

    def forward(self, x):
        return self.weight * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8), nn.ReLU())
        self.norm, self.act = nn.GroupNorm(2, 8), nn.SiLU()
        self.head = nn.Sequential(nn.InstanceNorm2d(8), nn.LayerNorm((4, 5)), Norm())

    def forward(self, x):
        x = self.norm(self.stem(x))
        x = self.act(x)
        return self.head(x)


@pytest.fixture
def compiled():
    """The original, the patched model, a compiled call of it, and what its graphs call."""
    torch.manual_seed(0)
    torch.compiler.reset()
    original, patched, _ = twins(Model())
    graphs = []

    def backend(graph, inputs):
        graphs.append([n.target.__name__ for n in graph.graph.nodes if n.op == "call_function"])
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    whole = torch.compile(patched, backend=backend, fullgraph=True)
    return original, patched, lambda model, x: (whole if model is patched else model)(x), graphs


def test_training_other_sizes_and_evaluation(compiled):
    original, patched, call, graphs = compiled
    for rows, training in ((3, True), (4, True), (6, True), (6, False)):
        x = torch.randn(rows, 8, 4, 5)
        assert_same_step(original.train(training), patched.train(training), x, call)
    assert len(graphs) == 3
    for targets in graphs:
        assert [name for name in targets if name != "getitem"] == ["conv2d"] + ["call_kernel"] * 5


def test_a_norm_compiled_alone_on_channels_last():
    original, patched, _ = twins(nn.GroupNorm(2, 8))
    patched.compile(backend="aot_eager", fullgraph=True, dynamic=True)
    assert_same_step(original, patched, torch.randn(3, 4, 5, 8).movedim(3, 1))
