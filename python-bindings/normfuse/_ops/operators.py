"""`torch.ops.normfuse`: three operators that serve every kernel.

Each takes a Form, and the strides with which the call was traced. Those decide the layout of the
results and the tape, so a tensor that arrives with others is copied first.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .. import _core
from .._core import Error
from .._torch import refuse_second_derivative, restride
from .form import Form, parse, record_of
from .shapes import Shapes, card_of

_LIBRARY = torch.library.Library("normfuse", "DEF")
_CALL = "str form, Tensor[] tensors, Scalar[] scalars, SymInt[] strides"
_SCHEMAS = (
    # Gives the results, a changed copy of each tensor that `updated` has a bit for, and the tape.
    f"forward({_CALL}, int updated, SymInt tape_bytes) -> Tensor[]",
    # For a call with no gradients. `tensors` lacks the states, which are changed in place.
    f"update({_CALL}, int updated, Tensor(a!)[] states, Tensor(b!)[] results) -> ()",
    # `tensors` has those that the backward pass reads, and then the tape.
    f"backward({_CALL}, SymInt[] sizes, Tensor?[] cotangents) -> Tensor[]",
)
for _schema in _SCHEMAS:
    _LIBRARY.define(_schema, tags=(torch.Tag.pt2_compliant_tag,))


def chosen(form: Form, bits: int) -> list[int]:
    """The places, among the tensors, of the parameters that have a bit."""
    return [i for i, position in enumerate(form.tensor_positions) if bits >> position & 1]


def sizes_of(tensors: Sequence[Any]) -> list[Any]:
    return [size for tensor in tensors for size in tensor.shape]


def _is_laid_out(tensor: Any, strides: tuple[int, ...]) -> bool:
    if tensor.stride() == strides or tensor.numel() == 0:
        return True
    axes = zip(tensor.shape, tensor.stride(), strides, strict=True)
    return all(size == 1 or own == traced for size, own, traced in axes)


def _as_traced(form: Form, tensors: Sequence[Any], strides: Sequence[int]) -> list[Any]:
    return [
        tensor if _is_laid_out(tensor, steps) else restride(tensor, steps)
        for tensor, steps in zip(tensors, form.by_tensor(strides), strict=True)
    ]


def _run(form: Form, tensors: list[Any], scalars: list[Any], tape_bytes: int) -> list[Any]:
    tape = tensors[0].new_empty(tape_bytes, dtype=torch.int8)
    found = _core.forward_onto(form.kernel, form.arguments(tensors, scalars), form.gradients, tape)
    return [*(() if found is None else found if type(found) is tuple else (found,)), tape]


def _forward(
    text: str, tensors: list[Any], scalars: list[Any], strides: list[int], updated: int, size: int
) -> list[Any]:
    form = parse(text)
    tensors = _as_traced(form, tensors, strides)
    if not updated:
        return _run(form, tensors, scalars, size)
    for i in chosen(form, updated):
        tensors[i] = restride(tensors[i], tensors[i].stride())
    *results, tape = _run(form, tensors, scalars, size)
    return [*results, *(tensors[i].contiguous() for i in chosen(form, updated)), tape]


def _fake_forward(
    text: str, tensors: list[Any], scalars: list[Any], strides: list[Any], updated: int, size: Any
) -> list[Any]:
    form = parse(text)
    shapes = Shapes(form, sizes_of(tensors), strides, scalars, tensors[0].device)
    states = [tensors[i].new_empty(tensors[i].shape) for i in chosen(form, updated)]
    return [*shapes.results(), *states, tensors[0].new_empty(size, dtype=torch.int8)]


def _update(
    text: str,
    tensors: list[Any],
    scalars: list[Any],
    strides: list[int],
    updated: int,
    states: list[Any],
    results: list[Any],
) -> None:
    form, tensors = parse(text), list(tensors)
    places = chosen(form, updated)
    for i, state in zip(places, states, strict=True):
        tensors.insert(i, state)
    tensors = _as_traced(form, tensors, strides)
    found = _run(form, tensors, scalars, 0)[:-1] + [tensors[i] for i in places]
    for target, value in zip([*results, *states], found, strict=True):
        if target is not value:
            target.copy_(value)


def _backward(
    text: str,
    tensors: list[Any],
    scalars: list[Any],
    strides: list[int],
    sizes: list[int],
    cotangents: list[Any],
) -> list[Any]:
    card = card_of(tensors[-1].device)
    record = record_of(parse(text), tuple(sizes), tuple(strides), tuple(scalars), card)
    saved = tuple(tensors if record.has_tape else tensors[:-1])
    return [found for found in record.backward(saved, tuple(cotangents), ()) if found is not None]


def _fake_backward(
    text: str,
    tensors: list[Any],
    scalars: list[Any],
    strides: list[Any],
    sizes: list[Any],
    cotangents: list[Any],
) -> list[Any]:
    form = parse(text)
    shapes = Shapes(form, sizes, strides, scalars, tensors[-1].device)
    return [shapes.gradient(i) for i in form.tensor_positions if form.gradients >> i & 1]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Any]) -> None:
    text, tensors, scalars, strides, updated, _ = inputs
    form, sizes = parse(text), sizes_of(tensors)
    outline = Shapes(form, sizes, strides, scalars, tensors[0].device).outline
    count = len(outline.results)
    latest = dict(enumerate(tensors)) | dict(
        zip(chosen(form, updated), output[count:], strict=False)
    )
    ctx.save_for_backward(*(latest[i] for i in chosen(form, outline.kept)), output[-1])
    ctx.mark_non_differentiable(*(output[i] for i in outline.constant_results), *output[count:])
    ctx.set_materialize_grads(False)
    ctx.call = text, scalars, strides, sizes, count


def _differentiate(ctx: Any, cotangents: list[Any]) -> tuple[Any, ...]:
    refuse_second_derivative("a normfuse kernel")
    text, scalars, strides, sizes, count = ctx.call
    form = parse(text)
    places = chosen(form, form.gradients)
    for i, position in enumerate(form.tensor_positions):
        is_possible = form.kernel._kinds[position] == "Tensor"
        if ctx.needs_input_grad[1][i] and is_possible and i not in places:
            raise Error(
                f"{form.kernel.__name__} was traced while {form.kernel._names[position]} required "
                "no gradient; trace it again"
            )
    saved = list(ctx.saved_tensors)
    found = backward(text, saved, scalars, strides, sizes, cotangents[:count]) if places else []
    by_place = dict(zip(places, found, strict=True))
    gradients = [by_place.get(i) for i in range(len(form.tensor_positions))]
    # To autograd, an empty list is a list of tensors, and any other list of numbers is one input.
    return None, gradients, None if scalars else [], None if strides else [], None, None


for _name, _real, _fake in (
    ("forward", _forward, _fake_forward),
    ("update", _update, lambda *arguments: None),
    ("backward", _backward, _fake_backward),
):
    _LIBRARY.impl(_name, torch.compiler.disable(_real), "CompositeExplicitAutograd")
    torch.library.register_fake(f"normfuse::{_name}", _fake, lib=_LIBRARY)
torch.library.register_autograd(
    "normfuse::forward", _differentiate, setup_context=_save, lib=_LIBRARY
)

forward = torch.ops.normfuse.forward.default
update = torch.ops.normfuse.update.default
backward = torch.ops.normfuse.backward.default
