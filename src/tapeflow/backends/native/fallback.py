"""Running on `cpu` where code cannot be generated."""

import itertools
from functools import cache

from tapeflow.core.backend import backends
from tapeflow.core.discovery import importing
from tapeflow.core.user_warnings import warn_user

_fallbacks = itertools.count()


def can_generate_code() -> bool:
    """Tell whether generated code runs here. If not, change to `cpu`, and warn the first time."""
    cause = _obstacle()
    if cause is None:
        return True
    if backends.active == "native":
        backends.active = "cpu"
    if next(_fallbacks) == 0:
        warn_user(
            "tapeflow cannot generate code on this machine, so it uses the slower backend 'cpu' "
            f"(TAPEFLOW_BACKEND=cpu does so without this warning). The cause is {cause}"
        )
    return False


@cache
def _obstacle() -> str | None:
    """Load the code that every plan needs. That takes LLVM, a known CPU and executable memory."""
    try:
        with importing:
            from tapeflow.backends.native import pool

        pool.steps_runner()
    # An llvmlite that another package has held back lacks some attributes.
    except (ImportError, OSError, RuntimeError, AttributeError) as error:
        return f"{type(error).__name__}: {error}"
    return None
