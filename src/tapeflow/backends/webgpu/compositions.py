"""Rare kernels, in terms of others. A CPU leaves them to NumPy, which here would cost transfers."""

from functools import partial
from typing import Any

from tapeflow.backends.webgpu.lowering import GPU_RULES
from tapeflow.compiler.fusion.expressions import Expression
from tapeflow.compiler.fusion.lowering import lower_node
from tapeflow.compiler.fusion.lowering.normalization import nearby_sum
from tapeflow.compiler.fusion.schedule import Schedule
from tapeflow.core.graph import Node, Value
from tapeflow.core.kernel_registry import stock_kernel
from tapeflow.kernels.fused import PRODUCTS, aligned_shape, checked_activation
from tapeflow.kernels.normalization import response_settings
from tapeflow.kernels.spec import kernel_specs
from tapeflow.kernels.windows import frozen_padding


def _fused(
    name: str,
    schedule: Schedule,
    out: Value,
    bias: Expression | None = None,
    prelu_activation_weights: Expression | None = None,
    activation: str | None = None,
    leakyrelu_alpha: float | None = None,
    **arguments: Any,
) -> Expression:
    def aligned(role: str, x: Expression) -> Expression:
        shape = aligned_shape(name, role, x.shape, y.shape, arguments.get("data_format"))
        return schedule.reshaped(x, shape)

    weights, call = prelu_activation_weights, partial(_call, schedule)
    activation = checked_activation(name, activation, weights is not None)
    y = _product(schedule, PRODUCTS[name], **arguments)
    if bias is not None:
        y = call("Add", a=y, b=aligned("bias", bias))
    if weights is not None:
        return call("Prelu", x=y, alpha=aligned("prelu_activation_weights", weights))
    if activation == "leakyrelu":
        return call("LeakyRelu", x=y, alpha=leakyrelu_alpha)
    return y if activation == "linear" else call(activation.capitalize(), x=y)


for _name in PRODUCTS:
    GPU_RULES.register(_name)(partial(_fused, _name))


def _product(
    schedule: Schedule, name: str, data_format: str | None = None, **arguments: Any
) -> Expression:
    if data_format != "NCHW":
        return _call(schedule, name, **arguments)
    arguments["x"] = schedule.permuted(arguments["x"], (0, 2, 3, 1))
    arguments["pad"] = frozen_padding(name, arguments["pad"], data_format)
    return schedule.permuted(_call(schedule, name, **arguments), (0, 3, 1, 2))


def _call(schedule: Schedule, name: str, **arguments: Any) -> Expression:
    inputs: dict[Any, Value] = {
        key: Value(x.shape, x.dtype) for key, x in arguments.items() if isinstance(x, Expression)
    }
    attrs = {key: item for key, item in arguments.items() if key not in inputs}
    spec = kernel_specs()[name].results(inputs, attrs)
    assert not isinstance(spec, list)
    node = Node(stock_kernel(name), inputs, attrs, (Value(*spec),))
    (y,) = lower_node(schedule, node, {x: arguments[key] for key, x in inputs.items()})
    return schedule.reshaped(y, spec.shape)


@GPU_RULES.register("LRNGrad", accepts=lambda node: bool(node.outputs[0].shape))
def local_response_grad(
    schedule: Schedule, out: Value, x: Expression, y: Expression, dy: Expression, **attrs: Any
) -> Expression:
    radius, bias, alpha, beta = response_settings(**attrs)
    x, dy = schedule.materialized(x), schedule.materialized(dy)
    base = schedule.materialized(nearby_sum(schedule, x.apply("square"), radius) * alpha + bias)
    spread = nearby_sum(schedule, dy * y / base, radius)
    return dy * base.apply("power", -beta) - x * spread * (2 * alpha * beta)
