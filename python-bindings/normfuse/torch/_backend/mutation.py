"""What operations in place mean for kernels, which read their arguments again going backward."""

from __future__ import annotations

import operator
from collections import defaultdict
from typing import Any

from torch.utils._pytree import tree_leaves

from .report import name_of
from .translation import Translation, is_pytorchs_own
from .values import example_of, storage_of

_CHANGED_LATER = "its tensor is later changed in place"
_AUGMENTED = "add sub mul truediv floordiv mod pow and or xor lshift rshift matmul"
_ASSIGNING = {operator.setitem, *(getattr(operator, "i" + name) for name in _AUGMENTED.split())}


def storages_of(node: Any) -> set[int]:
    found = map(storage_of, tree_leaves(example_of(node)))
    return {storage for storage in found if storage is not None}


def targets_of(node: Any, translation: Translation | None) -> list[Any]:
    """What the node overwrites. Missing one costs at worst autograd's error, never a result."""
    if translation is not None:
        return [translation.overwritten] if translation.overwritten else []
    if node.op not in ("call_function", "call_method"):
        return []
    name = name_of(node).partition(".")[0]
    is_in_place = name.endswith("_") and not name.endswith("__") and name not in ("and_", "or_")
    if is_in_place or node.target in _ASSIGNING or node.kwargs.get("inplace") is True:
        changed = node.args[:1]
    else:
        changed = node.kwargs.get("out", ())
    return [each for each in tree_leaves(changed) if each in node.all_input_nodes]


def _statistics_of(node: Any, translation: Translation | None) -> list[Any]:
    """What the node may update as batch norm does, unknown to its schema and to autograd."""
    if translation is not None:
        return [each.node for each in translation.inputs if each.is_state]
    if not any(norm in name_of(node) for norm in ("batch_norm", "instance_norm")):
        return []
    return [each for each in node.all_input_nodes if getattr(example_of(each), "ndim", 0) == 1]


def _is_private(node: Any, target: Any, aliases: list[Any], place: dict[Any, int]) -> bool:
    """Whether nothing could tell if the node made a new tensor instead."""
    return all(
        is_pytorchs_own(alias)
        and all(
            is_pytorchs_own(user) if place[user] <= place[node] else alias is target
            for user in alias.users
        )
        for alias in aliases
    )


def resolve(graph: Any, translations: dict[Any, Translation]) -> dict[Any, str]:
    """Makes later nodes read the result of each private change, as if it were not in place.

    Gives the nodes that PyTorch must keep because of the other changes, with the reason.
    """
    place = {node: i for i, node in enumerate(graph.nodes)}
    aliases: dict[int, list[Any]] = defaultdict(list)
    kept: dict[Any, str] = {}
    for node in graph.nodes:
        translation = translations.get(node)
        for target in targets_of(node, translation):
            earlier = [alias for storage in storages_of(target) for alias in aliases[storage]]
            # Unrecorded, a change leaves the tensor its old history.
            is_plain = translation and (
                translation.is_recorded or not example_of(node).requires_grad
            )
            if is_plain and _is_private(node, target, earlier, place):
                for user in [user for user in target.users if place[user] > place[node]]:
                    user.replace_input_with(target, node)
                    for each in translations[user].inputs if user in translations else ():
                        each.node = node if each.node is target else each.node
                continue
            for alias in earlier:
                touching = alias, *(user for user in alias.users if place[user] < place[node])
                kept.update(dict.fromkeys(touching, _CHANGED_LATER))
            kept[node] = "it changes in place a tensor that is also known by another name"
        for target in _statistics_of(node, translation):
            for alias in (each for storage in storages_of(target) for each in aliases[storage]):
                for user in alias.users:
                    updates = _statistics_of(user, translations.get(user))
                    if place[user] < place[node] and alias not in updates:
                        kept[user] = _CHANGED_LATER
        for storage in storages_of(node):
            aliases[storage].append(node)
    return kept
