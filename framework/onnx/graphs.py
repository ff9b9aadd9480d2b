"""ONNX graphs as plain records, which can be tidied before they become protocol buffers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import helper


@dataclass(eq=False)
class Node:
    """One operator, with the names of the values that it reads and writes. An attribute may be a `Graph`."""

    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]

    def subgraphs(self) -> list["Graph"]:
        return [value for value in self.attributes.values() if isinstance(value, Graph)]

    def proto(self) -> onnx.NodeProto:
        attributes = {
            name: value.proto() if isinstance(value, Graph) else value for name, value in self.attributes.items()
        }
        return helper.make_node(self.kind, self.inputs, self.outputs, **attributes)


@dataclass(eq=False)
class Graph:
    """A file's main graph, the body of a `Loop` or a branch of an `If`. Its nodes are in the order of computing."""

    name: str
    inputs: list[onnx.ValueInfoProto]
    outputs: list[onnx.ValueInfoProto]
    nodes: list[Node]

    def all_nodes(self) -> list[Node]:
        """The nodes, with those of the graphs inside them."""
        inner = [node for outer in self.nodes for graph in outer.subgraphs() for node in graph.all_nodes()]
        return self.nodes + inner

    def reads(self) -> set[str]:
        return {name for node in self.all_nodes() for name in node.inputs}

    def tidy(self) -> None:
        """Drop the nodes that no output needs, and move into a branch of an `If` those that it alone needs.

        ONNX Runtime runs every node that stands outside the branches. One that belongs to the branch that is not taken
        might fail, as an index does that is valid only for long sequences.
        """
        needed_by: dict[str, set[Graph]] = defaultdict(set)
        for output in self.outputs:
            needed_by[output.name].add(self)
        nodes, self.nodes = self.nodes, []
        for node in reversed(nodes):
            users = {graph for name in node.outputs for graph in needed_by[name]}
            if not users:
                continue
            home = users.pop() if len(users) == 1 else self
            home.nodes.insert(0, node)
            for name in node.inputs:
                needed_by[name].add(home)
            for graph in node.subgraphs():
                is_own_branch = node.kind == "If" and home is self
                for name in graph.reads():
                    needed_by[name].add(graph if is_own_branch else home)
        for node in self.nodes:
            for graph in node.subgraphs():
                graph.tidy()

    def proto(self, constants: Sequence[onnx.TensorProto] = ()) -> onnx.GraphProto:
        nodes = [node.proto() for node in self.nodes]
        return helper.make_graph(nodes, self.name, self.inputs, self.outputs, constants)
