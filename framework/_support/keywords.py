"""The keywords of the library's classes: whole signatures, and hints for a keyword that is nearly right."""

import difflib
import functools
import inspect
from collections.abc import Collection
from inspect import Parameter
from typing import Any, TypeVar

Kind = TypeVar("Kind", bound=type)

# Keywords of PyTorch, Keras and scikit-learn, each with those that can stand for it here.
_SPELLINGS = {
    "beta_1": ("beta1",),
    "beta_2": ("beta2",),
    "betas": ("beta1", "beta2"),
    "checkpoint_dir": ("checkpoint",),
    "clipnorm": ("clip_norm",),
    "clipvalue": ("clip_value",),
    "criterion": ("cost",),
    "dilation_rate": ("dilation",),
    "embedding_dim": ("size",),
    "epsilon": ("eps",),
    "h": ("horizon",),
    "hidden_layer_sizes": ("hidden",),
    "hidden_size": ("units",),
    "input_dim": ("vocabulary",),
    "kernel_initializer": ("W",),
    "bias_initializer": ("b",),
    "loss": ("cost",),
    "loss_fn": ("cost",),
    "lr": ("learning_rate",),
    "max_epochs": ("epochs",),
    "max_iter": ("epochs",),
    "num_embeddings": ("vocabulary",),
    "num_heads": ("heads",),
    "out_channels": ("filters",),
    "out_features": ("units",),
    "output_dim": ("size",),
    "p": ("drop_probability",),
    "pool_size": ("size",),
    "random_state": ("seed",),
    "rate": ("drop_probability",),
    "seed": ("random_state",),
    "use_bias": ("bias",),
    "val": ("valid",),
    "validation_data": ("valid",),
    "verbose": ("progress",),
}
_OF_INPUTS = {"in_channels", "in_features", "input_dim", "input_shape", "input_size", "num_features"}


def explain_keywords(kind: Kind, options_of: type | None = None) -> Kind:
    """Have a class answer an unknown keyword with the one that was probably meant. This can be a decorator.

    Args:
        kind: A class with an `__init__` of its own.
        options_of: The base whose keyword-only arguments its `**options` stands for. Its signature then lists them.
    """
    original = vars(kind)["__init__"]
    signature = inspect.signature(original)
    named = {name: one for name, one in signature.parameters.items() if one.kind is not Parameter.VAR_KEYWORD}
    if len(named) < len(signature.parameters):
        if options_of is None:
            return kind
        options = inspect.signature(options_of).parameters.values()
        further = [one for one in options if one.kind is Parameter.KEYWORD_ONLY and one.name not in named]
        signature = signature.replace(parameters=[*named.values(), *further])
    known = list(signature.parameters)[1:]

    @functools.wraps(original)
    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        for name in kwargs:
            if name not in known:
                title = (type(self) if kind.__name__.startswith("_") else kind).__name__
                raise TypeError(f"{title} got an unexpected keyword argument {name!r}. {_hint(name, known)}")
        original(self, *args, **kwargs)

    __init__.__signature__ = signature  # type: ignore[attr-defined]
    kind.__init__ = __init__  # type: ignore[misc]
    return kind


def explain_if_built_in(kind: type, options_of: type | None = None) -> None:
    """For `__init_subclass__`. A user's class is left as it was written."""
    if kind.__module__.startswith("framework.") and "__init__" in vars(kind):
        explain_keywords(kind, options_of)


def _hint(name: str, known: Collection[str]) -> str:
    meant = [spelling for spelling in _SPELLINGS.get(name, ()) if spelling in known]
    if not meant and name in _OF_INPUTS:
        return "Leave it out: the sizes of an input are taken from the data."
    if not meant and name in ("learning_rate", "lr", "weight_decay") and "optimizer" in known:
        return "It belongs to the optimizer, as in optimizer=AdamW(learning_rate=1e-3, weight_decay=0.01)."
    meant = meant or difflib.get_close_matches(name, known, n=1, cutoff=0.75)
    if meant:
        return f"Did you mean {' and '.join(f'{spelling}=' for spelling in meant)}?"
    return f"It takes: {', '.join(known) or 'no arguments'}."
