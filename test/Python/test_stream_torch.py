"""The streaming norm with PyTorch's tensors, and as its module."""

import copy
import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from stream_model import (
    DEVICES,
    WIDTH,
    WINDOW,
    Model,
    assert_same_state,
    new_layer,
    samples,
    trained,
)

import normfuse as nf

torch = pytest.importorskip("torch")
StreamNorm = pytest.importorskip("normfuse.torch").StreamNorm


def new_module(device="cpu"):
    return StreamNorm(WIDTH, WINDOW, device, torch.float64)


def leaves(*count):
    return torch.tensor(samples(*count), requires_grad=True)


def test_the_layer_takes_pytorchs_tensors_but_does_not_cut_autograd_silently():
    layer, x = new_layer(), leaves(3)
    with pytest.raises(nf.Error, match=r"normfuse\.torch\.StreamNorm"):
        layer(x)
    y = layer(x.detach())
    assert isinstance(y, torch.Tensor)
    assert_allclose(y, Model()(samples(3)), atol=1e-12)


@DEVICES
def test_it_trains_with_pytorchs_optimizer(device):
    module, model = new_module(device), Model()
    optimizer = torch.optim.Adam(module.parameters(), lr=0.01)
    for sample, dy in [*samples(6, 2), *samples(2, 2, 3)]:
        x = torch.tensor(sample, requires_grad=True)
        optimizer.zero_grad()
        (y := module(x)).backward(torch.tensor(dy))
        assert_allclose([y.detach(), x.grad], [model(sample), model.backward(dy)], atol=1e-9)
        optimizer.step()
        model.step()
    assert_same_state(module.to_layer(), model, 1e-9)
    assert module.diagnostics().device == device


@DEVICES
def test_many_calls_before_one_backward_pass(device):
    module, model, x = new_module(device), Model(), leaves(6)
    (module(x[:2]).sum() + sum(module(sample).sum() for sample in x[2:])).backward()
    model(samples(6))
    assert_allclose(x.grad, model.backward(np.ones((6, WIDTH))))
    assert_allclose([module.gamma.grad, module.beta.grad], model.sums, atol=1e-12)


def test_eval_freezes_it_and_then_the_gradient_is_exact():
    module = StreamNorm.from_layer(trained()).eval()
    before = copy.deepcopy(module.state_dict())

    def call(x, gamma, beta):
        return torch.func.functional_call(module, {"gamma": gamma, "beta": beta}, x)

    assert torch.autograd.gradcheck(call, (leaves(2), leaves(), leaves()), fast_mode=True)
    with torch.inference_mode():
        module(torch.tensor(samples(2)))
    assert_same_state(module, before)


def test_states_copies_and_moves():
    module, x = StreamNorm.from_layer(trained()), torch.tensor(samples(3, seed=2))
    assert set(module.state_dict()) == {"mean", "var", "seen", "gamma", "beta"}
    module(x)
    loaded, stored = new_module(), io.BytesIO()
    loaded.load_state_dict(module.state_dict())
    torch.save(module, stored)
    stored.seek(0)
    others = [loaded, copy.deepcopy(module), torch.load(stored, weights_only=False)]
    narrow = copy.deepcopy(module).float()
    with torch.no_grad():
        y = module(x)
        assert_array_equal([other(x) for other in others], [y] * 3)
        assert_allclose(narrow(x.float()), y, atol=1e-5)
    module.reset_parameters()
    assert_same_state(module, new_module().state_dict())


def test_a_checkpoint_holds_modules_beside_layers(tmp_path):
    first, second = StreamNorm.from_layer(trained()), new_module()
    nf.save_checkpoint(tmp_path / "model", first.state_dict())
    nf.load_checkpoint(tmp_path / "model", second.state_dict())
    assert_same_state(second, first)


@pytest.mark.parametrize("fault", [nf.sim.refuse, nf.sim.corrupt])
@pytest.mark.parametrize("launch", [1, 2, 3, 4])
def test_a_bad_card_loses_nothing(launch, fault, request):
    def run(module):
        x = leaves(2, 3)
        (module(x[0]) * module(x[1])).sum().backward()
        return [x.grad, module.gamma.grad, *module.state_dict().values()]

    request.addfinalizer(nf.sim.reset)
    fault(launch)
    with pytest.warns(RuntimeWarning, match="switched off"):
        torch.testing.assert_close(run(new_module("sim")), run(new_module()))


def test_mistakes():
    with pytest.raises(nf.Error, match="x is 37xf32, but the layer takes 37xf64"):
        new_module()(torch.ones(WIDTH))
    with pytest.raises(nf.Error, match="float32 or float64"):
        new_module().half()(torch.ones(WIDTH).half())
    with pytest.raises(nf.Error, match="transforms"):
        torch.vmap(new_module())(leaves(2))


def test_a_gradient_penalty_is_refused():
    x = leaves(3)
    with pytest.raises(nf.Error, match="no second derivative"):
        torch.autograd.grad(new_module()(x).sum(), x, create_graph=True)


def test_it_follows_a_layer_under_autocast():
    linear, norm, twin = torch.nn.Linear(4, 5), StreamNorm(5, WINDOW), StreamNorm(5, WINDOW)
    with torch.autocast("cpu", torch.bfloat16):
        y = norm(hidden := linear(torch.randn(6, 4)))
    torch.testing.assert_close(y, twin(hidden.float()).bfloat16(), rtol=0, atol=0)
    y.square().sum().backward()
    assert linear.weight.grad.any()


def test_another_librarys_sample_is_refused_before_it_counts():
    module = new_module()
    with pytest.raises(nf.Error, match=r"must be a torch\.Tensor"):
        module(samples())
    assert module.diagnostics().seen == 0


@pytest.mark.parametrize(("seen", "reported"), [(5.25, 5), (np.nan, 0), (np.inf, WINDOW)])
def test_diagnostics_take_any_count(seen, reported):
    module = new_module()
    module.seen.fill_(seen)
    assert module.diagnostics().seen == reported
