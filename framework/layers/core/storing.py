"""What a file keeps of a layer, from which the layer is put together again without being made or built."""

from dataclasses import astuple
from typing import Any

from framework.layers.core.tree import Core, Node, Origin, core_of


def stored_state(layer: Node, build_number: int | None) -> dict[str, Any]:
    """The state that a pickle would hold, less what loading has no use for.

    Args:
        layer: A built-in layer, or one that is `storable`.
        build_number: Its place in the order in which its model's layers were built. The number that it has counts
            all builds of the process, and would make the files of equal models differ.
    """
    core = core_of(layer)
    state: Any = layer.__getstate__()
    # Initial values can be as large as the weights, or be a user's function.
    left_out = {"load_report"} if core.built_at is None else {"load_report", "_initial"}
    bookkeeping = dict(core.__getstate__(), origin=astuple(core.origin), built_at=build_number)
    for name in ("keys", "freezes", "provisional", "traces"):
        del bookkeeping[name]
    return {name: value for name, value in state.items() if name not in left_out} | {"_core": bookkeeping}


def restored_state(stored: dict[str, Any]) -> dict[str, Any]:
    """What `stored_state` gave, as the state that a pickle would hold."""
    bookkeeping = stored["_core"]
    core = Core()
    core.__setstate__(vars(core) | bookkeeping | {"origin": Origin(*bookkeeping["origin"])})
    return stored | {"_core": core}
