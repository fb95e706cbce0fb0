"""The default backend, which generates SIMD code for the CPU at hand."""

from tapeflow.backends.native import eager, suppression  # noqa: F401
from tapeflow.backends.native.fallback import can_generate_code
from tapeflow.core.backend import Backend, register_backend
from tapeflow.core.graph import Executable, Graph


class _NativeBackend(Backend):
    # A tensor remembers its address, which saves looking it up on each call.
    _compiles_for_tensors = True
    _updates_in_place = True

    def compile(self, graph: Graph) -> Executable | None:
        if not can_generate_code():
            return None
        # Imported on first need, since loading LLVM takes longer than all the rest of tapeflow.
        from tapeflow.backends.native.program import Program

        return Program(graph)


register_backend("native", _NativeBackend())
