"""A kernel's inputs as one flat table, although some kernels take lists of tensors."""

from collections.abc import Mapping
from typing import Any, TypeAlias

# An input's name, or for one item of a list, the list's name and the item's position.
InputKey: TypeAlias = str | tuple[str, int]


def input_name(key: InputKey) -> str:
    return key if isinstance(key, str) else key[0]


def flatten_lists(named: Mapping[str, Any]) -> dict[InputKey, Any]:
    flat: dict[InputKey, Any] = {}
    for name, item in named.items():
        if isinstance(item, (list, tuple)):
            for position, part in enumerate(item):
                flat[name, position] = part
        elif item is not None:
            flat[name] = item
    return flat


def regroup_lists(flat: Mapping[InputKey, Any]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for key, item in flat.items():
        if isinstance(key, str):
            named[key] = item
        else:
            named.setdefault(key[0], []).append(item)
    return named
