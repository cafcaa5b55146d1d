"""nf.StreamNorm on a simulated card that misbehaves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from stream_model import assert_same_state, assert_trains_alike, new_layer, samples, train, trained

import normfuse as nf

BATCH = 3
LAUNCHES = 2 * BATCH + 1


@pytest.fixture(autouse=True)
def sound_card():
    yield
    nf.sim.reset()


def assert_recovers(xs, words):
    layer = new_layer("sim")
    xs[0, ..., 0] = np.nan  # So that the counts are compared too.
    with pytest.warns(RuntimeWarning, match=words) as caught:
        assert_trains_alike(layer, new_layer(), xs, batch=BATCH, activation="tanh")
    assert len(caught) == 1
    assert layer.device == layer.diagnostics().device == "cpu"


@pytest.mark.parametrize("launch", range(1, LAUNCHES + 1))
@pytest.mark.parametrize("earlier", [0, 3], ids=["checked", "trusted"])
@pytest.mark.parametrize("block", [(), (4,)], ids=["samples", "blocks"])
def test_a_refusal_at_each_launch_of_a_mini_batch(block, earlier, launch):
    nf.sim.refuse(earlier * LAUNCHES + launch)
    assert_recovers(samples((earlier + 2) * BATCH, *block), "switched off")


@pytest.mark.parametrize(
    ("launch", "tensor"),
    [
        *((1, name) for name in ("result.y", "result.scale", "running_mean", "seen")),
        *((2, name) for name in ("result.dx", "dgamma")),
        (3, "running_var"),
        *((LAUNCHES, name) for name in ("gamma", "beta_second", "dbeta", "skipped")),
    ],
)
def test_a_wrong_output_or_state_is_caught_and_named(launch, tensor):
    nf.sim.corrupt(launch, tensor)
    assert_recovers(samples(2 * BATCH), tensor.removeprefix("result.") + r"\[0\] is")


@pytest.mark.parametrize("fault", [nf.sim.refuse, nf.sim.corrupt])
@pytest.mark.parametrize("method", ["zero_grad", "reset_optimizer"])
def test_clearing_is_guarded_too(method, fault):
    layer, host = new_layer("sim"), new_layer()
    assert_trains_alike(layer, host, samples(3), batch=2)
    fault()
    with pytest.warns(RuntimeWarning):
        getattr(layer, method)()
    getattr(host, method)()
    assert_trains_alike(layer, host, samples(2))


def test_a_kernel_that_is_first_used_late_is_still_checked():
    layer, host = trained("sim"), trained()
    nf.sim.corrupt()
    with pytest.warns(RuntimeWarning):
        assert_trains_alike(layer, host, samples(2, 4))


def test_the_latch_moves_every_layer_even_between_forward_and_backward():
    bystander, host, (x, dy) = trained("sim"), trained(), samples(2, seed=1)
    assert_allclose(bystander(x), host(x))
    nf.sim.refuse()
    with pytest.warns(RuntimeWarning):
        new_layer("sim")(x)
    launches = nf.sim.launches()
    assert bystander.device == trained("sim").device == "cpu"
    assert_allclose(bystander.backward(dy), host.backward(dy))
    assert_trains_alike(bystander, host, samples(2))
    assert nf.sim.launches() == launches


def test_a_lost_context_is_an_error_and_the_checkpoint_resumes(tmp_path):
    layer, resumed = trained("sim"), new_layer()
    layer.save(tmp_path / "layer")
    nf.sim.lose_context()
    with pytest.raises(nf.Error, match="context of sim is lost"):
        train(layer, samples(1))
    resumed.load(tmp_path / "layer")
    assert_same_state(resumed, trained(), 1e-9)


@pytest.mark.parametrize("spread", [0, 1e-3, 1])
def test_badly_scaled_f32_does_not_trip_the_latch(spread):
    layer = new_layer("sim", dtype="f32")
    train(layer, (1000 + spread * samples(3, 50)).astype(np.float32))
    train(layer, (1000 + spread * samples(5)).astype(np.float32))
    assert layer.device == "sim"
