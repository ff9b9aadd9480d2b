"""Programs that use only the manual. `record.py` ran them on each release, and the tests run them now."""

import importlib
import inspect

import numpy as np
import pytensor.tensor as T

from framework import Dataset, Model, Sequential, Trainer, initializers
from framework import layers as L
from framework.costs import cross_entropy
from framework.metrics import accuracy, f1
from framework.optimizers import Adam
from framework.schedules import cosine
from framework.trainers import EarlyStopping, ReduceOnPlateau, ValidateEvery

MODULES = [
    *("", ".layers", ".layers.activations", ".initializers", ".costs", ".metrics", ".optimizers", ".schedules"),
    *(".datasets", ".trainers", ".weights", ".pictures"),
]
IMAGES = np.sin(np.arange(22 * 6 * 6 * 2) ** 1.5).reshape(22, 6, 6, 2).astype("float32")
TOKENS, LABELS = np.arange(22 * 5).reshape(22, 5) ** 2 % 7, np.arange(22) % 3


class Everything(Model):
    """Every kind of built-in layer, with ties, freezes, and a tensor and a cost kept in attributes."""

    def __init__(self):
        super().__init__(seed=7)
        images = [L.ScalePixels(), L.NormalizeContrast(), L.RandomFlip(), L.RandomShift(1), L.RandomCrop(5), L.MinMax()]
        images += [L.Conv2D(4, 3, "relu", padding="same"), L.BatchNorm(), L.MaxPool2D(2), L.ConvTranspose2D(4, 2)]
        images += [L.SubpixelUpsample2D(2), L.MultiscaleConv2D(2, 3), L.AveragePool2D(2), L.Upsample2D(2), L.PReLU()]
        self.images = Sequential([*images, L.Parallel([L.GlobalMaxPool(), L.GlobalAveragePool()]), L.ZCA(0.1)])
        text = [L.Embedding(7, 4), L.Conv1D(4, 2, padding="causal"), L.Upsample1D(2), L.MaxPool1D(2)]
        text += [L.ConvTranspose1D(4, 2), L.AveragePool1D(2), L.Residual(L.MultiHeadAttention(2)), L.LayerNorm()]
        text += [L.Bidirectional(L.RNN(2, return_sequences=True)), L.GRU(3, return_sequences=True), L.LSTM(4)]
        self.text = Sequential([*text, L.Reshape((2, 2)), L.Flatten(), L.Standardize()])
        self.inner = L.Dense(8, L.activations.gelu, W=initializers.he_normal())
        self.head = [
            L.Dense(8, W=L.tied(self.inner, transpose=True)),
            L.Highway(),
            L.Dropout(0.2),
            L.GaussianNoise(0.1),
        ]
        self.head += [L.Maxout(4, 2), L.Activation("tanh"), L.Lambda(L.activations.elu), L.Dense(3)]
        self.cost, self.metric = cross_entropy, f1
        self.freeze(self.text).unfreeze(self.text.layers[0])

    def forward(self, x, tokens):
        y = self.inner(T.concatenate([self.images(x), self.text(tokens)], axis=1))
        for layer in self.head:
            y = layer(y)
        self.last_output = y
        return y


def everything_data():
    return Dataset({"x": (IMAGES * 100 + 128).astype("uint8"), "tokens": TOKENS, "y": LABELS})


def trainer(**options):
    """An epoch has six steps."""
    model = Sequential([L.Flatten(), L.Dense(5, bias=False), L.BatchNorm("relu"), L.Dropout(0.25), L.Dense(3)], seed=3)
    data = Dataset(IMAGES, LABELS)
    callbacks = [ValidateEvery(4), ReduceOnPlateau(patience=1, min_delta=10), EarlyStopping(patience=9)]
    optimizer = Adam(cosine(0.05, 30), average=0.5, accumulate=2)
    settings = {"optimizer": optimizer, "callbacks": callbacks, "batch_size": 4, "epochs": 4, "progress": False}
    return Trainer(model, data, valid=data, cost=cross_entropy, metrics=[accuracy, f1], **settings | options)


def model_that_holds_its_training():
    """With a history, a used optimizer, and a Trainer that has not run yet."""
    model, data = Sequential([L.Flatten(), L.Dense(3)]), Dataset(IMAGES[:4], LABELS[:4])
    options = {"cost": cross_entropy, "optimizer": Adam(0.01, accumulate=2), "progress": False}
    model.history = Trainer(model, data, epochs=3, **options).run()
    model.trainer = Trainer(model, data, epochs=3, callbacks=[EarlyStopping("train_cost", restore=False)], **options)
    return model


def values(model):
    return {name: variable.get_value() for name, variable in model.named_variables().items()}


def signatures():
    """Each public name and each public member of a class, with its arguments if it has any."""
    found = {}
    for module in (importlib.import_module(f"framework{suffix}") for suffix in MODULES):
        for name in module.__all__:
            item = getattr(module, name)
            found[f"{module.__name__}:{name}"] = _arguments(item)
            own = [kind for kind in getattr(item, "__mro__", ()) if kind.__module__.startswith("framework")]
            for member in {member for kind in own for member in vars(kind) if not member.startswith("_")}:
                found[f"{module.__name__}:{name}.{member}"] = _arguments(getattr(item, member))
    return dict(sorted(found.items()))


def _arguments(item):
    if inspect.isclass(item) and inspect.isfunction(item.__init__):
        item = inspect.unwrap(item.__init__)  # As it is written. Its signature spells out `**options`.
    if not (inspect.isfunction(item) or inspect.ismethod(item)):
        return None
    return [[one.name, one.kind.name, _default(one)] for one in inspect.signature(item).parameters.values()]


def _default(parameter):
    if parameter.default is parameter.empty:
        return None
    return getattr(parameter.default, "__name__", None) or repr(parameter.default)
