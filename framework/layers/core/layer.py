"""`Layer`, the base of every layer and model."""

import inspect
from abc import ABCMeta
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, Self

import numpy as np
import pytensor.tensor as T

from framework.engine.types import Shared, Tensor
from framework.initializers import glorot_uniform
from framework.layers.core import building, freezing, passes, tree, variables
from framework.layers.core.passes import Pass, Record, map_tensors
from framework.layers.core.randomness import Rng
from framework.layers.core.tree import Core, Node, describe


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
        return _Gathered(children.values(), lambda child: vars(layer).setdefault("layers", []).append(child))


class _Assembled(ABCMeta):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        layer = super().__call__(*args, **kwargs)
        layer._core.assembling = False
        building.refuse_early_updates(layer, "__init__")
        if hasattr(layer, "_seed"):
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

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Here and not in __init__, so that a subclass may forget to call that.
        layer = super().__new__(cls)
        vars(layer).update(_core=Core(assembling=True), training=False, frozen=False, updates=[], stats={})
        return layer

    def __init__(self) -> None:
        pass

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "training" in inspect.signature(cls.forward).parameters:
            raise TypeError(f"Nothing would fill the argument `training` of {cls.__name__}.forward. Use self.training.")

    def __setattr__(self, name: str, value: Any) -> None:
        in_pass = passes.current.get() is not None
        if name == "frozen" and value and not in_pass:
            raise AttributeError(f"{describe(self)}.frozen is set by each pass. To stop training, call freeze().")
        if in_pass and name in vars(self) and name not in tree.TRANSIENT and not self._core.assembling:
            building.refuse_replacing(self, name, value)
        super().__setattr__(name, value)
        if name not in tree.TRANSIENT and not in_pass:
            self._core.edits += 1

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The layer's maths. Call the layer itself rather than this method."""
        raise NotImplementedError(f"{describe(self)} has no forward method. Write one, as in: def forward(self, x).")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args = tuple(T.as_tensor(value) if isinstance(value, np.ndarray) else value for value in args)
        if (walk := passes.current.get()) is not None:
            return self._apply(walk, self.forward, args, kwargs)
        training = self.training
        walk = Pass(self, training=training or None, learning=training)
        wide = not hasattr(self, "_dtype") and any(x.dtype == "float64" for x in passes.tensors([args, kwargs]))
        with walk.active("float64" if wide else self.dtype):
            record = walk.record(self._apply(walk, self.forward, args, kwargs))
        self.updates, self.stats, self.training = record.updates, dict(record.stats), training
        return record.output

    def _apply(self, walk: Pass, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        path = walk.path(self)
        if path is None:
            self._core.origin = tree.Origin(dtype=walk.root._core.origin.dtype)
            walk.prepare(self)
        # Dividing by a size, or a NumPy constant, widens a tensor to float64. In a float32 model it goes no further.
        narrow = self.dtype == "float32" and hasattr(walk.root, "_dtype")

        def in_dtype(x: Tensor) -> Tensor:
            return x.astype("float32") if narrow and x.dtype == "float64" else x

        def body() -> Any:
            given, named = map_tensors(lambda x: building.with_sizes(walk, in_dtype(x)), (args, kwargs))
            try:
                if method == self.forward or tree.needs_build(self):
                    building.ensure_built(self, walk, given, named, method == self.forward)
                if path is None and tree.variables_in(self):
                    walk.require_held(self, f"variables ({', '.join(tree.variables_in(self))})")
                output = method(*given, **named)
            except Exception as error:
                if not any(note.startswith("In the layer") for note in getattr(error, "__notes__", ())):
                    shapes = ", ".join(
                        str(x.type.shape) for x in passes.tensors([given, named]) if isinstance(x, Tensor)
                    )
                    error.add_note(f"In the layer {describe(self)}, called on the shapes {shapes or '()'}.")
                raise
            if output is None:
                raise TypeError(f"{describe(self)}.{method.__name__} returned None. It needs a return statement.")
            return map_tensors(in_dtype, output)

        output = walk.call(self, body, (args, kwargs))
        if method == self.forward:
            self._core.output_shapes = ", ".join(
                str(x.type.shape) for x in passes.tensors(output) if isinstance(x, Tensor)
            )
        if path is not None and not passes.in_loop():
            walk.outputs[path].append(output)
        return output

    def trace(self, *inputs: Any, training: bool = False, method: str = "forward", **named: Any) -> Record:
        """Build a graph for a hand-written `function`: a record with `output`, `updates` and `stats`."""
        return self._trace(method, inputs, named, training=training, learning=training)[0]

    def _trace(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any], **mode: bool) -> tuple[Record, Pass]:
        def body() -> Any:
            return self._apply(passes.current.get(), getattr(self, method), args, kwargs)  # type: ignore[arg-type]

        if method == "forward":
            building.warn_of_missing_mask(self, args, kwargs)
        return passes.run_pass(self, body, (args, kwargs), **mode)

    def add_param(self, shape: int | Sequence[int | None], init: Any = None) -> Any:
        """A shared variable that is trained and saved.

        `init` is a number, an array or an initializer. It may also be an existing variable, an expression of one or
        `tied(...)`, which is then returned in place of a new variable. By default a vector starts at 0, and a matrix
        or a kernel from `glorot_uniform()`.
        """
        if init is None:
            init = glorot_uniform() if np.size(shape) > 1 else 0.0  # type: ignore[arg-type]
        variable = self._variable(shape, init, self.dtype)
        if isinstance(variable, Shared):
            self._list_param(variable)
            variable.tag.is_param = True
        return variable

    def add_state(self, shape: int | Sequence[int | None], init: Any = 0.0, *, dtype: str | None = None) -> Any:
        """A shared variable that is saved but not trained. Change it through `updates`."""
        return self._variable(shape, init, dtype or self.dtype)

    def _variable(self, shape: int | Sequence[int | None], init: Any, dtype: str) -> Any:
        sizes, walk = variables.checked_shape(self, shape), passes.current.get()
        if walk is not None and not self._core.assembling:
            raise RuntimeError(
                f"{describe(self)} makes a variable in forward, which runs for each graph. Do it in build()."
            )
        if isinstance(init, Node):
            init = variables.tied(init)
        if isinstance(init, variables.Tie):
            init = variables.resolve_tie(self, init, walk.root if walk else self)
        if not isinstance(init, Tensor):
            return variables.make(self, sizes, init, dtype)
        variables.check_fit(self, init, sizes)
        return init

    def _list_param(self, param: Any) -> None:
        if not (isinstance(param, Shared) and getattr(param, "dtype", "").startswith("float")):
            raise TypeError(f"A param of {describe(self)} must be a shared variable of floats, not {param!r}.")
        if param not in self._core.params:
            self._core.params.append(param)
            self._core.edits += passes.current.get() is None

    @property
    def params(self) -> list[Shared]:
        """The params of this layer and those below it. List a hand-made shared variable here to have it trained."""
        if self._core.assembling:
            return _Gathered(tree.params_in(self).values(), self._list_param)
        return _Gathered(self.named_params().values(), self._list_param)

    @params.setter
    def params(self, params: Iterable[Shared]) -> None:
        if isinstance(params, Tensor | dict):
            raise TypeError(f"{describe(self)}.params takes a list of shared variables, not {params!r}.")
        params = list(params)
        self._core.params[:] = [param for param in self._core.params if param in self._core.made]
        for param in params:
            self._list_param(param)

    def named_params(self) -> dict[str, Shared]:
        """The params by path, such as `hidden.W`."""
        self._require_built()
        return tree.params_in(self)

    def named_variables(self) -> dict[str, Shared]:
        """The params and the state by path: all that a weights file holds."""
        self._require_built()
        return tree.variables_in(self)

    def _is_built(self) -> bool:
        layers = tree.layers_in(self).values()
        waiting = [layer for layer in layers if tree.needs_build(layer)]
        # A layer that a pass has gone by, such as a decoder that only another method calls, holds nothing up.
        gone_by = all(layer._core.passed and layer is not self for layer in waiting)
        return not waiting or (gone_by and any(layer._core.built_at for layer in layers))

    def _require_built(self) -> None:
        if not self._is_built():
            raise RuntimeError(
                f"{describe(self)} is not built yet, so its params do not exist: their sizes come from its input. "
                "Call model.build(example) first. Where params are chosen, pass the layer itself or a pattern."
            )

    def freeze(self, params: Any = None) -> Self:
        """Stop training this layer, or the layers, params or path patterns given. Their statistics are held too."""
        return self._freeze(params, True)

    def unfreeze(self, params: Any = None) -> Self:
        """Undo `freeze`, for the whole layer or for what is chosen."""
        return self._freeze(params, False)

    def _freeze(self, choice: Any, frozen: bool) -> Self:
        choice = self if choice is None else choice
        if not any(map(tree.needs_build, tree.layers_in(self).values())):
            freezing.chosen_variables(self, choice)  # so that a mistake shows now
        self._core.freezes.append((building.moment(), choice, frozen))
        self._core.edits += 1
        return self

    @property
    def dtype(self) -> str:
        """The dtype of the outermost model."""
        return self._core.origin.dtype

    @dtype.setter
    def dtype(self, value: Any) -> None:
        raise AttributeError(f"A layer has its outermost model's dtype. Set it there, as in Model(dtype={value!r}).")

    @property
    def rng(self) -> Rng:
        """Noise: `normal(shape)`, `uniform(shape)` and `bernoulli(p, shape)`."""
        return vars(self).get("rng") or Rng(self)

    @rng.setter
    def rng(self, value: Any) -> None:
        vars(self)["rng"] = value  # old layers keep their own RandomStreams under this name

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"updates": [], "stats": {}}
