"""Random stacks of layers for the laws. Every built-in layer must be in the draw."""

import numpy as np
import pytensor.tensor as T

from framework import Layer, Sequential
from framework import layers as L

WIDTH = 4


class Centre(Layer):
    """A user's layer with statistics of the batch."""

    def build(self, x):
        self.mean = self.add_state(x.type.shape[-1:])

    def forward(self, x):
        if not self.training:
            return x - self.mean
        self.updates.append((self.mean, 0.5 * self.mean + 0.5 * x.mean(axis=0)))
        self.stats["spread"] = x.std()
        return (x - x.mean(axis=0)) / T.sqrt(x.var(axis=0) + 1)


class Gate(Layer):
    """A user's layer that acts on each step alone, and does not say so."""

    def build(self, x):
        self.W = self.add_param((x.type.shape[-1], 2 * WIDTH))

    def forward(self, x):
        both = T.dot(x, self.W)
        return both[..., :WIDTH] * T.sigmoid(both[..., WIDTH:])


class Leaky(L.Cell):
    def __init__(self):
        super().__init__(WIDTH)
        self.drive = L.Dense(WIDTH, "tanh")

    def forward(self, x, state):
        h = 0.5 * state[0] + self.drive(T.concatenate([x, state[0]], axis=1))
        return h, (h,)


class Decoder(Layer):
    """A user's block that takes no mask, with a built-in layer that could."""

    def __init__(self):
        self.rnn = L.RNN(WIDTH, return_sequences=True)

    def forward(self, x):
        return T.tanh(self.rnn(x))


class LastOverAll(Layer):
    """Causal attention from a row's summary to its steps."""

    def __init__(self):
        self.pool, self.attention = L.GlobalMaxPool(), L.MultiHeadAttention(1, causal=True)

    def forward(self, x, mask=None):
        summary = self.pool(x, mask)
        return self.attention(T.stack([summary, -summary], axis=1), mask, memory=x).sum(axis=1)


def summed_by_place(x, mask=None):
    """Tells a sequence from any other, including the same one moved by a step."""
    real = T.ones(x.shape[:2], x.dtype) if mask is None else T.neq(mask, 0).astype(x.dtype)
    return T.switch(real[..., None], T.sin(x + T.cumsum(real, axis=1)[..., None]), 0).sum(axis=1)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def flag(rng):
    return bool(rng.integers(2))


def sliding(rng):
    return {"stride": pick(rng, 1, 2, 2, 3), "padding": pick(rng, "valid", "same", "same", "causal", "half", "full", 1)}


def pooling(rng):
    return sliding(rng) | {"size": pick(rng, 2, 3, 4), "partial": flag(rng)}


def spreading(rng):
    options = sliding(rng)
    return options | {"output_padding": 0 if options["padding"] == "same" else int(rng.integers(options["stride"]))}


def fitted(layer, rng, shape=(WIDTH,)):
    return layer.fit(rng.normal(size=(30, *shape)))


