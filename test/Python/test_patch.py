"""PyTorch's own norms, patched, and what a patched model must go on doing."""

import copy
import gc
import inspect
import io
import os
import pickle
import subprocess
import sys
import weakref
from pathlib import Path

import pytest

import normfuse as nf

torch = pytest.importorskip("torch")

from patched_models import assert_near, assert_same_step, left_to_pytorch, twins  # noqa: E402
from torch import nn  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import normfuse.torch as nft  # noqa: E402

ROWS, IMAGES = (3, 5, 8), (3, 8, 4, 5)
NORMS = [
    (nn.LayerNorm(8), ROWS),
    (nn.LayerNorm(8, eps=0.1, bias=False), (8,)),
    (nn.LayerNorm((5, 8)), ROWS),
    (nn.LayerNorm(8, elementwise_affine=False), ROWS),
    (nn.RMSNorm(8), ROWS),
    (nn.GroupNorm(2, 8), IMAGES),
    (nn.BatchNorm1d(8), (6, 8)),
    (nn.BatchNorm2d(8), IMAGES),
    (nn.BatchNorm2d(8, momentum=None), IMAGES),
    (nn.BatchNorm2d(8, affine=False, track_running_stats=False), IMAGES),
    (nn.BatchNorm3d(8), (2, 8, 3, 2, 4)),
    (nn.SyncBatchNorm(8), IMAGES),
    (nn.InstanceNorm1d(8), (8, 6)),
    (nn.InstanceNorm2d(8, affine=True, track_running_stats=True), IMAGES),
]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def small_model():
    return nn.Sequential(
        nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8), nn.GroupNorm(2, 8), nn.SiLU(), nn.LayerNorm(5)
    )


@pytest.mark.parametrize(("norm", "shape"), NORMS, ids=str)
def test_each_norm_in_training_and_then_in_evaluation(norm, shape):
    original, patched, report = twins(norm)
    assert list(report.changed) == [""], report
    for training in (True, True, False):
        x = 2 * torch.randn(shape) + 1
        assert_same_step(original.train(training), patched.train(training), x)
        assert not left_to_pytorch(copy.deepcopy(patched), x)


def test_in_the_simulator():
    original, patched, report = twins(small_model(), device="sim")
    assert len(report.changed) == 3
    assert_same_step(original, patched, torch.randn(IMAGES))
    assert patched[1]._normfuse.kernel._source.device == "sim"


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
def test_a_patched_model_follows_a_change_of_type(dtype):
    original, patched, _ = twins(small_model())
    x = torch.randn(IMAGES).to(dtype)
    assert_same_step(original.to(dtype), patched.to(dtype), x)
    assert not left_to_pytorch(patched, x)


def test_autocast_gives_the_types_that_it_gave():
    original, patched, _ = twins(small_model())
    x = torch.randn(IMAGES)
    call = torch.autocast("cpu")(lambda model, x: model(x))
    assert_same_step(original, patched, x, call, tolerance=4e-2)
    with torch.autocast("cpu"):
        assert not left_to_pytorch(patched, x)


@pytest.mark.parametrize(
    "norm", [nn.LayerNorm(5), nn.RMSNorm(5), nn.GroupNorm(2, 8), nn.InstanceNorm2d(8)], ids=str
)
def test_results_have_the_layout_that_they_had(norm):
    original, patched, _ = twins(norm)
    last = torch.randn(IMAGES).contiguous(memory_format=torch.channels_last)
    for x in (
        last,
        torch.randn(3, 4, 8, 5).transpose(1, 2),
        torch.randn(3, 5, 4, 8).transpose(1, 3),
    ):
        wanted, got = original(x), patched(x)
        assert got.stride() == wanted.stride()
        assert_near(got, wanted, 1e-5)


def test_the_report():
    model = nn.Sequential(
        small_model(), small_model(), nn.LocalResponseNorm(2), nn.LazyBatchNorm2d()
    )
    report = nft.patch(model)
    assert report.changed["0.2"] == "group_norm + silu"
    assert list(report.left) == ["2", "3"]
    assert "lazy" in report.left["3"]
    assert str(report).startswith(
        "normfuse patched 6 of 8 norms\n    2 BatchNorm2d -> batch_norm\n        *.*\n"
    )


def test_patching_touches_nothing_else():
    model, calls = small_model(), []
    model(torch.randn(IMAGES)).sum().backward()
    model[1].eval()
    model[4].register_forward_hook(lambda *_: calls.append(1))
    tensors = model.state_dict(keep_vars=True)
    values = copy.deepcopy(model.state_dict())
    gradients = [parameter.grad.clone() for parameter in model.parameters()]
    modules, text, random = list(model.modules()), repr(model), torch.get_rng_state()

    nft.patch(model)
    assert torch.equal(torch.get_rng_state(), random)
    assert (list(model.modules()), repr(model), calls) == (modules, text, [])
    assert list(model.state_dict()) == list(tensors)
    for name, tensor in model.state_dict(keep_vars=True).items():
        assert tensor is tensors[name] and torch.equal(tensor, values[name])
    assert all(map(torch.equal, (p.grad for p in model.parameters()), gradients))
    assert isinstance(model[1], nn.BatchNorm2d) and not model[1].training
    assert list(inspect.signature(model[4].forward).parameters) == ["input"]
    model(torch.randn(IMAGES))
    assert calls == [1]


