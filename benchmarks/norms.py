"""Norms, as rms:4096x768xf32 or group_norm_silu:2x64x9x9xbf16:channels_last."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from functools import partial

import onednn_peers
import onnx_peers
import peers
import torch
from harness import Options, Race
from results import ONEDNN, ONNX
from workloads import DTYPES, TRAINING, Problem, Workload, kernel_of

CASES = [
    # Llama 3 8B: a token, a batch of tokens, a prompt and a training batch.
    *("rms:1x4096xf32", "rms:32x4096xbf16", "rms:512x4096xbf16"),
    *("rms:4096x4096xf32", "rms:4096x4096xbf16"),
    # GPT-2 and BERT.
    *("layer:1x768xf32", "layer:128x768xf32", "layer:8192x768xf32", "layer:8192x768xf16"),
    # Llama 3.2 1B, and the heads of Gated DeltaNet.
    *("add_rms:4096x2048xbf16", "gated_rms:32768x128xf32"),
    *("dynamic_tanh:4096x2048xf32", "row_softmax:4096x2048xf32"),
    # Stable Diffusion, ResNet-50 and ConvNeXt.
    *("group_norm_silu:2x320x64x64xf32", "group_norm_silu:2x320x64x64xbf16:channels_last"),
    *("batch_norm_silu:32x64x56x56xf32", "batch_norm_silu:32x64x56x56xf32:channels_last"),
    "channel_layer:16x96x56x56xf32",
]
ROW_NORMS = ["rms", "layer", "add_rms", "gated_rms", "dynamic_tanh", "row_softmax"]
IMAGE_NORMS = ["group_norm_silu", "batch_norm_silu", "channel_layer"]


def parse(text: str) -> Workload:
    ranks = dict.fromkeys(ROW_NORMS, (2, 3)) | dict.fromkeys(IMAGE_NORMS, (4,))
    is_image = text.split(":")[0] in IMAGE_NORMS
    workload = Workload.parse(text, ranks, ["channels_last"] * is_image)
    if workload.function == "group_norm_silu" and workload.sizes[1] % 32:
        raise ValueError("the channels must be a multiple of 32")
    return workload


def problem_of(workload: Workload) -> Problem:
    shape, eager = workload.sizes, getattr(peers, workload.function)
    channels = shape[1 if len(shape) == 4 else -1]
    lengths = {"w": channels, "gamma": channels, "beta": channels, "alpha": 1}
    torch.manual_seed(0)
    tensors = [
        torch.randn(lengths.get(name, shape)) for name in inspect.signature(eager).parameters
    ]
    if "channels_last" in workload.flags:
        tensors[0] = tensors[0].contiguous(memory_format=torch.channels_last)
    arguments = [tensor.to(DTYPES[workload.dtype]).requires_grad_() for tensor in tensors]
    seeds = [torch.randn_like(arguments[0]) for _ in range(1 + (workload.function == "add_rms"))]
    # PyTorch rounds between operators, and sums some gradients in the storage type.
    slack = 1, 50
    return Problem(
        workload, kernel_of("norms.fuse", workload.function), eager, arguments, seeds, slack
    )


def races(case: str, options: Options) -> Iterator[Race]:
    problem = problem_of(parse(case))
    function, arguments = problem.workload.function, problem.frozen
    for race in problem.races(options):
        seeds = problem.seeds if race.row.mode == TRAINING else None
        race.peer(ONEDNN, partial(onednn_peers.norm, function, arguments, seeds))
        if not seeds:
            if function == "group_norm_silu":
                race.peer(ONEDNN, partial(onednn_peers.norm, function, arguments, None, True))
            body = onnx_peers.NORMS[function]
            race.peer(ONNX, partial(onnx_peers.graph, body, arguments, problem.seeds))
        race.limit_by_copy()
        yield race
