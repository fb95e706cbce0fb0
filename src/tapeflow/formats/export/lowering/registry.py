"""Lowerings by kernel name."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from tapeflow.formats.export.wires import Result, Wire, node, parts

Lower = TypeVar("Lower", bound=Callable[..., Wire | list[Wire]])


class Lowering(NamedTuple):
    lower: Callable[..., Wire | list[Wire]]
    dtypes: frozenset[str]


lowerings: dict[str, Lowering] = {}


def lowering(
    *kernel_names: str, also: tuple[str, ...] = (), is_linear: bool = False
) -> Callable[[Lower], Lower]:
    """Register a function of the expected result, and the kernel's inputs and attributes.

    An attribute that is None is left out, and a number in one may be a `Size`. The function gets
    tensors of real numbers and bools, and of the dtypes in `also`. A kernel that `is_linear` takes
    complex numbers too, one part at a time.
    """

    def register(function: Lower) -> Lower:
        dtypes = frozenset(("float32", "int32", "bool", *also, *["complex64"] * is_linear))
        for name in kernel_names:
            if name in lowerings:
                raise ValueError(f"the lowering of {name} is already registered")
            lowerings[name] = Lowering(_by_parts(function) if is_linear else function, dtypes)
        return function

    return register


def lower_kernel(name: str, y: Result, /, **arguments: Any) -> Wire | list[Wire]:
    lower: Callable[..., Wire | list[Wire]] = y.graph.own_lowerings.get(name, lowerings[name].lower)
    return lower(y, **arguments)


def _by_parts(function: Callable[..., Any]) -> Callable[..., Any]:
    def part(argument: Any, which: int) -> Any:
        if isinstance(argument, list):
            return [parts(x)[which] for x in argument]
        is_complex = isinstance(argument, Wire) and argument.dtype == "complex64"
        return parts(argument)[which] if is_complex else argument

    def lower(y: Result, **arguments: Any) -> Any:
        if y.dtype != "complex64":
            return function(y, **arguments)
        real, imag = (
            function(replace(y, dtype="float32"), **{k: part(x, i) for k, x in arguments.items()})
            for i in (0, 1)
        )
        return node("Complex", real, imag, dtype=y.dtype)

    return lower
