"""Gathers translated nodes into regions, each of which becomes one function of the language.

A region grows along its results until something else reads one. A product starts a new region, so
a model's layers give the same few functions, and each is compiled once.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch

from .mutation import storages_of
from .report import name_of
from .translation import Translation, is_pytorchs_own
from .values import Work, example_of, require

_MAX_NODES = 96
_MAX_INPUTS = 24
_MAX_PRODUCTS = 2
_GRADIENT_READERS = ("register_hook", "retain_grad", "grad", "backward")


@dataclass(eq=False)
class Region:
    members: dict[Any, Translation] = field(default_factory=dict)

    def count(self, *kinds: Work) -> int:
        return sum(translation.count(*kinds) for translation in self.members.values())

    def inputs(self) -> set[Any]:
        read = {each.node for member in self.members.values() for each in member.inputs}
        return read - self.members.keys()

    def reads(self, storages: set[int], only_states: bool = False) -> bool:
        return any(
            (each.is_state or not only_states) and storages_of(each.node) & storages
            for member in self.members.values()
            for each in member.inputs
            if each.node not in self.members
        )

    def require_gain(self) -> None:
        if self.count(Work.NORM, Work.SOFTMAX, Work.LOSS, Work.PRODUCT):
            return
        require(self.count(Work.SIMPLE) > 1, "it is alone, and no faster as a kernel")
        # Formulas for positions and buckets land exactly on whole numbers.
        users = [user for node in self.members for user in node.users]
        require(not any(map(_truncates, users)), "its last bit may decide a whole number")


def _truncates(node: Any) -> bool:
    name, example = name_of(node).removesuffix("_"), example_of(node)
    if name in ("to", "type", "type_as"):
        return not example.is_floating_point() if isinstance(example, torch.Tensor) else False
    return name in ("long", "int", "floor", "ceil", "trunc", "floordiv", "floor_divide")


def _has_gradient_read(node: Any) -> bool:
    """A hook, or autograd itself, needs all of its gradient. A kernel keeps its own part inside."""
    return any(name_of(user) in _GRADIENT_READERS for user in node.users)


def _may_extend(region: Region, translation: Translation) -> bool:
    if translation.count(Work.PRODUCT):  # Unless it completes an attention that is written out.
        return region.count(Work.PRODUCT) == 1 and region.count(Work.SOFTMAX) == 1
    # A loss would put a copy of the logits on the tape.
    return not translation.count(Work.LOSS)


def _fits(region: Region) -> bool:
    return (
        len(region.members) <= _MAX_NODES
        and len(region.inputs()) <= _MAX_INPUTS
        and region.count(Work.PRODUCT) <= _MAX_PRODUCTS
    )


def partition(graph: Any, translations: dict[Any, Translation]) -> list[Region]:
    """A region can run where its last member stood. Its members are in the graph's order."""
    place = {node: i for i, node in enumerate(graph.nodes)}
    growing: list[Region] = []
    done: list[Region] = []

    def close(regions: list[Region]) -> None:
        for region in regions:
            growing.remove(region)
            done.append(region)

    for node in graph.nodes:
        if node.op in ("placeholder", "get_attr"):
            continue
        if not is_pytorchs_own(node):  # It may switch a mode, or reach any tensor.
            close(list(growing))
            continue
        translation, sources = translations.get(node), node.all_input_nodes
        read = {storage for source in sources for storage in storages_of(source)}
        if translation is None:
            # No schema says that batch norm writes to its arguments, so any of them may change.
            close([r for r in growing if r.members.keys() & sources or r.reads(read)])
            continue
        # If its region is later given back to PyTorch, the node does change these in place.
        states = {each.node for each in translation.inputs if each.is_state}
        changed = states | {translation.overwritten} - {None}
        written = {storage for each in changed for storage in storages_of(each)}
        close([r for r in growing if r.reads(written) or r.reads(read, only_states=True)])
        close([r for r in growing if r.members.keys() & states])

        producers = [region for region in growing if region.members.keys() & sources]
        if translation.is_view and not producers:
            continue
        joined = Region({node: translation})
        for region in producers:
            both = Region(region.members | joined.members)
            if translation.is_view or (_may_extend(region, translation) and _fits(both)):
                growing.remove(region)
                joined = both
            else:
                close([region])
        growing.append(Region(dict(sorted(joined.members.items(), key=lambda x: place[x[0]]))))
        if _has_gradient_read(node):
            close(growing[-1:])
    return done
