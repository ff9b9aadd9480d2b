"""`Model` and `Sequential`: layers that can build, predict, save and load."""

import re
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from framework._support.arguments import count
from framework._support.extras import require
from framework._support.files import PathLike
from framework._support.notices import warn
from framework._support.tracebacks import shortened
from framework.datasets import Dataset, tokenized, updated
from framework.engine import Tensor
from framework.errors import HousekeepingWarning
from framework.layers import Cache, Layer, adopt, apply_branch, current, describe, kept_for
from framework.model import classes, fields, prediction, saving
from framework.model.arguments import Arguments
from framework.model.fitting import fit_layers
from framework.model.summary import as_html, summarise
from framework.optimizers import Adam, IfTrained, Optimizer
from framework.weights import LoadReport


class Model(Layer):
    """A layer that is a whole network. Keep its layers in attributes, lists or dicts, and write `forward`.

    Args:
        seed: With each layer's path, decides initial values and noise. The outermost model's counts, and 0 if none
            has one.
        dtype: "float32" or "float64": that of the params and of all the maths.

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

    schema: dict[str, Any] | None = None
    """The columns, categories and classes of the training data, if it had any. Weights files keep it."""

    cost_weights: Any = MappingProxyType({})
    """The importance of each named cost in the sum: a number or a shared scalar, 1 by default."""

    pretrained_params: str | None = None
    """A pattern for the start of the paths of params that have learned much already. See `default_optimizer`."""

    load_report: LoadReport | None = None
    """What the last `load` took and skipped."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        model = super().__new__(cls)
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
        """Override to give the Trainer named costs, in place of `cost=`.

        Args:
            *args: The fields of the data that the method names.
            **kwargs: Likewise.

        Returns:
            By name: a scalar, a value per example, or a tuple (values, weights). They are logged apart, and summed by
            `cost_weights`.
        """
        raise NotImplementedError(f"{describe(self)} has no costs method.")

    def default_optimizer(self) -> Optimizer:
        """What a Trainer takes if it is given no optimizer. Override it for a model that needs another.

        It is Adam at 1e-3, but at 5e-5 for `pretrained_params`, such as a loaded transformer's body.

        >>> type(Sequential().default_optimizer()).__name__
        'Adam'
        """
        factors: dict[Any, float] = {}
        for path, layer in self.named_layers().items():
            if isinstance(layer, Model) and layer.pretrained_params is not None:
                prefix = re.escape(f"{path}.") if path else ""
                factors[IfTrained(f"^{prefix}{layer.pretrained_params}")] = 0.05
        return Adam(rate_factors=factors or None)

    @shortened
    def build(self, *example: Any, **named: Any) -> Self:  # type: ignore[override]
        """Create the params from example inputs. Nothing is computed.

        Args:
            *example: Arrays, a dict of them, or a Dataset.
            **named: Further arguments of `forward`.

        >>> from framework.layers import Dense
        >>> Sequential([Dense(2)]).build(np.ones((1, 5))).params[0].get_value().shape
        (5, 2)
        """
        if current.get() is not None:
            return self
        method = trained_method(self)
        if len(example) == 1 and isinstance(data := example[0], Dataset):
            data = tokenized(data, self, self.schema)
            self.schema = self.schema or data.schema
            example, named = (), fields.chosen(getattr(self, method), fields.symbolic_batch(data.fields) | data.static)
        else:
            method = method if type(self).forward is Layer.forward else "forward"
            if not any(isinstance(value, Tensor) for value in (*example, *named.values())):
                example, named = Arguments(getattr(self, method), example, named, self.dtype).symbolic()
        self.trace(*example, method=method, **named)
        return self

    build.makes_nothing = True  # type: ignore[attr-defined]

    @shortened
    def prepare(self, data: Any, *, batches: int | None = None) -> Self:
        """Fit layers such as `Standardize` afresh. A Trainer fits those that are unfitted by itself.

        Args:
            data: A Dataset, whose `schema` the model takes, or an array.
            batches: How many batches to read. A stream needs it; by default, all.

        >>> from framework.layers import Standardize
        >>> Sequential([Standardize()]).prepare(np.array([[1.0], [3.0]])).layers[0].offset.get_value()
        array([2.], dtype=float32)
        """
        dataset = data if isinstance(data, Dataset) else Dataset(data)
        self.schema = updated(self.schema, dataset.schema)
        fit_layers(self, trained_method(self), dataset, refit=True, batches=batches)
        return self

    def predict(
        self,
        *inputs: Any,
        batch_size: int = 256,
        training: bool = False,
        layer: Layer | str | None = None,
        method: str = "forward",
        compiled: bool = True,
        **named: Any,
    ) -> Any:
        """The model's output as NumPy arrays, for any number of rows.

        Args:
            *inputs: Arrays, a dict of them, or a Dataset. Plain numbers reach the method as they are. A model that was
                trained on a table also takes a frame, or the path of a file, whose columns it matches by name.
            batch_size: How many rows to compute at once.
            training: Whether to keep the noise on. No weights or statistics change.
            layer: An inner layer whose output to give, or its path.
            method: The name of the method to run, such as "decode".
            compiled: If False, NumPy runs the graph. That is slower, but has no compiling to wait for.
            **named: Inputs by name.

        >>> from framework.layers import Dense
        >>> Sequential([Dense(1, W=2.0)]).predict([[1, 2], [3, 4]]).tolist()
        [[6.0], [14.0]]
        """
        # For one row, Python is most of the time. So a call like an earlier one skips the checks of its arguments.
        if len(inputs) == 1 and type(x := inputs[0]) is np.ndarray and not named:
            kind = x.ndim, x.shape[1:], x.dtype, batch_size, training, layer, method, compiled
            shortcut = kept_for(self, prediction.predict).get(kind)
            if shortcut and (output := shortcut(x)) is not None:
                return output
        request = prediction.Request(batch_size, training, layer, method, compiled=compiled)
        return prediction.predict(self, inputs, named, request)

    def predict_proba(self, *inputs: Any, batch_size: int = 256, method: str = "forward", **named: Any) -> np.ndarray:
        """A classifier's probabilities, with a column for each class. One logit stands for two classes.

        Args:
            *inputs: As for `predict`.
            batch_size: As for `predict`.
            method: As for `predict`. It gives logits, or ends in a softmax or a sigmoid.
            **named: As for `predict`.

        >>> from framework.layers import Dense
        >>> Sequential([Dense(1, W=0.0)]).predict_proba([[1.0]]).tolist()
        [[0.5, 0.5]]
        """
        return prediction.predict(self, inputs, named, prediction.Request(batch_size, False, None, method, True))

    def predict_labels(self, *inputs: Any, batch_size: int = 256, method: str = "forward", **named: Any) -> np.ndarray:
        """A classifier's likeliest class for each row: its name in `schema["classes"]`, or else its number.

        Args:
            *inputs: As for `predict`.
            batch_size: As for `predict`.
            method: As for `predict_proba`.
            **named: As for `predict`.

        >>> from framework.layers import Dense
        >>> model = Sequential([Dense(1, W=1.0)]).build(Dataset([[0.0], [1.0]], ["no", "yes"]))
        >>> model.predict_labels([[2.0], [-2.0]]).tolist()
        ['yes', 'no']
        """
        request = prediction.Request(batch_size, False, None, method, True)
        return classes.labels(self, prediction.predict(self, inputs, named, request))

    def export_onnx(
        self,
        path: PathLike,
        *example: Any,
        raw_columns: bool = False,
        labels: bool = False,
        method: str = "forward",
        **named: Any,
    ) -> None:
        """Write the model, in testing mode, as an ONNX file whose inputs are named as the arguments of `forward`.

        If ONNX Runtime is installed, the file is first held to `predict`. After an error, nothing has been written.

        Args:
            path: The file. One that is there already is replaced whole or not at all.
            *example: Inputs as for `predict`, for their shapes and for the check. By default, values are made up in the
                shapes that the model was built for.
            raw_columns: Take each column of the training table as an input, and prepare it inside the file.
            labels: Give what `predict_labels` and `predict_proba` give, as "label" and "probabilities".
            method: The name of the method to export.
            **named: Inputs by name. Plain values become part of the file.

        >>> import onnxruntime
        >>> from framework.layers import Dense
        >>> Sequential([Dense(1, W=2.0)]).export_onnx("net.onnx", np.ones((1, 2)))
        >>> onnxruntime.InferenceSession("net.onnx").run(None, {"x": [[1, 2], [3, 4]]})[0].tolist()
        [[6.0], [14.0]]
        """
        require("onnx", "Exporting a model")
        from framework.model import onnx

        onnx.export(self, path, example, named, onnx.Options(method, raw_columns, labels))

    def activations(
        self, *inputs: Any, batch_size: int = 256, training: bool = False, method: str = "forward", **named: Any
    ) -> dict[str, Any]:
        """The output of every inner layer by path, in the order in which they end. One that is called twice has a list.

        Args:
            *inputs: As for `predict`.
            batch_size: As for `predict`.
            training: As for `predict`.
            method: As for `predict`.
            **named: As for `predict`.

        >>> from framework.layers import Dense
        >>> Sequential([Dense(1, W=2.0), Dense(1, W=5.0)]).activations([[1.0]])
        {'layers.0': array([[2.]], dtype=float32), 'layers.1': array([[10.]], dtype=float32)}
        """
        request = prediction.Request(batch_size, training, prediction.EVERY_LAYER, method)
        return prediction.predict(self, inputs, named, request)

    def save(self, path: PathLike) -> None:
        """Write a safetensors file of the params, the state and the built-in parts, for `framework.load` or `load`.

        Args:
            path: The file. One that is there already is replaced whole or not at all.

        >>> from framework.layers import Dense
        >>> Sequential([Dense(2)]).build(np.ones((1, 3))).save("net.safetensors")
        """
        saving.save(self, path)

    def load(self, path: PathLike, *, strict: bool = True, only: str | None = None) -> Self:
        """Read weights, building the model if need be. `load_report` then lists what was taken and what was skipped.

        A model that would predict otherwise than the one that was saved is refused, unless `only` or `strict=False`
        is given. After an error the model is unchanged.

        Args:
            path: A weights file, a checkpoint, or a folder whose newest checkpoint to read.
            strict: If False, what does not fit is skipped with a warning, and the model's maths may differ.
            only: A pattern for the paths to load.

        >>> from framework.layers import Dense
        >>> Sequential([Dense(2)]).build(np.ones((1, 3))).save("net.safetensors")
        >>> Sequential([Dense(2)]).load("net.safetensors", only="W$").load_report.loaded
        ('layers.0.W',)
        """
        self.load_report = saving.load(self, path, strict, only)
        if self.load_report.skipped and not strict:
            warn(f"{path}: {self.load_report}", HousekeepingWarning)
        return self

    def summary(self) -> str:
        """A table of the layers, with their output shapes and numbers of params.

        >>> from framework.layers import Dense
        >>> Sequential([Dense(2)]).build(np.ones((1, 3))).summary().splitlines()[-2]
        'layers.0  Dense       (None, 2)       8'
        """
        return summarise(self)

    def _repr_html_(self) -> str | None:
        return as_html(self)


