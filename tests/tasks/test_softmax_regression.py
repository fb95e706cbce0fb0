import numpy as np
import pytest

from tapeflow.tasks.retraining.softmax_regression import fit_softmax


def clusters(rng, counts, spread):
    targets = np.repeat(np.arange(len(counts)), counts)
    noise = rng.normal(0, spread, (len(targets), 20))
    return (np.eye(20)[targets] + noise).astype(np.float32), targets


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e12, 0), (1, 300)])
def test_the_features_scale_does_not_matter(scale, shift, rng):
    x, targets = clusters(rng, [40, 40, 40], 0.2)
    x[:, -1] = 0
    kernel, bias = fit_softmax(x, targets, np.ones(3))
    moved = x * np.float32(scale) + np.float32(shift)
    other_kernel, other_bias = fit_softmax(moved, targets, np.ones(3))
    assert ((x @ kernel + bias).argmax(1) == targets).all()
    np.testing.assert_allclose(moved @ other_kernel + other_bias, x @ kernel + bias, atol=0.05)


def test_weights_keep_a_rare_class_from_being_ignored(rng):
    x, targets = clusters(rng, [2000, 100], 1.0)
    kernel, bias = fit_softmax(x, targets, np.array([0.5, 10]))
    fresh, actual = clusters(rng, [1000, 1000], 1.0)
    is_right = (fresh @ kernel + bias).argmax(1) == actual
    # The best possible is 0.76 for each.
    assert min(is_right[:1000].mean(), is_right[1000:].mean()) > 0.68
