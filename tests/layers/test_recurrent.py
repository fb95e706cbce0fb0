import copy

import numpy as np
import pytest

import tapeflow as tf
from tapeflow import layers
from tests.examples import as_list, with_random_weights
from tests.support import assert_close

MASK = np.array([[0, 1, 1, 0, 1], [1, 1, 1, 0, 0], [0, 0, 0, 0, 0]], bool)


def gate(x):
    return np.clip(0.2 * x + 0.5, 0, 1)


def simple_step(x, states, w, u, b):
    return [np.tanh(x @ w + states[0] @ u + b)]


def gru_step(x, states, w, u, b):
    [h], (wz, wr, wh), (uz, ur, uh) = states, np.split(w, 3, 1), np.split(u, 3, 1)
    (bz, br, bh), (cz, cr, ch) = (np.split(row, 3) for row in (b if b.ndim == 2 else (b, 0 * b)))
    z, r = gate(x @ wz + bz + h @ uz + cz), gate(x @ wr + br + h @ ur + cr)
    carried = r * (h @ uh + ch) if b.ndim == 2 else (r * h) @ uh
    return [z * h + (1 - z) * np.tanh(x @ wh + bh + carried)]


def lstm_update(z, c):
    i, f, g, o = np.split(z, 4, -1)
    c = gate(f) * c + gate(i) * np.tanh(g)
    return [gate(o) * np.tanh(c), c]


def lstm_step(x, states, w, u, b):
    return lstm_update(x @ w + states[0] @ u + b, states[1])


KINDS = {
    "simple": (lambda **options: layers.SimpleRNN(4, **options), simple_step, 1),
    "gru": (lambda **options: layers.GRU(4, **options), gru_step, 1),
    "reset_after": (lambda **options: layers.GRU(4, reset_after=True, **options), gru_step, 1),
    "lstm": (lambda **options: layers.LSTM(4, **options), lstm_step, 2),
}
each_kind = pytest.mark.parametrize(("make", "step", "count"), KINDS.values(), ids=KINDS)


def unrolled(step, layer, x, states, mask=None):
    """Return every step's output, and the last states."""
    weights, outputs = [w.numpy() for w in layer.weights], []
    for t in range(x.shape[1]):
        new = step(x[:, t], states, *weights)
        is_real = True if mask is None else mask[:, t, None]
        states = [np.where(is_real, a, b) for a, b in zip(new, states, strict=True)]
        outputs.append(states[0])
    return [np.stack(outputs, 1), *states]


def built(layer, x, rng):
    layer(x)
    return with_random_weights(layer, rng)


@pytest.fixture
def x(rng):
    return rng.normal(size=(3, 5, 2)).astype(np.float32)


@each_kind
@pytest.mark.parametrize("mask", [None, MASK], ids=["whole", "masked"])
@pytest.mark.parametrize("order", [1, -1], ids=["forwards", "backwards"])
def test_values(make, step, count, mask, order, x, rng):
    layer = built(make(return_sequences=True, return_state=True, go_backwards=order < 0), x, rng)
    states = list(rng.normal(size=(count, 3, 4)).astype(np.float32))
    expected = unrolled(
        step, layer, x[:, ::order], states, mask if mask is None else mask[:, ::order]
    )
    assert_close(layer(x, initial_state=states, mask=mask), expected, atol=1e-5)
    assert_close(layer([x, *states], mask=mask), expected, atol=1e-5)


@each_kind
def test_a_compiled_model_gives_the_last_unmasked_step(make, step, count, x, rng, backend):
    model = with_random_weights(tf.Sequential([tf.Input((None, 2)), layers.Masking(), make()]), rng)
    tf.set_jit_mode("always")
    model.predict(x)
    expected = unrolled(step, model, x, [np.zeros((3, 4))] * count, MASK)[1]
    assert_close(model.predict(x * MASK[..., None]), expected, atol=1e-5)


