"""`save` and `load`: files from which a model or an estimator comes back whole, without the script that made it."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from framework._support.files import PathLike
from framework.errors import DamagedFileError
from framework.layers import Layer, variables_in
from framework.model import saving
from framework.model.blueprints import blueprint_of
from framework.model.parts import Decoder, Encoder, array_name, arrays_at, is_storable
from framework.weights import read_file, values_of, write_file


def save(thing: Any, path: PathLike) -> None:
    """Write a model, an estimator or a forecaster as one safetensors file. Their `save` methods do the same.

    Args:
        thing: One of those, or an object of any class that is `storable`.
        path: The file. One that is there already is replaced whole or not at all.

    >>> from framework import Sequential, layers
    >>> save(Sequential([layers.Dense(2)]).build([[1.0]]), "net.safetensors")
    """
    if isinstance(thing, Layer):
        saving.save(thing, path)
        return
    name = type(thing).__name__
    if isinstance(thing, tuple) or not is_storable(type(thing)):
        raise TypeError(f"A {name} cannot be saved. If the class is yours, decorate it with framework.model.storable.")
    parts = Encoder(thing)
    if parts.expressions:
        raise ValueError(
            f"This {name} keeps a symbolic expression at {parts.expressions[0]}, which a file cannot hold. Use pickle."
        )
    arrays = dict(parts.arrays)
    models = {}
    for place, model in parts.models.items():
        arrays |= {array_name(place, path): value for path, value in values_of(variables_in(model)).items()}
        models[place] = saving.header_of(model) | {"frozen": saving.frozen_paths(model)}
    write_file(path, "estimator", arrays, {"models": models, "parts": parts.description})


def load(path: PathLike, *, custom: Mapping[str, Any] | None = None) -> Any:
    """The model, estimator or forecaster that a file holds, with its preparation, columns and classes.

    The file can name only the library's own classes and functions. Nothing else is imported, and none of it is run.

    Args:
        path: What `save` wrote.
        custom: Your own layers and functions, which the file only names. Each key is such a name, or a place like
            "layers.1". For a layer, give one that is made as it was, or its class if that takes no arguments.

    >>> from framework import Sequential, layers
    >>> def double(x):
    ...     return 2 * x
    >>> Sequential([layers.Dense(1, double, W=3.0)]).build([[1.0]]).save("net.safetensors")
    >>> load("net.safetensors", custom={"double": double}).predict([[1.0]]).tolist()
    [[6.0]]
    """
    if not isinstance(custom, Mapping | None):
        raise TypeError(f"custom is a dict by name, as in custom={{'Scale': Scale(2.0)}}, not {custom!r}.")
    file = saving.file_at(path)
    kind, arrays, header = read_file(file, "weights", "checkpoint", "estimator")
    if "parts" not in header:
        what = "is a checkpoint, which holds" if kind == "checkpoint" else "is of an earlier release, and holds"
        raise ValueError(
            f"{file} {what} weights without their layers. Make the model as it was, and call its load method. "
            "The file that it then saves opens alone."
        )
    parts = Decoder(header["parts"], arrays, custom or {}, file)
    headers = header.get("models") if kind == "estimator" else {"": header}
    for place, model in parts.models.items():
        if not (isinstance(headers, dict) and isinstance(headers.get(place), dict)):
            raise DamagedFileError(f"{file} is damaged: it does not describe its model. Restore it from a copy.")
        saved = saving.saved_model(file, arrays_at(place, arrays), headers[place])
        if parts.has_own_code:
            saving.fill(model, saved, advice="Pass in custom= the parts as they were made.")
        else:
            _check_built_in(model, saved)
        if frozen := headers[place].get("frozen"):
            model.freeze(f"^({'|'.join(re.escape(str(path)) for path in frozen)})$")
    return parts.root


def _check_built_in(model: Layer, saved: saving.Saved) -> None:
    """The maths is not compared with the file's digests, since a later release may write it in another way."""
    try:
        saving.fill(model, replace(saved, blueprint=None), advice="")
        was, now = (blueprint["layers"] for blueprint in (saved.blueprint or {}, blueprint_of(model)))
        if broken := [path for path in was if was[path]["maths"] and not now[path]["maths"]]:
            raise ValueError(f"{broken[-1] or 'the model'} cannot be traced")
    except Exception as error:  # No code but the library's has run, so the description is at fault.
        raise DamagedFileError(
            f"{saved.path} is damaged: its parts do not make a model ({error!r:.300}). Restore it from a copy."
        ) from None
