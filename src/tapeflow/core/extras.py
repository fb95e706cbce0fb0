"""Importing the libraries that the base install leaves out."""

import importlib
from types import ModuleType


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Return a module, or raise an ImportError that says which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{purpose} needs {error.name}, which comes with the extra {extra!r}. "
            f'In a clone of tapeflow, run: pip install ".[{extra}]"'
        ) from error
