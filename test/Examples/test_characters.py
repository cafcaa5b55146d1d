"""The character model of examples/characters, as a user runs it, and against PyTorch."""

import json
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

PROGRAM = Path(__file__).parents[2] / "build/examples/example-characters"
TEXT = "".join(f"{n} · {n} is {n * n}, naïvely 🙂\n" for n in range(60))
TINY = "--layers=1 --width=16 --heads=2 --context=8 --batch=2 --report=1"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "text").write_text(TEXT, "utf-8")

    def run(words, status=0):
        done = subprocess.run([PROGRAM, *words.split()], cwd=tmp_path, capture_output=True)
        assert done.returncode == status, done.stderr.decode()
        return (done.stderr if status else done.stdout).decode()

    return run


def losses_in(printed):
    return [float(loss) for loss in re.findall(r"^step .* loss (\S+)", printed, re.MULTILINE)]


def random_bits(seed, counter):
    def scramble(key):
        key = (key + 0x9E3779B97F4A7C15) % 2**64
        key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        key = (key ^ key >> 27) * 0x94D049BB133111EB % 2**64
        return key ^ key >> 31

    return scramble(scramble(seed) + counter)


class Peer:
    """The model of a checkpoint, in PyTorch."""

    def __init__(self, path):
        self.torch = pytest.importorskip("torch")
        saved = load_file(path)
        self.layers, self.heads = int(saved["run.layers"]), int(saved["run.heads"])
        self.alphabet = "".join(map(chr, saved["run.alphabet"]))
        self.weights = {
            name: self.torch.tensor(array, requires_grad=True)
            for name, array in saved.items()
            if not name.startswith(("run.", "adam."))
        }

    def tokens(self, text):
        return self.torch.tensor([self.alphabet.index(letter) for letter in text])

    def logits(self, tokens):
        f, top = self.torch.nn.functional, self.weights

        def norm(x, gamma, beta):
            return f.layer_norm(x, gamma.shape, gamma, beta)

        x = top["letters"][tokens] + top["positions"][: tokens.shape[1]]
        for depth in range(self.layers):
            w = {
                name.removeprefix(f"layers.{depth}."): top[name]
                for name in top
                if f".{depth}." in name
            }
            unit = norm(x, w["gamma"][0], w["beta"][0])
            parts = (
                (unit @ m).unflatten(-1, (self.heads, -1)).transpose(1, 2)
                for m in w["attention"][:3]
            )
            mixed = f.scaled_dot_product_attention(*parts, is_causal=True)
            x = x + mixed.transpose(1, 2).flatten(2) @ w["attention"][3]
            hidden = norm(x, w["gamma"][1], w["beta"][1]) @ w["up"] + w["up_bias"]
            x = x + f.gelu(hidden, approximate="tanh") @ w["down"] + w["down_bias"]
        return norm(x, top["gamma"], top["beta"]) @ top["head"]

    def train(self, steps, batch, context, lr=3e-3):
        torch, text = self.torch, self.tokens(TEXT)
        groups = [
            {"params": [w], "weight_decay": 0 if re.search("gamma|beta|bias", name) else 0.01}
            for name, w in self.weights.items()
        ]
        optimizer = torch.optim.AdamW(groups)
        for step in range(1, steps + 1):
            starts = (random_bits(random_bits(0, step), row) for row in range(batch))
            starts = (bits % (len(text) - context) for bits in starts)
            pieces = torch.stack([text[start : start + context + 1] for start in starts])
            logits = self.logits(pieces[:, :-1])
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), pieces[:, 1:].flatten())
            optimizer.zero_grad()
            loss.backward()
            for group in optimizer.param_groups:
                group["lr"] = lr * min(step / 20, 1)
            optimizer.step()
            yield loss.item()


