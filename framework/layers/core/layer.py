"""`Layer`, the base of every layer and model."""

import inspect
import itertools
import reprlib
from abc import ABCMeta
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
import pytensor.tensor as T

from framework._support.arguments import count, real
from framework._support.keywords import explain_if_built_in
from framework._support.tracebacks import shortened
from framework.engine import Shared, Tensor
from framework.initializers import glorot_uniform
from framework.layers.core import (
    advice,
    applying,
    building,
    copying,
    freezing,
    passes,
    settings,
    showing,
    staleness,
    tree,
    variables,
)
from framework.layers.core.nests import tensors
from framework.layers.core.passes import Pass, PassResult
from framework.layers.core.randomness import Rng
from framework.layers.core.tree import PER_PASS, Core, Node, attributes, core_of, describe

_own_seeds = itertools.count(-1, -1)  # a model's seed is never negative


class _Gathered(list[Any]):
    """A list that was gathered from a layer. Adding to it adds to the layer; other changes would be lost."""

    def __init__(self, items: Iterable[Any], add: Callable[[Any], None]) -> None:
        super().__init__(items)
        self._add = add

    def append(self, item: Any) -> None:
        self._add(item)
        super().append(item)

    def extend(self, items: Iterable[Any]) -> None:
        for item in list(items):
            self.append(item)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def _refuse(self, *args: Any) -> NoReturn:
        raise TypeError(
            "This list is gathered afresh each time. Edit a list(...) of it; to stop training, use freeze()."
        )

    __setitem__ = __delitem__ = clear = insert = pop = remove = _refuse


class _Children:
    """`layer.layers`. A list that the user assigns to that name takes its place."""

    def __get__(self, layer: Any, owner: Any = None) -> Any:
        if layer is None:
            return self
        children = {id(value): value for _, value in tree.contents(layer) if isinstance(value, Node)}
        return _Gathered(children.values(), lambda child: attributes(layer).setdefault("layers", []).append(child))


