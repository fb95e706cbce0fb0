"""The workloads in tapeflow, through its public functions."""

from collections.abc import Callable
from pathlib import Path

import tapeflow as tf
from benchmarks import files, generation, tfjs, workloads
from benchmarks.workloads import CLASSES, GPT2_HEADS, GPT2_LAYERS, GPT2_WIDTH, NORM_EPSILON, Array
from examples import fashion_mnist

NAME = "tapeflow"


def image_model(net: workloads.ImageNet) -> tf.Model:
    def apply(layer: tf.layers.Layer, x: object, *weights: Array) -> object:
        y = layer(x)
        layer.set_weights(weights)
        return y

    def convolve(x: object, steps: list[workloads.Convolution]) -> object:
        for step in steps:
            size, *_, outputs = step.kernel.shape
            x = tf.layers.ZeroPadding2D(step.padding)(x) if step.padding else x
            if step.is_depthwise:
                layer = tf.layers.DepthwiseConv2D(size, step.stride, use_bias=False)
            else:
                layer = tf.layers.Conv2D(outputs, size, step.stride, use_bias=False)
            x = apply(layer, x, step.kernel)
            norm = tf.layers.BatchNormalization(epsilon=NORM_EPSILON)
            x = apply(norm, x, step.gamma, step.beta, step.mean, step.variance)
            x = tf.layers.ReLU(net.relu_limit)(x) if step.has_relu else x
        return x

    x = image = tf.Input(net.image.shape[1:])
    for block in net.blocks:
        y = convolve(x, block.convolutions)
        x = y if block.shortcut is None else tf.layers.Add()([convolve(x, block.shortcut), y])
        x = tf.layers.ReLU(net.relu_limit)(x) if block.has_relu else x
        x = tf.layers.MaxPooling2D(3, 2)(tf.layers.ZeroPadding2D(1)(x)) if block.has_pool else x
    x = tf.layers.GlobalAveragePooling2D()(x)
    return tf.Model(image, apply(tf.layers.Dense(len(net.bias)), x, net.kernel, net.bias))


def mobilenet(threads: int, batch: int = 1) -> Callable[[], Array]:
    net = workloads.mobilenet()
    return _inference(threads, net._replace(image=net.image.repeat(batch, 0)))


def resnet18(threads: int) -> Callable[[], Array]:
    return _inference(threads, workloads.resnet18())


def mobilenet_int8(threads: int) -> Callable[[], list[Array]]:
    return _from_file(threads, *files.tflite_image_net("mobilenet", is_int8=True))


def encoder(threads: int) -> Callable[[], Array]:
    tf.set_num_threads(threads)
    net = workloads.encoder()
    x = tokens = tf.Input(net.tokens.shape[1:])
    for block in net.blocks:
        x = _transformer_block(x, *block[12].shape)
    model = tf.Model(tokens, x)
    _set_weights(model, [weight for block in net.blocks for weight in block])
    return lambda: model.predict(net.tokens).numpy()


def minilm(threads: int) -> Callable[[], list[Array]]:
    return _from_file(threads, *files.minilm())


def minilm_int8(threads: int) -> Callable[[], list[Array]]:
    return _from_file(threads, *files.minilm(is_int8=True))


def gpt2_file(threads: int) -> Callable[[], Array]:
    return generation.from_file(predictor(threads, files.gpt2()))