def trained_method(model: Model) -> str:
    """The method that a Trainer runs: `costs` if the model has its own."""
    return "forward" if type(model).costs is Model.costs else "costs"


class Sequential(Model):
    """Layers applied in turn, with paths such as `layers.0.W`. A `mask` goes to each layer that takes one.

    Args:
        layers: The layers, in order.
        seed: As for `Model`.
        dtype: As for `Model`.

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
        """Put a layer at the end.

        Args:
            layer: The layer to add.

        >>> from framework.layers import Dense
        >>> len(Sequential().add(Dense(8)).add(Dense(2)).layers)
        2
        """
        self._append(layer)
        adopt(self)
        return self

    def _append(self, layer: Layer) -> None:
        if not isinstance(layer, Layer):
            hint = "Call the class to make one" if isinstance(layer, type) else "Wrap a function in Lambda(...)"
            raise TypeError(f"Sequential: item {len(self.layers)} is {layer!r}, not a layer. {hint}.")
        self.layers.append(layer)

    def forward(self, x: Tensor, mask: Tensor | None = None, *, cache: Cache | None = None) -> Tensor:
        """Apply the layers in turn.

        Args:
            x: The first layer's input.
            mask: (batch, time), with 1 for real steps and 0 for padding.
            cache: It is given to each layer that has a `cache` argument.
        """
        return apply_branch(self.layers, x, mask, cache)
