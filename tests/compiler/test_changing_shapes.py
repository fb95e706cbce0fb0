"""From its fourth shape, a function has one trace and one lowering for all further sizes."""

import contextlib
import functools
import math
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tapeflow as tf
from tapeflow.backends.native import arena, general, image, program, recycling
from tapeflow.backends.native.codegen.machine import runnable_targets
from tapeflow.backends.native.weights import _constants
from tapeflow.compiler.general import plan as general_plan
from tapeflow.compiler.jit import Jitted
from tapeflow.compiler.warm_up import WarmUp
from tests.export.test_random_programs import program as random_program
from tests.native.guards import guarded
from tests.support import assert_close

# Around each vector's width and each tile's height.
LENGTHS = [11, 12, 14, 10, 2, 3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 65, 130]
FIRST = LENGTHS[:4]


@pytest.fixture
def lowerings(monkeypatch):
    """Whether each graph that was lowered for a plan was general."""
    kinds = []
    for module in (general, program):

        def compile_graph(*args, module=module, **options):
            if not options.get("is_generic"):
                kinds.append(module is general)
            return image.compile_graph(*args, **options)

        monkeypatch.setattr(module, "compile_graph", compile_graph)
    return kinds


def normal(*shape):
    return tf.tensor(np.random.default_rng(sum(shape)).normal(size=shape))


def on_cpu(function, *args):
    tf.set_backend("cpu")
    expected = function(*args)
    tf.set_backend("native")
    return expected


def counted(function):
    runs = []
    return tf.jit(lambda *args: runs.append(None) or function(*args)), runs


def attention(x):
    batch, length, _ = x.shape
    heads = (x @ normal(12, 60)).reshape([batch, length, 3, 2, 10]).transpose([2, 0, 3, 1, 4])
    q, k, v = tf.unstack(heads * 0.2)
    steps = tf.range(0, length)
    scores = tf.where(steps[:, None] >= steps, tf.matmul(q, k, transpose_b=True), -1e9)
    mixed = (tf.softmax(scores) @ v).transpose([0, 2, 1, 3]).reshape([batch, length, 20])
    return mixed + normal(200, 20)[:length], tf.sum(mixed, 1) / length


def convolutions(x):
    y = tf.relu(tf.conv1d(x, normal(3, 12, 9), 2, "same"))[:, None]
    y = tf.depthwise_conv2d(y, normal(1, 3, 9, 1), 1, "same")
    return tf.avg_pool(y, [1, 3], [1, 2], "same"), tf.max_pool(y, [1, 2], [1, 2], "same")


def gradients(x):
    def loss(x, w, table):
        ids = tf.argmax(x, -1)
        return tf.mean(tf.tanh(x @ w + tf.gather(table, ids)))

    return tf.grads(loss)([x, normal(12, 17), normal(12, 17)])


def rearrangements(x):
    joined = tf.concat([x[:, ::-1], tf.pad(x, [[0, 0], [1, 2], [0, 0]]), x[:, -1:]], 1)
    last = tf.gather(joined, tf.argmax(x[0, :, 0]), axis=1)
    return joined.transpose([0, 2, 1]), last, tf.cumsum(x, 1), x.shape[1] + 1


def loop(x):
    weights = normal(12, 12) * 0.3
    return tf.scan(lambda h, x: (tf.tanh(h @ weights + x),) * 2, x[:, 0], x.transpose([1, 0, 2]))