def gpt2_jit(threads: int) -> Callable[[], Array]:
    """Generate with a jitted step, whose cache lies in variables of a fixed size."""
    tf.set_num_threads(threads)
    weights = {name: tf.tensor(weight) for name, weight in files.gpt2_weights().items()}
    length, size = generation.PROMPT_TOKENS + generation.NEW_TOKENS, GPT2_WIDTH // GPT2_HEADS
    caches = [tf.variable(tf.zeros([GPT2_HEADS, length, size])) for _ in range(2 * GPT2_LAYERS)]

    def dense(x: tf.Tensor, name: str) -> tf.Tensor:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def normalized(x: tf.Tensor, name: str) -> tf.Tensor:
        mean, variance = tf.moments(x, -1, True)
        scaled = (x - mean) * tf.rsqrt(variance + workloads.GPT2_EPSILON)
        return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    @tf.jit(strict=True)
    def step(ids: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
        count, table = ids.shape[1], weights["wte.weight"]
        positions = start + tf.range(count, dtype="int32")
        is_seen = tf.range(length, dtype="int32") <= positions[:, None]
        x = tf.gather(table, ids[0]) + tf.gather(weights["wpe.weight"], positions)
        for layer, (keys, values) in enumerate(workloads.pairs(caches)):
            y = dense(normalized(x, f"h.{layer}.ln_1"), f"h.{layer}.attn.c_attn")
            y = tf.transpose(y.reshape([count, 3, GPT2_HEADS, size]), [1, 2, 0, 3])
            for cache, new in ((keys, y[1]), (values, y[2])):
                cache.assign(cache.at[:, start : start + count].set(new))
            scores = tf.matmul(y[0], keys, transpose_b=True) * size**-0.5
            y = tf.transpose(tf.softmax(tf.where(is_seen, scores, -1e30)) @ values, [1, 0, 2])
            x = x + dense(y.reshape(x.shape), f"h.{layer}.attn.c_proj")
            y = dense(normalized(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc")
            x = x + dense(tf.gelu(y, approximate=True), f"h.{layer}.mlp.c_proj")
        return tf.matmul(normalized(x, "ln_f"), table, transpose_b=True)[None]

    return generation.repeated(
        lambda ids, start: step(tf.tensor(ids, dtype="int32"), tf.scalar(start, "int32")).numpy()
    )


def adam_step(threads: int) -> Callable[[], float]:
    return _perceptron_training(threads, workloads.adam_step())


def wide_adam_step(threads: int) -> Callable[[], float]:
    return _perceptron_training(threads, workloads.wide_adam_step())


def _perceptron_training(threads: int, net: workloads.Training) -> Callable[[], float]:
    *hidden, last = workloads.pairs(list(map(tf.variable, net.weights)))

    def logits(x: tf.Tensor) -> tf.Tensor:
        for kernel, bias in hidden:
            x = tf.relu(x @ kernel + bias)
        return x @ last[0] + last[1]

    return _training(threads, net, logits)


def cnn_step(threads: int, batch: int = 64) -> Callable[[], float]:
    net = workloads.cnn_step(batch)
    return _model_training(threads, net, _small_cnn(net))


def example_gradients(threads: int) -> Callable[[], tf.Tensor]:
    """Compute every weight's gradients, and return the first's for the check."""
    tf.set_num_threads(threads)
    net = workloads.cnn_step()
    model, x, labels = _small_cnn(net), tf.tensor(net.inputs[0]), tf.tensor(net.labels[0])
    model.set_weights(net.weights)

    def gradients(x: tf.Tensor, label: tf.Tensor) -> list[tf.Tensor]:
        def loss(_: object) -> tf.Tensor:
            return -tf.sum(tf.log_softmax(model(x[None])) * tf.one_hot(label, CLASSES))

        return tf.grad(loss)(model.weights)

    per_example = tf.jit(tf.vmap(gradients), strict=True)
    return lambda: per_example(x, labels)[0]


def _small_cnn(net: workloads.Training) -> tf.Sequential:
    hidden = fashion_mnist.small_convnet().layers[:-1]
    return tf.Sequential([tf.Input(net.inputs.shape[2:]), *hidden, tf.layers.Dense(CLASSES)])


def lstm_step(threads: int) -> Callable[[], float]:
    net = workloads.lstm_step()
    lstm = tf.layers.LSTM(len(net.weights[1]), recurrent_activation="sigmoid")
    model = tf.Sequential([tf.Input(net.inputs.shape[2:]), lstm, tf.layers.Dense(CLASSES)])
    return _model_training(threads, net, model)


def transformer_step(threads: int) -> Callable[[], float]:
    net = workloads.transformer_step()
    tokens = tf.Input(net.inputs.shape[2:])
    x = tf.layers.GlobalAveragePooling1D()(_transformer_block(tokens, *net.weights[12].shape))
    return _model_training(threads, net, tf.Model(tokens, tf.layers.Dense(CLASSES)(x)))


def _transformer_block(x: object, width: int, wide: int) -> object:
    y = tf.layers.LayerNormalization(epsilon=NORM_EPSILON)(x)
    y = tf.layers.MultiHeadAttention(workloads.HEADS, width // workloads.HEADS)(y, y)
    x = tf.layers.Add()([x, y])
    y = tf.layers.LayerNormalization(epsilon=NORM_EPSILON)(x)
    y = tf.layers.Dense(width)(tf.layers.Dense(wide, activation="gelu")(y))
    return tf.layers.Add()([x, y])


def mobilenet_step(threads: int) -> Callable[[], float]:
    model = image_model(workloads.mobilenet())
    return _training(threads, workloads.mobilenet_step(), lambda x: model(x, training=True))


def tile_gradient(threads: int) -> Callable[[], tf.Tensor]:
    tf.set_num_threads(threads)
    x, y = map(tf.tensor, workloads.tile_gradient())

    @tf.jit(strict=True)
    def gradient(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return tf.grad(lambda x: tf.sum(tf.minimum(tf.sin(tf.tile(x, workloads.TILE_REPS)), y)))(x)

    return lambda: gradient(x, y)


def eager_chain(threads: int) -> Callable[[], tf.Tensor]:
    tf.set_num_threads(threads)
    x, a, b = map(tf.tensor, workloads.eager_chain())

    @tf.grad
    def gradient(x: tf.Tensor) -> tf.Tensor:
        for _ in range(workloads.CHAIN_LINKS):
            x = tf.tanh(x * a + b)
        return tf.sum(x)

    return lambda: gradient(x)


def eager_arrays(threads: int) -> Callable[[], tf.Tensor]:
    tf.set_num_threads(threads)
    x, gamma, beta, y = map(tf.tensor, workloads.eager_arrays())
    norm = tf.layers.LayerNormalization(epsilon=NORM_EPSILON)
    norm(x)
    norm.set_weights([gamma, beta])
    gradient = tf.grad(lambda x: tf.sum(tf.softmax(norm(tf.gelu(x))) * y))
    return lambda: gradient(x)


def published(threads: int, request: str) -> Callable[[], list[Array]]:
    return _from_file(threads, *tfjs.read_request(request))


def predictor(threads: int, path: Path) -> Callable[[object], object]:
    tf.set_num_threads(threads)
    return tf.load_model(path).predict


def _from_file(threads: int, path: Path, inputs: list[Array]) -> Callable[[], list[Array]]:
    predict = predictor(threads, path)

    def run() -> list[Array]:
        outputs = predict(inputs if len(inputs) > 1 else inputs[0])
        return [y.numpy() for y in (outputs if isinstance(outputs, list) else [outputs])]

    return run


def _inference(threads: int, net: workloads.ImageNet) -> Callable[[], Array]:
    tf.set_num_threads(threads)
    model, image = image_model(net), net.image
    return lambda: model.predict(image).numpy()


def _model_training(threads: int, net: workloads.Training, model: tf.Model) -> Callable[[], float]:
    _set_weights(model, net.weights)
    return _training(threads, net, lambda x: model(x, training=True))


def _set_weights(model: tf.Model, weights: list[Array]) -> None:
    pairs = zip(weights, model.get_weights(), strict=True)
    model.set_weights([given.reshape(own.shape) for given, own in pairs])


def _training(
    threads: int, net: workloads.Training, logits: Callable[[tf.Tensor], tf.Tensor]
) -> Callable[[], float]:
    tf.set_num_threads(threads)
    optimizer = tf.train.adam(workloads.LEARNING_RATE, epsilon=workloads.ADAM_EPSILON)
    batches = net.endless_batches(tf.tensor, tf.tensor)

    @tf.jit(strict=True)
    def step(x: tf.Tensor, labels: tf.Tensor) -> tf.Tensor | None:
        def loss() -> tf.Tensor:
            scores = tf.log_softmax(logits(x))
            return -tf.mean(tf.sum(tf.one_hot(labels, scores.shape[-1]) * scores, -1))

        return optimizer.minimize(loss, return_cost=True)

    return lambda: float(step(*next(batches)))
