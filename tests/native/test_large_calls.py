"""Eager calls on large tensors: when they get generated code, and what waits to be fused."""

import weakref

import numpy as np
import pytest

import tapeflow as tf
from tapeflow.backends.native import formulas, recycling
from tapeflow.backends.native.large_calls import LEFT_TO_NUMPY, _is_numpys
from tapeflow.core import recipes
from tapeflow.core.context import one_off
from tapeflow.core.small_calls import large_calls
from tests.native.guards import forget_eager_plans, guarded
from tests.ops.test_tables import CASES, DIFFERENTIABLE, scalar_function, tensors
from tests.support import assert_close

SHAPE = (300, 1001)


@pytest.fixture
def planned(monkeypatch):
    """The last kernel of each formula that gets a plan."""
    names, plan = [], formulas.Formula._planned

    def noting(formula):
        runner = plan(formula)
        names.extend([formula.graph.nodes[-1].op] if runner else [])
        return runner

    forget_eager_plans()
    monkeypatch.setattr(formulas.Formula, "_planned", noting)
    return names


def on_cpu(function, *inputs):
    tf.set_backend("cpu")
    expected = function(*inputs)
    tf.set_backend("native")
    return expected


def test_each_kernel_gives_the_bits_of_numpy_unless_it_gets_its_code_at_once(
    rng, planned, monkeypatch
):
    calls = {}

    def note(config, inputs, attrs, may_wait):
        if any(type(x) is not tf.Tensor for x in inputs.values()):
            return
        name, size = config.kernel_name, sum(x.size for x in inputs.values())
        is_wide = any(x.dtype == "float64" for x in inputs.values())
        if _is_numpys(config) and not is_wide and size > calls.get(name, [0])[0]:
            calls[name] = size, dict(inputs), dict(attrs)

    monkeypatch.setattr(large_calls, "smallest", 1)
    with monkeypatch.context() as patch:
        patch.setattr(large_calls, "run", note)
        for case in CASES:
            case(*tensors(case, rng))
    for name in sorted(calls.keys() - LEFT_TO_NUMPY):
        _, inputs, attrs = calls[name]
        expected = on_cpu(tf.run_kernel, name, inputs, attrs)
        with guarded(reuse_buffers=False):
            found = tf.run_kernel(name, inputs, attrs)
        error = 1e-5 if name in formulas.ROUNDED_OTHERWISE else 0
        assert_close(found, expected, rtol=error, atol=error)
    assert len(set(planned)) > 80


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.softmax(tf.layers.LayerNormalization()(tf.gelu(x))),
        lambda x: tf.relu(tf.tanh(x).T[::-1] * tf.sigmoid(x.T)).T ** 2,
        lambda x: tf.log_softmax(tf.gelu(x, approximate=True).T, 0).T * x[0] + x.max(1, True),
        lambda x: tf.layers.GroupNormalization(7)(tf.leaky_relu(x, 0.3) / (x * x + 1)),
        lambda x: tf.batch_norm(x, *tf.moments(x, 0), x[0], x[1]),
    ],
)
def test_gradients_agree_with_cpu_and_repeat_exactly(function, rng, planned):
    x, dy = tf.tensor(rng.normal(size=SHAPE)), tf.tensor(rng.normal(size=SHAPE))
    gradient = tf.value_and_grad(function)
    first = gradient(x, dy)
    assert_close(first, on_cpu(gradient, x, dy), rtol=1e-4, atol=1e-4)
    with guarded(reuse_buffers=False):
        assert_close(gradient(x, dy), first, rtol=0, atol=0)
    assert planned


def test_each_rule_as_a_formula_agrees_with_its_calls_one_by_one(rng, monkeypatch):
    traced, trace = [], large_calls.trace
    monkeypatch.setattr(formulas.Formula, "_planned", lambda formula: None)
    monkeypatch.setattr(large_calls, "trace", lambda *x: traced.append(trace(*x)) or traced[-1])
    monkeypatch.setattr(large_calls, "smallest", 2)
    monkeypatch.setattr(recipes, "recipes_for", lambda *versions: recipes.Recipes())
    for case in DIFFERENTIABLE[::3]:
        function, xs = scalar_function(case, tensors(case, rng))
        assert_close(tf.grads(function)(xs), on_cpu(tf.grads(function), xs), rtol=1e-4, atol=1e-4)
    forget_eager_plans()
    assert sum(recipe is not None for recipe in traced) > 100


@pytest.mark.parametrize("op", [tf.gelu, tf.log_softmax, tf.layers.LayerNormalization(scale=False)])
def test_a_composite_op_and_its_gradient_take_one_plan_each(op, planned):
    x = tf.ones(SHAPE)
    tf.grad(op)(x, x)
    assert len(planned) == 2


def test_a_second_derivative_agrees_with_cpu(rng):
    x, second = tf.tensor(rng.normal(size=SHAPE)), tf.grad(tf.grad(tf.gelu))
    assert_close(second(x), on_cpu(second, x), atol=1e-5)


