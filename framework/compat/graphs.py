"""`theano.clone`, and the walks of `theano.gof.graph`, which gave lists."""

from collections.abc import Iterable, Mapping
from typing import Any

from pytensor.graph import traversal
from pytensor.graph.basic import Apply, Variable, equal_computations
from pytensor.graph.replace import clone_replace


def as_pairs(given: Any) -> list[tuple[Any, Any]]:
    """Theano took updates and replacements as a mapping, or as any iterable of pairs."""
    if given is None:
        return []
    return [(old, new) for old, new in (given.items() if isinstance(given, Mapping) else given)]


def clone(
    output: Any, replace: Any = None, strict: bool = True, share_inputs: bool = True, copy_inputs: bool | None = None
) -> Any:
    """Copy a graph, with some of its variables replaced."""
    pairs = [
        (old, new if isinstance(new, Variable) else old.type.filter_variable(new)) for old, new in as_pairs(replace)
    ]
    share = share_inputs if copy_inputs is None else copy_inputs
    return clone_replace(output, pairs, rebuild_strict=strict, copy_inputs_over=share)


def inputs(variable_list: Iterable[Variable], blockers: Any = None) -> list[Variable]:
    return [variable for variable in ancestors(variable_list, blockers) if variable.owner is None]


def ancestors(variable_list: Iterable[Variable], blockers: Any = None) -> list[Variable]:
    """In Theano's order, since programs found their params this way and saved them by position."""
    found: dict[Variable, None] = {}
    pending, blocked = list(variable_list), set(blockers or ())
    while pending:
        variable = pending.pop()
        if variable not in found and variable.owner and variable not in blocked:
            pending += variable.owner.inputs[::-1]
        found[variable] = None
    return list(found)


def variables(i: Iterable[Variable], o: Iterable[Variable]) -> list[Variable]:
    return list(traversal.vars_between(i, o))


def ops(i: Iterable[Variable], o: Iterable[Variable]) -> list[Apply]:
    return io_toposort(i, o)


def io_toposort(inputs: Iterable[Variable], outputs: Iterable[Variable]) -> list[Apply]:
    return list(traversal.toposort(outputs, blockers=inputs))


def is_same_graph(var1: Variable, var2: Variable, givens: Any = None) -> bool:
    first, second = clone([var1, var2], givens)
    return equal_computations([first], [second])
