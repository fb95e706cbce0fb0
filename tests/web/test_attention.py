"""Fused attention in WebAssembly, against `cpu`."""

from tests.native import test_attention as native
from tests.web.judge import Call


def test_attention_and_its_gradient(wasm):
    forms = native.causal, native.padded, native.guarded_against_nan
    wasm.check([Call(x.__name__, native.with_gradients(x), native.inputs()) for x in forms])
