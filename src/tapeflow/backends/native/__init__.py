"""The default backend, which generates SIMD code for the CPU at hand."""

from tapeflow.backends.native import eager, suppression  # noqa: F401
from tapeflow.backends.native.fallback import can_generate_code
from tapeflow.core.backend import Backend, register_backend
from tapeflow.core.discovery import importing
from tapeflow.core.graph import Executable, Graph
from tapeflow.core.varying import formulas_of


class _NativeBackend(Backend):
    # A tensor remembers its address, which saves looking it up on each call.
    _compiles_for_tensors = True
    _updates_in_place = True

    @property
    def _takes_varying_sizes(self) -> bool:
        return can_generate_code()

    @property
    def _multiplies_bytes(self) -> bool:
        if not can_generate_code():
            return False
        with importing:
            from tapeflow.backends.native.codegen.cache import current_target
            from tapeflow.backends.native.codegen.dots import dot_for

        return dot_for(current_target()) is not None

    def compile(self, graph: Graph) -> Executable | None:
        if not can_generate_code():
            return None
        # Imported on first need, since loading LLVM takes longer than all the rest of tapeflow.
        with importing:
            from tapeflow.backends.native.general import GeneralProgram
            from tapeflow.backends.native.program import Program

        formulas = formulas_of(size for x in graph.inputs for size in x.shape)
        return Program(graph) if formulas is None else GeneralProgram(graph, formulas)


register_backend("native", _NativeBackend())
