"""Which built-in kernels have no generated code, and why."""

from tapeflow.backends.native.codegen.cache import current_target
from tapeflow.backends.native.image import HostStep, compile_graph
from tapeflow.backends.native.schedule import CPU_RULES
from tapeflow.compiler.selections import SELECTIONS
from tapeflow.compiler.static import static_graph
from tapeflow.compiler.static.compositions import COMPOSITIONS
from tapeflow.compiler.symbolic import UntraceableError
from tapeflow.core.tensor import TensorSpec
from tapeflow.kernels.spec import kernel_specs
from tests.ops.test_tables import CASES, tensors

NEVER_A_STEP = {
    "passes replace it": "Identity StopGradient CustomGradient ZerosLike OnesLike",
    "it becomes control steps": "Scan While Cond",
    "complex tensors are split into their parts": "Complex Real Imag Conj",
}
ONLY_IN_A_STATIC_GRAPH = {
    "its size depends on data": "NonMaxSuppressionV3 Where Unique",
    "a seed must give NumPy's numbers": "RandomStandardNormal TruncatedNormal Multinomial",
    "LAPACK is faster": "MatrixSolve Qr",
}
ON_THE_HOST = {
    "it works on strings": """
        JoinStrings MostTokens Standardize StaticRegexReplace StringNGrams StringSplit
        StringToHashBucketFast TokenCounts TokenIds
    """,
    "its size has no bound": """
        RaggedGather RaggedRange RaggedTensorToTensor SparseFillEmptyRows SparseReshape
        SparseSegmentMean SparseSegmentSum
    """,
    "only a gradient calls it": """
        Dilation2DBackpropFilter Dilation2DBackpropInput Dilation2DGradGrad LRNGrad MatrixInverse
        MaxPoolGradGrad
    """,
    "its op is composed of other kernels": "Einsum FusedConv2D FusedDepthwiseConv2D _FusedMatMul",
    "it takes shapes, which are constants": "BroadcastArgs",
    "no model holds it": "Draw OtsuLevel RandomGamma",
}


def names(table):
    return {name for listed in table.values() for name in listed.split()}


def test_every_kernel_has_generated_code_or_a_reason():
    excused = names(NEVER_A_STEP) | names(ONLY_IN_A_STATIC_GRAPH) | names(ON_THE_HOST)
    assert kernel_specs().keys() - CPU_RULES.by_name.keys() == excused
    assert names(ONLY_IN_A_STATIC_GRAPH) <= (COMPOSITIONS | SELECTIONS).keys()


def test_no_attribute_or_dtype_sends_another_kernel_to_the_host(rng):
    found = {}
    for case in CASES:
        inputs = tensors(case, rng)

        def run(*given, case=case):
            result = case(*given)
            return result if isinstance(result, list | tuple) else [result]

        if any(x.dtype in ("string", "complex64") for x in (*inputs, *run(*inputs))):
            continue
        try:
            static = static_graph(run, [TensorSpec(x.shape, x.dtype) for x in inputs])
        except UntraceableError as error:
            if "has no bound" not in str(error):
                found[str(error)] = str(case)
            continue
        image, _ = compile_graph(static.optimized().graph, current_target(), 1)
        for step in (call.work for call in image.calls if isinstance(call.work, HostStep)):
            if step.kernel_name not in {*names(ON_THE_HOST), "CheckIndices"}:
                found[step.kernel_name] = str(case)
    assert found == {}
