import numpy as np
import pytensor.tensor as T
import pytest

from framework import function
from framework.layers import RandomCrop, RandomFlip, RandomShift

IMAGE = np.arange(1, 41, dtype="uint8").reshape(4, 5, 2)
PADDED = np.pad(IMAGE, [(1, 1), (2, 2), (0, 0)], constant_values=99)


@pytest.mark.parametrize(
    ("layer", "possible", "tested"),
    [
        (RandomFlip(), [IMAGE, IMAGE[:, ::-1]], IMAGE),
        (RandomFlip(vertical=True), [IMAGE, IMAGE[:, ::-1], IMAGE[::-1], IMAGE[::-1, ::-1]], IMAGE),
        (RandomShift((1, 2), fill=99), [PADDED[i : i + 4, j : j + 5] for i in range(3) for j in range(5)], IMAGE),
        (RandomCrop((2, 3)), [IMAGE[i : i + 2, j : j + 3] for i in range(3) for j in range(3)], IMAGE[1:3, 1:4]),
    ],
)
def test_each_image_gets_one_of_the_outcomes_with_equal_chances(layer, possible, tested):
    x, batch = T.tensor(dtype="uint8", shape=(None, 4, 5, 2)), np.repeat(IMAGE[None], 3000, axis=0)
    record = layer.trace(x, training=True)
    run = function([x], [record.output, layer.trace(x).output], updates=record.updates)
    trained, unchanged = run(batch)
    assert (trained.dtype, record.output.type.shape) == ("uint8", (None, *tested.shape))
    counts = [(trained == outcome).all(axis=(1, 2, 3)).sum() for outcome in possible]
    assert sum(counts) == 3000
    np.testing.assert_allclose(counts, 3000 / len(possible), atol=4 * (3000 / len(possible)) ** 0.5)
    assert (unchanged == tested).all()
    assert (run(batch)[0] != trained).any()


@pytest.mark.parametrize(
    ("layer", "shape", "message"),
    [
        (RandomFlip(), (None, 28, 28), "last axis of 1"),
        (RandomCrop(30), (None, 28, 28, 1), r"\(30, 30\) or more"),
        (RandomShift(2, fill=-1), (None, 28, 28, 1), "cannot hold fill=-1"),
    ],
)
def test_unsuitable_images_are_refused(layer, shape, message):
    with pytest.raises(ValueError, match=message):
        layer(T.tensor(dtype="uint8", shape=shape))
