"""Puts a kernel's call in the place of each region. Autograd runs its derived backward pass."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch.amp import autocast_mode

from ..._core import Error
from ..._module import Kernel, parse
from ..._ops.shapes import typical
from . import mutation
from .options import Options
from .regions import Region, partition
from .report import FusedCall, GraphReport, LeftOperation, name_of
from .source import Function
from .translation import Translation, fresh, translate
from .values import Left, Ruler, Seed, example_of, require


def draw_seed() -> int:
    """From PyTorch's generator, so that `manual_seed` and checkpointing repeat the masks."""
    return int(torch.randint(2**63 - 1, (), device="cpu"))


def make_ruler(length: int, like: Any) -> Any:
    return like.new_empty(length, dtype=torch.bool)


@cache
def _kernel_of(text: str, device: str | None, precision: str) -> Kernel:
    kernel: Kernel = parse(text, device, filename="<torch.compile>", precision=precision).fused
    return kernel


def _is_transform(node: Any) -> bool:
    module = getattr(node.target, "__module__", None) or ""
    return "functorch" in module or "forward_ad" in module or "dual" in name_of(node)


@contextlib.contextmanager
def _modes_followed() -> Iterator[Any]:
    """Gives a function to call on each node, which switches modes as the graph does."""
    entered: dict[Any, Any] = {}

    def follow(node: Any) -> None:
        if node.target is torch._C._set_grad_enabled:
            node.target(*node.args)
        elif node.target is autocast_mode._enter_autocast:
            entered[node] = node.target(*node.args)
        elif node.target is autocast_mode._exit_autocast and node.args[0] in entered:
            node.target(entered.pop(node.args[0]))

    with torch.set_grad_enabled(torch.is_grad_enabled()):
        try:
            yield follow
        finally:
            for mode in reversed(entered.values()):
                autocast_mode._exit_autocast(mode)


def _allows_tf32() -> bool:
    # Reading the older flag raises once the newer one has been set.
    matmul = torch.backends.cuda.matmul
    precision = getattr(matmul, "fp32_precision", None)
    return bool(precision == "tf32" if precision else matmul.allow_tf32)