# Each takes a generator, and makes layers whose input and output have WIDTH features on the last axis.
FEATURES = [
    lambda rng: [L.Dense(WIDTH, pick(rng, "tanh", "gelu", None, lambda z: z * T.sigmoid(2 * z)))],
    lambda rng: [L.Activation(pick(rng, "softmax", "relu"))],
    lambda rng: [L.Maxout(WIDTH)],
    lambda rng: [L.Highway()],
    lambda rng: [L.GatedMLP(3, bias=flag(rng))],
    lambda rng: [L.PReLU()],
    lambda rng: [L.LayerNorm()],
    lambda rng: [L.RMSNorm()],
    lambda rng: [L.GroupNorm(1)],
    lambda rng: [L.BatchNorm()],
    lambda rng: [L.BatchNorm("tanh")],
    lambda rng: [L.ScalePixels(), L.Dense(WIDTH, W=lambda shape, rng: 100 * rng.normal(size=shape))],
    lambda rng: [fitted(pick(rng, L.Standardize, L.MinMax, L.RobustScale)(), rng)],
    lambda rng: [L.Lambda(lambda x: x - x.mean(axis=-1, keepdims=True) / 2)],
    lambda rng: [Gate()],
    lambda rng: [L.recomputed(L.Residual([L.Dense(WIDTH, "tanh"), L.BatchNorm()]))],
    lambda rng: [L.Parallel([L.Dense(WIDTH), []], merge=pick(rng, "add", "multiply", "mean"))],
]
NOISE = [lambda rng: [L.Dropout(0.3, inverted=flag(rng))], lambda rng: [L.GaussianNoise(0.1)]]
ROWS = [
    lambda rng: [Centre()],
    lambda rng: [L.MemberDense(2, 2, "tanh", shared=flag(rng)), L.Flatten()],
    lambda rng: [fitted(L.PiecewiseLinear(3), rng), L.Flatten(), L.Dense(WIDTH)],
    lambda rng: [fitted(L.ZCA(), rng)],
    lambda rng: [L.NormalizeContrast()],
]
LEARNING_BY_NOISE = [lambda rng: [L.RBM(WIDTH, visible="gaussian")]]
SEQUENCES = [
    lambda rng: [pick(rng, L.RNN, L.GRU, L.LSTM)(WIDTH, return_sequences=True, reverse=flag(rng))],
    lambda rng: [L.Recurrent(Leaky(), return_sequences=True)],
    lambda rng: [L.Bidirectional(L.GRU(WIDTH // 2, return_sequences=True))],
    lambda rng: [L.MultiHeadAttention(2, causal=flag(rng))],
    lambda rng: [L.MultiHeadAttention(2, causal=flag(rng), key_heads=1, rotary=L.RotaryPositions(10))],
    lambda rng: [L.PositionEmbedding(512)],
    lambda rng: [L.RotaryPositions()],
    lambda rng: [L.Residual(L.Conv1D(WIDTH, pick(rng, 2, 3), padding=pick(rng, "same", "causal"), dilation=2))],
]
RESAMPLING = [
    lambda rng: [L.Conv1D(WIDTH, pick(rng, 1, 2, 3, 4), "tanh", dilation=pick(rng, 1, 2), **sliding(rng))],
    lambda rng: [L.MaxPool1D(**pooling(rng))],
    lambda rng: [L.AveragePool1D(**pooling(rng), count_padding=flag(rng))],
    lambda rng: [L.ConvTranspose1D(WIDTH, pick(rng, 2, 3, 4), **spreading(rng))],
    lambda rng: [L.Upsample1D(2, mode=pick(rng, "nearest", "linear"))],
    lambda rng: [L.Residual(L.Conv1D(WIDTH, 3, stride=2, padding="same"), shortcut=L.MaxPool1D(2, partial=True))],
]
# These take no mask. They are right for padding at the end, and must refuse any other.
CAUSAL = [lambda rng: [L.Lambda(lambda x: T.sin(T.cumsum(x, axis=1)))], lambda rng: [Decoder()]]
# These must refuse any padding.
BLIND = [
    lambda rng: [L.Lambda(lambda x: x - x.mean(axis=1, keepdims=True))],
    lambda rng: [L.Dense(WIDTH, lambda z: T.special.softmax(z, axis=1))],
    lambda rng: [L.Parallel([[], []], merge=lambda both: both[0] + both[1][:, ::-1])],
]
SUMMARIES = [
    lambda rng: [L.Lambda(summed_by_place)],
    lambda rng: [L.Lambda(summed_by_place)],
    lambda rng: [pick(rng, L.GlobalAveragePool, L.GlobalMaxPool)()],
    lambda rng: [pick(rng, L.RNN, L.GRU, L.LSTM)(WIDTH, reverse=flag(rng))],
    lambda rng: [LastOverAll()],
]
# From (6, 6, WIDTH) to the same.
IMAGES = [
    lambda rng: [L.Conv2D(WIDTH, 3, "tanh", padding="same", groups=pick(rng, 1, 2))],
    lambda rng: [L.MultiscaleConv2D(WIDTH, 3)],
    lambda rng: [pick(rng, L.MaxPool2D, L.AveragePool2D)(2), L.Upsample2D(2, mode=pick(rng, "nearest", "linear"))],
    lambda rng: [L.Conv2D(WIDTH, 2, stride=2), L.ConvTranspose2D(WIDTH, 2, stride=2)],
    lambda rng: [L.Conv2D(4 * WIDTH, 2, stride=2), L.SubpixelUpsample2D(2)],
    lambda rng: [
        L.Reshape((2, 3, 6, WIDTH)),
        L.Conv3D(WIDTH, 2, padding="same"),
        pick(rng, L.MaxPool3D, L.AveragePool3D)(2, stride=1, padding="same"),
        L.Reshape((6, 6, WIDTH)),
    ],
]
AUGMENTATION = [lambda rng: [L.RandomFlip(), L.RandomShift(1), L.RandomCrop(3), L.Upsample2D(2)]]
TOKENS = [lambda rng: [L.Embedding(7, WIDTH)]]
EVERY_PART = [*FEATURES, *NOISE, *ROWS, *LEARNING_BY_NOISE, *SEQUENCES, *RESAMPLING, *CAUSAL, *BLIND, *SUMMARIES]
EVERY_PART += [*IMAGES, *AUGMENTATION, *TOKENS]


def drawn(rng, parts, least=1, most=2):
    """Some of the parts, made, in one list of layers."""
    return [layer for _ in range(rng.integers(least, most + 1)) for layer in pick(rng, *parts)(rng)]


def nested(rng, layers):
    """Perhaps with some of the layers in a container of their own."""
    cut = rng.integers(len(layers) + 1)
    return [Sequential(layers[:cut]), *layers[cut:]] if cut and flag(rng) else layers


def disturbed(model, rng):
    """With every param off its first value, where a zero or a one could hide a fault."""
    for param in model.params:
        value = param.get_value()
        param.set_value(value + rng.normal(0, 0.1, value.shape).astype(value.dtype))
    return model


def padded(rng, rows, filling, *, at_the_start):
    """Sequences as one array with some more steps than the longest has, and its mask."""
    steps = max(map(len, rows)) + rng.integers(1, 4)
    x = np.full((len(rows), steps, *rows[0].shape[1:]), filling, rows[0].dtype)
    mask = np.zeros((len(rows), steps), pick(rng, "bool", "float32", "int8"))
    for number, row in enumerate(rows):
        first = rng.integers(steps - len(row) + 1) if at_the_start else 0
        x[number, first : first + len(row)] = row
        mask[number, first : first + len(row)] = 1
    return x, mask
