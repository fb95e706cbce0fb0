"""Converters by the name of a lowered op."""

from collections.abc import Callable
from typing import TypeVar

from tapeflow.formats.onnx.graph import Value

Convert = TypeVar("Convert", bound=Callable[..., Value | list[Value]])

converters: dict[str, Callable[..., Value | list[Value]]] = {}


def converter(*ops: str) -> Callable[[Convert], Convert]:
    """Register a function that takes a node's inputs by position, and its attributes by name."""

    def register(function: Convert) -> Convert:
        for op in ops:
            if op in converters:
                raise ValueError(f"the converter of {op} is already registered")
            converters[op] = function
        return function

    return register