def test_patching_twice_is_patching_once_and_can_be_undone():
    original, patched, report = twins(small_model())
    classes = [type(module) for module in patched.modules()]
    assert nft.patch(patched) == report
    assert [type(module) for module in patched.modules()] == classes
    nft.unpatch(patched)
    for ours, theirs in zip(patched.modules(), original.modules(), strict=True):
        assert type(ours) is type(theirs) and vars(ours).keys() == vars(theirs).keys()


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
def test_a_copy_is_patched_and_has_its_own_weights(duplicate):
    original, patched, _ = twins(small_model())
    second, x = duplicate(patched), torch.randn(IMAGES)
    nn.init.zeros_(patched[4].weight)
    nft.unpatch(patched)
    assert_same_step(original, second, x)
    assert not left_to_pytorch(second, x)


def test_a_pickle_loads_in_another_process(tmp_path):
    original, patched, _ = twins(small_model())
    x = torch.randn(IMAGES)
    (tmp_path / "model").write_bytes(pickle.dumps((patched, x, original(x).detach())))
    script = """
import pickle, sys, torch
model, x, y = pickle.load(open("model", "rb"))
torch.testing.assert_close(model(x), y)
assert "_normfuse" in vars(model[2])
"""
    environment = {**os.environ, "PYTHONPATH": str(Path(nf.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)


def test_a_patched_model_is_freed_without_the_collector():
    model = small_model()
    nft.patch(model)
    gc.collect()
    gc.disable()
    try:
        weight = weakref.ref(model[2].weight)
        del model
        assert weight() is None
    finally:
        gc.enable()


def test_a_model_on_the_meta_device():
    original = twins(small_model())[0]
    with torch.device("meta"):
        model = small_model()
        assert len(nft.patch(model).changed) == 3
        assert model(torch.empty(IMAGES)).shape == IMAGES
    model.to_empty(device="cpu").load_state_dict(original.state_dict())
    assert_same_step(original, model, torch.randn(IMAGES))
    assert not left_to_pytorch(model, torch.randn(IMAGES))


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing(reentrant):
    original, patched, _ = twins(small_model())

    def call(model, x):
        return checkpoint(model, x, use_reentrant=reentrant)

    assert_same_step(original, patched, torch.randn(IMAGES), call)


def test_inference_mode():
    with torch.inference_mode():
        original, patched, report = twins(small_model())
        assert len(report.changed) == 3
        for training in (True, False):
            x = torch.randn(IMAGES)
            assert_near(patched.train(training)(x), original.train(training)(x), 1e-5)


def test_two_calls_before_one_backward_pass():
    original, patched, _ = twins(small_model())
    assert_same_step(original, patched, torch.randn(IMAGES), lambda m, x: m(x) * m(x * x))


def test_later_changes_to_a_norm_are_followed():
    original, patched, _ = twins(small_model())
    for model in (original, patched):
        model[1].momentum, model[2].eps, model[4].eps, model[4].bias = 0.5, 0.2, 0.3, None
        nn.utils.parametrize.register_parametrization(model[2], "weight", nn.Softplus())
    x = torch.randn(IMAGES)
    assert_same_step(original, patched, x)
    assert not left_to_pytorch(patched, x)
    nft.unpatch(patched)
    nn.utils.parametrize.remove_parametrizations(patched[2], "weight")
    assert type(patched[2]) is nn.GroupNorm


def test_the_class_of_a_patched_norm_makes_plain_ones():
    _, patched, _ = twins(nn.LayerNorm(8))
    assert type(type(patched)(4)) is nn.LayerNorm


def test_inputs_that_no_kernel_takes_go_to_the_module():
    original, patched, _ = twins(nn.LayerNorm(8))
    x = torch.randn(ROWS)
    assert_near(torch.vmap(patched)(x), original(x), 1e-6)
    nested = torch.nested.nested_tensor([x[0], x[1, :2]], layout=torch.jagged)
    assert_near(patched(nested).unbind()[1], original(x[1, :2]), 1e-6)
    assert_near(torch.fx.symbolic_trace(patched)(x), original(x), 1e-6)
    assert not left_to_pytorch(patched, input=x)


def test_empty_batches():
    original, patched, _ = twins(small_model())
    assert_same_step(original[1:], patched[1:], torch.randn(0, 8, 4, 5))


@pytest.mark.parametrize(
    ("norm", "x", "error", "text"),
    [
        (nn.BatchNorm2d(8), torch.ones(2, 8, 3), ValueError, "expected 4D input"),
        (nn.BatchNorm1d(8), torch.ones(1, 8), ValueError, "more than 1 value per channel"),
        (nn.LayerNorm(8), torch.ones(2, 8).double(), RuntimeError, "mixed dtype"),
        (nn.LayerNorm(8, elementwise_affine=False), torch.ones(2, 7), RuntimeError, "shape"),
        (nn.LayerNorm(8), torch.ones(2, 7), nf.Error, "7"),
    ],
)
def test_a_wrong_input_is_still_an_error(norm, x, error, text):
    nft.patch(norm)
    with pytest.raises(error, match=text):
        norm(x)


def test_wrong_arguments():
    with pytest.raises(nf.Error, match=r"model must be a torch\.nn\.Module, not dict"):
        nft.patch({})
    with pytest.raises(nf.Error, match="tpu"):
        nft.patch(nn.Linear(2, 2), device="tpu")
    with pytest.raises(nf.Error, match="share_statistics must be a bool or a process group"):
        nft.patch(nn.Linear(2, 2), share_statistics="yes")


def test_a_kernel_that_fails_its_proof_is_not_used(monkeypatch):
    from normfuse.torch._patch import runners

    right = runners.RUNNERS["groups"]

    def with_wrong_gradient(norm, x, activation):
        return right(norm, x + 0.01 * (x - x.detach()), activation)

    monkeypatch.setitem(runners.RUNNERS, "groups", with_wrong_gradient)
    model = small_model()
    assert "gradient of the input differs" in nft.patch(model).left["2"]
    assert type(model[2]) is nn.GroupNorm and type(model) is nn.Sequential
