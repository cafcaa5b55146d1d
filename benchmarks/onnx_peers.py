"""The functions as graphs for ONNX Runtime, in its fused operators. It has no backward pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from harness import Entry, Unsupported
from results import ONNX
from torch import Tensor

_TYPES = {
    torch.float32: ("float", 1),
    torch.bool: ("bool", 9),
    torch.float16: ("float16", 10),
    torch.bfloat16: ("bfloat16", 16),
}
_SILU = "com.microsoft.QuickGelu <alpha = 1.0>"
_RMS = "RMSNormalization <epsilon = 1e-6>"
# Arguments are a, b, c and d, and results are y and z.
NORMS = {
    "rms": f"y = {_RMS} (a, b)",
    "layer": "y = LayerNormalization (a, b, c)",
    "add_rms": 'y, "", "", z = com.microsoft.SkipSimplifiedLayerNormalization <epsilon = 1e-6>'
    " (a, b, c)",
    "gated_rms": f"n = {_RMS} (a, c) g = {_SILU} (b) y = Mul (n, g)",
    "dynamic_tanh": "s = Mul (a, b) t = Tanh (s) u = Mul (t, c) y = Add (u, d)",
    "row_softmax": "y = Softmax (a)",
    "group_norm_silu": f"n = GroupNormalization <num_groups = 32> (a, b, c) y = {_SILU} (n)",
    # It must be given running statistics, which it overwrites.
    "batch_norm_silu": "m0 = Abs (b) v0 = Abs (c)"
    f" n, m, v = BatchNormalization <training_mode = 1> (a, b, c, m0, v0) y = {_SILU} (n)",
    "channel_layer": "t = Transpose <perm = [0, 2, 3, 1]> (a) n = LayerNormalization (t, b, c)"
    " y = Transpose <perm = [0, 3, 1, 2]> (n)",
}
PRODUCTS = {
    "plain": "y = {gemm} (a, b)",
    "bias_relu": "h = {gemm} (a, b, c) y = Relu (h)",
    "bias_gelu": "h = {gemm} (a, b) y = com.microsoft.FastGelu (h, c)",
    "rms_product": f"n = {_RMS} (a, b) y = {{gemm}} (n, c)",
    "gated": f"g = {{gemm}} (a, b) u = {{gemm}} (a, c) s = {_SILU} (g) y = Mul (s, u)",
}


def _declared(tensors: dict[str, Tensor]) -> str:
    return ", ".join(f"{_TYPES[t.dtype][0]}{list(t.shape)} {name}" for name, t in tensors.items())


def _session(
    body: str, inputs: dict[str, Tensor], outputs: dict[str, Tensor], constants: dict[str, Tensor]
) -> Any:
    import onnx
    import onnxruntime
    from onnxruntime.capi import onnxruntime_pybind11_state as errors

    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>'
        f"peer ({_declared(inputs)}) => ({_declared(outputs)}) {{ {body} }}"
    )
    for name, tensor in constants.items():
        data = tensor.view(torch.uint8).numpy().tobytes()
        model.graph.initializer.append(
            onnx.helper.make_tensor(name, _TYPES[tensor.dtype][1], tensor.shape, data, raw=True)
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    try:
        return onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
    except (errors.NotImplemented, errors.InvalidGraph) as error:
        if outputs["y"].dtype == torch.float32:
            raise
        raise Unsupported("no operator for this type") from error


def graph(
    body: str, arguments: Sequence[Tensor], like: Sequence[Tensor], are_constant: bool = False
) -> Entry:
    """Bound to the arguments and to results made once. All but the first may be constants."""
    if not all(argument.is_contiguous() for argument in arguments):
        raise Unsupported("no operator for this layout")
    inputs = dict(zip("abcd", arguments, strict=False))
    constants = {name: inputs.pop(name) for name in list(inputs)[1:] if are_constant}
    results = [torch.empty(tensor.shape, dtype=tensor.dtype) for tensor in like]
    outputs = dict(zip("yz", results, strict=False))
    session = _session(body, inputs, outputs, constants)
    binding = session.io_binding()
    for bind, tensors in (binding.bind_input, inputs), (binding.bind_output, outputs):
        for name, tensor in tensors.items():
            bind(name, "cpu", 0, _TYPES[tensor.dtype][1], list(tensor.shape), tensor.data_ptr())

    def run(_kept_alive: object = inputs) -> list[Tensor]:
        session.run_with_iobinding(binding)
        return results

    return Entry(run, pool=ONNX)


def product(
    function: str, arguments: list[Tensor], like: Sequence[Tensor], are_constant: bool
) -> Entry:
    is_transposed = not all(argument.is_contiguous() for argument in arguments)
    stored = [a.T if is_transposed and a.dim() == 2 else a for a in arguments[1:]]
    body = PRODUCTS[function].format(gemm=f"Gemm <transB = {int(is_transposed)}>")
    return graph(body, [arguments[0], *stored], like, are_constant)


def attention(arguments: list[Tensor], like: Tensor, is_causal: bool, is_strided: bool) -> Entry:
    """Heads that lie side by side are its form of rank 3."""
    attributes, operands = f"is_causal = {int(is_causal)}", ", ".join("abcd"[: len(arguments)])
    heads = arguments[0].shape[1]
    if is_strided:
        attributes += f", q_num_heads = {heads}, kv_num_heads = {arguments[1].shape[1]}"
        like, *flat = (t.transpose(1, 2).flatten(2) for t in (like, *arguments[:3]))
        arguments = flat + arguments[3:]
    entry = graph(f"y = Attention <{attributes}> ({operands})", arguments, [like])
    if not is_strided:
        return entry
    return Entry(
        entry.step, ONNX, checked=lambda: entry.step()[0].unflatten(2, (heads, -1)).transpose(1, 2)
    )
