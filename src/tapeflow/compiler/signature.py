"""Splitting a call's arguments and results into tensors and everything else."""

import enum
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from tapeflow.core import tree
from tapeflow.core.masks import attach_mask, mask_of
from tapeflow.core.sizes import Symbolic
from tapeflow.core.tensor import Tensor, as_tensor
from tapeflow.core.variable import Variable

# Marks where a tensor goes among the other leaves.
_TENSOR = object()
# Likewise for one that a layer gave a mask, which travels as the next tensor.
_MASKED = object()
_PLAIN = (int, float, complex, str, bytes, type(None), np.generic, enum.Enum, range, Variable)
# Equal values of one of these types mean the same.
_EXACT = frozenset((bool, int, str, bytes, type(None)))


class Template(NamedTuple):
    """Nested containers with their tensors taken out. A variable stays in, as it is state."""

    structure: tree.Structure
    leaves: list[Any]
    # Whether every leaf is a tensor without a mask.
    is_all_tensors: bool

    def filled(self, tensors: Iterable[Tensor]) -> Any:
        remaining = iter(tensors)
        if self.is_all_tensors:
            return tree.unflatten(self.structure, remaining)

        def restored(leaf: Any) -> Any:
            if leaf is not _MASKED:
                return next(remaining) if leaf is _TENSOR else leaf
            x, mask = next(remaining), next(remaining)
            return x if mask_of(x) is mask else attach_mask(x, mask)

        return tree.unflatten(self.structure, map(restored, self.leaves))

    def opaque_leaf(self) -> Any:
        """Return a leaf that might hide tensors or be changed later, or None."""
        others = (x for x in self.leaves if x is not _TENSOR and x is not _MASKED)
        return next((x for x in others if not isinstance(x, (*_PLAIN, Symbolic))), None)


def take_tensors(nested: Any, *, convert_arrays: bool) -> tuple[Template, list[Tensor]]:
    leaves: list[Any] = []
    tensors: list[Tensor] = []
    structure, arrays = tree.flatten(nested, leaves), (np.ndarray,) if convert_arrays else ()
    signature([x for x in leaves if type(x) is Tensor or isinstance(x, arrays)], tensors)
    return _template(structure, leaves, arrays), tensors


def template_of(arguments: Any) -> Template:
    """Return the template into which the tensors that `signature` collects fit."""
    leaves: list[Any] = []
    return _template(tree.flatten(arguments, leaves), leaves, (np.ndarray,))


def _template(structure: tree.Structure, leaves: list[Any], also: tuple[type, ...]) -> Template:
    for index, leaf in enumerate(leaves):
        if type(leaf) is Tensor or isinstance(leaf, also):
            leaves[index] = _TENSOR if mask_of(leaf) is None else _MASKED
    return Template(structure, leaves, all(leaf is _TENSOR for leaf in leaves))


def signature(items: Iterable[Any], tensors: list[Tensor]) -> tuple[Hashable, ...]:
    """Return what two calls must have in common to share a plan, and collect their tensors."""
    keys: list[Any] = []
    for item in items:
        kind = type(item)
        if kind is Tensor:
            tensors.append(item)
            mask = mask_of(item)
            keys.append((item._shape, item._dtype, mask is not None and _mask_key(mask, tensors)))
        elif kind in _EXACT:
            keys.append((kind, item))
        elif (
            kind is list or kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_fields"))
        ):
            keys.append((kind, signature(item, tensors)))
        elif isinstance(item, np.ndarray):
            keys += signature([as_tensor("jit", item)], tensors)
        else:
            leaves: list[Any] = []
            structure = tree.flatten(item, leaves)
            keys.append((structure, signature(leaves, tensors)) if structure else _leaf_key(item))
    return tuple(keys)


def _mask_key(mask: Tensor, tensors: list[Tensor]) -> Hashable:
    tensors.append(mask)
    return mask._shape, mask._dtype


class _Identity:
    """Compares by identity, and keeps its object alive so that the identity is not reused."""

    def __init__(self, item: object) -> None:
        self.item = item

    def __hash__(self) -> int:
        return id(self.item)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.item is self.item


def _leaf_key(leaf: Any) -> object:
    if isinstance(leaf, float | complex | np.inexact):
        # As text, in which NaN equals itself and -0.0 differs from 0.0.
        return type(leaf), repr(leaf)
    if isinstance(leaf, Variable):
        return _Identity(leaf)
    if isinstance(leaf, slice):
        return slice, *map(_leaf_key, (leaf.start, leaf.stop, leaf.step))
    if isinstance(leaf, set):
        return set, frozenset(leaf)
    if not isinstance(leaf, Hashable):
        raise TypeError(
            f"jit: an argument of type {type(leaf).__name__} is not hashable, so a change in it "
            "could not be noticed. Pass tensors, plain values, or lists and dicts of them."
        )
    return type(leaf), leaf
