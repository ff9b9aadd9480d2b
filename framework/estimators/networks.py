"""The model that an estimator fits: inputs made complete, a network, and outputs in the targets' units."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pytensor.tensor as T
from pytensor.tensor import TensorVariable
from scipy import sparse

from framework import Layer, Model, Sequential
from framework.estimators.embedding import Embedding
from framework.estimators.frames import Table, places_of
from framework.estimators.intervals import Spread
from framework.estimators.teams import Pace, Split, Style
from framework.initializers import uniform
from framework.layers import MemberDense, PiecewiseLinear, RobustScale, Standardize

_CYCLES = (1.0, 7.0, 365.25)  # In days.
_SAMPLE_VALUES = 1 << 23
_SAMPLE_ROWS = 1 << 15
_MANY_CATEGORIES = 8
_FEW_RAMPS = 4
_IMPORTANCE_UNIT = 6.0
_USUAL_CLASSES = 8  # Fewer are made up to so many, so that most classifiers share one compiled training loop.
_ABSENT = -30.0  # The logit of a class that no row has.
_FIRST_WEIGHTS = 0.3  # Of their usual size, so that a useless feature adds little noise.


class Features(Layer):
    """The columns with their gaps filled; a flag for each column that had gaps; the phases of each column of dates.

    Of these `width` features, `numeric` lists those that take more than two values, and `of_many` those that are one
    of a column's many categories. Columns of ids count as gaps.
    """

    ids: Sequence[int] = ()

    def __init__(self, table: Table) -> None:
        x = table.rows.x
        schema = table.schema or {}
        places = places_of(schema)
        self.ids = [place for name in table.ids for place in range(places[name].start, places[name].stop)]
        categories = [place for name, place in places.items() if schema["kinds"][name]["kind"] == "category"]
        spans = [range(place.start, place.stop) for place in categories]
        self.of_many = [feature for span in spans if len(span) > _MANY_CATEGORIES for feature in span]
        sample, weights = _sample(table)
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


def _sample(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Some rows and their weights. The rows are in the order of their hashes, so the first are a random choice."""
    x = table.rows.x[: np.clip(_SAMPLE_VALUES // table.rows.x.shape[1], 1, _SAMPLE_ROWS)]
    return x.toarray() if sparse.issparse(x) else x, table.rows.weights[: x.shape[0]]


def _dates(schema: dict[str, Any]) -> list[tuple[int, float]]:
    """For each column of dates, its place in "x" and the day from which it counts."""
    columns = [(place.start, schema["kinds"][name]) for name, place in places_of(schema).items()]
    return [(place, column.get("origin", 0.0)) for place, column in columns if column["kind"] == "date"]


class Embedded(Layer):
    """What the estimators that release 0.1.0 stored have in place of an `Embedding`."""

    scale: RobustScale
    embed: PiecewiseLinear | None
    numeric: list[int]
    zeros: int

    def forward(self, x: TensorVariable) -> TensorVariable:
        parts = [self.scale(x)]
        if self.embed:
            parts.append(self.embed(x[:, self.numeric]).reshape((x.shape[0], len(self.numeric) * self.embed.bins)))
        return T.concatenate([*parts, T.zeros((x.shape[0], self.zeros), x.dtype)], axis=1)


class Members(Layer):
    """The default network: small MLPs side by side, which give (batch, members, outputs).

    Each member learns a factor for each input, its gate, and one for all the inputs that come from a feature, its
    importance. By those it can soon shut out a useless feature, or all of its ramps but the one at a threshold. The
    first axis of every param is that of the members.

    Args:
        sources: The feature that each input comes from.
        gates: Their first values, as (members, inputs).
        hidden: The widths of the hidden layers.
        biases: The first ones of the outputs.
    """

    gates: Any = 1  # An earlier release had none.

    def __init__(self, sources: np.ndarray, gates: np.ndarray, hidden: tuple[int, ...], biases: np.ndarray) -> None:
        self._sources, self._gates, self._biases = sources, gates, biases
        self.sizes, self.members = (*hidden, len(biases)), len(gates)

    def build(self, x: TensorVariable) -> None:
        width, features = len(self._sources), int(self._sources.max()) + 1
        self.sources = self.add_state(width, self._sources, dtype="int32")  # As a constant it would be compiled in.
        self.importance = self.add_param((self.members, width), 0.0, stacked=1)
        self.gates = self.add_param((self.members, width), self._gates, stacked=1)
        self.stack: list[MemberDense] = []
        for inputs, units in pairwise((width, *self.sizes)):
            is_first, is_last = not self.stack, len(self.stack) == len(self.sizes) - 1
            limit = 1 / math.sqrt(features if is_first else inputs)
            start = _within(_FIRST_WEIGHTS * limit if is_first else limit)
            # The outputs' weights count as vectors, which Muon leaves to Adam.
            W = self.add_param((self.members, inputs, units), start, stacked=2 if is_last else 1)
            if is_first:
                self.W = W
                W = self._weighted()
            b = np.tile(self._biases, (self.members, 1)) if is_last else _within(limit)
            self.stack.append(MemberDense(units, self.members, None if is_last else "silu", W=W, b=b))

    def _weighted(self) -> TensorVariable:
        # On the weights and not on the inputs, which all members can thus share.
        return self.W * (self.gates * (1 + _IMPORTANCE_UNIT * self.importance[:, self.sources]))[..., None]

    def remake_expressions(self) -> None:
        """See `storable`."""
        self.stack[0].W = self._weighted()

    def forward(self, x: TensorVariable) -> TensorVariable:
        for layer in self.stack:
            x = layer(x)
        return x

    def paces(self, style: Style) -> dict[Any, Pace]:
        """How each param learns, by a style that has each setting as an array of (members,)."""
        rate = style.learning_rate
        paces = {layer.b: Pace(rate, 0 * rate) for layer in self.stack}
        for depth, W in enumerate([self.W, *(layer.W for layer in self.stack[1:])]):
            is_deep = 0 < depth < len(self.stack) - 1
            paces[W] = Pace(rate * style.deep_rate if is_deep else rate, rate * style.weight_decay)
        paces[self.gates] = Pace((rate * style.gate_rate)[:, None] * self._gates, rate * style.gate_decay)
        unit = _IMPORTANCE_UNIT
        paces[self.importance] = Pace(rate * style.importance_rate / unit, rate * style.gate_decay, rest=-1 / unit)
        return paces


def _first_gates(features: Features, embedding: Embedding, style: Style) -> np.ndarray:
    """(members, inputs), by a style that has each setting as an array of (members,)."""
    ramps = np.bincount(embedding.sources, embedding.is_ramp)[embedding.sources]
    gates = np.where(embedding.is_ramp, style.ramps[:, None] / np.sqrt(ramps.clip(_FEW_RAMPS)), 1)
    gates[:, features.of_many] = style.many_categories[:, None]
    gates[:, embedding.is_peak] = style.peaks[:, None]
    return gates


def _within(limit: float) -> Any:
    return uniform(-limit, limit)


class TableModel(Model):
    """An estimator's `model_`. It gives logits, or targets in their own units if it has their scaler `targets`.

    `network` is `Members`, which `scale` embeds the features for, or a user's model, for which it only scales them.
    If it `is_multilabel`, each output is a label of its own, and the model gives their probabilities.
    """

    is_multilabel = False
    shares: Sequence[float] = ()  # Of the members. Without them, all count alike.
    spread: Spread | None = None

    def __init__(self, features: Features, scale: Layer, network: Layer, outputs: int, seed: int) -> None:
        super().__init__(seed, network.dtype)
        self.features, self.scale, self.outputs = features, scale, outputs
        self.network: Any = network
        self.targets: Standardize | None = None

    @property
    def has_members(self) -> bool:
        return isinstance(self.network, Members)

    @property
    def task(self) -> str:
        """What the outputs are: "targets", "labels" or "classes"."""
        if self.targets is not None:
            return "targets"
        return "labels" if self.is_multilabel else "classes"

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
        if self.has_members:
            return scores[..., : self.outputs]
        is_binary = self.task == "classes" and self.outputs == 2
        widths = {self.outputs, 1} if is_binary else {self.outputs}
        row = scores.type.shape[1:] or (1,) if isinstance(scores, TensorVariable) else None
        if row not in [(width,) for width in widths]:
            raise ValueError(
                f"model= must give one tensor of (rows, {self.outputs}), with a column for each class or target, but "
                f"it gives {getattr(scores, 'type', scores)}. Change its last layer."
            )
        return scores[:, None] if scores.ndim == 1 else scores

    def forward(self, x: TensorVariable) -> TensorVariable:
        return self._output(self.scores(x))

    def in_float64(self, x: TensorVariable) -> TensorVariable:
        """As `forward`, for members. In float32, NumPy rounds a row's products by its place in the batch."""
        x = self.prepared(x).astype("float64")
        for layer in self.network.stack:  # Calling a layer would narrow its input to float32 again.
            x = layer.activation(x @ layer.W + layer.b[:, None])
        return self._output(x.swapaxes(0, 1)[..., : self.outputs])

    def _output(self, scores: TensorVariable) -> TensorVariable:
        if self.targets is not None:
            return self.targets.inverse(self._averaged(scores))
        if self.is_multilabel:
            return self._averaged(T.sigmoid(scores))
        if scores.ndim == 2:
            return scores
        # The logarithm of the mean of the members' probabilities.
        return T.logsumexp(T.special.log_softmax(scores, axis=-1) + np.log(self._shares()), axis=1)

    def _averaged(self, values: TensorVariable) -> TensorVariable:
        return values if values.ndim == 2 else (values * self._shares()).sum(axis=1)

    def _shares(self) -> np.ndarray:
        """(members, 1)."""
        shares = np.array(self.shares or [1] * self.network.members, "float32")
        return shares[:, None] / shares.sum()

    def spreads(self, x: TensorVariable) -> TensorVariable:
        """The likely size of each target's error, in its own units."""
        assert self.spread is not None and self.targets is not None
        prepared, scores = self.prepared_and_scores(x)
        return self.targets.scale * self.spread(prepared, self._averaged(scores))


def default_model(table: Table, split: Split, hidden: tuple[int, ...], has_classes: bool, seed: int) -> TableModel:
    """The members, with an embedding that is fitted to the table."""
    features = Features(table)
    sample, weights = _sample(table)
    complete = Sequential([features]).predict(sample, batch_size=len(sample), compiled=False)
    embedding = Embedding(complete, table.rows.y[: len(sample)].astype(float), weights, features.numeric)

    outputs = table.rows.y.shape[1]
    biases = np.zeros(outputs)
    if has_classes:
        shares = np.average(table.rows.y, axis=0, weights=table.rows.weights)
        biases = np.log(np.pad(shares, (0, max(_USUAL_CLASSES - outputs, 0))) + math.exp(_ABSENT))
    members = Members(embedding.sources, _first_gates(features, embedding, split.styles()), hidden, biases)
    return TableModel(features, embedding, members, outputs, seed)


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
        return self._from_origins(self.model(x - np.array(self.input_origins)))

    def in_float64(self, x: TensorVariable) -> TensorVariable:
        return self._from_origins(self.model.in_float64(x - np.array(self.input_origins)))

    def _from_origins(self, output: TensorVariable) -> TensorVariable:
        return output + np.array(self.target_origins) if any(self.target_origins) else output
