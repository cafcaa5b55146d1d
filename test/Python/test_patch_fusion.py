"""A norm takes its activation only where nothing else sees the value between them."""

import functools
import importlib.util
import pickle
import traceback

import pytest

torch = pytest.importorskip("torch")

from patched_models import assert_same_step, left_to_pytorch, twins  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

import normfuse.torch as nft  # noqa: E402

X = torch.randn(3, 8, 4, 5, generator=torch.Generator().manual_seed(0))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.act, self.flag = nn.GroupNorm(2, 8), nn.SiLU(), True


class Nested(Block):
    def forward(self, x):
        return x + self.act(self.norm(x))


class Statements(Block):
    __offset = 1

    def forward(self, x, *, scale=2):
        super().extra_repr()
        for _ in range(2):
            x = self.norm(x + self.__offset)
            x = self.act(x)
        return scale * x


class Functional(Block):
    def forward(self, x):
        normalised = self.norm(x)
        y = F.relu(normalised, inplace=True)
        return y + 1


class Branches(Block):
    def forward(self, x):
        if self.flag:
            h = self.norm(x)
        else:
            h = self.norm(x)
            h = h * 2
        h = self.act(h)
        return h


class Skip(Block):
    def forward(self, x):
        h = self.norm(x)
        y = self.act(h)
        return y + h


class Captured(Block):
    def forward(self, x):
        def peek():
            return h

        h = self.norm(x)
        y = self.act(h)
        return y + peek()


class Aliased(Block):
    def forward(self, x):
        h = other = self.norm(x)
        h = self.act(h)
        return h + other


class Between(Block):
    def forward(self, x):
        h = self.norm(x)
        h += x
        h = self.act(h)
        return h


class Remembered(Block):
    def forward(self, x, h=None):
        for turn in range(2):
            if turn == 0:
                h = self.norm(x)
            y = self.act(h)
        return y


class Before(Block):
    def forward(self, x):
        return self.norm(self.act(x))


class Shadowed(Block):
    def forward(self, x, F=torch.nn.Module()):  # noqa: B008
        F.silu = torch.tanh
        return F.silu(self.norm(x))


@pytest.mark.parametrize("kind", [Nested, Statements, Functional, Branches])
def test_fused(kind):
    original, patched, report = twins(kind())
    assert report.changed["norm"] in ("group_norm + silu", "group_norm + relu")
    assert_same_step(original, patched, X)
    assert not left_to_pytorch(patched, X)
    assert not left_to_pytorch(pickle.loads(pickle.dumps(patched)), X)
    assert_same_step(original.norm, patched.norm, X)


@pytest.mark.parametrize("kind", [Skip, Captured, Aliased, Between, Remembered, Before, Shadowed])
def test_not_fused(kind):
    original, patched, report = twins(kind())
    assert report.changed == {"norm": "group_norm"}
    assert_same_step(original, patched, X)


def test_the_other_branch_keeps_its_activation():
    original, patched, _ = twins(Branches())
    original.flag = patched.flag = False
    assert_same_step(original, patched, X)


def test_a_sequence_with_a_shared_activation():
    relu = nn.ReLU(inplace=True)
    layers = (
        nn.BatchNorm2d(8),
        relu,
        nn.Conv2d(8, 8, 1),
        relu,
        nn.GroupNorm(2, 8),
        nn.GroupNorm(2, 8),
    )
    original, patched, report = twins(nn.Sequential(*layers))
    assert report.changed == {"0": "batch_norm + relu", "4": "group_norm", "5": "group_norm"}
    for training in (True, False):
        assert_same_step(original.train(training), patched.train(training), X)
    assert left_to_pytorch(patched, X) == ["relu"]
    assert_same_step(original[:1], patched[:1], X)


@pytest.mark.parametrize("name", ["norm", "act"])
@pytest.mark.parametrize("replacement", [nn.Tanh(), nn.ReLU(), nn.BatchNorm2d(8)], ids=str)
def test_either_may_be_replaced_afterwards(name, replacement):
    original, patched, _ = twins(Nested())
    setattr(original, name, replacement)
    setattr(patched, name, pickle.loads(pickle.dumps(replacement)))
    assert_same_step(original, patched, X)


@pytest.mark.parametrize("where", ["norm", "act", "everywhere"])
def test_a_hook_sees_the_value_between(where):
    original, patched, _ = twins(Nested())
    seen = []

    def hook(module, inputs, output):
        if module is patched.norm or module is patched.act:
            seen.append(output if module is patched.norm else inputs[0])

    everywhere = nn.modules.module.register_module_forward_hook
    register = (
        everywhere if where == "everywhere" else getattr(patched, where).register_forward_hook
    )
    with register(hook):
        patched(X)
    torch.testing.assert_close(seen[0], original.norm(X))
    assert not left_to_pytorch(patched, X)


def test_a_traceback_shows_the_models_own_line():
    with pytest.raises(RuntimeError) as caught:
        twins(Nested())[1](X[:, :6])
    assert "return x + self.act(self.norm(x))" in [f.line for f in traceback.extract_tb(caught.tb)]


def test_a_source_that_has_changed_is_not_believed(tmp_path):
    text = """
from test_patch_fusion import Block
class Edited(Block):
    def forward(self, x):
        return self.act(self.norm(x)) + 1
"""
    (path := tmp_path / "edited.py").write_text(text)
    specification = importlib.util.spec_from_file_location("edited", path)
    specification.loader.exec_module(module := importlib.util.module_from_spec(specification))
    path.write_text(text.replace("+ 1", "+ 2"))
    model = module.Edited()
    wanted = model(X)
    assert nft.patch(model).changed == {"norm": "group_norm"}
    torch.testing.assert_close(model(X), wanted)


def test_forwards_that_were_wrapped_after_patching():
    original, patched, _ = twins(Nested())
    for module in (patched, patched.norm):
        module.forward = functools.partial(module.forward)
    for change in (nft.patch, nft.unpatch):
        assert not left_to_pytorch(patched.norm, X)
        change(patched)
        assert_same_step(original, patched, X)
    assert left_to_pytorch(patched, X) == ["group_norm", "silu"]