def test_fifty_steps_and_the_sample_are_pytorchs(run, tmp_path):
    run("text --checkpoint=model --steps=0 --sample=0")
    expected = list(Peer(tmp_path / "model").train(50, batch=16, context=64))
    printed = run(
        "text --checkpoint=model --steps=50 --report=1 --dropout=0 --profile=trace "
        "--prompt=12 --sample=100 --temperature=0"
    )
    np.testing.assert_allclose(losses_in(printed), expected, rtol=0, atol=1e-3)
    assert expected[-1] < expected[0] / 2

    peer, first = Peer(tmp_path / "model"), 0
    tokens = peer.tokens(printed.partition("sample:\n")[2][:-1])
    assert len(tokens) == 102
    for end in range(2, 102):
        first += 32 if end - first > 64 else 0
        logits = peer.logits(tokens[None, first:end])[0, -1]
        assert logits[tokens[end]] > logits.max() - 1e-4

    events = json.loads((tmp_path / "trace").read_text())["traceEvents"]
    assert [event["name"] for event in events[:4]] == ["embed", "layer", "layer", "loss"]
    assert all(event["dur"] > 0 for event in events)
    assert re.search(r"^layer, backward +2 ", printed, re.MULTILINE)


def test_the_simulator_follows_the_cpu_and_a_resumed_run_is_the_same(run, tmp_path):
    whole = run(f"text {TINY} --steps=4 --sample=3 --checkpoint=whole")
    simulated = run(f"text {TINY} --steps=3 --sample=2 --device=sim")
    np.testing.assert_allclose(losses_in(simulated), losses_in(whole)[:3], rtol=0, atol=1e-4)

    # The same text, as Windows saves it.
    (tmp_path / "windows").write_text(TEXT, "utf-8-sig", newline="\r\n")
    (tmp_path / "wide").write_text(TEXT, "utf-16", newline="\r\n")
    run(f"windows {TINY} --steps=2 --sample=0 --checkpoint=parts")
    resumed = run("wide --batch=2 --report=1 --steps=4 --sample=3 --checkpoint=parts")
    assert losses_in(resumed) == losses_in(whole)[2:]
    assert resumed.partition("sample:")[2] == whole.partition("sample:")[2]
    assert (tmp_path / "parts").read_bytes() == (tmp_path / "whole").read_bytes()


def test_a_tiny_text_trains_and_an_interruption_saves(tmp_path):
    (tmp_path / "text").write_text("ab")
    command = [PROGRAM, "text", *TINY.split(), "--steps=1000000000", "--checkpoint=model"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        printed = "".join(process.stdout.readline() for _ in range(60))
        process.send_signal(signal.SIGINT)
        losses = losses_in(printed + process.stdout.read())
    assert process.returncode == 0
    assert losses[-1] < losses[0] / 2
    assert load_file(tmp_path / "model")["run.step"] == len(losses)


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"", "has fewer than two characters"),
        (b"\xef\xbb\xbf\r\n", "has fewer than two characters"),
        (b"one\ncaf\xe9 au lait", "text:2: this is not UTF-8"),
        (b"a\xc0\xafb", "text:1: this is not UTF-8"),
        (b"a\0b\0", "text:1: this is not UTF-8"),
        (b"\xff\xfea\0\x00\xd8", "text:1: this is not UTF-16"),
    ],
)
def test_a_file_that_is_no_text(run, tmp_path, contents, words):
    (tmp_path / "text").write_bytes(contents)
    assert words in run("text", status=1)


def test_mistakes_change_no_file(run, tmp_path):
    run(f"text {TINY} --steps=0 --sample=0 --checkpoint=model")
    save_file({"other": np.ones(3)}, tmp_path / "foreign")
    (tmp_path / "cut").write_bytes((tmp_path / "model").read_bytes()[:-5])
    (tmp_path / "greek").write_text("λμπ", "utf-8")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for words, status, message in [
        ("", 2, "name a text file"),
        ("text --steps ten", 2, "--steps takes a whole number"),
        ("text --dropout=nan", 2, "--dropout takes a number from 0 to 1"),
        ("text --lr", 2, "--lr needs a value"),
        ("text --rate=1", 2, "'--rate=1' is not an option"),
        ("absent", 1, "absent"),
        ("text --heads=5", 1, "--width must be a multiple of --heads"),
        ("text --device=tpu", 1, "unknown device"),
        ("text --prompt=Ω", 1, "--prompt has the character 'Ω'"),
        ("text --checkpoint=nowhere/model", 1, "nowhere/model"),
        ("text --checkpoint=model --width=32", 1, "has a model with --width 16"),
        ("greek --checkpoint=model", 1, "greek has the character 'λ'"),
        ("text --checkpoint=foreign", 1, "run.layers"),
        ("text --checkpoint=cut", 1, "cut"),
        ("text --checkpoint=text", 1, "text"),
    ]:
        assert message in run(words, status), words
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