def check(function, shapes):
    jitted = Jitted(function, WarmUp(eager_calls=99))
    for shape in shapes:
        x = normal(*shape)
        assert_close(jitted(x), on_cpu(function, x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("function", [attention, convolutions, gradients, rearrangements, loop])
def test_a_few_lowerings_serve_every_batch_and_length(function, lowerings, monkeypatch):
    monkeypatch.setattr(image, "_CHUNK_COST", 20)
    # A buffer's guard bytes start right at its end.
    monkeypatch.setattr(arena, "_rounded_up", int)
    tf.set_num_threads(3)
    with guarded(reuse_buffers=False):
        check(function, [(2 + index % 7, n, 12) for index, n in enumerate(LENGTHS)])
    assert all(lowerings)
    assert 1 <= len(lowerings) <= (6 if function is convolutions else 2)


@pytest.mark.parametrize("target", runnable_targets())
def test_sizes_of_0_and_1_get_traces_of_their_own(target, lowerings, monkeypatch):
    monkeypatch.setenv("TAPEFLOW_SIMD", target)

    def function(x):
        return tf.tanh(x @ normal(12, 19)) + tf.sum(x, (0, 1))[0], x[:, 1:] * x[:1, :1]

    shapes = [(1, n, 12) for n in LENGTHS] + [(m, n, 12) for m in (0, 1, 3) for n in (0, 1, 2, 9)]
    with guarded(reuse_buffers=True):
        check(function, shapes)
    assert lowerings[0]


@pytest.mark.parametrize("seed", range(int(os.environ.get("TAPEFLOW_TEST_EXAMPLES", 4))))
def test_random_programs_of_slices_pads_and_loops(seed):
    function, rng = random_program(seed), np.random.default_rng(seed)
    jitted = Jitted(function, WarmUp(eager_calls=99))
    with guarded(reuse_buffers=seed % 2):
        for n in [*rng.integers(20, 70, 6), *rng.permutation(LENGTHS), 0, 1, 300]:
            x = normal(rng.integers(2, 4), n, 2)
            try:
                expected = on_cpu(function, x)
            except tf.ShapeError:
                tf.set_backend("native")
                with pytest.raises(tf.ShapeError):
                    jitted(x)
            else:
                assert_close(jitted(x), expected, rtol=1e-4, atol=1e-4)


def test_a_cache_and_its_mask_grow_together(lowerings):
    def step(token, cache, mask):
        cache = tf.concat([cache, token], 0)
        return tf.softmax(tf.matmul(token, cache, transpose_b=True) + mask) @ cache, cache

    jitted, cache = Jitted(step, WarmUp()), tf.zeros([0, 16])
    for count in range(1, 40):
        given = normal(count, 16)[:1], cache, normal(count)
        y, cache = jitted(*given)
        assert_close([y, cache], list(on_cpu(step, *given)), atol=1e-5)
    assert lowerings == [True]


def test_sizes_that_only_happened_to_move_together_may_part():
    f, runs = counted(lambda a, b: tf.concat([a, b], 0))
    for m, n in [*zip(FIRST, FIRST, strict=True), (5, 7), (9, 2), (3, 3)]:
        assert f(tf.ones([m]), tf.zeros([n])).tolist() == [1] * m + [0] * n
    assert len(runs) == 6


def test_a_layers_model_predicts_any_length_with_its_current_weights(lowerings):
    layers = tf.layers
    model = tf.Sequential(
        [
            layers.Embedding(20, 8, mask_zero=True, input_shape=[None]),
            layers.GRU(5),
            layers.Dense(3),
        ]
    )
    for n in LENGTHS[:9]:
        ids = tf.tensor(np.arange(3 * n).reshape(3, n) % 20, dtype="int32")
        assert_close(model.predict(ids), on_cpu(model.predict, ids), atol=1e-5)
        model.set_weights([w * 1.1 for w in model.get_weights()])
    assert lowerings == [True]
    assert_close(pickle.loads(pickle.dumps(model)).predict(ids), model.predict(ids), atol=1e-5)


class AtMostTwenty(tf.layers.Layer):
    def compute_output_shape(self, input_shape):
        if input_shape[1] is not None and input_shape[1] > 20:
            raise tf.ShapeError("too long")
        return input_shape

    def call(self, x):
        return x


@pytest.mark.parametrize(
    ("make", "length"),
    [(lambda: tf.layers.Conv3D(1, [2, 1, 1], strides=2, dilation_rate=2), 2), (AtMostTwenty, 21)],
)
@pytest.mark.filterwarnings("ignore:.*the result is empty")
def test_a_layer_checks_each_new_size(make, length):
    layer = make()
    f = tf.jit(lambda x: layer(x))
    # Once as the call that is traced, and once with a plan at hand.
    for lengths in ((11, 12), (14, 10, 9)):
        for n in lengths:
            f(tf.ones([1, n, 2, 2, 1]))
        with pytest.raises(tf.ShapeError):
            f(tf.ones([1, length, 2, 2, 1]))


def test_a_model_of_a_fixed_length_goes_on_refusing_others():
    model = tf.Sequential([tf.layers.GlobalAveragePooling1D(input_shape=[6, 2])])
    f = tf.jit(lambda x: model(x))
    for n in LENGTHS[:6]:
        with pytest.raises(tf.ShapeError, match="must have shape"):
            f(tf.ones([1, n, 2]))


def test_merging_layers_keep_a_plan_general():
    add, join, dot = tf.layers.Add(), tf.layers.Concatenate(), tf.layers.Dot(1)
    f, runs = counted(lambda x: dot([join([x, x]), add([x, x[:, :1]])]))
    for n in LENGTHS:
        assert_close(f(tf.ones([1, n, 2])), np.full((1, 4, 2), 2 * n, np.float32))
    assert len(runs) == 4


def test_a_layer_is_built_with_true_sizes():
    class Mean(tf.layers.Layer):
        def build(self, input_shape):
            self.count = input_shape[1] or 1

        def call(self, x):
            return x.sum(1) / self.count

    f = tf.jit(lambda x: Mean()(x))
    assert {f(tf.ones([1, n])).item() for n in (2, 4, 8, 16, 32)} == {1}


def test_a_graph_model_follows_its_arithmetic_on_shapes(lowerings, tmp_path):
    tf.export(attention, tf.Input((None, 12)), tmp_path / "m.onnx")
    model = tf.load_model(tmp_path / "m.onnx")
    lowerings.clear()
    for index, n in enumerate(LENGTHS[:9]):
        x = normal(2 + index, n, 12)
        assert_close(model.predict(x), list(on_cpu(attention, x)), rtol=1e-4, atol=1e-4)
    assert lowerings == [True]


def test_variables_and_random_numbers_are_as_in_eager_calls():
    def run(wrap):
        tf.set_seed(1)
        total = tf.variable(tf.zeros([3]))
        step = wrap(lambda x: total.assign(total + tf.sum(tf.dropout(x, 0.5), 0)))
        for n in LENGTHS[:8]:
            step(tf.ones([n, 3]))
        return total.tolist()

    assert run(tf.jit) == run(lambda f: f)


def test_a_training_step_updates_large_weights_alike_for_every_batch():
    def run(wrap):
        w, optimizer = tf.variable(normal(131, 150) * 0.1), tf.train.momentum(0.1, 0.9)
        step = wrap(lambda x: optimizer.minimize(lambda: tf.mean(tf.sin(x @ w))))
        for n in LENGTHS:
            step(normal(n, 131))
        return w

    assert_close(run(tf.jit), on_cpu(run, lambda f: f), atol=1e-5)


def test_each_way_through_a_branch_on_a_size_is_traced_once():
    def function(x):
        return x + 1 if x.shape[0] == 7 else x * 2 if x.shape[0] > 9 else -x

    f, runs = counted(function)
    for n in LENGTHS:
        assert f(tf.ones([n])).tolist() == function(tf.ones([n])).tolist()
    assert len(runs) == 7


@pytest.mark.parametrize(
    "value_of",
    [
        lambda n: sum(range(n)),
        lambda n: {5: 1, 10: 2}.get(n, 3),
        lambda n: len(f"{n}"),
        lambda n: math.log(n),
        lambda n: np.ones(n).sum(),
        lambda n: np.array([n, 1]).dtype.itemsize + (np.ones(2) * n)[0],
        lambda n: int(n * 0.3) + round(n**0.5) + (n / 2 > 3) + len(str(1 / n)),
        lambda n: (n & 3) + (1 << n % 4) + n.bit_length() + round(n, -1),
        lambda n: abs(n / 2 - 6) + n / 2 // 1 + max(n, 10.5) + divmod(100, n)[0],
        lambda n: isinstance(2**n, int),
        lambda n: int(~np.less(n, 11)),
        lambda n: isinstance(n * np.int64(2), np.integer),
    ],
)
def test_a_function_that_takes_the_value_of_a_size_runs_once_for_each_shape(value_of):
    f, runs = counted(lambda x: tf.sum(x) + value_of(x.shape[0]))
    for n in LENGTHS[:8] * 2:
        assert_close(f(tf.ones([n])), np.float32(n + value_of(n)))
    assert len(runs) == 8


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_arithmetic_on_a_size_is_followed_with_all_its_digits(dtype):
    def function(x):
        return x / x.shape[0] ** 0.5, x * (1 / x.shape[0]), x / x.shape[0] ** 3

    f, runs = counted(function)
    for n in [*LENGTHS[:9], 2000, 2001]:
        x = tf.ones([n], dtype)
        assert_close(f(x), function(x), rtol=4 * np.finfo(dtype).eps, atol=0)
    assert len(runs) == 6


@pytest.mark.parametrize(
    "function",
    [
        lambda x, state: x + state["position"],
        lambda x, state: tf.range(0, 50)[state["position"] :][:1],
        lambda x, state: tf.tensor([state["position"], 0]) + x[0],
        lambda x, state: tf.cond(x[0] > 0, lambda: x * state["position"], lambda: x),
        lambda x, state: state["position"],
    ],
)
def test_python_state_that_keeps_pace_with_a_size_is_not_frozen(function):
    state = {}
    f = tf.jit(lambda x: function(x, state))
    for n in [*range(2, 10)] * 2:
        state["position"] = n
        assert_close(f(tf.ones([n])), function(tf.ones([n]), state))


@pytest.mark.parametrize("eager_calls", [0, 1])
def test_a_trace_that_is_abandoned_skips_no_random_numbers(eager_calls):
    def run(wrap):
        tf.set_seed(1)
        f = wrap(lambda x: tf.random_uniform([]) + tf.pad(x, [[1, 0]], x.shape[0])[-1])
        return [f(tf.zeros([n])).item() for n in LENGTHS[:6]]

    assert run(lambda f: Jitted(f, WarmUp(eager_calls))) == run(lambda f: f)


@pytest.mark.parametrize("sizes", [[200_003], [5, 6, 7, 9, 200_003, 40_000, 32_769]])
def test_a_deep_product_keeps_its_digits_at_any_size(sizes):
    f = tf.jit(lambda x: tf.matmul(x, x, transpose_a=True))
    for n in sizes * 2:
        assert_close(f(tf.fill([n, 9], 0.1)), np.full((9, 9), n / 100, np.float32), rtol=2e-5)


def test_such_a_function_still_warns_of_retracing():
    f = tf.jit(lambda x: len(x))
    with pytest.warns(UserWarning, match="traced 10 times, because the shape"):
        assert [f(tf.ones([n])) for n in LENGTHS] == LENGTHS


def test_a_size_passes_for_an_int():
    def describe(n):
        return n, n / 2, isinstance(n, int), isinstance(1 / n, float), (n < 999) is True

    f, runs = counted(lambda x: describe(x.shape[0]))
    assert repr([f(tf.ones([n])) for n in LENGTHS]) == repr(list(map(describe, LENGTHS)))
    assert len(runs) == 5


def test_a_shape_that_would_pass_the_limit_on_a_tensor_is_refused():
    f = tf.jit(lambda x: tf.sum(x[:, None] * x))
    assert [f(tf.ones([n])).item() for n in FIRST] == [n * n for n in FIRST]
    with pytest.raises(tf.ShapeError, match="over the limit"):
        f(tf.ones([70_000]))


def test_a_tensor_that_the_function_keeps_has_values():
    tables = []

    def function(x):
        if not tables or tables[-1].shape[0] < x.shape[0]:
            tables.append(tf.range(0, x.shape[0]))
        return x + tables[-1][: x.shape[0]]

    f = tf.jit(function)
    for n in (2, 3, 4, 6, 5, 8):
        assert f(tf.zeros([n])).tolist() == list(range(n))
    assert [table.tolist() for table in tables] == [list(range(n)) for n in (2, 3, 4, 6, 8)]


@pytest.mark.parametrize("spoil", [lambda y: y.sum().item(), lambda y: y + tf.ones([7])])
def test_a_kept_tensor_has_values_although_its_trace_fails(spoil):
    tables = []

    def function(x):
        tables.append(tf.range(0, x.shape[0]))
        with contextlib.suppress(tf.ShapeError):
            spoil(x + tables[-1])

    f = Jitted(function, WarmUp(eager_calls=99))
    for n in FIRST:
        f(tf.ones([n]))
    assert [table.tolist() for table in tables] == [list(range(n)) for n in (*FIRST, FIRST[-1])]


def test_a_size_that_the_function_keeps_is_a_number():
    kept = []
    f = tf.jit(lambda x: kept.append(x.shape[0]))
    for n in FIRST:
        f(tf.ones([n]))
    assert pickle.loads(pickle.dumps(kept)) == kept == FIRST
    assert (tf.ones([kept[-1]]) * kept[-1]).tolist() == (np.zeros(10) + kept[-1]).tolist()


def test_a_rule_that_needs_a_size_leaves_each_shape_its_own_plan():
    function = functools.partial(tf.image.resize_bilinear, size=[3, 3])
    f, runs = counted(function)
    for n in LENGTHS[:6]:
        assert_close(f(normal(n, 4, 2)), on_cpu(function, normal(n, 4, 2)))
    assert len(runs) == 6


def test_errors_name_the_true_sizes_and_spoil_nothing():
    f, runs = counted(lambda x, i: tf.gather(x + tf.ones([20])[: x.shape[0]], i))
    first = tf.tensor([0], dtype="int32")
    for n in FIRST:
        f(tf.ones([n]), first)
    with pytest.raises(IndexError, match=r"index 7 is out of range for size 5$"):
        f(tf.ones([5]), first + 7)
    with pytest.raises(tf.ShapeError, match=r"\(21,\).*\(20,\)"):
        f(tf.ones([21]), first)
    runs.clear()
    assert f(tf.ones([20]), first).tolist() == [2]
    assert not runs


def test_a_shape_that_recurs_earns_its_own_plan_without_another_trace(lowerings, monkeypatch):
    for name in ("_PLAN_COST", "_NODE_COST"):
        monkeypatch.setattr(general_plan, name, 3 * general_plan._CALL_LOSS)
    f, runs = counted(lambda x: x / x.shape[0])
    for n in [*FIRST, 6, *[5] * 20]:
        assert_close(f(tf.ones([n])), np.full(n, 1 / n, np.float32))
    assert (lowerings, len(runs)) == ([False, False, False, True, False], 5)


def test_plans_for_other_sizes_share_one_packing_of_the_weights(monkeypatch):
    for name in ("_PLAN_COST", "_NODE_COST"):
        monkeypatch.setattr(general_plan, name, 3 * general_plan._CALL_LOSS)
    weights, before = normal(100, 192), set(_constants)
    f = tf.jit(lambda x: x @ weights)
    for n in (8, 16, 30, 31, *[8, 20, 32] * 8):
        assert_close(f(normal(n, 100)), normal(n, 100).numpy() @ weights.numpy(), atol=1e-4)
    assert len(set(_constants) - before) == 1


def test_a_profile_shows_the_true_shapes():
    f = tf.jit(tf.sin)
    for n in [*FIRST, 5]:
        f(tf.ones([n]))
    assert tf.profile(lambda: f(tf.ones([5]))).kernels[-1].output_shapes == [(5,)]


def test_threads_may_bring_new_shapes_at_once():
    f = Jitted(lambda x: tf.sum(x @ tf.ones([4, 9])), WarmUp())
    with ThreadPoolExecutor(4) as pool:
        totals = pool.map(lambda n: f(tf.ones([n, 4])).item(), range(2, 300))
    assert list(totals) == [36 * n for n in range(2, 300)]


def test_plans_of_many_sizes_take_turns_in_the_largest_arena():
    pools = [recycling.arenas_for(1 << bits) for bits in (27, 29, 28, 27)]
    for pool in pools:
        owner, arena = pool.lease()
        owner.give_back(arena)
    assert [len(pool._idle) for pool in pools] == [0, 1, 0, 0]
