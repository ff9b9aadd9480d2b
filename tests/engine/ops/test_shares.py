"""On several devices, each computes its own share of the rows with the kernels, and the run is one device's."""

SCRIPT = """
import numpy as np
from framework import Dataset, Sequential, Trainer, costs, layers as L, optimizers
from framework.engine.native import library

rng, seen, call = np.random.default_rng(0), set(), library.call
library.call = lambda name, shapes, x, *more, **named: seen.add((name, len(x))) or call(name, shapes, x, *more, **named)
# Far from zero, where moments are hard to add. The last batch cannot be divided.
data = Dataset(30 + rng.normal(size=(15, 8, 8, 3)), rng.integers(3, size=15))

def weights(devices):
    seen.clear()
    images = [L.Conv2D(8, 3, padding=0, bias=False), L.BatchNorm("relu"), L.MaxPool2D(2), L.Reshape((9, 8))]
    steps = [L.LayerNorm(), L.MultiHeadAttention(2, causal=True), L.Dense(8, "gelu"), L.Flatten(), L.Dense(3)]
    model = Sequential([*images, *steps])
    options = {"cost": costs.cross_entropy, "batch_size": 12, "epochs": 2, "progress": False}
    Trainer(model, data, optimizer=optimizers.SGD(0.05), devices=devices, **options).run()
    return np.concatenate([one.get_value().ravel() for one in model.named_variables().values()])

np.testing.assert_allclose(weights(1), weights(2), rtol=1e-3, atol=1e-4)
kernels = {"contract", "moments", "affine", "to_maxima", "normalize_rows_gradient", "attend_gradient", "gelu"}
assert {(name, 6) for name in kernels} <= seen or not library.kernels(), seen
"""


def test_two_devices_train_as_one(start):
    child = start("-c", SCRIPT, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu", FRAMEWORK_KERNELS="1")
    output = child.communicate(timeout=300)[0]
    assert child.returncode == 0, output
