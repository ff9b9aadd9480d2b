"""Building equal parts of a graph once. Copying a node takes a tenth of the time in which PyTensor infers a new one."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

import pytensor
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.type import TensorType

from framework._support.recent import keep

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_MOST_TEMPLATES = 512
_ANY_TYPE = TensorType("bool", ())
# Not in each function's closure, where a model that holds the function would take a new entry for an edit.
_templates: dict[Any, "Template"] = {}


class Template(NamedTuple):
    """The nodes that a function makes from stand-ins for its tensors."""

    inputs: list[Variable]
    nodes: list[Apply]
    result: Any  # a variable, or a sequence of them

    @classmethod
    def of(cls, function: Callable[..., Any], arguments: Sequence[Any]) -> "Template":
        stand_ins = [x.type() if isinstance(x, Variable) else x for x in arguments]
        result = function(*stand_ins)
        nodes = list(toposort([result] if isinstance(result, Variable) else result))
        return cls([x for x in stand_ins if isinstance(x, Variable)], nodes, result)

    def __call__(self, arguments: Sequence[Any], trace: Any = ()) -> Any:
        """What the function gives for arguments of the same types. `trace` has the lines that errors are to name."""
        copies = dict(zip(self.inputs, [x for x in arguments if isinstance(x, Variable)], strict=True))
        for node in self.nodes:
            for output in node.outputs:
                copy = copies[output] = output.type.make_variable(output.name)
                copy.tag.trace = trace
            Apply(node.op, [copies.get(x, x) for x in node.inputs], [copies[x] for x in node.outputs])
        if isinstance(self.result, Variable):
            return copies.get(self.result, self.result)
        return type(self.result)(copies.get(x, x) for x in self.result)


def built_once(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a function that reads nothing but its arguments, and of a tensor nothing but its type.

    It takes tensors and plain values, by position, and gives a tensor or a tuple of them.
    """

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if not all(isinstance(x, Hashable) for x in arguments):
            return function(*arguments)  # type: ignore[call-arg]
        kinds = [x.type if isinstance(x, Variable) else (type(x), x) for x in arguments]
        key = (function, pytensor.config.floatX, pytensor.config.cast_policy, *kinds)
        template = _templates.get(key) or keep(_templates, key, Template.of(function, arguments), _MOST_TEMPLATES)
        return template(arguments, trace=[stack[:-1] for stack in _ANY_TYPE().tag.trace])

    return call  # type: ignore[return-value]
