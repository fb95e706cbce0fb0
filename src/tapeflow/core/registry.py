"""A table of kernels, rules, graph ops or layer classes that knows when it has changed."""

from collections.abc import Hashable
from typing import Any, Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Entry = TypeVar("Entry")


class Registry(Generic[Key, Entry]):
    """Entries by key. Compiled plans are keyed on `version`, so they never outlive an entry."""

    def __init__(self) -> None:
        self.entries: dict[Key, Entry] = {}
        self.version = 0
        # What lookups have worked out from the entries. A change replaces it with an empty one.
        self.memo: dict[str, dict[str, Any]] = {}

    def add(self, key: Key, entry: Entry, *, override: bool, description: str) -> None:
        if key in self.entries and not override:
            raise ValueError(f"{description} is already registered; pass override=True to replace")
        self.entries[key] = entry
        self.version += 1
        self.memo = {}

    def remove(self, key: Key, *, description: str) -> None:
        if key not in self.entries:
            raise ValueError(f"{description} is not registered")
        del self.entries[key]
        self.version += 1
        self.memo = {}
