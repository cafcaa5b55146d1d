"""States, checkpoints and blends of nf.StreamNorm."""

import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file
from stream_model import (
    DEVICES,
    WIDTH,
    Model,
    assert_same_state,
    assert_trains_alike,
    new_layer,
    samples,
    train,
    trained,
)

import normfuse as nf

INPUTS = Path(__file__).with_name("Inputs")
BLENDED = ("mean", "var", "gamma", "beta")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@DEVICES
@pytest.mark.parametrize(("dtype", "kind"), [("f32", np.float32), ("f64", np.float64)])
@pytest.mark.parametrize("optimizer", [nf.Adam(0.01), nf.SGD(0.1), nf.SGD(0.1, 0.9)])
def test_a_run_resumes_bit_for_bit(optimizer, dtype, kind, device, path):
    first, second = new_layer(device, optimizer, dtype), new_layer(device, optimizer, dtype, 99)
    xs = samples(5, dtype=kind)
    xs[2, 2] = np.nan
    train(first, xs)
    first.save(path)
    assert_same_state(first, load_file(path))
    second.load(str(path))
    assert_trains_alike(second, first, samples(9, seed=4, dtype=kind), tolerance=0)


def test_a_file_of_version_1_resumes():
    """It was saved after these five samples."""
    layer, model = new_layer(window=99), Model()
    layer.load(INPUTS / "stream-version1.safetensors", "norm")
    train(model, samples(5))
    assert_trains_alike(layer, model, samples(9, seed=4))

    w, optimizer = np.zeros(3), nf.SGD(1.0, 0.5)
    nf.load_checkpoint(INPUTS / "stream-version1.safetensors", {"w": w, "optimizer": optimizer})
    optimizer.step(w, np.zeros(3))
    assert_array_equal(w, [-1.5, -3, -4.5])


def test_loading_clears_the_sums_and_the_last_call_and_keeps_the_mode(path):
    layer = trained()
    layer.save(path)
    train(layer, samples(1), batch=2)
    layer.frozen = True
    layer.load(path)
    assert layer.frozen and not np.any(list(layer.gradients().values()))
    with pytest.raises(nf.Error, match="needs a forward call"):
        layer.backward(samples())


def test_a_state_is_converted_to_the_layers_type():
    layer, state = new_layer(dtype="f32"), trained().state_dict()
    layer.load_state_dict({**state, "seen": 5, "beta": state["beta"].tolist()})
    assert_same_state(layer, state, 1e-6)


@pytest.mark.parametrize("optimizer", [nf.SGD(0.1), nf.SGD(0.1, 0.9)])
def test_another_optimizers_moments_start_afresh(optimizer):
    layer, state = trained(optimizer=optimizer, seed=1), trained().state_dict()
    with pytest.warns(RuntimeWarning, match="is of Adam.* starts afresh"):
        layer.load_state_dict(state)
    fresh = new_layer(optimizer=optimizer).state_dict()
    assert_same_state(layer, {name: state.get(name, fresh[name]) for name in fresh})


def edited(**changes):
    def edit(path):
        state = {**load_file(path), **changes}
        save_file({name: np.array(v) for name, v in state.items() if v is not None}, path)

    return edit


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (Path.unlink, "cannot read"),
        (lambda path: path.write_text("a,b\n1,2\n"), "not a safetensors file"),
        (lambda path: save_file({"mean": samples()}, path), "not a checkpoint of a streaming norm"),
        (lambda path: nf.save_checkpoint(path, {"a": trained()}), "no layer ''; it has 'a'"),
        (lambda path: nf.StreamNorm(5, 8).save(path), "mean is 5xf32.* width of 37"),
        (edited(stream_norm_version=2), "version 2.* use a newer one"),
        (edited(beta=None), "has no beta"),
        (edited(**{"adam.second.beta": None}), "has no adam.second.beta"),
        (edited(gamma=np.ones(WIDTH, np.int32)), "gamma is 37xi32"),
        (edited(seen=-1), "seen must be one whole number"),
        (edited(seen=[1, 2]), "seen must be one whole number"),
        (edited(window=np.nan), "window must be one whole number"),
    ],
)
def test_a_bad_file_is_refused_and_changes_nothing(damage, words, path):
    trained(seed=1).save(path)
    damage(path)
    layer, twin = trained(), trained()
    for each in (layer, twin):
        train(each, samples(1), batch=2)
    with pytest.raises(nf.Error, match=f"{path.name}: .*{words}"):
        layer.load(path)
    assert_trains_alike(layer, twin, samples(2), tolerance=0)


def test_a_file_that_is_cut_anywhere_is_refused(path):
    trained(seed=1).save(path)
    layer = trained()
    for length in range(path.stat().st_size - 1, -1, -1):
        os.truncate(path, length)
        with pytest.raises(nf.Error):
            layer.load(path)
    assert_same_state(layer, trained())


def test_a_failed_save_leaves_the_old_file(path):
    trained().save(path)
    before = path.read_bytes()
    with pytest.raises(nf.Error, match=r"'a\.mean' is repeated"):
        nf.save_checkpoint(path, {"a": trained(), "a.mean": samples()})
    with pytest.raises(nf.Error, match="cannot write"):
        trained().save(path / "below")
    with pytest.raises(nf.Error, match="null"):
        trained(seed=1).save(f"{path}\0")
    assert path.read_bytes() == before and os.listdir(path.parent) == [path.name]