def test_plain_arithmetic_is_planned_only_for_shapes_that_come_again(planned):
    for rows in range(300, 320):
        tf.ones((rows, 1000)) * 2
    assert planned == []
    x = tf.ones(SHAPE)
    assert {(x * number)[7, 7].item() for number in range(30)} == set(range(30))
    assert planned == ["Multiply"]


def test_a_call_that_is_small_or_one_off_is_not_planned(planned):
    tf.exp(tf.ones(100_000))
    with one_off():
        tf.exp(tf.ones(SHAPE))
    assert planned == []
    tf.exp(tf.ones(SHAPE))
    assert planned == ["Exp"]


def test_arithmetic_in_a_gradient_joins_the_call_that_needs_it(planned):
    dx = tf.grad(lambda x: tf.exp(x * 2 + 1).sum())(tf.zeros(SHAPE))
    assert planned == ["Exp", "Sum"]
    assert type(dx._data) is np.ndarray
    assert_close(dx, np.full(SHAPE, 2 * np.e))


def test_a_value_that_waits_outlives_its_input_and_then_lets_go_of_it():
    x = tf.ones(SHAPE)
    values = weakref.ref(x._data)
    _, aux = tf.grad(lambda w: (w, x + 1), has_aux=True)(1.0)
    x.dispose()
    assert (aux.numpy() == 2).all()
    assert values() is None


def test_a_value_that_waits_can_be_a_plans_weight():
    _, aux = tf.grad(lambda w: (w, tf.ones(SHAPE) + 1), has_aux=True)(1.0)
    weight = tf.variable(aux)
    multiply = tf.jit(lambda x: x @ weight)
    assert [multiply(tf.ones((2, 300)))[0, 0].item() for _ in range(3)] == [600] * 3


def test_work_on_text_does_not_wait():
    words = tf.tile(tf.tensor(["a", "b"]), [large_calls.smallest])

    def function(w):
        with pytest.raises(ValueError, match="string"):
            tf.run_kernel("Cast", {"x": words}, {"dtype": "float32"})
        return w, tf.where(words == "a", words, "c")

    assert tf.grad(function, has_aux=True)(1.0)[1][:2].tolist() == [b"a", b"c"]


def test_attributes_that_are_only_equal_do_not_share_a_formula():
    x = tf.ones(SHAPE)
    corners = [tf.clip_by_value(-x, zero, 1)[0, 0].item() for zero in (0.0, -0.0)]
    assert np.signbit(corners).tolist() == [False, True]
    tf.run_kernel("Sum", {"x": x}, {"axis": (1,)})
    with pytest.raises(TypeError, match="integers"):
        tf.run_kernel("Sum", {"x": x}, {"axis": (1.0,)})


def test_a_long_chain_does_not_wait_as_a_whole():
    def add_up(x):
        for _ in range(1200):
            x = x + 1
        return x

    assert tf.value_and_grad(add_up)(tf.zeros(1 << 17)).value[5].item() == 1200


def test_a_users_kernel_runs_at_any_size():
    stock = tf.get_kernel("Exp", "cpu")
    tf.register_kernel(tf.KernelConfig("Exp", "cpu", lambda x: x + 5), override=True)
    try:
        assert tf.exp(tf.zeros(SHAPE))[0, 0].item() == 5
    finally:
        tf.register_kernel(stock, override=True)


@pytest.mark.parametrize(
    ("name", "inputs", "attrs"),
    [
        ("Add", {"a": SHAPE, "b": (7,)}, {}),
        ("Softmax", {"logits": SHAPE}, {"dim": 2}),
        ("Sum", {"x": SHAPE}, {"axis": (2,)}),
        ("Concat", {("tensors", 0): (2000, 2000), ("tensors", 1): (5, 7)}, {"axis": 0}),
    ],
)
def test_bad_shapes_never_reach_generated_code(name, inputs, attrs, planned):
    for _ in range(3):
        with pytest.raises(ValueError, match=r"axis|broadcast"):
            tf.run_kernel(name, {key: tf.ones(shape) for key, shape in inputs.items()}, attrs)
    assert planned == []


def test_memory_is_used_again_only_once_no_view_of_it_is_left(monkeypatch):
    monkeypatch.setattr(recycling, "_blocks", {})
    array, address = recycling.allocate(SHAPE, np.dtype(np.float32))
    row = array[3].reshape(7, -1)
    del array
    assert recycling.allocate(SHAPE, row.dtype)[1] != address
    del row
    assert recycling.allocate((299, 1000), np.dtype(np.int32))[1] == address


def test_the_memory_that_is_kept_has_a_bound(monkeypatch):
    monkeypatch.setattr(recycling, "_blocks", {})
    monkeypatch.setattr(recycling, "MOST_BYTES", 4 << 20)
    sizes = [*range(20_000, 300_000, 10_000), *[300_000] * 10]
    arrays = [recycling.allocate((size,), np.dtype(np.float32))[0] for size in sizes]
    owners = [weakref.ref(array.base) for array in arrays]
    del arrays
    assert 2 << 20 < sum(owner().nbytes for owner in owners if owner() is not None) < 4.1 * 2**20
