"""The exceptions and warnings that tapeflow raises."""


class ShapeError(ValueError):
    """A shape, rank or axis does not suit the op."""


class DTypeError(TypeError):
    """A dtype does not suit the op, or a value cannot become a tensor."""


class GradientError(ValueError):
    """A gradient cannot be computed, or a rule gave a malformed one."""


class JitError(ValueError):
    """A function under `jit(strict=True)` cannot be compiled."""


class DeviceError(RuntimeError):
    """A backend's device is missing, or has been lost."""


DAMAGED = "it is truncated or damaged; download or copy it again"


class ModelFormatError(ValueError):
    """A model's files are damaged, or hold something that tapeflow cannot run."""


class JitFallbackWarning(UserWarning):
    """A function under `jit` cannot be compiled, so it runs eagerly."""
