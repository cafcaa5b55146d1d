"""Times a training step of whole models: eager, patched, with normfuse's backend, and Inductor.

Outputs and gradients are first compared with those in float64. The ways take turns in one process,
so that a change in the machine's speed meets them all. Needs transformers and diffusers, and
downloads the weights from Hugging Face; the VAE's are random.
"""

from __future__ import annotations

import argparse
import copy
import gc
import json
import math
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from harness import give_back_freed_memory, keep_freed_memory

import normfuse.torch

PAIRS = 40
WAYS = ("eager", "patched", "backend", "inductor")
COLUMNS = (
    "Model",
    "Way",
    "Step, ms",
    "Speed",
    "Peak, MiB",
    "Output error",
    "Gradient error",
)


@dataclass
class Job:
    model: Any
    inputs: dict[str, Any]
    outputs_of: Callable[[Any], tuple[Any, Any]] = lambda found: (found.loss, found.logits)


def language_model(name: str, small: bool) -> Job:
    import transformers

    config = transformers.AutoConfig.from_pretrained(name, use_cache=False)
    kind = "AutoModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoModelForCausalLM"
    model = getattr(transformers, kind).from_pretrained(name, config=config, dtype=torch.float32)
    tokens = torch.randint(1000, 20000, (1, 16) if small else (4, 128))
    # In this mode there is no dropout, so the results can be compared.
    return Job(model.eval(), {"input_ids": tokens, "labels": tokens})


def resnet(small: bool) -> Job:
    import transformers

    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    model.config.problem_type = "single_label_classification"  # Or the first step sets it.
    images = torch.randn((2, 3, 64, 64) if small else (8, 3, 224, 224))
    return Job(model.train(), {"pixel_values": images, "labels": torch.arange(len(images))})


def vae(small: bool) -> Job:
    from diffusers.models.autoencoders.vae import Decoder

    blocks = ("UpDecoderBlock2D",) * 2
    model = Decoder(4, 3, blocks, (32, 32) if small else (64, 128), layers_per_block=1)
    latents = torch.randn((1, 4, 8, 8) if small else (2, 4, 48, 48))
    return Job(model.train(), {"sample": latents}, lambda image: (image.square().mean(), image))


MODELS: dict[str, Callable[[bool], Job]] = {
    "gpt2": lambda small: language_model("openai-community/gpt2", small),
    "t5-small": lambda small: language_model("google-t5/t5-small", small),
    "smollm2": lambda small: language_model("HuggingFaceTB/SmolLM2-135M-Instruct", small),
    "resnet-50": resnet,
    "vae": vae,
}


@dataclass
class Figures:
    output_error: float
    gradient_error: float
    peak_mib: float = 0
    seconds: list[float] = field(default_factory=list)


class Runner:
    def __init__(self, job: Job, way: str) -> None:
        self.job, self.model = job, copy.deepcopy(job.model)
        if way == "patched":
            normfuse.torch.patch(self.model)
        backend = {"backend": "normfuse", "inductor": "inductor"}.get(way)
        self.call = torch.compile(self.model, backend=backend) if backend else self.model

    def step(self) -> tuple[Any, tuple[Any, ...]]:
        loss, output = self.job.outputs_of(self.call(**self.job.inputs))
        return output.detach(), torch.autograd.grad(loss, list(self.model.parameters()))

    def timed_step(self) -> float:
        wait = torch.cuda.synchronize if next(self.model.parameters()).is_cuda else lambda: None
        wait()
        start = time.perf_counter()
        self.step()
        wait()
        return time.perf_counter() - start

    def peak_mib(self) -> float:
        """How far a step raises the memory in use: activations, gradients and all scratch."""
        gc.collect()
        if next(self.model.parameters()).is_cuda:
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            self.step()
            return float(torch.cuda.max_memory_allocated() - before) / 2**20
        give_back_freed_memory()
        Path("/proc/self/clear_refs").write_text("5")
        before = resident_mib("VmRSS")
        with ThreadPoolExecutor(1) as new_thread:  # Which has none of the scratch that others keep.
            new_thread.submit(self.step).result()
        return resident_mib("VmHWM") - float(before)


def resident_mib(name: str) -> float:
    return int(Path("/proc/self/status").read_text().partition(f"{name}:")[2].split()[0]) / 1024


def distance(found: tuple[Any, ...], exact: tuple[Any, ...]) -> float:
    """The length of the difference, relative to that of `exact`."""
    error = sum(float((a - b).double().square().sum()) for a, b in zip(found, exact, strict=True))
    return math.sqrt(error / sum(float(b.double().square().sum()) for b in exact))