class derived:
    """Like `property`, but an instance may be given a value of its own."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute = compute

    def __get__(self, layer: Any, owner: Any = None) -> Any:
        return self if layer is None else self._compute(layer)


class _Assembled(ABCMeta):
    @property
    def __signature__(cls) -> inspect.Signature:
        """That of `__init__`, which `__call__` and `__new__` would hide from `help` and from notebooks."""
        signature = inspect.signature(cls.__init__)  # type: ignore[misc]
        return inspect.Signature(list(signature.parameters.values())[1:])

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        layer = super().__call__(*args, **kwargs)
        core_of(layer).assembling = False
        if settings.is_built_in(cls):
            core_of(layer).arguments = settings.arguments_of(cls, args, kwargs)
        building.refuse_early_updates(layer, "__init__")
        if tree.own_dtype(layer):
            variables.adopt(layer, outermost=True)
        return layer


class Layer(Node, metaclass=_Assembled):
    """A function of tensors, with params and state. Subclasses write `forward`, and `build` if they have variables.

    While `forward` runs, `training` says which graph is being built, and `frozen` whether the layer is held still.
    Append pairs (shared variable, new value) to `updates`, and put scalars for the history in `stats`.

    >>> class Scale(Layer):
    ...     def build(self, x):
    ...         self.gain = self.add_param(x.type.shape[-1:], init=2.0)
    ...
    ...     def forward(self, x):
    ...         return x * self.gain
    >>> scale = Scale()
    >>> y = scale(T.matrix(shape=(None, 3)))
    >>> scale.named_params()["gain"].get_value()
    array([2., 2., 2.], dtype=float32)
    """

    layers: Any = _Children()
    """The direct children."""

    step_by_step: Any = False
    """True if the output at each step or position follows from the features there alone, as in `Dense`."""

    causal: Any = None
    """True if no step of the output depends on a later one, and False if some do.

    Where a layer says neither this nor `step_by_step`, the library looks at its graph. A subclass with a `forward` of
    its own inherits neither.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Here and not in __init__, so that a subclass may forget to call that.
        layer = super().__new__(cls)
        # Until a model holds it, a layer has a seed that no other has.
        core = Core(origin=tree.Origin(seed=next(_own_seeds)), assembling=True)
        attributes(layer).update(_core=core, training=False, frozen=False, updates=[], stats={})
        return layer

    def __init__(self) -> None:
        pass

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        explain_if_built_in(cls)
        if "training" in inspect.signature(cls.forward).parameters:
            raise TypeError(f"Nothing would fill the argument `training` of {cls.__name__}.forward. Use self.training.")
        if "forward" in vars(cls):
            for fact in ("step_by_step", "causal"):
                if fact not in vars(cls):
                    setattr(cls, fact, getattr(Layer, fact))

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        return showing.as_text(self)

    def __setattr__(self, name: str, value: Any) -> None:
        active = passes.current.get()
        if active is None and name == "frozen" and value:
            raise AttributeError(f"{describe(self)}.frozen is set by each pass. To stop training, call freeze().")
        if active is not None and name in PER_PASS:
            setattr(active.state_of(self), name, value)
            return
        if active is not None and name in attributes(self) and not core_of(self).assembling:
            building.refuse_replacing(self, name, value)
        super().__setattr__(name, value)

    if not TYPE_CHECKING:  # a type checker would take any misspelt attribute for one that this provides

        def __getattribute__(self, name: str) -> Any:
            if name in PER_PASS and (active := passes.current.get()) is not None:
                return getattr(active.state_of(self), name)
            try:
                value = object.__getattribute__(self, name)
            except AttributeError as error:
                if name in advice.OF_MODELS and error.name == name:
                    error.args = (f"{type(self).__name__} has no attribute {name!r}. {advice.OF_MODELS[name]}",)
                raise
            reads = staleness.reads.get()
            if reads is not None and not core_of(self).assembling:
                reads[id(self)], reads[id(value)] = self, value
            return value

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The layer's maths. Call the layer itself rather than this method.

        Args:
            *args: Symbolic tensors, or plain values. The Trainer fills a model's from the data's fields, by name.
            **kwargs: Likewise.

        Returns:
            A tensor, or a tuple, list or dict of them.
        """
        raise NotImplementedError(f"{describe(self)} has no forward method. Write one, as in: def forward(self, x).")

    @shortened
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args = tuple(T.as_tensor(value) if isinstance(value, np.ndarray) else value for value in args)

        def body(active: Pass) -> Any:
            return applying.apply_layer(active, self, "forward", args, kwargs)

        if (active := passes.current.get()) is not None:
            return body(active)
        # Outside a model, a layer computes in the dtype of its input.
        is_wide = not tree.own_dtype(self) and any(x.dtype == "float64" for x in tensors([args, kwargs]))
        alone = Pass(self, training=self.training or None, learning=self.training)
        result = alone.run(body, (args, kwargs), "float64" if is_wide else self.dtype)
        self.updates, self.stats = result.updates, dict(result.stats)
        return result.output

    @shortened
    def trace(self, *inputs: Any, training: bool = False, method: str = "forward", **named: Any) -> PassResult:
        """Build a graph for a hand-written `function`.

        Args:
            *inputs: The method's symbolic arguments. A built layer that is given none gets stand-ins for those that
                it was built for.
            training: Whether to build the training graph or the testing one.
            method: The name of the method to run.
            **named: Its arguments by name.

        Returns:
            An object with the method's `output`, the layers' `updates` as pairs, and their `stats` by path.

        >>> from framework.layers import BatchNorm
        >>> result = BatchNorm().trace(T.fmatrix(shape=(None, 3)), training=True)
        >>> [variable.name for variable, value in result.updates]
        ['mean', 'variance']
        """
        staleness.outdate(self)
        if not inputs and not named:
            named = building.stand_ins(self, getattr(self, method))
        return applying.trace_method(self, method, inputs, named, training=training, learning=training)

    def print(self, *items: Any, when: Any = True) -> None:
        """In `forward`: print a line each time that the compiled graph runs, with the values of any tensors.

        Args:
            *items: Tensors, text or other values, as for Python's `print`.
            when: A scalar, which may be symbolic. The line is printed only if it is true.

        >>> from framework import Model
        >>> class Net(Model):
        ...     def forward(self, x):
        ...         self.print("largest:", x.max(), when=x.max() > 1)
        ...         return x
        >>> y = Net().predict([1.0, 2.0])
        largest: 2.0
        """
        if (active := passes.current.get()) is None:
            raise RuntimeError(f"{describe(self)}.print works only during a pass. Use it in forward.")
        active.print(self, items, when)

    def copy_weights(self, source: "Layer", share: Any = 1.0) -> Self:
        """Take the params and the state of a layer of the same structure, in one compiled call. Frozen ones change too.

        Inside `forward` or `costs`, it becomes an update of each training step, from the weights before that step.

        Args:
            source: The layer or model to take them from.
            share: How far to move, from 0 to 1: new = old + share · (source's - old). Inside a pass it may be symbolic.

        >>> from framework import Sequential, layers
        >>> online = Sequential([layers.Dense(1, W=4.0)]).build(np.ones((1, 1)))
        >>> target = Sequential([layers.Dense(1, W=0.0)]).copy_weights(online, 0.25)
        >>> target.params[0].get_value()
        array([[1.]], dtype=float32)
        """
        if not isinstance(source, Layer):
            raise TypeError(f"copy_weights takes a layer or a model, not {source!r}. For a file, use load().")
        active = passes.current.get()
        if active is None or not isinstance(share, Tensor):
            share = real(share, "copy_weights: share", least=0, most=1)
        if active is None and (blend := copying.Blend.known(self, source)):
            blend(share)
            return self
        is_new = active is None and core_of(self).built_at is None
        if is_new and (first := core_of(source).built_for) and first["forward"]:
            named = {name: building.decode_argument(value) for name, value in first["kwargs"].items()}
            self.trace(*building.decode_argument(first["args"]), **named)
        source._require_built()
        self._require_built()
        pairs = copying.paired(self, source)
        if active is None:
            copying.Blend(self, source, pairs)(share)
        elif active.learning:
            for own, other in pairs:
                active.assign(self, own, copying.blended(active.latest(own), active.latest(other), share))
        return self

    def add_param(self, shape: int | Sequence[int | None], init: Any = None, *, stacked: int = 0) -> Any:
        """Make a shared variable that is trained and saved.

        Args:
            shape: A size or a tuple of sizes, all known.
            init: A number, an array or an initializer. By default a vector starts at 0, and a matrix or a kernel from
                `glorot_uniform()`. An existing variable, an expression of one or `tied(...)` is returned in place of
                a new variable.
            stacked: How many of the first axes only list separate weights, such as an ensemble's members or a table's
                rows. `Muon` needs this to tell a matrix from a list of vectors, and a kernel from a list of matrices.

        >>> Layer().add_param(2, init=1.5).get_value()
        array([1.5, 1.5], dtype=float32)
        """
        if count(stacked, f"{describe(self)}: stacked", least=0) > np.size(shape):  # type: ignore[arg-type]
            raise ValueError(f"{describe(self)}: stacked={stacked} is more axes than the shape {shape} has.")
        if init is None:
            init = glorot_uniform() if np.size(shape) > 1 else 0.0  # type: ignore[arg-type]
        variable = self._variable(shape, init, self.dtype)
        if isinstance(variable, Shared):
            self._list_param(variable)
            variable.tag.is_param = True
            if stacked:  # a layer that is tied to a table leaves it a table
                variable.tag.stacked = stacked
        return variable

    def add_state(self, shape: int | Sequence[int | None], init: Any = 0.0, *, dtype: str | None = None) -> Any:
        """Make a shared variable that is saved but not trained. Change it through `updates`.

        Args:
            shape: A size or a tuple of sizes, all known.
            init: A number, an array or an initializer.
            dtype: By default the model's.

        >>> Layer().add_state((), 0, dtype="int64").get_value()
        array(0)
        """
        return self._variable(shape, init, dtype or self.dtype)

    def _variable(self, shape: int | Sequence[int | None], init: Any, dtype: str) -> Any:
        sizes, active = variables.checked_shape(self, shape), passes.current.get()
        if active is not None and not core_of(self).assembling:
            raise RuntimeError(
                f"{describe(self)} makes a variable in forward, which runs for each graph. Do it in build()."
            )
        if isinstance(init, Node):
            init = variables.tied(init)
        if isinstance(init, variables.Tie):
            init = variables.resolve_tie(self, init, active.root if active else self)
        if not isinstance(init, Tensor):
            return variables.make(self, sizes, init, dtype)
        variables.check_fit(self, init, sizes)
        return init

    def _list_param(self, param: Any) -> None:
        if not (isinstance(param, Shared) and getattr(param, "dtype", "").startswith("float")):
            raise TypeError(f"A param of {describe(self)} must be a shared variable of floats, not {param!r}.")
        if param not in core_of(self).params:
            core_of(self).params.append(param)

    @property
    def params(self) -> list[Shared]:
        """The params of this layer and those below it. List a hand-made shared variable here to have it trained."""
        if core_of(self).assembling:
            return _Gathered(tree.params_in(self).values(), self._list_param)
        return _Gathered(self.named_params().values(), self._list_param)

    @params.setter
    def params(self, params: Iterable[Shared]) -> None:
        if isinstance(params, Tensor | dict):
            raise TypeError(f"{describe(self)}.params takes a list of shared variables, not {params!r}.")
        params = list(params)
        core_of(self).params[:] = [param for param in core_of(self).params if param in core_of(self).made]
        for param in params:
            self._list_param(param)

    def named_params(self) -> dict[str, Shared]:
        """The params by path.

        >>> from framework import Sequential, layers
        >>> list(Sequential([layers.BatchNorm()]).build(np.ones((1, 3))).named_params())
        ['layers.0.gamma', 'layers.0.beta']
        """
        self._require_built()
        return tree.params_in(self)

    def named_variables(self) -> dict[str, Shared]:
        """The params and the state by path: all that a weights file holds.

        >>> from framework import Sequential, layers
        >>> list(Sequential([layers.BatchNorm()]).build(np.ones((1, 3))).named_variables())
        ['layers.0.gamma', 'layers.0.beta', 'layers.0.mean', 'layers.0.variance']
        """
        self._require_built()
        return tree.variables_in(self)

    def named_layers(self) -> dict[str, "Layer"]:
        """This layer, under the path "", and every layer below it.

        >>> from framework import Sequential, layers
        >>> list(Sequential([layers.LSTM(2)]).named_layers())
        ['', 'layers.0', 'layers.0.cell']
        """
        return tree.layers_in(self)

    def frozen_variables(self) -> set[Shared]:
        """The params and the state that training holds still.

        >>> from framework import Sequential, layers
        >>> model = Sequential([layers.Dense(2)]).build(np.ones((1, 3))).freeze("W$")
        >>> model.frozen_variables()
        {layers.0.W}
        """
        self._require_built()
        return freezing.frozen_variables(self)

    def _require_built(self) -> None:
        layers = tree.layers_in(self).values()
        waiting = [layer for layer in layers if tree.needs_build(layer)]
        # A layer that a pass has gone by, such as a decoder that only another method calls, holds nothing up.
        gone_by = all(core_of(layer).passed and layer is not self for layer in waiting)
        if waiting and not (gone_by and any(core_of(layer).built_at for layer in layers)):
            raise RuntimeError(
                f"{describe(self)} is not built yet, so its params do not exist: their sizes come from its input. "
                "Call model.build(example) first. Where params are chosen, pass the layer itself or a pattern."
            )

    def freeze(self, params: Any = None) -> Self:
        """Stop training some params. A layer whose params are all frozen holds its statistics too.

        Args:
            params: A layer, a param, a pattern of paths or a list of them. By default, the whole layer.

        >>> from framework import Sequential, layers
        >>> model = Sequential([layers.Dense(2)]).freeze("W$").build(np.ones((1, 3)))
        >>> model.summary().splitlines()[-1]
        '2 trained, 6 frozen, 0 state'
        """
        return self._freeze(params, True)

    def unfreeze(self, params: Any = None) -> Self:
        """Undo `freeze`. Of several calls that choose one param, the last counts.

        Args:
            params: As for `freeze`.

        >>> from framework import Sequential, layers
        >>> model = Sequential([layers.Dense(2)]).freeze().unfreeze("W$").build(np.ones((1, 3)))
        >>> model.summary().splitlines()[-1]
        '6 trained, 2 frozen, 0 state'
        """
        return self._freeze(params, False)

    def _freeze(self, choice: Any, frozen: bool) -> Self:
        choice = self if choice is None else choice
        if not any(map(tree.needs_build, tree.layers_in(self).values())):
            freezing.chosen_variables(self, choice)  # so that a mistake shows now
        core_of(self).freezes.append((tree.Counter.next(), choice, frozen))
        return self

    @property
    def dtype(self) -> str:
        """The dtype of the outermost model."""
        return core_of(self).origin.dtype

    @dtype.setter
    def dtype(self, value: Any) -> None:
        raise AttributeError(f"A layer has its outermost model's dtype. Set it there, as in Model(dtype={value!r}).")

    @property
    def rng(self) -> Rng:
        """Noise: `normal(shape)`, `uniform(shape)`, `bernoulli(p, shape)` and `categorical(logits)`."""
        return attributes(self).get("rng") or Rng(self)

    @rng.setter
    def rng(self, value: Any) -> None:
        attributes(self)["rng"] = value  # old layers keep their own RandomStreams under this name

    def __getstate__(self) -> dict[str, Any]:
        return attributes(self) | {"updates": [], "stats": {}}
