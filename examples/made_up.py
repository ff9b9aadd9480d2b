"""Data for `--quick`, which downloads nothing and is learned in a few seconds."""

import numpy as np

from framework import Dataset


def made_up_images(size=600):
    """A training and a test set like Fashion-MNIST's. Each image is a speckled bar, whose width gives its class."""
    rng = np.random.default_rng(0)

    def bars(count):
        labels = np.arange(count) % 10
        in_bar = np.arange(28) < 5 + 2 * labels[:, None]
        speckles = rng.integers(200, 256, (count, 28, 28, 1), dtype="uint8")
        return Dataset(speckles * in_bar[:, None, :, None], labels)

    return bars(size), bars(100)