class Rewriter:
    def __init__(self, module: Any, options: Options, report: GraphReport) -> None:
        self._module, self._options, self._report = module, options, report
        self._nodes = list(module.graph.nodes)
        self._translations: dict[Any, Translation] = {}
        self._reasons: dict[Any, str] = {}
        self._symbols = {
            example_of(node).node.expr: node
            for node in self._nodes
            if node.op == "placeholder" and isinstance(example_of(node), torch.SymInt)
        }

    def run(self) -> Any:
        """Call it in Dynamo's fake mode."""
        self._translate()
        for node, reason in mutation.resolve(self._module.graph, self._translations).items():
            if self._translations.pop(node, None):
                self._reasons[node] = reason
        calls = {}
        for region in partition(self._module.graph, self._translations):
            try:
                calls[region] = self._compile(region)
            except (Left, Error) as error:
                self._reasons.update(dict.fromkeys(region.members, str(error).partition("\n")[0]))
        return torch.fx.GraphModule(self._module, self._build(calls))

    def _translate(self) -> None:
        is_transformed = torch._C._are_functorch_transforms_active() or any(
            _is_transform(node) for node in self._nodes if node.op == "call_function"
        )
        with _modes_followed() as follow:
            for node in self._nodes:
                follow(node)
                if not node.op.startswith("call_"):
                    continue
                try:
                    require(not is_transformed, "the graph uses torch.func or forward-mode AD")
                    self._enter_checkpoint(node)
                    self._translations[node] = translate(node, self._options)
                except Left as reason:
                    self._reasons[node] = str(reason)

    def _enter_checkpoint(self, node: Any) -> None:
        if name_of(node) == "tag_activation_checkpoint" and node.args[0].op == "get_attr":
            name = node.args[0].target
            inner = getattr(self._module, name)
            if not inner.meta.get("normfuse"):
                rewritten = Rewriter(inner, self._options, self._report).run()
                rewritten.meta.update(inner.meta, normfuse=True)
                setattr(self._module, name, rewritten)
            raise Left("it is a checkpoint, whose own operations are listed too")

    def _compile(self, region: Region) -> tuple[Function, Kernel]:
        region.require_gain()
        function = Function(region, self._symbols)
        is_on_cpu = example_of(function.results[0]).is_cpu
        is_exact = is_on_cpu or not _allows_tf32()
        device = "sim" if is_on_cpu and self._options.simulate else None
        kernel = _kernel_of(function.text, device, "f32" if is_exact else "tf32")

        def stand_in(argument: Any) -> Any:
            if isinstance(argument, Ruler):
                return make_ruler(example_of(argument.node), fresh(example_of(function.results[0])))
            example = 0 if isinstance(argument, Seed) else example_of(argument)
            if not isinstance(example, torch.Tensor):
                return example
            return fresh(example).requires_grad_(example.requires_grad)

        with (
            torch.set_grad_enabled(region.members[function.results[0]].is_recorded),
            # The caller's own hooks, such as a checkpoint's, must not see this trial.
            torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda _: None),
        ):
            results = kernel(*map(stand_in, function.arguments))
        for node, result in zip(function.results, results, strict=True):
            for method, argument in function.ways_back[node]:
                result = getattr(result, method)(argument)
            require(_layout_of(result) == _layout_of(example_of(node)), "its strides would differ")
        return function, kernel

    def _build(self, calls: dict[Region, tuple[Function, Kernel]]) -> Any:
        graph, copies = torch.fx.Graph(), dict[Any, Any]()
        region_of = {node: region for region in calls for node in region.members}
        read_by_kernels: set[int] = set()
        for node in self._nodes:
            region = region_of.get(node)
            if region is None:
                translation = self._translations.get(node)
                target = translation.overwritten if translation else None
                if target and mutation.storages_of(target) & read_by_kernels:
                    # No later node reads it, and a backward kernel needs the old value.
                    for source in node.all_input_nodes:
                        if example_of(source) is example_of(target):
                            copies[source] = graph.call_method("clone", (copies[source],))
                copies[node] = graph.node_copy(node, copies.__getitem__)
                self._note_left(node)
            elif node is next(reversed(region.members)):
                function, kernel = calls[region]
                _add_call(graph, copies, function, kernel)
                for argument in function.arguments:
                    if not isinstance(argument, Seed | Ruler):
                        read_by_kernels |= mutation.storages_of(argument)
                names = (name_of(n) for n, member in region.members.items() if not member.is_view)
                self._report.fused.append(FusedCall(tuple(names), function.text))
        return graph

    def _note_left(self, node: Any) -> None:
        read = {storage for each in node.all_input_nodes for storage in mutation.storages_of(each)}
        is_work = mutation.storages_of(node) - read or mutation.targets_of(
            node, self._translations.get(node)
        )
        if node in self._reasons and is_work:
            self._report.left.append(LeftOperation(name_of(node), self._reasons[node], node.name))


def _layout_of(tensor: Any) -> tuple[Any, ...]:
    axes = zip(map(typical, tensor.shape), map(typical, tensor.stride()), strict=True)
    return tensor.dtype, [(size, stride if size > 1 else 0) for size, stride in axes]


def _add_call(graph: Any, copies: dict[Any, Any], function: Function, kernel: Kernel) -> None:
    def node_for(argument: Any) -> Any:
        if isinstance(argument, Ruler):
            first = copies[function.arguments[0]]
            return graph.call_function(make_ruler, (copies[argument.node], first))
        return graph.call_function(draw_seed) if isinstance(argument, Seed) else copies[argument]

    call = graph.call_function(kernel, tuple(map(node_for, function.arguments)))
    for i, node in enumerate(function.results):
        copies[node] = graph.call_function(operator.getitem, (call, i))
        for method, argument in function.ways_back[node]:
            copies[node] = graph.call_method(method, (copies[node], argument))
    for node in function.views:
        copies[node] = graph.node_copy(node, copies.__getitem__)
