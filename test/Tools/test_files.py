"""The tool's files, against NumPy's and safetensors' own readers and writers."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

safetensors = pytest.importorskip("safetensors.numpy")

ROOT = Path(__file__).parents[2]
SMALL = Path(__file__).parent / "Inputs/small.fuse"


def run(source, *words):
    return subprocess.run(
        [ROOT / "build/bin/normfuse", "run", source, *words], capture_output=True, text=True
    )


def succeed(source, *words):
    done = run(source, *words)
    assert done.returncode == 0, done.stderr
    return done.stdout


def normal(*shape, dtype="f4", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


@pytest.mark.parametrize(
    ("shape", "dtype", "order", "version"),
    [
        ((3, 5), "<f4", "C", (1, 0)),
        ((3, 5, 2), ">f8", "F", (2, 0)),
        ((7,), ">f2", "C", (3, 0)),
        ((), "<f4", "C", (1, 0)),
        ((0, 4), "<f4", "F", (1, 0)),
    ],
)
def test_npy_comes_back_unchanged(tmp_path, shape, dtype, order, version):
    x = np.array(normal(*shape, dtype=dtype), order=order)
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array(file, x, version)
    succeed(SMALL, "same", f"x={tmp_path}/x.npy", "-o", tmp_path / "y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), x.astype(dtype[1:]), strict=True)


def test_bf16_and_awkward_names(tmp_path):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    x = normal(4, 9, dtype=bfloat16)
    path = tmp_path / "a b:c=d é.safetensors"
    safetensors.save_file({"dense/kernel:0": x, "ids": np.arange(3)}, path, {"format": "np"})
    succeed(SMALL, "same", f"x={path}:dense/kernel:0", "-o", path)
    np.testing.assert_array_equal(safetensors.load_file(path)["out"], x, strict=True)


def read_back(value):
    succeed(SMALL, "same", f"x={value}", "-o", "y.npy")
    return np.load("y.npy")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("is_zip64", [False, True])
def test_npz(tmp_path, monkeypatch, save, is_zip64):
    monkeypatch.chdir(tmp_path)
    if is_zip64:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    arrays = {"x": normal(300, 90), "größe 1/a": normal(3, 5, dtype=">f8").T, "e": normal(0)}
    save("a b.npz", **arrays, names=np.array([None]))
    for name, array in arrays.items():
        np.testing.assert_array_equal(read_back(f"a b.npz:{name}"), array)
    np.testing.assert_array_equal(read_back("a b.npz"), arrays["x"])


def test_a_sharded_model_in_a_hub_cache_needs_only_the_one_shard(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("blobs", "snapshot é"):
        Path(folder).mkdir()
    shards = {"ln.weight": "model-2.safetensors", "wte": "model-1.safetensors"}
    Path("blobs/1f").write_text(json.dumps({"metadata": {}, "weight_map": shards}, indent=2))
    safetensors.save_file({"ln.weight": normal(5)}, "blobs/2e")
    Path("snapshot é/model.safetensors.index.json").symlink_to("../blobs/1f")
    Path("snapshot é/model-2.safetensors").symlink_to("../blobs/2e")
    found = read_back("snapshot é/model.safetensors.index.json:ln.weight")
    np.testing.assert_array_equal(found, normal(5))


def test_a_shard_that_no_argument_needs_may_be_absent(tmp_path):
    x, index = normal(4, 9), tmp_path / "index.json"
    safetensors.save_file({"x": x, "keep": x > 0}, tmp_path / "one")
    index.write_text(json.dumps({"weight_map": {"x": "one", "keep": "one", "other": "absent"}}))
    succeed(SMALL, "masked", f"x={index}", f"keep={index}", "-o", tmp_path / "y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), np.maximum(x, 0))


def test_a_mask_and_tensors_named_as_their_parameters(tmp_path):
    x = normal(4, 9)
    path = tmp_path / "in.safetensors"
    safetensors.save_file({"x": x, "keep": x > 0}, path)
    succeed(SMALL, "masked", f"x={path}", f"keep={path}", "-o", tmp_path / "y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), np.maximum(x, 0))


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_layer_norm_with_gradients(tmp_path, monkeypatch, device):
    monkeypatch.chdir(tmp_path)
    x, dy, gamma, beta = normal(6, 40), normal(6, 40, seed=1), normal(40, seed=2), normal(40)
    for name, array in (("act", x), ("dy", dy), ("b", beta)):
        np.save(name, array)
    safetensors.save_file({"ln_f.weight": gamma}, "model.safetensors")
    words = "layer x=act.npy gamma=model.safetensors:ln_f.weight beta=b.npy eps=0.25"
    options = f"--grad out=dy.npy -o result.safetensors --device {device}"
    succeed(ROOT / "examples/norms.fuse", *words.split(), *options.split())

    scale = 1 / np.sqrt(x.var(-1, np.float64, keepdims=True) + 0.25)
    unit = (x - x.mean(-1, np.float64, keepdims=True)) * scale
    g = dy * gamma
    dx = scale * (g - g.mean(-1, keepdims=True) - unit * (g * unit).mean(-1, keepdims=True))
    expected = {
        "out": unit * gamma + beta,
        "grad.x": dx,
        "grad.gamma": (dy * unit).sum(0),
        "grad.beta": dy.sum(0),
    }
    result = safetensors.load_file("result.safetensors")
    assert result.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(result[name], values, rtol=1e-5, atol=1e-5)


def test_without_an_output_file_the_values_are_printed(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(10.0).reshape(2, 5))
    printed = succeed(SMALL, "scaled", f"x={tmp_path}/x.npy", "factor=-0.5")
    assert printed == "out: 2x5xf64 = -0 -0.5 -1 -1.5 -2 -2.5 -3 -3.5 ...\n"


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("m.safetensors:wieght", "did you mean 'weight'?"),
        ("m.safetensors:ids", "has type U8"),
        ("m.safetensors", "holds 2 tensors"),
        ("objects.npy", "'|O' is not supported"),
        ("archive.npz:y", "did you mean 'x'?"),
        ("flipped.npz", "flipped.npz:x: the zip archive is damaged"),
        ("short.npz", "damaged or cut short"),
        ("bzip2.npz", "compressed in a way that NumPy does not use"),
        ("model.pt:x", "a pickle from torch.save"),
        ("config.json", "it has no 'weight_map'"),
        ("absent.json", "gone.safetensors: cannot read"),
        ("outside.json", "the shard of 'x' is not a file in the index's folder"),
    ],
)
def test_bad_input_leaves_the_output_alone(tmp_path, monkeypatch, value, message):
    monkeypatch.chdir(tmp_path)
    safetensors.save_file(
        {"weight": normal(3), "ids": np.arange(3, dtype=np.uint8)}, "m.safetensors"
    )
    np.save("objects.npy", np.array([None]))
    np.savez("archive.npz", x=normal(3))
    whole = Path("archive.npz").read_bytes()
    Path("flipped.npz").write_bytes(whole.replace(normal(3).tobytes(), (-normal(3)).tobytes()))
    Path("short.npz").write_bytes(whole[:-9])
    for name, member in (("bzip2.npz", "x.npy"), ("model.pt", "model/data.pkl")):
        with zipfile.ZipFile(name, "w", zipfile.ZIP_BZIP2) as archive:
            archive.writestr(member, "")
    Path("config.json").write_text("{}")
    for name, shard in (("absent", "gone.safetensors"), ("outside", "../m.safetensors")):
        Path(f"{name}.json").write_text(json.dumps({"weight_map": {"x": shard}}))
    Path("y.npy").write_text("old")
    done = run(SMALL, "same", f"x={value}", "-o", "y.npy")
    assert (done.returncode, Path("y.npy").read_text()) == (1, "old")
    assert message in done.stderr


def test_the_demo_without_a_network(tmp_path):
    cache = str(tmp_path / "empty")
    done = subprocess.run(
        [sys.executable, ROOT / "scripts/demo.py", "--output", tmp_path],
        env={**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": cache},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "generated data" in done.stdout
    assert ".target sm_90a" in (tmp_path / "rms.ptx").read_text()


def test_a_state_moves_once_and_its_file_stays(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x", np.array([[1], [2], [3], [4]], "f4"))
    np.save("one", np.ones(1, "f4"))
    words = "batch x=x.npy m=one.npy v=one.npy --grad out=x.npy -o r.safetensors"
    succeed(SMALL, *words.split())
    result = safetensors.load_file("r.safetensors")
    assert result.keys() == {"out", "state.m", "state.v", "grad.x"}
    np.testing.assert_allclose([result["state.m"], result["state.v"]], [[1.15], [16 / 15]], 1e-6)
    assert np.load("one.npy") == 1


def test_8_bit_results_are_read_by_pytorch(tmp_path):
    torch = pytest.importorskip("torch")
    load_file = pytest.importorskip("safetensors.torch").load_file
    (tmp_path / "f.fuse").write_text(
        "def f(x: Tensor[N]): return cast(x, f8e4m3), cast(x, f8e5m2), cast(x, i8)"
    )
    x = np.array([0.3, -2.5, 100], "f4")
    np.save(tmp_path / "x", x)
    succeed(tmp_path / "f.fuse", "f", f"x={tmp_path}/x.npy", "-o", tmp_path / "r.safetensors")
    result = load_file(tmp_path / "r.safetensors")
    assert [result[f"out{i}"].dtype for i in range(3)] == [
        torch.float8_e4m3fn,
        torch.float8_e5m2,
        torch.int8,
    ]
    values = [result[f"out{i}"].float().tolist() for i in range(3)]
    assert values == [[0.3125, -2.5, 96], [0.3125, -2.5, 96], [0, -2, 100]]