@each_kind
def test_gradients(make, step, count, x, rng):
    layer = built(make(return_sequences=True), x, rng)
    states = list(rng.normal(size=(count, 3, 4)))
    tf.check_gradients(lambda x, *states: layer(x, states, mask=MASK), [x, *states], order=1)
    gradients = tf.variable_grads(lambda: layer(x, mask=MASK).sum(), layer.weights).grads
    for index, weight in enumerate(layer.weights):
        direction = rng.normal(size=weight.shape)

        def total(shift, index=index, direction=direction):
            def shifted(x, states, *weights):
                moved = list(weights)
                moved[index] = weights[index] + shift * direction
                return step(x, states, *moved)

            return unrolled(shifted, layer, x, [np.zeros((3, 4))] * count, MASK)[0].sum()

        slope = (gradients[weight.name].numpy() * direction).sum()
        assert slope == pytest.approx((total(1e-6) - total(-1e-6)) / 2e-6, rel=1e-3)


def test_gru_with_reset_after_has_the_known_value():
    gru = layers.GRU(1, recurrent_activation="sigmoid", reset_after=True)
    model = tf.Sequential([tf.Input((2, 1)), gru])
    model.set_weights([np.ones((1, 3)), np.ones((1, 3)), [[0, 0, 0], [0, 0, 1]]])
    assert_close(model.predict([[[1], [-1]]]), [[-0.282035]])


def test_the_output_at_masked_steps_is_a_choice(x, rng):
    state = rng.normal(size=(3, 4)).astype(np.float32)
    layer = built(layers.SimpleRNN(4, return_sequences=True), x, rng)
    held = unrolled(simple_step, layer, x, [state], MASK)[0]
    layer.zero_initial_output = True
    assert_close(layer(x, state, mask=MASK), held * (MASK.cumsum(1) > 0)[..., None])
    layer.zero_output_for_mask = True
    assert_close(layer(x, state, mask=MASK), held * MASK[..., None])


def test_nan_in_a_masked_step_does_not_spread(x, rng):
    layer = built(layers.LSTM(4), x, rng)
    assert_close(layer(np.where(MASK[..., None], x, np.nan), mask=MASK), layer(x, mask=MASK))


@pytest.mark.parametrize("is_reversed", [False, True])
def test_stacked_cells_act_as_stacked_layers(is_reversed, x, rng):
    lstm, gru = layers.LSTMCell(4), layers.GRUCell(2)
    stack = layers.StackedRNNCells([lstm, gru], reverse_state_order=is_reversed)
    layer = built(layers.RNN(stack, return_sequences=True, return_state=True, name="r"), x, rng)
    first = list(rng.normal(size=(2, 3, 4)).astype(np.float32))
    second = [rng.normal(size=(3, 2)).astype(np.float32)]
    middle, *first_after = unrolled(lstm_step, lstm, x, first, MASK)
    output, *second_after = unrolled(gru_step, gru, middle, second, MASK)
    states = second + first if is_reversed else first + second
    after = second_after + first_after if is_reversed else first_after + second_after
    assert_close(layer(x, states, mask=MASK), [output, *after], atol=1e-5)
    assert_close(stack([x[:, 0], *states])[1:], layer(x[:, :1], states)[1:])
    assert layer.weights[3].name == "r/RNNCell_1/kernel"


def test_a_cell_of_the_users_own(x):
    class Total(layers.Layer):
        state_size = 2

        def call(self, inputs):
            total = inputs[0] + inputs[1]
            return [total.sum(1, True), total]

    model = tf.Sequential([tf.Input((None, 2)), layers.RNN(Total(), return_sequences=True)])
    assert model.outputs[0].shape == (None, None, 1)
    assert_close(model.predict(x), x.cumsum(1).sum(2, keepdims=True))