def measure(name: str, options: argparse.Namespace) -> dict[str, Figures]:
    keep_freed_memory()
    torch.manual_seed(0)
    job, ways, rounds = MODELS[name](options.small), ["eager", *options.ways], options.rounds
    job.model.to(options.device)
    job.inputs = {key: tensor.to(options.device) for key, tensor in job.inputs.items()}
    wide = {k: v.double() if v.is_floating_point() else v for k, v in job.inputs.items()}
    output, gradients = Runner(
        Job(copy.deepcopy(job.model).double(), wide, job.outputs_of), "eager"
    ).step()
    runners, figures = {way: Runner(job, way) for way in ways}, {}
    for way, runner in runners.items():
        print(f"  {way}: first step", file=sys.stderr, flush=True)
        own_output, own_gradients = runner.step()
        errors = distance((own_output,), (output,)), distance(own_gradients, gradients)
        figures[way] = Figures(*errors)
    del output, gradients, own_output, own_gradients
    for turn in range(rounds):
        print(f"  round {turn + 1} of {rounds}", file=sys.stderr, flush=True)
        for way, runner in runners.items():
            figures[way].seconds.append(runner.timed_step())
    for way, runner in runners.items():
        figures[way].peak_mib = runner.peak_mib()
    return figures


def speed_of_patch(name: str) -> float:
    """Norms are so little of a step that only many short turns, in pairs, show their effect."""
    job, ratios = MODELS[name](True), []
    runners = Runner(job, "eager"), Runner(job, "patched")
    for turn in range(PAIRS):
        seconds = {runner: runner.timed_step() for runner in runners[:: 1 if turn % 2 else -1]}
        ratios.append(seconds[runners[0]] / seconds[runners[1]])
    return statistics.median(ratios)


def time_in_norms(name: str, options: argparse.Namespace) -> tuple[float, float]:
    """The seconds of a step that eager's norms take, and the patched ones, each timed alone."""
    keep_freed_memory()
    job = MODELS[name](options.small)
    patched = copy.deepcopy(job.model)
    calls = []
    for path in normfuse.torch.patch(patched).changed:
        pair = job.model.get_submodule(path), patched.get_submodule(path)
        pair[0].register_forward_pre_hook(lambda _, x, pair=pair: calls.append((pair, x[0])))
    with torch.no_grad():
        job.model(**job.inputs)

    def seconds(norm: Any, x: Any) -> float:
        start = time.perf_counter()
        torch.autograd.grad(norm.forward(x), [x, *norm.parameters()], x.detach())
        return time.perf_counter() - start

    totals = [0.0, 0.0]
    for pair, x in calls:
        turns = [
            [seconds(norm, x.requires_grad_()) for norm in pair] for _ in range(options.rounds)
        ]
        for side, times in enumerate(zip(*turns, strict=True)):
            totals[side] += min(times)
    return totals[0], totals[1]


def is_within_rounding(own: Figures, eager: Figures) -> bool:
    """Where f32 itself is far from f64, as behind many ReLUs, eager's error is the measure."""
    pairs = (own.output_error, eager.output_error), (own.gradient_error, eager.gradient_error)
    return all(error <= max(1e-5, 3 * usual) for error, usual in pairs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--ways", nargs="+", choices=WAYS[1:], default=WAYS[1:])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--small", action="store_true", help="tiny inputs, to try the script")
    parser.add_argument("--norms", action="store_true", help="what patch alone gains, on the CPU")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"there is no model {unknown.pop()}")

    if options.norms:
        print(
            "| Model | Norms, eager, ms | Patched, ms | Speed of a small step |\n|---|---|---|---|"
        )
        for name in options.models or MODELS:
            times = " | ".join(f"{seconds * 1e3:.1f}" for seconds in time_in_norms(name, options))
            print(f"| {name} | {times} | {speed_of_patch(name):.2f} |", flush=True)
        return 0

    rows, is_right = {}, True
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for name in options.models or MODELS:
        print(name, file=sys.stderr, flush=True)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            figures = process.submit(measure, name, options).result()
        eager = figures["eager"]
        for way, own in figures.items():
            speed = min(eager.seconds) / min(own.seconds)
            print(
                f"| {name} | {way} | {min(own.seconds) * 1e3:.0f} | {speed:.2f} "
                f"| {own.peak_mib:.0f} "
                f"| {own.output_error:.0e} | {own.gradient_error:.0e} |",
                flush=True,
            )
            if way != "inductor" and not is_within_rounding(own, eager):
                print(f"error: {name}, {way}, differs from eager", file=sys.stderr)
                is_right = False
        rows[name] = {way: asdict(own) for way, own in figures.items()}
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
