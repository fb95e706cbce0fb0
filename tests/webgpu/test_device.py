import tapeflow as tf


def test_it_runs():
    assert tf.get_backend() == "webgpu"
    assert tf.profile(lambda: tf.add([1.0], [2.0]).tolist()).kernel_names[-1] == "Download"
