"""ONNX's own lowerings by kernel name."""

from collections.abc import Callable

from tapeflow.formats.export.lowering.registry import Lower
from tapeflow.formats.export.wires import Wire

own_lowerings: dict[str, Callable[..., Wire | list[Wire]]] = {}


def own_lowering(*kernel_names: str) -> Callable[[Lower], Lower]:
    """Register a function that is called as those of `export.lowering` are."""

    def register(function: Lower) -> Lower:
        own_lowerings.update(dict.fromkeys(kernel_names, function))
        return function

    return register
