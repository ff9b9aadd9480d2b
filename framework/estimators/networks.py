"""The model that an estimator fits: inputs made complete, a network, and outputs in the targets' units."""

import math
from typing import Any

import numpy as np
import pytensor.tensor as T
from pytensor.tensor import TensorVariable
from scipy import sparse

from framework import Layer, Model
from framework.initializers import uniform
from framework.layers import MemberDense, PiecewiseLinear, RobustScale, Standardize

_CYCLES = (1.0, 7.0, 365.25)  # In days.
_SAMPLE_VALUES = 1 << 23
_USUAL_WIDTH, _WIDTH_STEP = 256, 128
_MOST_BINS, _LEAST_BINS = 16, 3
_IMPORTANCE_RATE = 6.0  # How many times faster than the weights the importance of a feature is learned.


class Features(Layer):
    """The columns with their gaps filled; a flag for each column that had gaps; the phases of each column of dates.

    Of these `width` features, `numeric` lists those that take more than two values.
    """

    def __init__(self, x: Any, weights: np.ndarray, schema: dict[str, Any] | None) -> None:
        sample = x[: max(_SAMPLE_VALUES // x.shape[1], 1)]
        sample = sample.toarray() if sparse.issparse(sample) else sample
        weights = weights[: len(sample)]
        counts = weights @ ~np.isnan(sample)
        self._means = weights @ np.nan_to_num(sample) / np.where(counts > 0, counts, 1)
        sample = np.sort(sample, axis=0)
        self.flagged = np.flatnonzero((x != x).sum(axis=0)).tolist()
        self.phases = [(column, origin, days) for column, origin in _dates(schema or {}) for days in _CYCLES]
        first_phase = x.shape[1] + len(self.flagged)
        self.numeric = np.flatnonzero((sample[1:] > sample[:-1]).sum(axis=0) > 1).tolist()
        self.width = first_phase + len(self.phases)
        self.numeric += range(first_phase, self.width)

    def build(self, x: TensorVariable) -> None:
        self.fill = self.add_state(len(self._means), self._means)

    def forward(self, x: TensorVariable) -> TensorVariable:
        x = x.astype(self.dtype)
        parts = [T.switch(T.isnan(x), self.fill, x)]
        if self.flagged:
            parts.append(T.isnan(x[:, self.flagged]).astype(self.dtype))
        if self.phases:
            columns, origins, days = map(np.array, zip(*self.phases, strict=True))
            parts.append((parts[0][:, columns] + (origins % days).astype(self.dtype)) % days.astype(self.dtype))
        return T.concatenate(parts, axis=1)


def _dates(schema: dict[str, Any]) -> list[tuple[int, float]]:
    """For each column of dates, its place in "x" and the day from which it counts."""
    found = []
    place = 0
    for name in schema.get("columns", ()):
        column = schema["kinds"][name]
        if column["kind"] == "date":
            found.append((place, column.get("origin", 0.0)))
        place += column["width"]
    return found


class Embedded(Layer):
    """What the members read: the features scaled, then the numeric ones in bins, then zeros up to a round width.

    Most tables thus come to one of two widths, and share a compiled training loop. `sources` has the number of the
    feature that each output comes from.
    """

    def __init__(self, features: Features) -> None:
        room = max(_USUAL_WIDTH - features.width, _USUAL_WIDTH * 3 // 4)
        bins = min(room // max(len(features.numeric), 1), _MOST_BINS)
        self.numeric = features.numeric if bins >= _LEAST_BINS else []
        self.scale = RobustScale()
        self.embed = PiecewiseLinear(bins) if self.numeric else None
        sources = np.append(np.arange(features.width), np.repeat(self.numeric, bins)).astype("int32")
        self.zeros = -len(sources) % _WIDTH_STEP
        self.sources = np.pad(sources, (0, self.zeros))

    def forward(self, x: TensorVariable) -> TensorVariable:
        parts = [self.scale(x)]
        if self.embed:
            parts.append(self.embed(x[:, self.numeric]).reshape((x.shape[0], len(self.numeric) * self.embed.bins)))
        return T.concatenate([*parts, T.zeros((x.shape[0], self.zeros), x.dtype)], axis=1)


class Members(Layer):
    """The default network: small MLPs side by side, which give (batch, members, outputs).

    Each member learns a factor for each feature, by which it can soon turn a useless one down. The first axis of every
    param is that of the members.
    """

    def __init__(self, sources: np.ndarray, hidden: tuple[int, ...], outputs: int, members: int) -> None:
        self._sources, self.sizes, self.members = sources, (*hidden, outputs), members

    def build(self, x: TensorVariable) -> None:
        width, features = len(self._sources), int(self._sources.max()) + 1
        self.sources = self.add_state(width, self._sources, dtype="int32")  # As a constant it would be compiled in.
        self.importance = self.add_param((self.members, width), 0.0)
        self.W = self.add_param((self.members, width, self.sizes[0]), _start(features))
        # On the weights and not on the inputs, which all members can thus share.
        weighted = self.W * (1 + _IMPORTANCE_RATE * self.importance[:, self.sources])[..., None]
        self.stack = []
        for depth, (inputs, units) in enumerate(zip((features, *self.sizes), self.sizes, strict=False), 1):
            W = weighted if depth == 1 else _start(inputs)
            activation = "silu" if depth < len(self.sizes) else None
            self.stack.append(MemberDense(units, self.members, activation, W=W, b=_start(inputs)))

    def forward(self, x: TensorVariable) -> TensorVariable:
        for layer in self.stack:
            x = layer(x)
        return x


def _start(inputs: int) -> Any:
    return uniform(-1 / math.sqrt(inputs), 1 / math.sqrt(inputs))


class TableModel(Model):
    """An estimator's `model_`. It gives logits, or targets in their own units if it has their scaler `targets`.

    `network` is `Members`, which `scale` embeds the features for, or a user's model, for which it only scales them.
    """

    def __init__(self, features: Features, scale: Layer, network: Layer, outputs: int, seed: int) -> None:
        super().__init__(seed, network.dtype)
        self.features, self.scale, self.network, self.outputs = features, scale, network, outputs
        self.targets: Standardize | None = None

    @property
    def members(self) -> int:
        return self.network.members if isinstance(self.network, Members) else 1

    def prepared(self, x: TensorVariable) -> TensorVariable:
        """What the network reads."""
        return self.scale(self.features(x))

    def scores(self, x: TensorVariable) -> TensorVariable:
        """What the network is trained to give: logits or standardised targets, for each member if it has those."""
        scores = self.network(self.prepared(x))
        if isinstance(self.network, Members):
            return scores
        widths = {self.outputs, 1} if self.targets is None and self.outputs == 2 else {self.outputs}
        row = scores.type.shape[1:] or (1,) if isinstance(scores, TensorVariable) else None
        if row not in [(width,) for width in widths]:
            raise ValueError(
                f"model= must give one tensor of (rows, {self.outputs}), with a column for each class or target, but "
                f"it gives {getattr(scores, 'type', scores)}. Change its last layer."
            )
        return scores[:, None] if scores.ndim == 1 else scores

    def forward(self, x: TensorVariable) -> TensorVariable:
        scores = self.scores(x)
        has_members = scores.ndim == 3
        if self.targets is not None:
            return self.targets.inverse(scores.mean(axis=1) if has_members else scores)
        if not has_members:
            return scores
        # The logarithm of the mean of the members' probabilities.
        return T.logsumexp(T.special.log_softmax(scores, axis=-1), axis=1) - math.log(self.members)


class FromOrigins(Model):
    """An estimator's `model_` where float32 cannot hold a column or a target as it is, as with Unix times.

    It takes the columns' origins out in float64, and adds the targets' back, around a model that was trained without.
    """

    def __init__(self, model: TableModel, input_origins: np.ndarray, target_origins: np.ndarray) -> None:
        super().__init__(0, "float64")
        self.model = model
        self.input_origins = input_origins.tolist()
        self.target_origins = target_origins.tolist()

    @property
    def network(self) -> Layer:
        return self.model.network

    def forward(self, x: TensorVariable) -> TensorVariable:
        output = self.model(x - np.array(self.input_origins))
        return output + np.array(self.target_origins) if any(self.target_origins) else output
