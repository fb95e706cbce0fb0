import tapeflow as tf


def step_names(function, *inputs):
    compiled = tf.jit(function)
    compiled(*inputs)
    return [kernel.name for kernel in tf.profile(lambda: compiled(*inputs)).kernels]


def test_a_step_names_neither_its_reader_nor_work_done_before_it():
    def block(x, depthwise, filters):
        x = tf.relu(tf.depthwise_conv2d(x, depthwise, 1, "valid") + 1)
        return tf.tanh(tf.conv2d(x, filters, 2, "same"))

    names = step_names(block, tf.ones((1, 9, 9, 8)), tf.ones((3, 3, 8, 1)), tf.ones((3, 3, 8, 8)))
    work = [name for name in names if name not in ("Fill", "Copy")]
    assert work == ["DepthwiseConv2dNative+Add+Relu", "Conv2D+Tanh"]
    assert "Fill" in names


def test_a_step_that_only_moves_values_keeps_its_kernels_name():
    x = tf.ones((4, 8))
    assert set(step_names(lambda a, b: tf.concat([a, b], 1), x, x + 1)) == {"Concat"}
