"""The model that an estimator fits: inputs made complete, a network, and outputs in the targets' units."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as T
from pytensor.tensor import TensorVariable
from scipy import sparse

from framework import Layer, Model
from framework.estimators.frames import Table, places_of
from framework.estimators.intervals import Spread
from framework.initializers import uniform
from framework.layers import MemberDense, PiecewiseLinear, RobustScale, Standardize

_CYCLES = (1.0, 7.0, 365.25)  # In days.
_SAMPLE_VALUES = 1 << 23
_USUAL_WIDTH, _WIDTH_STEP = 256, 128
_MOST_BINS, _LEAST_BINS = 16, 3
_IMPORTANCE_RATE = 6.0  # How many times faster than the weights the importance of a feature is learned.


class Features(Layer):
    """The columns with their gaps filled; a flag for each column that had gaps; the phases of each column of dates.

    Of these `width` features, `numeric` lists those that take more than two values. Columns of ids count as gaps.
    """

    ids: Sequence[int] = ()

    def __init__(self, table: Table) -> None:
        x = table.rows.x
        schema = table.schema or {}
        places = places_of(schema)
        self.ids = [place for name in table.ids for place in range(places[name].start, places[name].stop)]
        sample = x[: max(_SAMPLE_VALUES // x.shape[1], 1)]
        sample = sample.toarray() if sparse.issparse(sample) else sample
        weights = table.rows.weights[: len(sample)]
        counts = weights @ ~np.isnan(sample)
        self._means = weights @ np.nan_to_num(sample) / np.where(counts > 0, counts, 1)
        sample = np.sort(sample, axis=0)
        self.flagged = np.flatnonzero((x != x).sum(axis=0)).tolist()
        self.phases = [(column, origin, days) for column, origin in _dates(schema) for days in _CYCLES]
        first_phase = x.shape[1] + len(self.flagged)
        self.numeric = np.flatnonzero((sample[1:] > sample[:-1]).sum(axis=0) > 1).tolist()
        self.width = first_phase + len(self.phases)
        self.numeric += range(first_phase, self.width)

    def build(self, x: TensorVariable) -> None:
        self.fill = self.add_state(len(self._means), self._means)

    def forward(self, x: TensorVariable) -> TensorVariable:
        x = x.astype(self.dtype)
        is_gap = T.isnan(x)
        if self.ids:
            is_gap |= np.isin(np.arange(len(self._means)), self.ids)
        parts = [T.switch(is_gap, self.fill, x)]
        if self.flagged:
            parts.append(T.isnan(x[:, self.flagged]).astype(self.dtype))
        if self.phases:
            columns, origins, days = map(np.array, zip(*self.phases, strict=True))
            parts.append((parts[0][:, columns] + (origins % days).astype(self.dtype)) % days.astype(self.dtype))
        return T.concatenate(parts, axis=1)


def _dates(schema: dict[str, Any]) -> list[tuple[int, float]]:
    """For each column of dates, its place in "x" and the day from which it counts."""
    columns = [(place.start, schema["kinds"][name]) for name, place in places_of(schema).items()]
    return [(place, column.get("origin", 0.0)) for place, column in columns if column["kind"] == "date"]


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
        self.stack = []
        for depth, (inputs, units) in enumerate(zip((features, *self.sizes), self.sizes, strict=False), 1):
            W = self._weighted() if depth == 1 else _start(inputs)
            activation = "silu" if depth < len(self.sizes) else None
            self.stack.append(MemberDense(units, self.members, activation, W=W, b=_start(inputs)))

    def _weighted(self) -> TensorVariable:
        # On the weights and not on the inputs, which all members can thus share.
        return self.W * (1 + _IMPORTANCE_RATE * self.importance[:, self.sources])[..., None]

    def remake_expressions(self) -> None:
        """See `storable`."""
        self.stack[0].W = self._weighted()

    def forward(self, x: TensorVariable) -> TensorVariable:
        for layer in self.stack:
            x = layer(x)
        return x


def _start(inputs: int) -> Any:
    return uniform(-1 / math.sqrt(inputs), 1 / math.sqrt(inputs))


class TableModel(Model):
    """An estimator's `model_`. It gives logits, or targets in their own units if it has their scaler `targets`.

    `network` is `Members`, which `scale` embeds the features for, or a user's model, for which it only scales them.
    If it `is_multilabel`, each output is a label of its own, and the model gives their probabilities.
    """

    is_multilabel = False
    spread: Spread | None = None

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
        return self._scores_of(self.prepared(x))

    def prepared_and_scores(self, x: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        prepared = self.prepared(x)
        return prepared, self._scores_of(prepared)

    def _scores_of(self, prepared: TensorVariable) -> TensorVariable:
        scores = self.network(prepared)
        if isinstance(self.network, Members):
            return scores
        is_binary = self.targets is None and self.outputs == 2 and not self.is_multilabel
        widths = {self.outputs, 1} if is_binary else {self.outputs}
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
        if self.is_multilabel:
            return T.sigmoid(scores).mean(axis=1) if has_members else T.sigmoid(scores)
        if not has_members:
            return scores
        # The logarithm of the mean of the members' probabilities.
        return T.logsumexp(T.special.log_softmax(scores, axis=-1), axis=1) - math.log(self.members)

    def spreads(self, x: TensorVariable) -> TensorVariable:
        """The likely size of each target's error, in its own units."""
        assert self.spread is not None and self.targets is not None
        prepared, scores = self.prepared_and_scores(x)
        return self.targets.scale * self.spread(prepared, scores.mean(axis=1) if scores.ndim == 3 else scores)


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

    @property
    def spread(self) -> Spread | None:
        return self.model.spread

    def spreads(self, x: TensorVariable) -> TensorVariable:
        return self.model.spreads(x - np.array(self.input_origins))

    def forward(self, x: TensorVariable) -> TensorVariable:
        output = self.model(x - np.array(self.input_origins))
        return output + np.array(self.target_origins) if any(self.target_origins) else output
