"""Edits a parsed program wherever Python 3 would do something else than Python 2 did."""

import ast
import warnings
from itertools import pairwise
from types import CodeType
from typing import Any

from framework.compat.python2 import attributes, scopes
from framework.compat.python2.syntax import RUNTIME, Respelling

_ORDERINGS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_ARITHMETIC = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Pow: "power"},
    **{ast.Div: "true_divide", ast.FloorDiv: "floor_divide", ast.Mod: "mod"},
    **{ast.LShift: "lshift", ast.RShift: "rshift", ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor"},
}


def translate(
    source: str, filename: str, mode: str = "exec", encoding: str = "utf-8", division: bool = False
) -> CodeType:
    """Compile Python 2 source. With `division`, it is as if it had imported that from `__future__`."""
    respelt = Respelling(source, filename, encoding)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SyntaxWarning)  # such as for `x is 1`, which Python 2 took in silence
        tree = ast.parse(respelt.text, filename, mode)
        tree = _Meaning(respelt.targets, division or "division" in respelt.futures).visit(tree)
        for node in ast.walk(ast.fix_missing_locations(tree)):
            if hasattr(node, "col_offset"):
                # Columns have moved, so a traceback must not point at any.
                vars(node).update(col_offset=-1, end_col_offset=-1, end_lineno=node.lineno)  # type: ignore[attr-defined]
        return compile(tree, filename, mode, dont_inherit=True)


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _helper(name: str) -> ast.Attribute:
    return ast.Attribute(_name(RUNTIME), name, ast.Load())


