"""What a person sees at a prompt or in a notebook: signatures, hints, reprs, tables and tracebacks."""

import inspect
import traceback
from xml.etree import ElementTree

import numpy as np
import pytensor.tensor as T
import pytest

from framework import Dataset, Model, Sequential, Trainer, costs, layers, optimizers, trainers
from framework.layers import Conv2D, Dense, Dropout, Residual
from framework.optimizers import Adam
from framework.trainers import Comparison, EarlyStopping, History

X = np.ones((6, 5), "float32")
DATA = Dataset(X, np.arange(6) % 2)
PUBLIC = [getattr(module, name) for module in (layers, optimizers, trainers) for name in module.__all__]


def test_no_class_hides_its_arguments():
    kinds = [kind for kind in PUBLIC if inspect.isclass(kind) and not issubclass(kind, dict | Exception)]
    parameters = {kind: inspect.signature(kind).parameters for kind in [*kinds, Dataset, Model, Sequential]}
    assert not [kind for kind, own in parameters.items() if any(one.kind is one.VAR_KEYWORD for one in own.values())]
    assert list(parameters[Dense]) == ["units", "activation", "bias", "W", "b"]
    assert {"beta1", "clip_norm"} <= set(parameters[Adam])
    assert {"patience", "min_delta"} <= set(parameters[EarlyStopping])
    assert "epochs" in parameters[Trainer]
    assert {"patience", "min_delta"} <= set(parameters[EarlyStopping])
    assert "epochs" in parameters[Trainer]
    assert {"patience", "min_delta"} <= set(parameters[EarlyStopping])
    assert "epochs" in parameters[Trainer]


@pytest.mark.parametrize(
    ("call", "hint"),
    [
        (lambda: Adam(lr=0.1), "Adam got an unexpected keyword argument 'lr'. Did you mean learning_rate="),
        (lambda: Adam(betas=(0.9, 0.99)), "beta1= and beta2="),
        (lambda: Adam(weight_decy=0.1), "weight_decay="),
        (lambda: Dense(in_features=3, out_features=2), "Leave it out"),
        (lambda: Conv2D(8, 3, strides=2), "stride="),
        (lambda: Dropout(p=0.1), "drop_probability="),
        (lambda: Trainer(Sequential(), DATA, loss=costs.mse), "cost="),
        (lambda: Trainer(Sequential(), DATA, lr=0.1), "belongs to the optimizer"),
        (lambda: EarlyStopping(patients=3), "patience="),
        (lambda: Dataset(X, colour=1), "It takes: x, y, mem_size"),
    ],
)
def test_a_keyword_that_is_nearly_right_gets_a_hint(call, hint):
    with pytest.raises(TypeError, match=hint):
        call()


def test_a_model_prints_its_layers_with_their_present_settings():
    model = Sequential([Conv2D(8, 3), Residual([Dense(8, "relu"), Dense(8, "relu")]), Dense(2, bias=False)], seed=1)
    model.layers[2].activation = T.tanh
    assert repr(model).splitlines() == [
        "Sequential(",
        "  seed=1",
        "  layers.0: Conv2D(filters=8, kernel_size=(3, 3))",
        "  layers.1: Residual(",
        "    body.0 to body.1: Dense(units=8, activation=relu)",
        "  )",
        "  layers.2: Dense(units=2, activation=tanh, bias=False)",
        ")",
    ]


def test_a_trainer_prints_its_data_and_settings_and_says_when_it_has_ended(capsys):
    stopping = EarlyStopping("train_cost", patience=4)
    options = {"cost": costs.cross_entropy, "optimizer": Adam(0.01, l2=0.1), "callbacks": [stopping]}
    trainer = Trainer(Sequential([Dense(2)]), DATA, epochs=1, **options)
    trainer.run()
    assert "No step is left" not in capsys.readouterr().err
    trainer.run()
    assert "No step is left after epoch 1" in capsys.readouterr().err
    for part in ("6 rows", "cost=cross_entropy", "Adam(0.01, l2=0.1)", "patience=4", "at epoch 1, step 1"):
        assert part in repr(trainer)
    assert ["run", "<b>"] in cells(Comparison({"<b>": trainer}))


def cells(thing):
    return [[cell.text or "" for cell in row] for row in ElementTree.fromstring(thing._repr_html_()).iter("tr")]


def test_a_notebook_gets_tables_in_which_names_stay_text():
    name = "<script>&"
    model = Sequential([Dense(2)])
    assert model._repr_html_() is None
    assert cells(model.build(X))[-1] == ["layers.0", "Dense", "(None, 2)", "12"]
    assert cells(Dataset({name: X}))[1] == [name, "float32", "(5,)"]
    history = History()
    assert len(cells(history)) == 1
    history.higher_is_better[name] = False
    for step, value in enumerate([3, 1, np.nan, 2]):
        history.record(step, {name: value})
    assert cells(history)[1][:4] == [name, "3", "2", "1"]
    assert 'points="0.0,0.0 80.0,40.0 240.0,20.0"' in history._repr_html_()
    assert history.summary().endswith("█▁ ▅")


class Skip(Model):
    """Its mistake shows while the graph is built, or with `is_late` only once the size of the batch is known."""

    def __init__(self, is_late):
        self.is_late = is_late
        self.hidden = Dense(4)

    def forward(self, x):
        if self.is_late:
            return T.dot(self.hidden(x), x)
        return self.hidden(x) + x


def failure(call):
    with pytest.raises((ValueError, TypeError)) as caught:
        call()
    return "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "use", [lambda model: model.build(X), lambda model: Trainer(model, DATA, cost=costs.cross_entropy, epochs=1).run()]
)
def test_an_error_in_forward_shows_the_users_line_and_the_shapes_and_no_more(use, monkeypatch):
    text = failure(lambda: use(Skip(is_late=False)))
    assert "return self.hidden(x) + x" in text
    assert "(None, 4)" in text and "(None, 5)" in text
    assert {line.split('"')[1] for line in text.splitlines() if line.startswith("  File ")} == {__file__}
    monkeypatch.setenv("FRAMEWORK_TRACEBACK", "full")
    assert "elemwise.py" in failure(lambda: use(Skip(is_late=False)))


def test_a_mistake_that_only_a_batch_shows_has_its_line_too():
    text = failure(Trainer(Skip(is_late=True), DATA, cost=costs.cross_entropy, epochs=1).run)
    assert "return T.dot(self.hidden(x), x)" in text
    assert len(text.splitlines()) < 20
