"""One pass over a graph, from its inputs to its outputs, which merges equal nodes and applies rules to each.

The given graph is never changed. A rule sees a node whose operands have been rewritten already, and returns what is to
stand for its outputs. That is rewritten in turn, so each rule need only take one step.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pytensor.tensor as T
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.scalar import ScalarOp
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from framework.engine.graph.patterns import reads_values

# For a node with several outputs, a list in which None leaves an output as it is.
Replacement: TypeAlias = Variable | Sequence[Variable | None] | None
RuleFunction: TypeAlias = Callable[[Apply, "Rewriter"], Replacement]
# A fact about a node's outputs, from the same fact about each of its inputs. That is None for a root of the graph.
Analysis: TypeAlias = Callable[[Apply, list[Any], "Rewriter"], Any]

_MOST_COMPARED = 1024  # the entries of a constant that is merged by its values


class Rule(NamedTuple):
    """`kinds` are the classes of Op, or of scalar Op, whose nodes the function is shown."""

    kinds: tuple[type, ...]
    function: RuleFunction

    def is_for(self, op: Op) -> bool:
        if isinstance(op, ScalarOp):  # by itself it acts on PyTensor's scalars, and the rules are for tensors
            return False
        return isinstance(op, self.kinds) or (isinstance(op, Elemwise) and type(op.scalar_op) in self.kinds)


RULES: dict[str, Rule] = {}


def rule(*kinds: type) -> Callable[[RuleFunction], RuleFunction]:
    """Define a rule. It runs only where `order` lists its function's name."""

    def define(function: RuleFunction) -> RuleFunction:
        RULES[function.__name__] = Rule(kinds, function)
        return function

    return define


def applied_to(node: Apply, inputs: Sequence[Variable]) -> Apply:
    """A copy of a node on other inputs of the same types. Unlike `make_node`, it infers nothing again."""
    copy = Apply(node.op, list(inputs), [output.type.make_variable(output.name) for output in node.outputs])
    _take_place(copy, node)
    return copy


def _take_place(new: Apply, old: Apply) -> None:
    """Let an error about the new node name the layer and the user's lines that made the old one."""
    if hasattr(old.tag, "layer_path"):
        new.tag.layer_path = old.tag.layer_path
    for output in new.outputs:
        output.tag.trace = getattr(old.outputs[0].tag, "trace", [])


def copied(outputs: Sequence[Variable], replacements: Mapping[Variable, Variable]) -> list[Variable]:
    """A copy of every node between the variables that are replaced and `outputs`."""
    copies = dict(replacements)
    for node in _nodes_for(outputs, copies):
        copy = applied_to(node, [copies.get(x, x) for x in node.inputs])
        copies.update(zip(node.outputs, copy.outputs, strict=True))
    return [copies.get(x, x) for x in outputs]


