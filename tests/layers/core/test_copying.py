"""One layer takes another's weights."""

import numpy as np
import pytensor.tensor as T
import pytest

from framework import Dataset, Model, Sequential, Trainer
from framework.layers import BatchNorm, Dense
from framework.optimizers import SGD

X = np.array([[1.0, 0.0], [2.0, 3.0]], "float32")


def values(layer):
    return np.concatenate([variable.get_value().ravel() for variable in layer.named_variables().values()])


def test_weights_and_state_are_blended_and_copied():
    online, target = (Sequential([Dense(3), BatchNorm()], seed=seed).build(X) for seed in (0, 1))
    online.layers[1].mean.set_value(np.full(3, 5, "float32"))
    before = values(target.freeze())
    np.testing.assert_allclose(values(target.copy_weights(online, 0.1)), 0.9 * before + 0.1 * values(online), atol=1e-6)
    np.testing.assert_array_equal(target.copy_weights(online).predict(X), online.predict(X))
    online.layers[0].W.get_value(borrow=True)[...] = 0
    assert target.layers[0].W.get_value().all()
    with pytest.raises(ValueError, match=r"layers.0.W has the shape \(2, 4\) in the target and \(2, 3\)"):
        Sequential([Dense(4), BatchNorm()]).copy_weights(online)


class MeanTeacher(Model):
    def __init__(self):
        super().__init__()
        self.student, self.teacher = Dense(1, bias=False, W=1.0), Dense(1, bias=False, W=0.0).freeze()

    def costs(self, x):
        cost = T.square(self.student(x)) + 0 * self.teacher(x)
        self.teacher.copy_weights(self.student, 0.25)
        return {"cost": cost}


def test_a_teacher_follows_its_student_inside_the_compiled_steps():
    model, data = MeanTeacher(), Dataset(np.ones((5, 1)))
    Trainer(model, data, valid=data, optimizer=SGD(0.1), batch_size=1, epochs=1, progress=False).run()
    student, teacher = 1.0, 0.0
    for _ in range(5):
        student, teacher = 0.8 * student, teacher + 0.25 * (student - teacher)
    np.testing.assert_allclose(values(model), [student, teacher], rtol=1e-5)


def test_a_repeated_copy_follows_an_edit_and_another_source():
    online, other, target = (Sequential([Dense(3)], seed=seed).build(X) for seed in range(3))
    for source in (online, online, other, online):
        np.testing.assert_array_equal(values(target.copy_weights(source)), values(source))
    online.layers[0] = other.layers[0]
    np.testing.assert_array_equal(values(target.copy_weights(online)), values(other))
    target.layers.append(Sequential([Dense(1)]).build(X))
    with pytest.raises(ValueError, match="only in the target"):
        target.copy_weights(online)