def _runtime(function: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(_helper(function), list(arguments), [])


def _operator(function: str, *operands: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(_helper("operators"), function, ast.Load()), list(operands), [])


def _assign(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _parts(index: ast.expr) -> list[ast.expr]:
    return index.elts if isinstance(index, ast.Tuple) else [index]


def _adds_an_axis(index: ast.expr) -> bool:
    return any(ast.unparse(part).rpartition(".")[2] in ("None", "newaxis") for part in _parts(index))


def _has_computed_bounds(index: ast.expr) -> bool:
    bounds = [bound for part in _parts(index) if isinstance(part, ast.Slice) for bound in ast.iter_child_nodes(part)]
    return not all(ast.unparse(bound).lstrip("-").isdigit() for bound in bounds)


class _Meaning(ast.NodeTransformer):
    def __init__(self, targets: dict[str, str], true_division: bool) -> None:
        self._targets, self._true_division = targets, true_division
        self._in_function = False

    def visit(self, node: ast.AST) -> Any:
        result = super().visit(node)
        for new in result if isinstance(result, list) else [result]:
            ast.copy_location(new, node)
        return result

    def _target(self, stand_in: str) -> ast.expr:
        assignment = ast.parse(f"{self._targets[stand_in]} = None").body[0]
        assert isinstance(assignment, ast.Assign)
        for node in ast.walk(assignment):
            for position in node._attributes:  # It takes those of the statement that it goes into.
                delattr(node, position)
        return assignment.targets[0]

    def _unpacking(self, stand_in: str) -> ast.stmt:
        return ast.Assign([self._target(stand_in)], _name(stand_in))

    def _tuple_parameters(self, function: ast.FunctionDef | ast.Lambda) -> list[str]:
        return [argument.arg for argument in function.args.args if argument.arg in self._targets]

    def visit_Module(self, node: ast.Module) -> ast.AST:
        self.generic_visit(node)
        scopes.leak_loop_variables(node)
        scopes.declare_globals_first(node)
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        self.generic_visit(node)
        scopes.show_class_names(node)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        outer, self._in_function = self._in_function, True
        self.generic_visit(node)
        self._in_function = outer
        scopes.prepend(node, [self._unpacking(name) for name in self._tuple_parameters(node)])
        if any(isinstance(inner, ast.Yield) for inner in scopes.within(node)):
            # A StopIteration inside a generator ended it.
            start = scopes.first_statement(node)
            ending = ast.ExceptHandler(_name("StopIteration"), None, [ast.Return(None)])
            node.body[start:] = [ast.Try(node.body[start:], [ending], [], [])]
        scopes.leak_loop_variables(node)
        scopes.declare_globals_first(node)
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        self.generic_visit(node)
        loops = [
            ast.comprehension(self._target(name), ast.List([_name(name)], ast.Load()), [], 0)
            for name in self._tuple_parameters(node)
        ]
        if loops:
            node.body = ast.Subscript(ast.ListComp(node.body, loops), ast.Constant(0), ast.Load())
        return node

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        """Python 3 deletes the stand-in at the end of the block, and the program's own name outlives it."""
        self.generic_visit(node)
        if node.name is not None:
            target = self._target(node.name)
            is_unpacked = isinstance(target, ast.Tuple | ast.List)
            value = ast.Attribute(_name(node.name), "args", ast.Load()) if is_unpacked else _name(node.name)
            node.body.insert(0, ast.Assign([target], value))
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        """Python 3 has no `import *` in a function, so there the names become globals."""
        if not (self._in_function and node.names[0].name == "*"):
            return node
        return ast.Expr(
            ast.Call(_name("exec"), [ast.Constant(ast.unparse(node)), ast.Call(_name("globals"), [], [])], [])
        )

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Div) and not self._true_division:
            return _operator("divide", node.left, node.right)
        if type(node.op) in _ARITHMETIC:
            return _operator(_ARITHMETIC[type(node.op)], node.left, node.right)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        # The parts of the target are evaluated once, into names of their own.
        target, parts = node.target, []
        if isinstance(target, ast.Attribute | ast.Subscript):
            parts.append(_assign("__owner__", target.value))
            target.value = _name("__owner__")
        if isinstance(target, ast.Subscript):
            index = ast.Subscript(_helper("index"), target.slice, ast.Load())
            parts.append(_assign("__index__", index))
            target.slice = _name("__index__")
        current = type(target)(**{**dict(ast.iter_fields(target)), "ctx": ast.Load()})
        change: ast.stmt
        if isinstance(node.op, ast.Div) and not self._true_division:
            change = ast.Assign([target], _operator("divide_in_place", current, node.value))
        else:  # It stays a `+=`, by which a long string grows without being copied.
            change = ast.AugAssign(target, node.op, _operator("as_operand", current, node.value))
        statements: list[ast.stmt] = [*parts, change]
        if parts:
            statements.append(ast.Delete([ast.Name(part.targets[0].id, ast.Del()) for part in parts]))  # type: ignore[attr-defined]
        return statements

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.Compare(ops=[ast.Eq() | ast.NotEq()], comparators=[ast.Constant(value=None)]):
                node.left = _operator("beside_none", node.left)
        operands = [node.left, *node.comparators]
        # A chain is split into pairs only if the operands that would be evaluated twice are plain.
        is_plain = all(isinstance(middle, ast.Name | ast.Constant) for middle in operands[1:-1])
        if not is_plain or any(type(op) not in _ORDERINGS for op in node.ops):
            return node
        pairs = zip(node.ops, pairwise(operands), strict=True)
        tests: list[ast.expr] = [_operator(_ORDERINGS[type(op)], *pair) for op, pair in pairs]
        return tests[0] if len(tests) == 1 else ast.BoolOp(ast.And(), tests)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        """NumPy took a list of slices for a tuple. A name is tested in place, which costs less than a call."""
        self.generic_visit(node)
        key = node.slice
        if _has_computed_bounds(key):
            node.value = _runtime("taking_float_bounds", node.value)
        if isinstance(node.ctx, ast.Load) and _adds_an_axis(key):
            return _runtime("indexed_as_in_theano", node.value, ast.Subscript(_helper("index"), key, ast.Load()))
        if isinstance(key, ast.Name):
            is_list = ast.Compare(ast.Attribute(key, "__class__", ast.Load()), [ast.Is()], [_helper("list_type")])
            node.slice = ast.IfExp(is_list, _runtime("index_of", key), key)
        elif isinstance(key, ast.List | ast.ListComp | ast.Call | ast.Attribute):
            node.slice = _runtime("index_of", key)
        return node

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return _runtime("ByteString", node) if isinstance(node.value, bytes) else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load) and node.attr in attributes.NAMES:
            return _runtime("attribute", node.value, ast.Constant(node.attr))
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        called = node.func.id if isinstance(node.func, ast.Name) else None
        if not node.args or node.keywords or isinstance(node.args[0], ast.Starred):
            return node
        if called == "str":  # It must stay the class, for `isinstance` and for subclasses.
            node.func = _runtime("converter", node.func)
        elif called in ("eval", "exec"):  # They must be called from here, to see the variables.
            node.args[0] = _runtime("code_for", node.func, node.args[0], ast.Constant(self._true_division))
        return node
