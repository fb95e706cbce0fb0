"""Fused elementwise work in a shader."""

from collections.abc import Iterable

from tapeflow.backends.webgpu.wgsl.cursors import Cursors
from tapeflow.backends.webgpu.wgsl.operations import OPERATIONS
from tapeflow.backends.webgpu.wgsl.shader import Shader
from tapeflow.backends.webgpu.wgsl.values import Value
from tapeflow.compiler.fusion.expressions import Expression, loaded_views
from tapeflow.compiler.fusion.stages import Stage
from tapeflow.compiler.fusion.views import View


def evaluate(
    shader: Shader,
    expressions: Iterable[Expression],
    cursors: Cursors,
    width: int,
    result: Value | None = None,
) -> list[Value]:
    """Return each expression's value at the cursors. `result` is what the stage's core gave."""
    known: dict[Expression | View | tuple[str, str], Value] = {}

    def value_of(x: Expression) -> Value:
        key = x.view or x
        if key not in known:
            known[key] = computed(x)
        return known[key]

    def computed(x: Expression) -> Value:
        if x.view is not None:
            return cursors[x.view].load(width)
        if x.op == "constant":
            return shader.constant(x.value, x.dtype).splat(width)
        if x.op == "result":
            assert result is not None
            return result
        arguments = list(map(value_of, x.arguments))
        if x.op == "cast":
            return arguments[0].to(x.dtype)
        text = f"{x.op}({', '.join(map(str, arguments))})"
        if (text, x.dtype) not in known:
            known[text, x.dtype] = OPERATIONS[x.op](*arguments)
        return known[text, x.dtype]

    return list(map(value_of, expressions))


def epilogue_views(stage: Stage) -> list[View]:
    return [*stage.stores, *loaded_views(stage.stores.values())]


def write_epilogue(
    shader: Shader, stage: Stage, cursors: Cursors, width: int, result: Value | None = None
) -> None:
    values = evaluate(shader, stage.stores.values(), cursors, width, result)
    for view, value in zip(stage.stores, values, strict=True):
        cursors[view].store(value)