@pytest.mark.parametrize("mode", ["auto", "always"])
def test_a_stateful_layer_goes_on_from_the_last_batch(mode, x, rng):
    tf.set_jit_mode(mode)
    lstm = layers.LSTM(4, stateful=True)
    model = with_random_weights(tf.Sequential([tf.Input((1, 2), batch_size=3), lstm]), rng)
    expected, *states = unrolled(lstm_step, lstm, x, [np.zeros((3, 4))] * 2)
    for _ in range(2):
        assert_close([model.predict(x[:, t : t + 1]) for t in range(5)], expected.swapaxes(0, 1))
        assert_close(lstm.states, states)
        model.reset_states()
    lstm.reset_states(states)
    assert_close(model.predict(x[:, :1]), unrolled(lstm_step, lstm, x[:, :1], states)[1])
    assert len(model.weights) == 3
    with pytest.raises(tf.ShapeError, match="every batch must have that size"):
        model.predict(x[:2, :1])


def test_dropout_drops_the_same_units_at_every_step():
    options = {"kernel_initializer": "identity", "return_sequences": True}
    x = np.ones((50, 3, 4), np.float32)
    layer = layers.SimpleRNN(4, None, dropout=0.5, recurrent_initializer="zeros", **options)
    y = layer(x, training=True).numpy()
    assert set(y.flat) == {0, 2} and (y == y[:, :1]).all()
    assert_close(layer(x), x)
    layer = layers.SimpleRNN(
        4, None, recurrent_dropout=0.5, recurrent_initializer="identity", **options
    )
    y = layer(x, training=True).numpy()
    assert set(map(tuple, y.swapaxes(1, 2).reshape(-1, 3))) == {(1, 1, 1), (1, 3, 7)}


def test_unit_forget_bias(x):
    layer = layers.LSTM(2, unit_forget_bias=True)
    layer(x)
    assert layer.bias.tolist() == [0, 0, 1, 1, 0, 0, 0, 0]


def convolved(x, kernel, stride=1, dilation=1):
    size = (len(kernel) - 1) * dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(x, (size, size), (1, 2))
    return np.einsum(
        "bhwcij,ijcf->bhwf", windows[:, ::stride, ::stride, :, ::dilation, ::dilation], kernel
    )


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (1, 2)])
def test_conv_lstm(stride, dilation, rng):
    def step(x, states, w, u, b):
        padded = np.pad(states[0], [(0, 0), (1, 1), (1, 1), (0, 0)])
        return lstm_update(convolved(x, w, stride, dilation) + convolved(padded, u) + b, states[1])

    x = rng.normal(size=(2, 3, 7, 6, 2)).astype(np.float32)
    options = {"dilation_rate": dilation, "return_sequences": True}
    model = tf.Sequential([tf.Input(x.shape[1:]), layers.ConvLSTM2D(3, 3, stride, **options)])
    with_random_weights(model, rng)
    expected = unrolled(step, model, x, [np.zeros((2, *model.outputs[0].shape[2:]))] * 2)[0]
    assert_close(model.predict(x), expected, atol=1e-5)
    turned = layers.ConvLSTM2D(3, 3, stride, data_format="channels_first", **options)
    turned(np.moveaxis(x, 4, 2))
    turned.set_weights(model.get_weights())
    assert_close(turned(np.moveaxis(x, 4, 2)), np.moveaxis(expected, 4, 2), atol=1e-5)


MERGES = {
    "concat": lambda a, b: [np.concatenate([a, b], -1)],
    "sum": lambda a, b: [a + b],
    "mul": lambda a, b: [a * b],
    "ave": lambda a, b: [(a + b) / 2],
    None: lambda a, b: [a, b],
}


