"""Edits that keep Python 2's rules for where a name can be seen."""

import ast
from collections.abc import Iterator

_FUNCTIONS = (ast.FunctionDef, ast.Lambda)
_OWN_SCOPES = (*_FUNCTIONS, ast.ClassDef, ast.GeneratorExp, ast.SetComp, ast.DictComp)


def within(scope: ast.AST, *stops: type) -> Iterator[ast.AST]:
    """The nodes of a scope, with those that open another scope or are of a type in `stops`, but not their insides."""
    for child in ast.iter_child_nodes(scope):
        yield child
        if not isinstance(child, (*_OWN_SCOPES, *stops)):
            yield from within(child, *stops)


def _names(node: ast.AST, context: type) -> set[str]:
    return {name.id for name in ast.walk(node) if isinstance(name, ast.Name) and isinstance(name.ctx, context)}


def _loop_names(node: ast.ListComp) -> set[str]:
    return {name for clause in node.generators for name in _names(clause.target, ast.Store)}


def _read_outside_loops(node: ast.AST) -> set[str]:
    """The names that `node` reads, less those that a comprehension or a function around the place has bound."""
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Store) else {node.id}
    read = {name for child in ast.iter_child_nodes(node) for name in _read_outside_loops(child)}
    if isinstance(node, ast.ListComp):
        return (read - _loop_names(node)) | _read_outside_loops(node.generators[0].iter)
    if isinstance(node, _FUNCTIONS):
        stored = (name for name in within(node) if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store))
        return read - {name.id for name in stored} - {argument.arg for argument in node.args.args}
    return read


def leak_loop_variables(scope: ast.Module | ast.FunctionDef) -> None:
    """A list comprehension assigned its variables in the scope around it.

    `[f(x) for x in xs]` becomes `[f(x) for __x__ in xs if [x := __x__]]`, where something else reads `x`.
    """
    read = {name for statement in scope.body for name in _read_outside_loops(statement)}
    nodes = [node for statement in scope.body for node in within(ast.Module([statement], []))]
    # Python 3 allows no assignment in what a comprehension loops over.
    barred = {inner for node in nodes if isinstance(node, ast.comprehension) for inner in ast.walk(node.iter)}
    for node in nodes:
        if isinstance(node, ast.ListComp) and node not in barred:
            for clause in node.generators:
                for name in ast.walk(clause.target):
                    if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store) and name.id in read:
                        hidden = f"__each_{name.id}__"
                        assignment = ast.NamedExpr(ast.Name(name.id, ast.Store()), ast.Name(hidden, ast.Load()))
                        clause.ifs.insert(0, ast.List([assignment], ast.Load()))
                        name.id = hidden


class _SeeingClassNames(ast.NodeTransformer):
    def __init__(self, bound: set[str]) -> None:
        self._bound = bound

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, _OWN_SCOPES):
            return node
        if not isinstance(node, ast.ListComp):
            return self.generic_visit(node)
        names = sorted(self._bound & _read_outside_loops(node))
        function = ast.Lambda(ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, []), node)
        return ast.copy_location(ast.Call(function, [ast.Name(name, ast.Load()) for name in names], []), node)


def show_class_names(definition: ast.ClassDef) -> None:
    """A list comprehension in the body of a class saw the names that the body had assigned."""
    bound: set[str] = set()
    for statement in definition.body:
        _SeeingClassNames(bound).visit(statement)
        if isinstance(statement, ast.Assign):
            bound |= {name for target in statement.targets for name in _names(target, ast.Store)}
        elif isinstance(statement, ast.FunctionDef | ast.ClassDef):
            bound.add(statement.name)


def declare_globals_first(scope: ast.Module | ast.FunctionDef) -> None:
    """`global x` could come after a use of `x`."""
    declarations = [node for node in within(scope) if isinstance(node, ast.Global)]
    names = [name for declaration in declarations for name in declaration.names]
    for declaration in declarations:
        declaration.names = ["__declared_above__"]
    if names and isinstance(scope, ast.FunctionDef):
        prepend(scope, [ast.Global(names)])


def first_statement(function: ast.FunctionDef) -> int:
    """The position after the docstring."""
    return int(ast.get_docstring(function, clean=False) is not None)


def prepend(function: ast.FunctionDef, statements: list[ast.stmt]) -> None:
    start = first_statement(function)
    function.body[start:start] = statements