def model_of(seed, optimizer=None):
    parts = {"a": trained(seed=seed), "b.c": trained("sim", seed=seed + 1), "w": samples(2).T}
    parts["optimizer"] = optimizer or nf.Adam(0.1)
    parts["optimizer"].step(parts["w"], samples(2, seed=seed).T)
    return parts


def assert_same_model(found, expected):
    assert_array_equal(found["w"], expected["w"])
    for name in ("a", "b.c", "optimizer"):
        assert_same_state(found[name], expected[name])


def test_one_file_restores_a_whole_model(path):
    saved, restored, single = model_of(1), model_of(5), new_layer()
    nf.save_checkpoint(path, saved)
    nf.load_checkpoint(path, restored)
    for parts in (saved, restored):
        parts["optimizer"].step(parts["w"], samples(2).T)
    assert_same_model(restored, saved)
    single.load(path, "b.c")
    assert_same_state(single, saved["b.c"])


@pytest.mark.parametrize(
    "extra", [samples(3), new_layer(), nf.SGD(0.1), 5], ids=["tensor", "layer", "optimizer", "int"]
)
def test_a_model_is_never_restored_in_part(extra, path):
    nf.save_checkpoint(path, model_of(1))
    parts = model_of(5)
    with pytest.raises(nf.Error, match="extra"):
        nf.load_checkpoint(path, {**parts, "extra": extra})
    assert_same_model(parts, model_of(5))


@pytest.mark.parametrize("saved", [nf.Adam, nf.SGD])
def test_a_models_optimizer_of_another_kind_starts_afresh(saved, path):
    nf.save_checkpoint(path, model_of(1, saved(0.1)))
    parts = model_of(5, nf.SGD(0.1, 0.9))
    with pytest.warns(RuntimeWarning, match="starts afresh"):
        nf.load_checkpoint(path, parts)
    assert not parts["optimizer"].state_dict()


@DEVICES
def test_a_blend_mixes_four_tensors_and_keeps_the_rest(device, path):
    other = trained(seed=1)
    train(other, samples(2))
    other.save(path)
    theirs = other.state_dict()
    for source in (other, path, {name: theirs[name] for name in BLENDED}):
        layer = trained(device)
        train(layer, samples(1), batch=2)
        ours, sums = layer.state_dict(), layer.gradients()["beta"]
        layer.blend(source, 0.25)
        mixed = {name: 0.75 * ours[name] + 0.25 * theirs[name] for name in BLENDED}
        assert_same_state(layer, ours | mixed, 1e-15)
        assert_array_equal(layer.gradients()["beta"], sums)


def test_a_blend_takes_no_poison_and_refuses_mistakes():
    layer, theirs = trained(), trained(seed=1).state_dict()
    ours = layer.state_dict()
    for other, weight in ((theirs, 1.5), (theirs, np.nan), (nf.StreamNorm(5, 8), 0.5), ({}, 0.5)):
        with pytest.raises(nf.Error):
            layer.blend(other, weight)
    assert_same_state(layer, ours)
    theirs["mean"][0] = np.nan
    layer.blend(theirs, 1)
    assert_allclose(layer.state_dict()["mean"], [ours["mean"][0], *theirs["mean"][1:]], rtol=0)


# For each line of input, it forks a saver and kills it after that many seconds. Forking spares
# starting Python and compiling for each death.
SAVERS = """
import os, signal, sys, time
import numpy as np
import normfuse as nf

nf.set_num_threads(1)
layer, count = nf.StreamNorm(4096, 2**24), np.ones(50_000)
parts, x = {"norm": layer, "count": count}, np.ones(4096, np.float32)
layer(x)
nf.save_checkpoint(sys.argv[1], parts)
for delay in sys.stdin:
    nf.load_checkpoint(sys.argv[1], parts)
    parent = os.getpid()
    if (saver := os.fork()) == 0:
        while os.getppid() == parent:
            layer(x)
            count += 1
            nf.save_checkpoint(sys.argv[1], parts)
        os._exit(1)
    time.sleep(float(delay))
    os.kill(saver, signal.SIGKILL)
    print(os.waitstatus_to_exitcode(os.waitpid(saver, 0)[1]), flush=True)
"""


def test_a_process_that_is_killed_while_saving_leaves_a_checkpoint_that_loads(path):
    environment = {**os.environ, "PYTHONPATH": str(Path(nf.__file__).parents[1])}
    layer, count, delays = nf.StreamNorm(4096, 2**24), np.zeros(50_000), random.Random(0)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", SAVERS, path], env=environment, **pipes) as savers:
        deaths = 0
        # A file beside the checkpoint shows a death in the middle of a save.
        while deaths < 40 or count[0] == 1 or len(os.listdir(path.parent)) == 1:
            deaths += 1
            assert deaths < 1000
            savers.stdin.write(b"%f\n" % delays.uniform(0, 0.001 * deaths))
            assert int(savers.stdout.readline()) == -signal.SIGKILL
            before = count[0]
            nf.load_checkpoint(path, {"norm": layer, "count": count})
            assert count.min() == count.max() == layer.diagnostics().seen >= before