@pytest.mark.parametrize("mode", MERGES)
def test_bidirectional(mode, x, rng):
    inner = layers.LSTM(4, return_sequences=True, return_state=True)
    layer = built(layers.Bidirectional(inner, mode), x, rng)
    states = list(rng.normal(size=(4, 3, 4)).astype(np.float32))
    a, *forward = unrolled(lstm_step, layer.forward_layer, x, states[:2], MASK)
    b, *backward = unrolled(lstm_step, layer.backward_layer, x[:, ::-1], states[2:], MASK[:, ::-1])
    expected = [*MERGES[mode](a, b[:, ::-1]), *forward, *backward]
    assert_close(layer(x, states, mask=MASK), expected, atol=1e-5)
    assert [y.shape[1:] for y in layer(tf.Input((5, 2)))] == [y.shape[1:] for y in expected]


def test_bidirectional_with_another_backward_layer(x, rng):
    backward = layers.GRU(3, go_backwards=True, name="g")
    layer = layers.Bidirectional(layers.SimpleRNN(4, name="s"), backward_layer=backward, name="b")
    built(layer, x, rng)
    a = unrolled(simple_step, layer.forward_layer, x, [np.zeros((3, 4))])[1]
    b = unrolled(gru_step, layer.backward_layer, x[:, ::-1], [np.zeros((3, 3))])[1]
    assert_close(as_list(layer(x)), MERGES["concat"](a, b))
    assert_close(copy.deepcopy(layer)(x), layer(x))
    assert [w.name for w in layer.weights[::3]] == ["b/forward_s/kernel", "b/backward_g/kernel"]


def test_a_masked_text_model_learns(rng):
    tokens = rng.integers(1, 5, (64, 6)) * (np.arange(6) < rng.integers(2, 7, (64, 1)))
    recurrent = layers.Bidirectional(layers.GRU(8, dropout=0.1, recurrent_dropout=0.1))
    model = tf.Sequential(
        [layers.Embedding(5, 8, mask_zero=True), recurrent, layers.Dense(5, "softmax")]
    )
    model.compile(tf.train.adam(0.05), "sparse_categorical_crossentropy")
    last = tokens[np.arange(64), (tokens > 0).sum(1) - 1]
    model.fit(tokens, last, epochs=20, verbose=0)
    assert (model.predict(tokens).numpy().argmax(1) == last).all()


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: layers.LSTM(2)(tf.ones([2, 3])), r"needs \(batch, time, features\)"),
        (lambda: layers.LSTM(2)(tf.ones([2, 0, 3])), "at least one step"),
        (lambda: layers.LSTM(2)(tf.ones([2, 1, 3]), tf.ones([2, 2])), "needs states of shapes"),
        (lambda: layers.GRU(2)(tf.ones([2, 1, 3]), tf.ones([1, 2])), "needs states of shapes"),
        (lambda: layers.GRU(2)(tf.ones([2, 1, 3]), mask=[[True]]), "the mask must have shape"),
        (lambda: layers.GRU(2, stateful=True)(tf.Input((3, 1))), "batch_size"),
        (lambda: layers.GRU(2, dropout=1), "dropout must be"),
        (lambda: layers.GRU(2, return_sequence=True), "return_sequence"),
        (lambda: layers.RNN(layers.Dense(2)), "expected a cell"),
        (lambda: layers.Bidirectional(layers.Dense(2)), "expected a recurrent layer"),
        (lambda: layers.Bidirectional(layers.GRU(2), "max"), "merge_mode must be"),
        (lambda: layers.Bidirectional(layers.GRU(2), backward_layer=layers.GRU(2)), "go_backwards"),
    ],
)
def test_refusals(action, message):
    with pytest.raises((ValueError, TypeError), match=message):
        action()


def test_a_stateful_layer_in_a_nested_sequential_keeps_its_state():
    inner = tf.Sequential([tf.layers.LSTM(2, stateful=True)])
    model, x = tf.Sequential([tf.Input((3, 1), batch_size=4), inner]), np.ones((4, 3, 1))
    first, second = model.predict(x).tolist(), model.predict(x).tolist()
    model.reset_states()
    assert first != second
    np.testing.assert_allclose(model.predict(x), first, atol=1e-6)
