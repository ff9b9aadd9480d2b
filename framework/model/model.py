"""`Model` and `Sequential`: layers that can build, predict, save and load."""

import warnings
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from framework._support.arguments import count
from framework._support.files import PathLike
from framework.datasets import Dataset
from framework.datasets.schema import check_schema
from framework.engine.types import Tensor
from framework.layers.containers import apply_branch
from framework.layers.core.layer import Layer
from framework.layers.core.passes import current
from framework.layers.core.tree import describe
from framework.layers.core.variables import adopt
from framework.model import fields, saving
from framework.model.fitting import fit_layers
from framework.model.prediction import Call, Predictor, batches_of
from framework.model.summary import summarise
from framework.weights import LoadReport


class _Predictors:
    """Compiled programs, which a copy or a pickle of the model leaves behind."""

    def __init__(self) -> None:
        self.by_call: dict[Any, Predictor] = {}
        self.shortcuts: dict[Any, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Predictors, ()


class Model(Layer):
    """A layer that is a whole network. Keep its layers in attributes, lists or dicts, and write `forward`.

    Initial values and noise follow from the `seed` of the outermost model (0 if none has one) and each layer's path.
    `dtype`, "float32" or "float64", is that of the params and of all the maths.

    >>> from framework.layers import Dense
    >>> class Net(Model):
    ...     def __init__(self):
    ...         super().__init__(seed=0)
    ...         self.hidden, self.out = Dense(16, "relu"), Dense(3)
    ...
    ...     def forward(self, x):
    ...         return self.out(self.hidden(x))
    >>> Net().predict(np.ones((4, 8))).shape
    (4, 3)
    """

    _seed: int | None = None
    _dtype = "float32"
    _predictors: _Predictors

    schema: dict[str, Any] | None = None
    """The columns, categories and classes of the training data, if it had any. Weights files keep it."""

    cost_weights: Any = MappingProxyType({})
    """The importance of each named cost in the sum: a number or a shared scalar, 1 by default."""

    load_report: LoadReport | None = None
    """What the last `load` took and skipped."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        model = super().__new__(cls)
        vars(model)["_predictors"] = _Predictors()
        if isinstance(cls.cost_weights, Mapping):
            vars(model)["cost_weights"] = dict(cls.cost_weights)
        return model

    def __init__(self, seed: int | None = None, dtype: Any = "float32") -> None:
        self._seed = None if seed is None else count(seed, f"{type(self).__name__}: seed", least=0)
        self._dtype = np.dtype(dtype).name
        if self._dtype not in ("float32", "float64"):
            raise ValueError(f"{type(self).__name__}: dtype is 'float32' or 'float64', not {dtype!r}.")
        adopt(self, outermost=True)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A subclass's own `build` is the hook that every layer has. Given arrays, it must still build the model.
        if own := vars(cls).get("build"):

            def build(self: Model, *args: Any, **named: Any) -> Any:
                return (own if current.get() else Model.build)(self, *args, **named)

            build.__wrapped__ = own  # type: ignore[attr-defined]
            cls.build = build  # type: ignore[method-assign]

    def costs(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Override to give the Trainer named costs, in place of `cost=`. Arguments are filled from the data's fields.

        Each is a scalar, a value per example, or a tuple (values, weights). They are logged apart, and summed
        by `cost_weights`.
        """
        raise NotImplementedError(f"{describe(self)} has no costs method.")

    def build(self, *example: Any, **named: Any) -> Self:  # type: ignore[override]
        """Create the params from example inputs: arrays, a dict of them or a Dataset. Nothing is computed."""
        if current.get() is not None:
            return self
        if len(example) == 1 and isinstance(data := example[0], Dataset):
            self._take_schema(self.schema or data.schema)
            given = {name: fields.symbolic(name, *field) for name, field in data.fields.items()} | data.static
            self.trace(method=self._trained_by(), **fields.chosen(getattr(self, self._trained_by()), given))
            return self
        method = self._trained_by() if type(self).forward is Layer.forward else "forward"
        if not any(isinstance(value, Tensor) for value in (*example, *named.values())):
            example, named = Call(getattr(self, method), example, named, self.dtype).symbolic()
        self.trace(*example, method=method, **named)
        return self

    build.makes_nothing = True  # type: ignore[attr-defined]

    def _take_schema(self, schema: dict[str, Any] | None) -> None:
        vars(self)["schema"] = schema or self.schema  # no edit: nothing need be compiled again

    def _trained_by(self) -> str:
        return "forward" if type(self).costs is Model.costs else "costs"

    def prepare(self, data: Any, *, batches: int | None = None) -> Self:
        """Fit `Standardize` and its like afresh to `data`, or to its first `batches`, and take its `schema`.

        A Trainer fits those that are still unfitted by itself.
        """
        dataset = data if isinstance(data, Dataset) else Dataset(data)
        self._take_schema(dataset.schema)
        fit_layers(self, self._trained_by(), dataset, refit=True, batches=batches)
        return self

    def predict(
        self,
        *inputs: Any,
        batch_size: int = 256,
        training: bool = False,
        layer: Layer | str | None = None,
        method: str = "forward",
        **named: Any,
    ) -> Any:
        """The model's output as NumPy arrays, for any number of rows.

        The inputs are arrays, by position or by name, or a dict of them, or a Dataset. Plain numbers reach the method
        as they are. `training=True` keeps the noise on and changes no weights or statistics. `layer` asks for the
        output of an inner layer, given itself or by its path. `method` names another method to run, such as "decode".
        """
        plain = None
        if len(inputs) == 1 and type(x := inputs[0]) is np.ndarray and not named:
            plain = (x.shape, x.dtype, batch_size, training, layer, method)
            if (shortcut := self._predictors.shortcuts.get(plain)) and (output := shortcut(x)) is not None:
                return output
        batch_size = count(batch_size, "predict: batch_size")
        if not isinstance(method, str) or not isinstance(layer, Layer | str | None):
            raise TypeError(f"predict: method is a name and layer a layer or its path, not {method!r} and {layer!r}.")
        batches: list[list[np.ndarray]] = []
        sizes: list[int] = []
        whole = len(inputs) == 1 and isinstance(inputs[0], Dataset)
        if whole:
            check_schema(inputs[0].schema, self.schema, "The dataset to predict")
        elif self.schema and "columns" in self.schema and any(hasattr(x, "columns") for x in inputs):
            raise TypeError(
                "This model knows its columns. Have them matched by name: Dataset.from_frame(frame, like=model)."
            )
        for part in ((batch,) for batch in batches_of(inputs[0], batch_size)) if whole else (inputs,):
            call = Call(getattr(self, method), part, named, self._core.origin.dtype)
            key = (method, training, layer, call.key)
            predictor = self._predictors.by_call.get(key)
            if predictor is None or not predictor.outline.is_current():
                predictor = self._predictors.by_call[key] = Predictor(self, method, call, training, layer)
            predictor.run(call, batch_size, batches, sizes)
        assert predictor is not None
        if plain and (shortcut := predictor.shortcut(inputs[0], batch_size)):
            self._predictors.shortcuts[plain] = shortcut
        return predictor.joined(batches, sizes)

    def save(self, path: PathLike) -> None:
        """Write the params and state as safetensors. A file already there is replaced whole or not at all."""
        saving.save(self, path)

    def load(self, path: PathLike, *, strict: bool = True, only: str | None = None) -> Self:
        """Read a weights file, a checkpoint or a folder's newest checkpoint, building the model if need be.

        After an error the model is unchanged.
        `only` is a pattern for the paths to load. With `strict=False`, what does not fit is skipped with a warning.
        `load_report` then lists both.
        """
        vars(self)["load_report"] = report = saving.load(self, path, strict, only)
        if report.skipped and not strict:
            warnings.warn(f"{path}: {report}", stacklevel=2)
        return self

    def summary(self) -> str:
        """A table of the layers, with their output shapes and numbers of params."""
        return summarise(self)


class Sequential(Model):
    """Layers applied in turn, with paths such as `layers.0.W`. A `mask` goes to each layer that takes one.

    >>> from framework.layers import Dense
    >>> print(Sequential([Dense(16, "relu"), Dense(3)]).build(np.ones((1, 8))).summary())
    Layer     Type        Output      Params
    (model)   Sequential  (None, 3)
    layers.0  Dense       (None, 16)     144
    layers.1  Dense       (None, 3)       51
    195 trained, 0 frozen, 0 state
    """

    def __init__(self, layers: Iterable[Layer] = (), seed: int | None = None, dtype: Any = "float32") -> None:
        super().__init__(seed, dtype)
        if isinstance(layers, Layer):
            raise TypeError(
                f"Sequential takes a list of layers, as in Sequential([{type(layers).__name__}(...), ...])."
            )
        self.layers = []
        for layer in layers:
            self._append(layer)

    def add(self, layer: Layer) -> Self:
        """Put a layer at the end."""
        self._append(layer)
        self._core.edits += 1
        adopt(self)
        return self

    def _append(self, layer: Layer) -> None:
        if not isinstance(layer, Layer):
            hint = "Call the class to make one" if isinstance(layer, type) else "Wrap a function in Lambda(...)"
            raise TypeError(f"Sequential: item {len(self.layers)} is {layer!r}, not a layer. {hint}.")
        self.layers.append(layer)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return apply_branch(self.layers, x, mask)
