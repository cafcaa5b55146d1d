"""Modules that are known only by their behaviour, and those that merely look like norms."""

import pytest

torch = pytest.importorskip("torch")

from patched_models import assert_near, assert_same_step, left_to_pytorch, twins  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

import normfuse.torch as nft  # noqa: E402


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def rms(x, eps=1e-6):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps)


def module_of(forward, name="Norm", parameters=("scale",)):
    module = type(name, (nn.Module,), {"forward": forward})()
    module.rate, module.tiny, module.seen = 0.5, 1e-3, []
    for parameter in parameters:
        module.register_parameter(parameter, nn.Parameter(torch.ones(8)))
    return module


def by_hand(self, x):
    centred = x - x.mean(-1, keepdim=True)
    return self.shift + self.scale * centred / (x.var(-1, False, True) + self.tiny).sqrt()


@pytest.mark.parametrize(
    ("forward", "parameters", "formula"),
    [
        (lambda self, x: self.scale * rms(x, self.tiny), ["scale"], "rms_norm"),
        (lambda self, x: (1 + self.scale) * rms(x), ["scale"], "rms_norm * (1 + weight)"),
        (lambda self, x: F.rms_norm(x, (x.size(-1),), eps=1e-4), [], "rms_norm"),
        (lambda self, x: F.layer_norm(x, self.g.shape, self.g, None, 1e-5), ["g"], "layer_norm"),
        (by_hand, ["shift", "scale"], "layer_norm"),
    ],
)
def test_the_name_does_not_matter(forward, parameters, formula):
    original, patched, report = twins(module_of(forward, "Layer", parameters))
    assert report.changed == {"": formula}
    original.tiny = patched.tiny = 0.02
    for scale in (1, 1e-3):
        assert_same_step(original, patched, scale * torch.randn(3, 5, 8))
    assert not left_to_pytorch(patched, torch.randn(3, 5, 8))


def test_a_group_norm_that_computes_in_f32():
    class GroupNorm32(nn.GroupNorm):
        def forward(self, x):
            return super().forward(x.float()).type(x.dtype)

    original, patched, report = twins(nn.Sequential(GroupNorm32(2, 8), nn.SiLU()))
    assert report.changed == {"0": "group_norm + silu"}
    assert_same_step(original, patched, torch.randn(3, 8, 4, 5).bfloat16())


def logs(self, x):
    self.seen.append(x)
    return self.scale * rms(x)


def counts(self, x):
    self.rate += 1
    return self.scale * rms(x)


def in_place(self, x):
    return self.scale * x.mul_(torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


def frozen_statistic(self, x):
    with torch.no_grad():
        factor = torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
    return self.scale * x * factor


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (lambda self, x: self.scale * rms(x.clamp(-6e4, 6e4)), "calls clamp"),
        (lambda self, x: self.scale * F.dropout(rms(x), 1e-9, self.training), "calls dropout"),
        (lambda self, x: self.scale * rms(x) if x.sum() < 1e30 else x, "calls lt"),
        (lambda self, x: self.scale * rms(x) if x.shape[1] != 77 else x, "reads the sizes"),
        (lambda self, x: self.scale * rms(x) if x.size(0) != 77 else x, "reads the sizes"),
        (lambda self, x: self.scale * rms(x) if self.training else x, "none of the formulas"),
        (lambda self, x: self.scale * x / (x.pow(2).mean(-1, True).sqrt() + 1e-8), "none of the"),
        (lambda self, x: self.scale * x / (x.pow(2).mean(1, True) + 1e-6).sqrt(), "none of the"),
        (lambda self, x: 1.001 * self.scale * rms(x), "none of the formulas"),
        (lambda self, x: (self.scale * rms(x), x), "not a tensor"),
        (lambda self, x, gate: self.scale * rms(x) * gate, "raises TypeError"),
        (logs, "changes its attributes"),
        (counts, "changes its attributes"),
        (in_place, "writes to its input"),
        (frozen_statistic, "gradient of the input differs"),
    ],
)
def test_a_near_miss_is_left_with_its_reason(forward, reason):
    module = module_of(forward)
    kind, random = type(module), torch.get_rng_state()
    assert reason in nft.patch(module).left[""]
    assert type(module) is kind and (module.rate, module.seen) == (0.5, [])
    assert torch.equal(torch.get_rng_state(), random)


def test_other_layers_are_not_mentioned():
    scale = module_of(lambda self, x: self.scale * x, "LayerScale")
    report = nft.patch(nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.PReLU(8), nn.GELU(), scale))
    assert (report.changed, report.left) == ({}, {})


def test_calls_that_were_not_proven_go_to_the_module():
    def forward(self, x, gate=None):
        if x.dim() == 5 or x.dtype == torch.float16:
            x = x.relu()
        if x.dim() == 4:
            x = x + 1
        return self.scale * rms(x) * (1 if gate is None else gate)

    original, patched, report = twins(module_of(forward))
    assert report.changed
    x = torch.randn(3, 5, 8)
    for arguments in ((x, x), (x[None],), (x[None, None],), (x.half(),)):
        assert torch.equal(patched(*arguments), original(*arguments))
    assert_near(patched(x, gate=x), original(x, gate=x), 0)
    assert not left_to_pytorch(patched, x)


def test_a_wrapped_forward_is_left():
    norm = nn.LayerNorm(8)
    norm.forward = lambda x: x
    assert "forward of its own" in nft.patch(norm).left[""]
