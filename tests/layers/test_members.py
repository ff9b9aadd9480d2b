"""MemberDense is a Dense for each member."""

import numpy as np
import pytest

from framework import Sequential
from framework.layers import MemberDense

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("shape", [(4, 5), (4, 3, 5)])
def test_each_member_has_its_own_affine_map(shared, shape):
    layer, x = MemberDense(2, 3, "tanh", shared=shared), RNG.normal(size=shape)
    model = Sequential([layer]).build(x)
    for param in model.params:
        param.set_value(RNG.normal(size=param.type.shape).astype("float32"))
    output, W, b = model.predict(x), layer.W.get_value(), layer.b.get_value()
    for member in range(3):
        own = W * np.outer(layer.before.get_value()[member], layer.after.get_value()[member]) if shared else W[member]
        rows = x if x.ndim == 2 else x[:, member]
        np.testing.assert_allclose(output[:, member], np.tanh(rows @ own + b[member]), atol=1e-5)


@pytest.mark.parametrize("shared", [False, True])
def test_members_start_apart(shared):
    output = Sequential([MemberDense(1, 4, shared=shared)]).predict(RNG.normal(size=(1, 30)))
    assert len(np.unique(output)) == 4


def test_another_number_of_members_is_refused():
    with pytest.raises(ValueError, match="3 members"):
        Sequential([MemberDense(2, 4), MemberDense(2, 3)]).build(np.ones((1, 5)))