class Rewriter:
    """Call it with `outputs`, to get what stands for them.

    Args:
        rules: Their names. At each node the first that matches is applied.
        inputs: Variables before which nothing is rewritten, besides the roots of the graph.
        outputs: The variables that the graph is for.
        gradients: Those of the inputs that hold gradients, as in the step of a backward loop.
        rewrite_inner: Rewrites the graph inside an Op, from its inputs, outputs and gradients.
    """

    def __init__(
        self,
        rules: Sequence[str],
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        gradients: Sequence[Variable],
        rewrite_inner: Callable[..., list[Variable]],
    ) -> None:
        self.inputs = set(inputs)
        self.given_gradients = set(gradients)
        self.rewrite_inner = rewrite_inner
        self._outputs = outputs
        self._rules = [RULES[name] for name in rules]
        self._rules_by_kind: dict[tuple[type, type], list[RuleFunction]] = {}
        self._results: dict[Variable, Variable] = {x: x for x in inputs}
        self._originals: dict[Variable, list[Variable]] = defaultdict(list)
        self._constants: dict[Any, Constant] = {}
        self._by_operands: dict[tuple[int, ...], list[tuple[Op, Sequence[Variable]]]] = defaultdict(list)
        self._facts: dict[Analysis, dict[Variable, Any]] = defaultdict(lambda: dict.fromkeys(self.inputs))
        self._answers: dict[Callable[[Apply], bool], bool] = {}
        self._replacing: Apply | None = None  # the node for which a rule is making others

    def __call__(self, variables: Sequence[Variable]) -> list[Variable]:
        for node in _nodes_for(variables, self._results):
            for old, new in zip(node.outputs, self._rewritten(node), strict=True):
                self._results.setdefault(old, new)
                self._results.setdefault(new, new)
                self._originals[new].append(old)
        return [self._result(x) for x in variables]

    def one(self, variable: Variable) -> Variable:
        """An expression that a rule has made, merged with its equal if the graph has one."""
        return self([variable])[0]

    def finished(self, node: Apply) -> list[Variable]:
        """The outputs of a node that a rule has made, on rewritten operands. No rule is tried on that node again."""
        copy = applied_to(node, self(node.inputs))
        _take_place(copy, self._replacing or node)
        self._results.update(zip(copy.outputs, copy.outputs, strict=True))
        return copy.outputs

    @cached_property
    def nodes(self) -> list[Apply]:
        """The nodes of the graph as it was given."""
        seen = dict.fromkeys(self.inputs)
        nodes = []
        for node in _nodes_for(self._outputs, seen):
            seen.update(dict.fromkeys(node.outputs))
            nodes.append(node)
        return nodes

    def has(self, test: Callable[[Apply], bool]) -> bool:
        """Whether any of the given nodes passes a test."""
        if test not in self._answers:
            self._answers[test] = any(map(test, self.nodes))
        return self._answers[test]

    def readers(self, variable: Variable, *, shapes_too: bool = False) -> list[Apply | None]:
        """The given nodes that read the variable, or what it stands for. None stands for the graph's caller."""
        uses = [use for x in dict.fromkeys([variable, *self._originals[variable]]) for use in self._uses[x]]
        return [node for node, position in uses if shapes_too or node is None or reads_values(node, position)]

    def is_private(self, variable: Variable) -> bool:
        """Whether only one node needs its values."""
        return len(self.readers(variable)) <= 1

    def fact(self, analysis: Analysis, variable: Variable) -> Any:
        """What an analysis says of a variable. Each node is analysed once."""
        facts = self._facts[analysis]
        for node in _nodes_for([variable], facts):
            found = analysis(node, [facts.get(x) for x in node.inputs], self)
            facts.update(dict.fromkeys(node.outputs, found))
        return facts.get(variable)

    @cached_property
    def _uses(self) -> dict[Variable, list[tuple[Apply | None, int]]]:
        uses: dict[Variable, list[tuple[Apply | None, int]]] = defaultdict(list)
        for node in self.nodes:
            for position, x in enumerate(node.inputs):
                uses[x].append((node, position))
        for position, x in enumerate(self._outputs):
            uses[x].append((None, position))
        return uses

    def _result(self, variable: Variable) -> Variable:
        if variable not in self._results:  # a root
            is_constant = isinstance(variable, Constant)
            self._results[variable] = self._constants.setdefault(_key(variable), variable) if is_constant else variable
        return self._results[variable]

    def _rewritten(self, given: Apply) -> Sequence[Variable]:
        operands = [self._result(x) for x in given.inputs]
        earlier = self._by_operands[tuple(map(id, operands))]
        for op, results in earlier:
            if op is given.op or op == given.op:
                return results
        is_unchanged = all(new is old for new, old in zip(operands, given.inputs, strict=True))
        node = given if is_unchanged else applied_to(given, operands)
        for old, new in zip(given.outputs, node.outputs, strict=True):
            self._originals[new].append(old)
        if self._replacing:
            _take_place(node, self._replacing)
        outer, self._replacing = self._replacing, node
        results = self._replaced(node)
        self._replacing = outer
        # The rules for loops leave out what no one reads, and an equal node may have other readers.
        if results is node.outputs or isinstance(node.op, Elemwise | DimShuffle):
            earlier.append((node.op, results))
        return results

    def _replaced(self, node: Apply) -> Sequence[Variable]:
        for function in self._rules_for(node.op):
            found = function(node, self)
            if found is None:
                continue
            replacements = [found] if isinstance(found, Variable) else found
            pairs = [(old, new) for old, new in zip(node.outputs, replacements, strict=True) if new is not None]
            if not all(_can_stand_for(new, old) for old, new in pairs):
                continue
            results = {old: self.one(_with_known_ones(new, old)) for old, new in pairs}
            return [results.get(old, old) for old in node.outputs]
        return node.outputs

    def _rules_for(self, op: Op) -> list[RuleFunction]:
        kind = type(op), type(getattr(op, "scalar_op", None))
        if kind not in self._rules_by_kind:
            self._rules_by_kind[kind] = [one.function for one in self._rules if one.is_for(op)]
        return self._rules_by_kind[kind]


def _nodes_for(variables: Iterable[Variable], known: Container[Variable]) -> Iterator[Apply]:
    """The nodes that lead to `variables`, operands first. The caller adds each one's outputs to `known`.

    PyTensor's `toposort` would copy `known` at every call.
    """
    waiting = list(variables)[::-1]
    while waiting:
        variable = waiting.pop()
        if variable.owner is None or variable in known:
            continue
        if missing := [x for x in variable.owner.inputs if x.owner is not None and x not in known]:
            waiting += [variable, *missing[::-1]]
        else:
            yield variable.owner


def _key(constant: Constant) -> Any:
    """By its bytes, since PyTensor's own comparison takes 0.0 and -0.0 for equal."""
    data = constant.data
    is_small = isinstance(data, np.ndarray | np.generic) and data.size <= _MOST_COMPARED
    return constant.type, (data.shape, data.tobytes()) if is_small else id(data)


def _can_stand_for(new: Variable, old: Variable) -> bool:
    """A result that lacks one of the old one's axes would be broadcast differently by whatever reads it."""
    if not isinstance(old.type, T.TensorType):
        return bool(new.type == old.type)
    if not isinstance(new.type, T.TensorType) or (new.dtype, new.ndim) != (old.dtype, old.ndim):
        return False
    return all(was or not is_now for was, is_now in zip(old.broadcastable, new.broadcastable, strict=True))


def _with_known_ones(new: Variable, old: Variable) -> Variable:
    if not isinstance(old.type, T.TensorType) or new.broadcastable == old.broadcastable:
        return new
    return T.specify_broadcastable(new, *(axis for axis, is_one in enumerate(old.broadcastable) if is_one))
