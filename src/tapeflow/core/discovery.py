"""Importing modules by name: all of a package's, or one when it is first needed."""

import importlib
import os
import pkgutil
import sys
import threading
from typing import Any

# Held for each import that is put off until first need.
# Two threads that enter a package at different modules would each wait for the other's.
importing = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child must not start with another thread's import half done.
    os.register_at_fork(
        before=importing.acquire,
        after_in_parent=importing.release,
        after_in_child=importing.release,
    )


def import_modules_of(package: str) -> None:
    """Import them for what their decorators register, so that nobody keeps a list."""
    for module in pkgutil.iter_modules(sys.modules[package].__path__):
        importlib.import_module(f"{package}.{module.name}")


def import_late(module: str, name: str | None = None) -> Any:
    """Return a module, or what it holds under `name`."""
    with importing:
        imported = importlib.import_module(module)
    return imported if name is None else getattr(imported, name)
